"""Release 0.1's model files (format 1) and pickles. Only this module knows that release's names.

It restates them as format 2's first tags and fields, so later changes need no edit here.
"""

import sys
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from tikhon.inference.permutation import IMPORTANCE_TABLE
from tikhon.io import tags
from tikhon.plain import Columns, former_classes

TAGS = {
    "bases.basis.Function": "function-basis",
    "bases.polynomial.Chebyshev": "chebyshev-basis",
    "bases.polynomial.Monomials": "monomials-basis",
    "bases.polynomial.Polynomial": "polynomial-basis",
    "bases.products.Products": "products-basis",
    "bases.radial.Bumps": "bumps-basis",
    "bases.radial.Radial": "radial-basis",
    "bases.trigonometric.Trigonometric": "trigonometric-basis",
    "bases.trigonometric.Waves": "waves-basis",
    "contracts.knobs.Curve": "curve",
    "contracts.model.Choice": "choice",
    "data.cells.Reading": "reading",
    "data.encoding.Encoder": "encoder",
    "data.layout.Category": "category",
    "data.layout.Layout": "layout",
    "kernels.Filter": "filter-kernel",
    "kernels.Gaussian": "gaussian-kernel",
    "kernels.Laplace": "laplace-kernel",
    "kernels.Matern": "matern-kernel",
    "kernels.Tabulated": "tabulated-kernel",
    "kernels.ThinPlate": "thin-plate-kernel",
    "losses.Gamma": "gamma-loss",
    "losses.Hinge": "hinge-loss",
    "losses.Logistic": "logistic-loss",
    "losses.Multinomial": "multinomial-loss",
    "losses.Poisson": "poisson-loss",
    "losses.Squared": "squared-loss",
    "models.additive.AdditiveModel": "additive-model",
    "models.additive.Effect": "additive-effect",
    "models.additive.Groups": "random-intercept",
    "models.blend.Averaged": "averaged",
    "models.blend.Blend": "blend",
    "models.blend.Member": "blend-member",
    "models.blend.Scale": "averaged-scale",
    "models.design.Design": "design",
    "models.design.Expansion": "basis-design",
    "models.fitted.Fitted": "fitted",
    "models.inputs.Inputs": "member-inputs",
    "models.kernel.Band": "low-rank-band",
    "models.kernel.ExactBand": "exact-band",
    "models.kernel.Expansion": "kernel-expansion",
    "models.kernel.KernelModel": "kernel-model",
    "models.linear.LinearModel": "linear-model",
    "models.linear.Uncertainty": "linear-uncertainty",
    "models.local.LocalModel": "local-model",
    "models.local.Placement": "local-placement",
    "models.metric.Metric": "kernel-metric",
    "models.missing.WithMissing": "with-missing",
    "models.network.NetworkModel": "network-model",
    "models.patches.Cut": "patch-cut",
    "models.patches.Patch": "patch",
    "models.patches.Patches": "patches",
    "models.pursuit.PursuitModel": "pursuit-model",
    "models.series.SeriesModel": "series-model",
    "models.spline.SplineModel": "spline-model",
    "models.spread.Spread": "residual-quantiles",
    "models.subset.SubsetModel": "subset-model",
    "models.support.Subspace": "subspace",
    "models.support.Support": "support",
    "models.terms.Levels": "levels-term",
    "models.terms.Line": "line-term",
    "models.terms.Smooth": "smooth-term",
    "models.terms.Splines": "b-splines",
    "models.terms.Surface": "surface-term",
    "penalties.Bridge": "bridge-penalty",
    "penalties.ElasticNet": "elastic-net-penalty",
    "penalties.Ridge": "ridge-penalty",
    "penalties.WeightElimination": "weight-elimination-penalty",
    "risk.criteria.Criterion": "criterion",
    "risk.hashed.HashedFolds": "hashed-folds",
    "risk.splits.HoldOut": "hold-out",
    "risk.splits.KFold": "k-fold",
    "risk.splits.LeavePOut": "leave-p-out",
    "storage.Unsaved": "unsaved",
}

# By tag: each field's new name, or None for one that is gone.
RENAMED: dict[str, dict[str, str | None]] = {
    "additive-effect": {
        "own": "own_variance",
        "shares": "basis_means",
        "unseen": "unseen_variance",
    },
    "blend": {"doubt": "pseudo_share"},
    "choice": {"details": "attributes"},
    "fitted": {"spread": "calibration"},
    "gamma-loss": {"classes": None},
    "kernel-metric": {"sharpness": "inverse_length_scale"},
    "local-model": {"shares": "neighbors"},
    "network-model": {"spread": "input_sd"},
    "poisson-loss": {"classes": None},
    "pursuit-model": {"spread": "input_sd"},
    "random-intercept": {"spread": "sd"},
    "residual-quantiles": {"spare": "residual_dof"},
    "squared-loss": {"classes": None},
}

# Each family, and what its estimators' names have before "Regressor" or "Classifier".
FAMILIES = {
    "auto.family.Automatic": "",
    "families.additive.family.Additive": "Additive",
    "families.kernel.family.Kernel": "Kernel",
    "families.linear.family.Linear": "Linear",
    "families.local.Local": "Local",
    "families.network.Network": "Network",
    "families.pursuit.family.ProjectionPursuit": "ProjectionPursuit",
    "families.series.family.Series": "Series",
    "families.spline.family.Spline": "Spline",
    "families.subset.Subset": "Subset",
}

# A model that has been used holds these in its caches, and so does its pickle.
_CACHED = (
    "data.encoding.Spellings",
    "models.spread._Residuals",
    "models.spread._Size",
    "solvers.local.clouds.Plane",
    "solvers.local.clouds.Row",
    "solvers.local.clouds.Scatter",
    "solvers.local.gauss_grid.Bands",
)


def upgraded_header(header: dict[str, Any]) -> dict[str, Any]:
    """The sections of format 2, still encoded, except that ``fitted`` holds two of them."""
    recipe = header["recipe"]["fields"]
    family = recipe["family"]
    name = FAMILIES[family["class"]] + ("Classifier" if recipe["classify"] else "Regressor")
    arguments = _arguments(family["fields"], recipe)
    return header | {"estimator": name, "arguments": {"dict": list(arguments.items())}}


def _arguments(family: dict[str, Any], recipe: dict[str, Any]) -> dict[str, Any]:
    return family | {"risk": recipe["risk"], "rule": recipe["rule"], "random_state": recipe["seed"]}


class Migration:
    """Builds one fitted model, innermost objects first."""

    def __init__(self) -> None:
        # By the object that held it: what now belongs to an object further out.
        self._moved: dict[Any, dict[str, Any]] = {}

    def build(self, name: str, fields: dict[str, Any], pickled: bool = False) -> Any:
        if name not in TAGS:
            raise ValueError(f"{name} is not a part of a model")
        tag, moved = TAGS[name], {}
        renamed = RENAMED.get(tag, {})
        fields = {new: value for old, value in fields.items() if (new := renamed.get(old, old))}
        match tag:
            case "blend":
                moved = _blend_evidence(*map(fields.pop, ("leaderboard", "importance", "remarks")))
            case "subset-model":
                moved = _subset_evidence(fields.pop("by_size"))
            case "choice":
                moved = {"model": fields.pop("model"), "dof": fields["dof"]}
                evidence = self._moved.get(moved["model"], {})
                attributes = evidence.get("attributes", {}) | fields["attributes"]
                fields |= evidence | {"attributes": attributes}
            case "fitted":
                fields |= self._moved[fields["choice"]]
        if pickled:
            # Caches are dropped.
            fields = {key: fields[key] for key in fields.keys() & tags.field_names(tag)}
        built = tags.build(tag, fields)
        if moved:
            self._moved[built] = moved
        return built

    def unpickled(self, value: Any) -> Any:
        """A value from a pickle, with each of tikhon's objects in it built afresh."""
        kind = type(value)
        if kind in (list, tuple):
            return kind(map(self.unpickled, value))
        if kind is dict:
            return {key: self.unpickled(item) for key, item in value.items()}
        package, _, name = f"{kind.__module__}.{kind.__name__}".partition(".")
        if package == "tikhon" and name in TAGS:
            return self.build(name, self.unpickled(vars(value)), pickled=True)
        return value


def _blend_evidence(board: Columns, importance: Columns, notes: tuple[str, ...]) -> dict[str, Any]:
    shares = zip(board["model"], board["share"].tolist(), strict=True)
    by_column = dict(zip(*importance.values(), strict=True))
    return {
        "attributes": {"shares": {name: s for name, s in shares if s > 0}, "importance": by_column},
        "tables": {"Leaderboard": board, IMPORTANCE_TABLE: importance},
        "notes": notes,
        "importance": by_column,
    }


def _subset_evidence(by_size: Columns) -> dict[str, Any]:
    if not by_size:
        return {}
    proven, members = by_size["proven"], by_size["members"]
    note = (
        f"{np.sum(~proven)} of the {len(proven)} sizes are the best that were found, but are "
        "not proven to be the best there are."
    )
    subsets = dict(zip(by_size["size"].tolist(), members, strict=True))
    return {
        "attributes": {"proven": proven, "subsets": subsets},
        "tables": {"Subsets": by_size | {"members": [", ".join(names) for names in members]}},
        "notes": () if proven.all() else (note,),
    }


def upgraded_state(state: dict[str, Any]) -> dict[str, Any]:
    """A fitted estimator's pickled attributes, as this release would have pickled them."""
    recipe = vars(state["recipe_"])
    arguments = _arguments(vars(recipe["family"]), recipe)
    return Migration().unpickled(state | {"recipe_": arguments})


class _StandIn:
    """Takes whatever pickle pours into it, even a named tuple's items."""

    def __new__(cls, *_: Any) -> "_StandIn":
        return super().__new__(cls)


@cache
def stand_in(module: str, name: str) -> type:
    if f"{module}.{name}".removeprefix("tikhon.") not in (*TAGS, *FAMILIES, *_CACHED):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return type(name, (_StandIn,), {"__module__": module})


def revive_modules() -> None:
    """Let pickle import from the packages that are gone. It always asks for ``models`` first."""
    for name in (*TAGS, *_CACHED):
        if name.startswith(("models.", "solvers.")):
            module = f"tikhon.{name}".rpartition(".")[0]
            sys.modules[module] = ModuleType(module)
            vars(sys.modules[module])["__getattr__"] = former_classes(module)
