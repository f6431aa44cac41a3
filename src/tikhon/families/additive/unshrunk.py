"""An additive model with the penalties of its lines and categories lifted.

Its curves keep theirs, but may always bend a little. One that was shrunk to a line by mistake
would pass its bias on to the columns that go with it. A contrast along a curve would have all of
that bias, so it gets a fit in which the curves are undersmoothed.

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
# An undersmoothed curve has at most this share of its lambda, and its gentlest shapes free: so
# many of them, if all curves' free shapes still have so many rows or rarer outcomes each.
_UNDERSMOOTHING, _FREE_SHAPES, _ROWS_PER_SHAPE = 0.2, 8, 5


def unshrunk(model: AdditiveModel, sample: Sample) -> Unshrunk:
    random = _random_effect(model, sample)
    terms = [part.term for part in model.parts]
    held = None if random is None else (random.column,)
    listed = AdditiveRegressors(tuple(t for t in terms if is_listed(t) and t.columns != held))
    effects = [part for part in model.parts if not is_listed(part.term)]
    curves, transforms, means = list[Term](), [], []
    penalty: list[FloatArray] = [np.zeros((2, listed.width))]
    places: dict[str, IntArray] = {}
    for effect, transform, lambdas, order in _curves(effects, sample):
        places[effect.term.name] = sum(one.shape[1] for one in penalty) + order
        curves.append(effect.term)
        transforms.append(transform)
        means.append(effect.basis_means @ transform)
        penalty.append(lambdas)
    regressors = AdditiveRegressors(listed.listed, tuple(curves), tuple(transforms), tuple(means))
    capped, lighter = np.hstack(penalty)
    return Unshrunk(
        regressors,
        model.predict,
        capped,
        places,
        random,
        undersmoothing=lighter if curves else None,
    )


def _curves(
    effects: list[Effect], sample: Sample
) -> Iterator[tuple[Effect, FloatArray, FloatArray, IntArray]]:
    """Each term's shapes, their two rows of lambdas, and the order of those that can be seen."""
    if not effects:
        return
    basis = TermBasis([effect.term for effect in effects])
    problem = problem_type(sample)(basis, sample, frozenset())
    informations = np.split(problem.first.sums[0].gram.diagonal(), problem.prior.edges[1:-1])[1:]
    curves = sum(_copies(part) for part in problem.prior.parts if part.kind == "curve")
    free = int(np.clip(_evidence(sample) / _ROWS_PER_SHAPE / max(curves, 1), 1, _FREE_SHAPES))
    for effect in effects:
        each = zip(problem.prior.parts, informations, strict=True)
        if not (own := [pair for pair in each if pair[0].term is effect.term]):
            continue
        lambdas = [
            np.tile(_lambdas(effect, p, one, len(sample), free), (p.size, 1)) for p, one in own
        ]
        # Lines come first, and then each curve's gentlest bends.
        ranks = np.concatenate([one / one.max() + (part.kind == "line") for part, one in own])
        order = np.argsort(-ranks, kind="stable")[: np.sum(ranks > _UNSEEN)]
        shapes = [part.transform for part, _ in own if part.transform is not None]
        yield effect, np.hstack(shapes), np.concatenate(lambdas).T, order


def _lambdas(
    effect: Effect, part: Part, information: FloatArray, rows: int, free: int
) -> tuple[float, float]:
    """Capped, and undersmoothed. A lambda halves a shape that has as much information."""
    if part.kind == "line" and not isinstance(part.term, Varying):
        return 0.0, 0.0
    chosen = rows * effect.alphas.get(part.name, np.inf)
    capped = min(chosen, part.most_lambda(information))
    seen = np.sort(information[information >= _UNSEEN * information.max()])[::-1]
    shape = free * _copies(part)
    # A part with fewer shapes is free in them all.
    freeing = seen[shape - 1] if shape <= len(seen) else seen[-1] / _FREE_SHAPES
    return capped, min(capped, _UNDERSMOOTHING * chosen, float(freeing))


def _copies(part: Part) -> int:
    return part.term.copies if isinstance(part.term, Varying) else 1


def _evidence(sample: Sample) -> float:
    """The rows, or else the events or the rows of the rarest class."""
    loss = sample.loss
    if loss.has_dispersion(sample.y):
        return sample.count
    shares = np.bincount(sample.y.astype(np.intp), sample.weights) / len(sample)
    return sample.count * float(shares[1] if loss.censored else shares.min())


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
