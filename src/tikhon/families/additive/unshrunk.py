"""An additive model with the penalties of its lines and categories lifted.

Its curves keep theirs, but may always bend a little. One that was shrunk to a line by mistake
would pass its bias on to the columns that go with it.

References
----------
Rice (1986), Convergence rates for partially splined models, Statistics & Probability Letters 4.
"""

from collections.abc import Iterator

import numpy as np

from tikhon.contracts.regressors import RandomEffect, Unshrunk
from tikhon.data.sample import Sample
from tikhon.families.additive.cox_fit import problem_type
from tikhon.families.additive.model import AdditiveModel, Effect
from tikhon.families.additive.prior import MANY_LEVELS, Part
from tikhon.families.additive.regressors import AdditiveRegressors, is_listed
from tikhon.families.additive.rows import TermBasis
from tikhon.families.additive.terms import Levels, Term, Varying
from tikhon.plain import FloatArray, IntArray

# A category with more levels stays a random effect.
_MOST_LEVELS = 300
# With fewer of the rarer outcome to a level, free levels would inflate all other log odds.
_OUTCOMES_PER_LEVEL = 10
# The rows can't see a shape that has this share of the information of its part's smoothest.
_UNSEEN = 1e-7


def unshrunk(model: AdditiveModel, sample: Sample) -> Unshrunk:
    random = _random_effect(model, sample)
    terms = [part.term for part in model.parts]
    held = None if random is None else (random.column,)
    listed = AdditiveRegressors(tuple(t for t in terms if is_listed(t) and t.columns != held))
    effects = [part for part in model.parts if not is_listed(part.term)]
    curves, transforms, means = list[Term](), [], []
    penalty: list[FloatArray] = [np.zeros(listed.width)]
    places: dict[str, IntArray] = {}
    for effect, transform, lambdas, order in _curves(effects, sample):
        places[effect.term.name] = sum(map(len, penalty)) + order
        curves.append(effect.term)
        transforms.append(transform)
        means.append(effect.basis_means @ transform)
        penalty.append(lambdas)
    regressors = AdditiveRegressors(listed.listed, tuple(curves), tuple(transforms), tuple(means))
    return Unshrunk(regressors, model.predict, np.concatenate(penalty), places, random)


def _curves(
    effects: list[Effect], sample: Sample
) -> Iterator[tuple[Effect, FloatArray, FloatArray, IntArray]]:
    """Each term's shapes, their lambdas, and the order of those that the rows can see."""
    if not effects:
        return
    basis = TermBasis([effect.term for effect in effects])
    problem = problem_type(sample)(basis, sample, frozenset())
    informations = np.split(problem.first.sums[0].gram.diagonal(), problem.prior.edges[1:-1])[1:]
    for effect in effects:
        each = zip(problem.prior.parts, informations, strict=True)
        if not (own := [pair for pair in each if pair[0].term is effect.term]):
            continue
        lambdas = [np.full(p.size, _lambda(effect, p, one, len(sample))) for p, one in own]
        # Lines come first, and then each curve's gentlest bends.
        ranks = np.concatenate([one / one.max() + (part.kind == "line") for part, one in own])
        order = np.argsort(-ranks, kind="stable")[: np.sum(ranks > _UNSEEN)]
        shapes = [part.transform for part, _ in own if part.transform is not None]
        yield effect, np.hstack(shapes), np.concatenate(lambdas), order


def _lambda(effect: Effect, part: Part, information: FloatArray, rows: int) -> float:
    if part.kind == "line" and not isinstance(part.term, Varying):
        return 0.0
    return min(rows * effect.alphas.get(part.name, np.inf), part.most_lambda(information))


def _random_effect(model: AdditiveModel, sample: Sample) -> RandomEffect | None:
    """The groups, or else a category whose levels are too many to be freed.

    The model predicts for the mean over groups. Given the group, odds and hazards would have other
    ratios than that mean's, so there the groups are left to the sandwich.
    """
    loss = sample.loss
    if loss.censored or loss.outputs > 1:
        return None
    if sample.groups is not None:
        groups = model.groups
        if sample.groupings:
            groups = model.groupings.get(sample.groupings.names[sample.groupings.outermost[0]])
        if loss.link.odds or not (groups and groups.sd):
            return None
        codes = np.unique(sample.groups, return_inverse=True)[1]
        return RandomEffect(codes, (model.dispersion or 1) / groups.sd**2)
    most = float(_MOST_LEVELS)
    if loss.is_binary(sample.y):
        share = float(np.average(sample.y, weights=sample.weights))
        outcomes = sample.count * min(share, 1 - share) / loss.dispersion
        most = float(np.clip(outcomes / _OUTCOMES_PER_LEVEL, MANY_LEVELS, most))
    categories = (part for part in model.parts if isinstance(part.term, Levels))
    largest = max(categories, key=lambda part: part.term.size, default=None)
    if largest is None or largest.term.size <= most:
        return None
    [run] = largest.term.runs(*largest.term.select(sample.x))
    return RandomEffect(run.start, largest.alphas["levels"] * len(sample), largest.term.columns[0])
