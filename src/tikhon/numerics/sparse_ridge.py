"""Ridge regression on a large sparse design, by preconditioned conjugate gradients.

References
----------
Hestenes and Stiefel (1952), Methods of conjugate gradients for solving linear systems, Journal of
Research of the National Bureau of Standards 49.
"""

import numpy as np

from tikhon.plain import FloatArray, Matrix

# A step that gains less than this share of the objective changes no prediction that matters.
_TOLERANCE = 1e-4
_MAX_STEPS = 200


class SparseRidge:
    """Fits of the columns of ``y``, with a free intercept. A row of no weight is left out.

    All is in single precision, so ``x`` and ``y`` had better be of about unit size.
    """

    def __init__(self, x: Matrix, y: FloatArray) -> None:
        self.x, self.y = x.astype(np.float32, copy=False), y.astype(np.float32)
        squared = type(x)((self.x.data**2, x.indices, x.indptr), shape=x.shape)
        self.mean_squares = squared.T @ np.full(len(y), 1 / len(y), np.float32)

    def solve(
        self,
        weights: FloatArray,
        penalties: FloatArray,
        start: FloatArray,
        tolerance: float = _TOLERANCE,
    ) -> FloatArray:
        """The coefficients, given a penalty for each column of x. An infinite one keeps it at 0."""
        x, w = self.x, weights.astype(np.float32)[:, None]
        shares = w[:, 0] / w.sum()
        # Words' frequencies span orders of magnitude, and the diagonal takes that out.
        preconditioner = (1 / (w.sum() * self.mean_squares + penalties)).astype(np.float32)[:, None]
        ridge = np.where(np.isfinite(penalties), penalties, 0).astype(np.float32)[:, None]

        coef = np.where(preconditioner > 0, start, 0).astype(np.float32)
        residuals = self.y - x @ coef
        residuals -= shares @ residuals
        objective = _dots(residuals, w * residuals).sum() + _dots(coef, ridge * coef).sum()
        descent = x.T @ (w * residuals) - ridge * coef
        direction = preconditioner * descent
        size = _dots(descent, direction)
        gain = np.inf
        for _ in range(_MAX_STEPS):
            change = x @ direction
            change -= shares @ change
            curved = x.T @ (w * change) + ridge * direction
            step = _ratio(size, _dots(direction, curved))
            coef += step * direction
            # One short step may be followed by a long one, so it takes two.
            previous, gain = gain, float(step @ size)
            objective -= gain
            if max(previous, gain) <= tolerance * abs(objective):
                break
            descent -= step * curved
            scaled = preconditioner * descent
            before, size = size, _dots(descent, scaled)
            direction = scaled + _ratio(size, before) * direction
        return coef


def _dots(a: FloatArray, b: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->j", a, b)


def _ratio(above: FloatArray, below: FloatArray) -> FloatArray:
    """Zero for a target that is already fitted exactly."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
