"""The automatic model's shortcuts for groups and time, each against a plain refit."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plainly import fitted_patches

import tikhon as tk
from tikhon.auto import kernels
from tikhon.auto.kernels import PatchKernel
from tikhon.auto.shared_widths import design_effects, sharing_work
from tikhon.contracts import grid
from tikhon.data.layout import UNSEEN, Layout
from tikhon.data.sample import Sample
from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.patch_refits import refit_cells
from tikhon.kernels import Gaussian, Laplace
from tikhon.losses import loss_named

FIT = grid(fit=0.0)
WAYS = ["groups", "time", "both"]


def table(rows, size, signal=1.0, seed=0):
    """Two of the columns, and most of the noise, belong to groups of ``size`` consecutive rows."""
    rng, groups = np.random.default_rng(seed), np.arange(rows) // size
    x = rng.normal(size=(rows, 4))
    x[:, 2:] = rng.normal(size=(rows, 2))[groups]
    noise = rng.normal(size=rows)[groups] + 0.5 * rng.normal(size=rows)
    return x, signal * (2 * np.sin(x[:, 0] * x[:, 1]) + x[:, 2]) + 0.5 * noise, groups


def sample_of(way, rows, size, classes=0):
    x, y, groups = table(rows, size)
    # Some rows then have the same x, in one group or period and on both sides of a split.
    x[:, :2] = x[:, :2].round()
    if classes:
        y = 1.0 * np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    weights = np.random.default_rng(1).uniform(0.5, 2, rows)
    sample = Sample(x, y, weights / weights.mean(), Layout(4), loss_named(None, classes))
    return replace(
        sample,
        groups=None if way == "time" else groups,
        time=None if way == "groups" else np.arange(rows),
    )


def quick_path(sample, family):
    splits = tk.risk.KFold(5).splits(sample)
    return sharing_work(family.path(sample), splits), splits


def refitted(path, split):
    """One exact fit to the training rows, at the split's widths."""
    problem, widths, sample = path.likelihood, path.split_widths(split), path.sample
    train, test = path.splits[split]
    rows = problem.x[train], problem.y[train], problem.weights[train]
    fit = fitted_patches(problem.kernel, widths.metric, widths.noise, *rows, len(train), len(train))
    scores = fit.model.predict(np.column_stack([sample.x[test], np.full(len(test), UNSEEN)]))
    return path.scale(sample.take(train), kernels.flat(path.fits.left_out[train])).apply(scores)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("way", WAYS)
def test_one_patch_holds_rows_out_exactly(way, classes):
    path, splits = quick_path(sample_of(way, 720, 16, classes), PatchKernel(Gaussian()))
    for k in range(len(splits)):
        links = path.validation(splits).predict(k, FIT)[:, 0]
        assert_allclose(links, refitted(path, k), atol=1e-8)


@pytest.mark.parametrize("size", [10, 200])
@pytest.mark.parametrize("way", WAYS)
def test_many_patches_come_close_to_a_refit(way, size, monkeypatch):
    """Groups of 200 fill their patches, which must then look farther for training rows."""
    monkeypatch.setattr(kernels, "ONE_PATCH_ROWS", 200)
    monkeypatch.setattr(kernels, "_PATCH_ROWS", 200)
    sample = sample_of(way, 1200, size)
    sample.x[:, :2] = table(1200, size)[0][:, :2]
    path, splits = quick_path(sample, PatchKernel(Laplace(city_block=True)))
    assert len(path.fits.each[0].cells) > 8
    y = np.concatenate([sample.y[test] for _, test in splits])
    quick = np.concatenate([path.held_out_links(k) for k in range(len(splits))])
    plain = np.concatenate([refitted(path, k) for k in range(len(splits))])
    assert 1 / 1.3 < np.mean((quick - y) ** 2) / np.mean((plain - y) ** 2) < 1.3
    # In the same cells, no target but the training rows' has a say.
    split, problem = splits[-1], path.likelihood
    hidden = np.full_like(problem.y, np.nan)
    hidden[split.train] = problem.y[split.train]
    blind = replace(problem, y=hidden)
    scores = refit_cells(path.fits.each[0], blind, path.widths, split, problem.x[split.test])
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("varied", [False, True])
def test_no_target_of_a_fold_reaches_its_predictions(varied):
    """Not even by where the cuts fall, in a category of whole groups or in the groups' column."""
    x, y, groups = table(900, 3)
    x = np.column_stack([x[:, 0] * varied, groups // 5 * varied, groups])
    settings = Gaussian(), Metric(np.zeros(3), np.array([0.2, 1, 3]), np.arange(3) > 0, 2), 0.1
    folds = groups % 5
    first, second = (
        fitted_patches(*settings, x, target[:, None], np.ones(900), 50, 100, True, folds)
        for target in (y, y + 9 * (folds == 0) * np.sin(groups))
    )
    assert np.isfinite(first.without_fold).all()
    assert_allclose(first.without_fold[folds == 0], second.without_fold[folds == 0], atol=1e-9)
    assert {cut.column for cut in first.model.cuts.values()} <= ({0, 1} if varied else {2})


@pytest.mark.parametrize(("way", "rows"), [*((way, 200) for way in WAYS), ("time", 720)])
def test_small_tables_and_forward_splits_learn_nothing_from_held_out_rows(way, rows):
    sample, family = sample_of(way, rows, 8), PatchKernel(Gaussian())
    sample.x[:, :2] = table(rows, 8)[0][:, :2]
    path, splits = quick_path(sample, family)
    y = sample.y.copy()
    y[splits[2].test] *= -3
    other = sharing_work(family.path(replace(sample, y=y)), splits)
    assert_allclose(path.held_out_links(2), other.held_out_links(2))


def test_design_effects_are_the_variance_ratios_of_slopes():
    x, _, groups = table(4000, 10)
    draws = np.stack([table(4000, 10, 0, seed)[1] for seed in range(1, 601)], axis=1)
    ratios = np.var(x.T @ draws, axis=1) / np.sum(x**2, axis=0) / draws.var()
    assert_allclose(design_effects(x, draws[:, :20], groups), ratios, rtol=0.15)
    assert_allclose(design_effects(x, draws[:, :1], np.arange(4000)), 1)


@pytest.mark.parametrize("way", ["groups", "time"])
def test_group_effects_in_noise_give_no_more_skill_than_under_refits(way):
    ratios = []
    for seed in range(3):
        x, y, groups = table(720, 40, signal=0, seed=seed)
        given = {way: groups if way == "groups" else np.arange(720)}
        quick, plain = (tk.Regressor(["kernel"], risk=r).fit(x, y, **given) for r in ("auto", 5))
        ratios.append(quick.risk_ / plain.risk_)
    assert 0.97 < np.mean(ratios) < 1.1


@pytest.mark.parametrize(("rows", "size"), [(16, 8), (16, 1), (720, 360), (720, 719), (720, 1)])
@pytest.mark.parametrize("way", ["groups", "time"])
def test_odd_groups_and_times(way, rows, size):
    x, y, groups = table(rows, size)
    for model, target in (tk.Regressor(), np.exp(y)), (tk.Classifier(), np.arange(rows) % 2):
        assert np.isfinite(model.fit(x, target, **{way: groups}).curve_.risk).all()
