"""The rows that a family fits."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tikhon.data import survival
from tikhon.data.groupings import Groupings
from tikhon.data.layout import Layout
from tikhon.losses import Loss
from tikhon.plain import FloatArray, IntArray, Matrix, Rows, is_sparse

if TYPE_CHECKING:
    from tikhon.data.survival import RiskSets

# So few rows already show that nearly any column is not in step with time.
_GLANCE_ROWS = 32


class Pieces(NamedTuple):
    """Rows that stand for ``sizes`` observations each. The rows of a part are held out together."""

    sizes: FloatArray
    parts: IntArray


@dataclass(frozen=True, eq=False)
class Sample:
    """Finite, encoded rows. Nothing may write to these arrays: they can be the user's own.

    ``y`` holds numbers, class codes (as floats), or a column per target. ``weights`` are positive
    with mean 1. ``groups`` and ``time`` are integer codes, the latter in order of time.
    ``group_labels`` are the groups as they were given. With a ``follow_up``, ``y`` marks events.
    """

    x: Matrix
    y: FloatArray
    weights: FloatArray
    layout: Layout
    loss: Loss
    offset: FloatArray | None = None
    groups: IntArray | None = None
    time: IntArray | None = None
    seed: int = 0
    group_labels: np.ndarray[Any, Any] | None = None
    pieces: Pieces | None = None
    trials: FloatArray | None = field(default=None, kw_only=True)
    """Those of which ``y`` is a share. ``weights`` already count them."""
    follow_up: survival.FollowUp | None = field(default=None, kw_only=True)
    groupings: Groupings | None = None
    """All the grouping columns, if there are several. ``groups`` is then the coarsest."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def count(self) -> int:
        """The number of observations. A family sees only rows: estimates and inference use it."""
        return int(self.pieces.sizes.sum()) if self.pieces else len(self)

    @property
    def crossed(self) -> list[IntArray]:
        """The codes of the groupings of which none lies within another, if there are several."""
        return self.groupings.crossed if self.groupings else []

    @property
    def group_codes(self) -> IntArray | None:
        """A column for each grouping."""
        if self.groupings:
            return self.groupings.codes
        return None if self.groups is None else self.groups[:, None]

    @property
    def blocks(self) -> IntArray | None:
        """Codes of the rows that no split may divide."""
        return self.pieces.parts if self.groups is None and self.pieces else self.groups

    @property
    def clusters(self) -> IntArray | None:
        """Codes of the rows that are alike. The parts of large counts were dealt at random."""
        return self.groups if self.count > len(self) else self.blocks

    @cached_property
    def clock(self) -> int | None:
        """The column that tells ``time``: a date that keeps up with it, or else the steadiest
        number that rises whenever it does."""
        if self.time is None or is_sparse(self.x):
            return None
        order = np.argsort(self.time, kind="stable")
        glance = np.diff(self.x[order[:: len(order) // _GLANCE_ROWS + 1]], axis=0)
        later, layout, ranked = np.diff(self.time[order]) > 0, self.layout, []
        for j in np.flatnonzero((glance >= 0).all(axis=0) & glance.any(axis=0)).tolist():
            steps, dated = np.diff(self.x[order, j]), j in layout.dates
            rises = (steps >= 0).all() if dated else ((steps > 0) == later).all()
            if rises and not steps[~later].any() and j not in layout.categories:
                ranked.append((not dated, steps[later].std() / steps[later].mean(), j))
        return min(ranked)[2] if ranked else None

    @cached_property
    def risk_sets(self) -> "RiskSets":
        assert self.follow_up is not None
        return survival.risk_sets(self.follow_up, self.pieces.sizes if self.pieces else None)

    @cached_property
    def constant(self) -> FloatArray:
        """The best link that ignores the columns."""
        return np.asarray(self.loss.constant(self.y, self.weights, self.offset))

    def with_offset(self, links: FloatArray) -> FloatArray:
        """For links shaped (candidates, rows)."""
        return links if self.offset is None else links + self.offset

    def take(self, rows: Rows) -> "Sample":
        weights = self.weights[rows]
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            weights=weights / weights.mean(),
            offset=None if self.offset is None else self.offset[rows],
            groups=None if self.groups is None else self.groups[rows],
            time=None if self.time is None else self.time[rows],
            groupings=self.groupings and self.groupings[rows],
            group_labels=None if self.group_labels is None else self.group_labels[rows],
            trials=None if self.trials is None else self.trials[rows],
            pieces=self.pieces and Pieces(self.pieces.sizes[rows], self.pieces.parts[rows]),
            follow_up=None if self.follow_up is None else self.follow_up[rows],
        )

    def without_columns(self) -> "Sample":
        """For work on the targets alone, which then copies no x."""
        return replace(self, x=np.empty((len(self), 0)))

    def absorbing_offset(self) -> "Sample":
        """Least squares with an offset is least squares on what the offset leaves of y."""
        if self.offset is None or not self.loss.quadratic:
            return self
        return replace(self, y=self.y - self.offset, offset=None)

    def row_losses(self, rows: Rows, predictions: FloatArray) -> FloatArray:
        """Each row's loss under predictions shaped (rows, candidates[, outputs]), less offset."""
        if self.offset is not None:
            predictions = predictions + self.offset[rows, None]
        return self.loss.risk(self.y[rows, None], predictions)

    def charged(self, rows: Rows, predictions: FloatArray, dof: float) -> FloatArray:
        """Predictions moved away from their own targets by what ``dof`` parameters, fitted to all
        rows, have on average moved them closer. The mean deviance rises as in AIC."""
        if not dof:
            return predictions
        link = predictions if self.offset is None else predictions + self.offset[rows, None]
        if self.follow_up is None:
            gradient, hessian = self.loss.derivatives(self.y[rows, None], link)
        else:
            own = self.without_columns().take(np.arange(len(self))[rows])
            likelihood = own.risk_sets.at(own.weights, link.T)
            gradient, hessian = likelihood.gradient.T, likelihood.expected.T
        return predictions + gradient * (dof / len(self) / np.maximum(hessian.mean(axis=0), 1e-3))

    def scores(self, rows: Rows, links: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each row's gradient at links that lack the offset, and its information, kept from 0."""
        whole = links if self.offset is None else links + self.offset[rows]
        gradient, hessian = self.loss.derivatives(self.y[rows], whole)
        information = self.loss.information(np.broadcast_to(hessian, gradient.shape), whole)
        return gradient, np.maximum(information, 1e-3 * np.nanmean(information) + 1e-12)

    def newton_terms(self, links: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The weighted gradient and diagonal hessian of any loss, at links without the offset."""
        if self.follow_up is not None:
            likelihood = self.risk_sets.at(self.weights, self.with_offset(links[None]))
            return likelihood.gradient[0], likelihood.expected[0]
        gradient, hessian = self.loss.majorizing(self.y, self.with_offset(links))
        return (gradient.T * self.weights).T, (hessian.T * self.weights).T

    def deviance(self, links: FloatArray) -> float:
        """The total that ``newton_terms`` are the derivatives of half of."""
        if self.follow_up is not None:
            return float(self.total_loss(slice(None), links[:, None])[0])
        return float(self.weights @ self.loss.deviance(self.y, self.with_offset(links)))

    def total_loss(self, rows: Rows, predictions: FloatArray) -> FloatArray:
        """The weighted sum of ``row_losses``: one value per candidate (and target).

        A partial likelihood is that of these rows among themselves.
        """
        if self.follow_up is not None:
            own = self if isinstance(rows, slice) and rows == slice(None) else self.take(rows)
            return 2 * own.risk_sets.losses(self.weights[rows], own.with_offset(predictions.T))
        return np.einsum("i,i...->...", self.weights[rows], self.row_losses(rows, predictions))
