"""A ridge fit's leave-one-out errors: each residual over its slack, one minus the leverage.

Both are summed from what the penalty removes, so that neither cancels as the fit nears
interpolation.

References
----------
Allen (1974), The relationship between variable selection and data augmentation and a method for
prediction.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tikhon.numerics.spectrum import Spectrum
from tikhon.plain import FloatArray

# An unpenalized slack below this is rounding: the row has a component to itself.
_LONE = 1e-11
# A pattern this share of the first needs only single precision to add thirteen good digits.
_FAINT = 1e-6


class LeftOut:
    """The errors of ``rows`` rows at some alphas, worked out a block at a time."""

    def __init__(self, spectrum: Spectrum, alphas: FloatArray, rows: int) -> None:
        self.scores, roughness = spectrum.scores, spectrum.roughness
        # An interpolating fit has 0 / 0, and its limit is the minimum-norm fit's error.
        least = 1e-30 / roughness.max(initial=1e-250)
        self.shrinkage = spectrum.shrinkage(np.maximum(alphas, least))
        self.patterns, self.mixing = spectrum.compress(self.shrinkage, rows)

    @cached_property
    def removed(self) -> FloatArray:
        removed = self.patterns[:, :, None] * self.scores[:, None, :]
        return removed.reshape(len(removed), np.prod(removed.shape[1:]))

    def start(
        self, basis: FloatArray, y: FloatArray, share: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The unpenalized fit's residuals of centred y, and the slack at each alpha."""
        residuals, squares = y - basis @ self.scores, np.square(basis)
        floor = 1 - share * (1 + squares @ np.ones(len(self.scores)))
        lone = floor < _LONE
        floor[lone], residuals[lone] = 0, 0
        slack = squares @ self.patterns * share[:, None]
        slack = slack if self.mixing is None else slack @ self.mixing
        slack += floor[:, None]
        return residuals, slack

    def predictions(
        self, basis: FloatArray, y: FloatArray, residuals: FloatArray, slack: FloatArray
    ) -> Iterator[tuple[slice, FloatArray]]:
        """``y`` less the errors, shaped (rows, alphas, targets), in pieces that bound memory."""
        (count, alphas), targets = slack.shape, y.shape[1]
        with np.errstate(divide="ignore", invalid="ignore"):
            inflation = -1 / slack[:, :, None]
        if self.mixing is None or targets == 1:
            taken = basis @ self.removed
            errors = taken if self.mixing is None else taken @ self.mixing
            errors = errors.reshape(count, alphas, -1)
            errors += residuals[:, None]
            with np.errstate(invalid="ignore"):
                errors *= inflation
            errors += y[:, None]
            yield slice(0, count), errors
            return
        # For many targets, one small product per row does all of the above.
        strong, faint, mixing = self._by_precision
        parts = basis @ strong, basis.astype(np.float32) @ faint, residuals, y
        mixes = np.concatenate([mixing.T * inflation, inflation, np.ones_like(inflation)], axis=2)
        step = max(2**19 // (alphas * targets), 1)
        for rows in (slice(start, min(start + step, count)) for start in range(0, count, step)):
            planes = np.concatenate([part[rows] for part in parts], axis=1)
            yield rows, mixes[rows] @ planes.reshape(len(planes), -1, targets)

    @cached_property
    def _by_precision(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """``removed`` in two parts, for double and single precision, and their mixing."""
        assert self.mixing is not None
        sizes = np.linalg.norm(self.patterns, axis=0)
        cut = int(np.sum(sizes > _FAINT * sizes[0])) * self.scores.shape[1]
        unit = np.abs(self.removed[:, cut:]).max(initial=1e-300)
        mixing = self.mixing * np.where(sizes > _FAINT * sizes[0], 1, unit)[:, None]
        return self.removed[:, :cut], (self.removed[:, cut:] / unit).astype(np.float32), mixing
