"""From cross-products to an additive model, with no further need of the rows.

Each term is rewritten as a few parts, such as a line and a curve. A part's penalty is the plain
sum of squares of its new coefficients, scaled so that they would give an effect of variance 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.bases.bsplines import Splines
from tikhon.families.additive.block_ridge import Equations, Factor
from tikhon.families.additive.model import AdditiveModel, Effect, RandomIntercept
from tikhon.families.additive.monotone import rises, without_rounding
from tikhon.families.additive.reml import (
    PenaltyBlocks,
    Posterior,
    maximize_likelihood,
    minimize_gcv,
)
from tikhon.families.additive.rows import TermBasis
from tikhon.families.additive.terms import Levels, Smooth, Surface, Term, Varying
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray

# Lambdas, as shares of the total weight. The least keeps every factorization sound.
_LEAST, _MOST = 1e-10, 1e4
# Separable classes would send log odds to infinity: these lambdas bound them.
_LEAST_FOR_CLASSES = {"curve": 1e-6, "line": 1e-3, "levels": 1e-2}
# How hard the lambdas of a kind are drawn together, when there are as many as rows.
_POOLING = 2.0
# A rare class has only as much to teach as this many rows for each of its own.
_ROWS_PER_RARE_ROW = 4
# With fewer levels, a category says too little of their variance for its bands to rest on that.
MANY_LEVELS = 20
# As shares of a part's information, lambdas that leave it free: a line or a level all but wholly,
# and a curve in its gentlest bend or two.
_FREEING = {"line": 0.02, "levels": 0.02, "curve": 0.1, "by level": 3}
# This share of a lambda stays, for a part of which the other terms leave nothing to be seen.
_LEAST_KEPT = 1e-3


class Part(NamedTuple):
    """``transform`` has a column of the term's coefficients for each of the part's own.

    It is None for levels, which stay as they are.
    """

    term: Term
    name: str
    transform: FloatArray | None
    kept: bool = False

    @property
    def size(self) -> int:
        return self.term.size if self.transform is None else self.transform.shape[1]

    @property
    def grown(self) -> bool:
        return self.name == "curve" and isinstance(self.term, Smooth) and self.term.grown

    @property
    def kind(self) -> str:
        return "curve" if "curve" in self.name else "levels" if self.transform is None else "line"

    def most_lambda(self, information: FloatArray) -> float:
        """The most that an interval may lean on the penalty, given each coefficient's information.

        The curves of several levels learn their variance from one another, and may lean more.
        """
        share = _FREEING["by level" if isinstance(self.term, Varying) else self.kind]
        return share * float(information.min() if self.transform is None else information.max())


class Prior:
    """The parts of all terms, made to fit the cross-products ``sums`` of the basis."""

    def __init__(self, basis: TermBasis, sums: Equations, kept: frozenset[int]) -> None:
        self.basis = basis
        self.shares = sums.gram[:, 0] / sums.gram[0, 0]
        self.parts: list[Part] = []
        for term, span in basis.spans.items():
            if isinstance(term, Levels):
                self.parts.append(Part(term, "levels", None, not kept.isdisjoint(term.columns)))
            else:
                gram = sums.gram[span, span] / sums.gram[0, 0]
                self.parts += _split(term, gram, self.shares[span], kept)
        self.edges = np.cumsum([0, 1, *(part.size for part in self.parts)])
        self.kinds = np.array(["line", *(part.kind for part in self.parts)])
        self.kept = np.array([True, *(part.kept for part in self.parts)])
        self.dense = int(self.edges[-1]) - (basis.size - basis.dense)
        spans = map(slice, self.edges[1:], self.edges[2:])
        self._places = [
            (part.transform, basis.spans[part.term], span)
            for part, span in zip(self.parts, spans, strict=True)
        ]
        # Parts are centred by moving their means into the intercept.
        self._means = np.zeros(self.edges[-1])
        for transform, raw, own in self._places:
            self._means[own] = 0 if transform is None else self.shares[raw] @ transform

    @cached_property
    def cone(self) -> FloatArray | None:
        """A row for each step of a monotone term, in the parts' dense coefficients."""
        if not (shaped := [term for term in self.basis.terms if term.sign]):
            return None
        functions = self.to_basis(np.eye(self.edges[-1], self.dense))
        return np.concatenate([rises(term, functions[self.basis.spans[term]]) for term in shaped])

    def to_basis(self, coef: FloatArray) -> FloatArray:
        """The basis functions' coefficients from the parts', along the first axis."""
        out = np.zeros((self.basis.size, *coef.shape[1:]))
        out[0] = coef[0] - self._means @ coef
        for transform, raw, own in self._places:
            out[raw] += coef[own] if transform is None else transform @ coef[own]
        return out

    def to_parts(self, sums: FloatArray) -> FloatArray:
        """The transpose of ``to_basis``. The eliminated levels may be absent."""
        size = self.edges[-1] if len(sums) == self.basis.size else self.dense
        out = np.multiply.outer(-self._means[:size], sums[0])
        out[0] = sums[0]
        for transform, raw, own in self._places:
            out[own] += sums[raw] if transform is None else transform.T @ sums[raw]
        return out

    def reduce(self, sums: Equations) -> Equations:
        """Cross-products of the basis as those of the parts."""
        gram = self.to_parts(self.to_parts(sums.gram.T).T)
        return replace(sums, gram=gram, moment=self.to_parts(sums.moment))

    def least(self, weight: float, classes: bool) -> FloatArray:
        """The weakest lambda of the intercept and of each part, given the total weight."""
        least = np.full(len(self.kinds), _LEAST * weight)
        if classes:
            least = np.maximum(least, [_LEAST_FOR_CLASSES[kind] for kind in self.kinds])
        least[0] = 1e-4 * _LEAST * weight
        return least

    def scaled(self, fit: Posterior, alpha: float) -> Posterior:
        """The fit with all penalties multiplied, as far as they may fall."""
        if alpha == 1:
            return fit
        weight = np.mean([one.gram[0, 0] for one in fit.equations])
        least = self.least(weight, fit.blocks.known_dispersion)
        rho = np.log(np.maximum(np.exp(fit.rho) * alpha, least / 2))
        with single_threaded():
            return fit.at(np.where(self.kept, fit.rho, rho))

    def lifted(self, fit: Posterior) -> Posterior:
        """The fit with lines and levels free, and with each curve free in its gentlest bends."""
        free = self.scaled(fit, 0).rho.copy()
        informations = np.split(fit.equations[0].gram.diagonal(), self.edges[1:-1])
        for k, part in enumerate(self.parts, 1):
            if part.kind == "curve" or isinstance(part.term, Varying):
                most = max(part.most_lambda(informations[k]), np.exp(free[k]))
                free[k] = min(fit.rho[k], np.log(most))
        with single_threaded():
            return fit.at(free)

    def start(
        self,
        equations: Sequence[Equations],
        classes: bool = False,
        given: Mapping[int, float] | None = None,
        events: int | None = None,
    ) -> Posterior:
        """A fit from which to search. ``given`` fixes the alphas of parts, by position.

        ``events`` counts the rows above zero, for a target whose zeros teach little.
        """
        weight, rows = np.mean([one.gram[0, 0] for one in equations]), equations[0].rows
        kinds, kept, low = self.kinds, self.kept, self.least(weight, classes)
        high = np.where(kept, low, np.maximum(_MOST * weight, low))
        for position, alpha in (given or {}).items():
            low[1 + position] = high[1 + position] = max(alpha * rows, low[1 + position])
        learned = low < high
        # Many lambdas would overfit few rows, so those of a kind are then drawn together.
        grown = np.array([False, *(part.grown for part in self.parts)])
        pooled = learned & ~grown
        alike = (kinds[:, None] == kinds) & pooled & pooled[:, None]
        hyperprior = np.diag(pooled * 1.0) - alike / np.maximum(alike.sum(axis=0), 1)
        rare = weight * len(equations) if classes else events or rows
        evidence = min(rows, _ROWS_PER_RARE_ROW * rare)
        hyperprior *= _POOLING * (learned.sum() / evidence) ** 2
        unpenalized = int(np.diff(self.edges)[kept].sum() - np.sum(kept & (kinds == "levels")))
        bounds = np.log(low), np.log(high)
        blocks = PenaltyBlocks(
            self.edges, *bounds, hyperprior, unpenalized, classes, cone=self.cone
        )
        first = np.full(len(kinds), weight / rows * max(learned.sum() / 2, 1))
        for k in np.flatnonzero(grown):
            # From a stiff start, REML would take a fast wave for noise. This frees half the curve.
            first[k] = np.median(equations[0].gram.diagonal()[self.edges[k] : self.edges[k + 1]])
        return Posterior(equations, blocks, np.log(np.clip(first, low, high)))

    def covariance(self, factor: Factor) -> tuple[FloatArray, FloatArray]:
        """A root of the basis coefficients' covariance at scale 1, and the levels' own part."""
        return self.to_basis(factor.root), 1 / factor.pivots

    def smoothing_uncertainty(
        self, fit: Posterior, factor: Factor, rho_root: FloatArray
    ) -> FloatArray:
        """A root of what the covariance at scale 1 gains from the uncertainty of rho."""
        return self.to_basis(factor.sensitivity @ rho_root) / np.sqrt(fit.scale)

    def smoothing_dof(self, fit: Posterior, factor: Factor, rho_root: FloatArray) -> float:
        """What ``smoothing_uncertainty`` adds to the sum of the leverages."""
        penalized = np.sum(rho_root * (factor.pair_products() @ rho_root))
        variances = np.sum((factor.sensitivity @ rho_root) ** 2, axis=1)
        return float(penalized - factor.penalty @ variances) / fit.scale

    def model(
        self, fit: Posterior, coef: FloatArray, base: FloatArray, levels: FloatArray | None = None
    ) -> AdditiveModel:
        """The model with the link ``base`` plus the parts times ``coef``, a row per output.

        Its errors are those under the loosened penalties, about this fit and not their own.
        ``levels`` are serial noise's variances along the intercept and each part.
        """
        coef, scale, rows = self.to_basis(coef.T).T, fit.scale, fit.equations[0].rows
        roots, own = [], np.zeros_like(coef)
        levels = np.full(len(self.kinds), scale) if levels is None else levels
        by_column = np.repeat(levels, np.diff(self.edges))
        loosened = fit.loosened().factors
        pairs = list(zip(fit.factors, loosened, strict=True))
        for output, (factor, loose) in enumerate(pairs):
            root, own[output, self.basis.dense :] = self.covariance(loose)
            own[output] *= levels[-1]
            # A column of the root is one coefficient's own direction, given those before it.
            columns = [
                root * np.sqrt(by_column[: self.dense]),
                self.to_basis(loose.coef - factor.coef),
            ]
            if self.basis.last and levels[0] > levels[-1]:
                # Eliminated levels come before the intercept, and know nothing of shared noise.
                shared = (levels[0] - levels[-1]) / factor.equations.gram[0, 0]
                columns.append(np.eye(len(root), 1) * np.sqrt(shared))
            roots.append(np.column_stack(columns))
        root = np.stack(roots)
        lambdas, effects, groups = np.exp(fit.rho[1:]), [], {}
        spent = fit.spent_dof[1:]
        for term in self.basis.terms:
            span = self.basis.spans[term]
            mine = [k for k, part in enumerate(self.parts) if part.term is term]
            dof = max(float(spent[mine].sum()), 0.0)
            variance = (
                float(levels[1 + mine[0]] / lambdas[mine[0]]) if isinstance(term, Levels) else 0.0
            )
            if not term.columns:
                groups[term.name] = RandomIntercept(term.size, variance**0.5, dof)
                continue
            if variance and self.parts[mine[0]].kept:
                variance = float(coef[:, span].var())
            alphas = {self.parts[k].name: float(lambdas[k] / rows) for k in mine}
            if term.sign:
                coef[0, span] = without_rounding(term, coef[0, span], np.abs(coef).max())
            arrays = coef[:, span].copy(), root[:, span].copy(), own[:, span].copy()
            band = None
            if mine and not (isinstance(term, Levels) and term.size >= MANY_LEVELS):
                band = np.stack([self._band(mine, *pair, by_column) for pair in pairs])
            effects.append(
                Effect(term, *arrays, self.shares[span], variance, alphas, dof, band=band)
            )
        dispersion = None if fit.blocks.known_dispersion else scale
        intercept = base + coef[:, 0], root[:, 0].copy()
        lone = groups.popitem()[1] if len(groups) == 1 else None
        return AdditiveModel(tuple(effects), *intercept, dispersion, lone, groups)

    def _band(self, parts: list[int], fit: Factor, loose: Factor, noise: FloatArray) -> FloatArray:
        """The mean square error of one term's basis coefficients, whatever its true size.

        A shrunken term's posterior is as narrow as the term is small. So this is the covariance
        with the term's own penalty lifted, plus the square of how far that would move it.
        """
        edges = self.edges[parts[0] + 1 : parts[-1] + 3]
        own, sizes = slice(edges[0], edges[-1]), np.diff(edges)
        precision, penalty = np.linalg.inv(loose.root[own] @ loose.root[own].T), loose.penalty[own]
        information = np.split(precision.diagonal() - penalty, edges[1:-1] - edges[0])
        most = [self.parts[k].most_lambda(one) for k, one in zip(parts, information, strict=True)]
        lifted = penalty - np.clip(np.repeat(most, sizes), _LEAST_KEPT * penalty, penalty)
        covariance = np.linalg.inv(precision - np.diag(lifted))
        moved = covariance @ (precision @ loose.coef[own]) - fit.coef[own]
        squares = covariance * np.sqrt(np.outer(noise[own], noise[own])) + np.outer(moved, moved)
        shapes = [self.parts[k].transform for k in parts]
        transform = np.hstack([np.eye(len(moved)) if one is None else one for one in shapes])
        return transform @ squares @ transform.T


def choose_lambdas(start: Posterior, gcv: bool = False, tolerance: float = 1e-5) -> Posterior:
    """GCV has more false minima than REML, so its search starts from REML's choice."""
    with single_threaded():
        best = maximize_likelihood(start, tolerance)
        return minimize_gcv(best) if gcv else best


def _split(term: Term, gram: FloatArray, means: FloatArray, kept: frozenset[int]) -> list[Part]:
    """The parts of a numeric term that its rows can tell from a constant."""
    covariance = gram - np.outer(means, means)
    if isinstance(term, Surface):
        grams = gram.reshape((term.first.size, term.second.size) * 2)
        first = {"flat": np.ones((term.first.size, 1))} | _shapes(term.first, grams.sum((1, 3)))
        second = {"flat": np.ones((term.second.size, 1))} | _shapes(term.second, grams.sum((0, 2)))
        shapes = {f"{a} x {b}": np.kron(first[a], second[b]) for a in first for b in second}
        lines = ["line x flat", "flat x line"]
    elif isinstance(term, Varying):
        pooled = np.einsum("aiaj->ij", gram.reshape((term.copies, term.curve.size) * 2))
        shapes = _shapes(term.curve.splines, pooled / (pooled.sum() or 1))
        shapes = {name: np.kron(np.eye(term.copies), shape) for name, shape in shapes.items()}
        lines = []
    else:
        shapes = {"line": np.eye(1)}
        if isinstance(term, Smooth):
            shapes = _shapes(term.splines, gram, whole=bool(term.sign))
        lines = ["line"]
    free = [name for name, j in zip(lines, term.columns, strict=False) if j in kept]
    return [
        Part(term, name, transform, name in free)
        for name, shape in shapes.items()
        if (transform := _standardized(shape, covariance, whole=bool(term.sign))).size
    ]


def _shapes(splines: Splines, gram: FloatArray, whole: bool = False) -> dict[str, FloatArray]:
    """The straight line, and curves of equal roughness that hold no line or constant."""
    size, roughness = splines.size, _roughness(splines)
    if splines.periodic:
        wrap = np.eye(size - 3)[np.arange(size) % (size - 3)]
        values, vectors = np.linalg.eigh(wrap.T @ roughness @ wrap)
        curves = wrap @ (vectors[:, 1:] / np.sqrt(values[1:]))
    else:
        values, vectors = np.linalg.eigh(roughness)
        curves = vectors[:, 2:] / np.sqrt(np.maximum(values[2:], 1e-14 * values[-1]))
    means = gram.sum(axis=0)
    covariance = gram - np.outer(means, means)
    shapes = {}
    if not splines.periodic:
        # A line's coefficients are the means of three knots.
        line = np.convolve(splines.padded[1:-1], np.ones(3), "valid")[:, None] / splines.padded[-1]
        shapes["line"] = line = _standardized(line - means @ line, covariance)
        curves = curves - line @ (line.T @ covariance @ curves)
    return shapes | {"curve": _standardized(curves - means @ curves, covariance, whole)}


def _roughness(splines: Splines) -> FloatArray:
    """The integral of the squared second derivative, with cells stretched to nearly one width.

    For even knots that is the usual penalty. In a skewed column it lets a curve bend about as
    freely among the crowded values as in the tail.
    """
    widths = np.diff(splines.knots)
    matrix = splines.curvatures(np.clip(np.median(widths) / widths, 1 / 4, 4) ** 0.5)
    return np.tensordot(matrix, matrix, ((0, 1), (0, 1)))


def _standardized(shape: FloatArray, covariance: FloatArray, whole: bool = False) -> FloatArray:
    """The combinations of these columns that vary over the rows, with a total variance of 1.

    ``whole`` keeps the others too. A monotone curve needs them, to level off between its rows.
    """
    variances, vectors = np.linalg.eigh(shape.T @ covariance @ shape)
    seen = variances > 1e-13 * np.sum(shape**2) / len(shape)
    seen |= whole and seen.any()
    return shape @ vectors[:, seen] / np.sqrt(variances[seen].sum() or 1)
