import numpy as np
import pytest
from numpy.testing import assert_allclose
from plainly import folds, linear_data
from scipy import sparse
from sklearn.svm import SVC

import tikhon as tk
from tikhon.families.linear.solvers import hinge


def two_classes(rows, columns, noise=2.0):
    x, y = linear_data(rows, columns, noise=noise)
    x[np.random.default_rng(0).random(x.shape) < 0.3] = 0
    return x / x.std(axis=0), y > np.quantile(y, 0.6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("alpha", [1, 1e-2, 1e-3])
@pytest.mark.parametrize("shape", [(200, 5), (80, 60), (40, 200)])
@pytest.mark.parametrize("limit", [None, "_MAX_FACTORIZED", "_CHEAP_NEWTON"])
def test_reaches_the_objective_of_libsvm(shape, alpha, form, limit, monkeypatch):
    monkeypatch.setattr("tikhon.families.linear.hinge._NOT_WORTH_SPARSE", 0)
    if limit:  # Takes the way that large data would.
        monkeypatch.setattr(hinge, limit, 4)
    x, y = two_classes(*shape)
    w = np.random.default_rng(1).uniform(0.2, 3, len(y))
    ours = tk.LinearClassifier(alpha, loss="hinge", standardize=False, risk=0.2).fit(form(x), y, w)
    theirs = SVC(kernel="linear", C=1 / (alpha * w.sum()), tol=1e-7).fit(x, y, w)

    def objective(model):
        shortfall = np.maximum(1 - (2 * y - 1) * model.decision_function(x), 0)
        return np.average(shortfall, weights=w) + alpha / 2 * np.sum(model.coef_**2)

    assert objective(ours) <= objective(theirs) * (1 + 1e-8)
    assert_allclose(ours.coef_, theirs.coef_[0], atol=1e-3)


def test_risk_is_the_error_rate_of_refitting():
    x, y = two_classes(150, 5)
    model = tk.LinearClassifier([0.3, 0.01], loss="hinge", risk=folds(150)).fit(x, y)
    for alpha, risk in zip(model.alpha, model.curve_.risk, strict=True):
        single = tk.LinearClassifier(alpha, loss="hinge", risk=0.5)
        errors = [
            single.fit(x[train], y[train]).predict(x[test]) != y[test] for train, test in model.risk
        ]
        assert_allclose(risk, np.mean(errors), atol=1e-9)
    assert not hasattr(model, "predict_proba")


def test_each_class_stands_against_the_rest():
    x, y = linear_data(120, 4)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))]
    model = tk.LinearClassifier(0.05, loss="hinge", keep=[0], risk=2).fit(x, labels)
    for label, coef in zip(model.classes_, model.coef_, strict=True):
        alone = tk.LinearClassifier(0.05, loss="hinge", keep=[0], risk=2).fit(x, labels == label)
        assert_allclose(coef, alone.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"penalty": "lasso"}, "logistic"), ({"alpha": 0}, "positive"), ({"risk": "alo"}, "risk=10")],
)
def test_what_hinge_cannot_do_is_explained(arguments, message):
    with pytest.raises(tk.InputError, match=message):
        tk.LinearClassifier(loss="hinge", **arguments).fit(*two_classes(40, 3))
