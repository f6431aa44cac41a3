"""Choosing the parameters of any scikit-learn estimator."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import product
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tikhon.contracts import grid
from tikhon.data import targets
from tikhon.data.evidence import Units, declared_units
from tikhon.data.groupings import read_groups
from tikhon.data.layout import Layout
from tikhon.data.partitions import require_order
from tikhon.data.sample import Pieces, Sample
from tikhon.data.survival import is_follow_up
from tikhon.errors import InputError, warn_of_data
from tikhon.estimators.judging import Data, Judge, risk_name
from tikhon.estimators.trials import Refit, Trials, count_rows
from tikhon.losses import Loss, Multinomial, Squared
from tikhon.plain import FloatArray, Knobs
from tikhon.risk.estimates import resampling
from tikhon.risk.splits import LeavePOut
from tikhon.selection import Selection
from tikhon.studies.procedures import numeric_loss
from tikhon.studies.units import outer_units
from tikhon.summary import Summary


def _has(name: str) -> Callable[["Tuned"], bool]:
    return lambda self: hasattr(getattr(self, "best_estimator_", self.estimator), name)


def _delegated(name: str) -> Any:
    """A method that exists if the chosen estimator has it, and calls that."""

    def method(self: "Tuned", X: Any, *given: Any, **arguments: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(X, *given, **arguments)

    method.__name__, method.__doc__ = name, f"``{name}`` of the chosen estimator."
    return available_if(_has(name))(method)


class Tuned(MetaEstimatorMixin, BaseEstimator):
    """Any estimator or pipeline, with its parameters chosen by resampling.

    Parameters
    ----------
    estimator : scikit-learn estimator
        It is cloned, and gets the rows of X in the form in which they were given.
    candidates : list of dicts, or dict of lists
        Simplest first. Each dict of a list is one candidate. A dict of lists stands for all
        combinations, with the last parameter varying fastest.
    scoring : str, callable or None
        A scikit-learn scorer, whose negative is the risk. None is mean squared error for a
        regressor, mean deviance for a classifier (error rate, if it has no probabilities), and
        the estimator's own ``score`` for anything else. A tikhon regressor under the binomial,
        negative binomial, Tweedie, Huber, quantile or Cox loss is judged by that loss.
    risk : "auto", "loo", int, float, splitter or (train, test) pairs
        How to resample. "auto" is 10-fold cross-validation, stratified for classes and events.
    rule : {"min", "1se"}
        The least risk, or the first candidate within one standard error of it.
    n_jobs : int or None
        Workers for joblib, under whichever backend is active.
    random_state : int
        Seeds the folds.

    Attributes
    ----------
    best_estimator_ : estimator
        The choice, fitted to all rows.
    best_params_, best_index_ : dict, int
        Its parameters, and its position among the candidates.
    risk_, best_score_ : float
        Its estimated risk, and the negative of that.
    curve_ : Curve
        A row per candidate, with a field of ``knob`` per parameter. ``train`` and ``dof`` are NaN.
    """

    def __init__(
        self,
        estimator: Any,
        candidates: Any,
        *,
        scoring: Any = None,
        risk: Any = "auto",
        rule: str = "min",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.candidates = candidates
        self.scoring = scoring
        self.risk = risk
        self.rule = rule
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        counts: Any = None,
        **arguments: Any,
    ) -> Self:
        """Score the candidates, choose one, and fit it to all rows.

        Weights count in both fitting and scoring, and a zero weight deletes its row. A group is
        never split, and with ``time`` every split trains on earlier rows. Copies of a row are
        held out with it, and ``counts`` repeat rows. Further ``arguments`` go to the estimator's
        ``fit``, cut to the training rows if they have a value per row. Of those, ``offset``,
        ``trials``, ``event``, ``entry`` and ``strata`` count in scoring too.
        """
        if y is None and get_tags(self.estimator).target_tags.required:
            raise InputError("Fitting requires y to be passed, but the target y is None.")
        candidates = _listed(self.candidates)
        require_order(X=X, y=y, sample_weight=sample_weight, groups=groups, time=time)
        X, y = indexable(X, y)
        rows = count_rows(X) or 0
        if np.isscalar(arguments.get("trials")):
            arguments["trials"] = np.full(rows, arguments["trials"])
        loss = self._loss(candidates)
        sample, units = self._sample(
            Data(X, y, {}, arguments), loss, sample_weight, groups, time, counts
        )
        if sample_weight is not None:
            sample_weight = np.broadcast_to(np.asarray(sample_weight, np.float64), rows).copy()
        by_row = {"sample_weight": sample_weight, "groups": groups, "time": time} | arguments
        by_row = {name: values for name, values in by_row.items() if count_rows(values) == rows}
        extra = {name: value for name, value in arguments.items() if name not in by_row}
        data = Data(X, y, by_row, extra)
        splits = self._resampling(data, units)
        if units.counted:
            data, sample = (
                _repeated(data, units),
                replace(sample, x=np.arange(len(sample))[:, None]),
            )
        trials = Trials(self.estimator, candidates, data, self._judge(y, loss), self.n_jobs)
        knobs = _knobs(trials)
        model, choice, _ = trials.choose(sample, Selection(splits, self.rule))
        assert isinstance(model, Refit)
        self.best_estimator_, self.best_index_ = model.estimator, int(choice.index)
        self.best_params_ = candidates[self.best_index_]
        self.curve_ = replace(choice.curve, knob=knobs)
        self.risk_, self.best_score_ = choice.risk, -choice.risk
        scorer = self.scoring if isinstance(self.scoring, str) else "score"
        self._evidence = sample.count, choice.method, trials.judge.loss or f"negative {scorer}"
        return self

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")
    predict_interval = _delegated("predict_interval")
    predict_survival = _delegated("predict_survival")
    decision_function = _delegated("decision_function")
    contributions = _delegated("contributions")
    score_samples = _delegated("score_samples")
    transform = _delegated("transform")
    inverse_transform = _delegated("inverse_transform")

    @available_if(_has("get_feature_names_out"))  # type: ignore[untyped-decorator]
    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """``get_feature_names_out`` of the chosen estimator."""
        check_is_fitted(self)
        return self.best_estimator_.get_feature_names_out(input_features)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **arguments: Any) -> float:
        """The chosen estimator's score by ``scoring``, or else its own, which gets any further
        ``arguments``, such as ``offset`` or ``event``."""
        check_is_fitted(self)
        given = {} if sample_weight is None else {"sample_weight": sample_weight}
        return check_scoring(self.best_estimator_, self.scoring)(
            self.best_estimator_, X, y, **given, **arguments
        )

    def summary(self) -> Summary:
        """The choice and every candidate's risk. It prints well, and has ``to_frame()``."""
        check_is_fitted(self)
        rows, method, label = self._evidence
        facts = {"rows": rows, **{name: _shown(value) for name, value in self.best_params_.items()}}
        facts |= {"chosen by": method, f"{label} at the choice (optimistic)": self.risk_}
        knob, table = self.curve_.knob, {}
        for name in knob.dtype.names:
            # A frame's column has one type.
            table[name] = list(map(str, knob[name])) if knob[name].dtype == object else knob[name]
        table |= {"risk": self.curve_.risk, "se": self.curve_.se}
        return Summary(f"Tuned {type(self.estimator).__name__}", facts, {"Candidates": table})

    def plot(self) -> Any:
        """A Matplotlib figure of the risk curve."""
        from tikhon.plots import style
        from tikhon.plots.curve import draw_curve

        check_is_fitted(self)
        figure, (ax,) = style.new_figure()
        draw_curve(ax, self.curve_, self.best_index_, label=self._evidence[2])
        style.set_title(ax, "Risk of the candidates")
        return figure

    @property
    def classes_(self) -> Any:
        return self.best_estimator_.classes_

    @property
    def intercept_(self) -> Any:
        return self.best_estimator_.intercept_

    @property
    def n_features_in_(self) -> int:
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.best_estimator_.feature_names_in_

    def _loss(self, candidates: list[dict[str, Any]]) -> Loss:
        """The one that all candidates have, or else the estimator's: risks must compare."""
        losses = [numeric_loss(self.estimator)]
        # A candidate that does not fit the estimator is reported later.
        with suppress(ValueError):
            each = (
                clone(self.estimator).set_params(**clone(one, safe=False)) for one in candidates
            )
            losses += map(numeric_loss, each)
        return losses[-1] if all(one == losses[-1] for one in losses[1:]) else losses[0]

    def _sample(
        self, data: Data, loss: Loss, sample_weight: Any, groups: Any, time: Any, counts: Any
    ) -> tuple[Sample, Units]:
        """What splitting needs to know of the observations, and which rows those are."""
        X, y, trials = data.x, data.y, data.given("trials") if loss.takes_trials else None
        if (rows := count_rows(X) or 0) < 2:
            raise InputError(f"X has {rows} sample(s), and resampling needs at least two rows.")
        seed = self.random_state
        seed = int(
            seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        )
        values: FloatArray = np.zeros(rows)
        classes, follow_up = 0, None
        if loss.censored and is_follow_up(found := data.follow_up()):
            values, follow_up = targets.numbers("y", found["event"], rows), found
        elif is_classifier(self.estimator) and np.asarray(y).size == rows:
            labels, codes = targets.labels("y", np.asarray(y).ravel(), rows)
            values, classes = codes * 1.0, len(labels)
        elif y is not None and np.asarray(y).dtype.kind in "biuf":
            with suppress(InputError):  # A foreign estimator may take any target.
                values = targets.numbers("y", y, rows, many=True)
        coarsest, groupings = read_groups(groups, rows, slice(None))
        whole = Sample(
            np.arange(rows)[:, None],
            values,
            np.ones(rows),
            Layout(1),
            Multinomial(classes) if classes else Squared() if follow_up is None else loss,
            groups=coarsest,
            groupings=groupings,
            time=None if time is None else targets.time_codes(time, rows),
            seed=seed,
            follow_up=follow_up,
        )

        def of(units: Units) -> Sample:
            tried = 1 if trials is None else targets.trials(trials, rows)[units.rows]
            weights = units.weights * tried
            weights = weights / weights.mean()
            return replace(whole.take(units.rows), weights=weights, pieces=units.pieces)

        declared = declared_units(rows, sample_weight, counts, seed, trials)
        units, copied = outer_units(X, declared, of(declared))
        if copied:
            sizes = units.pieces.sizes if units.pieces else np.ones(len(copied.codes))
            units = replace(units, pieces=Pieces(sizes, copied.codes))
        if caution := copied.sentence if copied else units.caution:
            warn_of_data([caution])
        return of(units), units

    def _judge(self, y: Any, own: Loss) -> Judge:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise InputError('scoring must be one scorer, such as "roc_auc", since it decides.')
        if self.scoring is None and own.judges_tuning:
            return Judge(own.risk_name, None, own)
        if (loss := risk_name(self.estimator, y, self.scoring)) is None:
            check_scoring(self.estimator, self.scoring)
        return Judge(loss, self.scoring)

    def _resampling(self, data: Data, units: Units) -> Any:
        if isinstance(self.risk, Iterator):
            self.risk = list(self.risk)
        if isinstance(self.risk, str):
            return LeavePOut(1) if self.risk == "loo" else self.risk
        if not hasattr(self.risk, "split") or not isinstance(units.selection, slice):
            return resampling(self.risk, units)
        # A splitter sees what it would in scikit-learn, and so makes the same folds.
        return resampling(list(self.risk.split(data.x, data.y, data.by_row.get("groups"))))

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(self.estimator))
        for name in (
            "estimator_type",
            "input_tags",
            "target_tags",
            "classifier_tags",
            "regressor_tags",
            "transformer_tags",
        ):
            setattr(tags, name, getattr(inner, name))
        return tags


def _repeated(data: Data, units: Units) -> Data:
    """A row for each unit, whose weight stands for any further observations."""
    data = data.take(units.rows, None)
    by_row = {name: values for name, values in data.by_row.items() if name != "sample_weight"}
    sizes = units.pieces.sizes if units.pieces else np.ones(1)
    if units.given is not None or sizes.max() > 1:
        by_row["sample_weight"] = np.multiply(sizes, 1 if units.given is None else units.given)
    return replace(data, by_row=by_row)


def _listed(candidates: Any) -> list[dict[str, Any]]:
    listed = []
    if isinstance(candidates, Mapping):
        if not any(isinstance(v, str) or not hasattr(v, "__len__") for v in candidates.values()):
            # This refuses too many before they are made.
            grid(**{name: np.arange(len(values)) for name, values in candidates.items()})
            listed = [
                dict(zip(candidates, one, strict=True)) for one in product(*candidates.values())
            ]
    elif isinstance(candidates, Iterable):
        listed = list(candidates)
    if not listed or not all(isinstance(one, Mapping) for one in listed):
        raise InputError(
            'candidates must be a dict of lists, such as {"max_depth": [2, 4]}, or a list of '
            f'dicts, such as [{{"max_depth": 2}}, {{"max_depth": 4}}], not {candidates!r}.'
        )
    return [dict(one) for one in listed]


def _knobs(trials: Trials) -> Knobs:
    """A field for each parameter. A candidate that does not name one has the estimator's value."""
    names = list(dict.fromkeys(name for candidate in trials.candidates for name in candidate))
    count = len(trials.candidates)
    try:
        settings = [trials.configured(position).get_params() for position in range(count)]
    except ValueError as error:
        raise InputError(f"A candidate does not fit the estimator. {error}") from error
    columns = {} if names else {"candidate": np.arange(count)}
    for name in names:
        values = [setting.get(name) for setting in settings]
        alike = all(isinstance(v, Real) for v in values) or all(isinstance(v, str) for v in values)
        columns[name] = np.array(values) if alike else np.fromiter(values, object)
    return np.rec.fromarrays(columns.values(), [(name, v.dtype) for name, v in columns.items()])


def _shown(value: Any) -> Any:
    return value if isinstance(value, Real) else str(value)
