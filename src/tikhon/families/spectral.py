"""Every shortcut of a linear smoother with one quadratic penalty, from its spectrum."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis, HeldOut, Path, ladder
from tikhon.plain import FloatArray, Knobs, Rows
from tikhon.risk.estimates import ENOUGH_RESIDUALS
from tikhon.solvers.ridge import GRAM_CONDITION, Spectrum
from tikhon.threads import map_threads, row_blocks

T = TypeVar("T")

Components = Callable[[Rows], FloatArray]
"""Training rows' values of a spectrum's components, in a new array."""

_PER_DECADE = 10


class SpectralPath(Path):
    """Squared loss, an unpenalized intercept, and the knob ``alpha``."""

    offers = frozenset({"criteria", "alo", "reml"})
    default_risk: Any = "loo"
    _leverages: tuple[FloatArray, FloatArray] | None = None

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
        return self.sample.weights @ self.targets / len(self.sample)

    def automatic_alphas(self) -> Axis:
        """From flattening the strongest component to sparing the weakest."""
        spectrum, count = self.factorized(np.inf)[0], len(self.sample)
        roughness = spectrum.roughness
        if not roughness.any():
            return Axis("alpha", np.ones(1))
        strongest, weakest = 1 / roughness[roughness > 0].min(), 1 / roughness.max()
        fine = ladder(1e4 * strongest, weakest / max(count, 1e3), _PER_DECADE)
        # Only data with next to no noise goes on from there.
        values = np.append(fine, fine[-1] * 0.1 ** np.arange(1, 11))
        cheap = int(np.sum(fine > 1.01 * strongest / GRAM_CONDITION))
        if cheap < len(fine):
            # Smaller alphas cost a slower factorization, so they wait unless GCV sees a signal.
            errors = spectrum.rest + spectrum.shrinkage(fine).T ** 2 @ spectrum.scores**2
            spare = np.maximum(count - 2 - spectrum.kept(fine).sum(axis=0), 1e-9)
            gcv = errors / spare[:, None] ** 2
            cheap = max(cheap, int(np.argmax(gcv <= 1.001 * gcv.min(axis=0), axis=0).max()) + 1)
        return Axis(
            "alpha", values, range(0, cheap, 1 if self.targets.shape[1] == 1 else 5), margin=3
        )

    def train(self, knobs: Knobs) -> FloatArray:
        spectrum = self._spectrum(knobs)
        errors = spectrum.rest + spectrum.shrinkage(knobs["alpha"]).T ** 2 @ spectrum.scores**2
        return self.per_target(errors)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return 1 + np.sum(self._spectrum(knobs).kept(knobs["alpha"]) ** (1 + squared), axis=0)

    def reml(self, knobs: Knobs) -> FloatArray:
        spectrum, count = self._spectrum(knobs), len(self.sample)
        shrinkage, penalized = spectrum.shrinkage(knobs["alpha"]), spectrum.roughness > 0
        objective = np.maximum(spectrum.rest + shrinkage.T @ spectrum.scores**2, 1e-300)
        with np.errstate(divide="ignore"):
            volume = -np.log(shrinkage[penalized]).sum(axis=0)
        spare = count - 1 - np.sum(~penalized)
        return self.per_target((spare * np.log(objective) + volume[:, None]) / count)

    def leave_one_out(self, knobs: Knobs, digest: Callable[[Rows, FloatArray], T]) -> list[T]:
        alphas, count = knobs["alpha"], len(self.sample)
        spectrum, components = self.factorized(alphas.min())
        rank, width = spectrum.scores.shape[0], len(alphas) * len(spectrum.rest)
        removed = spectrum.shrinkage(alphas)[:, :, None] * spectrum.scores[:, None, :]
        # Keeping the leverages saves a pass at the end, if they are small beside the data.
        small = len(alphas) <= max(self.stored_width // 2, 1)
        leverages = np.empty((count, len(alphas))) if small else None

        def of_block(rows: slice) -> T:
            errors, slack = self._errors(spectrum, components(rows), rows, alphas, removed)
            if leverages is not None:
                np.subtract(1, slack, out=leverages[rows])
            return digest(
                rows, self.per_target(np.subtract(self.targets[rows, None], errors, out=errors))
            )

        blocks = row_blocks(count, 1, int(np.clip(2**16 // max(rank, width), min(rank, 512), 4096)))
        digests = map_threads(of_block, blocks, count * rank * (rank + width))
        if leverages is not None and self._leverages is None:
            self._leverages = alphas, leverages
        return digests

    def held_out(self, knob: Knobs) -> HeldOut:
        alphas, count = np.atleast_1d(knob["alpha"]), len(self.sample)
        spectrum, components = self.factorized(alphas.min())
        enough = max(ENOUGH_RESIDUALS // len(alphas), 1000)
        rows = np.random.default_rng(0).choice(count, min(count, enough), replace=False)
        removed = spectrum.shrinkage(alphas) * spectrum.scores
        errors, _ = self._errors(spectrum, components(rows), rows, alphas, removed)
        return HeldOut(rows, self.per_target(self.targets[rows] - errors))

    def leverage(self, knob: Knobs) -> FloatArray:
        alphas, which = np.unique(knob["alpha"], return_inverse=True)
        if self._leverages is not None and np.isin(alphas, self._leverages[0]).all():
            scored, leverages = self._leverages
            return leverages.take(np.argmax(scored[:, None] == alphas, axis=0)[which], axis=1)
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
        alphas, count = np.atleast_1d(knob["alpha"]), len(self.sample)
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

    def _errors(
        self,
        spectrum: Spectrum,
        basis: FloatArray,
        rows: Rows,
        alphas: FloatArray,
        removed: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Leave-one-out errors, and one minus the leverages.

        ``removed`` is what the penalty takes from each score: (components, alphas, targets), or
        (components, targets) with an alpha each. Both the residual and the slack are summed from
        what the penalty removes, so that neither cancels as the fit nears interpolation.
        """
        share = self.sample.weights[rows] / len(self.sample)
        base = self.targets[rows] - self.target_mean - basis @ spectrum.scores
        flat = removed.reshape(len(removed), np.prod(removed.shape[1:]))
        errors = (basis @ flat).reshape(len(basis), *removed.shape[1:])
        squares = np.square(basis)
        floor = 1 - share * (1 + squares.sum(axis=1))
        lone = floor < 1e-11
        floor[lone], base[lone] = 0, 0
        slack = squares @ spectrum.shrinkage(alphas)
        slack *= share[:, None]
        slack += floor[:, None]
        each = (slice(None), slice(None), None)[: removed.ndim]
        errors += base[:, None] if removed.ndim == 3 else base
        with np.errstate(divide="ignore", invalid="ignore"):
            errors *= 1 / slack[each]
            if lone.any() and not alphas.all():
                # With no penalty such a row has 0 / 0, whose limit is the minimum-norm fit's.
                limit = basis[lone] * spectrum.roughness @ spectrum.scores
                limit /= (share[lone] * (squares[lone] @ spectrum.roughness))[:, None]
                limit = limit[:, None] if removed.ndim == 3 else limit
                errors[lone] = np.where((alphas == 0)[each[1:]], limit, errors[lone])
        return errors, slack
