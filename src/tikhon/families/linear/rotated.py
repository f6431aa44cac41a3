"""Ridge with any loss on wide data, solved in the span of the rows."""

from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts import Axis, shortcuts
from tikhon.contracts.shortcuts import Digest
from tikhon.data.layout import Layout
from tikhon.families.linear.glm import GlmPath, alo_is_reliable
from tikhon.families.linear.hinge import HingePath
from tikhon.families.linear.iterative import IterativePath
from tikhon.families.linear.path import PenalizedDesign
from tikhon.families.linear.quantile import QuantilePath
from tikhon.families.linear.solvers.warm_starts import Fits
from tikhon.numerics.spectrum import Spectrum, from_rows
from tikhon.plain import FloatArray, Knobs

T = TypeVar("T")


class RotatedPath(IterativePath):
    """A ridge penalty is the same in any rotation, so the principal components stand in for the
    columns. There are fewer of them than rows."""

    @cached_property
    def rotation(self) -> tuple[Spectrum, FloatArray]:
        (mean, spread), unused = self.scaling, np.zeros((len(self.sample), 1))
        return from_rows(self.z, unused, self.sample.weights, mean, *self.terms.as_ridge(spread))

    @cached_property
    def inner(self) -> IterativePath:
        spectrum, components = self.rotation
        roughness = spectrum.roughness
        if not len(roughness):
            components, roughness = np.zeros((len(components), 1)), np.ones(1)
        layout = Layout(len(roughness))
        terms = PenalizedDesign(
            Design(layout), roughness, self.terms.alpha, np.ones(len(roughness))
        )
        kind = GlmPath if self.loss.smooth else QuantilePath if self.loss.levels else HingePath
        return kind(self.family, replace(self.sample, x=components, layout=layout), terms)

    def shortcut(self, protocol: type[T]) -> T | None:
        # Even plain refits are quicker in the span of the rows.
        if protocol is shortcuts.LeavesOneOut:
            return super().shortcut(protocol)
        return super().shortcut(protocol) if self.inner.shortcut(protocol) else None

    @cached_property
    def default_risk(self) -> Any:
        quick = self.shortcut(shortcuts.ApproximatesLeaveOneOut)
        return "alo" if quick and alo_is_reliable(self.sample) else 10

    def automatic_alphas(self) -> Axis:
        return self.inner.axes()[0]

    def fits(self, alphas: FloatArray) -> Fits:
        return self._in_columns(self.inner.fits(alphas))

    def solve_finally(self, alpha: float) -> Fits:
        return self._in_columns(self.inner.final(alpha))

    def train(self, knobs: Knobs) -> FloatArray:
        return self.inner.train(knobs)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return shortcuts.dof(self.inner, knobs, squared)

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return shortcuts.rough_dof(self.inner, knobs)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        return shortcuts.leave_one_out(self.inner, knobs, digest)

    def approximate_leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        assert isinstance(self.inner, GlmPath)
        self.inner.fits(knobs["alpha"])
        return self.digested(knobs, self.inner.newton_left_out, digest)

    def _in_columns(self, fits: Fits) -> Fits:
        spectrum, shape = self.rotation[0], fits.intercept.shape
        shares = fits.dense(len(self.inner.terms.factors))[: len(spectrum.roughness)]
        coef = spectrum.coefficients(shares.reshape(len(shares), fits.intercept.size))
        intercept = fits.intercept - (self.scaling[0] @ coef).reshape(shape)
        return Fits(np.arange(len(coef)), coef.reshape(-1, *shape), intercept)
