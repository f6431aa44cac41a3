"""From a path and a ``risk`` argument to the risks of candidates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tikhon.contracts import BasePath, HeldOut, Path, Selected, Split, Validation, shortcuts
from tikhon.data.evidence import Units
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.losses import Loss
from tikhon.plain import FloatArray, Knobs, Rows
from tikhon.risk.criteria import CRITERIA, Criterion
from tikhon.risk.splits import Given, HoldOut, KFold, LeavePOut, Resampling

T = TypeVar("T")

RISK_NAMES = ("auto", *CRITERIA, "reml", "loo", "alo")
# This many held-out residuals settle the width of a prediction interval.
ENOUGH_RESIDUALS = 5000
_USE_FOLDS = "Use risk=10 for 10-fold cross-validation."


class Scores(NamedTuple):
    risk: FloatArray
    se: FloatArray
    folds: FloatArray

    @classmethod
    def without_folds(cls, risk: FloatArray, se: FloatArray | None = None) -> "Scores":
        se = np.full_like(risk, np.nan) if se is None else se
        return cls(risk, se, np.empty((len(risk), 0, *risk.shape[1:])))


class BaseEstimate(ABC):
    """A way to estimate risk, bound to a path."""

    name: str
    has_se = False

    @abstractmethod
    def score(self, knobs: Knobs) -> Scores: ...

    @abstractmethod
    def held_out(self, knob: Knobs) -> HeldOut: ...

    def final_risk(self, score: FloatArray, knob: Knobs) -> FloatArray:
        """The risk to report for the chosen candidate."""
        return score

    def refit_with(self, folds: Callable[[Path, Sequence[Split]], Validation]) -> None:  # noqa: B027
        """Have these make the splits' fits in place of the path's own, if there are splits."""

    def concluded(self, selected: Selected) -> Selected:
        """The result, with what this estimate has learned of the noise."""
        return selected


class Estimate(BaseEstimate):
    """An estimate from a path's own rows."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def few_folds(self) -> "Resampled":
        """For what the path has no shortcut to."""
        return Resampled(self.path, KFold(5))

    def held_out(self, knob: Knobs) -> HeldOut:
        if (held := shortcuts.held_out(self.path, knob)) is None:
            return self.few_folds.held_out(knob)
        charged = self.path.sample.charged(
            held.rows, held.predictions[:, None], shortcuts.learned_dof(self.path)
        )
        return HeldOut(held.rows, charged[:, 0])


class Analytic(Estimate):
    def __init__(self, path: Path, criterion: Criterion) -> None:
        super().__init__(path)
        self.criterion, self.name = criterion, criterion.name

    def score(self, knobs: Knobs) -> Scores:
        sample = self.path.sample
        least = sample.loss.least_risk(sample.y, sample.weights)
        return criterion_scores(self.criterion, self.path, sample.loss, sample.count, knobs, least)


def check_criterion(criterion: Criterion, path: BasePath, sample: Sample) -> None:
    _require_independent(criterion.name, sample, path.family.models_groups)
    if not path.shortcut(shortcuts.CountsDof) or sample.groups is not None:
        raise InputError(
            f'risk="{criterion.name}" needs degrees of freedom, and this {path.family.name} model '
            f"has no reliable count of them. {_USE_FOLDS}"
        )
    criterion.check(sample.loss)


def criterion_scores(
    criterion: Criterion, path: BasePath, loss: Loss, count: int, knobs: Knobs, least: float = 0.0
) -> Scores:
    """``least`` is the part of the training risk that no fit can remove, nor overfit."""
    dof = shortcuts.dof(path, knobs, criterion.dof == "squared") + shortcuts.learned_dof(path)
    return Scores.without_folds(least + criterion.risk(path.train(knobs) - least, dof, count, loss))


class LeaveOneOut(Estimate):
    name = "leave-one-out"
    has_se = True

    def blocks(self, knobs: Knobs, digest: shortcuts.Digest[T]) -> list[T]:
        return shortcuts.leave_one_out(self.path, knobs, digest)

    def score(self, knobs: Knobs) -> Scores:
        sample = self.path.sample
        learned = shortcuts.learned_dof(self.path)

        def sums(rows: Rows, predictions: FloatArray) -> FloatArray:
            predictions = sample.charged(rows, predictions, learned)
            if sample.pieces:
                # Leaving out one of a piece's observations moves the fit by that share of the way.
                fitted = self.path.predict(knobs, sample.x[rows])
                predictions = fitted + ((predictions - fitted).T / sample.pieces.sizes[rows]).T
            losses, weights = sample.row_losses(rows, predictions), sample.weights[rows]
            flat = losses.reshape(len(losses), -1)
            first = weights @ flat
            return np.stack([first, weights @ np.square(flat, out=flat)]).reshape(
                2, *losses.shape[1:]
            )

        # A row with leverage 1 can't be predicted from the others, and has an infinite loss.
        with np.errstate(invalid="ignore", over="ignore"):
            risk, square = sum(self.blocks(knobs, sums), np.zeros(1)) / len(sample)
            se = np.sqrt(np.maximum(square - risk**2, 0) / (sample.count - 1))
        return Scores.without_folds(risk, se)


class ApproximateLeaveOneOut(LeaveOneOut):
    name = "approximate leave-one-out"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if not (quick := path.shortcut(shortcuts.ApproximatesLeaveOneOut)):
            raise InputError(
                f'risk="alo" needs a fit that moves smoothly with each row, which this '
                f"{path.family.name} model lacks. {_USE_FOLDS}"
            )
        self.quick = quick

    def blocks(self, knobs: Knobs, digest: shortcuts.Digest[T]) -> list[T]:
        return self.quick.approximate_leave_one_out(knobs, digest)


class Reml(Estimate):
    name = "REML"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if not (likelihood := path.shortcut(shortcuts.HasReml)):
            raise InputError(
                f'risk="reml" needs a quadratic penalty to read as a prior, and does not hold '
                f"for this {path.family.name} model. {_USE_FOLDS}"
            )
        self.reml = likelihood.reml

    def score(self, knobs: Knobs) -> Scores:
        return Scores.without_folds(self.reml(knobs))

    def final_risk(self, score: FloatArray, knob: Knobs) -> FloatArray:
        """A likelihood does not compare across families; a leave-one-out loss does."""
        held = (
            self.few_folds if self.path.sample.loss.censored else ApproximateLeaveOneOut(self.path)
        )
        risk = held.score(np.atleast_1d(knob)).risk
        return risk.diagonal() if knob.ndim else risk[0]


class Resampled(Estimate):
    def __init__(self, path: Path, resampling: Resampling) -> None:
        super().__init__(path)
        splits = resampling.splits(path.sample)
        self.validation = path.validation(splits)
        self.name = described(resampling, len(splits), path.sample)
        self.has_se = len(splits) > 1
        self.repeats = repeats_in(splits, path.sample)

    def refit_with(self, folds: Callable[[Path, Sequence[Split]], Validation]) -> None:
        self.validation = folds(self.path, self.validation.splits)

    def score(self, knobs: Knobs) -> Scores:
        return pool(self.validation.losses(knobs), self.validation.test_weights, self.repeats)

    def held_out(self, knob: Knobs) -> HeldOut:
        return self.validation.held_out(knob, ENOUGH_RESIDUALS)


def repeats_in(splits: Sequence[Split], sample: Sample) -> float:
    """How many times over the splits hold out the same evidence."""
    repeats = max(sum(len(test) for _, test in splits) / len(sample), 1)
    # Crossed splits share their groups, and are worth only the folds of one grouping.
    return float(repeats * (len(splits) / repeats) ** (1 - 1 / max(len(sample.crossed), 1)))


def described(resampling: Resampling, splits: int, sample: Sample) -> str:
    how = ", by group" * (sample.groups is not None)
    return resampling.describe(splits) + (how if sample.time is None else ", forward in time")


def pool(losses: FloatArray, weights: FloatArray, repeats: float = 1) -> Scores:
    """Pool the splits' summed losses; ``se`` is the spread of the folds, as in cv.glmnet.

    Holding the same rows out again brings no new rows, so ``repeats`` don't shrink ``se``.
    """
    risk = losses.sum(axis=0) / weights.sum()
    folds = (losses.T / weights).T
    with np.errstate(invalid="ignore", over="ignore"):
        spread = (((folds - risk) ** 2).T @ weights).T / weights.sum()
    independent = max(len(weights) / repeats - 1, 1) if len(weights) > 1 else np.nan
    return Scores(risk, np.sqrt(spread / independent), folds.swapaxes(0, 1))


def resampling(risk: Any, units: Units | None = None) -> Resampling:
    """The splits that a number, a splitter or a list of pairs stands for."""
    if isinstance(risk, Resampling):
        return risk
    if isinstance(risk, Integral):
        return KFold(int(risk))
    if isinstance(risk, Real):
        return HoldOut(float(risk))
    if not isinstance(risk, str) and (hasattr(risk, "split") or isinstance(risk, Iterable)):
        return Given(risk, units)
    raise InputError(
        f"{risk!r} does not say how to estimate risk. Give a number of folds, a hold-out share, "
        "an object of tk.risk, a scikit-learn splitter, or (train, test) pairs."
    )


def default_estimate(path: Path, needs_se: bool = False) -> Estimate:
    """The path's own choice, where that is valid for these units of evidence."""
    if _dependence(path.sample, path.family.models_groups):
        return estimate(path.family.default_folds, path)
    return independent_estimate(path, needs_se)


def independent_estimate(path: Path, needs_se: bool = False) -> Estimate:
    """The path's own choice, for rows that are independent or whose dependence it allows for."""
    sample, family = path.sample, path.family
    risk = family.default_folds if sample.pieces else path.default_risk
    if needs_se and risk in ("reml", *CRITERIA):
        quick = path.shortcut(shortcuts.ApproximatesLeaveOneOut)
        risk = "alo" if quick and sample.groups is None else family.default_folds
    # A class is an estimate that the family brings along.
    return risk(path) if isinstance(risk, type) else _bound(risk, path)


def estimate(risk: Any, path: Path, needs_se: bool = False) -> Estimate:
    """Bind what the user gave as ``risk`` to a path, or refuse it if it is not valid there."""
    if isinstance(risk, str):
        if risk == "auto":
            return default_estimate(path, needs_se)
        censored = path.sample.loss.censored
        if risk == "alo" and censored:
            raise InputError(f'risk="alo" does not hold for a partial likelihood. {_USE_FOLDS}')
        if risk == "loo" and (path.sample.groups is not None or censored):
            risk = LeavePOut(1)
        elif risk == "reml" and path.count < path.sample.count:
            # A likelihood of the pieces would not know how much they stand for.
            risk = path.family.default_folds if censored else "alo"
    if criterion := criterion_of(risk):
        check_criterion(criterion, path, path.sample)
    elif isinstance(risk, str):
        _require_independent(risk, path.sample, path.family.models_groups)
    return _bound(risk, path)


def _bound(risk: Any, path: Path) -> Estimate:
    if criterion := criterion_of(risk):
        return Analytic(path, criterion)
    if not isinstance(risk, str):
        return Resampled(path, resampling(risk))
    if risk == "reml":
        return Reml(path)
    return LeaveOneOut(path) if risk == "loo" else ApproximateLeaveOneOut(path)


def criterion_of(risk: Any) -> Criterion | None:
    """The criterion that a name or a function stands for, if any."""
    if isinstance(risk, str):
        look_up("risk estimate", risk, dict.fromkeys(RISK_NAMES))
        return Criterion(risk) if risk in CRITERIA else None
    if callable(risk) and not hasattr(risk, "split"):
        return Criterion(risk)
    return risk if isinstance(risk, Criterion) else None


def _require_independent(name: str, sample: Sample, models_groups: bool) -> None:
    if dependence := _dependence(sample, models_groups):
        raise InputError(
            f'risk="{name}" takes rows to be independent, so it can\'t respect {dependence}. '
            f"{_USE_FOLDS}"
        )


def _dependence(sample: Sample, models_groups: bool) -> str | None:
    if sample.time is not None:
        return "time"
    return "groups" if sample.groups is not None and not models_groups else None
