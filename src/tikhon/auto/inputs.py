"""Taming a table's columns: outliers, skew, rare levels and dates."""

from dataclasses import replace

import numpy as np

from tikhon.auto.transform import CALENDAR, Inputs
from tikhon.data.calendar import CYCLES, cycles_of
from tikhon.data.layout import Category, Layout
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray, is_sparse

_KNOTS = 200
# An outlier lies this many times the central 90% of a column away from it.
_FENCE = 5


def learn_inputs(sample: Sample, *, margin: float, fence: bool, pool: bool) -> Inputs:
    """New rows are clipped ``margin`` ranges beyond the training range.

    With ``fence``, outliers are clipped too. With ``pool``, a category keeps only as many of its
    commonest levels as a dense design can afford.
    """
    x, layout = sample.x, sample.layout
    if is_sparse(x):
        return Inputs(np.empty(0), np.empty(0), {}, ())
    lowest, highest = x.min(axis=0), x.max(axis=0)
    lowest, highest = lowest - margin * (highest - lowest), highest + margin * (highest - lowest)
    dates = list(layout.dates)
    # New rows are often later than all training rows, and a trend may go on.
    past, future = x[:, dates].min(axis=0), x[:, dates].max(axis=0)
    highest[dates] = future + 3 * (future - past)
    if fence:
        low, high = np.quantile(x[:: len(x) // 20_000 + 1], [0.05, 0.95], axis=0)
        reach = np.where(high > low, _FENCE * (high - low), np.inf)
        lowest, highest = np.maximum(lowest, low - reach), np.minimum(highest, high + reach)
    categories = list(layout.categories)
    lowest[categories], highest[categories] = -np.inf, np.inf
    most = int(np.clip(3e7 / len(x) / max(len(categories), 1), 20, 200))
    crowded = [j for j in categories if pool and len(layout.categories[j].levels) > most]
    levels = {j: _commonest(layout.categories[j], most) for j in crowded}
    local = {j: layout.zone(j).local(x[:, j]) for j in layout.dates}
    calendar = tuple((j, part) for j, days in local.items() for part in _parts(days))
    return Inputs(lowest, highest, levels, calendar, zones=layout.zones)


def prepared(sample: Sample, inputs: Inputs) -> Sample:
    layout = sample.layout
    categories = dict(layout.categories)
    for j, codes in inputs.levels.items():
        kept, old = np.flatnonzero(codes < codes.max()), categories[j]
        # The last level stands for all the rare ones.
        levels = (*(old.levels[k] for k in kept), "(other)")
        categories[j] = Category(levels, np.bincount(codes, old.shares).astype(np.float64))
    names = (*layout.names, *(f"{layout.names[j]} {part}" for j, part in inputs.calendar))
    new = Layout(len(names), names, categories, layout.dates, layout.flags, zones=layout.zones)
    return replace(sample, x=inputs.apply(sample.x), layout=new)


def _commonest(category: Category, most: int) -> IntArray:
    """New codes: the common levels in order, then one for all others. Ties go together."""
    shares = category.shares.round(12)
    common = shares > np.sort(shares)[-most]
    return np.where(common, np.cumsum(common) - 1, common.sum())


def _parts(days: FloatArray) -> list[str]:
    seen = cycles_of(days)
    return [part for part, cycle in zip(CALENDAR, CYCLES, strict=True) if cycle in seen]


def learn_warp(sample: Sample, ranks: float) -> dict[int, FloatArray]:
    """Each numeric column, the share ``ranks`` of the way from standardized to rank-transformed.

    Distances then count both how far apart two values are and how many rows lie between them.
    """
    lines = {}
    for j in range(sample.layout.width):
        if j in sample.layout.categories:
            continue
        values, codes = np.unique(sample.x[:, j], return_inverse=True)
        shares = np.bincount(codes, sample.weights) / len(sample)
        if len(values) <= 2:
            # As far apart as two levels of a category, however rare either is.
            lines[j] = np.array([values, np.sqrt(2) * np.arange(len(values))])
            continue
        # Far values are drawn in, so that an outlier is still near enough to matter.
        standard = 2 * np.arcsinh(_standardized(values, shares) / 2)
        warped = (
            ranks * _standardized(np.cumsum(shares) - shares / 2, shares) + (1 - ranks) * standard
        )
        places = np.arange(len(values))
        if len(values) > _KNOTS:
            places = np.unique(np.searchsorted(warped, np.linspace(warped[0], warped[-1], _KNOTS)))
        lines[j] = np.array([values[places], warped[places]])
    return lines


def _standardized(values: FloatArray, shares: FloatArray) -> FloatArray:
    centred = values - shares @ values
    return centred / np.sqrt(shares @ centred**2)
