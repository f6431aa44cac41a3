"""The models, what is measured of each in a situation, and the limits that it must keep."""

import time
import warnings
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy.special import xlogy

import tikhon as tk

from .dated import DATED
from .situations import CURVES, RISING, SITUATIONS, TRIALS, draw
from .survival import COHORTS, measure_survival

LEVEL, BAND_LEVEL = 0.9, 0.95
EVERY_SITUATION = SITUATIONS | DATED | COHORTS
CENTILES = tk.losses.Quantile([(1 - LEVEL) / 2, (1 + LEVEL) / 2])
ORACLE_REPLICATES = 200
LINKS = {"squared": "identity", "poisson": "log", "gamma": "log", "logistic": "logit"}
FURTHER_LINKS = {
    "binomial": "logit",
    "negative-binomial": "log",
    "tweedie": "log",
    "huber": "identity",
}
LINKS |= FURTHER_LINKS


@dataclass(frozen=True)
class Model:
    estimator: str
    arguments: dict = field(default_factory=dict)
    straight: bool = False
    one_column: bool = False
    bands: bool = False
    curves_only: bool = False
    """A variant of a smoother, which is tried on the plain curves alone."""
    centiles: bool = False
    """Whether it fits the ends of the interval as quantiles, where others fit squared loss."""

    @property
    def loss(self):
        classifies = self.estimator.endswith("Classifier")
        return self.arguments.get("loss", "logistic" if classifies else "squared")

    def make(self):
        own = {"loss": CENTILES} if self.centiles else {}
        return getattr(tk, self.estimator)(**self.arguments, **own)


def _variant(estimator, **arguments):
    return Model(estimator, arguments, one_column=True, bands=True, curves_only=True)


def _monotone(estimator, **arguments):
    return Model(estimator, arguments | {"monotone": {0: 1}}, bands=True, curves_only=True)


MODELS = {
    "automatic": Model("Regressor"),
    "ridge": Model("LinearRegressor", straight=True, bands=True),
    "lasso": Model("LinearRegressor", {"penalty": "lasso"}, straight=True),
    "bounded": Model("LinearRegressor", {"bounds": (0, None)}, straight=True),
    "subset": Model("SubsetRegressor", straight=True),
    "series": Model("SeriesRegressor", one_column=True, bands=True),
    "spline": Model("SplineRegressor", one_column=True, bands=True),
    "kernel": Model("KernelRegressor", bands=True),
    "local": Model("LocalRegressor", bands=True),
    "additive": Model("AdditiveRegressor", bands=True),
    "network": Model("NetworkRegressor"),
    "pursuit": Model("ProjectionPursuitRegressor"),
    "linear-poisson": Model("LinearRegressor", {"loss": "poisson"}, straight=True, bands=True),
    "linear-gamma": Model("LinearRegressor", {"loss": "gamma"}, straight=True, bands=True),
    "additive-poisson": Model("AdditiveRegressor", {"loss": "poisson"}, bands=True),
    "additive-gamma": Model("AdditiveRegressor", {"loss": "gamma"}, bands=True),
    "linear-quantile": Model("LinearRegressor", straight=True, centiles=True),
    "additive-quantile": Model("AdditiveRegressor", centiles=True),
    **{
        f"linear-{loss}": Model("LinearRegressor", {"loss": loss}, straight=True, bands=True)
        for loss in FURTHER_LINKS
    },
    **{
        f"additive-{loss}": Model("AdditiveRegressor", {"loss": loss}, bands=True)
        for loss in FURTHER_LINKS
    },
    "linear-cox": Model("LinearRegressor", {"loss": "cox"}, bands=True),
    "lasso-cox": Model("LinearRegressor", {"loss": "cox", "penalty": "lasso"}),
    "additive-cox": Model("AdditiveRegressor", {"loss": "cox"}, bands=True),
    "automatic-class": Model("Classifier"),
    "linear-class": Model("LinearClassifier", straight=True, bands=True),
    "kernel-class": Model("KernelClassifier", bands=True),
    "additive-class": Model("AdditiveClassifier", bands=True),
    "network-class": Model("NetworkClassifier"),
    "spline-gcv": _variant("SplineRegressor", risk="gcv"),
    "spline-order3": _variant("SplineRegressor", order=3),
    "spline-adaptive": _variant("SplineRegressor", adaptive=True),
    "spline-monotone": _variant("SplineRegressor", monotone=1),
    "monotone": _monotone("AdditiveRegressor"),
    "monotone-poisson": _monotone("AdditiveRegressor", loss="poisson"),
    "monotone-class": _monotone("AdditiveClassifier"),
    "local-constant": _variant("LocalRegressor", degree=0),
    "local-box": _variant("LocalRegressor", window="box"),
    "local-neighbors": _variant("LocalRegressor", window="tricube", neighbors=True),
}


@dataclass(frozen=True)
class Limits:
    least_coverage: float = 0.85
    most_coverage: float = 0.96
    part_coverage: float = 0.80
    risk_ratio: float = 0.6
    worst_seed: float = 3.0
    band_coverage: float = 0.90


@dataclass(frozen=True)
class Cell:
    """One model in one situation, over all seeds. A figure that does not apply is None."""

    situation: str
    model: str
    seconds: float
    errors: tuple = ()
    refusals: int = 0
    coverage: float | None = None
    oracle_coverage: float | None = None
    """That of the true quantiles, which is above the level where the target has ties."""
    parts: dict = field(default_factory=dict)
    width: float | None = None
    """Mean width over that of the true quantiles."""
    risk_ratio: float | None = None
    worst_seed: float | None = None
    bands: dict = field(default_factory=dict)

    @property
    def judged(self):
        return self.situation not in SITUATIONS or SITUATIONS[self.situation].judged

    def failures(self, limits=None):
        """The reasons why the cell fails, if it does. A figure that is NaN fails."""
        limits, reasons = limits or Limits(), []
        if self.errors:
            reasons.append(f"{len(self.errors)} raised, first {self.errors[0]}")
        if not self.judged:
            return reasons
        if self.coverage is not None and not self.coverage >= limits.least_coverage:
            reasons.append("covers too little")
        if self.coverage is not None and self.coverage > limits.most_coverage:
            reasons.append(f"covers too much (oracle {self.oracle_coverage:.1%})")
        if self.parts and not (worst := _lowest(self.parts))[1] >= limits.part_coverage:
            reasons.append(f"part: {worst[0]}")
        if self.risk_ratio is not None and not self.risk_ratio >= limits.risk_ratio:
            reasons.append("risk too low")
        if self.worst_seed is not None and not self.worst_seed < limits.worst_seed:
            reasons.append("wild seed")
        if self.bands and not (worst := _lowest(self.bands))[1] >= limits.band_coverage:
            reasons.append(f"band: {worst[0]}")
        return reasons

    def __str__(self):
        figures = [
            (self.coverage, ".1%"),
            (_lowest(self.parts)[1], ".1%"),
            (self.width, ".3g"),
            (self.risk_ratio, ".2g"),
            (self.worst_seed, ".2g"),
            (_lowest(self.bands)[1], ".1%"),
            (self.seconds, ".1f"),
        ]
        shown = ["-" if value is None else format(value, spec) for value, spec in figures]
        notes = [f"refused {self.refusals}"] if self.refusals else []
        if not self.judged:
            notes.append("not judged")
        if reasons := self.failures():
            notes.append("FAIL " + "; ".join(reasons))
        return _line(self.situation, self.model, shown, ", ".join(notes))


def _line(situation, model, figures, notes=""):
    return f"{situation:21}{model:27}{' '.join(f'{one:>7}' for one in figures)}  {notes}".rstrip()


HEADING = _line("situation", "model", ["covers", "part", "width", "risk", "worst", "band", "s"])


def _lowest(shares):
    return min(shares.items(), key=lambda item: item[1], default=(None, None))


def grid(situations=EVERY_SITUATION, models=MODELS):
    """The pairs of names in which the situation has a target that suits the model."""
    return [
        (situation, model)
        for situation in situations
        for model in models
        if _suits(situation, model)
    ]


def _suits(situation, model):
    if situation not in SITUATIONS:
        return model in EVERY_SITUATION[situation].models
    if ("monotone" in MODELS[model].arguments) != (situation in RISING):
        return False
    if MODELS[model].curves_only and situation not in CURVES | RISING:
        return False
    # Weights say which population a quantile is of, and a new row's own can't narrow it.
    if MODELS[model].centiles and SITUATIONS[situation].weighted_future:
        return False
    return MODELS[model].loss in SITUATIONS[situation].targets


def score(situation, model, seeds):
    """The cell, over seeds 0 to ``seeds - 1``. A seed that raises keeps what it had measured."""
    start, errors, refusals = time.process_time(), [], 0
    figures, parts, bands = defaultdict(list), defaultdict(list), defaultdict(list)
    tallies = {"figure": figures, "part": parts, "band": bands}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for seed in range(seeds):
            try:
                measure = _measure_later if situation in DATED else _measure
                measure = measure_survival if situation in COHORTS else measure
                for kind, name, value in measure(EVERY_SITUATION[situation], MODELS[model], seed):
                    tallies[kind][name].append(value)
            except Exception as error:
                if isinstance(error, tk.InputError) and EVERY_SITUATION[situation].may_refuse:
                    refusals += 1
                else:
                    text = " ".join(str(error).split())[:90]
                    errors.append(f"{type(error).__name__} at seed {seed}: {text}")
        means = _means(figures)
        return Cell(
            situation,
            model,
            seconds=time.process_time() - start,
            errors=tuple(errors),
            refusals=refusals,
            coverage=means.get("coverage"),
            oracle_coverage=means.get("oracle coverage"),
            parts=_means(parts),
            width=means["width"] / means["oracle width"] if "width" in means else None,
            risk_ratio=means["claimed"] / means["true"] if "true" in means else None,
            worst_seed=max(figures["over baseline"], default=None),
            bands=_means(bands),
        )


def _means(tally):
    return {name: np.mean(values) for name, values in tally.items()}


def deviance(loss, y, mean):
    """Each row's loss, on the scale of ``risk_``. A fitted loss knows what it has learned."""
    if isinstance(loss, tk.losses.Loss):
        return loss.risk_of_predictions(y, mean + np.zeros_like(y))
    if loss == "squared":
        return (y - mean) ** 2
    if loss == "poisson":
        return 2 * (xlogy(y, y) - xlogy(y, mean) - y + mean)
    if loss == "gamma":
        return 2 * (y / mean - 1 - np.log(y / mean))
    return -2 * np.log(np.maximum(np.where(y == 1, mean, 1 - mean), 1e-5))


def _measure(situation, model, seed):
    """Yield ``(kind, name, value)`` for one seed."""
    sample = draw(situation, model.loss, seed, one_column=model.one_column, straight=model.straight)
    classifies = model.loss == "logistic"
    y = sample.train.y.astype(int) if classifies else sample.train.y
    tried = {"trials": TRIALS} if model.loss == "binomial" else {}
    y = np.round(y * TRIALS) if tried else y
    fitted = model.make().fit(sample.frame(sample.train), y, **sample.fit_arguments(), **tried)
    X = sample.fresh_frame()
    predicted = fitted.predict_proba(X)[:, 1] if classifies else fitted.predict(X)
    if model.centiles:
        yield from _pinball_risks(sample, fitted.risk_, predicted)
        yield from _intervals(sample, predicted.mean(axis=1), *fitted.predict_interval(X, LEVEL))
        return
    judge = fitted.fitted_.loss if model.loss in FURTHER_LINKS else model.loss
    yield from _risks(sample, judge, fitted.risk_, predicted)
    within_reach = sample.target.link == LINKS[model.loss] and not (
        model.straight and situation.curved
    )
    if model.bands and situation.bands and within_reach:
        band = fitted.predict_interval(X, BAND_LEVEL, kind="confidence")
        yield "band", "the mean", _inside(sample.true_mean(), *band).mean()
        if situation.effect_bands and hasattr(fitted, "partial_effects"):
            yield from _effect_bands(sample, fitted.partial_effects())
    if not classifies:
        told = {"sample_weight": sample.fresh.weights} if situation.weighted_future else {}
        yield from _intervals(
            sample, predicted, *fitted.predict_interval(X, LEVEL, **told, **tried)
        )


def _measure_later(situation, model, seed):
    """One forecast's errors go together, so a seed is several tables."""
    for table in range(situation.tables):
        X, y, past = situation.draw([seed, table])
        fitted = model.make().fit(X[past], y[past], time=X.date[past] if situation.timed else None)
        predicted = fitted.predict(X[~past])
        losses = (
            CENTILES.risk(y[~past], predicted) if model.centiles else (y[~past] - predicted) ** 2
        )
        inside = _inside(y[~past], *fitted.predict_interval(X[~past], LEVEL))
        yield "figure", "claimed", getattr(fitted, "forward_risk_", fitted.risk_)
        yield "figure", "true", np.mean(losses)
        yield "figure", "coverage", inside.mean()
        yield "figure", "oracle coverage", LEVEL
        for place, third in zip(
            ("first", "middle", "last"), np.array_split(inside, 3), strict=True
        ):
            yield "part", f"{place} third of the future", third.mean()


def _inside(values, lower, upper):
    return (lower <= values) & (values <= upper)


def _risks(sample, loss, claimed, predicted):
    """``risk_`` speaks of rows like the training rows, but a fit can be wild on any."""
    train, fresh, importance = sample.train, sample.fresh, sample.situation.importance
    weights = importance(fresh) if importance else fresh.weights
    losses, usual = deviance(loss, fresh.y, predicted), ~sample.novel()
    baseline = deviance(loss, fresh.y, np.average(train.y, weights=train.weights * train.counts))
    yield "figure", "claimed", claimed
    yield "figure", "true", np.average(losses[usual], weights=weights[usual])
    yield "figure", "over baseline", (weights @ losses) / (weights @ baseline)


def _pinball_risks(sample, claimed, predicted):
    fresh, usual = sample.fresh, ~sample.novel()
    flat = np.quantile(sample.train.y, CENTILES.levels)
    losses, baseline = (CENTILES.risk(fresh.y, ends) for ends in (predicted, flat))
    yield "figure", "claimed", claimed
    yield "figure", "true", np.average(losses[usual], weights=fresh.weights[usual])
    yield "figure", "over baseline", (fresh.weights @ losses) / (fresh.weights @ baseline)


def _intervals(sample, predicted, lower, upper):
    fresh, situation = sample.fresh, sample.situation
    replicates = sample.replicates(ORACLE_REPLICATES, np.random.default_rng(0))
    tail = (1 - LEVEL) / 2
    oracle = np.quantile(replicates, [tail, 1 - tail], axis=0, method="weibull")
    inside = _inside(fresh.y, lower, upper)
    yield "figure", "coverage", inside.mean()
    yield "figure", "oracle coverage", _inside(fresh.y, *oracle).mean()
    yield "figure", "width", np.mean(upper - lower)
    yield "figure", "oracle width", np.mean(oracle[1] - oracle[0])
    for label, values in ("prediction", predicted), ("column", fresh.x[:, situation.watched]):
        thirds = np.array_split(np.argsort(values, kind="stable"), 3)
        for place, third in zip(("low", "middle", "high"), thirds, strict=True):
            yield "part", f"{place} third of the {label}", inside[third].mean()
    own = {name: select(fresh) for name, select in situation.parts.items()}
    for name, rows in (own | {"novel rows": sample.novel()}).items():
        if rows.any():
            yield "part", name, inside[rows].mean()


def _effect_bands(sample, shown):
    """Each column's effect is centred on the training rows. Those past the last are zero."""
    for j, column in enumerate(sample.train.x.T):
        effect = sample.effects[j] if j < len(sample.effects) else np.zeros_like
        table = shown[f"x{j}"]
        truth = sample.target.scale * (effect(table["x"]) - effect(column).mean())
        covered = np.abs(table["effect"] - truth) <= 1.96 * table["se"]
        yield "band", f"the effect of x{j}", covered.mean()
