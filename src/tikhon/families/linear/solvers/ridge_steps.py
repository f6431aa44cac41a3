"""Newton steps under a ridge penalty, by preconditioned conjugate gradients.

References
----------
Nocedal and Wright (2006), Numerical Optimization, 2nd edition, algorithms 5.3 and 7.1.
"""

import numpy as np

from tikhon.families.linear.solvers.newton import Batch, Derivatives, Stepper
from tikhon.families.linear.solvers.standardized import Stored
from tikhon.plain import FloatArray, is_sparse

_MAX_ITERATIONS = 500
_MIN_ITERATIONS = 20  # A step gets so many before it is cut short for a better preconditioner.
# An inexact Newton step cuts the squared residual by this. A diagonal preconditioner can understate
# the error by far, so with one it has to cut more.
_FORCING, _DIAGONAL_FORCING = 1e-2, 1e-3
_CALL_OVERHEAD_FLOPS = 5e6
MAX_FACTORIZED = 4000  # The most coefficients whose Hessian is formed: 128 MB of it.
# Curvature below this share of the diagonal's is rounding. A step along such a direction, which
# unpenalized dependent columns have, would divide noise by noise.
_FLAT = 1e-13


def inverse_root(matrix: FloatArray, jitter: float) -> FloatArray:
    """R with ``R.T @ R`` the inverse of a positive semidefinite matrix, given a tiny ridge."""
    diagonal = matrix.diagonal()
    ridge = np.diag(np.where(diagonal > 0, jitter * diagonal, 1))
    for boost in (1, 1e2, 1e4):
        try:
            return _invert_lower(np.linalg.cholesky(matrix + boost * ridge))
        except np.linalg.LinAlgError:
            continue
    return np.diag(1 / np.sqrt(np.maximum(diagonal, 0) + ridge.diagonal()))


def _without_null_space(root: FloatArray, matrix: FloatArray, jitter: float) -> FloatArray:
    """Makes it the pseudo-inverse's root. Its row for a dependent column is a null vector."""
    lengths = root**2 @ matrix.diagonal()
    suspects = np.flatnonzero(lengths * jitter > 1e-5)  # A null vector has about 1.
    curvatures = np.vecdot(root[suspects] @ matrix, root[suspects])
    null = np.linalg.qr(root[suspects[np.abs(curvatures) < _FLAT * lengths[suspects]]].T).Q
    return root - (root @ null) @ null.T if null.size else root


def _invert_lower(lower: FloatArray) -> FloatArray:
    """In place, by halves. NumPy has no triangular solver, and SciPy's BLAS would fight its own."""
    half = len(lower) // 2
    if half < 24:  # Smaller halves cost more in calls than they save.
        lower[:] = np.linalg.inv(lower)
    else:
        first, second = _invert_lower(lower[:half, :half]), _invert_lower(lower[half:, half:])
        lower[half:, :half] = -second @ (lower[half:, :half] @ first)
    return lower


class ByConjugateGradients(Stepper):
    """The preconditioner is at first a diagonal. Whenever the iterations have cost as much as
    factorizing a Hessian would, one that stands for the whole batch takes its place."""

    root: FloatArray | None = None
    spent_flops = 0.0

    def penalties(self, batch: Batch) -> FloatArray:
        return (batch.scales * batch.beta) ** 2 @ self.penalty.factors / 2

    def step(self, batch: Batch, local: Derivatives, tols: FloatArray, n_iter: int) -> FloatArray:
        ridge = batch.alphas[:, None] * self.penalty.factors * batch.scales**2
        free = batch.scales > 0
        iteration_flops, factor_flops = self._flops(len(ridge))
        if self.spent_flops + iteration_flops > factor_flops:
            self._factorize(batch, local, ridge)
        diagonal = self._diagonal(local) + ridge
        residual = -(self.design.gradient(local.gradient) + ridge * batch.beta) * free
        direction = self._precondition(residual, diagonal) * free
        rz = np.vecdot(residual, direction)
        goal = _DIAGONAL_FORCING * rz if self.root is None else np.maximum(_FORCING * rz, tols)
        beta, unsolved = batch.beta.copy(), rz > 0
        for count in range(_MAX_ITERATIONS):
            product = (self._times_hessian(local, direction) + ridge * direction) * free
            curvature = np.vecdot(direction, product)
            unsolved &= curvature > _FLAT * np.vecdot(direction, diagonal * direction)
            length = np.divide(rz, curvature, out=np.zeros_like(rz), where=unsolved)
            beta += length[:, None] * direction
            residual -= length[:, None] * product
            preconditioned = self._precondition(residual, diagonal) * free
            last_rz, rz = rz, np.vecdot(residual, preconditioned)
            unsolved &= rz > goal
            self.spent_flops += iteration_flops * (count > 0)
            if not unsolved.any() or (self.spent_flops > factor_flops and count > _MIN_ITERATIONS):
                break
            momentum = np.divide(rz, last_rz, out=np.zeros_like(rz), where=unsolved)
            direction = preconditioned + momentum[:, None] * direction
        return beta

    def _flops(self, fits: int) -> tuple[float, float]:
        """Rough operation counts of one iteration and of one factorization."""
        design, count = self.design, len(self.penalty.factors)
        iteration = 4 * design.cost * max(fits * self.outputs, 16)
        factor = (design.rows + 3 * count) * count**2 if count <= MAX_FACTORIZED else np.inf
        return iteration + _CALL_OVERHEAD_FLOPS, factor + _CALL_OVERHEAD_FLOPS

    def _factorize(self, batch: Batch, local: Derivatives, ridge: FloatArray) -> None:
        every, dtype = np.arange(ridge.shape[1]), local.link.dtype
        gram = self.design.gram(every, *self.mean_hessian(batch, local))
        gram[every, every] += ridge.mean(axis=0)
        if self.outputs > 1:
            # No step adds one amount to all classes, so that direction may be given any curvature.
            by_output = every.reshape(self.outputs, -1)
            gram[by_output[:, None], by_output] += gram.diagonal()[by_output].mean(axis=0)
        held = ~batch.scales.any(axis=0)
        gram[held], gram[:, held] = 0, 0
        jitter = float(1e4 * np.finfo(np.float64).eps + 8 * np.finfo(dtype).eps)
        root = _without_null_space(inverse_root(gram, jitter), gram, jitter)
        self.root, self.spent_flops = root.astype(dtype), 0.0

    def _diagonal(self, local: Derivatives) -> FloatArray:
        """For dense columns, what it would be if the rows' Hessians had nothing to do with them."""
        if isinstance(self.design, Stored) and is_sparse(self.design.matrix):
            hessian = local.hessian - local.coupling**2 if local.coupling.size else local.hessian
            own = (self.design.squares @ hessian.mean(axis=1).T).T
            return np.maximum(np.tile(own, self.outputs), 1e-30)
        return np.maximum(local.intercept_hessian().mean(axis=1, keepdims=True), 1e-30)

    def _precondition(self, residual: FloatArray, diagonal: FloatArray) -> FloatArray:
        if self.root is None:
            step = residual / diagonal
        else:
            half = self.root @ residual.T.astype(self.root.dtype)
            step = (half.T @ self.root).astype(np.float64)
        if self.outputs > 1:
            by_class = step.reshape(len(step), self.outputs, -1)
            by_class -= by_class.mean(axis=1, keepdims=True)
        return step

    def _times_hessian(self, local: Derivatives, direction: FloatArray) -> FloatArray:
        return self.design.gradient(local.times_hessian(self.design.link(direction)))
