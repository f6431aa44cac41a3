"""The automatic model: tune the families that suit a table, compare them, and blend them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tikhon.auto.baselines import auto_baselines
from tikhon.auto.blending import blend_shares
from tikhon.auto.candidates import MAX_ADDITIVE_COLUMNS, candidates
from tikhon.auto.columns import importance, some
from tikhon.auto.comparison import Comparison, Result
from tikhon.auto.model import Blend, Member, smoothed_probabilities
from tikhon.contracts import (
    Baseline,
    Choice,
    Curve,
    Family,
    HeldOut,
    Model,
    Selected,
    Selector,
    grid,
)
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.inference.permutation import IMPORTANCE_TABLE
from tikhon.plain import FloatArray
from tikhon.selection import RULES, Selection

# The training error is for display only, and is measured on at most so many rows.
_TRAINING_ROWS = 500
# No class is predicted more surely than this many exceptions in the whole sample would allow.
_PSEUDO_COUNT = 0.25
# Fewer targets can all be positive by luck.
_ROWS_FOR_FLOOR = 10


@dataclass(frozen=True, eq=False)
class Automatic(Family):
    models: Any = None
    blend: bool = True

    name = "automatic"
    takes_sparse = True
    reads_text = True
    has_path = False

    def choose(self, sample: Sample, selector: Selector) -> Selected:
        rule = look_up("rule", selector.rule, RULES)
        comparison = Comparison(sample, candidates(sample, self.models), selector.risk)
        if selector.rule == "1se" and len(comparison.splits) == 1:
            raise InputError(
                'rule="1se" needs a standard error, and one split gives none. Use risk=10.'
            )
        constant = np.asarray(sample.loss.constant(sample.y, sample.weights))
        results = comparison.run()
        if self.models is None or not results:
            results.insert(0, Result("constant", (), comparison.constant_links(), 1.0, "", 0.0))
        links = np.stack([result.links for result in results], axis=1)

        # A row of shares for each candidate alone, and then one for the blend.
        names, shares = [result.name for result in results], np.eye(len(results))
        fitted = np.flatnonzero([bool(result.parts) for result in results])
        if self.blend and len(fitted) > 1:
            blend = np.zeros(len(results))
            blend[fitted] = blend_shares(comparison.held, constant, links[:, fitted])
            if np.count_nonzero(blend) > 1:
                names, shares = [*names, "blend"], np.vstack([shares, blend])
        pseudo_share = (
            _PSEUDO_COUNT / sample.count / (sample.loss.classes - 1) if sample.loss.classes else 0.0
        )
        links = smoothed_probabilities(
            _mixed(shares, links, constant), pseudo_share, constant.ndim > 0
        )
        floor = _floor(sample)
        scores = comparison.scores(links := np.maximum(links, floor))
        index = int(rule(scores.risk, scores.se))

        rows = some(sample, _TRAINING_ROWS)
        alone = [_model(results, one, constant).predict(rows.x) for one in np.eye(len(results))]
        train = rows.total_loss(slice(None), _mixed(shares, np.stack(alone, axis=1), constant))
        dofs = np.array([result.dof for result in results])
        dof = np.array([row[row > 0] @ dofs[row > 0] for row in shares])
        knobs = grid(model=names).view(np.recarray)
        curve = Curve(knobs, scores.risk, scores.se, train / len(rows), dof, scores.folds)
        model = replace(
            _model(results, shares[index], constant), pseudo_share=pseudo_share, floor=floor
        )
        board, matter = _leaderboard(results, curve, shares[index]), importance(model, sample)
        by_column = dict(zip(*matter.values(), strict=True))
        by_model = zip(board["model"], board["share"].tolist(), strict=True)
        choice = Choice(
            curve,
            index,
            comparison.method,
            float(scores.risk[index]),
            float(dof[index]),
            {"shares": {name: s for name, s in by_model if s > 0}, "importance": by_column},
            {"Leaderboard": board, IMPORTANCE_TABLE: matter},
            importance=by_column,
        )
        return Selected(model, choice, HeldOut(comparison.rows, links[:, index]))

    def baselines(self, sample: Sample, clock: int, series: list[int]) -> list[Baseline]:
        curves = self.models is None or "additive" in np.atleast_1d(self.models)
        narrow = sample.layout.width <= MAX_ADDITIVE_COLUMNS
        return auto_baselines(sample, clock, series, self.models) if curves and narrow else []

    def refit(self, sample: Sample, choice: Choice) -> Model:
        return self.choose(sample, Selection()).model


def _floor(sample: Sample) -> float:
    """Zero, for a target that shows by enough rows that it can't be negative."""
    never = not sample.loss.classes and sample.count >= _ROWS_FOR_FLOOR and sample.y.min() >= 0
    return 0.0 if never else -np.inf


def _mixed(shares: FloatArray, links: FloatArray, constant: FloatArray) -> FloatArray:
    """What is left of a whole share goes to the constant."""
    return constant + np.einsum("km,im...->ik...", shares, links - constant)


def _model(results: list[Result], shares: FloatArray, constant: FloatArray) -> Blend:
    weights: dict[Member, float] = {}
    for result, share in zip(results, shares.tolist(), strict=True):
        for part in result.parts if share else ():
            weights[part] = weights.get(part, 0) + share
    members = tuple(replace(part, weight=weight) for part, weight in weights.items())
    taken = sum(share for result, share in zip(results, shares, strict=True) if result.parts)
    return Blend(np.asarray(constant * (1 - taken)), members)


def _leaderboard(results: list[Result], curve: Curve, shares: FloatArray) -> dict[str, Any]:
    """Best first. The blend has no share, knob or time of its own."""
    blended = len(curve) - len(results)
    order = np.argsort(curve.risk, kind="stable")
    knobs = [result.knob for result in results] + [""] * blended
    return {
        "model": tuple(curve.knob["model"][order].tolist()),
        "risk": curve.risk[order],
        "se": curve.se[order],
        "dof": curve.dof[order],
        "chosen": tuple(knobs[k] for k in order),
        "share": np.append(shares, [np.nan] * blended)[order].round(3),
        "seconds": np.array([r.seconds for r in results] + [np.nan] * blended)[order].round(2),
    }
