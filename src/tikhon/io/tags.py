"""The names by which files and pickles know tikhon's classes. They can name nothing else.

A tag is for ever. When its class moves or is renamed, only the right-hand side changes.
"""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from importlib import import_module
from inspect import signature
from typing import Any

HOMES = {
    # What every file holds.
    "predictor": "inference.predictor.Predictor",
    "fitted": "inference.fitted.Fitted",
    "choice": "contracts.model.Choice",
    "curve": "contracts.knobs.Curve",
    "encoder": "data.encoding.Encoder",
    "reading": "data.cells.Reading",
    "word-scores": "data.word_scores.WordScores",
    "vocabulary": "data.word_scores.Vocabulary",
    "layout": "data.layout.Layout",
    "category": "data.layout.Category",
    "residual-quantiles": "io.old_intervals.ResidualQuantiles",
    "calibration": "inference.calibration.Calibration",
    "calibrated-target": "inference.calibration.Target",
    "spread": "inference.spread.Spread",
    "share-spread": "inference.shares.ShareSpread",
    "scale-term": "inference.scale.ScaleTerm",
    "uneven-noise": "inference.uneven_noise.UnevenNoise",
    "cover": "inference.cover.Cover",
    "forward-check": "contracts.model.ForwardCheck",
    "forecast": "inference.forecast.Forecast",
    "widening": "inference.widening.Widening",
    "zone": "data.zones.Zone",
    "periods": "data.calendar.Periods",
    "forecaster": "forecasting.model.Forecaster",
    "forecast-outlook": "forecasting.model.Outlook",
    "forecast-track": "forecasting.model.Track",
    "forecast-exponential": "forecasting.model.Exponential",
    "later-quantiles": "inference.later_quantiles.LaterQuantiles",
    "stopped-model": "forecasting.model.Stopped",
    "baseline-hazard": "inference.hazard.BaselineHazard",
    "unshrunk-inference": "inference.estimates.Inference",
    "estimate": "inference.estimates.Estimate",
    "scaled-covariance": "inference.estimates.Covariance",
    "linear-regressors": "families.linear.regressors.LinearRegressors",
    "additive-regressors": "families.additive.regressors.AdditiveRegressors",
    "support": "inference.support.Support",
    "subspace": "inference.support.Subspace",
    "synthetic-rows": "inference.synthetic.SyntheticRows",
    "unsaved": "io.codec.Unsaved",
    # Parts.
    "squared-loss": "losses.squared.Squared",
    "poisson-loss": "losses.poisson.Poisson",
    "binomial-loss": "losses.binomial.Binomial",
    "negative-binomial-loss": "losses.negative_binomial.NegativeBinomial",
    "tweedie-loss": "losses.tweedie.Tweedie",
    "huber-loss": "losses.huber.Huber",
    "gamma-loss": "losses.gamma.Gamma",
    "quantile-loss": "losses.quantile.Quantile",
    "cox-loss": "losses.cox.Cox",
    "logistic-loss": "losses.classes.Logistic",
    "multinomial-loss": "losses.classes.Multinomial",
    "hinge-loss": "losses.classes.Hinge",
    "identity-link": "losses.links.Identity",
    "log-hazard-link": "losses.cox.LogHazard",
    "log-link": "losses.links.Log",
    "logit-link": "losses.links.Logit",
    "softmax-link": "losses.links.Softmax",
    "ridge-penalty": "penalties.Ridge",
    "elastic-net-penalty": "penalties.ElasticNet",
    "bridge-penalty": "penalties.Bridge",
    "weight-elimination-penalty": "penalties.WeightElimination",
    "gaussian-kernel": "kernels.Gaussian",
    "laplace-kernel": "kernels.Laplace",
    "matern-kernel": "kernels.Matern",
    "thin-plate-kernel": "kernels.ThinPlate",
    "tabulated-kernel": "kernels.Tabulated",
    "filter-kernel": "kernels.Filter",
    "function-basis": "bases.basis.Function",
    "products-basis": "bases.products.Products",
    "polynomial-basis": "bases.polynomial.Polynomial",
    "monomials-basis": "bases.polynomial.Monomials",
    "chebyshev-basis": "bases.polynomial.Chebyshev",
    "radial-basis": "bases.radial.Radial",
    "bumps-basis": "bases.radial.Bumps",
    "trigonometric-basis": "bases.trigonometric.Trigonometric",
    "waves-basis": "bases.trigonometric.Waves",
    "b-splines": "bases.bsplines.Splines",
    "design": "bases.design.Design",
    "basis-design": "bases.design.BasisDesign",
    "criterion": "risk.criteria.Criterion",
    "k-fold": "risk.splits.KFold",
    "hold-out": "risk.splits.HoldOut",
    "leave-p-out": "risk.splits.LeavePOut",
    "hashed-folds": "risk.hashed.HashedFolds",
    # Models.
    "linear-model": "families.linear.model.LinearModel",
    "linear-quantiles": "families.linear.quantile_model.LinearQuantiles",
    "linear-level-posterior": "families.linear.level_uncertainty.LevelPosterior",
    "linear-level-uncertainty": "families.linear.level_uncertainty.LevelUncertainty",
    "linear-uncertainty": "families.linear.model.Uncertainty",
    "cox-model": "families.linear.cox_model.CoxModel",
    "subset-model": "families.subset.model.SubsetModel",
    "series-model": "families.series.model.SeriesModel",
    "monotone-spline": "families.spline.monotone_model.MonotoneSpline",
    "spline-model": "families.spline.model.SplineModel",
    "with-missing": "families.shared.missing.WithMissing",
    "local-model": "families.local.model.LocalModel",
    "local-placement": "families.local.model.Placement",
    "kernel-model": "families.kernel.model.KernelModel",
    "kernel-expansion": "families.kernel.model.KernelExpansion",
    "kernel-metric": "families.kernel.metric.Metric",
    "low-rank-band": "families.kernel.model.Band",
    "exact-band": "families.kernel.model.ExactBand",
    "patches": "families.kernel.model.Patches",
    "patch": "families.kernel.model.Patch",
    "patch-cut": "families.kernel.model.Cut",
    "additive-model": "families.additive.model.AdditiveModel",
    "additive-quantiles": "families.additive.quantile_model.AdditiveQuantiles",
    "additive-effect": "families.additive.model.Effect",
    "random-intercept": "families.additive.model.RandomIntercept",
    "line-term": "families.additive.terms.Line",
    "smooth-term": "families.additive.terms.Smooth",
    "season-term": "families.additive.terms.Season",
    "growth-term": "families.additive.terms.Growth",
    "by-level-term": "families.additive.terms.ByLevel",
    "surface-term": "families.additive.terms.Surface",
    "levels-term": "families.additive.terms.Levels",
    "network-model": "families.network.model.NetworkModel",
    "pursuit-model": "families.pursuit.model.PursuitModel",
    "boosted-trees": "families.trees.model.BoostedTrees",
    "trees": "families.trees.model.Trees",
    "tree-feature": "families.trees.model.Feature",
    "blend": "auto.model.Blend",
    "blend-member": "auto.model.Member",
    "member-inputs": "auto.transform.Inputs",
    "averaged": "auto.model.Averaged",
    "averaged-scale": "auto.model.Scale",
}


def _covariance(matrix: Any, residual_dof: Any, blind: Any) -> Any:
    return _maker("scaled-covariance")(matrix, residual_dof, blind)


def _inference(
    dispersion: Any,
    obstacle: str,
    regressors: Any,
    estimates: Any,
    doubt: str,
    units: str,
    tests: Any,
    notes: Any,
    random_column: Any,
    intercept: bool,
    unpenalized: bool,
) -> Any:
    fields = dispersion, obstacle, regressors, estimates, doubt, units, tests, notes, random_column
    return _maker("unshrunk-inference")(*fields, intercept, unpenalized)


RETIRED: dict[str, Callable[..., Any]] = {"covariance": _covariance, "inference": _inference}
"""Tags that are read but no longer written: each takes the old fields and makes the successor."""

_TAGS = {f"tikhon.{home}": tag for tag, home in HOMES.items()}


class UnknownName(ValueError):
    """A tag, field, estimator or argument that this release does not have."""


def require_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UnknownName(f"this release does not know the {kind} {name!r:.60}")


def tag_of(kind: type) -> str | None:
    """None for a user's class, even one that extends tikhon's."""
    return _TAGS.get(f"{kind.__module__}.{kind.__qualname__}")


def build(tag: str, fields: dict[str, Any]) -> Any:
    require_known(f"{tag} field", fields, field_names(tag))
    return _maker(tag)(**fields)


@cache
def field_names(tag: str) -> frozenset[str]:
    return frozenset(signature(_maker(tag)).parameters)


def _maker(tag: str) -> Callable[..., Any]:
    """A class is imported only when it is named, so that predicting starts fast."""
    if tag in RETIRED:
        return RETIRED[tag]
    require_known("tag", [tag], HOMES)
    module, _, name = HOMES[tag].rpartition(".")
    return getattr(import_module(f"tikhon.{module}"), name)
