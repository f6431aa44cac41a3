"""The mean prediction for some rows, if all of them had one value in a column.

Friedman (2001), Greedy function approximation: a gradient boosting machine, section 8.2. The mean
is of predictions, and not of links or of columns. Under a curved link the prediction for a mean row
can be a small part of the rows' mean.
"""

from typing import NamedTuple

import numpy as np

from tikhon.inference.importance import some_rows
from tikhon.inference.predictor import Predictor
from tikhon.inference.synthetic import weighted_draw
from tikhon.plain import FloatArray, IntArray

# So many rows are predicted at two values. A long grid then takes one row from each stratum.
_MOST_ROWS, _HALVINGS = 500, 5
_CELLS = 2**21
_LEAST_WEEKS = 4
_LEVEL, _STEP = 0.95, 1e-4


class Dependence(NamedTuple):
    """``means`` has a row for each value and a column for each output. For two classes it is the
    event's. ``band`` is a 95% confidence band, where there is one output and a valid variance."""

    means: FloatArray
    band: tuple[FloatArray, FloatArray] | None


def averaged_rows(x: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Enough rows to average over. With ``weights``, each comes up in proportion to its own."""
    if weights is None or not np.ptp(weights):
        return x[some_rows(len(x), _MOST_ROWS)]
    return x[weighted_draw(weights, _MOST_ROWS)]


def partial_dependence(
    fitted: Predictor, x: FloatArray, column: int, grid: FloatArray
) -> Dependence:
    """Over the encoded rows ``x``, at an offset of zero."""
    weights = np.full(len(x), 1 / len(x))
    if len(grid) > 2 and len(x) > 2 ** (_HALVINGS + 1):
        probes = grid[[len(grid) // 4, -1 - len(grid) // 4]]
        responses = _mean(fitted, _links(fitted, _at_values(fitted, x, column, probes)))
        rows, weights = _representatives(np.hstack(list(responses)))
        x = x[rows]
    blocks = np.array_split(grid, min(len(grid) * x.size // _CELLS + 1, len(grid)))
    parts = [_averaged(fitted, _at_values(fitted, x, column, one), weights) for one in blocks]
    bands = [part.band for part in parts if part.band]
    band = tuple(np.concatenate(bands, axis=1)) if bands else None
    return Dependence(np.concatenate([part.means for part in parts]), band)


def _at_values(fitted: Predictor, x: FloatArray, column: int, grid: FloatArray) -> FloatArray:
    """Shaped (values, rows, columns). The column's flag, waves and scores follow it."""
    encoder = fitted.encoder
    read = np.tile(encoder.as_read(x), (len(grid), 1))
    values = np.repeat(grid, len(x))
    if column in encoder.layout.dates and len(x) > 1:
        values = _by_whole_weeks(fitted, column, np.tile(x[:, column], len(grid)), values)
    encoder.set_column(read, column, values)
    rows = fitted.limited(encoder.completed(read, list(encoder.layout.flags.values())))
    return rows.reshape(len(grid), *x.shape)


def _by_whole_weeks(
    fitted: Predictor, column: int, own: FloatArray, dates: FloatArray
) -> FloatArray:
    """Each row keeps its own weekday and hour, whose cycles a coarse grid would turn into noise."""
    first, last = fitted.support.lowest[column], fitted.support.highest[column]
    if last - first < _LEAST_WEEKS * 7:
        return dates
    within = np.clip(dates, first + 3.5, last - 3.5)
    return own + 7 * np.round((within - own) / 7)


def _links(fitted: Predictor, x: FloatArray) -> FloatArray:
    """Shaped (values, rows, outputs). For two classes they are the event's."""
    links = fitted.encoded_link(x.reshape(-1, x.shape[-1]))
    return fitted.event_sign * links.reshape(*x.shape[:2], -1)


def _mean(fitted: Predictor, links: FloatArray) -> FloatArray:
    return fitted.loss.mean(links.reshape(-1, links.shape[-1])).reshape(links.shape)


def _averaged(fitted: Predictor, x: FloatArray, weights: FloatArray) -> Dependence:
    links = _links(fitted, x)
    responses = _mean(fitted, links)
    if links.shape[-1] > 1 or fitted.loss.levels:
        return Dependence(weights @ responses, None)
    # The delta method: a row's link counts by how fast its prediction follows that.
    slopes = weights * np.maximum((_mean(fitted, links + _STEP) - responses)[..., 0], 1e-300)
    slopes /= slopes.sum(axis=1, keepdims=True)
    variance = fitted.model.variance_of_means(x, slopes)
    if variance is None:
        return Dependence(weights @ responses, None)
    reaches = fitted.band_reaches(x, variance.reshape(-1, 1, 1), _LEVEL, slopes)
    below, above = reaches[:: fitted.event_sign]
    lower, upper = (
        _mean(fitted, ends)[..., 0] @ weights for ends in (links - below, links + above)
    )
    return Dependence(weights @ responses, (lower, upper))


def _representatives(responses: FloatArray) -> tuple[IntArray, FloatArray]:
    """A row for each stratum of rows with like responses, and that stratum's share of the rows."""
    strata = [np.arange(len(responses))]
    for _ in range(_HALVINGS):
        widest = ((rows, responses[rows].var(axis=0).argmax()) for rows in strata)
        ordered = [rows[np.argsort(responses[rows, k], kind="stable")] for rows, k in widest]
        strata = [half for rows in ordered for half in np.array_split(rows, 2)]
    gaps = (responses[rows] - responses[rows].mean(axis=0) for rows in strata)
    central = [rows[np.vecdot(gap, gap).argmin()] for rows, gap in zip(strata, gaps, strict=True)]
    return np.array(central), np.array([len(rows) for rows in strata]) / len(responses)
