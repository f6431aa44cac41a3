"""The bread and the meat of a sandwich for rows in time, from the fit's own residuals.

Held-out residuals would not do: they are forecasts, of the later rows only.
"""

from typing import NamedTuple

import numpy as np

from tikhon.contracts import Choice
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.numerics.hats import hats
from tikhon.plain import FloatArray, IntArray, dense
from tikhon.risk.serial import serial_noise, stretches

# The most rows to study, and the most values of their directions.
_MOST_ROWS, _MOST_VALUES = 100_000, 2**23
# A model that does not give its directions is stood in for by broken lines in so many columns.
_MOST_COLUMNS, _MOST_KNOTS = 20, 40


class SerialSandwich(NamedTuple):
    """Of the share ``covered`` of the table. ``dispersion`` is that of independent rows."""

    bread: FloatArray
    meat: FloatArray
    covered: float
    dispersion: float
    residual_dof: float
    autocorrelation: float


def studied_rows(sample: Sample, directions: int) -> IntArray:
    assert sample.time is not None
    return stretches(sample.time, min(_MOST_ROWS, _MOST_VALUES // directions))


def serial_sandwich(
    drawn: Drawn, rows: IntArray, y: FloatArray, link: FloatArray, basis: FloatArray, dof: float
) -> SerialSandwich | None:
    """For one target, whose ``y``, ``link`` and ``basis`` are those of these ``rows``."""
    sample = drawn.sample
    loss, weights = sample.loss, sample.weights[rows]
    whole = link if sample.offset is None else link + sample.offset[rows]
    gradient, hessian = loss.derivatives(y, whole)
    information = np.maximum(loss.information(hessian, whole), 1e-12)
    errors = gradient * np.sqrt(weights / information)
    # The meat has the fourth power of the target's unit, and only its ratios are of use.
    unit = 1.0 if loss.known_dispersion else float(np.abs(errors).max()) or 1.0
    errors, directions = errors / unit, basis * (np.sqrt(weights * information) / unit)[:, None]
    bread, covered = directions.T @ directions, len(rows) / len(sample)
    leverage = directions * np.sqrt(dof * covered / (bread.trace() or 1))
    if not (noise := serial_noise(sample.take(rows), errors, leverage)):
        return None
    meat, residual_dof = noise.covariance(directions)
    dispersion = float(errors @ errors) / len(rows) / max(1 - dof / len(sample), 1e-3)
    if (share := sample.count / drawn.count) < 1:
        # Drawing a share of a table's rows keeps only the square of that share of their pairs.
        meat = meat + (meat - dispersion * bread) * (1 / share - 1)
    return SerialSandwich(
        bread, meat, covered * share, dispersion, residual_dof, noise.autocorrelation
    )


def stand_ins(sample: Sample, rows: IntArray, dof: float) -> FloatArray:
    """Orthonormal directions that change with time about as a smoother's errors do."""
    columns = dense(sample.x[rows][:, :_MOST_COLUMNS]).T
    shares = np.linspace(0, 1, int(np.clip(min(dof, _MOST_KNOTS) / len(columns) + 1, 2, None)))
    basis = np.hstack([hats(one, np.unique(np.quantile(one, shares))) for one in columns])
    values, axes = np.linalg.eigh(basis.T @ basis)
    seen = values > 1e-9 * values[-1]
    return basis @ (axes[:, seen] / np.sqrt(values[seen]))


def dependent_blocks(sample: Sample, choice: Choice) -> IntArray | None:
    """Codes of the rows whose residuals may be alike: clusters, or runs of time or of x."""
    if sample.clusters is not None or (sample.time is None and choice.noise_dof is None):
        return sample.clusters
    ranks = sample.time
    if ranks is None:
        ranks = np.unique(sample.x[:, 0], return_inverse=True)[1]
    # As many runs as each is long: they hold the noise's memory, and are enough to average over.
    return ranks // int(np.sqrt(ranks.max() + 1))
