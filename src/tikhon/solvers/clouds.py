"""Distances and window sums over distinct, weighted points."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.plain import FloatArray, IntArray
from tikhon.solvers.windows import SLACK, Sums, Window

# The share of a second moment that rounding may have touched.
_ROUNDING = 1e-12
_LEAST_RADIUS = 1e-100


@dataclass(frozen=True, eq=False)
class Cloud(ABC):
    """``points`` is a matrix. In one column they are sorted."""

    points: FloatArray
    weights: FloatArray
    y: FloatArray

    @abstractmethod
    def blocks(self, queries: FloatArray) -> list[IntArray]:
        """The queries' positions, in blocks that lie close together. Other methods take a block."""

    @abstractmethod
    def nearest(self, queries: FloatArray, skips: IntArray) -> FloatArray:
        """The distance to the nearest point.

        A query's ``skips`` is the point at the same place that it leaves out, or -1.
        """

    @abstractmethod
    def holding(self, queries: FloatArray, targets: FloatArray) -> FloatArray:
        """The least radii that hold the target weights; both are shaped (candidates, queries)."""

    @abstractmethod
    def sums(
        self,
        queries: FloatArray,
        radii: FloatArray,
        skips: IntArray,
        window: Window,
        squared: bool = False,
    ) -> Iterator[Sums]:
        """The sums for each row of ``radii``, under the window or its square."""

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    def radii(
        self,
        queries: FloatArray,
        bandwidths: FloatArray,
        shares: bool,
        without: FloatArray | float = 0.0,
    ) -> FloatArray:
        """Shaped (bandwidths, queries). ``shares`` are of all weight but ``without``, which lies
        at the query."""
        radii = np.broadcast_to(bandwidths[:, None], (len(bandwidths), len(queries)))
        if shares:
            radii = self.holding(queries, radii * (self.total - without) * (1 - SLACK) + without)
        return np.maximum(radii, _LEAST_RADIUS)


def cloud_of(points: FloatArray, weights: FloatArray, y: FloatArray) -> Cloud:
    return (Row if points.shape[1] == 1 else Scatter)(points, weights, y)


class Row(Cloud):
    """One column, where windows slide."""

    def blocks(self, queries: FloatArray) -> list[IntArray]:
        return np.array_split(np.argsort(queries[:, 0]), len(queries) // 2**16 + 1)

    def nearest(self, queries: FloatArray, skips: IntArray) -> FloatArray:
        x, last = queries[:, 0], len(self.points) - 1
        place = np.searchsorted(self._x, x)
        after = place + (skips >= 0)
        left = np.where(place > 0, x - self._x[place - 1], np.inf)
        return np.minimum(left, np.where(after > last, np.inf, self._x[after.clip(0, last)] - x))

    def holding(self, queries: FloatArray, targets: FloatArray) -> FloatArray:
        from tikhon.solvers.sliding import radii_holding

        x = queries[:, 0].copy()
        return np.stack([radii_holding(self._x, self._cumulative, x, row) for row in targets])

    def sums(
        self,
        queries: FloatArray,
        radii: FloatArray,
        skips: IntArray,
        window: Window,
        squared: bool = False,
    ) -> Iterator[Sums]:
        from tikhon.solvers.sliding import window_sums

        x, shape = queries[:, 0].copy(), (window.inner, window.outer * (1 + squared))
        narrower = np.sqrt(0.5) if squared and not window.inner else 1
        farthest = np.maximum(x - self._x[0], self._x[-1] - x)
        for row in radii * narrower:
            one, u, uu, y, uy = window_sums(
                self._x, self.weights, self.y, x, row, skips, shape, float(window.reach)
            )
            blur = _ROUNDING * np.minimum(row, farthest) ** 2 + 1e-300
            yield Sums(one, u[:, None], uu[:, None, None], y, uy[:, None], blur)

    @cached_property
    def _x(self) -> FloatArray:
        return np.ascontiguousarray(self.points[:, 0])

    @cached_property
    def _cumulative(self) -> FloatArray:
        return np.append(0, np.cumsum(self.weights))


class Scatter(Cloud):
    """Several columns. A block's sums are one matrix product over the points within its reach."""

    def blocks(self, queries: FloatArray) -> list[IntArray]:
        size = int(np.clip(2**20 // len(self.points), 32, 256))
        done: list[IntArray] = []
        pending = [np.arange(len(queries))]
        while pending:
            rows = pending.pop()
            if len(rows) <= size:
                done.append(rows)
            else:
                widest = queries[rows, np.argmax(np.ptp(queries[rows], axis=0))]
                pending += np.array_split(rows[np.argsort(widest)], 2)
        return done

    def nearest(self, queries: FloatArray, skips: IntArray) -> FloatArray:
        first, second = self._tree.query(queries, k=2)[0].T
        return np.where(skips >= 0, second, first)

    def holding(self, queries: FloatArray, targets: FloatArray) -> FloatArray:
        squares = _squared_distances(queries, self.points)
        if self.weights.min() == self.weights.max():
            squares.sort(axis=1)
            places = (np.ceil(targets.T / self.weights[0]) - 1).astype(np.intp)
        else:
            order = np.argsort(squares, axis=1)
            squares, held = np.take_along_axis(squares, order, 1), self.weights[order].cumsum(1)
            places = np.array(
                [np.searchsorted(*pair) for pair in zip(held, targets.T, strict=True)]
            )
        return np.sqrt(np.take_along_axis(squares, places.clip(0, len(self.points) - 1), 1)).T

    def sums(
        self,
        queries: FloatArray,
        radii: FloatArray,
        skips: IntArray,
        window: Window,
        squared: bool = False,
    ) -> Iterator[Sums]:
        low, high = queries.min(axis=0), queries.max(axis=0)
        apart = np.linalg.norm(self.points - self.points.clip(low, high), axis=1)
        reaches = radii.max(axis=1) * window.reach * (1 + SLACK)
        near = np.flatnonzero(apart <= reaches.max())
        near = near[np.argsort(apart[near])]
        squares = _squared_distances(queries, self.points[near])
        squares[near == skips[:, None]] = np.inf
        centre = np.median(queries, axis=0)
        terms = self._terms(near, centre)
        for row, count in zip(radii, np.searchsorted(apart[near], reaches, "right"), strict=True):
            weights = window.weigh(squares[:, :count] * (1 / row[:, None] ** 2))
            if squared:
                weights *= weights
            yield _about_queries(weights @ terms[:count], queries - centre)

    def _terms(self, near: IntArray, centre: FloatArray) -> FloatArray:
        """Weight times 1, y, t, t y and the upper triangle of t t', for t about the centre."""
        t, y = self.points[near] - centre, self.y[near, None]
        first, second = np.triu_indices(t.shape[1])
        terms = np.hstack([np.ones_like(y), y, t, t * y, t[:, first] * t[:, second]])
        return np.multiply(terms, self.weights[near, None], out=terms)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points)


def _squared_distances(queries: FloatArray, points: FloatArray) -> FloatArray:
    from scipy.spatial.distance import cdist

    return cdist(queries, points, "sqeuclidean")


def _about_queries(sums: FloatArray, at: FloatArray) -> Sums:
    """Move the sums of ``_terms`` from the centre to the queries, which lie ``at`` from it."""
    width = at.shape[1]
    one, y = sums[:, 0], sums[:, 1]
    t, ty, upper = np.split(sums[:, 2:], [width, 2 * width], axis=1)
    first, second = np.triu_indices(width)
    tt = np.empty((len(at), width, width))
    tt[:, first, second] = tt[:, second, first] = upper
    u = t - one[:, None] * at
    uu = tt - t[:, :, None] * at[:, None, :] - at[:, :, None] * u[:, None, :]
    size = np.einsum("ijj->i", tt) / np.maximum(one, 1e-300) + np.einsum("ij,ij->i", at, at)
    return Sums(one, u, uu, y, ty - y[:, None] * at, _ROUNDING * size + 1e-200)
