"""The table of model names, which drives the CLI, the model file and the contract tests."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from tikhon.contracts import Family
from tikhon.errors import InputError


@dataclass(frozen=True)
class Entry:
    """Where a family lives, the estimators that front it, and the arguments that a name implies."""

    home: str
    regressor: str
    classifier: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)

    def family(self, **arguments: Any) -> Family:
        module, _, name = self.home.rpartition(".")
        return getattr(import_module(f"tikhon.{module}"), name)(**self.arguments | arguments)


def _linear(penalty: str, **arguments: Any) -> Entry:
    return Entry(
        "families.linear.family.Linear",
        "LinearRegressor",
        "LinearClassifier",
        {"penalty": penalty} | arguments,
    )


def _series(basis: str, **arguments: Any) -> Entry:
    return Entry(
        "families.series.family.Series", "SeriesRegressor", None, {"basis": basis} | arguments
    )


MODELS = {
    "auto": Entry("auto.family.Automatic", "Regressor", "Classifier"),
    "ridge": _linear("ridge"),
    "lasso": _linear("lasso"),
    "elastic-net": _linear("elastic-net"),
    "subset": Entry("families.subset.family.Subset", "SubsetRegressor"),
    "polynomial": _series("polynomial"),
    "trigonometric": _series("trigonometric"),
    "rbf": _series("rbf", alpha=None),
    "spline": Entry("families.spline.family.Spline", "SplineRegressor"),
    "local": Entry("families.local.family.Local", "LocalRegressor"),
    "kernel": Entry("families.kernel.family.KernelMachine", "KernelRegressor", "KernelClassifier"),
    "additive": Entry(
        "families.additive.family.Additive", "AdditiveRegressor", "AdditiveClassifier"
    ),
    "trees": Entry("auto.family.Automatic", "Regressor", "Classifier", {"models": ("trees",)}),
    "network": Entry("families.network.family.Network", "NetworkRegressor", "NetworkClassifier"),
    "projection-pursuit": Entry(
        "families.pursuit.family.ProjectionPursuit", "ProjectionPursuitRegressor"
    ),
}

COMMAND_MODELS = {"auto": MODELS["auto"], "linear": _linear("ridge", alpha=0.0)} | MODELS
"""What ``--model`` takes. "linear" is the unpenalized fit, which has nothing to choose."""

KEEPING_ROWS = ("kernel", "spline", "local", "rbf")
"""The models that predict from their training rows, and so save them."""

ESTIMATORS = {name for e in MODELS.values() for name in (e.regressor, e.classifier) if name}


def entry_of(family: Family) -> Entry:
    home = f"{type(family).__module__}.{type(family).__name__}"
    for entry in MODELS.values():
        if home == f"tikhon.{entry.home}":
            return entry
    raise InputError(f"A model file can't hold the family {home}. Save it with joblib.dump.")
