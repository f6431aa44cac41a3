"""Add what tests/saved lacks for the current format: python tests/saved_models.py

Those files stand for what users have saved, so they are never rewritten. Beside each is a .json
of what it gave when it was written. Add cases freely, but change none, nor the rows: the records
depend on them. Only public names are used, so that the code is free to move.
"""

import io
import json
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path

import commandline
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import tikhon as tk
from tikhon.inference.importance import coefficient_scales

FOLDER = Path(__file__).parent / "saved"


@dataclass(frozen=True)
class Capped(tk.penalties.Penalty):
    cap: float = 0.1

    def value(self, w):
        return min(abs(w), self.cap)

    def prox(self, z, step):
        w = min(max(z - step, 0.0), self.cap)
        return z if step * min(z, self.cap) < (w - z) ** 2 / 2 + step * w else w


@dataclass(frozen=True)
class Hinges(tk.bases.Basis):
    knot: float = 0.0

    def columns(self, x):
        return np.hstack([x, np.maximum(x - self.knot, 0)])


class Cauchy(tk.kernels.Kernel):
    def profile(self, distance):
        return 1 / (1 + distance**2)


@dataclass(frozen=True)
class PseudoHuber(tk.losses.Loss):
    delta: float = 1.0

    def deviance(self, y, link):
        return 2 * self.delta * (np.hypot(self.delta, link - y) - self.delta)

    def derivatives(self, y, link):
        ratio = self.delta / np.hypot(self.delta, link - y)
        return (link - y) * ratio, ratio**3


def hannan_quinn(ratio, n):
    return np.exp(2 * ratio * np.log(np.log(n)))


def squares(x):
    return np.hstack([x, x**2])


def low_pass(s):
    return np.exp(-(s**2) / 2)


PARTS = [Capped, Hinges, Cauchy, PseudoHuber, hannan_quinn, squares, low_pass]


def table(count):
    """Rows that need no random generator, whose streams may change."""
    k = np.arange(count)
    x, z = k * 0.618 % 1, k * 0.7549 % 1
    y = 3 + np.sin(5 * x) + (k % 3 == 1) + 0.2 * np.sin(k * k)
    predictors = {
        "x": x,
        "z": z,
        "w": np.cos(k * 1.3),
        "gaps": np.where(k % 9, k * 0.414 % 1, np.nan),
        "level": np.array(["a", "b", "c"])[k % 3],
        "shop": [f"s{i % 30}" for i in k],
        "note": [
            f"{'Very ' * int(v > 4)}{'good' if v > 3.4 else 'poor'} café, 品质 {i}"
            for i, v in enumerate(y)
        ],
        "flag": k % 4 == 0,
        "day": np.datetime64("2020-01-01") + 40 * k,
        "moment": np.datetime64("2020-01-01T00:00:00") + 47_000 * k,
    }
    wide = {f"v{j}": np.sin((k + 1) * (j + 2) ** 1.5) for j in range(60)}
    targets = {
        "y": y,
        "other": 2 * z + 0.3 * np.cos(k * k),
        "rough": np.sin(40 * x) * np.sin(30 * z) + 0.2 * np.sin(k * k),
        "count": np.floor(y * (1 + k % 4) / 2),
        "skewed": np.exp(y),
        "classes": np.where(y > 4, "high", np.where(y > 3, "mid", "low")),
        "answer": np.where(y + 0.8 * np.cos(k * k) > 3.4, "yes", "no"),
        "passed": y + 0.8 * np.cos(k * k) > 3.4,
    }
    roles = {
        "sample_weight": k % 5 / 2,
        "groups": k // 4,
        "time": k // 2,
        "offset": np.log(1 + k % 4),
        "trials": 12 + k % 7,
        "event": k % 5 > 0,
        "entry": k % 2 * 3,
        "strata": np.array(["north", "south"])[k // 2 % 2],
    }
    return pd.DataFrame(predictors | wide | targets | roles)


def probe():
    """New rows, among them a missing number, a far one and a level never seen."""
    rows = table(10)
    rows["x"] += [0, 0.013, 0.013, 0.013, 0.013, 0.013, np.nan, 3, 0.013, 0.013]
    rows.loc[8, ["level", "shop"]] = "new"
    return rows


def tikhon(*arguments):
    outcome = commandline.tikhon(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome.out


def panel(frame):
    """Two rows a day, which the role ``time`` tells too. A few rows are new, and come later."""
    days = np.arange(len(frame)) // 2 + 100 * (len(frame) < 20)
    return frame.assign(day=np.datetime64("2020-01-01") + days)


def by_day_of_month(frame):
    """Local midnights, on the day of the month that ``x`` tells."""
    k = np.arange(len(frame))
    months = (np.datetime64("2020-01") + k // 12).astype("M8[D]")
    days = pd.DatetimeIndex(months + (k * 0.618 % 1 * 25).astype(int), tz="Europe/Berlin")
    return frame.assign(day=days)


def many_shops(frame):
    """Two rows to a shop. Of the few new rows, one is in no known shop."""
    shops = pd.Series([f"s{k // 2}" for k in range(len(frame))])
    return frame.assign(shop=shops.where(frame["shop"] != "new", "new"))


def shops_and_goods(frame):
    """Two categories that tell ``x``, and so the target, only together."""
    shops = np.arange(len(frame)) % 13
    goods = (shops + (frame["x"].fillna(0) * 13).astype(int)) % 13
    named = frame.assign(shop=[f"s{k}" for k in shops], x=[f"g{k}" for k in goods])
    return named.assign(shop=named["shop"].where(frame["shop"] != "new", "new"))


def sparse(frame):
    return csr_array(frame.where(frame > 0.3, 0).to_numpy())


@dataclass
class Case:
    """``model`` is an estimator, or options for ``tikhon fit``. The texts name columns."""

    model: object
    columns: str = "x gaps level day"
    target: str = "y"
    roles: str = ""
    rows: int = 36
    form: Callable = pd.DataFrame
    dask: bool = False

    def x(self, rows):
        return self.form(rows[self.columns.split()])

    def fit(self, model):
        rows, targets = table(self.rows), self.target.split()
        x, y = self.x(rows), rows[targets if targets[1:] else self.target]
        roles = {role: rows[role] for role in self.roles.split()}
        return model.fit(dd.from_pandas(x, npartitions=3) if self.dask else x, y, **roles)

    def csv(self, rows, path):
        """The rows as a file, spelled as the options say."""
        comma, code = "--decimal comma" in self.model, "--missing=-999" in self.model
        rows[f"{self.columns} {self.target} {self.roles}".split()].to_csv(
            path, index=False, sep=",;"[comma], decimal=".,"[comma], na_rep="-999" * code
        )
        return path

    def write(self, path):
        if isinstance(self.model, tk.Tuned):
            joblib.dump(self.fit(clone(self.model)), path)
        elif isinstance(self.model, str):
            with tempfile.TemporaryDirectory() as out:
                data = self.csv(table(self.rows), Path(out, "rows.csv"))
                tikhon("fit", data, "--target", self.target, "--out", out, *self.model.split())
                path.write_bytes(Path(out, "model.tikhon").read_bytes())
        else:
            tk.save(self.fit(clone(self.model)), path)


# Few candidates and columns keep the files small.
FEW = [1, 0.1, 0.01]
MIXED, WIDE = "x level", "x " + " ".join(f"v{j}" for j in range(60))
ROLES = "--weights sample_weight --group groups --offset offset"


def linear(**arguments):
    return tk.LinearRegressor(FEW, **arguments)


def additive(**arguments):
    return tk.AdditiveRegressor([3, 1], **arguments)


def tuned(estimator, columns="x z", target="y", **candidates):
    return Case(tk.Tuned(estimator, candidates, risk=3), columns, target)


CASES = {
    # Each family as it comes.
    "auto": Case(tk.Regressor()),
    "ridge": Case(tk.LinearRegressor()),
    "lasso": Case(tk.LinearRegressor(penalty="lasso")),
    "elastic-net": Case(tk.LinearRegressor(penalty="elastic-net")),
    "subset": Case(tk.SubsetRegressor()),
    "polynomial": Case(tk.SeriesRegressor(), "x"),
    "trigonometric": Case(tk.SeriesRegressor(basis="trigonometric"), "x"),
    "rbf": Case(tk.SeriesRegressor(basis="rbf", alpha=None)),
    "spline": Case(tk.SplineRegressor(), "x"),
    "local": Case(tk.LocalRegressor()),
    "kernel": Case(tk.KernelRegressor()),
    "additive": Case(tk.AdditiveRegressor()),
    "network": Case(tk.NetworkRegressor()),
    "projection-pursuit": Case(tk.ProjectionPursuitRegressor()),
    # Variants.
    "interactions": Case(tk.LinearRegressor(basis="polynomial", penalty=tk.penalties.Bridge(0.5))),
    "low-rank": Case(tk.KernelRegressor(kernel="matern", rank=8)),
    "thin-plate": Case(tk.KernelRegressor(kernel="thin-plate", risk=tk.risk.Criterion("gcv"))),
    "spline_periodic": Case(tk.SplineRegressor(period=1), "x"),
    "spline_adaptive": Case(tk.SplineRegressor(adaptive=True), "x"),
    "spline_monotone": Case(tk.SplineRegressor([1, 1e-5], monotone=-1), "x", rows=12),
    "additive_monotone": Case(additive(monotone={"x": -1, "flag": 1}), "x flag"),
    "additive_uneven_noise": Case(additive(), "x z", "skewed", rows=150),
    "additive_by_level": Case(additive(effects={("x", "level"): "smooth"}), MIXED),
    "additive_groupings": Case(
        "--model additive --group groups --group level --features x", MIXED, roles="groups"
    ),
    "local_one-column": Case(tk.LocalRegressor(neighbors=True), "x"),
    "additive_surface": Case(tk.AdditiveRegressor(effects={("x", "gaps"): "smooth"})),
    "additive_effects": Case(
        additive(effects={"x": ("periodic", 1), "z": "linear"}, keep=["z"]), "x z shop", rows=90
    ),
    "network_stopped": Case(
        tk.NetworkRegressor(units=2, early_stopping=[5, 20], input_noise=0.1), MIXED
    ),
    # A kernel is cut into patches only above 3,600 rows.
    "trees": Case(tk.Regressor(["trees"]), rows=80),
    "trees_classes": Case(tk.Classifier(["trees"]), MIXED, "classes"),
    "trees_pairs": Case(tk.Regressor(["trees"]), "x shop gaps", rows=600, form=shops_and_goods),
    "auto_cox": Case(tk.Regressor(loss="cox"), MIXED, "skewed", "event entry strata"),
    "auto_offset": Case(tk.Regressor(loss="poisson", keep_rows=False), MIXED, "count", "offset"),
    "auto_monotone": Case(
        tk.Regressor(loss=tk.losses.Quantile([0.2, 0.8]), monotone={"x": 1}), MIXED
    ),
    "auto_patches": Case(tk.Regressor(blend=False), "x z", "rough", rows=3601),
    # Classes.
    "auto_classes": Case(tk.Classifier(), target="classes"),
    "ridge_classes": Case(tk.LinearClassifier(), target="classes"),
    "lasso_classes": Case(tk.LinearClassifier(penalty="lasso"), target="classes"),
    "elastic-net_classes": Case(tk.LinearClassifier(penalty="elastic-net"), target="classes"),
    "hinge_classes": Case(tk.LinearClassifier(loss="hinge"), target="classes"),
    "kernel_classes": Case(tk.KernelClassifier(), target="classes"),
    "additive_classes": Case(tk.AdditiveClassifier(), target="classes"),
    "network_classes": Case(tk.NetworkClassifier(), target="classes"),
    "auto_binary": Case(tk.Classifier(), "x", "answer"),
    "ridge_binary": Case(tk.LinearClassifier(FEW), MIXED, "passed"),
    "hinge_binary": Case(tk.LinearClassifier(FEW, loss="hinge"), MIXED, "answer"),
    "kernel_binary": Case(tk.KernelClassifier(FEW), MIXED, "answer"),
    "kernel_hinge_binary": Case(tk.KernelClassifier(FEW, loss="hinge"), MIXED, "answer"),
    "additive_binary": Case(tk.AdditiveClassifier([3, 1]), MIXED, "answer"),
    "network_binary": Case(tk.NetworkClassifier(0.01, units=2), MIXED, "answer"),
    "costs": Case(tk.LinearClassifier(FEW, costs={"low": 4}), MIXED, "classes"),
    "costs_positive": Case("--model ridge --costs no=3 --positive no", MIXED, "answer"),
    # Other targets.
    "poisson": Case(tk.LinearRegressor(loss="poisson", risk=tk.risk.KFold(3))),
    "poisson_offset": Case(linear(loss="poisson"), MIXED, "count", "offset"),
    "additive_offset": Case(additive(loss="poisson"), "x", "count", "offset"),
    "gamma": Case(linear(loss="gamma"), MIXED, "skewed"),
    "additive_gamma": Case(additive(loss="gamma"), "x", "skewed"),
    "kernel_gamma": Case(tk.KernelRegressor(FEW, loss="gamma"), MIXED, "skewed"),
    "quantiles": Case(linear(loss=tk.losses.Quantile([0.25, 0.75])), MIXED, "skewed"),
    "additive_quantiles": Case(additive(loss=tk.losses.Quantile([0.25, 0.75])), "x", "skewed"),
    "additive_median": Case(additive(loss="quantile"), "x", "skewed"),
    "binomial": Case(linear(loss="binomial"), MIXED, "count", "trials"),
    "additive_binomial": Case(additive(loss="binomial"), "x", "count", "trials offset"),
    "negative_binomial": Case(linear(loss="negative-binomial"), MIXED, "count", "offset"),
    "kernel_tweedie": Case(tk.KernelRegressor(FEW, loss=tk.losses.Tweedie(1.3)), "x z", "count"),
    "additive_huber": Case(additive(loss="huber"), "x level"),
    "separated": Case(tk.LinearClassifier(0), "x y", "classes"),
    "squared_offset": Case(linear(), MIXED, "y", "offset"),
    "many_targets": Case(linear(), "x z level", "y other"),
    "shared_columns": Case(linear(penalty="lasso"), "x z level", "y other"),
    "bounded": Case(linear(penalty="lasso", bounds={"x": (0.5, None), 1: (-np.inf, 0)}), "x z"),
    "no_intercept": Case(tk.LinearRegressor(0, fit_intercept=False), "x z"),
    "cox": Case(tk.LinearRegressor(0, loss="cox"), MIXED, "skewed", "event entry strata"),
    "additive_cox": Case(additive(loss="cox"), MIXED, "skewed", "event"),
    # Other rows. The default columns have missing cells and a date too.
    "spline_missing": Case(tk.SplineRegressor(dof=[3, 5]), "gaps"),
    "local_missing": Case(tk.LocalRegressor([0.3, 0.1]), "gaps"),
    "ridge_intervals": Case(tk.LinearClassifier(FEW), MIXED, "passed", "groups", rows=80),
    "additive_intervals": Case(additive(), "x flag level", roles="time", rows=60),
    "ridge_bands": Case(linear(), MIXED, rows=60),
    "additive_contrasts": Case(additive(), "x flag", rows=60),
    "ridge_groups": Case(linear(), MIXED, roles="groups"),
    "additive_groups": Case(additive(), "x", roles="groups"),
    "auto_groups": Case(tk.Regressor(), "x", "skewed", "groups"),
    "ridge_time": Case(linear(), "x day flag", roles="time"),
    "auto_time": Case(tk.Regressor(["ridge", "lasso"]), "x moment", roles="time", rows=60),
    "ridge_weights": Case(linear(penalty_factor={"x": 2}, rule="1se"), roles="sample_weight"),
    "spline_weights": Case(tk.SplineRegressor(dof=[3, 5], order=3), "x", roles="sample_weight"),
    "sparse": Case(linear(penalty="lasso"), "x z w", form=sparse),
    "many_levels": Case(tk.LinearRegressor(0.01), "x shop", rows=2004, form=many_shops),
    "wide": Case(linear(), WIDE, rows=24, form=np.array),
    "dask_lasso": Case(linear(penalty="lasso"), roles="sample_weight", dask=True),
    "dask_additive": Case(additive(), MIXED, dask=True),
    # Enough rows for intervals that follow something, and for gaps between the rows.
    "ridge_spread": Case(linear(), "x z level", "skewed", "sample_weight", rows=400),
    "network_cover": Case(tk.NetworkRegressor(0.01, units=2), "x z", rows=120),
    "series_tail": Case(tk.SeriesRegressor(), "x", rows=120, form=lambda x: np.exp(8 * x)),
    # Forecasts, which serve the new rows: by series and from logarithms, and a fit that may stop.
    "additive_dated": Case(additive(), "day level", "skewed", "time", rows=120, form=panel),
    "auto_dated": Case(tk.Regressor(["additive"]), "x day level", "y", "time", 60, panel),
    "quantiles_dated": Case(
        additive(loss=tk.losses.Quantile([0.25, 0.75])), "day", "skewed", "time", 60, panel
    ),
    "additive_zoned": Case(additive(), "day", rows=120, form=by_day_of_month),
    "spline_dated": Case(tk.SplineRegressor(), "day", "y", "time", 40, panel),
    # Objects as arguments.
    "parts_ridge": Case(
        linear(penalty=tk.penalties.Ridge(), basis=tk.bases.Polynomial(2), risk=tk.risk.HoldOut()),
        "x z",
    ),
    "parts_elastic-net": Case(
        linear(
            penalty=tk.penalties.ElasticNet(0.3),
            basis=tk.bases.Trigonometric(2),
            risk=tk.risk.HashedFolds(3),
        ),
        "x",
    ),
    "parts_elimination": Case(
        linear(
            penalty=tk.penalties.WeightElimination(0.5),
            basis=tk.bases.Radial(4),
            risk=tk.risk.LeavePOut(2, 5),
        ),
        "x",
    ),
    **{
        f"parts_{type(kernel).__name__.lower()}": Case(
            tk.KernelRegressor(FEW, kernel=kernel), "x z", rows=16
        )
        for kernel in (
            tk.kernels.Gaussian(),
            tk.kernels.Laplace(city_block=True),
            tk.kernels.Matern(1.5),
            tk.kernels.ThinPlate(),
            tk.kernels.Filter(low_pass),
        )
    },
    "splitter": Case(linear(risk=ShuffleSplit(3, random_state=0)), "x"),
    "own_penalty_and_basis": Case(linear(penalty=Capped(0.3), basis=Hinges(0.4)), "x z"),
    "own_kernel": Case(tk.KernelRegressor(FEW, kernel=Cauchy()), "x z", rows=16),
    "own_functions": Case(linear(basis=squares, risk=tk.risk.Criterion(hannan_quinn)), "x"),
    "own_loss": Case(linear(loss=PseudoHuber(0.5)), "x z"),
    "own_criterion": Case(linear(risk=hannan_quinn), "x"),
    # The command line.
    "command_roles": Case(
        f"--model ridge --loss poisson {ROLES} --decimal comma --missing=-999",
        "x gaps level",
        "count",
        "sample_weight groups offset",
    ),
    "command_classes": Case("--model ridge --time time --keep x", "x day", "answer", "time"),
    "command_streamed": Case("--model ridge --stream --risk 3", "x gaps level"),
    # Pickles.
    "tuned_foreign": tuned(Ridge(), "z w", alpha=[10, 1]),
    "tuned_foreign_folds": Case(
        tk.Tuned(Ridge(), [{"alpha": 10}, {"alpha": 1}], risk=tk.risk.KFold(5), rule="1se"), "z w"
    ),
    "tuned_pipeline": tuned(
        make_pipeline(StandardScaler(), linear()), linearregressor__penalty=["lasso", "ridge"]
    ),
    "tuned_auto": tuned(tk.Regressor(), "x", blend=[True]),
    "tuned_classes": tuned(tk.LinearClassifier(FEW), MIXED, "classes", standardize=[True, False]),
    "tuned_subset": tuned(tk.SubsetRegressor(), size=[1, 2]),
    "tuned_series": tuned(tk.SeriesRegressor(4), "x", basis=["polynomial", "trigonometric"]),
    "tuned_spline": tuned(tk.SplineRegressor(dof=5), "x", order=[1, 2]),
    "tuned_local": tuned(tk.LocalRegressor(0.2), degree=[0, 1]),
    "free_text": Case(tk.Classifier(models=["ridge"]), "z note", "classes", rows=60),
    "synthetic_rows": Case(tk.KernelRegressor(0.1, width=2.0)),
    "tuned_kernel": tuned(tk.KernelRegressor(FEW), kernel=["gaussian", tk.kernels.Laplace()]),
    "tuned_additive": tuned(tk.AdditiveRegressor(), "x", alpha=[3, 1]),
    "tuned_network": tuned(tk.NetworkRegressor(0.01), units=[1, 2]),
    "tuned_pursuit": tuned(tk.ProjectionPursuitRegressor(), terms=[1, 2]),
}


def load(path):
    return joblib.load(path) if path.suffix == ".joblib" else tk.load(path, parts=PARTS)


def flat(name, value):
    """Pairs of a dotted name and what JSON can hold."""
    if hasattr(value, "summary"):
        # These two hold the internals, which show in the rest.
        fitted = {n for n in vars(value) if n.endswith("_")} - {"recipe_", "fitted_"}
        parts = {"type": type(value).__name__, "params": value.get_params(deep=False)}
        parts |= {n: getattr(value, n) for n in sorted(fitted)}
        if fitted:
            parts["summary"] = str(value.summary())
    elif isinstance(value, Pipeline):
        parts = dict(value.steps)
    elif is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        kind = type(value).__name__
        if any(hasattr(module, kind) for module in (tk.bases, tk.kernels, tk.penalties, tk.risk)):
            parts["type"] = kind
    elif isinstance(value, np.ndarray) and value.dtype.names:
        parts = {field: value[field] for field in value.dtype.names}
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return [(name, value.tolist())]
    elif isinstance(value, list | tuple | np.ndarray):
        if all(isinstance(item, str | int | float) for item in value):
            return [(name, list(value))]
        parts = dict(enumerate(value))
    elif isinstance(value, dict):
        parts = value
    elif isinstance(value, str | int | float | None):
        return [(name, value)]
    else:
        # Only the name: what scikit-learn's objects hold changes with its version.
        return [(name, getattr(value, "__name__", type(value).__name__))]
    return [pair for key, part in parts.items() for pair in flat(f"{name}.{key}", part)]


def is_linear(model):
    """Whether it has one weight for each column and level, and predicts by those alone."""
    fitted = getattr(model, "fitted_", None)
    plain = fitted and not (fitted.loss.levels or (fitted.forecast and fitted.forecast.model))
    return bool(plain) and coefficient_scales(fitted) is not None


def results(model, case):
    """All that a user can get from a model."""
    rows = probe()
    x, offset = case.x(rows), {"offset": rows.offset} if "offset" in case.roles else {}
    trials = {"trials": rows.trials} if "trials" in case.roles else {}
    inner = getattr(model, "best_estimator_", model)
    calls = {
        "predict": lambda: model.predict(x, **offset),
        "predict_proba": lambda: model.predict_proba(x),
        "decision_function": lambda: model.decision_function(x),
        "predict_interval": lambda: model.predict_interval(x, **offset, **trials),
        "predict_interval confidence": lambda: model.predict_interval(
            x, level=0.8, kind="confidence", **offset
        ),
        "predict_survival": lambda: model.predict_survival(
            x, [10, 30], rows.strata if "strata" in case.roles else None
        ),
        "coefficients": lambda: inner.coefficients(0.9).columns,
        "outside": lambda: inner.outside(x),
        "derivative": lambda: inner.derivative(x),
    }
    # Shapley values are estimates, which a later release may improve. Those of sums are exact.
    if hasattr(inner, "partial_effects") or is_linear(inner):
        calls["contributions"] = lambda: inner.contributions(x)
    if hasattr(inner, "partial_effects"):
        calls["contrast"] = lambda: inner.contrast(x, x[:1]).columns
    found = {"model": model}
    for name, call in calls.items():
        if hasattr(inner, name.split()[0]):
            with suppress(tk.InputError):  # Not every model has every interval.
                found[name] = call()
    return dict(pair for name, value in found.items() for pair in flat(name, value))


def command_results(path, case):
    """The columns that ``tikhon predict`` writes."""
    options = [] if case.target == "answer" else ["--interval", 0.9]
    with tempfile.TemporaryDirectory() as folder:
        text = tikhon("predict", path, case.csv(probe(), Path(folder, "new.csv")), *options)
    return dict(flat("command", pd.read_csv(io.StringIO(text)).to_dict("list")))


def files():
    """Where each case belongs, for the format that is now written."""
    with tempfile.TemporaryDirectory() as folder:
        tk.save(CASES["ridge"].fit(linear()), path := Path(folder, "model.tikhon"))
        with zipfile.ZipFile(path) as archive:
            home = FOLDER / f"format-{json.loads(archive.read('tikhon.json'))['format']}"
    return {
        home / f"{name}.{'joblib' if isinstance(case.model, tk.Tuned) else 'tikhon'}": case
        for name, case in CASES.items()
    }


def write_record(path, found):
    """A line for each entry, to twelve digits."""
    short = json.loads(json.dumps(found), parse_float=lambda text: float(f"{float(text):.12g}"))
    lines = [json.dumps({name: short[name]}, separators=(",", ":"))[1:-1] for name in short]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    for path, case in files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            case.write(path)
        if not (record := path.with_suffix(".json")).exists():
            command = command_results(path, case) if isinstance(case.model, str) else {}
            write_record(record, results(load(path), case) | command)
