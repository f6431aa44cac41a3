"""Sums of trees, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tikhon.contracts import Model
from tikhon.data.layout import UNSEEN
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray, Plain, Rows

Bins = np.ndarray[Any, np.dtype[np.uint8]]

NO_SPLIT = 255
"""A threshold that no bin is above."""

# So many trees and rows are walked together, which keeps their leaves in the cache.
_TREES, _ROWS = 64, 2048


@dataclass(frozen=True, eq=False)
class Feature(Plain):
    """A column in ordered bins: a number by its ``edges``, or else a category by ``levels``, which
    has each level's bin and then an unseen level's.

    A number whose ``flag`` column marks it as missing comes first, or last with ``missing_last``.
    With a ``partner`` category, the levels are the sorted ``pairs`` of ``pair_keys``.
    """

    column: int
    edges: FloatArray | None = None
    levels: IntArray | Bins | None = None
    flag: int | None = None
    missing_last: bool = False
    partner: int | None = None
    pairs: IntArray | None = None

    def bins(self, x: FloatArray, rows: Rows = slice(None)) -> Bins:
        values = x[rows, self.column]
        if self.pairs is not None:
            keys = pair_keys(values, x[rows, self.partner])
            places = np.searchsorted(self.pairs[:-1], keys)
            values = np.where(self.pairs[places] == keys, places, UNSEEN)
        if self.levels is not None:
            return self.levels[values.astype(np.intp)].astype(np.uint8)
        assert self.edges is not None
        bins = np.searchsorted(self.edges, values)
        if self.flag is not None:
            own = len(self.edges) + 2 if self.missing_last else 0
            bins = np.where(x[rows, self.flag] > 0, own, bins + 1)
        return bins.astype(np.uint8)


def pair_keys(first: FloatArray | IntArray, second: FloatArray | IntArray) -> IntArray:
    """One number for each pair of level codes. It is negative if either level is unseen."""
    return first.astype(np.int64) << 32 | second.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Trees(Plain):
    """A row for each tree, which adds one of its ``values`` to the link ``output``.

    All rows start in leaf 0. Split k moves those rows of the leaf ``parent[k]`` whose bin of
    ``feature[k]`` is above ``threshold[k]`` to the new leaf k + 1.
    """

    parent: Bins
    feature: IntArray
    threshold: Bins
    values: FloatArray
    output: IntArray

    @classmethod
    def joined(cls, parts: list["Trees"]) -> "Trees":
        """Smaller trees are filled up with splits that move no row."""
        splits = max(part.parent.shape[1] for part in parts)

        def stacked(name: str, width: int, fill: int = 0) -> Any:
            arrays = [getattr(part, name) for part in parts]
            pads = (((0, 0), (0, width - array.shape[1])) for array in arrays)
            return np.concatenate(
                [np.pad(a, p, constant_values=fill) for a, p in zip(arrays, pads, strict=True)]
            )

        return cls(
            stacked("parent", splits),
            stacked("feature", splits),
            stacked("threshold", splits, NO_SPLIT),
            stacked("values", splits + 1),
            np.concatenate([part.output for part in parts]),
        )

    @property
    def sizes(self) -> IntArray:
        """Each tree's splits."""
        return np.count_nonzero(self.threshold != NO_SPLIT, axis=1)

    def take(self, trees: slice | IntArray) -> "Trees":
        some = replace(self, **{name: array[trees] for name, array in vars(self).items()})
        used = int(some.sizes.max(initial=0))
        parent, threshold = some.parent[:, :used], some.threshold[:, :used]
        values = some.values[:, : used + 1]
        return Trees(parent, some.feature[:, :used], threshold, values, some.output)

    def each(self, bins: Bins) -> FloatArray:
        """What each tree adds, shaped (trees, rows), for bins shaped (features, rows)."""
        leaves = np.zeros((len(self.values), bins.shape[1]), np.uint8)
        for k in range(self.parent.shape[1]):
            moved = bins[self.feature[:, k]] > self.threshold[:, k, None]
            moved &= leaves == self.parent[:, k, None]
            # A new leaf has a higher number than any before it.
            np.maximum(leaves, moved.view(np.uint8) * np.uint8(k + 1), out=leaves)
        starts = np.arange(len(leaves)) * self.values.shape[1]
        return self.values.take(leaves + starts[:, None], mode="wrap")


@dataclass(frozen=True, eq=False)
class BoostedTrees(Model):
    features: tuple[Feature, ...]
    trees: Trees
    intercept: FloatArray

    @property
    def keeps_rows(self) -> bool:  # type: ignore[override]
        """A pair of levels is often one row's, and its bin then shows that row's target."""
        return any(feature.pairs is not None for feature in self.features)

    def predict(self, x: FloatArray) -> FloatArray:
        trees, outputs = self.trees, np.arange(self.intercept.size)[:, None]
        batches = [trees.take(slice(k, k + _TREES)) for k in range(0, len(trees.output), _TREES)]

        def total(rows: slice) -> FloatArray:
            bins = np.stack([feature.bins(x[rows]) for feature in self.features])
            links = np.zeros((len(outputs), bins.shape[1]))
            for batch in batches:
                links += (batch.output == outputs) @ batch.each(bins)
            return links.T

        blocks = row_blocks(len(x), 1, _ROWS)
        links = np.concatenate(map_threads(total, blocks, len(x) * trees.parent.size))
        return links.reshape(len(x), *self.intercept.shape) + self.intercept

    def interacting(self, width: int) -> list[Sequence[int]]:
        return [range(width)]
