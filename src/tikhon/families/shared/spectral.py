"""Every shortcut of a linear smoother with one quadratic penalty, from its spectrum.

References
----------
Golub, Heath and Wahba (1979), Generalized cross-validation as a method for choosing a good ridge
parameter.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis, BasePath, Family, HeldOut, Path, ladder
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest
from tikhon.data.sample import Sample
from tikhon.numerics.left_out import LeftOut
from tikhon.numerics.spectrum import GRAM_CONDITION, Spectrum
from tikhon.numerics.threads import blas_for, map_threads, row_blocks
from tikhon.plain import FloatArray, Knobs, Matrix, Rows, is_sparse
from tikhon.risk.estimates import ENOUGH_RESIDUALS

T = TypeVar("T")

Components = Callable[[Rows], FloatArray]
"""Training rows' values of a spectrum's components, in a new array."""

_PER_DECADE = 10
# The alphas run from this many times the largest variance to this share of the least, or less.
_FLATTENING, _SPARING = 1e4, 1e-3
# Scores of GCV within this factor of the least count as the least.
_GCV_TIE = 1.001
# However many targets share the held-out residuals, each gets this many.
_LEAST_RESIDUALS = 1000


class SpectralBase(BasePath):
    """Squared loss, an unpenalized intercept, and the knob ``alpha``."""

    target_mean: FloatArray
    y_is_matrix: bool

    @abstractmethod
    def spectrum_for(self, alphas: FloatArray) -> Spectrum:
        """A factorization that is accurate at these alphas."""

    @property
    def weakest_column(self) -> float:
        """The alpha at which it is half shrunk, if that may be too far below the others' to see."""
        return np.inf

    def automatic_alphas(self) -> Axis:
        """From flattening the strongest component to sparing the weakest."""
        spectrum, count = self.spectrum_for(np.array([self.weakest_column])), self.count
        roughness = spectrum.roughness
        if not roughness.any():
            return Axis("alpha", np.ones(1))
        strongest, weakest = 1 / roughness[roughness > 0].min(), 1 / roughness.max()
        fine = ladder(_FLATTENING * strongest, weakest * min(1 / count, _SPARING), _PER_DECADE)
        # Only data with next to no noise goes on from there.
        values = np.append(fine, fine[-1] * 0.1 ** np.arange(1, 11))
        cheap = int(np.sum(fine > 1.01 * strongest / GRAM_CONDITION))
        gcv = spectrum.errors(fine) / np.maximum(count - 1 - spectrum.dof(fine), 1e-9)[:, None] ** 2
        # Smaller alphas cost a slower factorization, so they wait unless GCV sees a signal there.
        cheap = max(cheap, int(np.argmax(gcv <= _GCV_TIE * gcv.min(axis=0), axis=0).max()) + 1)
        start = np.arange(cheap)
        if len(spectrum.rest) > 1:
            # Each candidate costs as much again for each target, so most go where GCV points.
            near = np.abs(start[:, None] - np.unique(gcv.argmin(axis=0))).min(axis=1) <= 3
            start = start[near | (start % (2 * _PER_DECADE) == 0) | (start == cheap - 1)]
        return Axis("alpha", values, start.tolist(), margin=3)

    def train(self, knobs: Knobs) -> FloatArray:
        return self.per_target(self.spectrum_for(knobs["alpha"]).errors(knobs["alpha"]))

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self.spectrum_for(knobs["alpha"]).dof(knobs["alpha"], squared)

    def reml(self, knobs: Knobs) -> FloatArray:
        return self.per_target(self.spectrum_for(knobs["alpha"]).reml(knobs["alpha"], self.count))

    def per_target(self, values: FloatArray) -> FloatArray:
        """Drop the last axis if y has none."""
        return values if self.y_is_matrix else values[..., 0]


class SpectralPath(SpectralBase, ClosedFormLeaveOneOut, Path):
    """With the rows' components come their leverages and leave-one-out errors."""

    default_risk: Any = "loo"
    _slacks: tuple[FloatArray, FloatArray] | None = None

    def __init__(self, family: Family, sample: Sample) -> None:
        super().__init__(family, sample)
        self.targets, self.y_is_matrix = sample.y.reshape(len(sample), -1), sample.y.ndim == 2
        self.target_mean = np.einsum("i,it->t", sample.weights, self.targets) / len(sample)

    @abstractmethod
    def factorized(self, least_alpha: float) -> tuple[Spectrum, Components]:
        """A factorization that is accurate down to this alpha. It should be cached."""

    def spectrum_for(self, alphas: FloatArray) -> Spectrum:
        return self.factorized(alphas.min())[0]

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        alphas, count = knobs["alpha"], len(self.sample)
        spectrum, components = self.factorized(alphas.min())
        with blas_for(spectrum.scores.size * len(alphas) ** 2):
            left_out = LeftOut(spectrum, alphas, count)
        # Keeping the slacks saves a pass for the leverages, if they are small beside the data.
        stored = self.sample.x.shape[1] if isinstance(self.sample.x, np.ndarray) else 0
        small = len(alphas) <= max(stored // 2, 1)
        slacks = np.empty((len(alphas), count)) if small else None

        def of_block(rows: slice) -> list[T]:
            basis, y = components(rows), self.targets[rows]
            residuals, slack = left_out.start(
                basis, y - self.target_mean, self.sample.weights[rows] / count
            )
            if slacks is not None:
                slacks[:, rows] = slack.T
            return [
                digest(
                    slice(rows.start + part.start, rows.start + part.stop), self.per_target(block)
                )
                for part, block in left_out.predictions(basis, y, residuals, slack)
            ]

        rank, width = left_out.removed.shape
        blocks = row_blocks(count, 1, int(np.clip(2**17 // max(rank, width), min(rank, 512), 4096)))
        digests = map_threads(of_block, blocks, count * rank * (rank + width))
        if slacks is not None and self._slacks is None:
            self._slacks = alphas, slacks
        return [each for block in digests for each in block]

    def held_out(self, knob: Knobs) -> HeldOut:
        alphas, count = np.atleast_1d(knob["alpha"]), len(self.sample)
        spectrum, components = self.factorized(alphas.min())
        enough = max(ENOUGH_RESIDUALS // len(alphas), _LEAST_RESIDUALS)
        rows = np.random.default_rng(0).choice(count, min(count, enough), replace=False)
        left_out, basis, y = LeftOut(spectrum, alphas, rows=0), components(rows), self.targets[rows]
        residuals, slack = left_out.start(
            basis, y - self.target_mean, self.sample.weights[rows] / count
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = (residuals + basis @ (left_out.shrinkage * spectrum.scores)) / slack
        return HeldOut(rows, self.per_target(y - errors))

    def leverage(self, knob: Knobs) -> FloatArray:
        alphas, which = np.unique(knob["alpha"], return_inverse=True)
        if self._slacks is not None and np.isin(alphas, self._slacks[0]).all():
            scored, slacks = self._slacks
            return 1 - slacks[np.argmax(scored[:, None] == alphas, axis=0)[which]].T
        return leverages(*self.factorized(alphas.min()), alphas, self.sample).take(which, axis=1)


def components_of(spectrum: Spectrum, z: Matrix, mean: FloatArray) -> Components:
    directions = spectrum.directions()
    if is_sparse(z):
        return lambda rows: z[rows] @ directions - mean @ directions
    return lambda rows: (z[rows] - mean) @ directions


def leverages(
    spectrum: Spectrum, components: Components, alphas: FloatArray, sample: Sample
) -> FloatArray:
    """Shaped (rows, alphas)."""
    kept, count = spectrum.kept(alphas), len(sample)
    blocks = row_blocks(count, len(kept))
    parts = map_threads(lambda rows: components(rows) ** 2 @ kept, blocks, count * len(kept) ** 2)
    return (1 + np.concatenate(parts)) * sample.weights[:, None] / count
