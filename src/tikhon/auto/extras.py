"""What an additive fit misses: exact values that stand apart, and pairs of columns that interact.

Both are found by score tests on its held-out residuals, strict enough that noise shows none.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tikhon.auto.blending import least_gain, unexplained
from tikhon.auto.candidates import Candidate
from tikhon.auto.kernels import clusters_of
from tikhon.auto.views import View
from tikhon.data.sample import Sample
from tikhon.families.additive.family import Additive
from tikhon.plain import FloatArray, IntArray

_TESTED_ROWS = 50_000
# A curve can already follow each of fewer values. An effect from fewer rows gives them away.
_LEAST_VALUES, _LEAST_REPEATS, _MOST_SPECIALS = 8, 5, 40
_BINS, _PAIRED_COLUMNS, _MOST_PAIRS = 5, 20, 3
# Trees and kernels find weaker pairs for less.
_PAIR_GAIN = 0.02
_FALSE_ALARMS = 0.05


class _Scores(NamedTuple):
    """Rows' gradients and hessians, shaped (outputs, rows), and any clusters that they fall in."""

    gradient: FloatArray
    hessian: FloatArray
    clusters: IntArray | None

    def by_cell(self, cells: IntArray) -> tuple[FloatArray, FloatArray, IntArray]:
        """Each cell's squared score statistic, the deviance that an effect of its own removes, and
        its independent units.

        The variance is the units' own, so that a few large residuals show nothing.
        """
        gradient, owners = self.gradient, cells
        if self.clusters is not None:
            count = int(self.clusters.max()) + 1
            keys, units = np.unique(cells * count + self.clusters, return_inverse=True)
            gradient, owners = _totals(units, gradient), keys // count
        sums, squares = _totals(owners, gradient), _totals(owners, gradient**2)
        information, counts = _totals(cells, self.hessian), np.bincount(owners)
        expected = information * (squares.sum() / information.sum())
        within = (squares * counts - sums**2 * (counts > 1)) / np.maximum(counts - 1, 1)
        statistics = sums**2 / (np.maximum(within, expected) + 1e-300)
        gains = np.sum((sums**2 - squares) / (information + 1e-300), axis=0)
        return statistics.max(axis=0), gains, counts


def _totals(cells: IntArray, values: FloatArray) -> FloatArray:
    return np.stack([np.bincount(cells, one) for one in values], dtype=np.float64)


def with_extras(candidate: Candidate, rows: IntArray, links: FloatArray) -> Candidate | None:
    """An additive candidate with what its held-out ``links`` for these rows miss, if that is
    worth another fit."""
    family, view = candidate.family, candidate.view
    if not isinstance(family, Additive):
        return None
    tested = np.sort(np.unique(rows, return_index=True)[1])[:_TESTED_ROWS]
    sample, layout, links = view.original.take(rows[tested]), view.original.layout, links[tested]
    gradient, hessian = (part.reshape(len(sample), -1).T for part in sample.newton_terms(links))
    scores = _Scores(gradient, hessian, clusters_of(sample))
    deviance, held = unexplained(sample, links), family.spec(sample).signs
    free = [j for j in range(layout.width) if j not in held and j not in layout.dates]
    specials = _special_values(sample, scores, free, least_gain(len(links)) * deviance)
    pairs = [] if sample.loss.outputs > 1 else _pairs(sample, scores, links, free, deviance)
    if not (specials or pairs):
        return None
    # A pair would otherwise replace its columns' own curves.
    names = layout.names
    curved = (names[j] for pair in pairs for j in pair if _takes_curve(sample, j))
    effects = dict.fromkeys([*curved, *((names[j], names[k]) for j, k in pairs)], "smooth")
    spent = sum(map(len, specials.values())) + len(pairs) * np.log(len(free))
    return Candidate(
        "additive, " + " and ".join(["pairs"] * bool(pairs) + ["special values"] * bool(specials)),
        replace(family, effects=effects),
        View(replace(view.inputs, specials=specials), view.original),
        spent=float(spent),
    )


def _special_values(
    sample: Sample, scores: _Scores, columns: list[int], least: float
) -> dict[int, FloatArray]:
    found = {}
    for j in sorted(set(columns).difference(sample.layout.categories)):
        values, cells = np.unique(sample.x[:, j], return_inverse=True)
        if not _LEAST_VALUES <= len(values) <= len(cells) - _LEAST_REPEATS + 1:
            continue
        statistics, gains, counts = scores.by_cell(cells)
        if not (tested := counts >= _LEAST_REPEATS).any():
            continue
        tests = tested.sum() * len(columns) * len(scores.gradient)
        apart = np.flatnonzero(tested & (statistics > 2 * np.log(tests / _FALSE_ALARMS)))
        kept = np.sort(apart[np.argsort(-gains[apart], kind="stable")[:_MOST_SPECIALS]])
        if gains[kept].sum() > least:
            found[j] = values[kept]
    return found


def _pairs(
    sample: Sample, scores: _Scores, links: FloatArray, columns: list[int], deviance: float
) -> list[tuple[int, int]]:
    """Of many columns, those are paired along which the fit varies most."""
    bins, centred = {j: _bins(sample, j) for j in columns}, links - links.mean()
    moves = {
        j: np.sum(np.bincount(b, centred) ** 2 / (np.bincount(b) + 1)) for j, b in bins.items()
    }
    likely = sorted(sorted(columns, key=lambda j: -moves[j])[:_PAIRED_COLUMNS])
    curved, gains = {j for j in likely if _takes_curve(sample, j)}, {}
    pairs = [pair for pair in combinations(likely, 2) if curved.intersection(pair)]
    for first, second in pairs:
        statistics, own, _ = scores.by_cell(bins[first] * (2 * _BINS) + bins[second])
        # A chi-squared variable passes this limit with less than that chance (Laurent and Massart).
        cells, rarity = np.count_nonzero(statistics), np.log(len(pairs) / _FALSE_ALARMS)
        if statistics.sum() > cells + 2 * np.sqrt(cells * rarity) + 2 * rarity:
            gains[first, second] = own.sum()
    strongest = sorted(gains, key=lambda pair: -gains[pair])[:_MOST_PAIRS]
    return [pair for pair in strongest if gains[pair] > _PAIR_GAIN * deviance]


def _takes_curve(sample: Sample, j: int) -> bool:
    values = sample.x[:, j]
    inner = (values > values.min()) & (values < values.max())
    return j not in sample.layout.categories and bool(inner.any())


def _bins(sample: Sample, j: int) -> IntArray:
    values = sample.x[:, j]
    if category := sample.layout.categories.get(j):
        ranks = np.argsort(np.argsort(-category.shares, kind="stable"))
        return np.minimum(ranks, 2 * _BINS - 1)[values.astype(np.intp)]
    edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
    # A column that is nearly always at its top still has a bin below it.
    return np.searchsorted(edges, values, "right" if edges[0] == values.max() else "left")
