"""Boosted trees, with their rounds chosen by held-out risk.

The fits to the folds are averaged, so none is wasted. A row's held-out prediction comes from just
one of them, and is worse than the average's by what they differ among themselves (Krogh and
Vedelsby, 1995, Neural network ensembles, cross validation, and active learning).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import pdist, squareform

from tikhon.contracts import Split
from tikhon.data.sample import Sample
from tikhon.families.shared.order import canonical_order
from tikhon.families.trees.boosting import Booster, Limits, has_bounded_gradient
from tikhon.families.trees.features import fixed_features
from tikhon.families.trees.model import Bins, BoostedTrees, Feature, Trees
from tikhon.numerics.threads import map_threads
from tikhon.plain import FloatArray, IntArray

_ROUNDS_AT_ONCE, _MOST_ROUNDS, _PREVIEW_ROUNDS = 8, 176, 64
# Boosting goes on while so many rounds lower the risk by this share.
_PATIENCE, _LEAST_GAIN = 12, 1e-3
_AMBIGUITY_ROWS = 1000
# The grower holds the interpreter between nodes, so threads pay only on many rows.
_WORK_PER_BIN = 50


class Boosting:
    """Boosting on each of some splits, in step.

    With ``averaged``, the model is the mean of their fits. Otherwise it is refitted to all rows.
    """

    def __init__(
        self, sample: Sample, splits: Sequence[Split], limits: Limits, averaged: bool
    ) -> None:
        self.sample, self.limits, self.averaged = sample, limits, averaged
        self.order = canonical_order(sample)
        ranks = np.argsort(self.order)
        self.splits = [Split(train[np.argsort(ranks[train])], test) for train, test in splits]
        self._boosters: dict[int, Booster] = {}

    def preview(self, splits: int) -> list[FloatArray]:
        """The held-out links of the first splits, from fewer rounds if many are wanted."""
        some = [self._booster(k) for k in range(min(splits, len(self.splits)))]
        rounds = _boost(some, _PREVIEW_ROUNDS)
        return [self._held_out(booster, rounds) for booster in some]

    @cached_property
    def rounds(self) -> int:
        return _boost(self._all, _MOST_ROUNDS)

    def held_out(self) -> list[FloatArray]:
        """The links of each split's held-out rows."""
        return [self._held_out(booster, self.rounds) for booster in self._all]

    def model(self) -> BoostedTrees:
        if self.averaged:
            return _mean_model(self._all, self.rounds, len(self._fixed[0]))
        whole = Booster(
            self.sample, Split(self.order, self.order[:1]), *self._fixed, self.limits, 0
        )
        while whole.rounds < max(self.rounds, 1):
            whole.extend(_ROUNDS_AT_ONCE)
        return _mean_model([whole], self.rounds, len(self._fixed[0]))

    def ambiguity(self) -> float:
        """By how much the mean deviance of one split's fit is above that of the average.

        Fits agree on rows that they have learned by heart, so it is measured on made-up ones: each
        takes half its cells from a row and half from the nearest other. A loss that is far from
        quadratic gets no credit.
        """
        if not self.averaged or len(self.splits) < 3 or has_bounded_gradient(self.sample.loss):
            return 0.0
        rows = self.order[:_AMBIGUITY_ROWS]
        nearest = rows[_nearest(self.sample.x[rows], self._booster(0).features)]
        some = self.sample.take(np.resize(rows, _AMBIGUITY_ROWS))
        crossed = np.random.default_rng(some.seed).random(some.x.shape) < 0.5
        x = np.where(crossed, self.sample.x[np.resize(nearest, len(some))], some.x)
        links = [_mean_model([booster], self.rounds, 0).predict(x) for booster in self._all]
        # Under a canonical link the targets cancel, so it is no matter that these rows have none.
        gap = np.mean([some.deviance(own) for own in links]) - some.deviance(np.mean(links, axis=0))
        return max(float(gap), 0.0) / len(some)

    def rough_dof(self) -> float:
        """The leaves of one split's fit, each counted by the share of its step that is taken."""
        first = self._booster(0)
        return min(1 + first.rate * float(first.trees(self.rounds).sizes.sum()), len(self.sample))

    @cached_property
    def _fixed(self) -> tuple[list[Feature], Bins]:
        features = fixed_features(self.sample, self.order, self.limits.signs)
        bins = np.empty((len(features), len(self.sample)), np.uint8)
        for own, feature in zip(bins, features, strict=True):
            own[:] = feature.bins(self.sample.x)
        return features, bins

    @property
    def _all(self) -> list[Booster]:
        return [self._booster(k) for k in range(len(self.splits))]

    def _booster(self, k: int) -> Booster:
        if k not in self._boosters:
            self._boosters[k] = Booster(self.sample, self.splits[k], *self._fixed, self.limits, k)
        return self._boosters[k]

    def _held_out(self, booster: Booster, rounds: int) -> FloatArray:
        return _mean_model([booster], rounds, 0).predict(self.sample.x[booster.test])


def _nearest(x: FloatArray, features: list[Feature]) -> IntArray:
    """For each row, the one whose bins differ least from its own without being the same."""
    bins = np.column_stack([feature.bins(x) for feature in features])
    distances = squareform(pdist(bins / np.maximum(bins.max(axis=0), 1), "cityblock"))
    return np.where(distances > 0, distances, np.inf).argmin(axis=1)


def _boost(boosters: list[Booster], most: int) -> int:
    """Go on until the risk levels off, and give the best number of rounds."""
    for rounds in range(
        _ROUNDS_AT_ONCE, int(most / boosters[0].pace) + _ROUNDS_AT_ONCE, _ROUNDS_AT_ONCE
    ):
        behind = [booster for booster in boosters if booster.rounds < rounds]
        work = sum(booster.bins.size for booster in behind) * _WORK_PER_BIN
        map_threads(lambda booster: booster.extend(_ROUNDS_AT_ONCE), behind, work)
        risks = np.nan_to_num(sum(booster.risks[: rounds + 1] for booster in boosters), nan=np.inf)
        earlier = risks[:-_PATIENCE].min(initial=np.inf)
        if risks.min() >= earlier - _LEAST_GAIN * abs(risks.min()):
            break
    return int(np.argmin(risks))


def _mean_model(boosters: list[Booster], rounds: int, shared: int) -> BoostedTrees:
    """The first ``shared`` features of all boosters are the same."""
    features, parts = boosters[0].features[:shared], []
    for booster in boosters:
        trees = booster.trees(rounds)
        places = trees.feature + (trees.feature >= shared) * (len(features) - shared)
        parts.append(
            replace(trees, feature=places.astype(np.int32), values=trees.values / len(boosters))
        )
        features = features + booster.features[shared:]
    trees = Trees.joined(parts)
    # Trees of a like size are walked together.
    trees = trees.take(np.argsort(trees.sizes, kind="stable"))
    intercept = np.mean([booster.intercept for booster in boosters], axis=0)
    return BoostedTrees(tuple(features), trees, np.asarray(intercept))
