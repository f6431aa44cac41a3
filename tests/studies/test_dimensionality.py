import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import sparse

import tikhon as tk
from tikhon.studies import dimensionality

PROPERTIES = ["cube_edge", "nearest_to_centre", "nearer_an_edge", "own_projection"]


def test_closed_forms_give_the_published_numbers():
    found = tk.diagnose(np.random.default_rng(0).random((200, 10)))
    assert round(found.cube_edge.closed_form, 3) == 0.794
    assert round(found.nearest_to_centre.closed_form, 3) == 0.567
    assert round(found.own_projection.closed_form, 1) == 3.1
    assert found.nearer_an_edge.closed_form > 0.999
    # On a line only the two outermost of n points can be, each half of the time.
    assert_allclose(dimensionality.nearer_an_edge(50, 1), 1 / 50, rtol=1e-3)


@pytest.mark.parametrize("columns", [3, 10])
@pytest.mark.parametrize("source", ["lognormal", "poisson"])
def test_independent_columns_measure_the_closed_forms(columns, source):
    draw = getattr(np.random.default_rng(0), source)
    found = [tk.diagnose(draw(size=(200, columns)), random_state=seed) for seed in range(60)]
    for name in PROPERTIES:
        measured, closed = np.median([getattr(one, name) for one in found], axis=0)
        assert_allclose(measured, closed, rtol=0.1, err_msg=name)


@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_a_curved_surface_shows_its_dimension(dimension):
    rng = np.random.default_rng(0)
    x = np.sin(rng.random((1500, dimension)) @ rng.normal(size=(dimension, 30)) * 2)
    found = tk.diagnose(np.vstack([x, x[:300]]))
    assert_allclose(found.intrinsic_dimension, dimension, rtol=0.15)
    assert found.cube_edge.measured < found.cube_edge.closed_form


def test_linear_dimension_counts_components():
    rng = np.random.default_rng(0)
    assert tk.diagnose(rng.normal(size=(40, 3)) @ rng.normal(size=(3, 3000))).linear_dimension == 3


def test_text_constants_and_gaps():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.random(60), "town": list("xyz") * 20, "b": rng.random(60), "c": 0.1}
    )
    frame.loc[3, "a"] = np.nan
    found = tk.diagnose(frame)
    assert found.columns == 2
    assert "town, c" in str(found.summary())
    assert found.summary().to_frame().shape == (5, 3)
    pyplot.close(found.plot())
    with pytest.raises(tk.InputError, match="no numeric column"):
        tk.diagnose(frame[["town", "c"]])
    with pytest.raises(tk.InputError, match="at least 5 rows"):
        tk.diagnose(frame[:3])


def test_two_distinct_rows_have_no_intrinsic_dimension():
    found = tk.diagnose(np.arange(20) % 2)
    assert np.isnan(found.intrinsic_dimension)
    pyplot.close(found.plot())


def test_sparse_equals_dense():
    x = np.random.default_rng(0).poisson(0.3, (80, 12))
    assert str(tk.diagnose(sparse.csr_array(x))) == str(tk.diagnose(x))


def test_it_does_without_scikit_learn():
    code = (
        "import sys, numpy, tikhon; tikhon.diagnose(numpy.eye(9)).summary();"
        "sys.exit('sklearn' in sys.modules or 'matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
