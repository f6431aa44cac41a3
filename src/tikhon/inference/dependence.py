"""Which errors the rows call for: what they share, and whether they contradict the model.

References
----------
Koenker (1981), A note on studentizing a test for heteroscedasticity, J. Econometrics 17.
MacKinnon, Nielsen and Webb (2024), Jackknife inference with two-way clustering.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tikhon.data.sample import Sample
from tikhon.inference.estimates import Covariance
from tikhon.inference.jackknife import Jackknife
from tikhon.inference.refit import Refit
from tikhon.plain import FloatArray, IntArray
from tikhon.risk.serial import serial_noise

# With fewer times, blocks of them are too few to average over.
_LEAST_TIMES, _USUAL_BLOCKS = 10, 20
# How often chance may pass for overdispersion, and for any trend in the residuals' size. Robust
# errors cost little when they are not needed, so the first is generous.
_CHANCE_OF_LEVEL, _CHANCE_OF_TREND = 0.05, 0.02


class Errors(NamedTuple):
    """A covariance. A jackknife's is as noisy as a Wishart matrix of ``joint_dof``."""

    covariance: Covariance
    joint_dof: Callable[[FloatArray], float] | None = None


def robust_errors(
    sample: Sample, fit: Refit, expected: Refit, dispersion: float, share: float
) -> tuple[list[Errors], str]:
    """Errors for each kind of dependence that there may be, and the units of those in words.

    ``expected`` is the fit with its expected information. The rows are a ``share`` of a table.
    """

    def over(codes: IntArray | None) -> Errors:
        key = None if codes is None else codes.tobytes()
        sizes = sample.pieces.sizes if sample.pieces else None
        jackknife = fit.influence.once(key, lambda: Jackknife(fit.influence, codes, sizes))
        return Errors(jackknife.covariance(fit, dispersion), jackknife.joint_dof)

    found, units = [], []
    if sample.clusters is not None:
        groupings = sample.crossed or [sample.clusters]
        found = list(map(over, groupings))
        units.append(" by ".join(f"{len(np.unique(codes)):,}" for codes in groupings) + " groups")
        if sample.crossed:
            cells = np.unique(np.column_stack(groupings), axis=0, return_inverse=True)[1].ravel()
            found.append(_multiway(found, over(cells)))
    elif sample.time is not None and (blocks := _blocks(sample.time, fit)) is not None:
        found = [over(blocks)]
        units.append(f"{blocks.max() + 1:,} blocks of time")
    if serial := None if sample.time is None else _serial(sample, expected):
        found.append(serial)
    if share < 1 or not (serial or sample.clusters is not None):
        rows = over(None)
        # Drawing a share of a table's rows keeps only the square of that share of their pairs.
        surplus = (1 - share) * rows.covariance.matrix
        found = [_with_matrix(one, one.covariance.matrix - surplus) for one in [*found, rows]]
    words = f"a jackknife over {units[0] if units else 'rows'}"
    return found, words + ", or the noise's spectrum if that gives more" * bool(serial)


def _with_matrix(errors: Errors, matrix: FloatArray) -> Errors:
    return errors._replace(covariance=replace(errors.covariance, unscaled=matrix))


def _multiway(each: list[Errors], cells: Errors) -> Errors:
    """Rows that share all their groups are in every grouping's sum, and must count once."""
    covariances = [one.covariance for one in each]
    matrix = sum(one.matrix for one in covariances) - (len(each) - 1) * cells.covariance.matrix
    dof = np.min([one.residual_dof for one in covariances], axis=0)
    inestimable = np.hstack([one.inestimable for one in covariances])
    joint = [one.joint_dof for one in each if one.joint_dof]
    return Errors(
        Covariance(matrix, dof, inestimable), lambda rows: min(one(rows) for one in joint)
    )


def _blocks(time: IntArray, fit: Refit) -> IntArray | None:
    """Short runs of times, for the dependence that is too weak to show in a spectrum. Where rows
    have no residual of their own, and so no spectrum, the runs are long."""
    ranks = np.unique(time, return_inverse=True)[1]
    if (times := int(ranks.max()) + 1) < _LEAST_TIMES:
        return None
    count = times**0.5 if fit.local.errors is None else max(times ** (2 / 3), _USUAL_BLOCKS)
    return ranks * int(np.clip(count, _LEAST_TIMES, times)) // times


def _serial(sample: Sample, fit: Refit) -> Errors | None:
    if (errors := fit.local.errors) is None:
        return None
    # The noise's covariance has the fourth power of the target's unit.
    directions, unit = fit.influence.whitened[:, 0], float(np.abs(errors).max()) or 1.0
    if not (noise := serial_noise(sample, errors / unit, directions)):
        return None
    meat, dof = noise.covariance(directions)
    meat = meat + fit.root.T @ fit.penalty @ fit.root * (meat.trace() / fit.dof)
    size = len(fit.root)
    matrix = unit**2 * fit.root @ meat @ fit.root.T
    return Errors(Covariance(matrix, np.full(size, max(dof, 2)), np.empty((size, 0))))


def misspecification(
    sample: Sample, fit: Refit, dispersion: float | None, targets: int, share: float
) -> str:
    """Why the model's own errors won't do, if they won't. ``dispersion`` is one that it fixes.

    So many ``targets`` share the chance of a false alarm. The rows are a ``share`` of those fitted.
    """
    loss, errors = sample.loss, fit.local.errors
    if sample.clusters is not None:
        return "rows come in groups"
    if sample.time is not None:
        return "rows come in time"
    if loss.robust and not loss.canonical:
        return "the loss is no likelihood"
    sizes = sample.pieces.sizes if sample.pieces else np.ones(len(sample))
    weights = np.log(sample.weights / sizes / (1 if sample.trials is None else sample.trials))
    if errors is None or not loss.has_dispersion(sample.y):
        return "the weights are uneven" if np.ptp(weights) > 1e-9 else ""
    influence, chance = fit.influence, _CHANCE_OF_TREND / targets
    # A row counts for the degrees of freedom that the fit leaves it.
    dofs = np.maximum(sizes - share * influence.leverages, 1e-6 * sizes)
    squares = errors**2 / dofs
    if dispersion and _is_overdispersed(float(sizes @ squares) / dispersion, sample.count):
        return "the rows vary more than the likelihood allows"
    if np.ptp(weights) > 1e-9 and _follows(np.sqrt(squares), _Columns.of(weights, dofs), chance):
        return "the weights are not the rows' precisions"

    def variances() -> Iterable[tuple[slice, FloatArray]]:
        free, blocks = fit.penalty.diagonal() == 0, influence.blocks
        for rows, block in zip(blocks, influence.variances(blocks), strict=True):
            yield rows, block.compress(free, axis=1) / sizes[rows, None]

    columns = partial(_Columns, partial(influence.by_block, "variances", variances), dofs)
    if _follows(squares, influence.once("columns", columns), chance):
        return "the noise's size changes with the columns"
    return ""


def _is_overdispersed(pearson: float, count: int) -> bool:
    from scipy.special import chdtri

    return bool(pearson > chdtri(count, _CHANCE_OF_LEVEL))


class _Columns:
    """The moments of columns that come in ``blocks`` of rows. Only those that vary have a
    skewness and correlations."""

    def __init__(
        self, blocks: Callable[[], Iterable[tuple[slice, FloatArray]]], sizes: FloatArray
    ) -> None:
        self.blocks, self.sizes, self.shares = blocks, sizes, sizes / sizes.sum()
        firsts = [(self.shares[rows] @ one, np.abs(one).max(axis=0)) for rows, one in blocks()]
        sums, largest = np.swapaxes(firsts, 0, 1)
        self.units = np.where(largest.any(axis=0), largest.max(axis=0), 1)
        self.means = sums.sum(axis=0) / self.units
        squares, cubes = np.zeros((2, len(self.means)))
        for rows, block in blocks():
            centred = block / self.units - self.means
            squares += self.shares[rows] @ (power := centred * centred)
            cubes += self.shares[rows] @ (power * centred)
        self.varying = np.sqrt(squares) > 1e-6 * np.abs(self.means)
        self.spreads = np.sqrt(squares[self.varying])
        self.skewness = cubes[self.varying] / self.spreads**3

    @classmethod
    def of(cls, values: FloatArray, sizes: FloatArray) -> "_Columns":
        return cls(lambda: [(slice(None), values[:, None])], sizes)

    def correlations(self, standardized: FloatArray) -> FloatArray:
        weights = self.shares * standardized
        products = sum(weights[rows] @ block for rows, block in self.blocks()) / self.units
        return (products - weights.sum() * self.means)[self.varying] / self.spreads


def _follows(values: FloatArray, columns: _Columns, chance: float) -> bool:
    """Whether the values are correlated with any of the columns.

    A rare level's score is a sum of a few squares, and far from normal. So each is referred to the
    gamma distribution that has its skewness under permutation.
    """
    from scipy.special import gammainc, ndtr

    own, root = _Columns.of(values, columns.sizes), np.sqrt(columns.sizes.sum())
    if not (own.skewness.size and columns.skewness.size):
        return False
    scores = root * columns.correlations((values / own.units - own.means) / own.spreads)
    # Squares that are more skewed than normal noise's are a sign themselves, and no excuse.
    skewness = np.minimum(own.skewness, np.sqrt(8)) * columns.skewness / root
    shape = 4 / np.maximum(skewness**2, 1e-6)
    quantile = shape + np.copysign(np.sqrt(shape), skewness) * scores
    # The gamma's short tail ends too soon, so there the normal's must be passed as well.
    below = np.maximum(gammainc(shape, np.maximum(quantile, 0)), ndtr(-np.abs(scores)))
    return bool(np.minimum(below, 1 - below).min() < chance / 2 / len(scores))
