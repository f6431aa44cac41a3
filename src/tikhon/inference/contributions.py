"""Why each row gets its prediction: what each column adds to a typical row's link."""

import numpy as np
from numpy.typing import NDArray

from tikhon.contracts import Attribution
from tikhon.data.table import Table
from tikhon.errors import require_memory
from tikhon.forecasting.model import no_later
from tikhon.inference.predictor import Predictor
from tikhon.plain import FloatArray, IntArray, dense

# Rounding gives a column that the model does not use an effect of less than this, relatively.
_TRACE = 1e-9


def baseline(fitted: Predictor) -> FloatArray:
    """The link from which contributions are measured: its mean over the training rows."""
    return fitted.model.shapley_values(fitted.background.rows[:1], fitted.background).baseline


def explain(fitted: Predictor, table: Table) -> Attribution:
    """For each column in use. The link that they sum to lacks any offset."""
    model, background, forecast = fitted.model, fitted.background, fitted.forecast
    x = fitted.limited(fitted.encoder.encode(table))
    require_memory(
        len(table) * background.players * fitted.loss.outputs,
        f"Explaining {len(table):,} rows of {background.players:,} columns",
        "Give fewer rows at a time.",
    )
    if not (forecast and forecast.model and (later := forecast.later(x)).any()):
        return model.shapley_values(x, background)
    # A later row is explained as of the last training time, and its date gets the rest.
    present = no_later(x, forecast.clock, forecast.end)
    attribution = model.shapley_values(present, background)
    ahead = forecast.model.predict(x[later]) - model.predict(present[later])
    attribution.values[later, background.owners[forecast.clock]] += ahead
    return attribution


def by_column(fitted: Predictor, values: FloatArray) -> dict[str, FloatArray]:
    """For each column of the training table, in its order. An ignored one adds zero."""
    encoder = fitted.encoder
    places = dict(zip(encoder.used.tolist(), range(encoder.distinct), strict=False))
    return {
        name: values[:, places[j]] if j in places else np.zeros_like(values[:, 0])
        for j, name in enumerate(encoder.kinds)
    }


def reasons(
    fitted: Predictor, table: Table, link: FloatArray, count: int
) -> tuple[IntArray, FloatArray]:
    """The strongest columns and their effects, shaped (rows, count[, targets]).

    A class's reasons push towards the event or, among more than two, towards the predicted class.
    A number's push either way. Where reasons run out, the column is -1 and the effect 0.
    """
    effects = explain(fitted, table).values
    if fitted.event is not None:
        effects = fitted.event_sign * effects
    elif fitted.classes is not None:
        predicted = (fitted.predictions(link)[:, None] == fitted.classes).argmax(axis=1)
        # Adding the same to every class's score changes no chance.
        effects = effects[np.arange(len(effects)), :, predicted] - effects.mean(axis=2)
    elif len(levels := fitted.loss.levels) > 1:
        effects = effects[..., np.abs(np.array(levels) - 0.5).argmin()]
    strengths = np.abs(effects) if fitted.classes is None else effects
    columns = np.argsort(-strengths, axis=1, kind="stable")[:, :count]
    least = _TRACE * np.abs(effects).max(axis=1, keepdims=True)
    counts = np.take_along_axis(strengths, columns, axis=1) > least
    effects = np.take_along_axis(effects, columns, axis=1)
    return np.where(counts, columns, -1), np.where(counts, effects, 0)


def reason_names(fitted: Predictor, table: Table, columns: IntArray) -> NDArray[np.object_]:
    """The names of the ``reasons``' columns, which say so where the row's cell is missing."""
    encoder = fitted.encoder
    (x, gaps), layout = encoder.encode_with_gaps(table), encoder.layout
    gaps |= {j: dense(x[:, [flag]])[:, 0] > 0 for flag, j in layout.flags.items()}
    names = np.array([*layout.names, None], dtype=object)[columns]
    for j, rows in gaps.items():
        names[((columns == j).T & rows).T] = f"{layout.names[j]} missing"
    return names
