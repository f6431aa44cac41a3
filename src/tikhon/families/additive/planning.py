"""From rows to the terms of an additive model: which kind each column gets, and its knots."""

from dataclasses import replace

import numpy as np

from tikhon.bases.bsplines import Splines
from tikhon.data.drawn import Drawn
from tikhon.data.layout import Category, Layout
from tikhon.families.additive.calendar import calendar_terms
from tikhon.families.additive.spec import Request, TermSpec
from tikhon.families.additive.terms import ByLevel, Levels, Line, Smooth, Surface, Term
from tikhon.numerics.threads import map_threads
from tikhon.plain import FloatArray

# The levels that all categories but the largest may have between them.
MAX_DENSE_LEVELS = 2000
_MOST_KNOTS = 40
_QUANTILE_SHARE = 0.6  # Of the knots' spacing. The rest is even steps.
_OUTLIER_GAP = 8  # A gap of so many times the other values' range cuts off those beyond it.
# The levels' own curves share so many basis functions, and have between these numbers of knots.
_BY_LEVEL_FUNCTIONS, _BY_LEVEL_KNOTS = 1000, (3, 14)


def plan_terms(drawn: Drawn, spec: TermSpec) -> list[Term]:
    sample, layout, rows = drawn.sample, drawn.sample.layout, drawn.count
    x, weights = drawn.points()
    unequal = None if (weights == 1).all() else weights
    paired = {j for pair in spec.pairs for j in pair}
    numeric = [j for j in range(layout.width) if j not in layout.categories]
    count = _knot_count(rows, len(numeric) - len(layout.flags), sample.loss.outputs)

    def alone(j: int) -> Term:
        term = _single(layout.names[j], j, *_distinct(x[:, j], unequal), spec, count)
        return _monotone(term, spec.signs[j]) if j in spec.signs else term

    singles = [j for j in numeric if j not in paired or j in spec.singles]
    terms = map_threads(alone, singles, 200 * len(sample) * len(singles) * (len(sample) > 20_000))
    groups = () if sample.group_codes is None else sample.group_codes.T
    terms += _categories(layout, max((len(np.unique(codes)) for codes in groups), default=0))
    for j in sorted(set(layout.dates).difference(spec.singles, paired, spec.signs)):
        # A date that was filled in lies in no cycle.
        flags = [flag for flag, source in layout.flags.items() if source == j]
        terms += calendar_terms(x[~x[:, flags].any(axis=1)], layout, j)
    asked = [_by_level(layout, x, unequal, pair, spec, count) for pair in spec.by_level]
    # A date may have been given the same term unasked.
    terms = [term for term in terms if all(term.name != one.name for one in asked)] + asked
    terms.sort(key=lambda term: term.columns)
    side = int(np.clip(1.5 * rows**0.25, 6, 14))
    return terms + [_surface(layout, x, unequal, pair, spec, side) for pair in spec.pairs]


def _knot_count(rows: int, columns: int, outputs: int) -> int:
    """As many as the rows could need, within a budget: the solver's time is its cube."""
    budget = np.clip(25 * rows ** (1 / 3), 200, 1000) / outputs ** (1 / 3)
    needed = 14 + 0.35 * rows**0.25 + 20 / max(columns, 1)
    count = int(min(budget / max(columns, 1), needed, _MOST_KNOTS))
    # Four knots are the fewest that are worth having, if the columns leave any room for them.
    return max(count, 4) if columns <= min(rows, 300) else 2


def _single(
    name: str, j: int, values: FloatArray, mass: FloatArray, spec: TermSpec, count: int
) -> Term:
    request = spec.singles.get(j)
    if len(values) == 1 or (len(values) == 2 and request is None):
        return Line(name, (j,), float(values[0]), float(values[-1]), 0.0)
    if request and request.kind == "linear":
        return Line(name, (j,), float(values[0]), float(values[-1]), np.inf)
    splines = _splines(values, mass, request, max(count, 10) if request else count)
    if count == 2 and request is None:
        low, high = splines.knots.tolist()
        return Line(name, (j,), low, high, (high - low) / 3)
    return Smooth(name, (j,), splines)


def _monotone(term: Term, sign: int) -> Term:
    """The curve gets finer cells, up to the usual limit: a dose may have only a few values."""
    if isinstance(term, Smooth):
        term = replace(term, splines=term.splines.for_steps(_MOST_KNOTS))
    return replace(term, sign=sign)


def _by_level(
    layout: Layout,
    x: FloatArray,
    weights: FloatArray | None,
    pair: tuple[int, int],
    spec: TermSpec,
    count: int,
) -> ByLevel:
    """Many levels get fewer knots each, and beyond that only the commonest get a curve."""
    (j, owner), room = pair, _BY_LEVEL_FUNCTIONS // len(spec.by_level)
    category, name = layout.categories[owner], layout.names[j]
    knots = np.clip(min(room // len(category.levels) - 2, max(count, 10)), *_BY_LEVEL_KNOTS)
    curve = Smooth(name, (j,), _joint_splines(x[:, j], weights, spec.singles.get(j), int(knots)))
    title, most = f"{name} by {layout.names[owner]}", max(room // curve.size, 2)
    if len(category.levels) <= most:
        return ByLevel(title, pair, curve, category.levels)
    codes = np.sort(np.argsort(-category.shares, kind="stable")[:most])
    places = np.full(len(category.levels), -1)
    places[codes] = np.arange(most)
    return ByLevel(title, pair, curve, tuple(category.levels[k] for k in codes), places)


def _surface(
    layout: Layout,
    x: FloatArray,
    weights: FloatArray | None,
    pair: tuple[int, ...],
    spec: TermSpec,
    count: int,
) -> Surface:
    sides = [_joint_splines(x[:, j], weights, spec.singles.get(j), count) for j in pair]
    return Surface(" x ".join(layout.names[j] for j in pair), pair, *sides)


def _joint_splines(
    x: FloatArray, weights: FloatArray | None, request: Request | None, count: int
) -> Splines:
    """A column's side of a joint effect, which it has even if it is constant in these rows."""
    values, mass = _distinct(x, weights)
    if len(values) == 1:
        values, mass = values[0] + np.array([0, 1 + abs(values[0])]), np.ones(2)
    return _splines(values, mass, request, count)


def _distinct(x: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    """The sorted distinct values, and the weight of each."""
    if weights is None:
        values, counts = np.unique(x, return_counts=True)
        return values, counts * 1.0
    values, which = np.unique(x, return_inverse=True)
    return values, np.bincount(which, weights) * 1.0


def _splines(values: FloatArray, mass: FloatArray, request: Request | None, count: int) -> Splines:
    if request and request.kind == "periodic":
        period = request.period or np.ptp(values) * len(values) / (len(values) - 1)
        return Splines(values[0] + np.linspace(0, period, count + 1), periodic=True)
    body = slice(_outliers(-values[::-1], mass[::-1]), len(values) - _outliers(values, mass))
    values, mass = values[body], mass[body]
    return Splines(_knots(values, mass, count))


def _knots(values: FloatArray, mass: FloatArray, count: int) -> FloatArray:
    """Between even shares of the rows, which neglect tails, and even steps, which waste knots."""
    span, ranks = values[-1] - values[0], np.cumsum(mass) - (mass + mass[0]) / 2
    steps = (values - values[0]) * ((1 - _QUANTILE_SHARE) / span)
    blend = (count - 1) * (ranks * (_QUANTILE_SHARE / ranks[-1]) + steps)
    # The nudge keeps rounding from deciding between evenly spaced values.
    wanted = np.searchsorted(blend, np.arange(1, count - 1) - 1e-7)
    chosen = [0]
    for k in wanted if len(values) > count else range(1, len(values) - 1):
        # A sliver of a cell would let the curve kink at no cost.
        room = min(blend[k] - blend[chosen[-1]], blend[-1] - blend[k])
        gap = min(values[k] - values[chosen[-1]], values[-1] - values[k])
        if room > (0.7071 if len(values) > count else 0.3535) and gap > 1e-9 * span:
            chosen.append(k)
    return values[[*chosen, -1]]


def _outliers(values: FloatArray, mass: FloatArray) -> int:
    """How many of the highest values are a few rows, cut off from the rest by a vast gap."""
    few = len(values) // 20 + 1
    if len(values) < 2 * few + 3:
        return 0
    tail = values[-few - 1 :]
    beyond = np.cumsum(mass[: -few - 1 : -1])[::-1]
    far = (np.diff(tail) > _OUTLIER_GAP * (tail[:-1] - values[few])) & (beyond < 0.051 * mass.sum())
    return few - int(np.argmax(far)) if far.any() else 0


def _categories(layout: Layout, groups: int) -> list[Term]:
    """The largest set of levels costs little. The others are cut down to fit a dense matrix."""
    sizes = {j: len(category.levels) for j, category in layout.categories.items()}
    largest, room = max(sizes, key=sizes.__getitem__, default=None), _dense_room(groups)
    if largest is not None and sizes[largest] > groups and groups <= _dense_room(sizes[largest]):
        room = _dense_room(sizes.pop(largest))
    caps = np.arange(2, room + 1)
    fitting = np.minimum.outer(caps, list(sizes.values())).sum(axis=1) <= room
    cap = int(caps[fitting].max(initial=2))
    return [
        _levels(layout.names[j], j, category, cap if j in sizes else len(category.levels))
        for j, category in layout.categories.items()
    ]


def _dense_room(eliminated: int) -> int:
    """Eliminating levels costs their number times the square of the others'."""
    return int(min(MAX_DENSE_LEVELS, np.sqrt(5e9 / max(eliminated, 1))))


def _levels(name: str, j: int, category: Category, cap: int) -> Levels:
    places = np.arange(len(category.levels))
    if len(places) > cap:
        places = np.minimum(np.argsort(np.argsort(-category.shares, kind="stable")), cap - 1)
    return Levels(name, (j,), category.levels, places)
