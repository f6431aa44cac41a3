"""Fitting an estimator's candidates again and again, for their predictions alone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tikhon.contracts import grid
from tikhon.errors import InputError, inner_fits, suggest
from tikhon.fitting import Dataset
from tikhon.losses.classes import decide
from tikhon.plain import FloatArray, IntArray, Knobs
from tikhon.studies.procedures import Procedure, RecipeProcedure, numeric_loss, procedure_of


class Refits(ABC):
    """Candidates, simplest first. ``procedure`` reads and takes rows in the form they need."""

    knobs: Knobs
    procedure: Procedure

    def takes_many_targets(self) -> bool:
        return False

    @abstractmethod
    def predict(self, train: Dataset, x: Any, classes: Any = None) -> FloatArray:
        """Fit every candidate, and predict x, shaped (rows, candidates, outputs).

        The outputs are targets, or a share for each of ``classes``: its probability, or without
        probabilities 1 for the predicted class.
        """

    def resampled(self, data: Dataset, counts: IntArray) -> Dataset:
        """Each row so many times. As weights, copies can't meet across an inner split."""
        if isinstance(self.procedure, RecipeProcedure):
            return replace(data, weights=counts)
        rows = np.repeat(np.arange(len(counts)), counts)
        groups = rows if data.groups is None else data.groups[rows]
        return Dataset(self.procedure.take(data.table, rows), data.y[rows], groups=groups)


@dataclass(eq=False)
class WholePath(Refits):
    """One path per sample, with no estimate of risk."""

    procedure: RecipeProcedure
    knobs: Knobs

    def takes_many_targets(self) -> bool:
        return self.procedure.recipe.family.many_targets

    def predict(self, train: Dataset, x: Any, classes: Any = None) -> FloatArray:
        recipe = self.procedure.recipe
        prepared = recipe.encoded(train, recipe.declared(train))
        sample, loss = prepared.sample, prepared.sample.loss
        if loss.learns:
            sample = replace(sample, loss=recipe.fit(train).loss)
        link = recipe.family.path(sample).predict(self.knobs, prepared.encoder.encode(x))
        if classes is None:
            return np.atleast_3d(loss.mean(link))
        if not loss.has_mean:
            shares: FloatArray = np.eye(loss.classes)[decide(link, loss.classes).astype(np.intp)]
        else:
            shares = loss.mean(link if link.ndim == 3 else np.stack([-link, link], axis=2))
        return _among(classes, prepared.classes, shares)


@dataclass(eq=False)
class OneByOne(Refits):
    """A fresh estimator per candidate and sample, which tunes whatever is left open."""

    procedure: Procedure
    knobs: Knobs
    estimators: Sequence[Any]

    @inner_fits()
    def predict(self, train: Dataset, x: Any, classes: Any = None) -> FloatArray:
        outputs = []
        for estimator in self.estimators:
            procedure = procedure_of(estimator)
            votes = classes is not None and not hasattr(estimator, "predict_proba")
            values, seen = procedure.forecast(procedure.fit(train), x, None, votes)
            if votes:
                values = np.eye(len(seen))[values.argmax(axis=1)]
            values = values.reshape(len(values), -1)
            outputs.append(values if classes is None else _among(classes, seen, values))
        return np.stack(outputs, axis=1, dtype=np.float64)


def require_point_predictions(estimator: Any) -> None:
    """A study of squared error needs one prediction of each target, in the target's units."""
    loss = numeric_loss(estimator)
    if loss.censored or len(loss.levels) > 1:
        gives = "log relative hazards" if loss.censored else "several quantiles"
        raise InputError(
            f"This study measures the squared error of one prediction of y, and the {loss.name} "
            f"loss here gives {gives}. Measure it with tk.assess."
        )


def along_path(estimator: Any, data: Dataset, candidates: Mapping[str, Any] | None) -> Refits:
    """The given candidates, or else those that a tikhon estimator scores on ``data``."""
    procedure = procedure_of(estimator)
    if candidates is None and isinstance(procedure, RecipeProcedure) and _has_path(procedure):
        knobs = _fixed_knobs(procedure, data)
        if knobs is None:
            knobs = procedure.fit(data).choice.curve.knob
        return WholePath(procedure, knobs)
    return _one_by_one(estimator, candidates or {})


def as_one(estimator: Any, data: Dataset) -> Refits:
    """The estimator as a single candidate. With every knob fixed, no risk need be estimated."""
    require_point_predictions(estimator)
    procedure = procedure_of(estimator)
    if isinstance(procedure, RecipeProcedure) and _has_path(procedure):
        knobs = _fixed_knobs(procedure, data)
        if knobs is not None and len(knobs) == 1:
            return WholePath(procedure, knobs)
    return _one_by_one(estimator, {})


def _has_path(procedure: RecipeProcedure) -> bool:
    return procedure.recipe.family.has_path


def _fixed_knobs(procedure: RecipeProcedure, data: Dataset) -> Knobs | None:
    """The candidates, if the user gave them all."""
    family = procedure.recipe.family
    axes = family.path(procedure.recipe.prepare(data).sample).axes()
    if any(axis.start is not None or getattr(family, axis.name, 0) is None for axis in axes):
        return None
    return grid(**{axis.name: axis.values for axis in axes}).view(np.recarray)


def _one_by_one(estimator: Any, candidates: Mapping[str, Any]) -> OneByOne:
    from sklearn.base import clone

    if not candidates:
        name = grid(estimator=type(estimator).__name__).view(np.recarray)
        return OneByOne(procedure_of(estimator), name, [estimator])
    known, values = estimator.get_params(), {}
    for name, given in candidates.items():
        if name not in known:
            raise InputError(f"The estimator has no parameter {name!r}. {suggest(name, known)}")
        if isinstance(given, str) or not np.iterable(given) or not len(given := list(given)):
            raise InputError(f"candidates needs a list of one or more values for {name!r}.")
        values[name] = np.fromiter(given, dtype=object)
    knobs = grid(**values).view(np.recarray)
    settings = [dict(zip(values, knob, strict=True)) for knob in knobs.tolist()]
    estimators = [clone(estimator).set_params(**setting) for setting in settings]
    for one in estimators:
        require_point_predictions(one)
    return OneByOne(procedure_of(estimator), knobs, estimators)


def _among(classes: Any, seen: Any, shares: FloatArray) -> FloatArray:
    """Shares of the classes that a fit has seen, with 0 for the others."""
    if len(seen) == len(classes):
        return shares
    every = np.zeros((*shares.shape[:-1], len(classes)))
    every[..., np.searchsorted(classes, seen)] = shares
    return every
