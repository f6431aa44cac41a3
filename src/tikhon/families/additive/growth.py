"""More knots for the curves along which the residuals still show structure.

The residuals are summed in fine cells along a curve. A band of frequencies that holds more of their
variance than noise would tells both that the curve is too stiff, and how many knots it needs.

References
----------
Fan (1996), Test of significance based on wavelet thresholding and Neyman's truncation, JASA 91.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tikhon.data.sample import Sample
from tikhon.families.additive.cox_fit import problem_type
from tikhon.families.additive.fit import AdditiveFit, AdditiveProblem
from tikhon.families.additive.monthly import monthly_cycles
from tikhon.families.additive.residuals import Residuals
from tikhon.families.additive.rows import TermBasis
from tikhon.families.additive.terms import Season, Smooth, Term
from tikhon.plain import FloatArray, IntArray
from tikhon.risk.serial import stretches
from tikhon.risk.whittle import cosines

_MOST_ROUNDS, _CELLS = 4, 1024
# So many rows show structure that holds half a percent of the residuals' variance.
_MOST_ROWS = 10_000
# The solver's time is the cube of the number of knots. The second bounds what all curves gain.
_MOST_KNOTS, _MOST_ADDED = 400, 800
# Bands have these widths and start from this frequency, in half cycles over the curve.
_WIDTHS, _SLOWEST = np.array([2, 8, 32, 128])[:, None], 8
# Among the thousands of bands of a table, chance seldom takes one so many standard errors high.
_DEVIATIONS = 5
_KNOTS_PER_HALF_CYCLE, _LEAST_GROWTH = 2.5, 1.5
# Structure with less than this share of the target's variance is left alone.
_NEGLIGIBLE = 1e-6
_NOISE_FREQUENCIES = 12


def fit_with_enough_knots(
    terms: Sequence[Term],
    sample: Sample,
    kept: frozenset[int],
    serial: bool,
    stiff: str | None = None,
) -> tuple[AdditiveProblem, AdditiveFit]:
    """The fit by REML, with any monthly cycle that shows.

    With ``serial``, structure must be more than serial noise would leave.

    The term named ``stiff`` keeps its knots.
    """
    problem = problem_type(sample)(TermBasis(terms), sample, kept)
    fit, room = problem.learn(), _MOST_ADDED / sample.loss.outputs
    if any(isinstance(term, Season) for term in terms):
        monthly = monthly_cycles(terms, Residuals(problem, fit, _studied(sample, serial)))
        if monthly:
            terms = [*terms, *monthly]
            problem = problem_type(sample)(TermBasis(terms), sample, kept)
            fit = problem.learn()
    for _ in range(_MOST_ROUNDS if any(isinstance(term, Smooth) for term in terms) else 0):
        residuals, grown = Residuals(problem, fit, _studied(sample, serial)), {}
        for term in (term for term in terms if term.name != stiff):
            if isinstance(term, Smooth) and (count := _knots_for(term, residuals, room, serial)):
                splines = replace(term.splines, knots=term.splines.grid(count))
                grown[term] = replace(term, splines=splines, grown=True)
                room -= grown[term].size - term.size
        if not grown:
            break
        terms = [grown.get(term, term) if isinstance(term, Smooth) else term for term in terms]
        larger = problem_type(sample)(TermBasis(terms), sample, kept)
        refit, scale = larger.learn(), fit.posterior.scale
        if _aic(larger, refit, scale) >= _aic(problem, fit, scale):
            break
        problem, fit = larger, refit
    return problem, fit


def _studied(sample: Sample, serial: bool) -> IntArray:
    if serial and sample.time is not None:
        return stretches(sample.time, 5 * _MOST_ROWS)
    if len(sample) <= _MOST_ROWS:
        return np.arange(len(sample))
    return np.sort(np.random.default_rng(0).choice(len(sample), _MOST_ROWS, replace=False))


def _aic(problem: AdditiveProblem, fit: AdditiveFit, scale: float) -> float:
    penalized = problem.objective(fit.coef, problem.fitted_link(fit.coef), fit.posterior)
    return penalized / scale + float(fit.posterior.dof.sum())


def _knots_for(term: Smooth, residuals: Residuals, room: float, serial: bool) -> int | None:
    """How many knots the term should have, if it needs more."""
    sample, knots = residuals.sample, len(term.splines.knots)
    # With the splines' numbers for coefficients, a curve gives each row's place among the knots.
    place = term.combine(np.arange(-1.0, knots + 1)[None], *term.select(sample.x))[0] / (knots - 1)
    cells = np.clip(place * _CELLS, 0, _CELLS - 1).astype(np.intp)
    filled = int(np.count_nonzero(np.bincount(cells)))
    most = int(min(_MOST_KNOTS, knots + room, len(sample) / 2, filled))
    if most <= knots or most < 2 * _SLOWEST:
        return None
    bands = []
    for errors, roots in zip(residuals.errors, residuals.roots, strict=True):
        scales = (np.bincount(cells, roots**2, _CELLS) + 1e-300) ** -0.5
        sums: FloatArray = scales * np.bincount(cells, errors * roots, _CELLS)
        total = residuals.problem.first.sums[0].total * len(sample) / len(residuals.problem.sample)
        if not (variance := np.mean(sums**2)) * _CELLS > _NEGLIGIBLE * total > 0:
            continue
        # Where a few cells have most of the variance, neighbouring frequencies repeat each other.
        independent = 3 / np.sum((sums**2 / (variance * _CELLS)) ** 2)
        power = cosines(sums)[:most] ** 2
        band = _clearest_band(power / variance, independent, filled)
        if serial and band[0] > _DEVIATIONS:
            usual = _noise_power(term, residuals, cells, roots * scales[cells], most)
            band = _clearest_band(power / np.where(usual > 0, usual, variance), independent, filled)
        bands.append(band)
    deviations, end = max(bands, default=(0, 0))
    wanted = max(_KNOTS_PER_HALF_CYCLE * end, _LEAST_GROWTH * knots)
    return int(min(wanted, most)) if deviations > _DEVIATIONS else None


def _clearest_band(ratios: FloatArray, independent: float, filled: int) -> tuple[float, int]:
    """How many standard errors the clearest band's mean lies above 1, and where that band ends.

    That is the signed root of the likelihood ratio of a chi-squared variable.
    """
    totals, ends = np.cumsum(ratios), np.arange(_SLOWEST, len(ratios))
    starts = np.maximum(ends - _WIDTHS, _SLOWEST - 1)
    widths = ends - starts
    dof = np.maximum(widths * min(independent / filled, 1), np.minimum(widths, 2) / 2)
    means = np.maximum((totals[ends] - totals[starts]) / widths, 1)
    deviations = np.sqrt(dof * (means - 1 - np.log(means)))
    best = np.unravel_index(np.argmax(deviations), deviations.shape)
    return float(deviations[best]), int(ends[best[1]])


def _noise_power(
    term: Smooth, residuals: Residuals, cells: IntArray, shares: FloatArray, most: int
) -> FloatArray:
    """What serial noise leaves at each frequency, or zeros if there is none."""
    if not (noise := residuals.noise_about_trend if term is residuals.trend else residuals.noise):
        return np.zeros(most)
    some = np.geomspace(_SLOWEST, most, _NOISE_FREQUENCIES).round()
    waves = np.cos(np.outer(np.arange(0.5, _CELLS), some * np.pi / _CELLS)) * np.sqrt(2 / _CELLS)
    variances = noise.variances(waves[cells] * shares[:, None])
    return np.interp(np.arange(most), some, variances)
