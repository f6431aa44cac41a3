"""The covariance of a fit's noise over time, for a single series or a panel.

Noise has up to three parts: one that the rows of a time share, one that persists within each
series, and a white rest. The first two have a spectrum each. With a handful of parameters, this
holds on series too short for a kernel estimate, and along trends, which hide their own noise from
the residuals. A nonparametric estimate stands guard over it.

References
----------
Driscoll and Kraay (1998), Consistent covariance matrix estimation with spatially dependent panel
data, Review of Economics and Statistics 80.
Lazarus, Lewis, Stock and Watson (2018), HAR inference: recommendations for practice, JBES 36: the
equal-weighted cosine estimate.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tikhon.contracts import Choice
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray, is_sparse
from tikhon.risk.whittle import LEAST_VALUES, NoiseSpectrum, cosines, noise_spectrum, without_waves

# Chance passes a test of the noise so seldom.
_CHANCE = 0.01
# A series has at least so many times.
_LEAST_TIMES = 3
# The shared noise must leave a series' cells this share of their freedom.
_LEAST_FREE = 0.3
# So many leading columns are looked at for numbered series.
_MOST_CODES = 50
# A long table is studied in so many stretches of time.
_STRETCHES = 10


class Cells:
    """Rows gathered by the rank of their ``keys``: an orthonormal basis of what is constant in each
    cell. Arrays have a row for each row, and a column for each direction."""

    def __init__(self, keys: IntArray) -> None:
        self.order = np.argsort(keys, kind="stable")
        fresh = np.append(True, np.diff(keys[self.order]) != 0)
        self.starts, self.owners = np.flatnonzero(fresh), np.empty(len(keys), np.intp)
        self.owners[self.order] = np.cumsum(fresh) - 1
        self.scales = np.diff(self.starts, append=len(keys))[:, None] ** -0.5

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def are_shared(self) -> bool:
        """Whether many cells have more than one row."""
        return len(self) <= (1 - _LEAST_FREE) * len(self.order)

    @property
    def places(self) -> IntArray:
        """Each row's place among those of its cell."""
        return np.argsort(self.order) - self.starts[self.owners]

    def sums(self, values: FloatArray) -> FloatArray:
        ordered = values[self.order]
        return ordered if len(self) == len(values) else np.add.reduceat(ordered, self.starts)

    def coordinates(self, values: FloatArray) -> FloatArray:
        return self.sums(values) * self.scales

    def rest(self, values: FloatArray) -> FloatArray:
        if len(self) == len(values):
            return np.zeros_like(values)
        return values - (self.sums(values) * self.scales**2)[self.owners]


class Component(NamedTuple):
    cells: Cells
    spectrum: NoiseSpectrum


class Covariance(NamedTuple):
    """That of the noise along some directions, and its degrees of freedom."""

    matrix: FloatArray
    residual_dof: float


@dataclass(frozen=True, eq=False)
class SerialNoise:
    """Each of the ``components`` is of what the one before it leaves, and ``white`` is the variance
    of the rest. ``errors`` are the residuals, as a column."""

    components: list[Component]
    white: float
    times: Cells
    errors: FloatArray

    @property
    def autocorrelation(self) -> float:
        """At a lag of one, in the most persistent component."""
        return max(spectrum.autocorrelation() for _, spectrum in self.components)

    def covariance(self, directions: FloatArray) -> Covariance:
        """Of ``directions.T @ noise``. Where the residuals show clearly more, as for series that
        no column names, it is raised to what they show."""
        modelled = self.modelled(directions)
        count = int(np.clip(0.4 * len(self.times) ** (2 / 3), 1, len(self.times) - 1))
        slow = cosines(self.times.sums(directions * self.errors))[1 : count + 1]
        slow *= np.sqrt(len(self.times) / count)
        own = modelled.matrix.diagonal()
        within_chance = np.sum(slow**2, axis=0) <= _chance_ratio(count, len(own)) * own
        if within_chance.all() and not self._rest_persists(directions):
            return modelled
        values, axes = np.linalg.eigh(modelled.matrix)
        seen = values > 1e-12 * values[-1]
        values, axes = np.sqrt(values[seen]), axes[:, seen]
        ratios, turns = np.linalg.eigh((whitened := slow @ axes / values).T @ whitened)
        root = axes * values @ turns * np.sqrt(np.maximum(ratios, 1))
        return Covariance(root @ root.T, min(modelled.residual_dof, count))

    def _rest_persists(self, directions: FloatArray) -> bool:
        """Whether the scores of the noise that is taken to be white follow on from time to time."""
        from scipy.special import ndtri

        errors = self.errors
        for cells, _ in self.components:
            directions, errors = cells.rest(directions), cells.rest(errors)
        scores = self.times.sums(directions * errors)
        products = scores[1:] * scores[:-1]
        limit = -ndtri(_CHANCE / scores.shape[1]) * np.linalg.norm(products, axis=0)
        return bool(np.any(products.sum(axis=0) > limit))

    def variances(self, directions: FloatArray) -> FloatArray:
        """The diagonal of the modelled covariance."""
        return np.sum([np.einsum("ij,ij->j", r, r) for r in self._roots(directions)], axis=0)

    def modelled(self, directions: FloatArray) -> Covariance:
        matrices = np.array([root.T @ root for root in self._roots(directions)])
        dofs = [*(spectrum.residual_dof for _, spectrum in self.components), len(directions)]
        # Satterthwaite's rule.
        traces = np.trace(matrices, axis1=1, axis2=2) + 1e-300
        shares = traces / traces.sum()
        return Covariance(matrices.sum(axis=0), float(1 / np.sum(shares**2 / dofs)))

    def _roots(self, directions: FloatArray) -> Iterator[FloatArray]:
        """Of each component's covariance, and then of the rest's."""
        for cells, spectrum in self.components:
            # The density is the mean of a logarithm, and this makes it the mean of the variance.
            variances = spectrum.density * np.exp(1 / spectrum.residual_dof)
            yield cosines(cells.coordinates(directions)) * np.sqrt(variances)[:, None]
            directions = cells.rest(directions)
        yield np.sqrt(self.white) * directions


def serial_noise(
    sample: Sample, errors: FloatArray, leverage: FloatArray, signal: bool = False
) -> SerialNoise | None:
    """From a fit's Pearson residuals; None if they are as good as independent.

    ``leverage @ leverage.T`` is, or is on average, the fit's smoother matrix. With ``signal``, the
    residuals may hold a trend, which is not noise.
    """
    assert sample.time is not None
    times, whole = Cells(sample.time), errors[:, None]
    if len(times) < _LEAST_TIMES or not 0 < errors @ errors < np.inf:
        return None
    rest, components, candidates = whole, [], _series(sample, times)
    shared, spent = _component(times, rest, leverage, 1, signal), 0
    if not times.are_shared:
        own = [shared, *(_component(cells, rest, leverage, 1) for cells in candidates)]
    else:
        if shared.spectrum.evidence > 0 or _is_shared(times, rest):
            components, spent = [shared], len(times)
            rest, leverage = times.rest(rest), times.rest(leverage)
        frees = ((cells, 1 - spent / len(cells)) for cells in candidates)
        own = [_component(c, rest, leverage, free) for c, free in frees if free > _LEAST_FREE]
    best = max(own, key=lambda one: one.spectrum.evidence, default=None)
    if best and best.spectrum.evidence > np.log(len(own)):
        components.append(best)
        rest, leverage, spent = best.cells.rest(rest), best.cells.rest(leverage), len(best.cells)
    if not components:
        return None
    residual_dof = len(sample) - spent - float(np.sum(leverage**2))
    white = float(np.sum(rest**2)) / max(residual_dof, 1)
    return SerialNoise(components, white, times, whole)


def _component(
    cells: Cells, errors: FloatArray, leverage: FloatArray, free: float, signal: bool = False
) -> Component:
    """The errors have only the share ``free`` of the cells' freedom."""
    directions = cells.coordinates(leverage)
    # What the fit has taken is either slow or spread over all frequencies.
    slow = max(float(np.sum(directions[1:] * directions[:-1])), 0)
    free *= max(1 - (float(np.sum(directions**2)) - slow) / (free * len(cells)), 0.5)
    series = cells.coordinates(errors)[:, 0] / np.sqrt(free)
    if signal:
        series = without_waves(series, np.arange(len(series), dtype=np.float64))
    return Component(cells, noise_spectrum(series, slow, signal))


def _series(sample: Sample, times: Cells) -> Iterator[Cells]:
    """The ways in which rows may fall into series: by a category, or by all of them together. In
    a panel, also by a column of numbered codes, or by their place among the rows of their time."""
    assert sample.time is not None
    labels = [sample.x[:, j].astype(np.intp) for j in sample.layout.categories]
    labels += [] if sample.groups is None else [sample.groups]
    if len(labels) > 1:
        joint = labels[0]
        for codes in labels[1:]:
            joint = np.unique(joint * (codes.max() + 1) + codes, return_inverse=True)[1]
        labels.append(joint)
    if times.are_shared:
        labels.append(times.places)
        for j in range(0 if is_sparse(sample.x) else min(sample.layout.width, _MOST_CODES)):
            some = sample.x[times.order[: times.starts[1]], j]
            if j not in sample.layout.categories and _are_codes(some):
                labels.append(np.unique(sample.x[:, j], return_inverse=True)[1])
    for codes in labels:
        cells = Cells(codes * (sample.time.max() + 1) + sample.time)
        if len(cells) >= max(_LEAST_TIMES * len(np.unique(codes)), LEAST_VALUES):
            yield cells


def _are_codes(values: FloatArray) -> bool:
    return bool((values == values.round()).all() and len(np.unique(values)) == len(values) > 1)


def _is_shared(times: Cells, errors: FloatArray) -> bool:
    """Whether the rows of a time are alike, by the analysis of variance."""
    from scipy.special import fdtri

    between, within = np.sum(times.coordinates(errors) ** 2), np.sum(times.rest(errors) ** 2)
    counts = len(times) - 1, len(errors) - len(times)
    return bool(between * counts[1] > fdtri(*counts, 1 - _CHANCE) * within * counts[0])


def _chance_ratio(dof: int, tries: int) -> float:
    """How far the greatest of so many estimates of a variance may pass it by chance."""
    from scipy.special import chdtri

    return float(chdtri(dof, _CHANCE / tries) / dof)


def stretches(time: IntArray, most: int) -> IntArray:
    """About ``most`` rows at most, in runs of whole times that are spread over the table."""
    if len(time) <= most:
        return np.arange(len(time))
    ends = np.cumsum(np.bincount(time))
    phases = (ends - 1) * (_STRETCHES / len(time)) % 1
    rows = np.flatnonzero((phases >= 1 - most / len(time))[time])
    if most / 2 < len(rows) < 2 * most:
        return rows
    # A few times have all the rows, so each gives its first.
    order = np.argsort(time, kind="stable")
    places = np.arange(len(time)) - np.searchsorted(time[order], time[order])
    return np.sort(order[np.argsort(places, kind="stable")[:most]])


def with_autocorrelation(choice: Choice, autocorrelation: float, allowed_in: str) -> Choice:
    """The choice, telling what was found and in what it is allowed for."""
    note = (
        f"The noise is serially correlated: neighbours have a correlation of {autocorrelation:.2f}."
        if autocorrelation > 0.1
        else "Rows that are close in time share some of their noise."
    )
    notes = (*choice.notes, f"{note} {allowed_in} allow for that.")
    return replace(choice, notes=notes).with_attributes(autocorrelation=autocorrelation)


def with_none_found(choice: Choice) -> Choice:
    """The choice after a look for serial noise: its autocorrelation is zero, unless it has one."""
    return replace(choice, attributes={"autocorrelation": 0.0} | choice.attributes)
