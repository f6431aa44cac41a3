"""The products of each fold's rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tikhon.streaming.dealing import products


@pytest.mark.parametrize("width", [5, 70])
def test_products_are_each_runs_own(width):
    dealt = np.random.default_rng(0).normal(size=(width, 700))
    expected = [np.einsum("ik,jk->ij", run, run) for run in np.split(dealt, [1, 600], axis=1)]
    assert_allclose(products(dealt, np.array([0, 1, 600, 700])), expected, atol=1e-10)
