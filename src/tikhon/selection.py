"""Candidates -> curve -> choice."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tikhon.contracts import Axis, BasePath, Choice, Curve, Path, Selected, grid, shortcuts
from tikhon.errors import InputError, look_up
from tikhon.plain import FloatArray, Knobs
from tikhon.risk.estimates import BaseEstimate, Scores, estimate
from tikhon.risk.serial import with_none_found
from tikhon.risk.serial_estimates import serial_estimate

progress = logging.getLogger("tikhon")

# Risks that differ by this share, some dozens of units in the last place, are tied.
_ROUNDING = 1e-14


def lowest(risk: FloatArray, se: FloatArray) -> Any:
    """The candidate of least risk; of several that differ only by rounding, the simplest."""
    least = risk.min(axis=0)
    return np.argmax(risk <= least + _ROUNDING * np.abs(least), axis=0)


def one_standard_error(risk: FloatArray, se: FloatArray) -> Any:
    """The simplest candidate within one standard error of the best (Breiman et al., 1984)."""
    return np.argmax(risk <= _at(risk + np.nan_to_num(se), lowest(risk, se)), axis=0)


RULES: dict[str, Callable[[FloatArray, FloatArray], Any]] = {
    "min": lowest,
    "1se": one_standard_error,
}


@dataclass(frozen=True, eq=False)
class Selection:
    """A risk estimate and a rule, as the user gave them."""

    risk: Any = "auto"
    rule: str = "min"

    def select(self, path: Path) -> Selected:
        needs_se = self.rule == "1se"
        automatic = isinstance(self.risk, str) and self.risk == "auto"
        if not (automatic and (method := serial_estimate(path, needs_se))):
            return self.select_by(path, estimate(self.risk, path, needs_se))
        model, choice, held_out = self.select_by(method.path, method)
        return Selected(model, with_none_found(choice), held_out)

    def select_by(self, path: BasePath, method: BaseEstimate) -> Selected:
        rule = look_up("rule", self.rule, RULES)
        if self.rule == "1se" and not method.has_se:
            raise InputError(
                f'rule="1se" needs a standard error, and {method.name} gives none. '
                'Use risk=10 or risk="loo", or rule="min".'
            )
        knobs, scores = search(path, method)
        if len(knobs) > 1 and not (scores.risk < np.inf).any(axis=0).all():
            raise InputError(
                f"No candidate has a finite risk by {method.name}: all are too complex for "
                f"{path.count} rows. Try simpler candidates, or risk=10."
            )
        index = rule(*_deciding(path, scores))
        knob = knobs[index]
        model = path.model(knob)
        dof = shortcuts.dof(path, np.atleast_1d(knob))
        curve = Curve(
            knobs.view(np.recarray),
            scores.risk,
            scores.se,
            path.train(knobs),
            _like(scores.risk, shortcuts.rough_dof(path, knobs)),
            scores.folds,
        )
        risk = method.final_risk(_at(scores.risk, index), knob)
        if index.ndim:
            dof = dof.diagonal().copy() if dof.ndim > 1 else dof
            choice = Choice(curve, index, method.name, risk, dof)
        else:
            choice = Choice(curve, int(index), method.name, float(risk), dof.item())
        if smoother := path.shortcut(shortcuts.HasLeverage):
            choice = replace(choice, by_row={"leverage": smoother.leverage(knob)})
        selected = Selected(model, path.describe(choice), method.held_out(knob))
        return method.concluded(selected)


def search(path: BasePath, method: BaseEstimate) -> tuple[Knobs, Scores]:
    """Score candidates until the path asks for no more. They come back simplest first."""
    axes = path.axes()
    knobs = fresh = grid(**{axis.name: axis.first for axis in axes})
    rounds = []
    while len(fresh):
        progress.info("%s: %d candidates by %s", path.family.name, len(knobs), method.name)
        rounds.append(method.score(fresh))
        ranks = _ranks(axes, knobs)
        order = np.argsort(ranks)
        scores = Scores(*(np.concatenate(parts)[order] for parts in zip(*rounds, strict=True)))
        scores.risk[np.isnan(scores.risk)] = np.inf
        knobs, rounds = knobs[order], [scores]
        if all(axis.start is None for axis in axes):
            break
        wanted = path.more_candidates(axes, knobs, _deciding(path, scores)[0])
        wanted_ranks, first = np.unique(_ranks(axes, wanted), return_index=True)
        fresh = wanted[first[~np.isin(wanted_ranks, ranks)]]
        knobs = np.concatenate([knobs, fresh])
    return knobs, scores


def _deciding(path: BasePath, scores: Scores) -> tuple[FloatArray, FloatArray]:
    """The risk and standard error that each target's choice goes by."""
    if not path.targets_share_knobs:
        return scores.risk, scores.se
    se, each = np.linalg.norm(scores.se, axis=1), np.ones(scores.risk.shape[1])
    if scores.folds.shape[1] > 1:
        # The targets' errors rise and fall together from fold to fold.
        apart = np.linalg.norm(scores.folds.std(axis=1), axis=1)
        se = se * scores.folds.sum(axis=2).std(axis=1) / np.where(apart > 0, apart, 1)
    return np.outer(scores.risk.sum(axis=1), each), np.outer(se, each)


def _ranks(axes: list[Axis], knobs: Knobs) -> Any:
    positions = [axis.positions(knobs[axis.name]) for axis in axes]
    return np.ravel_multi_index(positions, [len(axis.values) for axis in axes])


def _at(values: FloatArray, index: Any) -> FloatArray:
    """The chosen row of a curve's column: each target's own, if there are many."""
    return np.take_along_axis(values, index[None], axis=0)[0]


def _like(risk: FloatArray, dof: FloatArray) -> FloatArray:
    return np.repeat(dof[:, None], risk.shape[1], axis=1) if dof.ndim < risk.ndim else dof
