"""Saving and loading estimators."""

from collections.abc import Sequence
from dataclasses import fields, replace
from importlib import import_module
from os import PathLike
from typing import Any

from sklearn.utils.validation import check_is_fitted

from tikhon.catalog import MODELS, Entry
from tikhon.contracts import Family
from tikhon.errors import InputError
from tikhon.estimators.base import Estimator
from tikhon.fitting import Recipe
from tikhon.inference.fitted import Fitted
from tikhon.io import model_file
from tikhon.plain import Plain


def save(model: Estimator, path: str | PathLike[str]) -> None:
    """Write a fitted estimator to one file. An earlier file stays whole until this one is."""
    if isinstance(path, Estimator):
        raise InputError("The model comes first: tk.save(model, path).")
    if not isinstance(model, Estimator):
        raise InputError(
            f"tk.save takes tikhon's own models, and a {type(model).__name__} can hold foreign "
            "code. Save it with joblib.dump."
        )
    check_is_fitted(model)
    recipe = model.recipe_
    _entry(recipe.family)
    if not isinstance(recipe.risk, str | int | float | Plain):
        recipe = replace(recipe, risk=model_file.Unsaved(f"risk, a {type(recipe.risk).__name__}"))
    model_file.write(path, {"recipe": recipe, "fitted": model.fitted_})


def load(path: str | PathLike[str], parts: Sequence[Any] = ()) -> Any:
    """Read an estimator that ``save`` or ``tikhon fit`` wrote.

    Parameters
    ----------
    parts : sequence of classes or functions
        Your own kernels, bases or penalties that the model uses. The file only names them.
    """
    recipe, fitted = model_file.read(path, {"recipe": Recipe, "fitted": Fitted}, parts)
    family, entry = recipe.family, _entry(recipe.family)
    name = entry.classifier if recipe.classify else entry.regressor
    arguments = {field.name: getattr(family, field.name) for field in fields(family)}
    kind = getattr(import_module("tikhon"), str(name))
    model = kind(**arguments, risk=recipe.risk, rule=recipe.rule, random_state=recipe.seed)
    return model._adopt(recipe, fitted)


def _entry(family: Family) -> Entry:
    home = f"{type(family).__module__}.{type(family).__name__}"
    for entry in MODELS.values():
        if home == f"tikhon.{entry.home}":
            return entry
    raise InputError(f"A model file can't hold the family {home}. Save it with joblib.dump.")
