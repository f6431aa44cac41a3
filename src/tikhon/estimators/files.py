"""Saving and loading estimators."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any

from sklearn.utils.validation import check_is_fitted

import tikhon
from tikhon.catalog import ESTIMATORS
from tikhon.errors import InputError
from tikhon.estimators.base import Estimator
from tikhon.io import model_file
from tikhon.io.tags import require_known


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
    model_file.write(path, model.recipe_, model.fitted_)


def load(path: str | PathLike[str], parts: Sequence[Any] = ()) -> Any:
    """Read an estimator that ``save`` or ``tikhon fit`` wrote.

    Parameters
    ----------
    parts : sequence of classes or functions
        Your own losses, kernels, bases, penalties or functions. The file only names them.
    """
    with model_file.opened(
        path, list(parts) if isinstance(parts, Iterable) else [parts]
    ) as sections:
        name, arguments = sections.estimator()
        require_known("estimator", [name], ESTIMATORS)
        kind = getattr(tikhon, name)
        require_known(f"{name} argument", arguments, kind().get_params())
        model = kind(**arguments)
        return model._adopt(model.recipe(), sections.fitted())
