"""Ridge regression with a smoothing parameter, lambda, for each block of coefficients.

The last block may be the levels of a category. Their products with each other are diagonal, so
they are eliminated first, and cost in proportion to their number.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.plain import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Equations:
    """The weighted cross-products of a design Z and a response y. Those of two sets of rows add.

    ``gram`` has a row for every column of Z, but no columns for the eliminated levels, whose
    squares are ``counts``. ``moment`` is Z'y and ``total`` is y'y.
    """

    gram: FloatArray
    counts: FloatArray
    moment: FloatArray
    total: float
    rows: int

    def __add__(self, other: "Equations") -> "Equations":
        return Equations(*(mine + vars(other)[name] for name, mine in vars(self).items()))

    def __sub__(self, other: "Equations") -> "Equations":
        return Equations(*(mine - vars(other)[name] for name, mine in vars(self).items()))


class Factor:
    """The equations, factorized with ``lambdas[j]`` on columns ``edges[j] : edges[j + 1]``.

    Below, V is the inverse of the penalized cross-products, and S_j is block j's penalty.
    """

    def __init__(self, equations: Equations, edges: IntArray, lambdas: FloatArray) -> None:
        from scipy.linalg.lapack import dpotrf

        self.equations, self.edges, self.lambdas = equations, edges, lambdas
        self.penalty = np.repeat(lambdas, np.diff(edges))
        self.dense = dense = equations.gram.shape[1]
        self.pivots = equations.counts + self.penalty[dense:]
        self.multipliers = equations.gram[dense:] / self.pivots[:, None]
        matrix = equations.gram[:dense].copy()
        if len(self.pivots):
            matrix -= equations.gram[dense:].T @ self.multipliers
        matrix.flat[:: dense + 1] += self.penalty[:dense]
        self.lower, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The penalized cross-products are not positive definite.")

    def solve(self, right: FloatArray) -> FloatArray:
        """``V @ right``, for a vector or a matrix."""
        from scipy.linalg.lapack import dpotrs

        head, tail = right[: self.dense], right[self.dense :]
        head = dpotrs(self.lower, head - self.multipliers.T @ tail, lower=True)[0]
        return np.concatenate([head, (tail.T / self.pivots).T - self.multipliers @ head])

    def feasible(self, coef: FloatArray) -> FloatArray:
        """The nearest coefficients that obey any constraints."""
        return coef

    def response(self, right: FloatArray) -> FloatArray:
        """How far the coefficients move when the moments do: ``V @ right``, if they are free."""
        return self.solve(right)

    @property
    def face(self) -> "Factor":
        """The linear fit that takes the constraints which bind as equalities."""
        return self

    @cached_property
    def held(self) -> FloatArray:
        """The number of those constraints, shared among the blocks."""
        return np.zeros(len(self.lambdas))

    @cached_property
    def coef(self) -> FloatArray:
        return self.solve(self.equations.moment)

    @cached_property
    def objective(self) -> float:
        """The sum of squared errors plus the penalty."""
        return self.equations.total - float(self.equations.moment @ self.coef)

    @cached_property
    def log_det(self) -> float:
        """The log determinant of the posterior precision, less that of the prior's."""
        posterior = 2 * np.log(self.lower.diagonal()).sum() + np.log(self.pivots).sum()
        return float(posterior - np.log(self.penalty).sum())

    @cached_property
    def root(self) -> FloatArray:
        """V is ``root @ root.T``, plus ``1 / pivots`` on the diagonal of the eliminated levels."""
        from scipy.linalg.lapack import dtrtri

        head = dtrtri(self.lower, lower=True)[0].T
        return np.concatenate([head, -self.multipliers @ head]) if len(self.pivots) else head

    @cached_property
    def dof(self) -> FloatArray:
        """Each block's degrees of freedom."""
        variances = np.einsum("ij,ij->i", self.root, self.root)
        variances[self.dense :] += 1 / self.pivots
        return np.maximum(self.by_block(1 - self.penalty * variances), 0)

    def by_block(self, values: FloatArray) -> FloatArray:
        return np.add.reduceat(values, self.edges[:-1], axis=0)

    @cached_property
    def sensitivity(self) -> FloatArray:
        """``V @ S_j @ coef`` in column j: how coefficients fall as a log lambda rises."""
        penalty_gradients = np.zeros((len(self.penalty), len(self.lambdas)))
        blocks = np.repeat(np.arange(len(self.lambdas)), np.diff(self.edges))
        penalty_gradients[np.arange(len(blocks)), blocks] = self.penalty * self.coef
        return self.response(penalty_gradients)

    def pair_products(self) -> FloatArray:
        """``coef @ S_j @ V @ S_k @ coef`` for all pairs of blocks."""
        return self.by_block((self.penalty * self.coef)[:, None] * self.sensitivity)

    def pair_traces(self) -> FloatArray:
        """``trace(S_j @ V @ S_k @ V)`` for all pairs of blocks."""
        dense, count = self.dense, len(self.lambdas)
        scaled = self.root * np.sqrt(self.penalty)[:, None]
        head, tail = scaled[:dense], scaled[dense:]
        starts = self.edges[: count - bool(len(tail))]
        squares = np.square(head @ head.T)
        pair_traces = np.zeros((count, count))
        inner = np.add.reduceat(np.add.reduceat(squares, starts, axis=1), starts, axis=0)
        pair_traces[: len(starts), : len(starts)] = inner
        if len(tail):
            shared, own = tail.T @ tail, self.penalty[dense:] / self.pivots
            mixed = np.add.reduceat(np.einsum("ij,ij->i", head @ shared, head), starts)
            pair_traces[-1, :-1] = pair_traces[:-1, -1] = mixed
            lengths = np.einsum("ij,ij->i", tail, tail)
            pair_traces[-1, -1] = np.sum(shared**2) + own @ (own + 2 * lengths)
        return pair_traces
