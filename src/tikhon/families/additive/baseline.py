"""An additive model without its trend, for a forecast."""

from dataclasses import replace
from functools import cache

import numpy as np

from tikhon.contracts import Baseline, grid
from tikhon.families.additive.model import AdditiveModel
from tikhon.families.additive.path import AdditivePath
from tikhon.families.additive.terms import ByLevel, Line, Season, Smooth, Term
from tikhon.plain import IntArray

_AS_LEARNED = grid(alpha=np.ones(1))[0]


def additive_baseline(name: str, path: AdditivePath, clock: int) -> Baseline:
    """Fits to fewer rows keep the terms of all rows, and their alphas."""
    whole = cache(lambda: path.model(_AS_LEARNED))

    def fit(rows: IntArray) -> AdditiveModel:
        if len(rows) < len(path.sample):
            model = path.same_design(path.sample.take(rows)).model(_AS_LEARNED)
        else:
            model = whole()
        return replace(model, parts=tuple(p for p in model.parts if not _is_trend(p.term, clock)))

    return Baseline(name, fit, cache(lambda: whole().predict(path.sample.x)))


def _is_trend(term: Term, clock: int) -> bool:
    curve = term.curve if isinstance(term, ByLevel) else term
    rises = isinstance(curve, Line | Smooth) and not isinstance(curve, Season)
    return rises and curve.columns == (clock,)
