"""Ridge with any loss on wide data, solved in the span of the rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis
from tikhon.data.layout import Layout
from tikhon.families.linear.glm import GlmPath, alo_is_reliable
from tikhon.families.linear.hinge import HingePath
from tikhon.families.linear.iterative import IterativePath
from tikhon.families.linear.path import Terms
from tikhon.families.linear.ridge import reach
from tikhon.losses import Hinge
from tikhon.models.design import Design
from tikhon.plain import FloatArray, Knobs, Rows
from tikhon.solvers.penalized.warm_starts import Fits
from tikhon.solvers.ridge import Spectrum, from_rows

T = TypeVar("T")


class RotatedPath(IterativePath):
    """A ridge penalty is the same in any rotation, so the principal components stand in for the
    columns. There are fewer of them than rows."""

    @cached_property
    def rotation(self) -> tuple[Spectrum, FloatArray]:
        (mean, spread), unused = self.scaling, np.zeros((len(self.sample), 1))
        return from_rows(self.z, unused, self.sample.weights, mean, *reach(self.terms, spread))

    @cached_property
    def inner(self) -> IterativePath:
        spectrum, components = self.rotation
        roughness = spectrum.roughness
        if not len(roughness):
            components, roughness = np.zeros((len(components), 1)), np.ones(1)
        layout = Layout(len(roughness))
        terms = Terms(Design(layout), roughness, self.terms.alpha, np.ones(len(roughness)))
        kind = HingePath if isinstance(self.sample.loss, Hinge) else GlmPath
        return kind(self.family, replace(self.sample, x=components, layout=layout), terms)

    @cached_property
    def offers(self) -> frozenset[str]:  # type: ignore[override]
        return self.inner.offers

    @cached_property
    def default_risk(self) -> Any:
        return "alo" if "alo" in self.offers and alo_is_reliable(self.sample) else 10

    def automatic_alphas(self) -> Axis:
        return self.inner.axes()[0]

    def fits(self, alphas: FloatArray) -> Fits:
        return self._in_columns(self.inner.fits(alphas))

    def solve_finally(self, alpha: float) -> Fits:
        return self._in_columns(self.inner.final(alpha))

    def train(self, knobs: Knobs) -> FloatArray:
        return self.inner.train(knobs)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self.inner.dof(knobs, squared)

    def curve_dof(self, knobs: Knobs) -> FloatArray:
        return self.inner.curve_dof(knobs)

    def leave_one_out(self, knobs: Knobs, digest: Callable[[Rows, FloatArray], T]) -> list[T]:
        return self.inner.leave_one_out(knobs, digest)

    def approximate_leave_one_out(
        self, knobs: Knobs, digest: Callable[[Rows, FloatArray], T]
    ) -> list[T]:
        return self.inner.approximate_leave_one_out(knobs, digest)

    def _in_columns(self, fits: Fits) -> Fits:
        spectrum, shape = self.rotation[0], fits.intercept.shape
        shares = fits.dense(len(self.inner.terms.factors))[: len(spectrum.roughness)]
        coef = spectrum.coefficients(shares.reshape(len(shares), fits.intercept.size))
        intercept = fits.intercept - (self.scaling[0] @ coef).reshape(shape)
        return Fits(np.arange(len(coef)), coef.reshape(-1, *shape), intercept)
