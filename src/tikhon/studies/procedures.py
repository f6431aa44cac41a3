"""Recipes and scikit-learn estimators, as one kind of thing to fit to some rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from tikhon.data.groupings import read_groups, several_columns
from tikhon.data.partitions import require_order
from tikhon.data.survival import is_follow_up
from tikhon.data.table import Table, as_table
from tikhon.errors import InputError
from tikhon.fitting import Dataset, Recipe
from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import columns_in_use
from tikhon.losses import Loss, loss_named
from tikhon.plain import FloatArray, IntArray, is_sparse


class Forecast(NamedTuple):
    """Numbers, or a column of probabilities or margins for each of ``classes``."""

    values: FloatArray
    classes: Any = None


class Procedure(ABC):
    """Everything that is learned from rows, the choice of knobs included."""

    @abstractmethod
    def read(self, x: Any) -> Any:
        """A user's X in the form that the other methods take."""

    @abstractmethod
    def take(self, x: Any, rows: IntArray, train: IntArray | None = None) -> Any:
        """Some rows, for a model that is fitted to ``train`` (by default, to all)."""

    @abstractmethod
    def within(self, train: IntArray, rows: int) -> "Procedure":
        """The procedure for some of the rows, with any fixed inner splits renumbered."""

    @abstractmethod
    def fit(self, data: Dataset) -> Any: ...

    @abstractmethod
    def forecast(self, model: Any, x: Any, offset: Any, margins: bool) -> Forecast: ...

    @abstractmethod
    def selected(self, model: Any, x: Any) -> dict[str, bool] | None: ...

    def as_estimator(self, model: Any, estimator: Any) -> Any:
        """A fitted copy of the user's ``estimator``, from what ``fit`` returned."""
        return model


@dataclass(frozen=True, eq=False)
class RecipeProcedure(Procedure):
    recipe: Recipe

    def read(self, x: Any) -> Table:
        require_order(X=x)
        return as_table(x)

    def take(self, x: Table, rows: IntArray, train: IntArray | None = None) -> Table:
        return x.take(rows)

    def within(self, train: IntArray, rows: int) -> "RecipeProcedure":
        return RecipeProcedure(
            replace(self.recipe, risk=_renumbered(self.recipe.risk, train, rows))
        )

    def fit(self, data: Dataset) -> Fitted:
        return self.recipe.fit(data)

    def forecast(self, model: Fitted, x: Table, offset: Any, margins: bool) -> Forecast:
        link = model.link(x, offset)
        if model.classes is None:
            return Forecast(model.predictions(link))
        values = _columns(model.margins(link)) if margins else model.probabilities(link)
        return Forecast(values, model.classes)

    def as_estimator(self, model: Fitted, estimator: Any) -> Any:
        return copy(estimator)._adopt(self.recipe, model)

    def selected(self, model: Fitted, x: Table) -> dict[str, bool] | None:
        return columns_in_use(model, x)


@dataclass(frozen=True, eq=False)
class EstimatorProcedure(Procedure):
    estimator: Any

    def read(self, x: Any) -> Any:
        require_order(X=x)
        return x.tocsr() if is_sparse(x) else x

    def take(self, x: Any, rows: IntArray, train: IntArray | None = None) -> Any:
        # Despite its underscore, _safe_indexing is in scikit-learn's documented interface.
        from sklearn.utils import _safe_indexing, get_tags

        x = _safe_indexing(x, rows)
        # A precomputed kernel has a column for each training row.
        if train is not None and get_tags(self.estimator).input_tags.pairwise:
            return _safe_indexing(x, train, axis=1)
        return x

    def within(self, train: IntArray, rows: int) -> "EstimatorProcedure":
        from sklearn.base import clone

        inner = {
            key: _renumbered(v, train, rows) for key, v in _inner_splits(self.estimator).items()
        }
        return EstimatorProcedure(clone(self.estimator).set_params(**inner))

    def fit(self, data: Dataset) -> Any:
        from sklearn.base import clone

        given = {"sample_weight": data.weights, "offset": data.offset, "trials": data.trials}
        if data.counts is not None and _argument(self.estimator, "counts"):
            given["counts"] = data.counts
        elif data.counts is not None:
            given["sample_weight"] = np.multiply(
                data.counts, 1 if data.weights is None else data.weights
            )
        groups = data.groups
        if groups is not None and not hasattr(self.estimator, "family_type"):
            # Other estimators know only one column of groups.
            rows = len(data.y)
            groups = (
                read_groups(groups, rows, slice(None))[0] if several_columns(groups) else groups
            )
        given |= {"groups": groups, "time": data.time}
        y = data.y
        if is_follow_up(y):
            # What is left is scikit-survival's form.
            given |= {name: y[name] for name in y.dtype.names[2:]}
            y = y[["event", "duration"]]
        arguments = {}
        for name, values in given.items():
            if values is not None and (key := _argument(self.estimator, name)):
                arguments[key] = values
            elif values is not None and name not in ("groups", "time"):
                kind = type(self.estimator).__name__
                raise InputError(f"{kind} can't be fitted with {name}. Leave {name} out.")
        return clone(self.estimator).fit(data.table, y, **arguments)

    def forecast(self, model: Any, x: Any, offset: Any, margins: bool) -> Forecast:
        from sklearn.base import is_classifier

        given = {} if offset is None else {"offset": offset}
        if not is_classifier(model):
            return Forecast(np.asarray(model.predict(x, **given)))
        classes = np.asarray(model.classes_)
        if not margins:
            return Forecast(model.predict_proba(x, **given), classes)
        # Some classifiers' decision functions disagree with their predictions, which count.
        chosen = np.asarray(model.predict(x, **given))[:, None] == classes
        if hasattr(model, "decision_function"):
            scores = _columns(model.decision_function(x, **given))
            if scores.shape == chosen.shape and (scores.argmax(1) == chosen.argmax(1)).all():
                return Forecast(scores, classes)
        return Forecast(2.0 * chosen - 1, classes)

    def selected(self, model: Any, x: Any) -> dict[str, bool] | None:
        model = getattr(model, "best_estimator_", model)
        steps = [step for _, step in getattr(model, "steps", [(None, model)])]
        width = getattr(model, "n_features_in_", 0)
        names = [*getattr(model, "feature_names_in_", (f"x{j}" for j in range(width)))]
        left, known = np.array(names, dtype=object), False
        for step in (step for step in steps[:-1] if step not in (None, "passthrough")):
            try:
                left = step.get_feature_names_out(left)
            except (AttributeError, ValueError):
                # The step, or one inside it, does not say what becomes of each column.
                return None
            known |= hasattr(step, "get_support")
        if not set(left) <= set(names):
            return None
        used = _used_by(steps[-1], len(left))
        if used is None and not known:
            return None
        kept = set(left if used is None else left[used])
        return {str(name): name in kept for name in names}


def procedure_of(estimator: Any) -> Procedure:
    from sklearn.base import is_classifier, is_regressor

    built = hasattr(estimator, "get_params") and not isinstance(estimator, type)
    # Some ensembles have no predict until they are fitted.
    if not built or not (
        hasattr(estimator, "predict") or is_regressor(estimator) or is_classifier(estimator)
    ):
        raise InputError(
            f"{estimator!r} is not an estimator that predicts. Give one such as tk.Regressor()."
        )
    if hasattr(estimator, "family_type"):
        return RecipeProcedure(estimator.recipe())
    return EstimatorProcedure(estimator)


def innermost(estimator: Any) -> Any:
    """What predicts at the end of a pipeline, or inside a search."""
    if hasattr(estimator, "steps"):
        return innermost(estimator.steps[-1][1])
    searches = hasattr(estimator, "candidates") or hasattr(estimator, "refit")
    return (
        innermost(estimator.estimator)
        if searches and hasattr(estimator, "estimator")
        else estimator
    )


def own_loss(estimator: Any) -> str | Loss | None:
    """A tikhon estimator's, even at the end of a pipeline or inside a search."""
    inner = innermost(estimator)
    return getattr(inner, "loss", None) if hasattr(inner, "family_type") else None


def own_costs(estimator: Any) -> Any:
    """A tikhon classifier's, likewise."""
    inner = innermost(estimator)
    return inner.costs if hasattr(inner, "family_type") else None


def with_offset(fitted: Any, offset: Any) -> Any:
    """A copy of an estimator whose predictions have an offset, which a scorer could not pass on."""
    if offset is None:
        return fitted
    bound, inner = copy(fitted), innermost(fitted)
    for name in "predict", "predict_proba", "decision_function":
        if hasattr(inner, name) and "offset" in signature(getattr(inner, name)).parameters:
            method = getattr(fitted, name)
            setattr(bound, name, update_wrapper(partial(method, offset=offset), method))
    return bound


def numeric_loss(estimator: Any) -> Loss:
    """``own_loss`` of a regressor, and otherwise squared error."""
    from sklearn.base import is_regressor

    loss = own_loss(estimator)
    return loss_named(loss if loss and is_regressor(innermost(estimator)) else None, 0)


def _inner_splits(estimator: Any) -> dict[str, Any]:
    """The parameters, at any depth, that say how an estimator splits rows to tune itself."""
    parameters = estimator.get_params()
    found = {key: v for key, v in parameters.items() if key.split("__")[-1] in ("risk", "cv")}
    # A generator of splits could serve only one fold.
    lists = {key: list(value) for key, value in found.items() if isinstance(value, Iterator)}
    estimator.set_params(**lists)
    return found | lists


def _renumbered(splits: Any, train: IntArray, rows: int) -> Any:
    """Splits that were fixed on all rows, cut down to ``train``. Anything else stays as it is."""
    if hasattr(splits, "test_fold"):
        splits = splits.split()
    elif hasattr(splits, "split") or not isinstance(splits, Iterable):
        return splits
    position = np.full(rows, -1)
    position[train] = np.arange(len(train))
    try:
        pairs = [[position[np.asarray(part)] for part in pair] for pair in splits]
    except (IndexError, TypeError) as error:
        raise InputError(
            f"The estimator's own splits must be (train, test) pairs of the {rows:,} rows of X."
        ) from error
    pairs = [[part[part >= 0] for part in pair] for pair in pairs]
    return [tuple(pair) for pair in pairs if all(map(len, pair))]


def _argument(estimator: Any, name: str) -> str | None:
    """The keyword by which ``fit`` takes weights or the like, if it takes them."""
    from sklearn import get_config
    from sklearn.utils.metadata_routing import get_routing_for_object
    from sklearn.utils.validation import has_fit_parameter

    if has_fit_parameter(estimator, name):
        return name
    if get_config()["enable_metadata_routing"]:
        return name if get_routing_for_object(estimator).consumes("fit", [name]) else None
    if hasattr(estimator, "steps"):
        step, last = estimator.steps[-1]
        return (inner := _argument(last, name)) and f"{step}__{inner}"
    if name == "groups":
        splitter = get_routing_for_object(getattr(estimator, "cv", None))
        return name if splitter.consumes("split", [name]) else None
    # Searches, ensembles and other wrappers pass further arguments on.
    inside = [getattr(estimator, "estimator", getattr(estimator, "regressor", None))]
    inside += [member for _, member in getattr(estimator, "estimators", ()) if member != "drop"]
    keys = {_argument(member, name) for member in inside if member is not None}
    return keys.pop() if len(keys) == 1 else None


def _used_by(model: Any, width: int) -> Any:
    """Which of its columns a fitted estimator uses, if it says."""
    if hasattr(model, "get_support"):
        return model.get_support()
    for attribute in ("coef_", "feature_importances_"):
        values = getattr(model, attribute, None)
        if isinstance(values, np.ndarray) and values.shape[-1:] == (width,):
            return (values.reshape(-1, width) != 0).any(axis=0)
    return None


def _columns(margins: FloatArray) -> FloatArray:
    return np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
