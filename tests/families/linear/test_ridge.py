import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import folds, linear_data, refitted_risk
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import RepeatedKFold, ShuffleSplit, TimeSeriesSplit

import tikhon as tk
from tikhon.contracts import grid
from tikhon.contracts.shortcuts import refit_each_row
from tikhon.data.table import as_table
from tikhon.fitting import Dataset

SHAPES = [(60, 6), (25, 24), (25, 25), (20, 70)]
ALPHAS = [1e-3, 0.1, 10]


def weights_for(rows):
    return np.random.default_rng(1).uniform(0.2, 3, rows)


@pytest.mark.parametrize("name", ["longley", "gasoline"])
def test_matches_r(name):
    expected, x, y = reference.case("ridge", name)
    for fit in expected["fits"]:
        alpha = fit["lambda"] / len(y)
        model = tk.LinearRegressor(alpha, risk="loo").fit(x, y)
        assert_allclose(model.coef_, fit["coef"], rtol=1e-7, atol=1e-9 * np.abs(fit["coef"]).max())
        assert_allclose(
            [model.intercept_, model.risk_, model.dof_, model.curve_.train[0] * len(y)],
            [fit["intercept"], fit["loo"], fit["trace_S"], fit["rss"]],
            rtol=1e-7,
        )
        assert_allclose(model.set_params(risk="gcv").fit(x, y).risk_, fit["gcv"], rtol=1e-7)
        model.set_params(risk=tk.risk.Criterion("gcv", dof="squared")).fit(x, y)
        assert_allclose(
            model.risk_, fit["rss"] / len(y) / (1 - fit["trace_SSt"] / len(y)) ** 2, 1e-7
        )


def test_longley_to_ten_digits():
    expected, x, y = reference.case("nist_strd", "longley")
    model = tk.LinearRegressor(0).fit(x, y)
    assert_allclose([model.intercept_, *model.coef_], expected["coef"], rtol=1e-10)
    assert_allclose([model.intercept_se_, *model.coef_se_], expected["coef_sd"], rtol=1e-10)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_solves_the_normal_equations(shape, form):
    x, y = linear_data(*shape)
    x[np.random.default_rng(0).random(x.shape) < 0.5] = 0
    w, factors = weights_for(len(y)), np.arange(shape[1]) % 3 + 1.0
    model = tk.LinearRegressor(0.3, penalty_factor=factors, keep=[1]).fit(form(x), y + 50, w)
    factors[1] = 0
    variance = np.diag(np.cov(x.T, aweights=w, bias=True))
    penalty = 0.3 * np.diag([0, *(factors / factors.mean() * variance)])
    design = np.column_stack([np.ones(len(y)), x])
    solver = np.linalg.solve(design.T * w @ design / w.sum() + penalty, design.T * w / w.sum())
    assert_allclose([model.intercept_, *model.coef_], solver @ (y + 50), rtol=1e-8, atol=1e-11)
    assert_allclose(model.leverage_, np.diag(design @ solver), rtol=1e-8)


def test_alpha_is_scikit_learns_over_n():
    x, y = linear_data(50, 4)
    ours = tk.LinearRegressor(0.2, standardize=False).fit(x, y)
    assert_allclose(ours.coef_, Ridge(0.2 * 50).fit(x, y).coef_)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("keep", [None, [0, 2]])
def test_leave_one_out_equals_refitting(shape, keep):
    x, y = linear_data(*shape)
    recipe = tk.LinearRegressor(keep=keep).recipe()
    path = recipe.family.path(recipe.prepare(Dataset(as_table(x), y, weights_for(len(y)))).sample)
    knobs = grid(alpha=[10, 0.1, 1e-3, 0])
    quick = np.concatenate(path.leave_one_out(knobs, lambda _, block: block))
    plain = np.concatenate(refit_each_row(path, knobs, lambda _, block: block))
    assert_allclose(quick, plain, rtol=1e-7)


@pytest.mark.parametrize("shape", [*SHAPES, (1100, 4)])
@pytest.mark.parametrize(
    "splitter",
    [
        None,
        TimeSeriesSplit(3),
        ShuffleSplit(1, random_state=0),
        RepeatedKFold(n_repeats=2, random_state=0),
    ],
)
def test_resampling_equals_refitting(shape, splitter):
    x, y = linear_data(*shape)
    splits, w = list(splitter.split(x)) if splitter else folds(len(y)), weights_for(len(y))
    model = tk.LinearRegressor([0, *ALPHAS], risk=splits).fit(x, y, w)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, splits, w), rtol=1e-7)


def test_one_huge_cell_leaves_the_other_folds_their_digits():
    x, y = linear_data(600, 4)
    x[7, 1] = 999999999
    model = tk.LinearRegressor(ALPHAS, risk=folds(600)).fit(x, y)
    for fold, split in enumerate(folds(600)):
        assert_allclose(model.curve_.folds[:, fold], refitted_risk(model, x, y, [split]), rtol=1e-7)


@pytest.mark.parametrize("shape", [(80, 5), (600, 5), (20, 50)])
@pytest.mark.parametrize("risk", ["loo", "gcv", "reml", 5])
def test_each_target_gets_its_own_alpha(shape, risk):
    x, y = linear_data(*shape)
    many = y[:, None] + np.random.default_rng(2).normal(size=(len(y), 3)) * [0.1, 3, 30]
    joint = tk.LinearRegressor(np.geomspace(1e-3, 1e3, 13), risk=risk).fit(x, many)
    assert len(set(joint.alpha_)) > 1
    for target in range(3):
        alone = tk.LinearRegressor(joint.alpha, risk=risk).fit(x, many[:, target])
        assert joint.alpha_[target] == alone.alpha_
        assert_allclose(joint.curve_.risk[:, target], alone.curve_.risk)
        assert_allclose(joint.coef_[target], alone.coef_)
        assert_allclose([joint.risk_[target], joint.dof_[target]], [alone.risk_, alone.dof_])


@pytest.mark.parametrize("risk", ["loo", "gcv", 5])
@pytest.mark.parametrize("alpha", [[0, 1e-15, 1e-8, 1], None])
def test_noise_free_data_gets_least_squares(risk, alpha):
    x, y = linear_data(600, 5, noise=0)
    model = tk.LinearRegressor(alpha, risk=risk).fit(x, y)
    assert_allclose(model.predict(x), y, atol=1e-10)
    assert 0 <= model.risk_ < 1e-20


@pytest.mark.parametrize("risk", [*tk.risk.CRITERIA, "loo", "reml"])
def test_wide_noise_is_not_interpolated(risk):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 300)), rng.normal(size=30)
    assert tk.LinearRegressor(risk=risk).fit(x, y).risk_ > 0.5 * y.var()


@given(st.integers(2, 40), st.integers(1, 40), st.integers(0, 99))
def test_training_error_falls_as_freedom_rises(rows, columns, seed):
    curve = tk.LinearRegressor().fit(*linear_data(rows, columns, seed)).curve_
    assert (np.diff(curve.train) <= 1e-12).all()
    assert (np.diff(curve.dof) >= -1e-9).all()
    assert 1 <= curve.dof[0] <= curve.dof[-1] <= min(rows, columns + 1) + 1e-9


@pytest.mark.parametrize("targets", [1, 40])
def test_many_alphas_at_once_equal_one_at_a_time(targets):
    x, y = linear_data(20_000 // targets, 100)
    y = y[:, None] + np.random.default_rng(0).normal(size=(len(y), targets))
    model = tk.LinearRegressor([0, *np.geomspace(1e-6, 1e3, 300)]).fit(x, y)
    for row in (0, 90, 200, 300):
        alone = tk.LinearRegressor(model.curve_.knob.alpha[row]).fit(x, y)
        assert_allclose(model.curve_.risk[row], alone.risk_, rtol=1e-11)
        assert_allclose(model.coef_path_[row], alone.coef_, atol=1e-10 * np.abs(alone.coef_).max())
