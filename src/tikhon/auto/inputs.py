"""Taming a table's columns: outliers, skew, rare levels and dates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tikhon.auto.transform import CALENDAR, Inputs
from tikhon.data.calendar import CYCLES, cycles_of
from tikhon.data.layout import Category, Layout
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray, is_sparse

_LEAST_KNOTS, _MOST_KNOTS, _VALUES_PER_KNOT = 32, 200, 4
# An outlier lies this many times the central 90% of a column away from it.
_FENCE = 5
# A linear model gets so many levels in all, and an additive one so many times the rows' cube root.
_LINEAR_LEVELS, _ADDITIVE_LEVELS, _LEAST_LEVELS = 200, 12, 20
# A column of less kurtosis, such as a normal one, is left straight.
_LIGHT_KURTOSIS = 3.5
_BEYOND = 0.1  # Of the range.


def learn_inputs(sample: Sample, *, margin: float, fence: bool, pool: bool) -> Inputs:
    """New rows are clipped ``margin`` ranges beyond the training range.

    With ``fence``, outliers are clipped too. With ``pool``, a category keeps only as many of its
    commonest levels as a dense design can afford.
    """
    x, layout = sample.x, sample.layout
    if is_sparse(x):
        return Inputs.none()
    lowest, highest = x.min(axis=0), x.max(axis=0)
    low, high = np.quantile(x[:: len(x) // 20_000 + 1], [0.05, 0.95], axis=0)
    beyond = margin * (highest - lowest)
    if not fence:
        # The longer a column's tail, the farther its next record will be.
        beyond *= np.divide(highest - lowest, high - low, out=np.ones(len(low)), where=high > low)
    lowest, highest = lowest - beyond, highest + beyond
    dates = list(layout.dates)
    # New rows are often later than all training rows, and a trend may go on.
    past, future = x[:, dates].min(axis=0), x[:, dates].max(axis=0)
    highest[dates] = future + 3 * (future - past)
    if fence:
        reach = np.where(high > low, _FENCE * (high - low), np.inf)
        lowest, highest = np.maximum(lowest, low - reach), np.minimum(highest, high + reach)
    categories = list(layout.categories)
    lowest[categories], highest[categories] = -np.inf, np.inf
    levels = _pooled(layout.categories, _LINEAR_LEVELS // sample.loss.outputs) if pool else {}
    local = {j: layout.zone(j).local(x[:, j]) for j in layout.dates}
    calendar = tuple((j, part) for j, days in local.items() for part in _parts(days))
    return Inputs(lowest, highest, levels, calendar, zones=layout.zones)


def additive_levels(sample: Sample) -> dict[int, IntArray]:
    """The largest category costs an additive model little. The others cost their levels' cube."""
    categories = sorted(sample.layout.categories.items(), key=lambda pair: len(pair[1].levels))
    room = _ADDITIVE_LEVELS * (len(sample) / sample.loss.outputs) ** (1 / 3)
    return _pooled(dict(categories[:-1]), int(room))


def _pooled(categories: dict[int, Category], room: int) -> dict[int, IntArray]:
    """New codes for the largest categories, so that all have about so many levels between them."""
    sizes = [len(category.levels) for category in categories.values()]
    caps = np.arange(_LEAST_LEVELS, max(room, _LEAST_LEVELS) + 1)
    most = int(caps[np.minimum.outer(caps, sizes).sum(axis=1) <= room].max(initial=_LEAST_LEVELS))
    return {j: _commonest(one, most) for j, one in categories.items() if len(one.levels) > most}


def prepared(sample: Sample, inputs: Inputs) -> Sample:
    layout = sample.layout
    categories = dict(layout.categories)
    for j, codes in inputs.levels.items():
        kept, old = np.flatnonzero(codes < codes.max()), categories[j]
        # The last level stands for all the rare ones.
        levels = (*(old.levels[k] for k in kept), "(other)")
        categories[j] = Category(levels, np.bincount(codes, old.shares).astype(np.float64))
    names = (*layout.names, *(f"{layout.names[j]} {part}" for j, part in inputs.calendar))
    x = inputs.apply(sample.x)
    for j, values in inputs.specials.items():
        shares = np.bincount(x[:, len(names)].astype(np.intp), sample.weights) / len(sample)
        levels = ("(other)", *map(repr, values.tolist()))
        categories[len(names)] = Category(levels, np.asarray(shares, np.float64))
        names = (*names, f"{layout.names[j]} exactly")
    new = Layout(len(names), names, categories, layout.dates, layout.flags, zones=layout.zones)
    return replace(sample, x=x, layout=new)


def _commonest(category: Category, most: int) -> IntArray:
    """New codes: the common levels in order, then one for all others. Ties go together."""
    shares = category.shares.round(12)
    common = shares > np.sort(shares)[-most]
    return np.where(common, np.cumsum(common) - 1, common.sum())


def _parts(days: FloatArray) -> list[str]:
    seen = cycles_of(days)
    return [part for part, cycle in zip(CALENDAR, CYCLES, strict=True) if cycle in seen]


def learn_warps(sample: Sample, ranks: Sequence[float]) -> dict[float, dict[int, FloatArray]]:
    """Each numeric column, each share ``ranks`` of the way from standardized to rank-transformed.

    Distances then count both how far apart two values are and how many rows lie between them.
    """
    warps: dict[float, dict[int, FloatArray]] = {share: {} for share in ranks}
    for j in set(range(sample.layout.width)).difference(sample.layout.categories):
        values, codes = np.unique(sample.x[:, j], return_inverse=True)
        shares = np.bincount(codes, sample.weights) / len(sample)
        for share, lines in warps.items():
            lines[j] = _line(values, shares, share)
    return warps


def _line(values: FloatArray, shares: FloatArray, ranks: float) -> FloatArray:
    if len(values) <= 2:
        # As far apart as two levels of a category, however rare either is.
        return np.array([values, np.sqrt(2) * np.arange(len(values))])
    standard = _standardized(values, shares)
    # Far values are drawn in, so that an outlier is still near enough to matter.
    bend = np.clip(shares @ standard**4 - _LIGHT_KURTOSIS, 1e-9, 1) / 2
    warped = (1 - ranks) * np.arcsinh(bend * standard) / bend
    warped += ranks * _standardized(np.cumsum(shares) - shares / 2, shares)
    line = np.array([values, warped])
    if len(values) > _LEAST_KNOTS:
        # On an even grid, the knots are no list of the rows' values.
        count = int(np.clip(len(values) / _VALUES_PER_KNOT, _LEAST_KNOTS, _MOST_KNOTS))
        even = np.linspace(warped[0], warped[-1], count)
        line = np.array([np.interp(even, warped, values), even])
    # A new row is often a little beyond the old ones, where a smooth function goes on.
    beyond = _BEYOND * np.ptp(line, axis=1)
    return line if ranks else np.column_stack([line[:, 0] - beyond, line, line[:, -1] + beyond])


def _standardized(values: FloatArray, shares: FloatArray) -> FloatArray:
    centred = values - shares @ values
    return centred / np.sqrt(shares @ centred**2)
