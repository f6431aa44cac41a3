import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose

import tikhon as tk

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")


def data(rows, levels, apart=1.0, seed=0):
    rng = np.random.default_rng(seed)
    age, codes = rng.random(rows), rng.integers(levels, size=rows)
    truth = np.sin(5 * age) + apart * np.cos(codes * 2.0) * np.cos(6 * age)
    frame = pd.DataFrame({"age": age, "town": [f"t{code}" for code in codes]})
    return frame, truth + 0.3 * rng.normal(size=rows), truth


def fit(frame, y, pair=("age", "town")):
    return tk.AdditiveRegressor(effects={pair: "smooth"}).fit(frame, y)


def error_alone(frame, y, truth):
    """That of a spline for each level."""
    errors = []
    for rows in frame.groupby("town").indices.values():
        age = frame.age[rows]
        errors.append(tk.SplineRegressor().fit(age, y[rows]).predict(age) - truth[rows])
    return np.std(np.concatenate(errors))


@pytest.mark.parametrize("name", ["auto_gam_by", "chickweight_gam_by"])
def test_matches_mgcv(name):
    case, x, y = reference.case("inference", name)
    x[case["by"]] = x[case["by"]].astype("category")
    fitted = fit(x, y, (case["smooth"][0], case["by"])).predict(x)
    gaps = np.append(
        fitted[:20] - case["fitted"], fitted[case["spread_rows"]] - case["spread_fitted"]
    )
    # mgcv fits each level's curve alone, so it differs by what shrinking to a common one does.
    assert np.sqrt(np.mean(gaps**2)) < 0.05 * case["y_sd"]


def test_each_level_gets_its_curve_in_either_order():
    frame, y, truth = data(900, 3)
    model = fit(frame, y)
    assert np.std(model.predict(frame) - truth) < 1.05 * error_alone(frame, y, truth)
    assert_allclose(fit(frame, y, ("town", "age")).predict(frame), model.predict(frame))
    parts = model.contributions(frame)
    assert list(parts) == ["age", "age by town", "town"]
    assert_allclose(model.intercept_ + sum(parts.values()), model.predict(frame))
    assert set(model.partial_effects()["age by town"]) == {"x", "level", "effect", "se"}
    assert "age by town" in [ax.get_xlabel() for ax in model.plot().axes]


def test_bands_cover():
    covered = []
    for seed in range(10):
        frame, y, truth = data(900, 3, seed=seed)
        lower, upper = fit(frame, y).predict_interval(frame, kind="confidence")
        covered.append((lower < truth) & (truth < upper))
    assert np.mean(covered) > 0.93


def test_levels_that_are_alike_share_the_common_curve():
    frame, y, truth = data(900, 6, apart=0)
    assert np.std(fit(frame, y).predict(frame) - truth) < 0.8 * error_alone(frame, y, truth)


def test_an_unseen_level_follows_the_common_curve_with_a_wider_interval():
    frame, y, _ = data(900, 6)
    model, new = fit(frame, y), frame.assign(town="elsewhere")
    assert np.ptp(model.contributions(new)["age by town"]) == 0
    widths = [np.diff(model.predict_interval(rows), axis=0).mean() for rows in (frame, new)]
    assert widths[1] > 1.3 * widths[0]


def test_of_many_levels_the_commonest_get_a_curve(monkeypatch):
    monkeypatch.setattr("tikhon.families.additive.planning._BY_LEVEL_FUNCTIONS", 100)
    frame, y, _ = data(1500, 50)
    model = fit(frame, y)
    table = pd.DataFrame(model.partial_effects()["age by town"])
    counts = frame.town.value_counts()
    assert table.level.nunique() == 20
    assert counts[table.level.unique()].min() >= counts.iloc[20]
    shown = model.contributions(pd.DataFrame({"age": table.x, "town": table.level}))
    assert_allclose(shown["age by town"], table.effect)
    assert "20 commonest of 50 levels" in str(model.summary())
