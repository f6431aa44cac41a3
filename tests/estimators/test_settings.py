"""scikit-learn's settings reach the workers, and its pipelines work as they do there."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

import tikhon as tk

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(120, 3)), columns=list("abc"))
Y = X.a + rng.normal(size=120)


class Cubes(TransformerMixin, BaseEstimator):
    """Learns nothing, and does not say so."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X**3


def risks(estimator, n_jobs, **rows):
    tuned = tk.Tuned(estimator, {"ridge__alpha": [100, 1]}, risk=3, n_jobs=n_jobs)
    return [
        *tk.assess(estimator, X, Y, n_jobs=n_jobs, **rows).folds,
        *tk.learning_curve(estimator, X, Y, sizes=3, cv=3, n_jobs=n_jobs, **rows).risk,
        *tuned.fit(X, Y, **rows).curve_.risk,
    ]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_settings_reach_the_workers(backend):
    only_a = FunctionTransformer(lambda x: x[["a"]] if hasattr(x, "columns") else x[:, 1:])
    framed = make_pipeline(StandardScaler(), only_a, Ridge())
    with parallel_config(backend=backend), config_context(transform_output="pandas"):
        assert_allclose(risks(framed, 2), risks(framed, 1))
    with parallel_config(backend=backend), config_context(enable_metadata_routing=True):
        steps = StandardScaler(), Ridge()
        routed = make_pipeline(*(step.set_fit_request(sample_weight=True) for step in steps))
        weights = {"sample_weight": np.linspace(0.1, 3, 120)}
        assert_allclose(risks(routed, 2, **weights), risks(routed, 1, **weights))


@pytest.mark.parametrize(
    "steps",
    [
        [Cubes()],
        [StandardScaler(), Cubes()],
        [Cubes(), StandardScaler()],
        [Cubes(), "passthrough"],
        ["passthrough"],
        [None, Normalizer()],
        [StandardScaler(), FunctionTransformer(np.tanh)],
    ],
    ids=str,
)
def test_stateless_steps_are_tuned_as_by_a_grid_search(steps):
    pipeline, grid = make_pipeline(*steps, Ridge()), {"ridge__alpha": [100, 1]}
    ours = tk.Tuned(pipeline, grid, scoring="r2", risk=KFold(4)).fit(X, Y)
    theirs = GridSearchCV(pipeline, grid, scoring="r2", cv=KFold(4)).fit(X, Y)
    assert_allclose(-ours.curve_.risk, theirs.cv_results_["mean_test_score"])
    assert_allclose(ours.predict(X), theirs.predict(X))
