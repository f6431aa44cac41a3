"""Distances and window sums over distinct, weighted points."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tikhon.families.local.windows import EDGE_TOLERANCE, Sums, Window
from tikhon.plain import FloatArray, IntArray

# The share of a second moment that rounding may have touched.
_ROUNDING = 1e-12
_LEAST_RADIUS = 1e-100  # Its square is still above zero.


class Queries(NamedTuple):
    """``radii`` are shaped (candidates, queries), and ``skips`` are as in ``Cloud.nearest``."""

    points: FloatArray
    radii: FloatArray
    skips: IntArray


@dataclass(frozen=True, eq=False)
class Cloud(ABC):
    """``points`` is a matrix. They are sorted by its last column."""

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
    def sums(self, at: Queries, window: Window, squared: bool = False) -> Iterator[Sums]:
        """The sums for each row of ``radii``, under the window or its square."""

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    def radii(
        self,
        queries: FloatArray,
        bandwidths: FloatArray,
        neighbors: bool,
        without: FloatArray | float = 0.0,
    ) -> FloatArray:
        """Shaped (bandwidths, queries). With ``neighbors``, a bandwidth is a share of all weight
        but ``without``, which lies at the query."""
        radii = np.broadcast_to(bandwidths[:, None], (len(bandwidths), len(queries)))
        if neighbors:
            targets = radii * (self.total - without) * (1 - EDGE_TOLERANCE) + without
            radii = self.holding(queries, targets)
        return np.maximum(radii, _LEAST_RADIUS)


class LineCloud(Cloud):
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
        from tikhon.families.local.sliding import radii_holding

        x = queries[:, 0].copy()
        return np.stack([radii_holding(self._x, self._cumulative, x, row) for row in targets])

    def sums(self, at: Queries, window: Window, squared: bool = False) -> Iterator[Sums]:
        from tikhon.families.local.sliding import Points, Shape, window_sums

        x = at.points[:, 0].copy()
        shape = Shape(window.inner, window.outer * (1 + squared), float(window.reach))
        narrower = np.sqrt(0.5) if squared and not window.inner else 1
        farthest = np.maximum(x - self._x[0], self._x[-1] - x)
        points = Points(self._x, self.weights, self.y)
        for row in at.radii * narrower:
            one, u, uu, y, uy = window_sums(points, x, row, at.skips, shape)
            rounding = _ROUNDING * np.minimum(row, farthest) ** 2 + 1e-300
            yield Sums(one, u[:, None], uu[:, None, None], y, uy[:, None], rounding)

    @cached_property
    def _x(self) -> FloatArray:
        return np.ascontiguousarray(self.points[:, 0])

    @cached_property
    def _cumulative(self) -> FloatArray:
        return np.append(0, np.cumsum(self.weights))


class BlockCloud(Cloud):
    """Several columns. A block's sums are one matrix product over the points within its reach."""

    def blocks(self, queries: FloatArray) -> list[IntArray]:
        return _boxes(queries, int(np.clip(2**20 // len(self.points), 32, 256)))

    def nearest(self, queries: FloatArray, skips: IntArray) -> FloatArray:
        first, second = self._tree.query(queries, k=2)[0].T
        return np.where(skips >= 0, second, first)

    def holding(self, queries: FloatArray, targets: FloatArray) -> FloatArray:
        squares = self._squared_distances(queries, self.points)
        if self.weights.min() == self.weights.max():
            squares.sort(axis=1)
            places = (np.ceil(targets.T / self.weights[0]) - 1).astype(np.intp)
        else:
            order = np.argsort(squares, axis=1)
            squares, held = np.take_along_axis(squares, order, 1), self.weights[order].cumsum(1)
            places = np.array(list(map(np.searchsorted, held, targets.T)))
        return np.sqrt(np.take_along_axis(squares, places.clip(0, len(self.points) - 1), 1)).T

    def sums(self, at: Queries, window: Window, squared: bool = False) -> Iterator[Sums]:
        queries, radii, skips = at
        low, high = queries.min(axis=0), queries.max(axis=0)
        apart = np.linalg.norm(self.points - self.points.clip(low, high), axis=1)
        reaches = radii.max(axis=1) * window.reach * (1 + EDGE_TOLERANCE)
        near = np.flatnonzero(apart <= reaches.max())
        near = near[np.argsort(apart[near])]
        squares = self._squared_distances(queries, self.points[near])
        squares[near == skips[:, None]] = np.inf
        centre = np.median(queries, axis=0)
        terms, pairs = self._terms(near, centre)
        for row, count in zip(radii, np.searchsorted(apart[near], reaches, "right"), strict=True):
            weights = window.weigh(squares[:, :count] * (1 / row[:, None] ** 2))
            if squared:
                weights *= weights
            yield _about_queries(weights @ terms[:count], queries - centre, pairs)

    def _terms(self, near: IntArray, centre: FloatArray) -> tuple[FloatArray, IntArray]:
        """Weight times 1, y, t, t y and some pairs of t t', for t about the centre; the pairs."""
        t, y = self.points[near] - centre, self.y[near, None]
        # The centre is a median, so the indicators of two rare levels are never both off it.
        first, second = pairs = np.array(np.nonzero(np.triu(np.abs(t.T) @ np.abs(t))))
        terms = np.hstack([np.ones_like(y), y, t, t * y, t[:, first] * t[:, second]])
        return np.multiply(terms, self.weights[near, None], out=terms), pairs

    def _squared_distances(self, queries: FloatArray, points: FloatArray) -> FloatArray:
        from scipy.spatial.distance import cdist

        return cdist(queries, points, "sqeuclidean")

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points)


class GridCloud(BlockCloud):
    """Two columns under a Gaussian window, where most queries share one radius."""

    def blocks(self, queries: FloatArray) -> list[IntArray]:
        # Each block spreads the points onto a grid of its own, so there are few.
        boxes = _boxes(queries, int(np.clip(len(queries) // 2 + 1, 512, 2**18)))
        return [rows[np.argsort(queries[rows, 1])] for rows in boxes]

    def sums(self, at: Queries, window: Window, squared: bool = False) -> Iterator[Sums]:
        from tikhon.families.local.gauss_grid import gaussian_sums

        queries = np.ascontiguousarray(at.points)
        for row in np.ascontiguousarray(at.radii * np.sqrt(0.5 if squared else 1)):
            sums = gaussian_sums(self._bands, queries, row, at.skips, float(window.reach))
            uu = sums[:, 3:7].reshape(-1, 2, 2)
            yield Sums(sums[:, 0], sums[:, 1:3], uu, sums[:, 7], sums[:, 8:10], sums[:, 10])

    @cached_property
    def _bands(self) -> Any:
        from tikhon.families.local.gauss_grid import Bands

        return Bands.of(self.points, self.weights, self.y)


class PairCloud(BlockCloud):
    """Every query against every point, for a job that ends before Numba or SciPy would load."""

    def nearest(self, queries: FloatArray, skips: IntArray) -> FloatArray:
        return np.sqrt(self._others(queries, skips).min(axis=1))

    def sums(self, at: Queries, window: Window, squared: bool = False) -> Iterator[Sums]:
        u, squares = self.points - at.points[:, None], self._others(at.points, at.skips)
        for row in at.radii:
            weights = self.weights * window.weigh(squares / row[:, None] ** 2) ** (1 + squared)
            one, weighted = weights.sum(axis=1), u.swapaxes(1, 2) * weights[:, None]
            uu = weighted @ u
            rounding = _ROUNDING * np.einsum("ijj->i", uu) / np.maximum(one, 1e-300) + 1e-200
            yield Sums(one, weighted.sum(axis=2), uu, weights @ self.y, weighted @ self.y, rounding)

    def _others(self, queries: FloatArray, skips: IntArray) -> FloatArray:
        skipped = np.arange(len(self.points)) == skips[:, None]
        return np.where(skipped, np.inf, self._squared_distances(queries, self.points))

    def _squared_distances(self, queries: FloatArray, points: FloatArray) -> FloatArray:
        return np.square(points - queries[:, None]).sum(axis=2)


def _boxes(queries: FloatArray, size: int) -> list[IntArray]:
    """The queries' positions, halved along the widest column down to at most ``size``."""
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


def _about_queries(sums: FloatArray, at: FloatArray, pairs: IntArray) -> Sums:
    """Move the sums of ``_terms`` from the centre to the queries, which lie ``at`` from it."""
    width = at.shape[1]
    one, y = sums[:, 0], sums[:, 1]
    t, ty, upper = np.split(sums[:, 2:], [width, 2 * width], axis=1)
    first, second = pairs
    tt = np.zeros((len(at), width, width))
    tt[:, first, second] = tt[:, second, first] = upper
    u = t - one[:, None] * at
    uu = tt - t[:, :, None] * at[:, None, :] - at[:, :, None] * u[:, None, :]
    size = np.einsum("ijj->i", tt) / np.maximum(one, 1e-300) + np.einsum("ij,ij->i", at, at)
    return Sums(one, u, uu, y, ty - y[:, None] * at, _ROUNDING * size + 1e-200)
