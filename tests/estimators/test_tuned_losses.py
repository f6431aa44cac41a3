"""``Tuned``, ``score`` and the studies, under losses that are not squared error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import tikhon as tk
from tikhon.losses import Quantile

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 2))
LINK, OFFSET, TRIALS = X[:, 0] - X[:, 1], rng.normal(size=120), rng.integers(5, 30, 120)
Y, DURATION, EVENT = (
    LINK + rng.normal(size=120),
    rng.exponential(np.exp(-LINK)),
    rng.random(120) < 0.7,
)
FOLDS = list(KFold(2).split(X))


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    ("loss", "y", "given"),
    [
        ("squared", Y + OFFSET, {"offset": OFFSET}),
        ("binomial", rng.binomial(TRIALS, expit(LINK)), {"trials": TRIALS}),
        ("huber", Y + 30 * (rng.random(120) < 0.1), {}),
        ("negative-binomial", rng.poisson(np.exp(LINK) * rng.gamma(2, size=120)), {}),
        (Quantile([0.1, 0.9]), Y, {}),
        (
            "cox",
            DURATION,
            {"event": EVENT, "strata": TRIALS % 2, "entry": DURATION / 9, "offset": OFFSET / 9},
        ),
    ],
)
def test_the_risk_is_that_of_assess(loss, y, given, piped):
    model = tk.LinearRegressor(0.01, loss=loss, risk=2)
    estimator, knob = (
        (make_pipeline(model), "linearregressor__alpha") if piped else (model, "alpha")
    )
    tuned = tk.Tuned(estimator, {knob: [100, 0.01]}, risk=FOLDS).fit(X, y, **given)
    assert tuned.best_index_ == 1
    assert_allclose(tuned.risk_, tk.assess(model, X, y, cv=FOLDS, **given).risk, rtol=1e-6)


def test_poisson_is_judged_by_squared_error():
    model, y = tk.LinearRegressor(0.1, loss="poisson", risk=2), TRIALS
    risk = tk.Tuned(model, [{}], risk=FOLDS).fit(X, y).risk_
    assert_allclose(risk, tk.assess(model, X, y, cv=FOLDS, loss="squared").risk)


def test_a_tuned_cox_model_gives_survival_and_concordance():
    tuned = tk.Tuned(tk.LinearRegressor(loss="cox", risk=2), {"alpha": [100, 0.01]}, risk=3)
    tuned.fit(X, DURATION, event=EVENT)
    assert tuned.predict_survival(X, [1, 2]).shape == (120, 2)
    assert tuned.score(X, DURATION, event=EVENT) > 0.7


@pytest.mark.parametrize("name", ["event", "entry", "strata", "trials"])
def test_score_refuses_what_fit_does(name):
    model = tk.LinearRegressor().fit(X, DURATION)
    with pytest.raises(tk.InputError, match=r"cox|binomial"):
        model.score(X, DURATION, **{name: EVENT})


@pytest.mark.parametrize(("loss", "name"), [("cox", "cox"), (Quantile([0.1, 0.9]), "quantile")])
def test_studies_of_squared_error_name_a_loss_that_they_refuse(loss, name):
    model = tk.LinearRegressor(loss=loss)
    for estimator in model, make_pipeline(model):
        with pytest.raises(tk.InputError, match=f"the {name} loss"):
            tk.bias_variance(estimator, X, DURATION)
    with pytest.raises(tk.InputError, match=f"the {name} loss"):
        tk.approximation_rate(lambda terms: model, np.exp)


def test_a_learning_curve_refuses_cox_before_asking_for_events():
    with pytest.raises(tk.InputError, match="cox loss"):
        tk.learning_curve(tk.LinearRegressor(loss="cox"), X, DURATION)


def test_a_scorer_sees_the_offset_and_the_events():
    model = tk.LinearRegressor(0.01, risk=2)
    own, scored = (
        tk.Tuned(model, [{}], scoring=scoring, risk=FOLDS).fit(X, Y + OFFSET, offset=OFFSET).risk_
        for scoring in (None, "neg_mean_squared_error")
    )
    assert_allclose(scored, own)
    tuned = tk.Tuned(model, [{"loss": "cox"}], scoring=lambda m, x, y: m.score(x, y), risk=2)
    assert tuned.fit(X, DURATION, event=EVENT).best_score_ > 0.7
