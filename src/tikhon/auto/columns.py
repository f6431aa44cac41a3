"""Which columns matter to the automatic model."""

from dataclasses import replace

import numpy as np

from tikhon.contracts import Model
from tikhon.data.layout import Layout
from tikhon.data.sample import Sample
from tikhon.inference.permutation import shuffle_effects
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.plain import Columns, IntArray, dense, is_sparse

_PROBED_COLUMNS = 100
_PROBES = 4000


def some(sample: Sample, most: int) -> Sample:
    if len(sample) <= most:
        return sample
    return sample.take(np.random.default_rng(sample.seed).choice(len(sample), most, replace=False))


def varying(sample: Sample) -> tuple[Sample, IntArray | None]:
    """The sample without its constant columns, and which are left if there were any."""
    layout = sample.layout
    if is_sparse(sample.x):
        return sample, None
    varies = np.ptp(sample.x, axis=0) > 0
    varies[list(layout.flags.values())] = True
    if varies.all() or not varies.any():
        return sample, None
    columns = np.flatnonzero(varies)
    new = {old: j for j, old in enumerate(columns.tolist())}
    fewer = Layout(
        len(new),
        tuple(layout.names[j] for j in new),
        {new[j]: category for j, category in layout.categories.items() if j in new},
        tuple(new[j] for j in layout.dates if j in new),
        {new[j]: new[source] for j, source in layout.flags.items() if j in new},
        zones={new[j]: zone for j, zone in layout.zones.items() if j in new},
    )
    return replace(sample, x=np.ascontiguousarray(sample.x[:, columns]), layout=fewer), columns


def importance(model: Model, sample: Sample) -> Columns:
    """How far each column moves the link, largest first.

    Of a wide table, only the columns that are most correlated with the fit are probed.
    """
    layout = sample.layout
    columns = _likeliest(model, some(sample, 2000))
    rows = some(sample, int(np.clip(min(_PROBES, 2e7 / layout.width) / len(columns), 8, 400)))
    x = dense(rows.x)
    effects = shuffle_effects(model, x, layout, columns)
    # A text's scores, or a date and its clock, are one column to the user.
    _, first, owner = np.unique(np.take(layout.in_table, columns), True, True)
    columns, effects = columns[first], np.sqrt(np.bincount(owner, effects**2))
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
