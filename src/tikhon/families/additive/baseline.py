"""An additive model without its trend, for a forecast."""

from dataclasses import replace

import numpy as np

from tikhon.contracts import Baseline, Detrended, grid
from tikhon.families.additive.path import AdditivePath
from tikhon.families.additive.terms import ByLevel, Line, Season, Smooth, Term
from tikhon.plain import IntArray

_AS_LEARNED = grid(alpha=np.ones(1))[0]


def additive_baseline(name: str, path: AdditivePath, clock: int) -> Baseline:
    """Fits to fewer rows keep the terms of all rows, and their alphas."""

    def fit(rows: IntArray) -> Detrended:
        own = path
        if len(rows) < len(path.sample):
            # The alphas have already allowed for serial noise.
            own = path.same_design(replace(path.sample.take(rows), time=None))
        model = own.model(_AS_LEARNED)
        parts = tuple(part for part in model.parts if not _is_trend(part.term, clock))
        return Detrended(
            replace(model, parts=parts).without_variance(), model.predict(own.sample.x)
        )

    return Baseline(name, fit)


def _is_trend(term: Term, clock: int) -> bool:
    curve = term.curve if isinstance(term, ByLevel) else term
    rises = isinstance(curve, Line | Smooth) and not isinstance(curve, Season)
    return rises and curve.columns == (clock,)
