"""Made-up rows that stand for the training rows, in a model that keeps none.

Each column is cut into slices of equal weight, and a made-up row takes one slice's mean. Which
slices go together follows the columns' rank correlations (Iman and Conover, 1982, A
distribution-free approach to inducing rank correlation among input variables). So the rows tell
only each column's distribution and those correlations. No training row, nor group of rows, has
more than a third of any slice, however heavy it is or however often it repeats.

Centroids of clusters would not do. Among many columns they all lie near the mean, so that a curved
effect is measured from the wrong level, and a category has no centroid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from tikhon.contracts.background import MOST_PLAYERS, Background
from tikhon.data.encoding import Encoder
from tikhon.data.row_keys import row_keys
from tikhon.data.sample import Sample
from tikhon.inference.imputation import impute
from tikhon.inference.support import Support
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.shapley import coalition_count
from tikhon.plain import FloatArray, IntArray, Plain, is_sparse

# The mean of a slice of fewer rows or groups would give their cells away.
_LEAST_MEMBERS = 3
# A wide table gets fewer made-up rows, so that they add little to its file.
_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 64, 16, 2**13
# They are made from a sample of at most so many rows for each.
_SAMPLED = 32
_POINTS_PER_SLICE = 64
# Explaining a row takes about so many predictions, unless that leaves too few rows.
_PREDICTIONS = 640


@dataclass(frozen=True, eq=False)
class SyntheticRows(Plain):
    """Encoded ``rows`` of equal weight, and the training rows' mean of each encoded column."""

    rows: FloatArray
    means: FloatArray

    def background(self, encoder: Encoder) -> Background:
        """As many rows as keep Shapley values quick."""
        rows, count = self.rows, _PREDICTIONS // coalition_count(encoder.distinct)
        if (count := max(count, _LEAST_ROWS)) < len(rows):
            rows = synthesize(encoder, rows, np.ones(len(rows)), count)
        return Background(rows, self.means, encoder.owners)


class DeferredRows:
    """Some training rows, which are only summarized on first use: that keeps fitting quick.

    A pickle or a model file gets the summary, and not the rows.
    """

    def __init__(self, sample: Sample, encoder: Encoder) -> None:
        x, weights = sample.x, sample.weights
        derived = weights @ x[:, encoder.read_width :] / len(weights)
        self.encoder, self.means = encoder, np.append(encoder.fills[: encoder.read_width], derived)
        self.count = min(max(_MOST_CELLS // x.shape[1], _LEAST_ROWS), _MOST_ROWS)
        rows: IntArray = np.arange(len(x))
        if len(x) > (most := _SAMPLED * self.count):
            # One row must not be most of the draw.
            heavy = weights.max() * _LEAST_MEMBERS * _LEAST_ROWS > weights.sum()
            drawn = weighted_draw(_evened(weights, rows) if heavy else weights, most)
            rows, counts = np.unique(drawn, return_counts=True)
            weights = counts * 1.0
        self.x, self.weights = x[rows], weights
        groupings: Sequence[IntArray | None] = sample.crossed or [sample.clusters]
        self.groupings = [codes[rows] for codes in groupings if codes is not None]

    @classmethod
    def of(cls, sample: Sample, encoder: Encoder) -> "DeferredRows | None":
        suits = not is_sparse(sample.x) and encoder.distinct <= MOST_PLAYERS
        return cls(sample, encoder) if suits else None

    @cached_property
    def summary(self) -> SyntheticRows:
        count = min(self.count, max(len(self.x) // _LEAST_MEMBERS, 1))
        # Without groups, equal rows are taken for one subject's.
        subjects = self.groupings or [row_keys(self.x)]
        rows = synthesize(self.encoder, self.x, self.weights, count, subjects)
        return SyntheticRows(rows, self.means)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.summary.__reduce_ex__(protocol)


def summarized(rows: SyntheticRows | DeferredRows | None) -> SyntheticRows | None:
    return rows.summary if isinstance(rows, DeferredRows) else rows


def from_marginals(encoder: Encoder, support: Support, count: int) -> SyntheticRows:
    """For a model with no summary of its ``count`` rows: unrelated columns, each running through
    its quantiles. Without those, there is one row of the means and the commonest levels."""
    layout, distinct = encoder.layout, encoder.distinct
    missing = [encoder.missing.get(layout.names[j], 0) / count for j in layout.flags.values()]
    means = np.append(encoder.fills, missing)
    x = means[None].copy()
    if support.quantiles is None or distinct > MOST_PLAYERS:
        for j, category in layout.categories.items():
            x[:, j] = category.shares.argmax()
    else:
        x = np.vstack(list(impute(layout, support.quantiles, x, np.ones(x.shape, bool))))
    rows = encoder.completed(encoder.as_read(x), list(layout.flags.values()))
    return SyntheticRows(rows, means)


def synthesize(
    encoder: Encoder,
    x: FloatArray,
    weights: FloatArray,
    count: int,
    subjects: Sequence[IntArray] = (),
) -> FloatArray:
    """So many encoded rows, which do not depend on the order of those given.

    Each of ``subjects`` tells whose each row is. No subject's cells can be read from the result.
    """
    layout, read, weights = encoder.layout, encoder.as_read(x), weights / weights.sum()
    middles, gaps = (np.arange(count) + 0.5) / count, list(layout.flags.values())
    # Each category's levels, and each flag's states, in their due numbers.
    dealt = {j: _at_shares(category.shares, middles) for j, category in layout.categories.items()}
    dealt |= {j: 1 * (middles < weights @ x[:, j]) for j in layout.flags}
    numeric = [j for j in range(encoder.read_width) if j not in dealt]
    # A heavy subject's ranks would otherwise show in the correlations.
    even = _evened(weights, np.unique(subjects[0], return_inverse=True)[1]) if subjects else weights
    features = {(j, -1): _mid_ranks(x[:, j], even) for j in numeric}
    for j, codes in dealt.items():
        features |= {(j, code): 1.0 * (x[:, j] == code) for code in np.unique(codes).tolist()}
    correlated = _correlated(np.column_stack(list(features.values())), even, count)
    scores = dict(zip(features, correlated.T, strict=True))

    rows: FloatArray = np.zeros((count, layout.width))
    for j, codes in dealt.items():
        free = np.arange(count)
        # The rarest level has the first pick of the rows that suit it.
        for size, code in sorted(zip(*np.unique(codes, return_counts=True)[::-1], strict=True)):
            taken, free = np.split(free[np.argsort(-scores[j, code][free], kind="stable")], [size])
            rows[taken, j] = code
    rows = encoder.as_read(rows)
    for j in numeric:
        known, places = ~np.isnan(read[:, j]), np.flatnonzero(~np.isnan(rows[:, j]))
        if len(places):
            places = places[np.argsort(scores[j, -1][places], kind="stable")]
            whose = [codes[known] for codes in subjects]
            rows[places, j] = _made_up_cells(read[known, j], weights[known], len(places), whose)
    return encoder.completed(rows, gaps)


def weighted_draw(weights: FloatArray, count: int) -> IntArray:
    """So many row numbers, one from each equal part of the total weight; the same on every run."""
    return _at_shares(weights, (np.arange(count) + np.random.default_rng(0).random(count)) / count)


def _at_shares(weights: FloatArray, shares: FloatArray) -> IntArray:
    """The entries in which these shares of the total weight are reached."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, shares * totals[-1])


def _mid_ranks(cells: FloatArray, weights: FloatArray) -> FloatArray:
    codes = np.unique(cells, return_inverse=True)[1]
    shares = np.bincount(codes, weights)
    return (np.cumsum(shares) - shares / 2)[codes]


def _made_up_cells(
    cells: FloatArray, weights: FloatArray, count: int, subjects: Sequence[IntArray]
) -> FloatArray:
    """So many, in order."""
    values, codes = np.unique(cells, return_inverse=True)
    if len(values) == 2 and (values % 1 == 0).all():
        # Like two levels, these have nothing between them.
        higher = 1 - (np.arange(count) + 0.5) / count < np.average(codes, weights=weights)
        return values[1 * higher]
    if not subjects:
        return _slice_means(cells, weights, count)
    # The rows in which one subject has one value are a single member of a slice.
    pairs = (np.unique(one, return_inverse=True)[1] * len(values) + codes for one in subjects)
    each = [np.unique(one, return_inverse=True)[1] for one in pairs]
    members = min(each, key=np.max)
    # Fewer slices let a heavy member keep its weight.
    room = weights.sum() / np.bincount(members, weights).max() + 1e-6
    room = min(max(room, _LEAST_MEMBERS * _LEAST_ROWS), members.max() + 1)
    slices = min(max(int(room) // _LEAST_MEMBERS, 1), count)
    means = _slice_means(cells, _evened(weights, members, _LEAST_MEMBERS * slices), slices)
    return _slice_means(means, np.ones(slices), count)


def _evened(
    weights: FloatArray, owners: IntArray, parts: int = _LEAST_MEMBERS * _LEAST_ROWS
) -> FloatArray:
    """Shares of which no owner has more than one in ``parts``. Of fewer owners, all are equal."""
    totals = np.bincount(owners, weights)
    parts = min(parts, len(totals))
    # If the k heaviest are capped, the others' weight must make up all but k of the parts.
    others = np.cumsum(np.sort(totals))[-parts:]
    cap = np.min(others / np.arange(1, parts + 1))
    shares = weights * (cap / np.maximum(totals, cap))[owners]
    return shares / shares.sum()


def _slice_means(cells: FloatArray, weights: FloatArray, count: int) -> FloatArray:
    order, points = np.argsort(cells), count * _POINTS_PER_SLICE
    slices = cells[order[_at_shares(weights[order], (np.arange(points) + 0.5) / points)]]
    slices = slices.reshape(count, -1)
    # Rounding must not move a slice of equal cells off their value.
    return np.clip(slices.mean(axis=1), slices[:, 0], slices[:, -1])


def _correlated(features: FloatArray, weights: FloatArray, count: int) -> FloatArray:
    """So many rows of scores. They have the features' correlations, if they outnumber those."""
    z = (features - weights @ features) * np.sqrt(weights)[:, None]
    z *= reciprocal(np.linalg.norm(z, axis=0)) * (np.ptp(features, axis=0) > 0)
    _, sizes, axes = np.linalg.svd(z, full_matrices=False)
    noise = np.random.default_rng(0).standard_normal((count, z.shape[1]))
    left, _, right = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
    # Centring has left the noise one direction fewer than it has rows.
    white = left[:, : count - 1] @ right[: count - 1]
    return (white @ axes.T * sizes) @ axes
