"""An offset under every loss, against fits that reach the same model another way."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import tikhon as tk

rng = np.random.default_rng(0)
X = rng.normal(size=(150, 2))
OFFSET = 100 * rng.normal(size=150)
Y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=150)


@pytest.mark.parametrize("kind", [tk.LinearRegressor, tk.AdditiveRegressor, tk.KernelRegressor])
def test_squared_loss_fits_what_the_offset_leaves(kind):
    model, plain = kind().fit(X, Y + OFFSET, offset=OFFSET), kind().fit(X, Y)
    assert_allclose(model.predict(X, OFFSET), plain.predict(X) + OFFSET, atol=1e-5)
    lower, upper = model.predict_interval(X, 0.9, offset=OFFSET)
    assert np.mean((lower < Y + OFFSET) & (upper > Y + OFFSET)) > 0.8 and np.mean(upper - lower) < 2


def test_many_targets_share_an_offset_or_have_their_own():
    y = np.column_stack([Y, -Y])
    for offset in OFFSET[:, None], np.column_stack([OFFSET, -OFFSET]):
        model = tk.LinearRegressor().fit(X, y + offset, offset=offset)
        assert_allclose(model.coef_, tk.LinearRegressor().fit(X, y).coef_)
        lower, upper = model.predict_interval(X, offset=offset)
        assert np.mean((lower < y + offset) & (y + offset < upper)) > 0.9


def test_a_dated_table_is_forecast_with_its_offset():
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=150)})
    y = np.arange(150) / 10 + Y
    model = tk.LinearRegressor().fit(table, y + OFFSET, offset=OFFSET)
    assert_allclose(model.forward_risk_, tk.LinearRegressor().fit(table, y).forward_risk_, 1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_an_offset_in_a_free_column_only_moves_its_weight(classes, loss):
    y = np.digitize(Y + np.random.default_rng(1).normal(size=150), [0, 1][: classes - 1])
    offset = 0.7 * X[:, 0] if classes == 2 else np.outer(X[:, 0], [0.7, -0.2, -0.5])
    plain, model = (
        tk.LinearClassifier(loss=loss, alpha=0.01, keep=[0]).fit(X, y, offset=given)
        for given in (None, offset)
    )
    assert_allclose(model.decision_function(X, offset), plain.decision_function(X), atol=1e-3)
    found = tk.assess(model, X, y, offset=offset, cv=2)
    assert_allclose(found.risk, tk.assess(plain, X, y, cv=2).risk, 1e-3)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", [tk.AdditiveClassifier, tk.KernelClassifier])
def test_an_offset_that_is_the_truth_leaves_little_to_fit(kind, classes):
    own = np.random.default_rng(2)
    links = 2 * own.normal(size=(150, classes))
    y = (links + own.gumbel(size=links.shape)).argmax(axis=1)
    offset = links[:, 1] - links[:, 0] if classes == 2 else links
    chances = kind().fit(X, y, offset=offset).predict_proba(X, offset)
    assert (
        np.abs(chances[:, 1] / chances[:, :2].sum(1) - expit(links[:, 1] - links[:, 0])).mean()
        < 0.08
    )


def test_refusals():
    with pytest.raises(ValueError, match="no logarithm"):
        tk.LinearRegressor(loss="poisson").fit(X, np.abs(Y), offset=OFFSET)
    with pytest.raises(ValueError, match="a column for each class"):
        tk.LinearClassifier().fit(X, np.arange(150) % 3, offset=OFFSET)
    with pytest.raises(ValueError, match="takes no offset"):
        tk.NetworkClassifier().fit(X, Y > 0, offset=OFFSET)
