"""A linear model under any smooth loss, from the moments of its working problem."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts import Axis, Choice, Family, Selector, grid, shortcuts
from tikhon.contracts.expanding import Expansion, Tangent, Working, WorkingPath
from tikhon.contracts.regressors import Totals
from tikhon.data.sample import Sample
from tikhon.families.linear.glm import GlmPath
from tikhon.families.linear.lasso import SummedLasso
from tikhon.families.linear.many_levels import LevelsGlmPath
from tikhon.families.linear.model import LinearModel
from tikhon.families.linear.path import PenalizedDesign
from tikhon.families.linear.ridge import SummedRidge
from tikhon.families.shared.least_squares_sums import summing_moments
from tikhon.numerics.moments import Moments
from tikhon.penalties import Ridge
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix

# So many rows with an event, and as many without, trace the far end of a path.
_FAR_ROWS = 5000


def linear_expansion(
    family: Family, terms: PenalizedDesign, pilot: Sample, selector: Selector
) -> Expansion:
    path = _on_rows(family, pilot, terms)
    start, design = selector.select(path).model, terms.design
    assert isinstance(start, LinearModel)
    add_up, size, _ = summing_moments(design, partial(SummedLasso, family, terms), 2)
    working = partial(WorkingLinear, family, terms, path.axes()[0], path.alpha_max)
    coef = np.append(start.intercept, start.coef)
    return Expansion(partial(_links, design), add_up, add_up, 2 * size, coef, working)


class WorkingLinear(WorkingPath):
    """The ``axis`` and ``alpha_max`` are those of the drawn rows. The intercept comes first."""

    def __init__(
        self,
        family: Family,
        terms: PenalizedDesign,
        axis: Axis,
        alpha_max: float,
        tangent: Tangent,
        sums: Working,
        count: int,
    ) -> None:
        super().__init__(family, partial(_links, terms.design), tangent, sums, count)
        self.axis, self.alpha_max = axis, alpha_max
        # The penalty goes by the columns' own spreads, and not by their working ones.
        self.plain = SummedLasso(family, terms, _one_target(sums.plain, 0), count)
        self.terms = replace(terms, scale=self.plain.terms.scales(self.plain.scaling[1]))
        self.near: SummedRidge | SummedLasso
        if terms.penalty == Ridge() and not terms.constrained:
            self.near = SummedRidge(family, self.terms, False, sums.products, count)
        else:
            self.near = SummedLasso(family, self.terms, sums.products, count)
        # Least squares takes the mean under the working weights.
        self.ratio = sums.weight / sums.products.weight
        self._known: dict[float, FloatArray] = {}

    def axes(self) -> list[Axis]:
        """A path that selects begins where the first column enters on all rows."""
        if self.terms.alpha is not None or not self.terms.group_penalty.l1_strength:
            return [self.axis]
        flat = SummedLasso(self.family, self.terms, _one_target(self.sums.plain, 1), self.count)
        return [replace(self.axis, values=self.axis.values * (flat.alpha_max / self.alpha_max))]

    def shortcut(self, protocol: type[shortcuts.T]) -> shortcuts.T | None:
        return super().shortcut(protocol) if self.near.shortcut(protocol) else None

    def model(self, knob: Knobs) -> LinearModel:
        model = self.near.model(self._scaled(knob)[0])
        if (known := model.uncertainty) and known.base:
            noise = self.dispersion(self.dof(knob).item()) * self.ratio / self.count
            model = model.scaled_variance(np.asarray(noise / known.base))
        return replace(model, odds=self.loss.link.odds)

    def totals(self, knob: Knobs) -> Totals:
        own = self.near.totals(self._scaled(knob)[0])
        if self.loss.robust and not self.loss.classes:
            # A rare level may have no curvature at all. All rows expect the same.
            plain = self.plain.sums
            own = own._replace(mean=plain.mean[:-1], cross=plain.cross[:-1, :-1] / plain.weight)
        return own._replace(
            dispersions=np.array([self.dispersion()]),
            weight=own.weight / self.ratio,
            cross=own.cross / self.ratio,
        )

    def minimum(self, knob: Knobs) -> FloatArray:
        model = self.near.model(self._scaled(knob)[0])
        return np.append(model.intercept, model.coef)

    def coefficients(self, knobs: Knobs) -> FloatArray:
        alphas = knobs["alpha"].tolist()
        if fresh := sorted(set(alphas) - self._known.keys(), reverse=True):
            self._known |= zip(fresh, self._solved(grid(alpha=fresh)).T, strict=True)
        return np.column_stack([self._known[alpha] for alpha in alphas])

    def squares(self, coef: FloatArray, products: Moments) -> FloatArray:
        return products.squared_error(coef[1:, :, None], coef[0, :, None])[:, 0]

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self.near.dof(self._scaled(knobs), squared)

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return shortcuts.rough_dof(self.near, self._scaled(knobs))

    def learned_dof(self) -> float:
        return self.plain.learned_dof()

    def describe(self, choice: Choice) -> Choice:
        path = self.coefficients(choice.curve.knob)
        path[:, choice.index] = self.minimum(choice.chosen)
        return choice.with_attributes(coef_path=self.terms.design.restate_coef(path[1:]).T)

    def _scaled(self, knobs: Knobs) -> Knobs:
        return grid(alpha=knobs["alpha"] * self.ratio)

    def _solved(self, knobs: Knobs) -> FloatArray:
        """Far from its centre, the expansion's fit is further off than a fit to a few rows."""
        coef = np.vstack(self.near.solve(self._scaled(knobs))[::-1])
        if len(self.sums.drawn) < 2:
            return coef
        (rows, weights), tangent = self._few, self.tangent
        few = replace(tangent.sample.take(rows), weights=weights / weights.mean())
        noise = np.sum((weights * tangent.gradient[rows]) ** 2) / weights.sum()
        noise *= np.count_nonzero(coef, axis=0) / (weights @ tangent.hessian[rows])
        if (far := tangent.shortfall(rows, weights, self.links(coef, few.x)) > noise).any():
            fits = _on_rows(self.family, few, self.terms).fits(knobs["alpha"][far])
            coef[:, far] = np.vstack([fits.intercept.T, fits.dense(len(coef) - 1)[..., 0]])
        return coef

    @cached_property
    def _few(self) -> tuple[IntArray, FloatArray]:
        """Some of the drawn rows, and the weights with which they stand for all."""
        sample, drawn = self.tangent.sample, self.sums.drawn
        kinds = drawn[sample.y[drawn] > 0], drawn[sample.y[drawn] <= 0]
        steps = [(rows, len(rows) // _FAR_ROWS + 1) for rows in kinds]
        weights = [sample.weights[rows[::step]] * step for rows, step in steps]
        return np.concatenate([rows[::step] for rows, step in steps]), np.concatenate(weights)


def _on_rows(family: Family, sample: Sample, terms: PenalizedDesign) -> GlmPath:
    return (LevelsGlmPath if terms.coded else GlmPath)(family, sample, terms)


def _links(design: Design, coef: FloatArray, x: Matrix) -> FloatArray:
    return LinearModel(design, coef[1:], coef[0]).predict(x)


def _one_target(sums: Moments, target: int) -> Moments:
    """Of two."""
    kept = np.delete(np.arange(len(sums.mean)), -1 - target)
    return Moments(sums.weight, sums.mean[kept], sums.cross[np.ix_(kept, kept)])
