"""What all estimators share."""

from collections.abc import Iterator
from dataclasses import fields
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from tikhon.contracts import Family
from tikhon.data.partitions import in_dask, is_dask_frame, require_order
from tikhon.data.survival import concordance, is_follow_up, survival_target
from tikhon.data.table import Table, as_table, is_frame, unmasked
from tikhon.data.targets import numbers, row_weights
from tikhon.errors import InputError, warn_of_data, within_memory
from tikhon.estimators.explaining import Explaining
from tikhon.estimators.records import are_records, records_table
from tikhon.estimators.terms import attributes_by_column, term_names
from tikhon.fitting import Dataset, Recipe
from tikhon.inference.cautions import cautions
from tikhon.inference.drift import Expectation
from tikhon.inference.fitted import Fitted
from tikhon.losses import Loss, Quantile, loss_named
from tikhon.plain import BoolArray, FloatArray
from tikhon.summary import Summary


class Estimator(Explaining, BaseEstimator):
    """An estimator's arguments are its family's fields, ``risk``, ``rule`` and ``random_state``."""

    family_type: ClassVar[type[Family]]
    _classifies: ClassVar[bool] = False
    risk: Any
    rule: str
    random_state: Any
    costs: Any = None

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments untouched, as scikit-learn requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    @property
    def _loss(self) -> Loss:
        """The loss, as far as it is known before the rows are. A wrong one waits for ``fit``."""
        classes = 2 * self._classifies
        try:
            return loss_named(getattr(self, "loss", None), classes)
        except InputError:
            return loss_named(None, classes)

    def recipe(self) -> Recipe:
        """These arguments as the core takes them."""
        if isinstance(self.risk, Iterator):
            # A generator of splits could be neither reused nor pickled.
            self.risk = list(self.risk)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        own = {field.name: getattr(self, field.name) for field in fields(self.family_type)}
        return self._recipe(self.risk, self.rule, int(seed), self.costs, **own)

    def _recipe(
        self, risk: Any, rule: str, random_state: int, costs: Any = None, **own: Any
    ) -> Recipe:
        family = self.family_type(**own)
        return Recipe(family, self._classifies, risk, rule, random_state, costs=costs)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle names no family, so that families are free to move."""
        state = super().__getstate__()
        return state | {"recipe_": self.recipe_.arguments()} if "recipe_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not isinstance(state.get("recipe_", {}), dict):
            from tikhon.io.migration import upgraded_state

            state = upgraded_state(state)
        # An argument that is newer than the pickle takes its default.
        given = signature(type(self)).parameters.values()
        own = {field.name for field in fields(self.family_type)}
        super().__setstate__({p.name: p.default for p in given if p.name in own} | state)
        if "recipe_" in state:
            self.recipe_ = self._recipe(**state["recipe_"])

    @within_memory
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        offset: Any = None,
        counts: Any = None,
        trials: Any = None,
        event: Any = None,
        entry: Any = None,
        strata: Any = None,
    ) -> Self:
        """Score the candidates, choose one, and fit it to all rows.

        Parameters
        ----------
        X : array, sparse matrix (linear models) or frame
            A frame may have text, category, boolean and date columns. Cells may be missing.
            Linear, subset, series and additive models also take a Dask array or frame.
        y : array
        sample_weight : array, optional
            Relative weights. A zero weight deletes its row.
        groups : array, optional
            Rows of one group are never split between training and validation. A frame or a 2-D
            array gives several groupings, nested or crossed.
        time : array, optional
            Every split trains on earlier rows only.
        offset : array, optional
            A known part of each row's link: the logarithm of its exposure under a log link, and
            log odds for two classes. More than two classes need a column each.
        counts : array, optional
            How many observations each row stands for, as if it were repeated so often.
        trials : array or int, optional
            For ``loss="binomial"``: the number of trials in which each row had y successes.
        event : array, optional
            For ``loss="cox"``, where y is the duration: 1 or true where that ended in the event,
            and 0 or false where it was censored. Or y is scikit-survival's structured array.
        entry, strata : array, optional
            For ``loss="cox"``: the time after which each row was at risk, and labels of the sets
            of rows that each have a baseline hazard of their own.
        """
        recipe, roles = self.recipe(), (sample_weight, groups, time, offset, counts, trials)
        require_order(event=event, entry=entry, strata=strata)
        y = y if y is None else survival_target(y, event, entry, strata)
        if in_dask(X):
            from tikhon.streaming.cluster import fit_collections

            if is_dask_frame(X) and X.ndim == 1 and not self.family_type.one_column:
                raise InputError("X is a series, and must be 2-dimensional. Use X.to_frame().")
            fitted = fit_collections(recipe, Dataset(X, y, *roles))
        else:
            require_order(y=y, sample_weight=sample_weight, groups=groups, time=time)
            require_order(offset=offset, counts=counts, trials=trials)
            fitted = recipe.fit(Dataset(self._table(X), self._target(y), *roles))
        self._adopt(recipe, fitted)
        warn_of_data(cautions(fitted))
        return self

    def predict(self, X: Any, offset: Any = None) -> np.ndarray[Any, Any]:
        """The expected target, or the likeliest class, of each row. For Dask X it is lazy too.

        With ``costs``, the class is that of least expected cost.

        Here and in the other methods, new rows may also be a dict of one row's values, a dict of
        columns, or a list of dicts. A ``DataWarning`` names any column that has drifted.
        """
        if in_dask(X) and offset is None:
            from tikhon.streaming.cluster import predict_collection

            check_is_fitted(self)
            return predict_collection(self.fitted_, X)
        link = self._link(X, offset)
        return self.fitted_.predictions(link)

    @within_memory
    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "prediction",
        offset: Any = None,
        sample_weight: Any = None,
        trials: Any = None,
    ) -> tuple[FloatArray, FloatArray]:
        """``(lower, upper)`` for a new observation, or with ``kind="confidence"`` for its mean.

        ``sample_weight`` gives the new rows' weights, in the units of the training rows'. It
        matters where the noise was found to follow the weight. Under ``loss="binomial"`` the
        interval is for a share of so many ``trials``, or else of as many as the training rows had.
        """
        require_order(offset=offset, sample_weight=sample_weight, trials=trials)
        table = self._new_table(X)
        return self.fitted_.interval(table, level, kind, offset, sample_weight, trials)

    def outside(self, X: Any) -> BoolArray:
        """Which rows are unlike the training rows, so that predicting them extrapolates."""
        table = self._as_new(X)
        return self.fitted_.outside(table)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray[Any, Any]:
        """What each entry of ``coef_`` weighs: a column, a category's level or a basis's term.

        ``input_features`` names the columns of an array, as a pipeline does.
        """
        check_is_fitted(self)
        given = None if input_features is None else tuple(map(str, input_features))
        known = self.fitted_.encoder.names
        if given is not None and (len(given) != self.n_features_in_ or given != (known or given)):
            raise InputError(
                f"input_features should be the names of the {self.n_features_in_} columns that the "
                "model was fitted to, in their order."
            )
        return np.array(term_names(self.fitted_, given), dtype=object)

    def summary(self) -> Summary:
        """What was chosen and fitted. It prints well, and has ``to_frame()``."""
        check_is_fitted(self)
        return self.fitted_.summary()

    def _adopt(self, recipe: Recipe, fitted: Fitted) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.recipe_, self.fitted_ = recipe, fitted
        self.n_features_in_ = fitted.encoder.width
        if fitted.encoder.names is not None:
            self.feature_names_in_ = np.array(fitted.encoder.names, dtype=object)
        if fitted.classes is not None:
            self.classes_ = fitted.classes
        for name, value in attributes_by_column(fitted).items():
            setattr(self, f"{name}_", value)
        return self

    @within_memory
    def _link(self, X: Any, offset: Any = None) -> FloatArray:
        require_order(offset=offset)
        table = self._new_table(X)
        return self.fitted_.link(table, offset)

    def _table(self, X: Any) -> Table:
        plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f"
        if not (plain or is_frame(X) or isinstance(X, Table)):
            if type(X) is dict:
                raise InputError("X is a dict. Make it a frame, as with pandas.DataFrame(X).")
            X = check_array(
                unmasked(X) if isinstance(X, np.ma.MaskedArray) else X,
                accept_sparse=True,
                dtype=None,
                ensure_all_finite=False,
                ensure_2d=not self.family_type.one_column,
            )
        return as_table(X)

    def _new_table(self, X: Any) -> Table:
        """Rows to predict, after a warning of any drift in them."""
        table = self._as_new(X)
        warn_of_data(Expectation.of(self.fitted_).drift_in(table))
        return table

    def _as_new(self, X: Any) -> Table:
        if not hasattr(self, "fitted_"):
            check_is_fitted(self)
        if are_records(X):
            return records_table(X, self.fitted_.encoder)
        if in_dask(X):
            require_order(X=X)
            X = X.compute()
        table = self._table(X)
        width = table.values.shape[1]
        if table.names is None and width != self.n_features_in_:
            raise InputError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return table

    def _to_score(self, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> list[Any]:
        """The predictions, y and the weights, which Dask must not compute one by one."""
        if offset is not None or not in_dask(X):
            require_order(y=y, sample_weight=sample_weight)
            return [self.predict(X, offset), y, sample_weight]
        from tikhon.streaming.cluster import predictions_beside

        check_is_fitted(self)
        return predictions_beside(self.fitted_, X, y, sample_weight)

    def _target(self, y: Any) -> Any:
        if y is None:
            raise InputError("Fitting requires y to be passed, but the target y is None.")
        y = unmasked(y)
        if y.dtype.kind == "c":
            raise InputError("Complex data not supported: y must be real.")
        if y.ndim == 2 and (self._classifies or not self.family_type.many_targets):
            if y.shape[1] > 1:
                raise InputError(
                    f"y should be a 1d array, but it has {y.shape[1]} columns. Fit each alone, or "
                    "use LinearRegressor, which takes many numeric targets."
                )
            return column_or_1d(y, warn=True)
        return y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.sparse = self.family_type.takes_sparse
        tags.target_tags.multi_output = self.family_type.many_targets and not self._classifies
        return tags


class Regression(RegressorMixin, Estimator):
    """An estimator of numbers."""

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        event: Any = None,
        entry: Any = None,
        strata: Any = None,
    ) -> float:
        """R^2 of the predictions. For quantiles it is that of the pinball loss, and with ``trials``
        that of the shares, weighted by those. For ``loss="cox"`` it is Harrell's concordance."""
        check_is_fitted(self)
        loss = self.fitted_.loss
        if trials is not None:
            loss.check_trials()
        if loss.censored:
            require_order(y=y, sample_weight=sample_weight, event=event, entry=entry, strata=strata)
        y = survival_target(y, event, entry, strata)
        if loss.censored or is_follow_up(y):
            loss.check_follow_up()
            return concordance(y, self._link(X, offset), sample_weight)
        if trials is not None:
            shares = Dataset(self._as_new(X), y, sample_weight, trials=trials).as_shares()
            y, sample_weight = shares.y, shares.weights
        predicted, y, weights = self._to_score(X, y, sample_weight, offset)
        if loss.takes_trials:
            loss.check(np.asarray(y))
        if levels := loss.levels:
            y, weights = numbers("y", y, len(predicted)), row_weights(weights, len(predicted))
            return Quantile(levels).skill(y, predicted, weights)
        return r2_score(y, predicted, sample_weight=weights)

    @available_if(lambda self: self._loss.censored)  # type: ignore[untyped-decorator]
    def predict_survival(
        self, X: Any, times: Any, strata: Any = None, offset: Any = None
    ) -> FloatArray:
        """Each row's chance of no event up to and including each time, shaped (rows, times).

        The row's columns are taken to hold from time 0. Past the last training event the curve is
        flat. A model that was fitted with ``strata`` or an ``offset`` needs them here.
        """
        require_order(strata=strata)
        link = self._link(X, offset)
        return self.fitted_.survival(link, times, strata)


class Classification(ClassifierMixin, Estimator):
    """An estimator of classes, with labels of any type."""

    _classifies = True

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of the rows whose class is predicted."""
        predicted, y, weights = self._to_score(X, y, sample_weight, offset)
        return accuracy_score(y, predicted, sample_weight=weights)

    def decision_function(self, X: Any, offset: Any = None) -> FloatArray:
        """The second class's log odds or margin; with more classes, a score for each."""
        return self._link(X, offset)

    @available_if(lambda self: self._loss.has_mean)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, offset: Any = None) -> FloatArray:
        """The probability of each class in ``classes_``."""
        link = self._link(X, offset)
        return self.fitted_.probabilities(link)

    def _target(self, y: Any) -> Any:
        y = super()._target(y)
        if y.dtype.kind == "f" and np.isfinite(y).all() and len(np.unique(y)) > 2:
            check_classification_targets(y)
        return y
