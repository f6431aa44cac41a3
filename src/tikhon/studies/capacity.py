"""The effective VC dimension, by the experiment of Vapnik, Levin and Le Cun (1994)."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from tikhon.errors import InputError
from tikhon.fitting import Dataset
from tikhon.plain import FloatArray, IntArray
from tikhon.studies.procedures import procedure_of
from tikhon.studies.refitting import as_one
from tikhon.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CLASSES = np.arange(2)
# The law was fitted for half-samples from half the dimension to about 30 times it.
_RATIOS = np.geomspace(0.5, 30, 12)
_LEAST_HALF = 2


def largest_deviation(ratio: Any) -> FloatArray:
    """The expected largest gap between two error rates, each on ``ratio * dimension`` rows."""
    ratio = np.maximum(ratio, 0.5)
    entropy = (np.log(2 * ratio) + 1) / (ratio - 0.14928)
    return np.minimum(0.16 * entropy * (np.sqrt(1 + 1.2 / entropy) + 1), 1)


@dataclass(frozen=True, eq=False, repr=False)
class Capacity:
    """A classifier's measured capacity.

    Attributes
    ----------
    dimension, se : float
        The effective VC dimension, and its Monte Carlo standard error. It is infinite if the
        classifier fitted random labels at every size that was tried.
    rows : ndarray
        The size of each half-sample.
    deviation, deviation_se : ndarray
        The mean gap that the classifier opened between the two halves' error rates.
    fitted : ndarray
        The gap that ``dimension`` implies.
    """

    dimension: float
    se: float
    rows: IntArray
    deviation: FloatArray
    deviation_se: FloatArray

    @property
    def fitted(self) -> FloatArray:
        return largest_deviation(self.rows / self.dimension)

    def summary(self) -> Summary:
        """The dimension and the measurements. It prints well, and has ``to_frame()``."""
        facts = {"effective VC dimension": self.dimension, "standard error": self.se}
        table = {"rows per half": self.rows, "deviation": self.deviation, "fitted": self.fitted}
        notes = []
        if np.isinf(self.dimension):
            notes.append(f"It fits random labels on {2 * self.rows[-1]:,} rows, the most tried.")
        elif np.sqrt(np.mean((self.deviation - self.fitted) ** 2)) > 0.1:
            notes.append("The law fits poorly: this classifier's capacity changes with the rows.")
        return Summary("Capacity, by flipping labels", facts, {"Measurements": table}, notes)

    def plot(self) -> "Figure":
        """A Matplotlib figure of the measured gaps, and the law that was fitted to them."""
        from tikhon.plots import falling
        from tikhon.plots.style import figure_of

        rows = np.geomspace(self.rows[0], self.rows[-1], 200)
        law = rows, largest_deviation(rows / self.dimension)
        measured = self.rows, self.deviation, self.deviation_se
        return figure_of([falling.with_halves(measured, law, self.dimension)])

    def __repr__(self) -> str:
        return repr(self.summary())


def vc_dimension(
    classifier: Any, X: Any, *, repeats: int = 20, max_rows: int = 10_000, random_state: int = 0
) -> Capacity:
    """Measure a classifier's capacity from how well it fits random labels.

    Rows with random labels are cut in two halves, and one half's labels are flipped. Training on
    both then drives the halves' error rates apart, by a gap that depends only on rows per
    dimension. The dimension is the one that fits the gaps at a range of sizes.

    Parameters
    ----------
    classifier : scikit-learn classifier
        Fix its knobs: one that tunes itself learns to ignore random labels.
    X : int or table
        A number of columns, drawn uniformly from -1 to 1; or your own rows to draw from.
    repeats : int
        Experiments at each size.
    max_rows : int
        The most rows to fit.
    random_state : int

    Returns
    -------
    Capacity
    """
    from sklearn.base import is_classifier

    procedure, rng = procedure_of(classifier), np.random.default_rng(random_state)
    if not is_classifier(classifier):
        kind = type(classifier).__name__
        raise InputError(f"{kind} is not a classifier. For a regressor, see dof_.")
    uniform = isinstance(X, Integral)
    most = (max_rows if uniform else min(max_rows, np.shape(X)[0])) // 2
    if repeats < 2 or most < 4 * _LEAST_HALF or (uniform and X < 1):
        raise InputError("The experiment needs at least 2 repeats, 16 rows and 1 column.")
    table = None if uniform else procedure.read(X)

    def draw(half: int) -> Dataset:
        if table is None:
            x = procedure.read(rng.uniform(-1, 1, (2 * half, X)))
        else:
            x = procedure.take(table, rng.choice(np.shape(X)[0], 2 * half, replace=False))
        # Flipping half of some random labels leaves random labels, so they are drawn as flipped.
        labels = rng.integers(2, size=2 * half)
        labels[0] ^= not np.ptp(labels)
        return Dataset(x, labels)

    refits = as_one(classifier, draw(min(most, 50)))

    def gap(half: int) -> float:
        data = draw(half)
        predicted = refits.predict(data, data.table, _CLASSES)[:, 0].argmax(axis=1)
        # Mistakes on the flipped half are hits on its true labels.
        return float(1 - 2 * np.mean(predicted != data.y))

    halves, guess = _design(gap, most)
    gaps = np.array([[gap(half) for _ in range(repeats)] for half in halves.tolist()])
    mean, se = gaps.mean(axis=1), gaps.std(axis=1, ddof=1) / np.sqrt(repeats)
    if mean[-1] > 0.97:
        return Capacity(np.inf, np.nan, halves, mean, se)
    dimensions = guess * np.geomspace(0.02, 50, 4001)
    laws = largest_deviation(halves / dimensions[:, None])
    # The first is the estimate, and the others leave out one repeat each.
    means = np.vstack([mean, (repeats * mean - gaps.T) / (repeats - 1)])
    fits = dimensions[np.argmin(np.sum(laws**2, axis=1) - 2 * means @ laws.T, axis=1)]
    return Capacity(float(fits[0]), float(fits[1:].std() * np.sqrt(repeats - 1)), halves, mean, se)


def _design(gap: Callable[[int], float], most: int) -> tuple[IntArray, float]:
    """Half-sample sizes, and the rough dimension that they are spread around."""
    half = 2 * _LEAST_HALF
    while True:
        half = min(2 * half, most)
        rough = np.mean([gap(half) for _ in range(4)])
        if rough < 0.4 or half == most:
            break
    guess = half / float(np.interp(-rough, -largest_deviation(_RATIOS), _RATIOS))
    first = np.clip(guess * _RATIOS[0], _LEAST_HALF, most / 4)
    last = np.clip(guess * _RATIOS[-1], 4 * first, most)
    return np.unique(np.geomspace(first, last, len(_RATIOS)).round().astype(np.intp)), guess
