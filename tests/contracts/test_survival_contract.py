"""The conventions of test_contract.py, for the estimators that take times to an event."""

import pickle
import zipfile
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plainly import folds
from sklearn.base import clone

import tikhon as tk
from tikhon.catalog import MODELS
from tikhon.data.survival import survival_target
from tikhon.risk.estimates import RISK_NAMES

ROWS, TIMES = 60, [0, 2, 5, 99]
NAMES = [name for name, entry in MODELS.items() if entry.family().takes_survival]
every_estimator = pytest.mark.parametrize("name", NAMES)


def estimator(name, **options):
    entry = MODELS[name]
    return getattr(tk, entry.regressor)(**entry.arguments, loss="cox", **{"risk": 3} | options)


def data(rows=ROWS):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(rows, 2))
    waits = np.ceil(20 * rng.exponential(size=rows) / np.exp(3 * x[:, 0]))
    return x, survival_target(np.minimum(waits, 9), waits <= 9)


@cache
def fitted(name):
    return estimator(name).fit(*data())


def assert_same(model, x, expected, rows=None):
    curves = expected.predict_survival(data()[0] if rows is None else rows, TIMES)
    assert_allclose(model.predict_survival(x, TIMES), curves, atol=1e-4)


@every_estimator
def test_learns_and_describes_itself(name):
    model, (x, y) = fitted(name), data()
    curves = model.predict_survival(x, TIMES)
    assert model.score(x, y) > 0.6 and 0 < model.risk_ < np.inf and len(model.summary().to_frame())
    assert (curves[:, 0] == 1).all() and (np.diff(curves) <= 0).all()
    assert_allclose(model.predict_survival(x[7:8], TIMES), curves[7:8])
    assert model.predict(x).mean() == pytest.approx(0, abs=1e-9)
    assert not model.outside(x).any() and model.outside(x + 100).all()
    if name not in ("auto", "trees"):
        assert_same(clone(model).set_params(alpha=model.alpha_).fit(x, y), x, model)


@every_estimator
def test_saving_keeps_everything_but_the_rows(name, tmp_path):
    model, (x, _) = fitted(name), data()
    tk.save(model, path := tmp_path / "model")
    for copy in tk.load(path), pickle.loads(pickle.dumps(model)):
        assert str(copy.summary()) == str(model.summary())
        assert_same(copy, x, model)
    tk.save(
        estimator(name, **{"alpha": 0.1} if name not in ("auto", "trees") else {}).fit(*data(601)),
        path,
    )
    with zipfile.ZipFile(path) as archive:
        arrays = [np.load(archive.open(one)) for one in archive.namelist() if one.endswith("npy")]
    assert not any(601 in array.shape for array in arrays)


@every_estimator
def test_units_order_and_the_scale_of_weights_change_nothing(name):
    (x, y), order, splits = data(), np.random.default_rng(1).permutation(ROWS), folds(ROWS, 3)
    moved, place = 1.7e9 + 3.15e7 * x, np.argsort(order)
    assert_same(estimator(name).fit(moved, y), moved, fitted(name))
    shuffled = estimator(name, risk=[(place[a], place[b]) for a, b in splits])
    assert_same(shuffled.fit(x[order], y[order]), x, estimator(name, risk=splits).fit(x, y))
    weights = (1 + order / ROWS) * (np.arange(ROWS) >= 12)
    rest = estimator(name).fit(x[12:], y[12:], weights[12:])
    assert_same(estimator(name).fit(x, y, 1e3 * weights), x, rest)


@pytest.mark.parametrize("name", ["lasso", "additive"])
@pytest.mark.parametrize("risk", [*RISK_NAMES, 0.3], ids=str)
def test_each_risk_estimate_works_or_says_what_to_use(name, risk):
    try:
        model = estimator(name, risk=risk, alpha=[1, 0.1]).fit(*data(12))
    except tk.InputError as refusal:
        assert risk not in ("auto", "loo", "aic", "bic", 0.3) and "risk=10" in str(refusal)
    else:
        assert 0 <= model.risk_ < np.inf


@pytest.mark.parametrize("name", ["lasso", "additive"])
@pytest.mark.parametrize("structure", ["groups", "time"])
def test_groups_and_time_are_respected(name, structure):
    model = estimator(name, risk="auto").fit(*data(), **{structure: np.arange(ROWS) // 15})
    assert 0 < model.risk_ < np.inf
    method = model.fitted_.choice.method
    assert method == "REML" or method.endswith("by group" if structure == "groups" else "in time")
