"""Penalized models that choose their own complexity, at about the cost of one fit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tikhon import bases as bases
    from tikhon import kernels as kernels
    from tikhon import losses as losses
    from tikhon import penalties as penalties
    from tikhon import risk as risk

# Names are imported on first use, so that the command line starts without scikit-learn or Numba.
_HOMES = {
    "Regressor": "estimators.auto",
    "Classifier": "estimators.auto",
    "LinearRegressor": "estimators.linear",
    "LinearClassifier": "estimators.linear",
    "SubsetRegressor": "estimators.subset",
    "SeriesRegressor": "estimators.series",
    "SplineRegressor": "estimators.spline",
    "KernelRegressor": "estimators.kernel",
    "KernelClassifier": "estimators.kernel",
    "LocalRegressor": "estimators.local",
    "AdditiveRegressor": "estimators.additive",
    "AdditiveClassifier": "estimators.additive",
    "NetworkRegressor": "estimators.network",
    "NetworkClassifier": "estimators.network",
    "ProjectionPursuitRegressor": "estimators.pursuit",
    "Tuned": "estimators.tuned",
    "save": "estimators.files",
    "load": "estimators.files",
    "assess": "studies.assessment",
    "bias_variance": "studies.decomposition",
    "learning_curve": "studies.rates",
    "approximation_rate": "studies.rates",
    "vc_dimension": "studies.capacity",
    "diagnose": "studies.dimensionality",
    "InputError": "errors",
    "DataWarning": "errors",
    "ConvergenceWarning": "errors",
}
_MODULES = ("bases", "kernels", "losses", "penalties", "risk")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"tikhon.{name}")
    if name in _HOMES:
        return getattr(import_module(f"tikhon.{_HOMES[name]}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("tikhon")
    raise AttributeError(f"module 'tikhon' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
