"""Newton's method for a fit without shrinkage, which tells what the rows leave undetermined."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tikhon.errors import InputError, require_memory
from tikhon.inference.likelihoods import Likelihood, Local
from tikhon.numerics.factored import RowProducts
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, Rows

T = TypeVar("T")

# A direction with this share of the largest variance is rounding: its columns repeat others.
ALIASED = 1e-12
# One that has kept this share of its information is on its way to infinity.
_COLLAPSED = 1e-6
_MAX_STEPS, _MAX_HALVINGS = 100, 40
_LONGER = 2, 4, 8
BLOCK_VALUES, _KEPT_VALUES = 2**19, 2**23


def require_room(values: int) -> None:
    """For an array of so many values, and the copies that work on it takes."""
    require_memory(6 * values, "Working out intervals", "Fit a sample of the rows.")


class Influence:
    """What follows from the rows' ``directions`` and the ``root`` alone, whatever the target.

    It goes through blocks of rows, since a value for each row and coefficient can be too many.
    """

    def __init__(self, directions: RowProducts, root: FloatArray) -> None:
        self.directions, self.root, self._kept = directions, root, dict[Hashable, Any]()
        self.row_size = directions.roots.shape[1] * len(root)
        self.blocks = row_blocks(len(directions), self.row_size, BLOCK_VALUES)

    @cached_property
    def inverse(self) -> FloatArray:
        return self.root @ self.root.T

    @cached_property
    def whitened(self) -> FloatArray:
        """For all rows at once."""
        require_room(len(self.directions) * self.row_size)
        return self.directions @ self.root

    @cached_property
    def leverages(self) -> FloatArray:
        blocks = self.directions.times(self.root, self.blocks)
        return np.concatenate([np.einsum("ikj,ikj->i", block, block) for block in blocks])

    def variances(self, blocks: Iterable[Rows]) -> Iterator[FloatArray]:
        """Each row's part in each coefficient's variance."""
        for influences in self.directions.times(self.inverse, blocks):
            yield np.einsum("ikj,ikj->ij", influences, influences)

    def by_block(self, key: Hashable, make: Callable[[], Iterable[T]]) -> Iterable[T]:
        """Made once if all blocks together are small, and else afresh."""
        small = len(self.directions) * self.row_size <= _KEPT_VALUES
        return self.once(key, lambda: list(make())) if small else make()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return cast(T, self._kept[key])


class Refit(NamedTuple):
    """``root @ root.T`` is the inverse of the information plus the ``penalty``.

    It leaves out the ``aliased`` directions, which no row sees, and the ``separated`` ones.
    """

    coef: FloatArray
    local: Local
    penalty: FloatArray
    influence: Influence
    aliased: FloatArray
    separated: FloatArray

    @property
    def root(self) -> FloatArray:
        return self.influence.root

    @property
    def dof(self) -> float:
        return self.root.shape[1] - float(np.vdot(self.influence.inverse, self.penalty))

    def of_target(self, y: FloatArray) -> "Refit":
        """Unpenalized least squares for another target, given times its weights' roots."""
        directions, coef, errors = self.local.directions, np.zeros_like(self.coef), y
        for _ in range(2):  # The second step wins back the digits that normal equations lose.
            coef = coef + self.root @ (directions.scaled(errors).total() @ self.root)
            errors = y - (directions @ coef)[:, 0]
        local = self.local._replace(scores=directions.scaled(errors), errors=errors)
        return self._replace(coef=coef, local=local)


class Newton:
    """For standardized regressors, with ``lambdas`` on their squared coefficients."""

    def __init__(self, likelihood: Likelihood, lambdas: FloatArray, information: float) -> None:
        self.likelihood, self.penalty = likelihood, likelihood.penalty(lambdas)
        z, weights = likelihood.z, likelihood.sample.weights
        self.weights = weights * information / len(z)
        values, axes = np.linalg.eigh(z.gram(self.weights) + np.diag(lambdas))
        seen, each = values > ALIASED * values[-1], np.eye(likelihood.outputs)
        self.whitening = np.kron(each, axes[:, seen] / np.sqrt(values[seen]))
        self.aliased = np.kron(each, axes[:, ~seen])
        self.intercepts = np.zeros(likelihood.random.codes.max() + 1 if likelihood.random else 0)

    def projected(self, links: FloatArray) -> FloatArray:
        """The coefficients whose links are nearest to a model's."""
        moments = self.likelihood.z.summed(self.likelihood.free_links(links).T * self.weights)
        return self.whitening @ (self.whitening.T @ moments.ravel())

    def at(self, coef: FloatArray, expected: bool) -> Refit:
        local = self.likelihood.at(coef, self.intercepts, expected)
        hessian = self.whitening.T @ (local.information + self.penalty) @ self.whitening
        values, axes = np.linalg.eigh(hessian)
        kept = values > (_COLLAPSED if self.likelihood.can_separate else ALIASED * values[-1])
        axes = self.whitening @ axes
        root, separated = axes[:, kept] / np.sqrt(values[kept]), axes[:, ~kept]
        influence = Influence(local.directions, root)
        return Refit(coef, local, self.penalty, influence, self.aliased, separated)

    def solve(self, coef: FloatArray) -> Refit:
        """The best fit, with its observed information."""
        value = start = self._objective(coef, self.intercepts)
        for _ in range(_MAX_STEPS):
            fit = self.at(coef, expected=False)
            score = fit.local.scores.total() - self.penalty @ coef
            step, shifts = fit.root @ (fit.root.T @ score), np.zeros(0)
            if fit.local.slopes is not None:
                shifts = fit.local.intercepts - fit.local.slopes @ step - self.intercepts
            rounding = 1e-15 * (value + 1e-10 * start)
            for length in 0.5 ** np.arange(_MAX_HALVINGS):
                trial = coef + length * step, self.intercepts + length * shifts
                if (lower := self._objective(*trial)) < value - rounding:
                    break
                if max(float(step @ score), abs(lower - value)) < 100 * rounding:
                    return fit._replace(coef=trial[0])
            else:
                return fit
            # Towards separation Newton's steps stay of one size, and many would be needed.
            for further in _LONGER if length == 1 and self.likelihood.can_separate else ():
                longer = coef + further * step, self.intercepts + further * shifts
                if not (least := self._objective(*longer)) < lower:
                    break
                trial, lower = longer, least
            (coef, self.intercepts), value = trial, lower
        raise InputError("The fit without a penalty does not converge. Use fewer columns.")

    def debiased(self, fit: Refit, dispersion: float) -> Refit:
        """A logistic fit, less what maximum likelihood overstates."""
        score = self.likelihood.bias_score(fit.coef, dispersion * fit.influence.leverages)
        return self.at(fit.coef - fit.root @ (fit.root.T @ score), expected=False)

    def _objective(self, coef: FloatArray, intercepts: FloatArray) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.likelihood.deviance(coef, intercepts) + float(coef @ self.penalty @ coef)
