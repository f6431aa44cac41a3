"""Exact fits in patches, and the compiled loops under them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import fitted_patches
from scipy.spatial.distance import cdist

from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.oblique import turned_widths
from tikhon.families.kernel.widths import Likelihood, Widths
from tikhon.kernels import Gaussian, Laplace, Matern


def patch_problem(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.integers(0, 30, (rows, 2)), rng.integers(0, 4, rows)]).astype(float)
    y = np.sin(x[:, :1] / 4) + x[:, 2:] % 2 + 0.1 * rng.normal(size=(rows, 1))
    metric = Metric(np.zeros(3), np.array([0.1, 0.03, 0.5]), np.arange(3) == 2, 1)
    return (Laplace(city_block=True), metric, 0.1), x, y, rng.uniform(0.5, 2, rows)


def test_one_patch_is_kriging_and_leaves_rows_out_exactly():
    settings, x, y, w = patch_problem(40)
    x[:5] = x[5:10]
    fit = fitted_patches(*settings, x, y, w, 100, 100)
    scaled = x[:, :2] * [0.1, 0.03]
    products = np.exp(-cdist(scaled, scaled, "cityblock") - 0.5 * (x[:, 2:] != x[:, 2]))
    system = np.block([[products + np.diag(0.1 / w), np.ones((40, 1))], [np.ones(40), 0]])
    solution = np.linalg.solve(system, np.append(y, 0))
    assert_allclose(fit.model.predict(x), products @ solution[:-1] + solution[-1])
    for row in range(40):
        rest = np.arange(40) != row
        without = fitted_patches(*settings, x[rest], y[rest], w[rest], 100, 100)
        assert_allclose(fit.left_out[row], without.model.predict(x[[row]]))


@given(st.integers(0, 50))
def test_patches_come_close_to_the_exact_fit(seed):
    settings, x, y, w = patch_problem(600, seed)
    exact, pieces = (fitted_patches(*settings, x, y, w, size, 2 * size) for size in (600, 100))
    assert len(pieces.model.patches) >= 6
    assert (
        np.sqrt(
            np.mean(
                (
                    pieces.model.predict(x + np.array([0.3, 0, 0]))
                    - exact.model.predict(x + np.array([0.3, 0, 0]))
                )
                ** 2
            )
        )
        < 0.02
    )
    # Each row is predicted by the patch that fitted it.
    assert_allclose(
        y[:, 0] - pieces.model.predict(x), (y - pieces.left_out)[:, 0] * (1 - pieces.leverage)
    )


@pytest.mark.parametrize("noise", [0.1, 1e-7])
def test_single_precision_is_used_only_where_it_is_safe(noise):
    (_, _, _), x, y, w = patch_problem(200)
    metric = Metric(np.zeros(3), np.array([0.1, 0.03, 0.5]), np.arange(3) == 2, 2)
    double, single = (
        fitted_patches(
            Gaussian(),
            metric,
            noise,
            x + 1e6 * (np.arange(3) == 0),
            1e30 * y,
            w,
            200,
            200,
            single=single,
        )
        for single in (False, True)
    )
    assert_allclose(single.left_out / 1e30, double.left_out / 1e30, atol=1e-3)
    assert np.array_equal(single.left_out, double.left_out) == (noise < 1e-3)


@given(st.integers(1, 11), st.sampled_from([0.01, 1, 100]))
def test_compiled_covariances_are_the_kernel_at_the_distances(width, scale):
    rng, categorical = np.random.default_rng(width), np.arange(width) % 3 == 2
    x = np.where(categorical, rng.integers(0, 3, (530, width)), rng.normal(size=(530, width)))
    scales = scale * rng.uniform(0.2, 1, width)
    gaps = np.abs(x[:9, None] - x)
    gaps = np.where(categorical, gaps > 0, gaps) * scales
    for kernel in Gaussian(), Laplace(), Laplace(city_block=True), Matern(1.5), Matern(), Matern(1):
        metric = Metric(np.zeros(width), scales, categorical, kernel.power)
        metric.expect(np.inf)
        points, plain = metric.place(x), kernel.profile(np.linalg.norm(gaps, kernel.power, axis=2))
        assert_allclose(metric.covariances(kernel, points[:9], points), plain, atol=1e-13)


def wave_problem():
    x = np.random.default_rng(0).normal(size=(400, 4))
    y = np.sin(x @ [[1.5], [-1.5], [1.5], [0]]) + 0.1 * np.random.default_rng(1).normal(
        size=(400, 1)
    )
    metric = Metric(np.zeros(4), np.ones(4), np.zeros(4, bool), 2)
    return Likelihood(Matern(1.5), x, y, np.ones(400), metric, restarts=False)


def test_the_shear_gradient_is_the_likelihoods():
    problem, rows = wave_problem(), np.arange(60)

    def score(shear):
        points = problem.x[rows] @ (np.eye(4) + shear)
        covariance = problem.kernel.profile(cdist(points, points)) + 0.2 * np.eye(60)
        contrasts = np.linalg.svd(np.ones((1, 60)))[2][1:]
        inner, y = contrasts @ covariance @ contrasts.T, contrasts @ problem.y[rows, 0]
        return 59 * np.log(y @ np.linalg.solve(inner, y)) + np.linalg.slogdet(inner)[1]

    steps = 1e-5 * np.eye(16).reshape(16, 4, 4)
    plain = [(score(step) - score(-step)) / 2e-5 for step in steps]
    gradient = problem.shear_gradient(Widths(problem.standard, 0.2), rows)[0]
    assert_allclose(gradient.ravel(), plain, atol=1e-4)


def test_axes_turn_to_the_direction_of_a_wave():
    problem, rows = wave_problem(), np.arange(400)
    rotation = turned_widths(problem, problem.learn(rows), rows).metric.rotation
    directions, sizes, _ = np.linalg.svd(rotation)
    assert abs(directions[:, 0] @ [1, -1, 1, 0]) > 0.99 * 3**0.5
    assert sizes[0] > 5 * sizes[1]
