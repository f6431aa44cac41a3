"""What the automatic model says about single columns: which matter, and which may be a leak."""

from typing import Any

import numpy as np

from tikhon.contracts import Model
from tikhon.data.sample import Sample
from tikhon.inference.permutation import shuffle_effects
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.plain import Columns, FloatArray, IntArray, is_sparse

_PROBED_COLUMNS = 100
_PROBES = 4000
# A column is suspect if it leaves less than this share of the target's variation.
_LEAK = 0.02


def some(sample: Sample, most: int) -> Sample:
    if len(sample) <= most:
        return sample
    return sample.take(np.random.default_rng(sample.seed).choice(len(sample), most, replace=False))


def importance(model: Model, sample: Sample) -> Columns:
    """How far each column moves the link, largest first.

    Of a wide table, only the columns that are most correlated with the fit are probed.
    """
    layout = sample.layout
    columns = _likeliest(model, some(sample, 2000))
    rows = some(sample, int(np.clip(min(_PROBES, 2e7 / layout.width) / len(columns), 8, 400)))
    x = rows.x.toarray() if is_sparse(rows.x) else rows.x
    effects = shuffle_effects(model, x, layout, columns)
    order = np.argsort(-effects, kind="stable")
    return {"column": tuple(layout.names[j] for j in columns[order]), "importance": effects[order]}


def _likeliest(model: Model, sample: Sample) -> IntArray:
    count = sample.layout.width - len(sample.layout.flags)
    if count <= _PROBED_COLUMNS:
        return np.arange(count)
    link = model.predict(sample.x).reshape(len(sample), -1)
    scale = reciprocal(mean_and_spread(sample.x, np.ones(len(sample)))[1])
    strength = np.abs(sample.x.T @ (link - link.mean(axis=0))).sum(axis=1) * scale
    strength[list(sample.layout.categories)] = np.inf
    return np.argsort(-strength[:count], kind="stable")[:_PROBED_COLUMNS]


def leaks(sample: Sample) -> list[str]:
    """A sentence on each column that nearly determines the target by itself."""
    layout = sample.layout
    if layout.width - len(layout.flags) < 2 or len(sample) < 30 or is_sparse(sample.x):
        return []
    rng = np.random.default_rng(sample.seed)
    # The shuffle keeps a table that is sorted by its target from ordering a column's ties.
    rows = sample.take(rng.permutation(len(sample))[: max(int(2e6 / layout.width), 100)][:5000])
    y: Any = np.searchsorted(np.sort(rows.y), rows.y)[:, None]
    if rows.loss.classes:
        y = rows.loss.stabilized(rows.y, None)
    if not (variation := y.var(axis=0).sum()):
        return []
    # Neighbours in a column differ by twice the variance that the column leaves.
    order = np.argsort(rows.x, axis=0, kind="stable")
    left: FloatArray = np.zeros(layout.width)
    steps = np.diff(np.take_along_axis(rows.x, order, axis=0), axis=0) == 0
    # Where most rows are tied, as in a category, only pairs within a level are neighbours.
    pairs = steps | (steps.mean(axis=0) < 0.5)
    for output in y.T:
        left += np.sum(np.diff(output[order], axis=0) ** 2.0 * pairs, axis=0) / (
            2 * pairs.sum(axis=0)
        )
    limit = (_LEAK + 2 * rows.loss.classes / len(rows)) * variation
    suspects = [j for j in np.argsort(left)[:5] if left[j] < limit]
    return [
        f"{layout.names[j]!r} alone nearly determines the target, so it is a likely leak. "
        "Drop it unless it is known before the target is."
        for j in dict.fromkeys(layout.flags.get(int(j), int(j)) for j in suspects)
    ]
