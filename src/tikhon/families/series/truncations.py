"""The fits of a series at every number of terms and every alpha, from one factorization."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.bases.design import BasisDesign
from tikhon.bases.polynomial import Chebyshev
from tikhon.errors import InputError
from tikhon.families.series.nested import Nested
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.spectrum import Spectrum
from tikhon.plain import FloatArray, IntArray, Knobs

# A leverage this near to 1 can't be told from it.
_RESOLUTION = 1e-9
_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Truncations:
    """Needs no rows: only the factor of the widest design, and the means of its columns and y.

    A penalty falls on terms standardized by the spreads that the root ``scaling`` implies, or
    without one on the raw weights.
    """

    design: BasisDesign
    mean: FloatArray
    nested: Nested
    scaling: FloatArray | None
    _spectra: dict[int, Spectrum] = field(default_factory=dict)

    def counts(self, terms: Any) -> Any:
        """How many design columns so many terms take."""
        return len(self.design.indicators) + np.minimum(terms - 1, self.design.count)

    def spectrum(self, terms: int, penalized: bool) -> Spectrum:
        count = int(self.counts(terms))
        if not penalized:
            return self.nested.unpenalized(count)
        if count not in self._spectra:
            mixing = self._penalized_columns[:count, :count]
            if self.scaling is None:
                self._spectra[count] = self.nested.graded_ridge(mixing)
            else:
                spread = np.linalg.norm(self.scaling[:, :count] @ mixing, axis=0)
                self._spectra[count] = self.nested.ridge(mixing * reciprocal(spread))
        return self._spectra[count]

    def solve(self, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        """Weights shaped (columns, candidates), and intercepts."""
        coef = np.zeros((len(self.mean) - 1, len(knobs)))
        free = knobs["alpha"] == 0
        coef[:, free] = self.nested.solve(self.counts(knobs["terms"][free]))
        for which, spectrum in self._penalized(knobs):
            weights = spectrum.solve(knobs["alpha"][which])[..., 0]
            coef[: len(weights), which] = weights
        return coef, self.mean[-1] - self.mean[:-1] @ coef

    def left_out(
        self, knobs: Knobs, z: FloatArray, y: FloatArray, shares: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Training rows' predictions, each from the other rows, and one minus their leverages.

        ``z`` holds the rows' design, and ``shares`` their shares of the total weight. A prediction
        is infinite where the other rows can't tell.
        """
        nested, z = self.nested, z - self.mean[:-1]
        fitted, slack = np.empty((2, len(knobs), len(y)))
        resolution = np.full(len(knobs), _RESOLUTION)
        if (free := knobs["alpha"] == 0).any():
            ranks = nested.ranks[self.counts(knobs["terms"][free])]
            kept = (np.arange(len(nested.scores)) < ranks[:, None]).astype(np.float64)
            basis = nested.directions.T @ z.T
            fitted[free], slack[free] = kept * nested.scores @ basis, kept @ np.square(basis)
            resolution[free] += 100 * _EPSILON * nested.growth[ranks]
        for which, spectrum in self._penalized(knobs):
            kept = spectrum.kept(knobs["alpha"][which]).T
            directions = spectrum.directions()
            basis = directions.T @ z.T[: len(directions)]
            fitted[which], slack[which] = kept * spectrum.scores.T @ basis, kept @ np.square(basis)
        slack *= -shares
        slack += 1 - shares
        fitted -= y - self.mean[-1]
        lone = slack < resolution[:, None]
        slack[lone], fitted[lone] = 1, np.inf
        fitted /= slack
        fitted += y
        if free.any() and len(self.design.indicators):
            rows, effects = self._own_effects(knobs[free], z, shares)
            fitted[np.ix_(free, rows)] = y[rows] - effects.T
        return fitted.T, slack.T

    def _own_effects(
        self, knobs: Knobs, centred: FloatArray, shares: FloatArray
    ) -> tuple[IntArray, FloatArray]:
        """The rows that have an indicator to themselves, and the effects that leave with them.

        Like a level that was never seen, such a row gets the others' average effect.
        """
        lead = len(self.design.indicators)
        basis = centred[:, :lead] @ self.nested.directions[:lead, : self.nested.ranks[lead]]
        rows = np.flatnonzero(shares * (1 + np.sum(basis**2, axis=1)) > 1 - _RESOLUTION)
        gaps = centred[rows, :lead] / (1 - shares[rows, None])
        return rows, gaps @ self.solve(knobs)[0][:lead]

    def _penalized(self, knobs: Knobs) -> Iterator[tuple[IntArray, Spectrum]]:
        """The penalized candidates, in groups that share a spectrum."""
        terms = np.where(knobs["alpha"] > 0, knobs["terms"], 0)
        for each in np.unique(terms[terms > 0]):
            yield np.flatnonzero(terms == each), self.spectrum(each, penalized=True)

    @cached_property
    def _penalized_columns(self) -> FloatArray:
        """The columns whose weights a penalty falls on, as combinations of the design's."""
        mixing, lead = np.eye(len(self.mean) - 1), len(self.design.indicators)
        if isinstance(basis := self.design.basis, Chebyshev):
            with np.errstate(over="ignore", invalid="ignore"):
                mixing[lead:, lead:] = basis.of_powers(raw=self.scaling is None)
        if not np.abs(mixing).max(initial=0) < 1e150:
            raise InputError("Raw powers of x overflow. Use standardize=True, or fewer terms.")
        return mixing
