"""Mistakes in a user's own loss, which a solver would turn into a silently empty model."""

import numpy as np

from tikhon.errors import InputError
from tikhon.losses.loss import Loss
from tikhon.plain import FloatArray

_ROWS = 200
# The relative step of a central difference, and the relative error that it may leave.
_STEP, _TOLERANCE = 1e-6, 1e-2


def verify(loss: Loss, y: FloatArray) -> None:
    """Try the loss on some targets, each paired with a link near another's."""
    if type(loss).__module__.startswith("tikhon.") or loss.classes:
        return
    name, y = type(loss).__name__, np.ravel(y)[:: y.size // _ROWS + 1]
    if not loss.smooth:
        raise InputError(f"No solver takes {name}, as it is not smooth. Round off its corner.")
    link = loss.link((np.roll(y, 1) + y.mean()) / 2)
    step = _STEP * (np.ptp(link) or 1)
    (gradient, hessian), values = loss.derivatives(y, link), loss.deviance(y, link)
    if not np.shape(gradient) == np.shape(hessian) == np.shape(values) == y.shape:
        raise InputError(f"{name}'s deviance, gradient and hessian need a value for each row.")
    slope = (loss.deviance(y, link + step) - loss.deviance(y, link - step)) / (4 * step)
    if not np.abs(gradient - slope).sum() <= _TOLERANCE * np.abs(slope).sum() + step:
        raise InputError(f"{name}'s gradient must be that of half its deviance, in the link.")
    if (hessian < 0).any():
        raise InputError(f"{name}'s hessian is negative for some rows. Give its expected value.")
    if not hessian.any():
        raise InputError(
            f"{name}'s hessian is zero, and the solvers need one. Round off its corner."
        )
