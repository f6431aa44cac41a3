"""The shares in which forecasts are blended.

References
----------
Bates and Granger (1969), The combination of forecasts, Operational Research Quarterly 20.
"""

import numpy as np

from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray

# So much of each forecast's error is taken to be its own, which draws the shares together.
_EVENNESS = 0.1
_LEAST_SHARE = 0.02
# A forecast with so many times the least error could only help by cancelling a passing bias.
_POOR = 2
_WILD = 1e100


def deviance_residuals(sample: Sample, rows: IntArray, links: FloatArray) -> FloatArray:
    """Of links shaped (rows, forecasts[, outputs]): (forecasts, rows, outputs), weighted."""
    shape = len(rows), links.shape[1], -1
    with np.errstate(all="ignore"):
        squares = sample.row_losses(rows, links).reshape(shape) * sample.weights[rows, None, None]
        errors = np.sqrt(np.abs(squares))
        if sample.loss.smooth:
            whole = links if sample.offset is None else links + sample.offset[rows, None]
            gradient = sample.loss.derivatives(sample.y[rows, None], whole)[0].reshape(shape)
            errors = errors * np.sign(gradient)
    return np.clip(np.nan_to_num(errors, nan=_WILD), -_WILD, _WILD).swapaxes(0, 1)


def shares_of(residuals: FloatArray) -> FloatArray:
    """They are not negative, sum to 1, and leave the least squared residual."""
    from scipy.optimize import nnls

    errors = residuals.reshape(len(residuals), -1)
    norms = np.linalg.norm(errors, axis=1)
    if not norms.all():
        return np.eye(len(norms))[norms.argmin()]
    if not (good := norms < _POOR * norms.min()).all():
        shares = np.zeros(len(norms))
        shares[good] = shares_of(errors[good])
        return shares
    errors = errors / norms[:, None]
    root = np.linalg.cholesky(errors @ errors.T + _EVENNESS * np.eye(len(norms)))
    # The least quadratic form on the simplex is a multiple of this problem's solution.
    shares = nnls(root.T, np.linalg.solve(root, norms.min() / norms))[0] / norms
    shares[shares < _LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()
