import numpy as np
import pytest
from numpy.testing import assert_allclose

from tikhon.numerics import lbfgs


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("count", [0, 2, 7])
def test_the_two_loops_equal_dense_updates_by_the_last_steps(count, dtype, tolerance):
    rng, length, size = np.random.default_rng(0), 3, 5
    steps = rng.normal(size=(count, size)).astype(dtype)
    changes = steps * np.arange(1, size + 1, dtype=dtype)
    memory, inverse = lbfgs.Memory.empty(length, size, dtype), np.eye(size)
    for step, change in zip(steps, changes, strict=True):
        lbfgs.remember(memory, step, change, float(step @ change))
        inverse = np.eye(size) * (step @ change) / (change @ change)
    for step, change in zip(steps[-length:], changes[-length:], strict=True):
        left = np.eye(size) - np.outer(step, change) / (step @ change)
        inverse = left @ inverse @ left.T + np.outer(step, step) / (step @ change)

    vector = rng.normal(size=size).astype(dtype)
    expected = inverse @ vector
    multipliers = lbfgs.first_loop(memory, vector)
    lbfgs.rescale(memory, vector)
    lbfgs.second_loop(memory, multipliers, vector)
    assert_allclose(vector, expected, atol=tolerance)
