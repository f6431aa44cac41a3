"""Each example runs, draws its figure, and shows what it claims to."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def example(name, *arguments):
        result = runpy.run_path(EXAMPLES / f"{name}.py")["main"](*arguments)
        assert (tmp_path / f"{name}.png").exists()
        return result

    monkeypatch.chdir(tmp_path)
    yield example
    pyplot.close("all")


def test_every_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in EXAMPLES.glob("*.py"))


def test_choosing_a_polynomial(run):
    risks = run("choosing_a_polynomial")
    published = [2049, 1644, 1565, 1468, 797, 792, 863, 812, 886, 947]
    assert_allclose(risks["fpe"], np.array(published) / 1e4, atol=2e-4)
    choices = {"fpe": 6, "schwarz": 6, "gcv": 5, "bic": 5, "vc": 5, "shibata": 8}
    assert {name: risks[name].argmin() + 1 for name in choices} == choices


def test_smoother_width(run):
    (wide_dof, wide_bias, wide_variance), (dof, bias, variance) = run("smoother_width").values()
    assert (round(wide_dof), round(dof)) == (2, 10)
    assert wide_bias > 10 * bias
    assert variance > 5 * wide_variance


def test_weight_decay(run):
    train, test, largest = run("weight_decay")
    assert train[0] < train[1] < train[2]
    assert test[1] < min(test[0], test[2])
    assert largest[0] > 1e4 > 10 > largest[1]


def test_ridge_as_map(run):
    assert_allclose(*run("ridge_as_map"), atol=1e-5)


def test_universal_approximation(run):
    for name, error in run("universal_approximation").items():
        assert error[-1] < min(error[0] / 10, 0.01), name


def test_risk_estimates(run):
    for ratios in run("risk_estimates", 3).values():
        assert all((ratio >= 1).all() for ratio in ratios.values())
        assert np.median(ratios["default"]) < 2


def test_spline(run):
    assert 6 < run("spline").dof_ < 16
