"""Least squares on the first k columns, for every k, from one triangular factor.

References
----------
Giraud, Langou and Rozložník (2005), The loss of orthogonality in the Gram-Schmidt
orthogonalization process.
"""

from dataclasses import dataclass

import numpy as np

from tikhon.numerics.spectrum import GRAM_CONDITION, Spectrum, from_root
from tikhon.plain import FloatArray, IntArray, Matrix

_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Nested:
    """Centred columns made orthonormal in their order, with one target.

    ``root`` is any matrix whose cross-product is the covariance of the columns and the target.
    The first k columns span the first ``ranks[k]`` components, which are ``columns @ directions``
    and ``axes`` in the root's space. ``rests[r]`` is the mean squared error left by r components,
    and ``growth[r]`` the factor by which they magnify rounding.
    """

    root: FloatArray
    axes: FloatArray
    directions: FloatArray
    scores: FloatArray
    ranks: IntArray
    rests: FloatArray
    growth: FloatArray

    def solve(self, counts: IntArray) -> FloatArray:
        """Unpenalized weights, shaped (columns, counts)."""
        used = np.arange(len(self.scores))[:, None] < self.ranks[counts]
        return self.directions @ (self.scores[:, None] * used)

    def unpenalized(self, count: int) -> Spectrum:
        rank = self.ranks[count]
        directions = self.directions[:count, :rank]
        return Spectrum(
            np.zeros(rank), self.scores[:rank, None], self.rests[rank, None], directions.__matmul__
        )

    def ridge(self, mixing: FloatArray) -> Spectrum:
        """The ridge on the columns of ``leading columns @ mixing``."""
        count = len(mixing)
        mixed: Matrix = np.column_stack([self.root[:, :count] @ mixing, self.root[:, -1]])
        if len(mixed) > count + 1:
            mixed = np.linalg.qr(mixed, mode="r")
        inner = from_root(mixed, np.ones(count), np.zeros(count, dtype=bool))
        directions = mixing @ inner.directions()
        return Spectrum(inner.roughness, inner.scores, inner.rest, directions.__matmul__)

    def graded_ridge(self, mixing: FloatArray) -> Spectrum:
        """The same, for columns whose sizes differ by many orders."""
        from scipy.linalg.lapack import dgejsv

        count = len(mixing)
        if not 0 < count == self.ranks[count]:
            return self.ridge(mixing)
        # Jacobi's method keeps the digits of small singular values, which the usual SVD loses.
        triangle = np.triu(self.axes[:, :count].T @ self.root[:, :count])
        values, left, _, scale, _, failed = dgejsv(triangle @ mixing, joba=3, jobr=0, jobp=0)
        if failed or not values.all():
            return self.ridge(mixing)
        directions = self.directions[:count, :count] @ left
        roughness = np.clip(values * (scale[0] / scale[1]), 1e-100, 1e100) ** -2
        scores = left.T @ self.scores[:count, None]
        return Spectrum(roughness, scores, self.rests[count, None], directions.__matmul__)


def from_any_root(root: FloatArray, target_mean: float, max_growth: float) -> Nested:
    """Gram-Schmidt, done twice so that it stays orthogonal.

    A column is passed over if telling it from those before would exceed ``max_growth``.
    """
    width = root.shape[1] - 1
    spread = np.linalg.norm(root, axis=0)
    axes, directions = np.zeros((width, len(root))), np.zeros((width, width))
    ranks, growth, rank = np.zeros(width + 1, dtype=np.intp), [1.0], 0
    for j in range(width):
        axis, direction = root[:, j].copy(), np.zeros(width)
        direction[j] = 1
        for _ in range(2):
            overlap = axes[:rank] @ axis
            axis -= overlap @ axes[:rank]
            direction -= overlap @ directions[:rank]
        length, size = np.sqrt(axis @ axis), np.abs(direction) @ spread[:width]
        if length * max_growth > size:
            axes[rank], directions[rank] = axis / length, direction / length
            growth.append(max(growth[-1], size / length))
            rank += 1
        ranks[j + 1] = rank
    axes = axes[:rank]
    scores = axes @ root[:, -1]
    rests = np.cumsum(np.append(scores**2, np.sum((root[:, -1] - scores @ axes) ** 2))[::-1])[::-1]
    # Once only rounding is left, later columns must not seem to improve the fit.
    exact = rests <= (16 * _EPSILON) ** 2 * (rests[0] + target_mean**2)
    scores[exact[:-1]], rests[exact] = 0, rests[np.argmax(exact)]
    return Nested(root, axes.T, directions[:rank].T, scores, ranks, rests, np.array(growth))


def from_covariance(covariance: FloatArray, target_mean: float) -> Nested | None:
    """The same from cross-products, or None if they have not kept ten digits."""
    try:
        nested = from_any_root(np.linalg.cholesky(covariance).T, target_mean, np.inf)
    except np.linalg.LinAlgError:
        return None
    close = nested.rests[-1] * GRAM_CONDITION < nested.rests[0]
    return None if close or nested.growth[-1] ** 2 > GRAM_CONDITION else nested
