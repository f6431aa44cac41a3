"""Predicting a split's held-out rows from the cells of a fit to all rows."""

import numpy as np

from tikhon.contracts import Split
from tikhon.families.kernel.division import PatchCell
from tikhon.families.kernel.model import KernelExpansion
from tikhon.families.kernel.patches import Distinct, Kriging, PatchFit
from tikhon.families.kernel.widths import Likelihood, Widths
from tikhon.numerics.threads import map_threads
from tikhon.plain import BoolArray, FloatArray, IntArray

# So many of a cell's rows stand for it in a search for the training rows nearest to it.
_PROBES = 8


def refit_cells(
    fit: PatchFit, problem: Likelihood, widths: Widths, split: Split, new_x: FloatArray
) -> FloatArray:
    """Predictions at ``new_x``, which stands for the split's held-out rows. Each is from its own
    cell's patch, fitted again to the training rows alone."""
    kernel, metric = problem.kernel, widths.metric
    train, test = split
    trained = np.zeros(len(fit.model.expansion.centres), dtype=bool)
    trained[fit.which[train]] = True
    predictions = np.empty((len(test), problem.y.shape[1]))

    def refit(cell: PatchCell) -> None:
        wanted = np.isin(fit.which[test], cell.own_rows)
        if not wanted.any():
            return
        near = cell.rows
        if not cell.keeps_enough(trained):
            count = int(np.ceil(trained.mean() * len(near)))
            near = _nearest(fit.model.expansion, new_x[wanted], trained, count)
        # Copies are merged afresh, since some may be held out.
        rows = train[np.isin(fit.which[train], near)]
        x, mean, total, _ = Distinct.of(problem.x[rows], problem.y[rows], problem.weights[rows])
        points = metric.place(x)
        exact = Kriging.of(kernel, metric, points, mean, widths.noise / total)
        expansion = KernelExpansion(kernel, metric, np.asfortranarray(points))
        predictions[wanted] = expansion.times(new_x[wanted], exact.coef) + exact.intercept

    map_threads(refit, fit.cells)
    return predictions


def _nearest(whole: KernelExpansion, x: FloatArray, among: BoolArray, count: int) -> IntArray:
    probes = whole.metric.place(x[:: len(x) // _PROBES + 1])
    away = whole.metric.distances(probes, whole.centres).min(axis=0)
    return np.flatnonzero(among)[np.argsort(away[among], kind="stable")[:count]]
