"""Shuffling rows in a way that their order in the table has no say in."""

import numpy as np

from tikhon.data.sample import Sample
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.plain import IntArray


def canonical_order(sample: Sample) -> IntArray:
    """The rows in a random order that depends on their contents, not on where they stand, nor on
    units or the names of levels."""
    rng = np.random.default_rng(sample.seed)
    direction = rng.normal(size=sample.layout.width)
    mean, spread = mean_and_spread(sample.x, sample.weights)
    key = np.zeros(len(sample))
    for j, (weight, scale) in enumerate(zip(direction, reciprocal(spread), strict=True)):
        column = sample.x[:, j]
        if category := sample.layout.categories.get(j):
            key += weight * category.shares[column.astype(np.intp)].round(9)
        else:
            key += weight * scale * (column - mean[j])
    # Levels of equal shares can be told apart only by their names.
    codes = [sample.x[:, j] for j in sample.layout.categories]
    return np.lexsort((*codes, sample.y, key))[rng.permutation(len(sample))]
