"""Losses with a parameter to learn, as the negative binomial's theta or Huber's threshold.

The parameter and the fit take turns, as in MASS's ``glm.nb`` and ``rlm``. All candidates of a
search are judged under one value, so their risks compare. A split's fits learn their own from its
training rows, and an estimate that does not refit counts it as a degree of freedom.

References
----------
Venables and Ripley (2002), Modern Applied Statistics with S, 4th edition, sections 6.5 and 7.4.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tikhon.contracts import BasePath, Path, Selected, Selector, Split
from tikhon.data.sample import Sample
from tikhon.dominance import Choosing
from tikhon.errors import InputError
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.losses import Loss
from tikhon.plain import FloatArray, Knobs
from tikhon.risk.estimates import BaseEstimate
from tikhon.selection import Selection

_MOST_SEARCHES, _MOST_TURNS = 8, 100
# How far a new value may move the rows' gradients and still count as the same: for a search, and
# for an unpenalized fit, which has one answer.
_SETTLED, _EXACT = 0.03, 1e-7
# A comparison of families is dear, and a blend hardly minds the parameter's last digit.
_MOST_COMPARISONS, _ROUGHLY_SETTLED = 4, 0.1


class Pilot(NamedTuple):
    """The candidate at which the parameter is learned, and its degrees of freedom for each row.

    An unpenalized fit counts none, so that it is the maximum likelihood.
    """

    knob: Knobs
    spent: float


def choose_learning(
    choose: Callable[[Sample, Selector], Choosing], sample: Sample, selection: Selection
) -> Choosing:
    """``choose``, with the sample's loss replaced by one whose parameter suits the choice."""
    if not sample.loss.learns:
        return choose(sample, selection)
    if sample.y.ndim > 1:
        raise InputError(f"The {sample.loss.name} loss takes one target. Give y one column.")
    constant = sample.loss.constant(sample.y, sample.weights, sample.offset)
    loss, pilot = _learn(sample, np.full(len(sample), constant), 0.0)[0], None
    for search in range(_MOST_SEARCHES):
        # A simpler fit than the best would leave some of the signal in its residuals.
        selector = _Learning(selection.risk, "min", pilot)
        chosen = choose(replace(sample, loss=loss), selector)
        # Capping gross rows can take several searches, of which any one may be the result.
        path = next(path for path in selector.paths[::-1] if path.sample.y is chosen.sample.y)
        loss, change = learned_at(path, pilot := _pilot(path, chosen.selected))
        if search and change < _SETTLED:
            break
    if selection.rule == "min":
        return chosen
    sample = replace(sample, loss=chosen.sample.loss)
    return choose(sample, _Learning(selection.risk, selection.rule, pilot))


def choose_from_held_out(
    choose: Callable[[Sample, Selector], Choosing], sample: Sample, selection: Selection
) -> Choosing:
    """``choose_learning`` for a family with no path. Its held-out links teach the parameter."""
    if not sample.loss.learns:
        return choose(sample, selection)
    loss = _learn(sample, np.full(len(sample), sample.constant), 0.0)[0]
    for _ in range(_MOST_COMPARISONS):
        chosen = choose(replace(sample, loss=loss), selection)
        rows, links = chosen.selected.held_out
        loss, change = _learn(chosen.sample.without_columns().take(rows), links, 0.0)
        if change < _ROUGHLY_SETTLED:
            break
    return chosen


def learned_at(path: Path, pilot: Pilot) -> tuple[Loss, float]:
    """The loss that suits the pilot's fit, and how far that is from the path's own.

    Only an unpenalized fit goes on to a fixed point: what an alpha does depends on the parameter.
    """
    loss, first = _learn(path.sample, path.fitted_links(pilot.knob), pilot.spent)
    change = first
    for _ in range(_MOST_TURNS):
        if pilot.spent or change < _EXACT:
            break
        path = path.with_loss(loss)
        loss, change = _learn(path.sample, path.fitted_links(pilot.knob), pilot.spent)
    return loss, first


class LearningFolds(KeptFolds):
    """Each split fits under a parameter of its own, and is judged under the whole sample's."""

    def __init__(self, path: Path, splits: Sequence[Split], pilot: Pilot) -> None:
        super().__init__(path, splits)
        self.pilot = pilot

    def new_fold(self, split: int) -> Path:
        path = super().new_fold(split)
        return path.with_loss(learned_at(path, self.pilot)[0])


@dataclass(frozen=True, eq=False)
class _Learning(Selection):
    """Keeps the paths that it chooses on. A first search has no ``pilot`` for its splits."""

    pilot: Pilot | None = None
    paths: list[Path] = field(default_factory=list)

    def select(self, path: Path) -> Selected:
        self.paths.append(path)
        return super().select(path)

    def select_by(self, path: BasePath, method: BaseEstimate) -> Selected:
        if self.pilot:
            method.refit_with(partial(LearningFolds, pilot=self.pilot))
        return super().select_by(path, method)


def _pilot(path: Path, selected: Selected) -> Pilot:
    sample, choice = path.sample, selected.choice
    if choice.knob.get("alpha") == 0:
        return Pilot(choice.chosen, 0.0)
    # Uneven weights leave a fit fewer rows to spend its parameters on (Kish's effective count).
    spent = float(choice.dof * np.mean(sample.weights**2)) / sample.count
    if np.isnan(spent) or (sample.groups is None and sample.time is None):
        # Generalized cross-validation, read backwards. Where the parameters go to the few rows that
        # have most of the deviance, a count errs low and this errs high.
        rows, held = selected.held_out
        least = sample.loss.least_risk(sample.y[rows], sample.weights[rows])
        fitted, unseen = (
            float(sample.total_loss(rows, one[:, None])[0] / sample.weights[rows].sum()) - least
            for one in (path.fitted_links(choice.chosen)[rows], held)
        )
        implied = 1 - (fitted / unseen) ** 0.5 if unseen > fitted > 0 else 0
        spent = float(np.nanmean([spent, np.fmax(spent, implied)]))
    return Pilot(choice.chosen, float(np.clip(spent, 1 / sample.count, 0.9)))


def _learn(sample: Sample, links: FloatArray, spent: float) -> tuple[Loss, float]:
    """The loss that suits these links, and the share by which it changes their gradients."""
    whole = links if sample.offset is None else links + sample.offset
    # The more a fit has spent, the more it has gone on the heavy rows, whose residuals then vanish.
    weights = sample.weights if sample.pieces else sample.weights ** (1 - spent)
    loss = sample.loss.learn(sample.y, whole, weights, spent)
    new, old = (one.derivatives(sample.y, whole)[0] for one in (loss, sample.loss))
    return loss, float(sample.weights @ np.abs(new - old) / (sample.weights @ np.abs(new) or 1))
