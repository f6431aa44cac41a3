"""What the columns of an encoded matrix are."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.data.zones import Zone
from tikhon.errors import InputError, require_memory, suggest
from tikhon.numerics.threads import row_blocks
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, Plain

UNSEEN = -1
"""The code of a level that the training rows did not have."""


@dataclass(frozen=True, eq=False)
class Category(Plain):
    """A column's levels, and the share of the training weight that each has.

    ``order`` has the levels' codes in the order that the column's type gave them, if it did.
    """

    levels: tuple[str, ...]
    shares: FloatArray
    order: tuple[int, ...] = ()

    @property
    def is_ordered(self) -> bool:
        """Whether the levels have an order: that of their type, or as numbers and one word."""
        words = sum(_as_number(level) == np.inf for level in self.levels)
        return bool(self.order) or words < min(2, len(self.levels))

    @property
    def in_order(self) -> list[int]:
        """The codes as a reader expects them: a Categorical's order, or else 9 before 10."""
        return list(self.order) or sorted(
            range(len(self.levels)), key=lambda code: _as_number(self.levels[code])
        )

    @property
    def references(self) -> list[int]:
        """The codes from the best reference level down: a Categorical's first, or the commonest."""
        return list(self.order) or sorted(self.in_order, key=lambda code: -self.shares[code])

    @property
    def shown(self) -> slice:
        """The levels that get an indicator: all, so that none is special, or one of two."""
        return slice(int(len(self.levels) == 2), None)

    def is_level(self, codes: FloatArray | IntArray, level: str) -> BoolArray:
        """Which rows have this level, if there is such a level."""
        return codes == (self.levels.index(level) if level in self.levels else np.nan)


@dataclass(frozen=True, eq=False)
class Layout(Plain):
    """Names and kinds of the encoded columns. A category is one column of level codes.

    ``dates`` hold days since 1970. ``flags`` maps each column that marks missing cells to the
    column in which those cells were filled. ``origins`` is ``in_table``, unless that just counts
    up, and ``ignored`` are the positions of the other columns of the user's X.
    """

    width: int
    given_names: tuple[str, ...] | None = None
    categories: dict[int, Category] = field(default_factory=dict)
    dates: tuple[int, ...] = ()
    flags: dict[int, int] = field(default_factory=dict)
    origins: tuple[int, ...] = ()
    ignored: tuple[int, ...] = ()
    zones: dict[int, Zone] = field(default_factory=dict)
    """The clocks of the dates whose cycles do not run in UTC."""

    def zone(self, column: int) -> Zone:
        return self.zones.get(column, Zone())

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.given_names or tuple(f"x{j}" for j in range(self.width))

    @cached_property
    def in_table(self) -> tuple[int, ...]:
        """For each column but the flags, the column of the user's X that it comes from."""
        return self.origins or tuple(range(self.width - len(self.flags)))

    def positions(self, columns: Iterable[str | int] | str | int, argument: str) -> list[int]:
        """Where the columns are that a user's ``argument`` gives by name, or by position in X."""
        known: dict[str | int, int] = {name: j for j, name in enumerate(self.names)}
        for j, origin in enumerate(self.in_table):
            known.setdefault(origin, j)
        found = []
        for column in [columns] if isinstance(columns, str | int | np.integer) else columns:
            numbered = isinstance(column, int | np.integer)
            if (numbered or isinstance(column, str)) and column in known:
                found.append(known[column])
                continue
            ignored = numbered and column in self.ignored
            hint = "That column of X is ignored." if ignored else suggest(column, self.names)
            raise InputError(
                f"{argument} names {column!r}, which is not among the columns in use. {hint}"
            )
        return found

    def by_column(self, values: Any, argument: str) -> list[Any]:
        """A user's sequence with an entry for each column of X, as one for each of ``in_table``."""
        count = len({*self.in_table, *self.ignored})
        entries = np.asarray(values, dtype=object)
        if entries.shape == (count,):
            return entries[list(self.in_table)].tolist()
        # One for each column in use can mean only one thing, and release 0.1 asked for it.
        if entries.shape == (len(self.in_table),):
            return entries.tolist()
        raise InputError(
            f"{argument} needs a number for each of the {count} columns of X, or a dict by column."
        )

    @cached_property
    def sources(self) -> IntArray:
        """For each column of ``expand``'s result, the encoded column that it comes from."""
        counts = np.ones(self.width, dtype=np.intp)
        for j, category in self.categories.items():
            counts[j] = len(category.levels[category.shown])
        return np.repeat(np.arange(self.width), counts)

    @cached_property
    def expanded_names(self) -> tuple[str, ...]:
        names: list[str] = []
        for j, name in enumerate(self.names):
            if category := self.categories.get(j):
                names.extend(f"{name}={level}" for level in category.levels[category.shown])
            else:
                names.append(name)
        return tuple(names)

    def expand(self, x: Matrix) -> Matrix:
        """Replace codes by indicators. An unseen level gets the shares: the average effect."""
        if not self.categories:
            return x
        require_memory(
            len(x) * len(self.sources),
            f"A design of {len(x):,} rows and {len(self.sources):,} columns",
            "Drop the categories with the most levels, or use the additive model.",
        )
        expanded = np.zeros((len(x), len(self.sources)))
        starts = np.searchsorted(self.sources, np.arange(self.width))
        numeric = [j for j in range(self.width) if j not in self.categories]
        for rows in row_blocks(len(x), self.width):
            expanded[rows, starts[numeric]] = x[rows, numeric]
        for j, category in self.categories.items():
            codes, shares = x[:, j].astype(np.intp), category.shares[category.shown]
            block = expanded[:, starts[j] : starts[j] + len(shares)]
            shown = np.flatnonzero(codes >= category.shown.start)
            block[shown, codes[shown] - category.shown.start] = 1
            block[codes == UNSEEN] = shares
        return expanded


def _as_number(level: str) -> float:
    """Words come after all numbers."""
    try:
        return min(np.inf, float(level))
    except ValueError:
        return np.inf
