"""A sum of terms, each a function of one or two columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tikhon.contracts import Attribution, Background, Model
from tikhon.contracts.regressors import Listing
from tikhon.families.additive.regressors import AdditiveRegressors, is_listed
from tikhon.families.additive.terms import ByLevel, Levels, Surface, Term
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import Columns, FloatArray, Matrix, Plain

_DIRECTIONS = {0: "", 1: ", never falls", -1: ", never rises"}


@dataclass(frozen=True, eq=False)
class Effect(Plain):
    """A fitted term. Arrays begin with an axis of outputs: one, or one for each of many classes.

    The errors of ``coef`` are ``root`` times standard normal variables that all effects share,
    plus independent ones of ``own_variance``. ``basis_means`` are over the training rows, and
    ``unseen_variance`` is that of the effect of a new level. The effect stays within ``limits``,
    a row of the lowest values and one of the highest. ``band`` is the mean square error of
    ``coef`` that the effect's own band rests on, in place of those errors.
    """

    term: Term
    coef: FloatArray
    root: FloatArray
    own_variance: FloatArray
    basis_means: FloatArray
    unseen_variance: float
    alphas: dict[str, float]
    dof: float
    limits: FloatArray | None = None
    band: FloatArray | None = None

    def at(self, *x: FloatArray) -> FloatArray:
        """The effect in some rows, before it is centred: (outputs, rows)."""
        values = self.term.combine(self.coef, *x)
        return values if self.limits is None else values.clip(*self.limits[..., None])

    def shapley_values(self, x: Matrix, background: Background) -> Attribution:
        """Given just the term's columns. One column's effect is centred on the training rows."""

        def link(cells: Matrix) -> FloatArray:
            return _by_row(self.at(*cells.T))

        if background.players > 1:
            return background.shapley(link, x)
        mean = _by_row(self.coef @ self.basis_means)
        return Attribution(mean, (link(x) - mean)[:, None])

    def errors(self, output: int, *x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For some rows: the weights of the shared errors, and the variance of the rest."""
        root = self.root[output]
        if not isinstance(self.term, Levels):
            return self.term.matrix(*x) @ root, np.zeros(len(x[0]))
        place, (seen,) = self.term.runs(*x)[0]
        own = np.where(seen, self.own_variance[output, place], self.unseen_variance)
        return root[place] * seen[:, None], own

    def own_covariances(
        self, at: Sequence[FloatArray], x: Sequence[FloatArray]
    ) -> FloatArray | float:
        """Between two sets of rows, of the errors that are not shared."""
        if not isinstance(self.term, Levels):
            return 0.0
        places, others = (self.term.runs(*cells)[0][0] for cells in (at, x))
        return (places[:, None] == others) * self.own_variance[0, others]

    def table(self, mean_variance: FloatArray) -> Columns:
        """The effect on a grid, measured from its mean over the training rows.

        A monotone effect's errors include the mean link's, which has ``mean_variance``. Weak
        evidence leaves it nearly straight, and its band would close where it crosses zero
        (Marra and Wood, 2012).
        """
        shown, x = self.term.grid()
        effect = self.at(*x) - (self.coef @ self.basis_means)[:, None]
        variance = np.stack([self._centred_variance(k, *x) for k in range(len(effect))])
        if self.term.sign:
            variance += mean_variance[:, None]
        return shown | {"effect": _by_row(effect), "se": _by_row(np.sqrt(variance))}

    def _centred_variance(self, output: int, *x: FloatArray) -> FloatArray:
        if self.band is not None:
            centred = self.term.matrix(*x) - self.basis_means
            return np.maximum(np.sum(centred @ self.band[output] * centred, axis=1), 0)
        shared, own = self.errors(output, *x)
        shared -= self.basis_means @ self.root[output]
        if isinstance(self.term, Levels):
            own *= 1 - 2 * self.basis_means[self.term.places]
            own += self.basis_means**2 @ self.own_variance[output]
        return np.einsum("ij,ij->i", shared, shared) + np.maximum(own, 0)


@dataclass(frozen=True, eq=False)
class RandomIntercept(Plain):
    """The number of groups, the standard deviation of their effects, and what those cost."""

    count: int
    sd: float
    dof: float


@dataclass(frozen=True, eq=False)
class AdditiveModel(Model):
    """``intercept_root`` gives the intercept's error, as ``Effect.root`` does a coefficient's.

    ``dispersion`` is None where the loss fixes it. ``groups`` is for one grouping column, and
    ``groupings`` for several.
    """

    parts: tuple[Effect, ...]
    intercept: FloatArray
    intercept_root: FloatArray
    dispersion: float | None = None
    groups: RandomIntercept | None = None
    groupings: dict[str, RandomIntercept] = field(default_factory=dict)

    allows_for_choice = allows_for_dispersion = True

    def predict(self, x: Matrix) -> FloatArray:
        def of_block(block: Matrix) -> FloatArray:
            link = np.repeat(self.intercept[:, None], len(block), axis=1)
            for part in self.parts:
                link += part.at(*part.term.select(block))
            return _by_row(link)

        return _in_blocks(of_block, x, 2**15)

    def variance(self, x: Matrix) -> FloatArray | None:
        if len(self.intercept) > 1 or not self.intercept_root.size:
            return None

        def of_block(block: Matrix) -> FloatArray:
            shared, own = self._errors(block)
            return own + np.einsum("ij,ij->i", shared, shared)

        return _in_blocks(of_block, x, 2048)

    def _errors(self, x: Matrix) -> tuple[FloatArray, FloatArray]:
        """As ``Effect.errors``, for the link."""
        dense = [part for part in self.parts if not isinstance(part.term, Levels)]
        root = np.concatenate([self.intercept_root, *(part.root[0] for part in dense)])
        matrices = [part.term.matrix(*part.term.select(x)) for part in dense]
        shared, variance = np.column_stack([np.ones(len(x)), *matrices]) @ root, np.zeros(len(x))
        for part in self.parts:
            if isinstance(part.term, Levels):
                more, own = part.errors(0, *part.term.select(x))
                shared += more
                variance += own
        return shared, variance

    def influences(self, at: FloatArray, x: FloatArray) -> FloatArray:
        covariances = self._errors(at)[0] @ self._errors(x)[0].T
        for part in self.parts:
            covariances += part.own_covariances(part.term.select(at), part.term.select(x))
        return covariances

    def map_effect_influences(
        self, function: Callable[[FloatArray], FloatArray], x: FloatArray
    ) -> dict[str, FloatArray]:
        shared = self._errors(x)[0]

        def along(part: Effect, grid: list[FloatArray]) -> FloatArray:
            centred = part.errors(0, *grid)[0] - part.basis_means @ part.root[0]
            return function(centred @ shared.T + part.own_covariances(grid, part.term.select(x)))

        found = {}
        for part in self.parts:
            grid = part.term.grid()[1]
            blocks = ([one[rows] for one in grid] for rows in row_blocks(len(grid[0]), len(x)))
            found[part.term.name] = np.concatenate([along(part, block) for block in blocks])
        return found

    def shifted(self, shifts: FloatArray) -> "AdditiveModel":
        return replace(self, intercept=self.intercept + shifts)

    def scaled_variance(self, factors: FloatArray) -> "AdditiveModel":
        factor = factors.item()
        parts = tuple(
            replace(
                part,
                root=part.root * factor**0.5,
                own_variance=part.own_variance * factor,
                band=None if part.band is None else part.band * factor,
            )
            for part in self.parts
        )
        return replace(self, parts=parts, intercept_root=self.intercept_root * factor**0.5)

    def without_variance(self) -> "AdditiveModel":
        parts = tuple(
            replace(part, root=part.root[..., :0].copy(), band=None) for part in self.parts
        )
        return replace(self, parts=parts, intercept_root=self.intercept_root[:, :0].copy())

    def interacting(self, width: int) -> list[Sequence[int]]:
        return [part.term.columns for part in self.parts if isinstance(part.term, Surface)]

    def listing(self) -> Listing:
        listed = [part for part in self.parts if is_listed(part.term)]
        means = (part.coef @ part.basis_means for part in self.parts if not is_listed(part.term))
        coef = np.vstack([self.intercept + sum(means), *(part.coef.T for part in listed)])
        regressors = AdditiveRegressors(tuple(part.term for part in listed))
        return Listing(regressors.entries(), regressors.restate(coef))

    def monotone(self) -> dict[int, int]:
        return {part.term.columns[0]: part.term.sign for part in self.parts if part.term.sign}

    def effects(self) -> dict[str, Columns]:
        """Each term's partial effect on the link, with a mean of zero over the training rows.

        The columns are "x" (with "x2" for a surface, which varies faster) or "level", then
        "effect" and "se". With more than two classes those two have a column for each.
        """
        mean_root = self.intercept_root + sum(part.basis_means @ part.root for part in self.parts)
        return {part.term.name: part.table(np.sum(mean_root**2, axis=1)) for part in self.parts}

    def contributions(self, x: Matrix) -> dict[str, FloatArray]:
        """Each term's partial effect for these rows. With the intercept they sum to the link."""
        return {
            part.term.name: _by_row(part.at(*part.term.select(x))) - part.coef @ part.basis_means
            for part in self.parts
        }

    def shapley_values(self, x: Matrix, background: Background) -> Attribution:
        baseline = _by_row(self.intercept)
        values = np.zeros((len(x), background.players, *np.shape(baseline)))
        for part in self.parts:
            narrow, players = background.of_columns(part.term.columns)
            own = part.shapley_values(x[:, list(part.term.columns)], narrow)
            baseline = baseline + own.baseline
            values[:, players] += own.values
        return Attribution(baseline, values)

    def attributes(self) -> dict[str, Any]:
        mean = self.intercept + sum(part.coef @ part.basis_means for part in self.parts)
        shown = {
            "intercept": _by_row(mean[:, None])[0],
            "term_dof": {part.term.name: part.dof for part in self.parts},
            "term_alpha": {part.term.name: part.alphas for part in self.parts},
        }
        if self.dispersion is not None:
            shown["dispersion"] = self.dispersion
        if self.groupings:
            shown["group_sd"] = {name: one.sd for name, one in self.groupings.items()}
        return shown | ({"group_sd": self.groups.sd} if self.groups else {})

    def tables(self) -> dict[str, Columns]:
        effects = self.effects().values()
        columns = {
            "term": [part.term.name for part in self.parts],
            "kind": [part.term.kind + _DIRECTIONS[part.term.sign] for part in self.parts],
            "degrees of freedom": np.array([round(part.dof, 2) for part in self.parts]),
            "range of effect": np.array([np.ptp(one["effect"], axis=0).max() for one in effects]),
        }
        if not self.groupings:
            return {"Terms": columns}
        each = self.groupings.values()
        groups = {
            "grouping": list(self.groupings),
            "groups": np.array([one.count for one in each]),
            "standard deviation": np.array([one.sd for one in each]),
            "degrees of freedom": np.array([round(one.dof, 2) for one in each]),
        }
        return {"Terms": columns, "Groups' intercepts": groups}

    def notes(self) -> list[str]:
        notes = [
            f"The {len(term.places) - term.size + 1:,} rarest levels of {term.name!r} share one "
            "effect."
            for term in (part.term for part in self.parts)
            if isinstance(term, Levels) and term.size < len(term.places)
        ]
        notes += [
            f"In {term.name!r}, the {term.copies:,} commonest of {len(term.places):,} levels have "
            "their own curve. The others follow the common one."
            for term in (part.term for part in self.parts)
            if isinstance(term, ByLevel) and term.places is not None
        ]
        if groups := self.groups:
            notes.append(
                f"The {groups.count:,} groups have intercepts with a standard deviation of "
                f"{groups.sd:.3g}, which take {groups.dof:.1f} degrees of freedom. "
                "Predictions and the risk are for a new group."
            )
        if self.groupings:
            each = ", ".join(f"{one.sd:.3g} for {name!r}" for name, one in self.groupings.items())
            notes.append(
                f"The groups' intercepts have standard deviations of {each}. "
                "Predictions and the risk are for a row whose groups are all new."
            )
        return notes


def _by_row(values: FloatArray) -> FloatArray:
    return values[0] if len(values) == 1 else values.T


def _in_blocks(function: Callable[[Matrix], FloatArray], x: Matrix, rows: int) -> FloatArray:
    blocks = row_blocks(len(x), 1, rows)
    return np.concatenate(map_threads(lambda block: function(x[block]), blocks, 100 * x.size))
