"""Which coalitions of players to evaluate, and how their worths make Shapley values.

Shapley (1953), A value for n-person games. Pairing each order with its reverse is from Mitchell,
Cooper, Frank and Holmes (2022), Sampling permutations for Shapley value estimation, JMLR 23.
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from tikhon.plain import BoolArray, FloatArray, IntArray

MOST_ENUMERATED = 6
"""With up to so many players, every coalition is evaluated."""


def coalition_count(players: int) -> int:
    """Those of one game, with the empty and the full one."""
    return int(2**players) if players <= MOST_ENUMERATED else 2 * players


@dataclass(frozen=True, eq=False)
class Coalitions:
    """Coalitions for each of several games. A game's first is empty, and its last is full.

    ``members`` is shaped (games, coalitions, players). A player's joining takes the coalitions
    ``before`` to those ``after``, both shaped (games, players, steps). Each step has a weight.
    """

    members: BoolArray
    before: IntArray
    after: IntArray
    weights: FloatArray

    @classmethod
    def of(cls, games: int, players: int) -> "Coalitions":
        """The same on every run."""
        return (cls._all if players <= MOST_ENUMERATED else cls._paired_orders)(games, players)

    @classmethod
    def _all(cls, games: int, players: int) -> "Coalitions":
        bits = 2 ** np.arange(players)
        members = np.arange(2**players)[:, None] & bits > 0
        before = np.array([np.flatnonzero(~joined) for joined in members.T])
        # Whoever is left out, the others' coalitions come in the same order of sizes.
        sizes = members[before[0]].sum(axis=1).tolist()
        weights = np.array([1 / (players * comb(players - 1, size)) for size in sizes])
        shared = (np.tile(one, (games, 1, 1)) for one in (members, before, before + bits[:, None]))
        return cls(*shared, weights=weights)  # type: ignore[misc]

    @classmethod
    def _paired_orders(cls, games: int, players: int) -> "Coalitions":
        """A random order and its reverse, which is exact unless three players interact."""
        turns = np.random.default_rng(0).random((games, players)).argsort(axis=1)
        early = turns[:, None] < np.arange(players)[:, None]
        members, last = np.concatenate([early, ~early[:, ::-1]], axis=1), 2 * players - 1
        joined = np.where(turns == players - 1, last, turns + 1)
        # The complement of the coalition c is the coalition last - c.
        before, after = np.stack([turns, last - joined], -1), np.stack([joined, last - turns], -1)
        return cls(members, before, after, np.full(2, 0.5))

    def values(self, worths: FloatArray) -> FloatArray:
        """The mean over the games: (rows, games, coalitions, ...) to (rows, players, ...)."""
        games = np.arange(len(self.members))[:, None, None]
        gains = worths[:, games, self.after] - worths[:, games, self.before]
        return np.einsum("rgps...,s->rp...", gains, self.weights) / len(games)
