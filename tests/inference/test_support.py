import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import tikhon as tk
from tikhon.data.drawn import Drawn
from tikhon.data.layout import Layout
from tikhon.data.sample import Sample
from tikhon.inference.support import learn_support
from tikhon.losses import Squared


def support_of(x):
    rows, width = x.shape
    sample = Sample(x, np.zeros(rows), np.ones(rows), Layout(width), Squared())
    return learn_support(Drawn.whole(sample))


def spectra(rng, shape):
    shapes = np.sin(np.outer(np.arange(1, 5), np.linspace(0.3, 3, shape[1])))
    return rng.normal(size=(shape[0], 4)) @ shapes + 0.02 * rng.normal(size=shape)


SOURCES = {
    "uniform": lambda rng, shape: rng.random(shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "rare counts": lambda rng, shape: rng.poisson(0.05, shape) * 1.0,
    "spectra": spectra,
    "sparse": lambda rng, shape: sparse.csr_array(
        rng.normal(size=shape) * (rng.random(shape) < 0.03)
    ),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shape", [(25, 1), (50, 10), (442, 10), (30, 300), (1500, 100)])
def test_few_fresh_rows_are_flagged(source, shape):
    rng, draw = np.random.default_rng(0), SOURCES[source]
    shares = [
        support_of(draw(rng, shape)).outside(draw(rng, (100, shape[1]))).mean()
        for _ in range(40 if shape[0] < 1000 else 5)
    ]
    assert np.mean(shares) < 0.05


def test_a_heavy_column_does_not_blind_the_others():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.random(400), rng.normal(size=400), rng.standard_cauchy((400, 5))])
    x[7, 3] = 999_999_999
    new = np.tile(np.median(x, axis=0), (4, 1))
    new[1, 0], new[2, 0], new[3, 1] = 1.5, -0.5, 12
    assert support_of(x).outside(new).tolist() == [False, True, True, True]


def test_rows_off_the_subspace_are_flagged_though_each_cell_is_in_range():
    rng = np.random.default_rng(0)
    x = spectra(rng, (60, 900))
    support, scrambled = support_of(x), rng.permuted(x, axis=0)
    assert support.outside(scrambled).all()
    assert not support.outside(x).any()
    assert support.outside(sparse.csr_array(scrambled)).all()


@given(
    shape=st.sampled_from([(2, 1), (9, 3), (12, 40), (333, 500), (131, 2000), (70_001, 2)]),
    layout=st.sampled_from([np.asarray, np.asfortranarray, lambda x: x[::-1], lambda x: x[:, ::2]]),
    seed=st.integers(0, 100),
)
def test_ranges_are_exact_and_nested(shape, layout, seed):
    x = layout(np.random.default_rng(seed).standard_cauchy(shape))
    x.flags.writeable = False
    found = support_of(x)
    assert_array_equal([found.lowest, found.highest], [x.min(axis=0), x.max(axis=0)])
    ends = [found.floor, found.lowest, found.typical_low, found.typical_high, found.highest]
    assert (np.diff([*ends, found.ceiling], axis=0) >= 0).all()


@pytest.mark.parametrize("shape", [(80, 4), (20, 60)])
def test_units_do_not_matter(shape):
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=shape), rng.normal(size=(200, shape[1])) * rng.uniform(0, 4, (200, 1))
    scale = np.geomspace(1e-6, 1e6, shape[1])
    flagged = support_of(x).outside(new)
    assert 0 < flagged.mean() < 1
    assert_array_equal(support_of((x + 50) * scale).outside((new + 50) * scale), flagged)


def test_the_typical_range_drops_only_far_outliers():
    x = np.column_stack([np.linspace(0, 1, 200)] * 2 + [np.arange(200) < 3])
    x[0, 1] = 1e9
    found = support_of(x)
    assert found.typical_high[[0, 2]].tolist() == [1, 1]
    assert 1 <= found.typical_high[1] < 1.5


def test_unseen_levels_and_changed_constants_are_flagged_but_gaps_are_not(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.uniform(20, 60, 90), "town": list("abc") * 30, "year": 2020})
    tk.save(tk.LinearRegressor().fit(frame, rng.normal(size=90)), tmp_path / "model.tikhon")
    new = {"age": [40, np.nan, 90, 40, 40], "town": list("cabza"), "year": [2020] * 4 + [2021]}
    flagged = tk.load(tmp_path / "model.tikhon").outside(pd.DataFrame(new))
    assert flagged.tolist() == [False, False, True, True, True]


def test_sparse_rows_agree_with_dense_ones():
    rng = np.random.default_rng(0)
    x = rng.poisson(0.2, (300, 30)).astype(float)
    x[:, 0] = rng.uniform(100, 101, 300)
    new = x[:5].copy()
    new[1, 5], new[2, 5] = 50, -1
    for support in support_of(x), support_of(sparse.csr_array(x)):
        assert support.outside(new).tolist() == [False, True, True, False, False]
        new[3, 0] = 0
        assert support.outside(sparse.csr_array(new)).tolist() == [False, True, True, True, False]
        new[3, 0] = x[3, 0]


@pytest.mark.parametrize("order", "CF")
def test_nothing_large_is_copied(order):
    x = np.asarray(np.random.default_rng(0).random((40_000, 100)), order=order)
    support_of(x)
    tracemalloc.start()
    support_of(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 5
