"""Tests that a whole category or smooth term has no effect.

A smooth term is tested along its 1, 3, 9 and 27 smoothest shapes, with its own penalty lifted, and
Simes's rule joins those tests. They are fixed beforehand, so none borrows from the choice of the
term's smoothness.

References
----------
Simes (1986), An improved Bonferroni procedure for multiple tests of significance, Biometrika 73.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tikhon.contracts.regressors import Unshrunk
from tikhon.data.layout import Layout
from tikhon.inference.dependence import Errors
from tikhon.inference.estimates import Estimate, is_estimable
from tikhon.inference.refit import Refit
from tikhon.plain import FloatArray, IntArray

_SHAPES = 1, 3, 9, 27
# A direction with this share of the most information is one that other terms account for.
_ACCOUNTED_FOR = 1e-8


class Test(NamedTuple):
    """Wald's ``statistic`` on ``dof`` degrees of freedom."""

    p_value: float = np.nan
    statistic: float = np.nan
    dof: int = 0


class Wald(NamedTuple):
    """``dispersion`` is that at which the ``errors`` count what the penalty holds back.

    A curve's finer shapes rest on the few rows at its ends, whose events are far from normal. So
    its test must also pass under any ``guard``.
    """

    estimate: Estimate
    fit: Refit
    errors: Sequence[Errors]
    dispersion: float
    guard: "Wald | None" = None

    def of_terms(self, problem: Unshrunk, layout: Layout) -> Iterator[tuple[str, Test]]:
        weights = problem.regressors.unit_weights()
        for entry in problem.regressors.entries():
            if entry.column in layout.categories:
                commonest = layout.categories[entry.column].shares.argmax()
                levels = weights[np.unique(entry.places)] - weights[entry.places[commonest]]
                contrasts = self.estimate.standardized(levels[levels.any(axis=1)])
                contrasts = contrasts[self.estimate.determines(contrasts)]
                yield entry.name, self._test(contrasts, np.zeros((len(contrasts),) * 2))
        for name, shapes in problem.curves.items():
            yield name, self._of_curve(shapes)

    def _of_curve(self, shapes: IntArray) -> Test:
        outputs, width = self.estimate.coef.shape
        own = (shapes[:, None] + width * np.arange(outputs)).ravel()
        units = np.eye(outputs * width)[own]
        if not is_estimable(units, self.fit.separated).all():
            return Test()
        own, units = own[seen := self.estimate.determines(units)], units[seen]
        root = self.fit.root[own]
        # The precision times the coefficients is the score at no effect, whatever their penalty.
        scores = np.linalg.pinv(root @ root.T, hermitian=True) @ units
        penalty = self.fit.penalty[np.ix_(own, own)]
        sizes = sorted({min(count * outputs, len(own)) for count in _SHAPES})
        tests = [self._test(scores[:size], penalty[:size, :size]) for size in sizes]
        if self.guard:
            guards = (self.guard._test(scores[:size], penalty[:size, :size]) for size in sizes)
            tests = [max(one, other) for one, other in zip(tests, guards, strict=True) if other.dof]
        if not (ranked := sorted(test for test in tests if test.dof)):
            return Test()
        simes = min(test.p_value * len(ranked) / rank for rank, test in enumerate(ranked, 1))
        return ranked[0]._replace(p_value=simes)

    def _test(self, contrasts: FloatArray, penalty: FloatArray) -> Test:
        """The least significant under any of the errors. They overstate the contrasts' covariance
        by the term's own ``penalty``."""
        tests = []
        for errors in self.errors:
            seen = is_estimable(contrasts, errors.covariance.inestimable)
            tests.append(self._under(errors, contrasts[seen], penalty[np.ix_(seen, seen)]))
        return max((test for test in tests if test.dof), default=Test())

    def _under(self, errors: Errors, contrasts: FloatArray, penalty: FloatArray) -> Test:
        from scipy.special import fdtrc

        root = contrasts @ self.fit.root
        values, axes = np.linalg.eigh(root @ root.T - penalty)
        seen = values > _ACCOUNTED_FOR * np.sum(root**2, axis=1).max(initial=0)
        if not (size := int(seen.sum())):
            return Test()
        whitening = (axes[:, seen] / np.sqrt(values[seen])).T
        contrasts, penalty = whitening @ contrasts, whitening @ penalty @ whitening.T
        covariance = contrasts @ errors.covariance.matrix @ contrasts.T - self.dispersion * penalty
        values, axes = np.linalg.eigh(covariance)
        dof, factor = min(errors.covariance.residual_dof.min(), 1e10), 1.0
        if errors.joint_dof:  # Hotelling's distribution.
            joint = errors.joint_dof(contrasts)
            dof, factor = joint - size + 1, (joint - size + 1) / joint
        if dof < 1 or not values[0] > 0:
            return Test()
        statistic = float(np.sum((contrasts @ self.fit.coef @ axes) ** 2 / values))
        return Test(float(fdtrc(size, dof, factor * statistic / size)), statistic, size)
