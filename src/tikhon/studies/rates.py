"""How fast error falls: with more rows, and with more terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from tikhon.contracts import Axis, Split
from tikhon.data import targets
from tikhon.data.evidence import declared_units
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.fitting import Dataset
from tikhon.losses import LOSSES
from tikhon.plain import FloatArray, IntArray
from tikhon.risk.estimates import resampling
from tikhon.risk.splits import KFold, Resampling
from tikhon.studies.assessment import assess
from tikhon.studies.learning import LearningCurve
from tikhon.studies.procedures import numeric_loss, procedure_of
from tikhon.studies.refitting import as_one
from tikhon.studies.spectrum import Frequencies, frequencies
from tikhon.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TERMS = (4, 6, 8, 12, 16, 24, 32)
_KNOBS = ("terms", "dof", "units")
# Below this share of the target's spread, an error is rounding.
_ROUNDING = 1e-11


def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    sizes: int | Sequence[int] = 7,
    cv: Any = 5,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    offset: Any = None,
    loss: str | None = None,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> LearningCurve:
    """Held-out risk against the number of training rows: would more data help?

    Every size is judged on the same held-out rows, and each training set holds the smaller ones.
    Classes keep their shares, groups stay whole, and with ``time`` the latest rows are kept.

    Parameters
    ----------
    estimator : scikit-learn regressor or classifier
        It is tuned afresh at each size, and is not itself fitted.
    X, y : whatever the estimator takes
    sizes : int or sequence of int
        The numbers of training rows, or how many to spread up to the most that ``cv`` allows.
    cv, sample_weight, groups, time, offset, loss, n_jobs, random_state
        As in ``tk.assess``.

    Returns
    -------
    LearningCurve
    """
    judge = LOSSES.get(loss) if isinstance(loss, str) else loss or numeric_loss(estimator)
    if getattr(judge, "censored", False):
        raise InputError(
            "The cox loss's partial likelihood grows with the risk sets, so it does not compare "
            "across sizes. Use scikit-learn's learning_curve, which follows the concordance."
        )
    units = declared_units(len(y), sample_weight, None, random_state)
    subsets = _Subsets(resampling(cv, units), sizes)
    rows = {"sample_weight": sample_weight, "groups": groups, "time": time, "offset": offset}
    options: dict[str, Any] = rows | {"loss": loss, "n_jobs": n_jobs, "random_state": random_state}
    # The first assessment settles the splits, and with them the sizes.
    found = [assess(estimator, X, y, cv=subsets, **options)]
    for step in range(1, len(subsets.sizes)):
        subsets.step = step
        found.append(assess(estimator, X, y, cv=subsets, **options))
    return LearningCurve.of(subsets.sizes[::-1], found[::-1], len(units.rows))


@dataclass(eq=False)
class _Subsets(Resampling):
    """Another resampling's splits, with training rows cut down to ``sizes[step]``."""

    base: Resampling
    wanted: int | Sequence[int]
    step: int = 0
    sizes: IntArray = field(init=False)
    ordered: list[Split] = field(default_factory=list)

    def describe(self, count: int) -> str:
        return self.base.describe(count)

    def splits(self, sample: Sample) -> list[Split]:
        if not self.ordered:
            self._settle(sample)
        size, splits = self.sizes[self.step], []
        for train, test in self.ordered:
            taken = train[:size]
            if sample.groups is not None and sample.time is None:
                taken = train[np.isin(sample.groups[train], sample.groups[taken])]
            splits.append(Split(np.sort(taken), test))
        return splits

    def _settle(self, sample: Sample) -> None:
        splits, rng = self.base.splits(sample), np.random.default_rng(sample.seed)
        if sample.time is not None and isinstance(self.base, KFold):
            # The first periods have too little before them to draw a curve from.
            splits = KFold(2 * self.base.folds - 1).splits(sample)[-self.base.folds :]
        self.ordered = [Split(_in_order(sample, train, rng), test) for train, test in splits]
        most = min(len(train) for train, _ in splits)
        if isinstance(self.wanted, Integral):
            least = max(most / 16, min(20, most / 3), 2)
            sizes = np.unique(np.geomspace(least, most, max(int(self.wanted), 0)).round())
        else:
            sizes = Axis.given("sizes", self.wanted, counts=True, least=2).values
        if len(sizes) < 3 or sizes[-1] > most:
            raise InputError(
                f"A learning curve needs three or more sizes, from 2 to the {most:,} rows that "
                "every split can train on. Change sizes, or use more folds in cv."
            )
        self.sizes = sizes[::-1].astype(np.intp)


def _in_order(sample: Sample, train: IntArray, rng: np.random.Generator) -> IntArray:
    """Training rows in the order in which they are added."""
    train = rng.permutation(train)
    if sample.time is not None:
        place: Any = -sample.time[train]
    elif sample.groups is not None:
        place = rng.permutation(int(sample.groups.max()) + 1)[sample.groups[train]]
    else:
        place = np.zeros(len(train))
        for code in range(sample.loss.classes):
            members = sample.y[train] == code
            place[members] = np.linspace(0, 1, members.sum(), endpoint=False)
    return train[np.argsort(place, kind="stable")]


@dataclass(frozen=True, eq=False, repr=False)
class ApproximationRate:
    """How well a class of functions can match a known target.

    Attributes
    ----------
    terms, error : ndarray
        The root mean squared error at fresh points, for each number of terms.
    rate : float
        The r in ``error ~ terms ** -r``, fitted to the larger half of the terms whose error is
        above rounding.
    dimension : int
    smoothness, theory : float or None
        The s that was given, and the rate ``s / dimension`` that it allows.
    frequencies : Frequencies or None
        The target's frequency content and Barron norm, in up to 5 dimensions.
    """

    terms: IntArray
    error: FloatArray
    rate: float
    dimension: int
    smoothness: float | None
    frequencies: Frequencies | None

    @property
    def theory(self) -> float | None:
        return None if self.smoothness is None else self.smoothness / self.dimension

    def summary(self) -> Summary:
        """The rate, and the target's complexity. It prints well, and has ``to_frame()``."""
        facts = {
            "measured rate": self.rate,
            "rate in theory, s / d": self.theory,
            "derivatives that the rate implies": self.rate * self.dimension,
        }
        notes = []
        if np.isnan(self.rate):
            notes.append("The error is down to rounding, so there is no rate to measure.")
        if spectrum := self.frequencies:
            facts["cycles that hold 99% of the variance"] = spectrum.bandwidth
            facts["Barron norm, at most"] = spectrum.barron_norm
            if np.isinf(spectrum.barron_norm):
                notes.append("The target is too rough for its Barron norm to settle on a grid.")
        else:
            notes.append("Frequencies are measured on a grid, so only in up to 5 dimensions.")
        table = {"terms": self.terms, "error": self.error}
        return Summary("Approximation rate", facts, {"Errors": table}, notes)

    def plot(self) -> "Figure":
        """A Matplotlib figure of error against terms, and of the target's frequency content."""
        from tikhon.plots import falling
        from tikhon.plots.style import figure_of

        panels = [falling.with_terms(self.terms, self.error, self.rate, self.theory)]
        if (spectrum := self.frequencies) and spectrum.bandwidth:
            panels.append(falling.with_frequency(spectrum.beyond, spectrum.bandwidth))
        return figure_of(panels)

    def __repr__(self) -> str:
        return repr(self.summary())


def approximation_rate(
    estimator: Any,
    target: Callable[[FloatArray], Any],
    terms: Sequence[int] = _TERMS,
    *,
    bounds: Any = (0, 1),
    smoothness: float | None = None,
    rows: int | None = None,
    random_state: int = 0,
) -> ApproximationRate:
    """Fit a noise-free function with more and more terms, and measure how fast the error falls.

    Parameters
    ----------
    estimator : regressor, or callable
        One with the parameter ``terms``, ``dof`` or ``units``; or a function from a number of
        terms to any scikit-learn regressor.
    target : callable
        ``target(X)`` gives a value for each row of a two-dimensional array.
    terms : sequence of int
    bounds : (low, high), or one such pair per column
        The box on which to approximate.
    smoothness : float, optional
        The s of the theoretical rate ``terms ** (-s / d)``: the target's number of derivatives,
        or the method's order if that is less.
    rows : int, optional
        How many evenly spread points to fit: by default 20 per term, and at least 1,000.
    random_state : int

    Returns
    -------
    ApproximationRate
    """
    from scipy.stats.qmc import Halton

    counts = Axis.given("terms", terms, counts=True, least=1).values
    box = np.atleast_2d(np.asarray(bounds, dtype=np.float64))
    if box.shape[1:] != (2,) or not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all()):
        raise InputError(f"bounds must be (low, high), or such a pair per column, not {bounds!r}.")
    if len(counts) < 2:
        raise InputError("A rate needs at least two numbers of terms, such as terms=[8, 16, 32].")

    def placed(unit: FloatArray) -> FloatArray:
        return box[:, 0] + unit * (box[:, 1] - box[:, 0])

    def values(unit: FloatArray) -> FloatArray:
        found = np.asarray(target(placed(unit)))
        found = found[:, 0] if found.shape[1:] == (1,) else found
        return targets.numbers("target(X)", found, len(unit))

    rows = rows or max(20 * int(counts[-1]), 1000)
    train, test = (Halton(len(box), seed=random_state + k).random(rows) for k in range(2))
    if len(box) == 1:
        # Beyond the last point a fit extrapolates, which would hide a high rate.
        train = np.linspace(0, 1, rows)[:, None]
    y, truth, errors = values(train), values(test), []
    for count in counts.tolist():
        procedure = procedure_of(model := _with_terms(estimator, count))
        data = Dataset(procedure.read(placed(train)), y)
        fit = as_one(model, data).predict(data, procedure.read(placed(test)))
        errors.append(np.sqrt(np.mean((fit[:, 0, 0] - truth) ** 2)))
    error = np.array(errors)
    clear = np.flatnonzero(error > _ROUNDING * np.abs(truth).max())
    clear = clear[(len(clear) - 1) // 2 :]
    log_terms, log_error = np.log(counts[clear]), np.log(error[clear])
    rate = -np.polyfit(log_terms, log_error, 1)[0] if len(clear) > 1 else np.nan
    spectrum = frequencies(values, len(box))
    return ApproximationRate(counts, error, float(rate), len(box), smoothness, spectrum)


def _with_terms(estimator: Any, count: int) -> Any:
    from sklearn.base import clone

    if not hasattr(estimator, "get_params") and callable(estimator):
        return estimator(count)
    procedure_of(estimator)
    for knob in _KNOBS:
        if knob in estimator.get_params():
            return clone(estimator).set_params(**{knob: count})
    raise InputError(
        f"{type(estimator).__name__} has no parameter terms, dof or units. Give a function that "
        "builds it, such as lambda m: DecisionTreeRegressor(max_leaf_nodes=m)."
    )
