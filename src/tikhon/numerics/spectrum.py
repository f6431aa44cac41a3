"""One factorization of a ridge problem, which then serves every alpha.

The problem is ``mean((y - x b)**2) + alpha * sum((b / multipliers)**2)`` on centred columns,
where those marked ``free`` have no penalty and one whose multiplier is zero is left out.

References
----------
Demmler and Reinsch (1975), Oscillation matrices with spline smoothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tikhon.numerics.moments import centre
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import BoolArray, FloatArray, Matrix, dense, is_sparse

# Cross-products square the condition number. Past this one they keep fewer than ten digits.
GRAM_CONDITION = 1e6
_EPSILON = float(np.finfo(np.float64).eps)
# Keeps the logarithms and ratios of a perfect fit finite.
_TINY = 1e-300
# Alphas act in about this many patterns while the roughness spans no more than this factor.
_PATTERNS, _NARROW = 12, 1e4
# A product of fewer operations is quicker than finding the patterns.
_WORTH_COMPRESSING = 1e8


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The problem in uncorrelated components of unit variance.

    At a given alpha, component j has the weight ``scores[j] / (1 + alpha * roughness[j])``.
    ``scores`` has a column per target, and ``rest`` is the mean squared error that remains with
    no penalty. ``coefficients`` maps components' weights (in columns) to the columns' weights.
    The factorization is accurate from ``least_alpha`` up.
    """

    roughness: FloatArray
    scores: FloatArray
    rest: FloatArray
    coefficients: Callable[[FloatArray], FloatArray]
    least_alpha: float = 0.0

    def shrinkage(self, alphas: FloatArray) -> FloatArray:
        """The share of each component (rows) that each alpha (columns) removes."""
        stiffness = np.multiply.outer(self.roughness, alphas)
        return stiffness / (1 + stiffness)

    def kept(self, alphas: FloatArray) -> FloatArray:
        return 1 / (1 + np.multiply.outer(self.roughness, alphas))

    def directions(self) -> FloatArray:
        """Each component (columns) as a combination of the design's columns."""
        return self.coefficients(np.eye(len(self.roughness)))

    def errors(self, alphas: FloatArray) -> FloatArray:
        """Mean squared training errors, shaped (alphas, targets)."""
        return self.rest + self.shrinkage(alphas).T ** 2 @ self.scores**2

    def dof(self, alphas: FloatArray, squared: bool = False) -> FloatArray:
        return 1 + np.sum(self.kept(alphas) ** (1 + squared), axis=0)

    def reml(self, alphas: FloatArray, count: int) -> FloatArray:
        """Minus twice the restricted log likelihood per row, shaped (alphas, targets)."""
        shrinkage, penalized = self.shrinkage(alphas), self.roughness > 0
        objective = np.maximum(self.rest + shrinkage.T @ self.scores**2, _TINY)
        with np.errstate(divide="ignore"):
            log_determinant = -np.log(shrinkage[penalized]).sum(axis=0)
        residual_dof = count - 1 - np.sum(~penalized)
        return (residual_dof * np.log(objective) + log_determinant[:, None]) / count

    def noise_variance(self, alphas: FloatArray, count: int) -> FloatArray:
        """The unbiased estimate for each target, given its own alpha."""
        shrinkage = self.shrinkage(alphas)
        error = self.rest + np.sum((shrinkage * self.scores) ** 2, axis=0)
        residual_dof = count - 1 - len(shrinkage) + np.sum(shrinkage**2, axis=0)
        return count * error / np.maximum(residual_dof, _TINY)

    def compress(self, shares: FloatArray, rows: float) -> tuple[FloatArray, FloatArray | None]:
        """``kept`` or ``shrinkage`` as ``patterns @ mixing``, to multiply by so many rows.

        To within rounding, any number of alphas act on a narrow spectrum in about a dozen
        patterns. There is no mixing where that would lose digits or not repay its cost.
        """
        penalized, alphas = self.roughness[self.roughness > 0], shares.shape[1]
        costly = alphas > _PATTERNS and rows * self.scores.size * alphas > _WORTH_COMPRESSING
        if not (costly and len(penalized) and penalized.max() < _NARROW * penalized.min()):
            return shares, None
        sizes = shares.max(axis=0)
        left, values, right = np.linalg.svd(shares / sizes, full_matrices=False)
        clear = values > 1e-13 * values[0]
        return left[:, clear] * values[clear], right[clear] * sizes

    def solve(self, alphas: FloatArray, columns: int = 0) -> FloatArray:
        """Weights shaped (columns, alphas, targets). Given ``columns``, it may save work."""
        patterns, mixing = self.compress(self.kept(alphas), columns)
        weights = patterns[:, :, None] * self.scores[:, None, :]
        flat = self.coefficients(weights.reshape(len(weights), np.prod(weights.shape[1:])))
        coef = flat.reshape(len(flat), *weights.shape[1:])
        if mixing is None:
            return coef
        return (coef[..., 0] @ mixing)[..., None] if len(self.rest) == 1 else mixing.T @ coef


def from_gram(gram: FloatArray, multipliers: FloatArray, free: BoolArray) -> Spectrum:
    """Factorize the covariance matrix of the columns and, after them, the targets."""
    width = len(multipliers)
    loose, held = (np.flatnonzero(kind & (multipliers > 0)) for kind in (free, ~free))
    scale = np.append(multipliers, np.ones(len(gram) - width))
    gram = gram * scale * scale[:, None]
    own, axes = _eigen(gram[np.ix_(loose, loose)])
    whiten = axes / np.sqrt(own)
    overlap = whiten.T @ gram[loose]
    size = gram.diagonal()[held].max(initial=0)
    remainder = gram[np.ix_(held, held)] - overlap[:, held].T @ overlap[:, held]
    variances, axes = _eigen(remainder, size)
    axes = axes / np.sqrt(variances)
    directions = _directions(width, loose, held, whiten, overlap[:, held], axes)
    scores = directions.T @ gram[:width, width:]
    directions *= multipliers[:, None]

    total = gram.diagonal()[width:]
    rest = np.maximum(total - np.sum(scores**2, axis=0), 0)
    least = _least_alpha(variances, len(held), size)
    if _least_alpha(own, len(loose), 0) or (rest * GRAM_CONDITION < total).any():
        least = np.inf
    roughness = np.append(np.zeros(len(own)), 1 / variances)
    return Spectrum(roughness, scores, rest, directions.__matmul__, least)


def from_root(root: FloatArray, multipliers: FloatArray, free: BoolArray) -> Spectrum:
    """Factorize any matrix whose cross-product is that covariance, keeping twice the digits."""
    width = len(multipliers)
    loose, held = (np.flatnonzero(kind & (multipliers > 0)) for kind in (free, ~free))
    first, own, axes = _singular(root[:, loose] * multipliers[loose])
    whiten = axes / own
    penalized = root[:, held] * multipliers[held]
    size = np.linalg.norm(penalized, axis=0).max(initial=0)
    overlap = first.T @ penalized
    second, spreads, axes = _singular(penalized - first @ overlap, size)
    directions = _directions(width, loose, held, whiten, overlap, axes / spreads)
    directions *= multipliers[:, None]
    components = np.concatenate([first, second], axis=1)
    scores = components.T @ root[:, width:]
    rest = np.sum((root[:, width:] - components @ scores) ** 2, axis=0)
    return Spectrum(np.append(np.zeros(len(own)), spreads**-2), scores, rest, directions.__matmul__)


def from_products(
    products: FloatArray, loose: FloatArray, y: FloatArray, weights: FloatArray
) -> tuple[Spectrum, FloatArray]:
    """Factorize the rows' inner products (a kernel matrix), beside centred free columns.

    The coefficients are a weight for each row and then for each free column. The rows' components
    come too.
    """
    root = np.sqrt(weights / weights.sum())[:, None]
    first, own, axes = _singular(root * loose)
    known = np.concatenate([root, first], axis=1)
    products = products * root
    products *= root.T
    size = np.abs(products).max()
    # Projecting out the constant is what centres the rows.
    overlap = products @ known
    half = overlap - known @ (known.T @ overlap) / 2
    products -= np.concatenate([known, half], axis=1) @ np.concatenate([half, known], axis=1).T
    variances, second = _eigen(products, size, len(y) - known.shape[1])
    # An eigenvector of a tiny eigenvalue is only roughly clear of what was projected out.
    second -= known @ (known.T @ second)
    components = np.concatenate([first, second], axis=1)
    target = y.copy()
    centre(target, weights)
    scores = components.T @ (root * target)
    rest = np.sum((root * target - components @ scores) ** 2, axis=0)

    def coefficients(shares: FloatArray) -> FloatArray:
        dual = components[:, len(own) :] @ (shares[len(own) :] / variances[:, None])
        free = axes / own @ (shares[: len(own)] - overlap[:, 1:].T @ dual)
        return np.concatenate([root * dual, free])

    roughness = np.append(np.zeros(len(own)), 1 / variances)
    least = _least_alpha(variances, len(y) - known.shape[1], 0)
    return Spectrum(roughness, scores, rest, coefficients, least), components / root


def from_rows(
    x: Matrix,
    y: FloatArray,
    weights: FloatArray,
    mean: FloatArray,
    multipliers: FloatArray,
    free: BoolArray,
) -> tuple[Spectrum, FloatArray]:
    """Factorize wide data through its rows' products. The rows' components come too."""
    loose = np.flatnonzero(free & (multipliers > 0))
    columns = dense(x[:, loose])
    scaled = _standardized(x, mean, np.where(free, 0, multipliers))
    products = scaled @ scaled.T
    products = dense(products)
    columns = (columns - mean[loose]) * multipliers[loose]
    dual, components = from_products(products, columns, y, weights)

    def coefficients(shares: FloatArray) -> FloatArray:
        weights = dual.coefficients(shares)
        coef = (weights[: len(y)].T @ scaled).T
        coef[loose] = weights[len(y) :]
        coef *= multipliers[:, None]
        return coef

    return replace(dual, coefficients=coefficients), components


def triangular_root(x: Matrix, y: FloatArray, weights: FloatArray, mean: FloatArray) -> FloatArray:
    """A root of the covariance of ``[x, y]`` about ``mean``, by QR on blocks of rows."""
    root: Matrix = np.empty((0, len(mean)))
    for rows in row_blocks(len(y), 1, max(4 * len(mean), 4096)):
        block = np.column_stack([dense(x[rows]), y[rows]]) - mean
        block *= np.sqrt(weights[rows] / weights.sum())[:, None]
        root = np.concatenate([root, block])
        if len(root) > len(mean):
            root = np.linalg.qr(root, mode="r")
    return root


def _standardized(x: Matrix, mean: FloatArray, multipliers: FloatArray) -> Matrix:
    if is_sparse(x):
        return x.multiply(multipliers).tocsr()
    scaled = np.empty_like(x)

    def fill(rows: slice) -> None:
        np.subtract(x[rows], mean, out=scaled[rows])
        scaled[rows] *= multipliers

    map_threads(fill, row_blocks(*x.shape), 20 * x.size)
    return scaled


def _eigen(
    gram: FloatArray, size: float = 0, rank: int | None = None
) -> tuple[FloatArray, FloatArray]:
    """The eigenpairs that stand clear of rounding in a matrix that had entries up to ``size``."""
    if not len(gram):
        return np.empty(0), gram
    values, vectors = np.linalg.eigh(gram)
    clear = values > 8 * _EPSILON * np.sqrt(len(gram)) * max(values[-1], size)
    clear[: len(gram) - (len(gram) if rank is None else rank)] = False
    return values[clear], vectors[:, clear]


def _singular(matrix: FloatArray, size: float = 0) -> tuple[FloatArray, FloatArray, FloatArray]:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    clear = values > 8 * _EPSILON * max(*matrix.shape, 16) * values.max(initial=size)
    return left[:, clear], values[clear], right[clear].T


def _least_alpha(variances: FloatArray, full_rank: int, size: float) -> float:
    smallest = variances.min(initial=np.inf) if len(variances) == full_rank else 0
    return float(max(variances.max(initial=size) / GRAM_CONDITION - smallest, 0))


def _directions(
    width: int,
    loose: Matrix,
    held: Matrix,
    whiten: FloatArray,
    overlap: FloatArray,
    axes: FloatArray,
) -> FloatArray:
    """The components as combinations of columns: the free ones, then the rest net of those."""
    count = whiten.shape[1]
    directions = np.zeros((width, count + axes.shape[1]))
    directions[loose, :count] = whiten
    directions[loose, count:] = -whiten @ (overlap @ axes)
    directions[held, count:] = axes
    return directions
