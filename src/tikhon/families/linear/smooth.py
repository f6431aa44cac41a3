"""The alphas and the degrees of freedom of a linear model with a smooth loss.

References
----------
Friedman, Hastie and Tibshirani (2010), Regularization paths for generalized linear models via
coordinate descent.
Zou, Hastie and Tibshirani (2007), On the "degrees of freedom" of the lasso.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from tikhon.contracts import Axis, ladder, shortcuts
from tikhon.families.linear.iterative import IterativeBase
from tikhon.families.linear.solvers.influence import PenalizedHessian
from tikhon.families.linear.solvers.ridge_steps import MAX_FACTORIZED
from tikhon.families.linear.solvers.warm_starts import ALPHAS_PER_DECADE, Fits, alpha_grid
from tikhon.numerics.scaling import reciprocal
from tikhon.penalties import ElasticNet
from tikhon.plain import FloatArray, IntArray, Knobs

T = TypeVar("T")

_PER_DECADE = 24
_STRIDE = 8  # A coarse search first scores every so many alphas, and then halves the gaps.
# Up to this many weights, a fit or a Hessian at one more alpha costs little.
FEW_WEIGHTS = 64
# What a curve's degrees of freedom may cost, and what Python adds to each exact count.
_DOF_FLOPS, _CALL_OVERHEAD_FLOPS = 5e8, 3e7
# The Hessian of a loss for classes, p(1 - p), is typically a fifth of the squared loss's.
_CLASS_FLATNESS = 5


class SmoothBase(IterativeBase):
    known_hessian: Callable[[IntArray], FloatArray] | None = None
    """The loss's Hessian in some weights, where it can be had without reading rows."""

    @property
    @abstractmethod
    def alpha_max(self) -> float:
        """The alpha at which the penalized weights all but vanish."""

    @abstractmethod
    def hessian(self, alpha: float) -> PenalizedHessian: ...

    @cached_property
    def _decades_for_level(self) -> int:
        """Without an intercept, the first columns to enter only stand in for one. What the others
        have to tell begins so much further down."""
        if self.terms.intercept:
            return 0
        return int(
            np.clip(np.ceil(np.log10(self.alpha_max / self.with_intercept().alpha_max)), 0, 8)
        )

    @cached_property
    def weight_count(self) -> int:
        return (len(self.terms.factors) + 1) * self.loss.outputs

    @cached_property
    def has_hessian(self) -> bool:
        """Where weights jump as the data move, counting them understates the freedom."""
        weights = self.weight_count
        active = min(weights, self.count) if self.group_penalty.l1_strength else weights
        return self.terms.penalty.convex and active <= MAX_FACTORIZED

    def shortcut(self, protocol: type[T]) -> T | None:
        valid = (
            self.terms.penalty.convex if protocol is shortcuts.LeavesOneOut else self.has_hessian
        )
        return super().shortcut(protocol) if valid else None

    def automatic_alphas(self) -> Axis:
        """Down from the flat fit, for as long as the risk goes on falling."""
        alpha_max, columns = self.alpha_max, len(self.terms.factors)
        if not self.terms.penalty.convex:
            decades = 2 if self.terms.penalty.selects else 4
            start = range((decades + self._decades_for_level) * ALPHAS_PER_DECADE)
            return Axis("alpha", alpha_grid(alpha_max, 0), start, margin=ALPHAS_PER_DECADE)
        # Without an L1 part, alpha_max is three decades above where the weights begin to grow.
        idle = self._decades_for_level + (3 if self.group_penalty.l1_strength < 0.01 else 0)
        values = ladder(alpha_max, alpha_max * 1e-4 / 10**idle, _PER_DECADE)
        if self.tall:
            # Only data with next to no noise goes on from there.
            tail = 12 if self.loss.quadratic else 4
            values = np.append(values, values[-1] * 10 ** -(np.arange(1, tail + 1) / 2))
        decades = idle + (1 if columns > FEW_WEIGHTS else 2 if self.known_hessian is None else 4)
        start = range(decades * _PER_DECADE + 1)
        if self.starts_coarsely:
            return Axis("alpha", values, start[::_STRIDE], margin=2)
        return Axis("alpha", values, start, margin=_PER_DECADE // 3)

    @property
    def starts_coarsely(self) -> bool:
        """Without an L1 part the risk has no kinks, and every weight moves at every alpha."""
        return not self.group_penalty.l1_strength

    def fit_at(self, alpha: float) -> Fits:
        """The final fit if it has been made, and else the one to score."""
        return self._finals.get(alpha) or self.fits(np.array([alpha]))

    @cached_property
    def _dofs(self) -> dict[float, float]:
        return {}

    @cached_property
    def _counts_weights(self) -> bool:
        """Whether the degrees of freedom are the number of nonzero weights."""
        alone = len(self.group_penalty.group_ptr) > len(self.terms.factors)
        return alone and self.terms.penalty == ElasticNet(1)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        alphas = knobs["alpha"].tolist()
        if self._counts_weights:
            fits = self.fit_at(alphas[0]) if len(alphas) == 1 else self.fits(knobs["alpha"])
            return self._counted_dof(fits, knobs["alpha"])
        if not self.has_hessian and self.dense_weights(self.fits(knobs["alpha"])) > MAX_FACTORIZED:
            return np.full(len(knobs), np.nan)
        if squared:
            return np.array([self.hessian(alpha).dof(squared) for alpha in alphas])
        for alpha in set(alphas) - self._dofs.keys():
            self._dofs[alpha] = self.hessian(alpha).dof()
        return np.array([self._dofs[alpha] for alpha in alphas])

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        """Exact at as many alphas as is cheap. Between those, a rough count is scaled to match."""
        alphas = knobs["alpha"]
        rough = self._counted_dof(self.fits(alphas), alphas)
        if self._counts_weights:
            return rough
        active = float(self.dense_weights(self.fits(alphas)))
        hessian_flops = 0 if self.known_hessian else self.count * active**2
        flops = hessian_flops + active**3 + _CALL_OVERHEAD_FLOPS
        if affordable := int(min(_DOF_FLOPS // flops, len(alphas))):
            self.dof(knobs[np.linspace(len(alphas) - 1, 0, affordable).round().astype(np.intp)])
        exact = np.flatnonzero([alpha in self._dofs for alpha in alphas.tolist()])
        if not len(exact):
            return np.full(len(alphas), np.nan)
        ratios = self.dof(knobs[exact]) * reciprocal(rough[exact]) + (rough[exact] == 0)
        return rough * np.interp(np.arange(len(alphas)), exact, ratios)

    def dense_weights(self, fits: Fits) -> int:
        """The most weights in which the Hessian of any of these fits is dense."""
        return int(np.count_nonzero(fits.coef, axis=(0, 2)).max())

    def _counted_dof(self, fits: Fits, alphas: FloatArray) -> FloatArray:
        """The count of weights off zero and their bounds, less what a ridge would take from
        uncorrelated ones."""
        used, links = fits.coef != 0, fits.coef.shape[2]
        if bounds := self.terms.bounds:
            used &= ~bounds.take(fits.columns).binds(fits.coef.T).T
        counts = used.sum(axis=2) - (links > 1) * used.all(axis=2)
        penalty, is_ridge = self.terms.penalty, self.group_penalty.is_ridge
        ridge = 1 - penalty.l1_ratio if isinstance(penalty, ElasticNet) else float(is_ridge)
        if ridge:
            ridges = ridge * (self.terms.factors * self.scales()[1:] ** 2)[fits.columns]
            flatness = _CLASS_FLATNESS if self.loss.classes else 1
            counts = counts / (1 + np.outer(ridges, alphas) * flatness)
        intercepts = float(self.terms.intercept * max(links - 1, 1))
        return np.minimum(counts.sum(axis=0) + intercepts, links * self.count)
