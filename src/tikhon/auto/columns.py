"""Which columns matter to the automatic model."""

import numpy as np

from tikhon.contracts import Model
from tikhon.data.sample import Sample
from tikhon.inference.permutation import shuffle_effects
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.plain import Columns, IntArray, dense

_PROBED_COLUMNS = 100
_PROBES = 4000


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
    x = dense(rows.x)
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
