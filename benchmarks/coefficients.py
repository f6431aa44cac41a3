"""How often default 95% intervals cover a coefficient, and how often a useless term is "found".

Each table has three 0/1 columns, whose effects are zero, one standard error and six; a useless
category; a useless number; and a confounder. "band" is for the partial effect of the weak column.
The exit status is 1 if an interval covers less than 92% or a test rejects more than 8%, by more
than two standard errors of the simulation.
"""

import argparse
import sys
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit, ndtr

import tikhon as tk

EFFECTS = {"zero": 0, "weak": 1, "strong": 6}
HEADINGS = [*EFFECTS, "band", "category", "smooth", "robust"]


@dataclass(frozen=True)
class Situation:
    loss: str = "squared"
    rows: int = 300
    error: float = 0.12
    """About the standard error of each effect."""
    groups: int = 0
    size_spread: float = 0.0
    """The standard deviation of the logarithms of the groups' sizes."""
    autocorrelation: float = 0.0
    overdispersion: float = 0.0
    weights: str = ""
    fanning: bool = False
    counted: bool = False
    sites: int = 0
    """The levels of a further category, which has no effect."""


SITUATIONS = {
    "plain": Situation(),
    "small": Situation(rows=50, error=0.3),
    "fanning": Situation(fanning=True, error=0.2),
    "few-groups": Situation(groups=10, error=0.4),
    "few-unequal-groups": Situation(groups=12, size_spread=1, error=0.4),
    "many-unequal-groups": Situation(rows=600, groups=80, size_spread=1, error=0.2),
    "time": Situation(autocorrelation=0.8, error=0.25),
    "faint-time": Situation(rows=120, autocorrelation=0.3, error=0.25),
    "relative-weights": Situation(weights="relative"),
    "precision-weights": Situation(weights="precision"),
    "lognormal-weights": Situation(weights="lognormal", error=0.25),
    "counts": Situation("logistic", rows=600, error=0.2, counted=True),
    "logistic": Situation("logistic", rows=600, error=0.2),
    "logistic-sites": Situation("logistic", rows=600, error=0.22, sites=70),
    "logistic-groups": Situation("logistic", rows=600, groups=40, size_spread=0.7, error=0.25),
    "poisson": Situation("poisson", error=0.07),
    "overdispersed": Situation("poisson", error=0.1, overdispersion=0.5),
    "faintly-overdispersed": Situation("poisson", rows=100, error=0.13, overdispersion=0.08),
    "poisson-groups": Situation("poisson", groups=20, size_spread=0.7, error=0.15),
    "poisson-time": Situation("poisson", autocorrelation=0.8, error=0.15),
    "binomial": Situation("binomial", error=0.1, overdispersion=0.3),
    "negative-binomial": Situation("negative-binomial", error=0.1, overdispersion=0.5),
    "gamma": Situation("gamma", error=0.08),
    "tweedie": Situation("tweedie", error=0.1),
    "huber": Situation("huber", error=0.15),
    "quantile": Situation("quantile", error=0.15),
    "cox": Situation("cox", error=0.14),
}


def wave(height, cycles):
    return lambda x: height * np.sin(2 * np.pi * cycles * x)


# The curve, the two values that are contrasted, the rows and the loss.
CURVES = {
    "one weak wave": (wave(0.4, 1), 0.25, 0.75, 300, "squared"),
    "two weak waves": (wave(0.35, 2), 0.625, 0.375, 300, "squared"),
    "three weak waves": (wave(0.3, 3), 5 / 12, 7 / 12, 300, "squared"),
    "a parabola's end": (lambda x: 2 * (x - 0.5) ** 2, 0.95, 0.5, 300, "squared"),
    "one wave in 60 rows": (wave(0.6, 1), 0.25, 0.75, 60, "squared"),
    "two waves in log odds": (wave(0.5, 2), 0.625, 0.375, 500, "logistic"),
}


def draw(situation, curved, rng):
    """The columns, the target, and the other arguments of ``fit``."""
    rows, roles = situation.rows, {}
    if situation.groups:
        shares = rng.lognormal(0, situation.size_spread, situation.groups)
        more = rng.choice(len(shares), rows - len(shares), p=shares / shares.sum())
        roles["groups"] = np.append(np.arange(len(shares)), more)
    if situation.autocorrelation:
        roles["time"] = np.arange(rows)

    def normal(shared, persistence=0.9):
        """Standard normal values, with this share of their variance common to a group."""
        if "time" in roles:
            steps = rng.normal(size=rows + 50) * np.sqrt(1 - persistence**2)
            return lfilter([1], [1, -persistence], steps)[50:]
        common = rng.normal(size=rows)[roles.get("groups", np.arange(rows))]
        return np.sqrt(shared) * common + np.sqrt(1 - shared) * rng.normal(size=rows)

    confounder = normal(0.3)
    x = pd.DataFrame({name: 1 * (normal(0.7) + 0.4 * confounder > 0) for name in EFFECTS})
    if situation.groups:  # A treatment that is given to whole groups.
        x["weak"] = roles["groups"] % 2
    x["category"] = np.array(list("abcd"))[np.digitize(normal(0.7), [-0.8, 0, 0.5])]
    x["smooth"], x["confounder"] = normal(0.5), confounder
    if situation.sites:
        x["site"] = pd.Categorical(rng.integers(situation.sites, size=rows))
    if situation.counted:
        x[["smooth", "confounder"]] = x[["smooth", "confounder"]].round().clip(-1, 1)
    link = situation.error * (x[list(EFFECTS)] - 0.5) @ list(EFFECTS.values())
    link = (link + 0.4 * (np.sin(1.5 * x.confounder) if curved else x.confounder)).to_numpy()
    noise = normal(0.4, situation.autocorrelation)
    if situation.weights:
        even = situation.weights == "relative"
        roles["sample_weight"] = rng.uniform(0.2, 3, rows) if even else rng.lognormal(0, 1.2, rows)
        noise /= np.sqrt(roles["sample_weight"]) if situation.weights == "precision" else 1
    if situation.fanning:
        noise *= np.exp(0.4 * x.smooth + 0.7 * (x.category == "c")).to_numpy()
    y = observe(situation, link, noise, roles, rng)
    if situation.counted:
        x = x.assign(y=y).value_counts().reset_index()
        y, roles["counts"] = x.pop("y"), x.pop("count")
    return x, y, roles


def observe(situation, link, noise, roles, rng):
    loss, spread, rows = situation.loss, situation.overdispersion, len(link)
    if loss == "squared":
        return link + noise
    if loss in ("huber", "quantile"):
        return link + rng.standard_t(3, rows)
    if loss == "logistic":
        # Correlated through a copula, so that the mean over groups has these very log odds.
        return ndtr(noise) < expit(link)
    if loss == "binomial":
        roles["trials"], size = rng.integers(5, 20, rows), 1 / spread
        return rng.binomial(roles["trials"], rng.beta(size * expit(link), size * expit(-link)))
    if loss == "cox":
        times, ends = rng.exponential(np.exp(-link)), rng.exponential(3, rows)
        roles["event"] = times < ends
        return np.minimum(times, ends)
    mean = np.exp(1 + link + 0.5 * noise * bool(roles))
    if loss == "gamma":
        return rng.gamma(2, mean / 2)
    if loss == "tweedie":
        return rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))
    return rng.poisson(mean * (rng.gamma(1 / spread, spread, rows) if spread else 1))


def outcomes(situation, model, seed):
    """One table's row under ``HEADINGS``. An interval that is not given counts as a miss."""
    x, y, roles = draw(situation, model == "additive", np.random.default_rng(seed))
    task = "Classifier" if situation.loss == "logistic" else "Regressor"
    fitted = getattr(tk, model.capitalize() + task)(loss=situation.loss).fit(x, y, **roles)
    table = fitted.coefficients()
    rows = {term: k for k, term in enumerate(table.columns["term"])}
    lower, upper, p_values = (table.columns[key] for key in ("lower", "upper", "p_value"))
    found = [
        lower[rows[name]] <= size * situation.error <= upper[rows[name]]
        for name, size in EFFECTS.items()
    ]
    tests = dict(zip(table.tests["term"], table.tests["p_value"], strict=True))
    band = np.nan
    if model == "additive":
        weak = fitted.partial_effects()["weak"]
        share = np.average(x.weak, weights=roles.get("sample_weight", roles.get("counts")))
        band = abs(weak["effect"][1] - situation.error * (1 - share)) <= 1.96 * weak["se"][1]
    smooth = tests["smooth"] if "smooth" in tests else p_values[rows["smooth"]]
    return [*found, band, tests["category"] < 0.05, smooth < 0.05, table.errors == "robust"]


def rates(name, model, seeds):
    with warnings.catch_warnings(action="ignore", category=tk.DataWarning):
        each = [outcomes(SITUATIONS[name], model, seed) for seed in range(seeds)]
    return dict(zip(HEADINGS, np.mean(each, axis=0), strict=True))


def most_misses(seeds):
    return 0.08 + 2 * np.sqrt(0.08 * 0.92 / seeds)


def failures(found, seeds):
    misses = {name: 1 - found[name] for name in EFFECTS}
    misses |= {name: found[name] for name in ("category", "smooth")}
    return [name for name, rate in misses.items() if rate > most_misses(seeds)]


def curve_band(rows, seeds, **arguments):
    """The share of a gentle sigmoid, for two classes, that lies within its band."""

    def sigmoid(x):
        return 2 * expit(15 * x - 7.5) - 1

    shares = []
    for rng in map(np.random.default_rng, range(seeds)):
        x = rng.random((rows, 2))
        y = rng.random(rows) < expit(sigmoid(x[:, 0]) + x[:, 1] - 0.5)
        shown = tk.AdditiveClassifier(**arguments).fit(x, y).partial_effects()["x0"]
        truth = sigmoid(shown["x"]) - sigmoid(x[:, 0]).mean()
        shares.append(np.mean(np.abs(shown["effect"] - truth) <= 1.96 * shown["se"]))
    return np.mean(shares)


def contrast_coverage(name, seeds):
    """The share of intervals that cover, and the mean estimate and error over the true contrast."""
    curve, a, b, rows, loss = CURVES[name]
    truth, found = curve(a) - curve(b), []
    for rng in map(np.random.default_rng, range(seeds)):
        x = pd.DataFrame(rng.random((rows, 2)), columns=["x", "other"])
        link = (curve(x.x) + x.other - 0.5).to_numpy()
        y = observe(Situation(loss), link, rng.normal(size=rows), {}, rng)
        model = tk.AdditiveClassifier() if loss == "logistic" else tk.AdditiveRegressor(loss=loss)
        one = model.fit(x, y).contrast({"x": a, "other": 0.5}, {"x": b, "other": 0.5}).columns
        covers = one["lower"][0] <= truth <= one["upper"][0]
        found.append([covers, one["estimate"][0] / truth, one["se"][0] / truth])
    return np.mean(found, axis=0)


def ridge_band_coverage(effect, seeds):
    """Of the mean for a treated row, where 15 useless columns draw a strong penalty."""
    covered = []
    for rng in map(np.random.default_rng, range(seeds)):
        x = np.column_stack([rng.random(200) < 0.3, rng.normal(size=(200, 15))])
        model = tk.LinearRegressor().fit(x, rng.normal(effect * x[:, 0]))
        lower, upper = model.predict_interval(np.eye(1, 16), kind="confidence")
        covered.append(lower[0] <= effect <= upper[0])
    return np.mean(covered)


def of_weak_effects(seeds):
    """Prints how often contrasts along curves and a ridge's bands cover, and returns the least."""
    shares = []
    for name in CURVES:
        covered, estimate, error = contrast_coverage(name, seeds)
        print(f"{name:28}{covered:8.1%}  estimate {estimate:.2f}, se {error:.2f} of the truth")
        shares.append(covered)
    for effect in 0.15, 0.45, 0.9:
        shares.append(ridge_band_coverage(effect, seeds))
        print(f"{f'ridge band, effect {effect}':28}{shares[-1]:8.1%}")
    return min(shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=500)
    parser.add_argument("--models", default="linear,additive")
    parser.add_argument("--situations", default=",".join(SITUATIONS))
    parser.add_argument("--curve", action="store_true", help="score a curve's band instead")
    parser.add_argument(
        "--weak",
        action="store_true",
        help="score contrasts along curves and a ridge's bands instead",
    )
    options, failed = parser.parse_args(), False
    if options.weak:
        return int(1 - of_weak_effects(options.seeds) > most_misses(options.seeds))
    if options.curve:
        for rows, monotone in (200, None), (200, {0: 1}), (500, {0: 1}):
            covered = curve_band(rows, options.seeds, monotone=monotone)
            print(f"{rows} rows, {monotone=}: {covered:.1%}")
        return 0
    print(f"{'situation':22}{'model':9}", *(f"{one:>8}" for one in [*HEADINGS, "s"]))
    for name in options.situations.split(","):
        for model in options.models.split(","):
            if (name, model) == ("quantile", "additive"):
                continue
            start = time.process_time()
            found = rates(name, model, options.seeds)
            cells = ("-".rjust(8) if np.isnan(rate) else f"{rate:8.1%}" for rate in found.values())
            wrong = failures(found, options.seeds)
            seconds = f"{time.process_time() - start:8.1f}"
            print(
                f"{name:22}{model:9}",
                *cells,
                seconds,
                *(["FAIL", *wrong] if wrong else []),
                flush=True,
            )
            failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
