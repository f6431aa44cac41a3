"""How much a fitted model leans on each column, whatever its family. It needs no Matplotlib."""

import numpy as np

from tikhon.contracts.background import MOST_PLAYERS
from tikhon.data.table import Table
from tikhon.inference.fitted import Fitted
from tikhon.inference.permutation import shuffle_effects, shuffled
from tikhon.numerics.scaling import reciprocal
from tikhon.plain import FloatArray, IntArray, dense

NEGLIGIBLE = 0.01
"""A column that does less than this share of what the strongest does is not in use."""

_PREDICTIONS, _FEW_PREDICTIONS, _FEW_COLUMNS = 20_000, 1000, 200
# The slope towards a column's far end is measured in so many rows.
_SLOPE_ROWS = 4


def some_rows(count: int, most: int) -> IntArray:
    """All row numbers, or the same random ``most`` of them on every run."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def usual_range(fitted: Fitted) -> tuple[FloatArray, FloatArray]:
    """Each encoded column's range without far outliers, unless those are all that varies."""
    support = fitted.support
    varies = support.typical_low < support.typical_high
    low = np.where(varies, support.typical_low, support.lowest)
    return low, np.where(varies, support.typical_high, support.highest)


def coefficient_scales(fitted: Fitted) -> FloatArray | None:
    """What makes coefficients comparable: their columns' usual widths, or 1 for an indicator.

    It is None unless the model has one coefficient for each column and level.
    """
    layout, design = fitted.encoder.layout, fitted.model.design_weights()
    if design is None or design.terms != layout.expanded_names:
        return None
    low, high = usual_range(fitted)
    widths = np.array(high - low, dtype=np.float64)
    widths[list(layout.categories)] = 1
    return widths[layout.sources]


def influence(fitted: Fitted) -> FloatArray | None:
    """For each column in use, the standard deviation of its effect on the link, in the training
    rows. It is None if that is too costly."""
    if (measures := _from_coefficients(fitted)) is not None:
        return measures
    measures = _as_measured(fitted)
    if measures is not None or fitted.encoder.distinct > MOST_PLAYERS:
        return measures
    return _by_probing(fitted, _synthetic_probes(fitted, _probe_count(fitted, _PREDICTIONS)))


def importance_shares(fitted: Fitted) -> FloatArray | None:
    """For each column of the user's X, its share of the ``influence``."""
    if (measures := influence(fitted)) is None:
        return None
    sizes = np.sqrt(np.bincount(fitted.encoder.used, measures**2, fitted.encoder.width))
    return sizes / (sizes.sum() or 1)


def columns_in_use(fitted: Fitted, table: Table) -> dict[str, bool] | None:
    """For each column that was not ignored, whether predictions depend on it."""
    least = 0.0
    if (measures := _from_coefficients(fitted)) is None:
        measures, least = _as_measured(fitted), NEGLIGIBLE
    if measures is None:
        if len(fitted.encoder.used) > _FEW_COLUMNS:
            return None
        # This is asked of every split's fit, so it must be cheap.
        rows = some_rows(len(table), _probe_count(fitted, _FEW_PREDICTIONS))
        measures = _by_probing(fitted, dense(fitted.encoder.encode(table.take(rows))))
    used = measures > least * measures.max()
    return dict(zip(fitted.encoder.layout.names, used.tolist(), strict=False))


def _spreads(fitted: Fitted) -> FloatArray:
    """An earlier file lacks them. A column's usual range is about four of them wide."""
    low, high = usual_range(fitted)
    return (high - low) / 4 if fitted.spreads is None else fitted.spreads


def _from_coefficients(fitted: Fitted) -> FloatArray | None:
    """Exact: a column that is filled with its mean is uncorrelated with its flag."""
    layout, design = fitted.encoder.layout, fitted.model.design_weights()
    if design is None or design.terms != layout.expanded_names:
        return None
    coef = np.reshape(fitted.attributes()["coef"], (-1, len(layout.sources)))
    variances = np.bincount(
        layout.sources, np.square(coef * _spreads(fitted)[layout.sources]).sum(0)
    )
    for j, category in layout.categories.items():
        effects = np.zeros((len(coef), len(category.shares)))
        effects[:, category.shown] = coef[:, layout.sources == j]
        effects -= (effects @ category.shares)[:, None]
        variances[j] = np.sum(effects**2 @ category.shares)
    owners = np.arange(layout.width)
    owners[list(layout.flags)] = list(layout.flags.values())
    return np.sqrt(np.bincount(owners, variances))


def _as_measured(fitted: Fitted) -> FloatArray | None:
    if (given := fitted.choice.importance) is None:
        return None
    names = fitted.encoder.layout.names[: len(fitted.encoder.used)]
    return np.maximum([given.get(name, 0.0) for name in names], 0)


def _probe_count(fitted: Fitted, predictions: int) -> int:
    return min(max(predictions // len(fitted.encoder.used), 24), 500)


def _by_probing(fitted: Fitted, x: FloatArray) -> FloatArray:
    """How far the link moves when a column takes another row's value.

    A few rows miss a column's rare values and long tail. The variance that they lack counts at the
    slope towards the column's far end, which is exact for a straight effect or a 0/1 column.
    """
    count, layout = len(fitted.encoder.used), fitted.encoder.layout
    seen = np.square(x - shuffled(x)).mean(axis=0)[:count] / 2
    lacking = _spreads(fitted)[:count] ** 2 - seen
    if fitted.spreads is None:
        lacking = np.where(seen > 0, 0, lacking / len(x))
    for j, category in layout.categories.items():
        # The codes of many levels have no slope.
        lacking[j] *= len(category.levels) == 2 or not seen[j]
    shuffles = shuffle_effects(fitted.model, x, layout, np.arange(count))
    return np.sqrt(np.maximum(shuffles**2 + lacking * _squared_slopes(fitted, x, count), 0))


def _squared_slopes(fitted: Fitted, x: FloatArray, count: int) -> FloatArray:
    """Of the link, from each column's median to the further of its ends."""
    middle, columns = np.sort(x[:, :count], axis=0)[len(x) // 2], np.arange(count)
    low, high = fitted.support.lowest[:count], fitted.support.highest[:count]
    far, changes = np.where(high - middle > middle - low, high, low), []
    for row in x[:_SLOPE_ROWS]:
        ends = np.tile(row, (2, count, 1))
        ends[:, columns, columns] = middle, far
        links = fitted.model.predict(ends.reshape(-1, len(row))).reshape(2, count, -1)
        changes.append(np.square(links[1] - links[0]).sum(axis=1))
    return np.mean(changes, axis=0) * reciprocal(np.abs(far - middle)) ** 2


def _synthetic_probes(fitted: Fitted, rows: int) -> FloatArray:
    """The model's synthetic rows, over and over. If it has just one, rows from the usual ranges."""
    layout, rng, known = fitted.encoder.layout, np.random.default_rng(0), fitted.synthetic_rows.rows
    if len(known) > 1:
        return known[rng.permutation(max(rows, len(known)))[:rows] % len(known)]
    x = rng.uniform(*usual_range(fitted), (rows, layout.width))
    x[:, list(layout.flags)] = 0
    for j, category in layout.categories.items():
        x[:, j] = rng.choice(len(category.shares), rows, p=category.shares)
    return x
