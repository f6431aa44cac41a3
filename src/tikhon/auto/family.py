"""The automatic model: tune the families that suit a table, compare them, and blend them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tikhon.auto.baselines import auto_baselines
from tikhon.auto.blending import blend_shares, credited, mixed, noise_fractions
from tikhon.auto.candidates import MAX_ADDITIVE_COLUMNS, Demands, candidates
from tikhon.auto.columns import importance, some, varying
from tikhon.auto.comparison import Comparison
from tikhon.auto.model import Blend, Member
from tikhon.auto.trials import Result
from tikhon.contracts import (
    Baseline,
    Choice,
    Curve,
    FamilyWithLoss,
    HeldOut,
    Model,
    Selected,
    Selector,
    grid,
)
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.families.additive.family import Additive
from tikhon.inference.permutation import IMPORTANCE_TABLE
from tikhon.plain import FloatArray
from tikhon.selection import RULES, Selection

# The training error is for display only, and is measured on at most so many rows.
_TRAINING_ROWS = 500
# No class is predicted more surely than this many exceptions in the whole sample would allow.
_PSEUDO_COUNT = 0.25
_CLEAR_LEAD = 0.5  # In standard errors.
# Fewer targets can all be positive by luck.
_ROWS_FOR_FLOOR = 10


@dataclass(frozen=True, eq=False)
class Automatic(FamilyWithLoss):
    models: Any = None
    blend: bool = True
    monotone: Any = None
    keep_rows: bool = True

    name = "automatic"
    takes_sparse = takes_survival = reads_text = True
    has_path = False

    @property
    def needs_calibration(self) -> bool:
        return True

    def choose(self, sample: Sample, selector: Selector) -> Selected:
        rule, demands = look_up("rule", selector.rule, RULES), self._demands(sample)
        seen, columns = varying(sample)
        comparison = Comparison(seen, candidates(seen, demands), selector.risk)
        if selector.rule == "1se" and len(comparison.splits) == 1:
            raise InputError(
                'rule="1se" needs a standard error, and one split gives none. Use risk=10.'
            )
        results = comparison.run()
        if self.models is None or not results:
            results.insert(0, Result("constant", (), comparison.constant_links(), 1.0))
        bare = replace(_bare_blend(sample), columns=columns, signs=self._signs(sample))
        links = np.stack([result.links for result in results], axis=1)
        names, shares = self._options(results, comparison.held, links)
        noise = noise_fractions(comparison.held, links, [result.excess for result in results])
        links = bare.finished(mixed(shares, links, bare.constant))
        scores = comparison.scores(links, credited(noise, shares))
        index = int(rule(scores.risk, scores.se))
        # Picking one member by a small lead is riskier than a blend that a prior holds back.
        alone = (
            selector.rule == "min" and index < len(results) < len(names) and results[index].parts
        )
        if alone and scores.risk[-1] <= scores.risk[index] + _CLEAR_LEAD * scores.se[index]:
            index = len(results)

        rows = some(sample, _TRAINING_ROWS)
        each = [_model(results, one, bare).predict(rows.x) for one in np.eye(len(results))]
        train = rows.total_loss(slice(None), mixed(shares, np.stack(each, axis=1), bare.constant))
        dofs = np.array([result.dof for result in results])
        dof = np.array([row[row > 0] @ dofs[row > 0] for row in shares])
        knobs = grid(model=names).view(np.recarray)
        curve = Curve(knobs, scores.risk, scores.se, train / len(rows), dof, scores.folds)
        model = _model(results, shares[index], bare)
        if sample.follow_up is not None:
            # A hazard is relative to that of the average row.
            mean = np.average(model.predict(sample.x), weights=sample.weights)
            model = model.shifted(np.asarray(-mean))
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
        order = np.argsort(comparison.rows, kind="stable") if not comparison.splits else slice(None)
        return Selected(model, choice, HeldOut(comparison.rows[order], links[order, index]))

    def baselines(self, sample: Sample, clock: int, series: list[int]) -> list[Baseline]:
        curves = self.models is None or "additive" in np.atleast_1d(self.models)
        if not curves or sample.layout.width > MAX_ADDITIVE_COLUMNS or clock in self._signs(sample):
            return []
        return auto_baselines(sample, clock, series, self._demands(sample))

    def refit(self, sample: Sample, choice: Choice) -> Model:
        return self.choose(sample, Selection()).model

    def _signs(self, sample: Sample) -> dict[int, int]:
        return {} if self.monotone is None else Additive(monotone=self.monotone).spec(sample).signs

    def _demands(self, sample: Sample) -> Demands:
        if not (sample.loss.smooth or sample.loss.levels):
            raise InputError(
                f"The automatic model blends probabilities, and the {sample.loss.name} loss gives "
                "none. Use a linear or kernel model."
            )
        signs = {sample.layout.names[j]: sign for j, sign in self._signs(sample).items()}
        return Demands(self.models, signs, bool(self.keep_rows))

    def _options(
        self, results: list[Result], held: Sample, links: FloatArray
    ) -> tuple[list[str], FloatArray]:
        """Names, and a row of shares for each: every candidate alone, and then the blend."""
        names, shares = [result.name for result in results], np.eye(len(results))
        fitted = [k for k, result in enumerate(results) if result.parts]
        if not self.blend or len(fitted) < 2:
            return names, shares
        blend, excess = np.zeros(len(results)), [results[k].excess for k in fitted]
        dear = [place for place, k in enumerate(fitted) if results[k].dear]
        blend[fitted] = blend_shares(held, links[:, fitted], excess, dear)
        # A classifier's lone share other than 1 calibrates it.
        if np.count_nonzero(blend) < 2 - bool(self.models is None and held.loss.classes):
            return names, shares
        return [*names, "blend"], np.vstack([shares, blend])


def _bare_blend(sample: Sample) -> Blend:
    """With no members, but with what holds of any link for this target."""
    loss, alone = sample.loss, sample.offset is None
    pseudo_share = (
        _PSEUDO_COUNT / sample.count / (loss.classes - 1) if loss.classes and alone else 0
    )
    # A target shows by enough rows that it can't be negative.
    shown = alone and loss.link.in_target_units and sample.count >= _ROWS_FOR_FLOOR
    floor = 0.0 if shown and sample.y.min() >= 0 else -np.inf
    return Blend(sample.constant, (), float(pseudo_share), floor, len(loss.levels) > 1)


def _model(results: list[Result], shares: FloatArray, bare: Blend) -> Blend:
    weights: dict[Member, float] = {}
    for result, share in zip(results, shares.tolist(), strict=True):
        for part in result.parts if share else ():
            weights[part] = weights.get(part, 0) + share
    members = tuple(replace(part, weight=weight) for part, weight in weights.items())
    taken = sum(share for result, share in zip(results, shares, strict=True) if result.parts)
    return replace(bare, constant=np.asarray(bare.constant * (1 - taken)), members=members)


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
