import numpy as np
import pytest
from numpy.testing import assert_allclose

import tikhon as tk

MAKERS = {
    "spline": lambda sign: tk.SplineRegressor(monotone=sign),
    "additive": lambda sign: tk.AdditiveRegressor(monotone={0: sign}),
}


def assay(rows, rng):
    x = rng.uniform(0, 10, rows)
    return x[:, None], 5 * x**2 / (16 + x**2) + 0.15 * rng.normal(size=rows)


@pytest.mark.filterwarnings("ignore::tikhon.DataWarning")
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", MAKERS)
def test_covers_the_x_of_a_new_observation(name, sign):
    rng, covered = np.random.default_rng(0), []
    for _ in range(6):
        (x, y), (new, seen) = assay(150, rng), assay(300, rng)
        model = MAKERS[name](sign).fit(x, sign * y)
        found, lower, upper = model.inverse(sign * seen, 0.9)
        covered.append((lower <= new[:, 0]) & (new[:, 0] <= upper))
    assert 0.86 < np.mean(covered) < 0.95
    known = ~np.isnan(found)
    assert_allclose(model.predict(found[known, None]), sign * seen[known], atol=1e-9)
    assert ((lower <= found) & (found <= upper))[known].all()


def test_a_y_that_is_never_reached_has_no_x_but_a_bound():
    x, y = assay(150, np.random.default_rng(0))
    with pytest.warns(tk.DataWarning, match="2 of 2 values"):
        found, lower, upper = tk.SplineRegressor(monotone=1).fit(x, y).inverse([-9, 9])
    assert np.isnan(found).all()
    assert_allclose([lower, upper], [[-np.inf, x.max()], [x.min(), np.inf]])


def test_a_flat_stretch_gives_its_middle_and_lies_within_the_interval():
    x = np.linspace(0, 3, 200)
    y = x + np.sin(2 * np.pi * x / 3) + 0.1 * np.random.default_rng(0).normal(size=200)
    model = tk.SplineRegressor(monotone=1).fit(x, y)
    flat = x[model.predict(x) == model.predict([1.5])]
    found, lower, upper = model.inverse(model.predict([1.5])[0])
    assert np.ptp(flat) > 0.5
    assert found == pytest.approx(flat.mean(), abs=0.02)
    assert lower < flat.min() < flat.max() < upper


def test_refusals():
    x, y = assay(50, np.random.default_rng(0))
    with pytest.raises(tk.InputError, match="needs a monotone fit"):
        tk.SplineRegressor().fit(x, y).inverse(1)
    with pytest.raises(tk.InputError, match="one column"):
        MAKERS["additive"](1).fit(np.column_stack([x, x[::-1]]), y).inverse(1)
    model = MAKERS["spline"](1).fit(x, y)
    with pytest.raises(tk.InputError, match="missing"):
        model.inverse([np.nan])
    with pytest.raises(tk.InputError, match="level"):
        model.inverse(1, level=95)
