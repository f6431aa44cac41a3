"""Putting columns into the ordered bins that trees split between.

A category is ordered by its levels' mean targets. A training row's own target would show in the
mean of a rare level, so those rows get means from other rows (Micci-Barreca, 2001, A preprocessing
scheme for high-cardinality categorical attributes).
"""

from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tikhon.data.sample import Sample
from tikhon.families.trees.model import Bins, Feature, pair_keys
from tikhon.numerics.scaling import reciprocal
from tikhon.plain import FloatArray, IntArray

_MOST_BINS = 252  # A byte must also hold a bin at each end for missing cells.
_EDGE_ROWS = 50_000
_INDICATED_LEVELS = 5  # Up to so many levels get an indicator each.
# Beyond so many, how common a level is may tell something too, and so may a pair of levels.
_COUNTED_LEVELS = 12
_ROWS_FOR_OWN_MEAN = 100
_PRIOR_ROWS, _INNER_FOLDS, _MOST_OUTPUTS = 5.0, 5, 3
_PAIRED_COLUMNS, _MOST_PAIRS = 10, 8
_CLEAR_SCORE = 3.0  # In standard errors.
_COLLINEAR = 1e-9


def fixed_features(sample: Sample, order: IntArray, monotone: Container[int]) -> list[Feature]:
    """Those that owe nothing to the target, so that all splits can share them."""
    features, rows, layout = [], order[:_EDGE_ROWS], sample.layout
    # A monotone column has no side for its missing cells, so those keep their filling and flag.
    flags = {j: k for k, j in layout.flags.items() if j not in monotone and k not in monotone}
    for j in sorted(set(range(layout.width)).difference(flags.values())):
        if j in flags:
            known = rows[sample.x[rows, flags[j]] == 0]
            edges = _edges(sample.x[known, j], _bin_count(len(sample)))
            # Missing cells come at both ends, so that a split can send them either way.
            features += [
                Feature(j, edges, flag=flags[j], missing_last=end) for end in (False, True)
            ]
        elif not (category := layout.categories.get(j)):
            features.append(Feature(j, _edges(sample.x[rows, j], _bin_count(len(sample)))))
        elif (count := len(category.levels)) <= _INDICATED_LEVELS:
            common = np.argsort(-category.shares, kind="stable")[int(count == 2) :]
            features += [Feature(j, levels=1 * (np.arange(count + 1) == k)) for k in common]
        elif count > _COUNTED_LEVELS:
            shares = np.append(category.shares.round(12), 0)
            features.append(Feature(j, levels=np.searchsorted(_edges(shares, 64), shares)))
    return features


def target_features(
    sample: Sample, whole: Sample, rows: IntArray, paired: bool
) -> Iterator[tuple[Feature, Bins]]:
    """The larger categories by their mean targets, each with the bins of the sample's own rows.

    ``sample`` is these ``rows`` of ``whole``, without its columns. With ``paired``, so are the
    combinations of two categories that tell more than both do apart.
    """
    counts = {j: len(category.levels) for j, category in whole.layout.categories.items()}
    codes = {j: whole.x[rows, j].astype(np.intp) for j in counts if counts[j] > _INDICATED_LEVELS}
    if not codes:
        return
    folds = (np.arange(len(sample)) if sample.blocks is None else sample.blocks) % _INNER_FOLDS
    targets = [_Target(values, sample.weights, folds) for values in _targets(sample)]
    for j, own in codes.items():
        yield from (target.ordered(Feature(j), own, counts[j]) for target in targets)
    many = {j: own for j, own in codes.items() if paired and counts[j] > _COUNTED_LEVELS}
    for first, second in _interactions(many, targets[0]):
        pairs, cells = np.unique(pair_keys(codes[first], codes[second]), return_inverse=True)
        yield targets[0].ordered(Feature(first, partner=second, pairs=pairs), cells, len(pairs))


class _Target(NamedTuple):
    """Centred values, with each row's weight and inner fold."""

    values: FloatArray
    weights: FloatArray
    folds: IntArray

    def ordered(self, bare: Feature, codes: IntArray, levels: int) -> tuple[Feature, Bins]:
        """The feature with a bin for each level and an unseen one, and the rows' own bins."""
        sums, sizes = (
            np.bincount(codes, one, levels + 1)
            for one in (self.weights * self.values, self.weights)
        )
        means = sums / (sizes + _PRIOR_ROWS)
        own = np.where(sizes[codes] < _ROWS_FOR_OWN_MEAN, self.cross_fitted(codes), means[codes])
        edges = _edges(own[:_EDGE_ROWS], 64)
        of_levels, of_rows = (np.searchsorted(edges, one).astype(np.uint8) for one in (means, own))
        return replace(bare, levels=of_levels), of_rows

    def cross_fitted(self, codes: IntArray) -> FloatArray:
        """For each row, its level's shrunken mean in the other folds."""
        count = int(codes.max()) + 1
        cells = self.folds * count + codes
        sums, sizes = (
            np.bincount(cells, one, _INNER_FOLDS * count).reshape(-1, count)
            for one in (self.weights * self.values, self.weights)
        )
        return ((sums.sum(axis=0) - sums) / (sizes.sum(axis=0) - sizes + _PRIOR_ROWS)).ravel()[
            cells
        ]


def _interactions(codes: dict[int, IntArray], target: _Target) -> list[tuple[int, int]]:
    """Forward selection of pairs of categories, by what their cross-fitted means add to a
    regression on the single ones and on their products, which trees can form by themselves."""
    if len(codes) < 2:
        return []
    target = _Target._make(part[:_EDGE_ROWS] for part in target)
    # The squares of products would overflow in huge units.
    target = target._replace(values=target.values / (np.abs(target.values).max() or 1.0))
    codes = {j: own[:_EDGE_ROWS] for j, own in codes.items()}
    singles = {j: target.cross_fitted(own) for j, own in codes.items()}
    ranked = sorted(singles, key=lambda j: -singles[j] @ (target.weights * target.values))
    pairs = list(combinations(sorted(ranked[:_PAIRED_COLUMNS]), 2))
    cells = (np.unique(pair_keys(codes[a], codes[b]), return_inverse=True)[1] for a, b in pairs)
    columns = [*map(target.cross_fitted, cells), np.ones(len(target.values))]
    columns += [singles[j] for j in ranked[:_PAIRED_COLUMNS]]
    columns += [singles[a] * singles[b] for a, b in pairs]
    design = np.array([*columns, target.values]) * np.sqrt(target.weights)
    design *= reciprocal(np.linalg.norm(design, axis=1))[:, None]
    gram, chosen = design @ design.T, list[tuple[int, int]]()
    for known in range(len(pairs), len(columns)):
        gram = _partialled_out(gram, known)
    while len(chosen) < _MOST_PAIRS:
        variances = np.maximum(np.diag(gram), _COLLINEAR)
        correlations = (gram[-1] / np.sqrt(variances * variances[-1]))[: len(pairs)]
        best = int(np.argmax(correlations))
        # Two rows of a cell each predict the other, so their agreement is counted twice.
        if correlations[best] * np.sqrt(len(target.values) / 2) < _CLEAR_SCORE:
            break
        chosen.append(pairs[best])
        gram = _partialled_out(gram, best)
    return chosen


def _partialled_out(gram: FloatArray, k: int) -> FloatArray:
    """The inner products of what a regression on column k leaves of columns of unit length."""
    return gram - np.outer(gram[k], gram[k]) / gram[k, k] if gram[k, k] > _COLLINEAR else gram


def _targets(sample: Sample) -> FloatArray:
    """The rows' pulls away from a constant, for the outputs that vary most."""
    gradient = sample.newton_terms(np.full((len(sample), *sample.constant.shape), sample.constant))[
        0
    ]
    targets = -gradient.reshape(len(sample), -1).T / sample.weights
    return targets[np.argsort(-targets.var(axis=1), kind="stable")[:_MOST_OUTPUTS]]


def _bin_count(rows: int) -> int:
    return int(min(2 * np.sqrt(rows), _MOST_BINS))


def _edges(values: FloatArray, bins: int) -> FloatArray:
    """Midway between values. The widest gaps get one. Half of the other bins hold equal shares of
    the rows, and half equal shares of the distinct values, so that the few beside a very common one
    are told apart."""
    distinct, counts = np.unique(values, return_counts=True)
    above = np.arange(1, len(distinct))
    if len(distinct) > bins:
        # Rounding keeps the choice among even gaps the same in any units.
        gaps = (np.diff(distinct) / np.ptp(distinct)).round(9)
        widest = np.argsort(-gaps, kind="stable")[: bins // 8]
        ranks = np.cumsum(counts)[:-1] / len(values) + above / len(distinct)
        steps = (ranks * ((bins - len(widest)) / 2 - 1)).astype(np.intp)
        above = above[np.union1d(np.unique(steps, return_index=True)[1], widest)]
    return distinct[above - 1] / 2 + distinct[above] / 2
