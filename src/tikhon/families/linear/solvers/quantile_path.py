"""Following penalized quantile regressions of several sets of rows down a path."""

import numpy as np

from tikhon.families.linear.solvers.glm_path import GlmPaths
from tikhon.families.linear.solvers.newton import Batch, Derivatives, Stepper
from tikhon.families.linear.solvers.pinball import Accuracy, minimize_pinball
from tikhon.families.linear.solvers.precision import DOUBLE, FINAL, Precision
from tikhon.plain import FloatArray

# The first leaves a held-out risk within about 0.2% of the exact fit's, even with tied targets.
_TO_SCORE, _EXACT = Accuracy(0.01, 1e-2), Accuracy(1e-6, 1e-3)
# A weight that ties hold at zero is left within so many bandwidths of it.
_AS_GOOD_AS_ZERO = 10
_MEDIAN_DENSITY = 0.3  # Of a normal target whose typical size is 1.


class QuantilePaths(GlmPaths):
    """The target's typical size must be about 1."""

    _last_gradient: FloatArray

    @property
    def level(self) -> float:
        return self.datafit.loss.levels[0]

    def _minimize(
        self, stepper: Stepper, batch: Batch, precision: Precision, floor: float
    ) -> FloatArray:
        exact = precision.outer <= FINAL.outer
        solved = minimize_pinball(stepper, batch, self.level, _EXACT if exact else _TO_SCORE)
        self._last_gradient = solved.gradient
        if not (exact and self.has_l1):
            return solved.beta
        small = np.abs(solved.beta) < _AS_GOOD_AS_ZERO * solved.bandwidth[:, None]
        penalized = np.outer(batch.alphas, stepper.penalty.factors) > 0
        return np.where(small & penalized, 0, solved.beta)

    def _derivatives(self, link: FloatArray) -> Derivatives:
        """A row on the fit has a range of slopes, and only the solver knows which one holds.

        The Hessian is what the loss's would be on average, near enough to place the alphas.
        """
        hessian = self.row_weights * (_MEDIAN_DENSITY * 4 * self.level * (1 - self.level))
        none = np.empty((len(link), 1, 0))
        return Derivatives(link, self._last_gradient[:, None], hessian[:, None], none)

    def _precision(self, alpha: float) -> Precision:
        return DOUBLE
