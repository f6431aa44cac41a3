"""scikit-learn's scorers, applied to the model of each outer split."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tikhon.data.sample import Sample
from tikhon.errors import InputError, suggest
from tikhon.fitting import Prepared
from tikhon.plain import FloatArray, IntArray
from tikhon.studies.procedures import EstimatorProcedure, Procedure, with_offset


class Trial(NamedTuple):
    """Held-out rows in the user's own form, as a scorer takes them."""

    scorers: dict[str, Any]
    estimator: Any
    x: Any
    y: Any
    weights: FloatArray | None
    offset: FloatArray | None

    def scores(self, procedure: Procedure, model: Any) -> dict[str, float]:
        fitted = with_offset(procedure.as_estimator(model, self.estimator), self.offset)
        given = {} if self.weights is None else {"sample_weight": self.weights}
        scores: dict[str, float] = {}
        for name, scorer in self.scorers.items():
            try:
                score = scorer(fitted, self.x, self.y, **given)
            except TypeError as error:
                if not (given and "sample_weight" in str(error)):
                    raise
                raise InputError(
                    f"The rows have weights, and the scorer {name!r} takes no sample_weight. "
                    "Give it that argument."
                ) from error
            several = score if isinstance(score, Mapping) else {name: score}
            scores |= {key: float(value) for key, value in several.items()}
        return scores


@dataclass(frozen=True, eq=False)
class Scorers:
    """``x`` is the user's own table of the rows that are held out."""

    by_name: dict[str, Any]
    estimator: Any
    x: Any
    builtin: frozenset[str]
    """The scorers that were given by scikit-learn's name, and so know no labels."""

    @classmethod
    def of(cls, estimator: Any, scoring: Any, x: Any) -> "Scorers | None":
        if scoring is None:
            return None
        given = _named(scoring)
        by_name = {name: _scorer(estimator, one) for name, one in given.items()}
        builtin = frozenset(name for name, one in given.items() if isinstance(one, str))
        return cls(by_name, estimator, EstimatorProcedure(estimator).read(x), builtin)

    def trial(
        self, rows: IntArray, train: IntArray | None, held: Sample, checked: Prepared, given: Any
    ) -> Trial:
        """``held`` is the sample of these ``rows`` of x, and ``given`` are the user's weights."""
        classes, scorers = checked.classes, self.by_name
        if classes is not None and len(classes) == 2:
            event = classes[checked.positive]
            scorers = scorers | {n: partial(_of_event, scorers[n], event) for n in self.builtin}
        y = held.y if classes is None else classes[held.y.astype(np.intp)]
        weights = np.ones(len(held))
        for factor in given, held.trials, held.pieces and held.pieces.sizes:
            weights = weights if factor is None else weights * factor
        return Trial(
            scorers,
            self.estimator,
            EstimatorProcedure(self.estimator).take(self.x, rows, train),
            y if held.follow_up is None else held.follow_up,
            None if (weights == 1).all() else weights,
            held.offset,
        )


def _of_event(scorer: Any, event: Any, fitted: Any, x: Any, y: Any, **given: Any) -> Any:
    """A named scorer takes the label 1 for the event."""
    return scorer(_EventAsOne(fitted, event), x, 1 * (y == event), **given)


class _EventAsOne:
    """A fitted classifier of two classes, with the labels 0 and 1."""

    classes_ = np.arange(2)

    def __init__(self, fitted: Any, event: Any) -> None:
        self.fitted, self.event = fitted, event
        self.sign = 1 if fitted.classes_[-1] == event else -1

    def __getattribute__(self, name: str) -> Any:
        # A scorer asks for whichever of these the classifier has.
        if name in ("predict_proba", "decision_function"):
            getattr(self.fitted, name)
        return super().__getattribute__(name)

    def __sklearn_tags__(self) -> Any:
        return self.fitted.__sklearn_tags__()

    def predict(self, x: Any) -> IntArray:
        return 1 * (np.asarray(self.fitted.predict(x)) == self.event)

    def predict_proba(self, x: Any) -> Any:
        return self.fitted.predict_proba(x)[:, :: self.sign]

    def decision_function(self, x: Any) -> Any:
        return self.sign * self.fitted.decision_function(x)


def _named(scoring: Any) -> Mapping[str, Any]:
    if isinstance(scoring, str) or callable(scoring):
        return {scoring if isinstance(scoring, str) else "score": scoring}
    listed = isinstance(scoring, list | tuple | set | Mapping)
    if not (listed and scoring and all(isinstance(name, str) for name in scoring)):
        raise InputError(
            'scoring takes a name such as "roc_auc", a callable, a list of names, or a dict from '
            f"your own names to either, not {scoring!r}."
        )
    return scoring if isinstance(scoring, Mapping) else {name: name for name in scoring}


def _scorer(estimator: Any, scoring: Any) -> Any:
    from sklearn.metrics import check_scoring, get_scorer_names

    if isinstance(scoring, str) and scoring not in get_scorer_names():
        raise InputError(f"There is no scorer {scoring!r}. {suggest(scoring, get_scorer_names())}")
    try:
        return check_scoring(estimator, scoring)
    except ValueError as error:
        raise InputError(str(error)) from error
