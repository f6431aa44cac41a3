"""A weighted sum of a design's columns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tikhon.bases.coded import Coded
from tikhon.bases.design import Design
from tikhon.contracts import Attribution, Background, Equation, Model
from tikhon.contracts.regressors import Listing
from tikhon.data.layout import UNSEEN
from tikhon.families.linear.level_uncertainty import LevelUncertainty
from tikhon.families.linear.regressors import LinearRegressors
from tikhon.losses.links import ratios
from tikhon.numerics.threads import row_blocks
from tikhon.plain import Columns, FloatArray, IntArray, Matrix, Plain, dense


@dataclass(frozen=True, eq=False)
class Uncertainty(Plain):
    """The posterior covariance of a linear fit, as independent directions.

    At z the variance is ``base + (shift + (z - centre) @ directions)**2 @ variances``.
    ``exact`` marks an unpenalized fit of full rank, whose coefficients have standard errors.
    """

    centre: FloatArray
    directions: FloatArray
    variances: FloatArray
    base: FloatArray
    exact: bool = False
    shift: FloatArray | float = 0.0

    def at(self, z: Matrix) -> FloatArray:
        return self.base + (self.shift + (z - self.centre) @ self.directions) ** 2 @ self.variances

    def covariances(self, z: Matrix, other: Matrix) -> FloatArray:
        """Between two sets of rows, for the first target and without a ``shift``."""
        left, right = ((one - self.centre) @ self.directions for one in (z, other))
        variances = self.variances.reshape(len(self.variances), np.size(self.base))[:, 0]
        return np.ravel(self.base)[0] + left * variances @ right.T

    def scaled(self, factors: FloatArray) -> "Uncertainty":
        factors = factors.reshape(np.shape(self.base))
        return replace(self, variances=self.variances * factors, base=self.base * factors)


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    """``coef`` is shaped (columns[, outputs]), in the user's units. ``odds`` marks log odds."""

    design: Design
    coef: FloatArray
    intercept: FloatArray
    uncertainty: Uncertainty | None = None
    odds: bool = False
    unbounded: tuple[int, ...] = ()
    """The places in ``weights`` that have no finite estimate, as under separation."""
    level_uncertainty: LevelUncertainty | None = field(default=None, kw_only=True)
    """With many levels, this takes the place of ``uncertainty``."""

    all_terms_up_to: ClassVar[int] = 40

    @cached_property
    def coded(self) -> Coded | None:
        return Coded.of(self.design)

    def matrix(self, x: Matrix) -> Matrix:
        return self.design.matrix(x)

    def design_matrix(self, x: Matrix) -> Matrix:
        return self.coded.sparse(x) if self.coded else self.matrix(x)

    def shifted(self, shifts: FloatArray) -> "LinearModel":
        return replace(self, intercept=np.asarray(self.intercept + shifts))

    def with_unbounded(self, directions: FloatArray) -> "LinearModel":
        moved = self.design.restate(directions).any(axis=1)
        return replace(self, unbounded=tuple(np.flatnonzero(moved).tolist()))

    def predict(self, x: Matrix) -> FloatArray:
        if self.coded:
            return self.coded.times(x, self.coef) + self.intercept
        # Blocks keep a design that is wider than x from being held whole.
        blocks = row_blocks(x.shape[0], len(self.coef), 2**21)
        parts = [self.matrix(x[rows]) @ self.coef for rows in blocks]
        return np.concatenate(parts) + self.intercept

    def shapley_values(self, x: Matrix, background: Background) -> Attribution:
        """Each term's weight times its distance from its mean over the training rows."""
        if not self.design.is_affine:
            return super().shapley_values(x, background)
        typical = background.means[None].copy()
        typical[:, list(self.design.layout.categories)] = UNSEEN
        values = np.zeros((x.shape[0], background.players, *self.coef.shape[1:]))
        coded = self.coded or Coded(self.design, ())
        for j in coded.categories:
            effects = coded.effects(j, x, self.coef) - coded.effects(j, typical, self.coef)
            values[:, background.owners[j]] += effects
        matrix, columns = coded.other_columns if self.coded else self.matrix, coded.others
        centre, coef = matrix(typical)[0], self.coef[columns]
        owners = background.owners[self.design.sources[columns]]
        for rows in row_blocks(len(values), coef.size):
            terms = np.einsum("ij,j...->ij...", dense(matrix(x[rows])) - centre, coef)
            np.add.at(values[rows].swapaxes(0, 1), owners, terms.swapaxes(0, 1))
        return Attribution(self.intercept + self.matrix(typical)[0] @ self.coef, values)

    def variance(self, x: Matrix) -> FloatArray | None:
        if self.level_uncertainty:
            return self.variance_of_means(x[:, None], np.ones((len(x), 1)))
        if self.uncertainty is None:
            return None
        blocks = row_blocks(x.shape[0], len(self.coef))
        return np.concatenate([self.uncertainty.at(self.matrix(x[rows])) for rows in blocks])

    def variance_of_means(self, x: FloatArray, weights: FloatArray) -> FloatArray | None:
        if self.level_uncertainty:
            return self.level_uncertainty.of_means(self.design, x, weights)
        if self.uncertainty is None:
            return None
        means = [own @ self.matrix(rows) for rows, own in zip(x, weights, strict=True)]
        return self.uncertainty.at(np.array(means))

    def scaled_variance(self, factors: FloatArray) -> "LinearModel":
        return replace(
            self,
            uncertainty=self.uncertainty and self.uncertainty.scaled(factors),
            level_uncertainty=self.level_uncertainty and self.level_uncertainty.scaled(factors),
        )

    def error_directions(self, x: Matrix) -> FloatArray | None:
        if (known := self.uncertainty) is None:
            return None
        slopes = (self.matrix(x) - known.centre) @ known.directions
        return np.insert(slopes, 0, 1, axis=1) * np.sqrt(np.append(known.base, known.variances))

    def influences(self, at: FloatArray, x: FloatArray) -> FloatArray | None:
        if (known := self.uncertainty) is None or np.ndim(known.shift):
            return None
        return known.covariances(self.matrix(at), self.matrix(x))

    def with_error_root(self, root: FloatArray) -> "LinearModel":
        known = self.uncertainty
        assert known is not None
        root = np.sqrt(np.append(known.base, known.variances))[:, None] * root
        directions, variances = known.directions @ root[1:], np.ones(len(root))
        mixed = Uncertainty(known.centre, directions, variances, np.zeros(()), known.exact, root[0])
        return replace(self, uncertainty=mixed)

    def standard_errors(self) -> FloatArray | None:
        """Those of the intercept and then the coefficients, where they are valid."""
        spread = self.uncertainty
        if spread is None or not spread.exact:
            return None
        directions = np.vstack(
            [spread.shift - spread.centre @ spread.directions, spread.directions]
        )
        variances = self.design.restate(directions) ** 2 @ spread.variances
        variances[0] += spread.base
        variances[list(self.unbounded)] = np.nan
        return np.sqrt(variances)

    def weights(self) -> FloatArray:
        """The intercept and then the coefficients, of the terms that the design names."""
        return self.design.restate(self._stacked())

    def _stacked(self) -> FloatArray:
        return np.concatenate([np.asarray(self.intercept)[None], self.coef])

    def design_weights(self) -> Equation:
        return Equation(self.design.names, self.weights())

    def listing(self) -> Listing:
        weights = self.weights().reshape(len(self.coef) + 1, -1)
        return Listing(LinearRegressors(self.design).entries(), weights, self.unbounded)

    def equation(self) -> Equation | None:
        terms, weights = self.design.formula(self._stacked()) or self.design_weights()
        rows = self._shown(weights)
        return Equation(tuple(terms[row - 1] for row in rows[1:]), weights[rows])

    def attributes(self) -> dict[str, Any]:
        weights = self.weights()
        shown = {"coef": weights[1:].T, "intercept": weights[0]}
        if (errors := self.standard_errors()) is not None:
            shown |= {"intercept_se": errors[0], "coef_se": errors[1:].T}
        return shown

    def tables(self) -> dict[str, Columns]:
        weights = self.weights()
        values = {"coefficient": weights}
        if (errors := self.standard_errors()) is not None:
            values["standard error"] = errors
        if self.odds:
            values["odds ratio"] = ratios(weights)
            values["odds ratio"][list(self.unbounded)] = np.nan
        tables = {"Coefficients": self._table(self.design.names, values)}
        if formula := self.design.formula(self._stacked()):
            tables["Formula"] = self._table(formula[0], {"coefficient": formula[1]})
        return tables

    def _shown(self, weights: FloatArray) -> IntArray:
        """The rows to list. Among many terms, the few that a sparse model uses would be lost."""
        if len(weights) <= self.all_terms_up_to:
            return np.arange(len(weights))
        return np.flatnonzero(
            np.append(True, weights[1:].reshape(len(weights) - 1, -1).any(axis=1))
        )

    def _table(self, terms: tuple[str, ...], values: dict[str, FloatArray]) -> Columns:
        terms, rows = ("(intercept)", *terms), self._shown(values["coefficient"])
        columns: Columns = {"term": tuple(terms[row] for row in rows)}
        for heading, value in values.items():
            if value.ndim == 1:
                columns[heading] = value[rows]
            else:
                columns |= {f"{heading} {k}": column for k, column in enumerate(value[rows].T)}
        return columns
