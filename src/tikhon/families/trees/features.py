"""Putting columns into the ordered bins that trees split between.

A category is ordered by its levels' mean targets. A training row's own target would show in the
mean of a rare level, so those rows get means from other rows (Micci-Barreca, 2001, A preprocessing
scheme for high-cardinality categorical attributes).
"""

from collections.abc import Iterator

import numpy as np

from tikhon.data.sample import Sample
from tikhon.families.trees.model import Bins, Feature
from tikhon.plain import FloatArray, IntArray

_MOST_BINS, _EDGE_ROWS = 254, 50_000
_INDICATED_LEVELS = 5  # Up to so many levels get an indicator each.
_COUNTED_LEVELS = 12  # Beyond so many, how common a level is may tell something too.
_ROWS_FOR_OWN_MEAN = 100
_PRIOR_ROWS, _INNER_FOLDS, _MOST_OUTPUTS = 5.0, 5, 3


def fixed_features(sample: Sample, order: IntArray) -> list[Feature]:
    """Those that owe nothing to the target, so that all splits can share them."""
    features, rows = [], order[:_EDGE_ROWS]
    for j in range(sample.layout.width):
        if not (category := sample.layout.categories.get(j)):
            features.append(Feature(j, _edges(sample.x[rows, j], _bin_count(len(sample)))))
        elif (count := len(category.levels)) <= _INDICATED_LEVELS:
            common = np.argsort(-category.shares, kind="stable")[int(count == 2) :]
            features += [Feature(j, levels=1 * (np.arange(count + 1) == k)) for k in common]
        elif count > _COUNTED_LEVELS:
            shares = np.append(category.shares.round(12), 0)
            features.append(Feature(j, levels=np.searchsorted(_edges(shares, 64), shares)))
    return features


def target_features(
    sample: Sample, whole: Sample, rows: IntArray
) -> Iterator[tuple[Feature, Bins]]:
    """The larger categories by their mean targets, each with the bins of the sample's own rows.

    ``sample`` is these ``rows`` of ``whole``, without its columns.
    """
    larger = {j: c for j, c in whole.layout.categories.items() if len(c.levels) > _INDICATED_LEVELS}
    if not larger:
        return
    targets, weights = _targets(sample), sample.weights
    folds = (np.arange(len(sample)) if sample.blocks is None else sample.blocks) % _INNER_FOLDS
    for j, category in larger.items():
        count, codes = len(category.levels) + 1, whole.x[rows, j].astype(np.intp)
        cells = folds * count + codes
        sizes = np.bincount(cells, weights, _INNER_FOLDS * count).reshape(-1, count)
        for target in targets:
            sums = np.bincount(cells, weights * target, sizes.size).reshape(-1, count)
            means = sums.sum(axis=0) / (sizes.sum(axis=0) + _PRIOR_ROWS)
            rest = (sums.sum(axis=0) - sums) / (sizes.sum(axis=0) - sizes + _PRIOR_ROWS)
            own = np.where(sizes.sum(axis=0) < _ROWS_FOR_OWN_MEAN, rest, means).ravel()[cells]
            edges = _edges(own[:_EDGE_ROWS], 64)
            feature = Feature(j, levels=np.searchsorted(edges, means))
            yield feature, np.searchsorted(edges, own).astype(np.uint8)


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
