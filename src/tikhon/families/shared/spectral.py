"""Every shortcut of a linear smoother with one quadratic penalty, from its spectrum."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis, HeldOut, Path, ladder
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest
from tikhon.numerics.left_out import LeftOut
from tikhon.numerics.spectrum import GRAM_CONDITION, Spectrum
from tikhon.numerics.threads import blas_for, map_threads, row_blocks
from tikhon.plain import FloatArray, Knobs, Rows
from tikhon.risk.estimates import ENOUGH_RESIDUALS

T = TypeVar("T")

Components = Callable[[Rows], FloatArray]
"""Training rows' values of a spectrum's components, in a new array."""

_PER_DECADE = 10


class SpectralPath(ClosedFormLeaveOneOut, Path):
    """Squared loss, an unpenalized intercept, and the knob ``alpha``."""

    default_risk: Any = "loo"
    _slacks: tuple[FloatArray, FloatArray] | None = None

    @abstractmethod
    def factorized(self, least_alpha: float) -> tuple[Spectrum, Components]:
        """A factorization that is accurate down to this alpha. It should be cached."""

    @cached_property
    def targets(self) -> FloatArray:
        return self.sample.y.reshape(len(self.sample), -1)

    @property
    def stored_width(self) -> int:
        """How many numbers of each row are held in memory anyway."""
        x = self.sample.x
        return x.shape[1] if isinstance(x, np.ndarray) else 0

    @cached_property
    def target_mean(self) -> FloatArray:
        return np.einsum("i,it->t", self.sample.weights, self.targets) / len(self.sample)

    def automatic_alphas(self) -> Axis:
        """From flattening the strongest component to sparing the weakest."""
        spectrum, count = self.factorized(np.inf)[0], self.sample.count
        roughness = spectrum.roughness
        if not roughness.any():
            return Axis("alpha", np.ones(1))
        strongest, weakest = 1 / roughness[roughness > 0].min(), 1 / roughness.max()
        fine = ladder(1e4 * strongest, weakest / max(count, 1e3), _PER_DECADE)
        # Only data with next to no noise goes on from there.
        values = np.append(fine, fine[-1] * 0.1 ** np.arange(1, 11))
        cheap = int(np.sum(fine > 1.01 * strongest / GRAM_CONDITION))
        errors = spectrum.rest + spectrum.shrinkage(fine).T ** 2 @ spectrum.scores**2
        gcv = errors / np.maximum(count - 2 - spectrum.kept(fine).sum(axis=0), 1e-9)[:, None] ** 2
        # Smaller alphas cost a slower factorization, so they wait unless GCV sees a signal there.
        cheap = max(cheap, int(np.argmax(gcv <= 1.001 * gcv.min(axis=0), axis=0).max()) + 1)
        start = np.arange(cheap)
        if len(spectrum.rest) > 1:
            # Each candidate costs as much again for each target, so most go where GCV points.
            near = np.abs(start[:, None] - np.unique(gcv.argmin(axis=0))).min(axis=1) <= 3
            start = start[near | (start % (2 * _PER_DECADE) == 0) | (start == cheap - 1)]
        return Axis("alpha", values, start.tolist(), margin=3)

    def train(self, knobs: Knobs) -> FloatArray:
        spectrum = self._spectrum(knobs)
        errors = spectrum.rest + spectrum.shrinkage(knobs["alpha"]).T ** 2 @ spectrum.scores**2
        return self.per_target(errors)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return 1 + np.sum(self._spectrum(knobs).kept(knobs["alpha"]) ** (1 + squared), axis=0)

    def reml(self, knobs: Knobs) -> FloatArray:
        spectrum, count = self._spectrum(knobs), self.sample.count
        shrinkage, penalized = spectrum.shrinkage(knobs["alpha"]), spectrum.roughness > 0
        objective = np.maximum(spectrum.rest + shrinkage.T @ spectrum.scores**2, 1e-300)
        with np.errstate(divide="ignore"):
            volume = -np.log(shrinkage[penalized]).sum(axis=0)
        spare = count - 1 - np.sum(~penalized)
        return self.per_target((spare * np.log(objective) + volume[:, None]) / count)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        alphas, count = knobs["alpha"], len(self.sample)
        spectrum, components = self.factorized(alphas.min())
        with blas_for(spectrum.scores.size * len(alphas) ** 2):
            left_out = LeftOut(spectrum, alphas, count)
        # Keeping the slacks saves a pass for the leverages, if they are small beside the data.
        small = len(alphas) <= max(self.stored_width // 2, 1)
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
        enough = max(ENOUGH_RESIDUALS // len(alphas), 1000)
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
        spectrum, components = self.factorized(alphas.min())
        kept, count = spectrum.kept(alphas), len(self.sample)
        blocks = row_blocks(count, len(kept))
        parts = map_threads(
            lambda rows: components(rows) ** 2 @ kept, blocks, count * len(kept) ** 2
        )
        return ((1 + np.concatenate(parts)) * self.sample.weights[:, None] / count).take(
            which, axis=1
        )

    def noise_variance(self, knob: Knobs) -> FloatArray:
        """The unbiased estimate for each target, given its own alpha."""
        alphas, count = np.atleast_1d(knob["alpha"]), self.sample.count
        spectrum = self.factorized(alphas.min())[0]
        shrinkage = spectrum.shrinkage(alphas)
        error = spectrum.rest + np.sum((shrinkage * spectrum.scores) ** 2, axis=0)
        spare = count - 1 - len(shrinkage) + np.sum(shrinkage**2, axis=0)
        return count * error / np.maximum(spare, 1e-300)

    def per_target(self, values: FloatArray) -> FloatArray:
        """Drop the last axis if y has none."""
        return values if self.sample.y.ndim == 2 else values[..., 0]

    def _spectrum(self, knobs: Knobs) -> Spectrum:
        return self.factorized(knobs["alpha"].min())[0]
