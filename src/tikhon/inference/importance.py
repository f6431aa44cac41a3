"""How much a fitted model leans on each column, whatever its family. It needs no Matplotlib."""

import numpy as np

from tikhon.contracts.background import MOST_PLAYERS
from tikhon.data.table import Table
from tikhon.inference.fitted import Fitted
from tikhon.inference.permutation import shuffle_effects
from tikhon.plain import FloatArray, IntArray, dense

NEGLIGIBLE = 0.01
"""A column that does less than this share of what the strongest does is not in use."""

_MAX_PROBED_COLUMNS = 200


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


def influence(fitted: Fitted, table: Table | None, predictions: int = 6000) -> FloatArray | None:
    """A measure for each column in use, on no particular scale; None if it is too costly.

    A model that does not tell is probed with about so many ``predictions``.
    """
    measures = _from_coefficients(fitted)
    measures = _as_measured(fitted) if measures is None else measures
    if measures is not None or len(fitted.encoder.used) > _MAX_PROBED_COLUMNS:
        return measures
    count = _probe_count(fitted, predictions)
    if table is None or len(table) < 2:
        return _by_probing(fitted, _synthetic_probes(fitted, count))
    return _by_probing(
        fitted, dense(fitted.encoder.encode(table.take(some_rows(len(table), count))))
    )


def importance_shares(fitted: Fitted) -> FloatArray | None:
    """For each column of the user's X, its share of how far the columns move the link.

    A column counts by the standard deviation of its effect, among the model's synthetic rows.
    """
    encoder, rows = fitted.encoder, fitted.synthetic_rows.rows
    measures = _from_coefficients(fitted, rows.var(axis=0))
    measures = _as_measured(fitted) if measures is None else measures
    if measures is None:
        if encoder.distinct > MOST_PLAYERS:
            return None
        measures = _by_probing(fitted, _synthetic_probes(fitted, _probe_count(fitted, 20_000)))
    sizes = np.sqrt(np.bincount(encoder.used, measures**2, encoder.width))
    return sizes / (sizes.sum() or 1)


def columns_in_use(fitted: Fitted, table: Table) -> dict[str, bool] | None:
    """For each column that was not ignored, whether predictions depend on it."""
    if (measures := _from_coefficients(fitted)) is not None:
        used = measures > 0
    elif (measures := influence(fitted, table, predictions=1000)) is not None:
        used = measures > NEGLIGIBLE * measures.max()
    else:
        return None
    return dict(zip(fitted.encoder.layout.names, used.tolist(), strict=False))


def _from_coefficients(fitted: Fitted, seen: FloatArray | None = None) -> FloatArray | None:
    """The root mean square of each column's share of the link, roughly.

    ``seen`` are the encoded columns' variances in some rows, which may have missed a rare value.
    """
    if (scales := coefficient_scales(fitted)) is None:
        return None
    layout = fitted.encoder.layout
    coef = np.reshape(fitted.attributes()["coef"], (-1, len(scales)))
    # The usual range of a numeric column is about four standard deviations wide.
    variances = (scales / 4) ** 2
    if seen is not None:
        own = seen[layout.sources]
        variances = np.where(own > 0, own, variances / len(fitted.synthetic_rows.rows))
    for j, category in layout.categories.items():
        shares = category.shares[category.shown]
        variances[layout.sources == j] = shares * (1 - shares)
    owners = np.arange(layout.width)
    owners[list(layout.flags)] = list(layout.flags.values())
    return np.sqrt(np.bincount(owners[layout.sources], variances * (coef**2).sum(axis=0)))


def _as_measured(fitted: Fitted) -> FloatArray | None:
    if (given := fitted.choice.importance) is None:
        return None
    names = fitted.encoder.layout.names[: len(fitted.encoder.used)]
    return np.maximum([given.get(name, 0.0) for name in names], 0)


def _probe_count(fitted: Fitted, predictions: int) -> int:
    return min(max(predictions // len(fitted.encoder.used), 24), 500)


def _by_probing(fitted: Fitted, x: FloatArray) -> FloatArray:
    """How far the link moves when a column takes another row's value."""
    count, layout = len(fitted.encoder.used), fitted.encoder.layout
    # One pair of rows spans each column, so that a rare value is tried too.
    low, high = fitted.support.lowest[:count], fitted.support.highest[:count]
    ends = np.tile(x[:1], (2, count, 1))
    ends[:, np.arange(count), np.arange(count)] = low, high
    model = fitted.model
    lows, highs = model.predict(ends.reshape(-1, layout.width)).reshape(2, count, -1)
    rare = (np.ptp(x[:, :count], axis=0) == 0) * np.square(highs - lows).sum(axis=1)
    return np.sqrt(shuffle_effects(model, x, layout, np.arange(count)) ** 2 + rare / (2 * len(x)))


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
