"""Intervals that borrow no certainty from a penalty, and tables that agree with the model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tikhon as tk
from tikhon.inference import unshrinking
from tikhon.inference.partial_dependence import partial_dependence

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")


def table(rows=120, columns=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, columns)), rng


def test_a_contrast_along_a_weak_curve_is_all_but_unbiased():
    # Noise that the wave's own smooth shapes can't see leaves only the bias.
    x, rng = np.linspace(0, 1, 300)[:, None], np.random.default_rng(0)
    smooth = np.polynomial.legendre.legvander(2 * x[:, 0] - 1, 30)
    noise = (noise := rng.normal(size=300)) - smooth @ np.linalg.lstsq(smooth, noise)[0]
    model = tk.AdditiveRegressor().fit(x, 0.25 * np.sin(4 * np.pi * x[:, 0]) + noise)
    row = model.contrast([[0.625]], [[0.375]]).to_frame().iloc[0]
    assert row.shrunken < 0.25
    assert abs(row.estimate - 0.5) < 0.25 * row.se


def test_a_contrast_in_listed_terms_is_their_coefficient_wherever_the_curves_are():
    x, rng = table()
    x[:, 1] = x[:, 1] > 0
    model = tk.AdditiveRegressor().fit(x, rng.normal(np.sin(x[:, 0]) + x[:, 1]))
    found = model.contrast([[50, 1, 0], [1, 1, 0], [50, 0, 0]], [[50, 0, 0], [0, 0, 0], [0, 0, 0]])
    listed = model.coefficients().columns
    for key in "estimate", "se":
        assert found.columns[key][0] == pytest.approx(listed[key][1])
    assert list(np.isnan(found.columns["se"])) == [False, False, True]
    assert "far beyond the training rows" in str(found)


def test_a_contrast_has_the_predictions_values_and_no_interval_where_they_leave_the_fit():
    rng = np.random.default_rng(0)
    x, days = (
        rng.lognormal(size=(300, 1)),
        pd.DataFrame({"day": pd.date_range("2022", periods=200)}),
    )
    counts = tk.LinearRegressor(loss="poisson").fit(x, rng.poisson(np.exp(0.1 * x[:, 0])))
    walk = tk.AdditiveRegressor().fit(days[:150], rng.normal(size=150).cumsum())
    for model, a, b, link, reason in [
        (counts, [[500.0]], [[1.0]], np.log, "far beyond"),
        (counts, [[np.nan]], [[1.0]], np.log, "missing"),
        (walk, days[-1:], days[149:150], np.asarray, "time after"),
    ]:
        found = model.contrast(a, b)
        assert_allclose(found.columns["estimate"], link(model.predict(a)) - link(model.predict(b)))
        assert np.isnan(found.columns["se"]).all() and reason in str(found)


@pytest.mark.parametrize("case", ["squared", "targets", "origin", "poisson", "cox"])
@pytest.mark.usefixtures("even_noise")
def test_a_ridges_band_is_the_unpenalized_one_stretched_to_its_prediction(case, tmp_path):
    x, rng = table()
    link, roles = 0.5 * x[:, 0], {}
    y, options = rng.normal(link), {"fit_intercept": case != "origin"}
    if case == "targets":
        y = np.column_stack([y, rng.normal(-link)])
    if case == "poisson":
        y, options = rng.binomial(20, np.exp(link) / 20), {"loss": case}
    if case == "cox":
        y, options, roles = rng.exponential(np.exp(-link)), {"loss": case}, {"event": link < 1}
    ridge, plain = (tk.LinearRegressor(alpha, **options).fit(x, y, **roles) for alpha in (2, 0))
    tk.save(ridge, tmp_path / "model.tikhon")
    (lower, upper), own = plain.predict_interval(x, kind="confidence"), ridge.predict(x)
    assert np.any((own < lower) | (own > upper))
    for model in ridge, tk.load(tmp_path / "model.tikhon"):
        found = model.predict_interval(x, kind="confidence")
        # Without a known dispersion both have Student's t, and otherwise only the plain fit may.
        assert_allclose(found, [np.fmin(lower, own), np.fmax(upper, own)], 0.01, 0.01)


def test_an_effects_band_is_the_unpenalized_one_for_either_event():
    x, rng = table(300)
    y, grid = rng.logistic(x[:, 0]) < 1, np.array([-2.0, 2.0])
    for labels in y, ~y:
        ridge, plain = (tk.LinearClassifier(alpha).fit(x, labels).fitted_ for alpha in (1, 0))
        (own, band), expected = (partial_dependence(one, x, 0, grid) for one in (ridge, plain))
        assert_allclose(
            [band[0][0], band[1][1]], [expected.band[0][0], expected.band[1][1]], 0, 0.02
        )
        assert_allclose([band[1][0], band[0][1]], own[:, 0])


@pytest.mark.parametrize("columns", [2, 25])
def test_a_summarys_odds_ratios_are_against_the_first_class(columns):
    x, rng = table(500, columns)
    model = tk.LinearClassifier(0.1).fit(x, np.digitize(rng.logistic(x[:, 0]), [-1, 1]) + 1)
    shown = model.summary().to_frame("Coefficients").filter(like="odds ratio")
    assert list(shown) == (["odds ratio"] if columns == 2 else ["odds ratio 2", "odds ratio 3"])
    assert_allclose(shown.to_numpy().T.ravel(), model.coefficients().columns["ratio"])


@pytest.mark.parametrize("size", [2, 3])
def test_rare_levels_are_no_sign_of_heteroscedasticity_but_a_noisy_level_is(size):
    levels = np.append(np.zeros(200, int), np.repeat(np.arange(1, 21), size))
    x, rng = pd.DataFrame({"level": pd.Categorical(levels)}), np.random.default_rng(0)

    def errors(spread):
        return tk.LinearRegressor(0, risk=2).fit(x, rng.normal(0, spread)).coefficients().errors

    assert sum(errors(np.ones(len(x))) == "robust" for _ in range(25)) <= 2
    assert errors(np.where(levels > 0, 3, 1)) == "robust"


def test_a_default_reference_that_rests_on_one_group_gives_way():
    x, rng = table()
    levels = pd.DataFrame({"g": pd.Categorical(["a", *rng.choice(list("bcd"), len(x) - 1)])})
    model = tk.LinearRegressor(0).fit(levels, x[:, 0], groups=np.arange(len(x)) // 4)
    assert model.coefficients().references == {"g": "b"}
    assert "No robust error for 'g=a':" in str(model.coefficients())


def test_the_table_tells_of_a_capped_target_and_the_summary_does_so_once():
    x, rng = table()
    y = rng.normal(x[:, 0])
    y[5] = 5000.5
    model = tk.LinearRegressor().fit(x, y)
    assert str(model.coefficients()).count("Row 5") == str(model.summary()).count("Row 5") == 1


@pytest.mark.parametrize("loss", ["squared", "gamma"])
def test_a_constant_target_has_no_p_values(loss):
    x, _ = table()
    found = tk.LinearRegressor(0, loss=loss).fit(x, np.full(len(x), 0.7)).coefficients()
    assert np.isnan(found.columns["p_value"]).all()
    assert "fitted exactly" in str(found) and "No robust error" not in str(found)


@pytest.mark.parametrize("groups", [None, np.arange(120) // 4])
def test_many_targets_are_as_each_alone_under_one_kind_of_errors(groups):
    x, rng = table()
    y = 1e4 + rng.normal(size=(120, 3)) * np.exp(np.outer(x[:, 0], [0, 0, 1]))
    x, weights = (
        pd.DataFrame({"x": x[:, 0], "g": rng.choice(list("abc"), 120)}),
        1 + rng.random(120),
    )
    model = tk.LinearRegressor(0).fit(x, y, weights, groups=groups)
    for errors in "model", "robust":
        found = model.coefficients(errors=errors).to_frame()
        for k in range(3):
            alone = tk.LinearRegressor(0).fit(x, y[:, k], weights, groups=groups)
            expected, keys = (
                alone.coefficients(errors=errors).to_frame(),
                ["estimate", "se", "upper"],
            )
            assert_allclose(found[found.target == k][keys], expected[keys], rtol=1e-7)
    first, _, last = pickle.loads(pickle.dumps(model)).fitted_.inference.estimates
    assert model.coefficients().errors == "robust" and first.model.unscaled is last.model.unscaled


def test_a_file_gets_intervals_that_a_summary_would_not_wait_for(monkeypatch, tmp_path):
    (x, rng), path = table(), tmp_path / "model.tikhon"
    model = tk.LinearRegressor().fit(x, rng.normal(x[:, 0]))
    monkeypatch.setattr(unshrinking, "_UNIT_VALUES", 1)
    with pytest.warns(tk.DataWarning, match="file gets no intervals"):
        tk.save(model, path)
    monkeypatch.setattr(unshrinking, "_UNIT_VALUES", 100)
    assert "wait to be asked for" in str(model.summary())
    tk.save(model, path)
    assert tk.load(path).coefficients().errors


def test_a_failure_in_the_intervals_loses_no_model(monkeypatch, tmp_path):
    (x, rng), path = table(), tmp_path / "model.tikhon"
    model = tk.LinearRegressor().fit(x, rng.normal(x[:, 0]))
    monkeypatch.setattr(unshrinking, "infer", lambda *_: 1 / 0)
    tk.save(model, path)
    assert "ZeroDivisionError" in str(tk.load(path).coefficients())
    with pytest.raises(ZeroDivisionError):
        model.coefficients()
