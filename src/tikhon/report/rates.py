"""Claims, counts and shares, whose single rows are mostly luck, judged in bands of like rows."""

from typing import Any

import numpy as np

from tikhon.plain import Columns, FloatArray
from tikhon.studies.assessed import Assessment

_BANDS = 5


def rate_bands(assessment: Assessment, offset: Any) -> Columns | None:
    """Held-out rows in fifths of their exposure, from the lowest predicted rate to the highest.

    The columns are each band's "share" of the exposure, and its "predicted" and "observed" rate
    with the latter's "se". It is None for a target that single rows' misses describe well.
    """
    loss, held = assessment.loss, assessment.held_out
    if not (loss.takes_trials or (loss.link.explosive and loss.has_mean)) or held.y.ndim > 1:
        return None
    exposure: FloatArray = np.ones(len(held.y))
    if loss.link.explosive and offset is not None:
        exposure = np.exp(np.ravel(np.asarray(offset, np.float64))[held.rows])
    elif loss.link.explosive:
        typical_miss = assessment.metrics["mae"] / np.average(held.y, weights=held.weights)
        if typical_miss < 0.5:
            return None
    rates, sizes = held.model / exposure, held.weights * exposure
    edges = np.quantile(rates, np.arange(1, _BANDS) / _BANDS, weights=sizes, method="inverted_cdf")
    bands = np.unique(np.searchsorted(edges, rates), return_inverse=True)[1]
    totals = np.bincount(bands, sizes)
    predicted, observed = (
        np.bincount(bands, held.weights * amounts) / totals for amounts in (held.model, held.y)
    )
    gaps = held.weights * held.y - sizes * observed[bands]
    units = np.unique(held.units, return_inverse=True)[1]
    spreads = [np.linalg.norm(np.bincount(units, gaps * (bands == k))) for k in range(len(totals))]
    shares = totals / totals.sum()
    return {"share": shares, "predicted": predicted, "observed": observed, "se": spreads / totals}


def error_of_total(assessment: Assessment) -> float:
    """The standard error of the held-out targets' total over that of their predictions."""
    held = assessment.held_out
    observed, predicted = held.weights * held.y, held.weights * held.model
    gaps = observed - predicted * observed.sum() / predicted.sum()
    units = np.unique(held.units, return_inverse=True)[1]
    return float(np.linalg.norm(np.bincount(units, gaps)) / predicted.sum())
