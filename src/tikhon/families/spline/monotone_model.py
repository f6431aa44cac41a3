"""A monotone cubic spline, which goes straight on beyond its knots."""

from dataclasses import dataclass, replace
from math import perm

import numpy as np

from tikhon.bases.bsplines import Run, Splines
from tikhon.contracts import Model
from tikhon.families.spline.model import check_derivative
from tikhon.plain import FloatArray, Matrix


@dataclass(frozen=True, eq=False)
class MonotoneSpline(Model):
    """``covariance`` is that of ``coef`` without the constraint, if ``noise`` is 1.

    ``penalty`` is on the scale where the knots span 1.
    """

    splines: Splines
    coef: FloatArray
    sign: int
    covariance: FloatArray
    penalty: float
    noise: float

    # Its knots can be values of the training rows.
    keeps_rows = True

    def predict(self, x: Matrix) -> FloatArray:
        inside = np.clip(x[:, 0], *self.splines.knots[[0, -1]])
        values = self.splines.combine(inside, self.coef[None], exact_flats=True)[0]
        beyond = np.flatnonzero(inside != x[:, 0])
        values[beyond] += (x[beyond, 0] - inside[beyond]) * self.derivative(x[beyond], 1)
        return values

    def derivative(self, x: Matrix, order: int) -> FloatArray:
        check_derivative(order)
        if not order:
            return self.predict(x)
        edges, cell = self.splines.edges, np.searchsorted(self.splines.knots, x[:, 0], "right")
        widths = np.diff(edges)[cell]
        place = np.clip((x[:, 0] - edges[cell]) / widths, 0, 1)
        powers = self.splines.polynomials(self.coef[None], exact_flats=True)[:, 0, cell]
        terms = (perm(k, order) * powers[k] * place ** (k - order) for k in range(order, 4))
        return sum(terms, np.zeros(len(x))) / widths ** min(order, 3)

    def variance(self, x: Matrix) -> FloatArray:
        """Beyond the knots, the prior lets the true curve bend away from the straight line."""
        ends = self.splines.knots[[0, -1]]
        beyond = np.abs(x[:, 0] - np.clip(x[:, 0], *ends)) / np.ptp(ends)
        own = row_variances(extended_run(self.splines, x[:, 0]), self.covariance)
        return self.noise * (own + beyond**3 / (3 * self.penalty))

    def scaled_variance(self, factors: FloatArray) -> "MonotoneSpline":
        return replace(self, noise=self.noise * factors.item())

    def monotone(self) -> dict[int, int]:
        return {0: self.sign}

    def notes(self) -> list[str]:
        return [f"The curve is held so that it never {'falls' if self.sign > 0 else 'rises'}."]


def extended_run(splines: Splines, x: FloatArray) -> Run:
    """The splines at x, with their straight stretches going on for ever."""
    inside = np.clip(x, *splines.knots[[0, -1]])
    start, values = splines.run(inside)
    slopes = splines.pieces[1][:, [0, -1]] / np.diff(splines.edges)[[0, -1]]
    beyond = np.flatnonzero(inside != x)
    excess = x[beyond] - inside[beyond]
    values[:, beyond] += slopes[:, (excess > 0).astype(np.intp)] * excess
    return Run(start, values)


def row_variances(run: Run, covariance: FloatArray) -> FloatArray:
    start, values = run
    variances = np.zeros(len(start))
    for j, k in zip(*np.triu_indices(len(values)), strict=True):
        variances += (1 + (j < k)) * values[j] * values[k] * covariance.diagonal(k - j)[start + j]
    return np.maximum(variances, 1e-300)
