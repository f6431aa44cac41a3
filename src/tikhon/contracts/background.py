"""Sharing out a model's link among the columns of the user's table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.errors import InputError
from tikhon.numerics.shapley import Coalitions
from tikhon.numerics.threads import row_blocks
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, dense

MOST_PLAYERS = 1000
"""Beyond so many columns, explaining a row from predictions alone would take seconds."""

_CELLS = 2**20


class Attribution(NamedTuple):
    """``values``, shaped (rows, players[, outputs]), sum to the link less the ``baseline``."""

    baseline: FloatArray
    values: FloatArray

    def summing_to(self, link: FloatArray) -> "Attribution":
        """With what a last step such as sorting has changed, shared out by the values' sizes."""
        remainder = link - self.baseline - self.values.sum(axis=1)
        sizes = np.abs(self.values) + ~self.values.any(axis=1, keepdims=True)
        shares = sizes / sizes.sum(axis=1, keepdims=True)
        return self._replace(values=self.values + remainder[:, None] * shares)


@dataclass(frozen=True, eq=False)
class Background:
    """Encoded ``rows`` that stand for the training rows, and those rows' own ``means``.

    The players are the columns of the user's table. ``owners`` gives each encoded column's, so that
    a column and the flag of its missing cells move as one. Each player owns at least one.
    """

    rows: FloatArray
    means: FloatArray
    owners: IntArray

    @property
    def players(self) -> int:
        return int(self.owners.max()) + 1

    def shapley(self, predict: Callable[[Matrix], FloatArray], x: Matrix) -> Attribution:
        """The Shapley values of any function, in which absent columns take a background row's cells
        (Lundberg and Lee, 2017, A unified approach to interpreting model predictions)."""
        if self.players > MOST_PLAYERS:
            raise InputError(
                f"This model is no sum over its {self.players:,} columns, and contributions of "
                f"more than {MOST_PLAYERS:,} would take too long. Use fewer columns, or a linear "
                "model."
            )
        coalitions = Coalitions.of(len(self.rows), self.players)
        empty, (games, count) = predict(self.rows), coalitions.members.shape[:2]
        mixed = coalitions.members[:, 1:-1, self.owners]
        values = np.empty((x.shape[0], self.players, *empty.shape[1:]))
        for block in row_blocks(len(values), coalitions.before.size * empty[0].size, _CELLS):
            rows = dense(x[block])
            worths = np.empty((len(rows), games, count, *empty.shape[1:]))
            worths[:, :, 0], worths[:, :, -1] = empty, predict(rows)[:, None]
            if mixed.size:
                worths[:, :, 1:-1] = self._of_mixtures(predict, rows, mixed)
            values[block] = coalitions.values(worths)
        return Attribution(empty.mean(axis=0), values)

    def of_columns(self, columns: Sequence[int]) -> tuple["Background", IntArray]:
        """For a function of just these encoded columns, and which of the players it has."""
        players, owners = np.unique(self.owners[list(columns)], return_inverse=True)
        return Background(self.rows[:, list(columns)], self.means[list(columns)], owners), players

    def transformed(
        self, transform: Callable[[Matrix], Matrix], appended: Sequence[int] = ()
    ) -> "Background":
        """For a model that is shown ``transform(x)``, which works on each column alone.

        It may append columns. ``appended`` then has the encoded column that each is made from.
        """
        rows, owners = transform(self.rows), np.append(self.owners, self.owners[list(appended)])
        means = rows.mean(axis=0)
        # A mean that the transform leaves alone is known better than the rows tell it.
        same = np.flatnonzero((rows[:, : len(self.means)] == self.rows).all(axis=0))
        means[same] = self.means[same]
        return Background(rows, means, owners)

    def _of_mixtures(
        self, predict: Callable[[Matrix], FloatArray], x: FloatArray, mixed: BoolArray
    ) -> FloatArray:
        """The link of each row, with the cells that ``mixed`` leaves out from each game's row."""
        shape, links = (len(x), *mixed.shape[:2]), []
        for block in row_blocks(int(np.prod(shape)), x.shape[1], _CELLS):
            row, game, coalition = np.unravel_index(np.arange(block.start, block.stop), shape)
            links.append(predict(np.where(mixed[game, coalition], x[row], self.rows[game])))
        return np.concatenate(links).reshape(*shape, *links[0].shape[1:])
