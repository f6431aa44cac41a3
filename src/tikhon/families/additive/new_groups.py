"""The mean over groups, which a curved link sets apart from the mean of a typical group.

It is taken over the groups' fitted intercepts, so they need not be normal. Under a log link that
adds a constant to the link. Log odds also flatten, here by their slope at the average row.
"""

from dataclasses import replace

import numpy as np

from tikhon.families.additive.fit import AdditiveProblem
from tikhon.families.additive.model import AdditiveModel, Effect
from tikhon.losses.links import Averaged
from tikhon.plain import FloatArray, Rows


def averaged_coef(problem: AdditiveProblem, coef: FloatArray, rows: Rows) -> FloatArray:
    """The parts' coefficients for the mean over the groups of these training rows."""
    mean, _ = _average(problem, coef, rows)
    return np.column_stack([mean.link - problem.base, mean.slope * coef[:, 1:]])


def averaged_model(
    problem: AdditiveProblem, coef: FloatArray, model: AdditiveModel
) -> AdditiveModel:
    """The model of the mean over groups, from that of a group whose intercept is zero."""
    (link, slope, pulls), effects = _average(problem, coef, slice(None))
    # The intercept's error holds that of the groups' mean effect, but not that of their spread.
    assert problem.sample.groups is not None
    count = len(np.unique(problem.sample.groups))
    error = np.sqrt(np.maximum(pulls.var(axis=0) - slope**2 * effects.var(axis=0), 0) / count)
    parts = [
        replace(
            part,
            coef=slope * part.coef,
            root=np.pad(slope * part.root, [(0, 0), (0, 0), (0, 1)]),
            own_variance=slope**2 * part.own_variance,
            unseen_variance=slope**2 * part.unseen_variance,
            band=_flattened_band(part, slope),
        )
        for part in model.parts
    ]
    return replace(
        model,
        parts=tuple(parts),
        intercept=link + slope * (model.intercept - problem.base - coef[:, 0]),
        intercept_root=np.column_stack([slope * model.intercept_root, error]),
    )


def _flattened_band(part: Effect, slope: float) -> FloatArray | None:
    """One slope stands for all rows, but those far from even odds hardly flatten at all. So the
    band reaches to the effect within a group."""
    if part.band is None:
        return None
    gaps = (1 - slope) * part.coef
    return slope**2 * part.band + gaps[:, :, None] * gaps[:, None]


def _average(problem: AdditiveProblem, coef: FloatArray, rows: Rows) -> tuple[Averaged, FloatArray]:
    """The mean over groups at the average row, and the groups' effects: (groups, outputs)."""
    sample, prior = problem.sample, problem.prior
    assert sample.group_codes is not None
    functions, codes = prior.to_basis(coef.T), sample.group_codes[rows]
    # With several groupings, a group is a combination that has rows.
    cells = np.unique(codes, axis=0).T if sample.groupings else [np.unique(codes)]
    spans = (prior.basis.spans[term] for term in prior.basis.groupings)
    effects = np.sum([functions[span][own] for span, own in zip(spans, cells, strict=True)], axis=0)
    return sample.loss.link.averaged(problem.base + coef[:, 0], effects), effects
