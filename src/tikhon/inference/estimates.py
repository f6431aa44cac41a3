"""Coefficients that no penalty has shrunk, and their covariances. None of it is by row."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tikhon.contracts.regressors import Regressors
from tikhon.plain import BoolArray, Columns, FloatArray, Plain

# A contrast that leans less than this on an undetermined direction does so only by rounding.
_ESTIMABILITY_TOLERANCE = 1e-4


def is_estimable(contrasts: FloatArray, directions: FloatArray) -> BoolArray:
    """Which rows of ``contrasts`` are the same however far coefficients go along the columns."""
    along = np.abs(contrasts @ (directions / np.linalg.norm(directions, axis=0)))
    return along.max(axis=1, initial=0) <= _ESTIMABILITY_TOLERANCE * np.linalg.norm(
        contrasts, axis=1
    )


@dataclass(frozen=True, eq=False)
class Covariance(Plain):
    """``residual_dof`` are those of each coefficient's variance. Targets can share ``unscaled``.

    It says nothing along the ``inestimable`` directions, nor at a ``scale`` of 0.
    """

    unscaled: FloatArray
    residual_dof: FloatArray
    inestimable: FloatArray
    scale: float = 1.0

    @property
    def matrix(self) -> FloatArray:
        return self.scale * self.unscaled

    def of(self, contrasts: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each contrast's standard error, and degrees of freedom like its coefficients'."""
        variances = np.maximum(np.sum(contrasts @ self.unscaled * contrasts, axis=1), 0)
        shares = contrasts**2 * np.abs(self.unscaled.diagonal()) + 1e-250
        dof = shares.sum(axis=1) / (shares @ (1 / np.minimum(self.residual_dof, 1e12)))
        known = is_estimable(contrasts, self.inestimable) & bool(self.scale)
        return np.where(known, np.sqrt(self.scale * variances), np.nan), dof


class Limits(NamedTuple):
    """NaN stands for what the rows don't determine."""

    estimate: FloatArray
    se: FloatArray
    lower: FloatArray
    upper: FloatArray
    p_value: FloatArray


@dataclass(frozen=True, eq=False)
class Estimate(Plain):
    """For one target. ``coef`` has a row for each class but the first, or else just one.

    It weighs the regressors less their ``centre``, over their ``spread``. Each of the ``robust``
    covariances allows for another kind of dependence, and the widest interval counts.
    """

    coef: FloatArray
    centre: FloatArray
    spread: FloatArray
    aliased: FloatArray
    separated: FloatArray
    model: Covariance
    robust: tuple[Covariance, ...]

    def standardized(self, contrasts: FloatArray) -> FloatArray:
        """Contrasts of the regressors' coefficients as those of ``coef``, for each of its rows."""
        own = (contrasts - contrasts[:, :1] * self.centre) / self.spread
        return np.kron(np.eye(len(self.coef)), own)

    def has_gaps(self, robust: bool) -> bool:
        """Whether separation, or a direction that rests on one unit, leaves out some intervals."""
        return bool(
            self.separated.size or (self.robust[0] if robust else self.model).inestimable.size
        )

    def determines(self, standardized: FloatArray) -> BoolArray:
        return is_estimable(standardized, self.aliased) & is_estimable(standardized, self.separated)

    def limits(self, contrasts: FloatArray, level: float, robust: bool) -> Limits:
        from scipy.special import stdtr, stdtrit

        contrasts = self.standardized(contrasts)
        estimate = np.where(self.determines(contrasts), contrasts @ self.coef.ravel(), np.nan)
        each = [one.of(contrasts) for one in (self.robust if robust else [self.model])]
        errors, dofs = np.swapaxes(each, 0, 1)
        reaches = errors * stdtrit(dofs, (1 + level) / 2)
        widest = np.nan_to_num(reaches, nan=-1).argmax(axis=0), np.arange(len(estimate))
        known = np.where(contrasts.any(axis=1) & ~np.isnan(estimate), 1, np.nan)
        se, reach = known * errors[widest], known * reaches[widest]
        with np.errstate(divide="ignore", invalid="ignore"):
            p_value = 2 * stdtr(dofs[widest], -np.abs(estimate) / se)
        return Limits(estimate, se, estimate - reach, estimate + reach, p_value)


@dataclass(frozen=True, eq=False)
class Inference(Plain):
    """What a fit's rows teach about its coefficients. Without ``estimates``, ``obstacle`` says why.

    ``misspecification`` is the reason to prefer robust errors, if there is one, and ``units`` are
    what their jackknife leaves out. The ``tests`` use the preferred errors. ``random_column`` is a
    category that stayed shrunken. The estimates are the model's own if it is ``unpenalized``. The
    ``undersmoothed`` ones serve contrasts along curves. If it ``gives_bands``, the estimates take
    the place of the model's posterior in confidence bands. Of a stream, only some rows were
    ``drawn``.
    """

    dispersion: float | FloatArray | None = None
    obstacle: str = ""
    regressors: Regressors | None = None
    estimates: tuple[Estimate, ...] = ()
    misspecification: str = ""
    units: str = ""
    tests: Columns = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    random_column: int | None = None
    intercept: bool = True
    unpenalized: bool = False
    undersmoothed: tuple[Estimate, ...] = ()
    gives_bands: bool = False
    drawn: bool = False

    def reaches(self, z: FloatArray, links: FloatArray, level: float) -> FloatArray:
        """How far below and above a model's ``links`` the intervals at these regressors reach."""
        if not self.intercept:
            # A hazard's link is zero at the rows' mean.
            z = z - self.estimates[0].centre
            z[:, 0] = 0
        each = [one.limits(z, level, bool(self.misspecification)) for one in self.estimates]
        lower, upper = np.stack([(one.lower, one.upper) for one in each], axis=-1)
        links = links.reshape(lower.shape)
        return np.maximum([links - lower, upper - links], 0)
