"""Newton steps under a ridge penalty, by preconditioned conjugate gradients."""

import numpy as np

from tikhon.families.linear.solvers.newton import Batch, Derivatives, Stepper
from tikhon.plain import FloatArray

_MAX_ITERATIONS = 500
MAX_FACTORIZED = 4000
"""The most weights whose Hessian is formed."""


def inverse_root(matrix: FloatArray, rounding: float) -> FloatArray:
    """R with ``R.T @ R`` the inverse of a positive semidefinite matrix, given a tiny ridge."""
    diagonal = matrix.diagonal()
    ridge = np.diag(np.where(diagonal > 0, rounding * diagonal, 1))
    for boost in (1, 1e2, 1e4):
        try:
            return _invert_lower(np.linalg.cholesky(matrix + boost * ridge))
        except np.linalg.LinAlgError:
            continue
    return np.diag(1 / np.sqrt(np.maximum(diagonal, 0) + ridge.diagonal()))


def _invert_lower(lower: FloatArray) -> FloatArray:
    """In place, by halves. NumPy has no triangular solver, and SciPy's BLAS would fight its own."""
    half = len(lower) // 2
    if half < 24:
        lower[:] = np.linalg.inv(lower)
    else:
        first, second = _invert_lower(lower[:half, :half]), _invert_lower(lower[half:, half:])
        lower[half:, :half] = -second @ (lower[half:, :half] @ first)
    return lower


class ByConjugateGradients(Stepper):
    """The preconditioner is at first a diagonal. Whenever the iterations have cost as much as
    factorizing a Hessian would, one that stands for the whole batch takes its place."""

    root: FloatArray | None = None
    spent = 0.0

    def penalties(self, batch: Batch) -> FloatArray:
        return (batch.scales * batch.weights) ** 2 @ self.penalty.factors / 2

    def step(
        self, batch: Batch, link: FloatArray, local: Derivatives, tolerances: FloatArray, tries: int
    ) -> FloatArray:
        ridge = batch.alphas[:, None] * self.penalty.factors * batch.scales**2
        moving = batch.scales > 0
        iteration, factorization = self._costs(len(link))
        if self.spent + iteration > factorization:
            self._factorize(batch, link, ridge)
        diagonal = self._diagonal(local) + ridge
        residual = -(self.design.gradient(local.gradient) + ridge * batch.weights) * moving
        direction = self._precondition(residual, diagonal) * moving
        size = np.vecdot(residual, direction)
        # A diagonal can understate the error by far, so it has to cut the residual by more.
        enough = 1e-3 * size if self.root is None else np.maximum(1e-2 * size, tolerances)
        weights, going = batch.weights.copy(), size > 0
        for count in range(_MAX_ITERATIONS):
            bent = (self._times_hessian(local, direction) + ridge * direction) * moving
            bend = np.vecdot(direction, bent)
            length = np.divide(size, bend, out=np.zeros_like(size), where=going & (bend > 0))
            weights += length[:, None] * direction
            residual -= length[:, None] * bent
            steepest = self._precondition(residual, diagonal) * moving
            last, size = size, np.vecdot(residual, steepest)
            going &= (size > enough) & (bend > 0)
            self.spent += iteration * (count > 0)
            if not going.any() or (self.spent > factorization and count > 20):
                break
            turn = np.divide(size, last, out=np.zeros_like(size), where=going)
            direction = steepest + turn[:, None] * direction
        return weights

    def _costs(self, fits: int) -> tuple[float, float]:
        """Rough operation counts of one iteration and of one factorization."""
        design, count = self.design, len(self.penalty.factors)
        iteration = 4 * design.cost * max(fits * self.datafit.links, 16) + 5e6
        factorization = (design.rows + 3 * count) * count**2 + 5e6
        return iteration, factorization if count <= MAX_FACTORIZED else np.inf

    def _factorize(self, batch: Batch, link: FloatArray, ridge: FloatArray) -> None:
        everything = np.arange(ridge.shape[1])
        hessian = self.design.hessian(everything, *self.typical(batch, link))
        hessian[everything, everything] += ridge.mean(axis=0)
        if self.datafit.links > 1:
            # No step adds one amount to all classes, so that direction may be made stiff.
            same = everything.reshape(self.datafit.links, -1)
            hessian[same[:, None], same] += hessian.diagonal()[same].mean(axis=0)
        rounding = 1e4 * np.finfo(np.float64).eps + 8 * np.finfo(link.dtype).eps
        self.root, self.spent = inverse_root(hessian, float(rounding)).astype(link.dtype), 0.0

    def _diagonal(self, local: Derivatives) -> FloatArray:
        """What it would be if the rows' curvature had nothing to do with the columns."""
        bend = local.curvature.sum(axis=2) - np.square(local.coupling).sum(axis=2)
        return np.maximum(bend.mean(axis=1, keepdims=True), 1e-30)

    def _precondition(self, residual: FloatArray, diagonal: FloatArray) -> FloatArray:
        if self.root is None:
            step = residual / diagonal
        else:
            half = self.root @ residual.T.astype(self.root.dtype)
            step = (half.T @ self.root).astype(np.float64)
        if self.datafit.links > 1:
            by_class = step.reshape(len(step), self.datafit.links, -1)
            by_class -= by_class.mean(axis=1, keepdims=True)
        return step

    def _times_hessian(self, local: Derivatives, direction: FloatArray) -> FloatArray:
        change = self.design.link(direction)
        bent = change * local.curvature
        if local.coupling.size:
            bent -= local.coupling * (change * local.coupling).sum(axis=1, keepdims=True)
        return self.design.gradient(bent)
