"""Newton boosting on one split. scikit-learn grows each tree.

Its estimators take no offset and few losses, and can't go on round by round across folds, so this
drives their tree grower. That class is not public: it is named here alone, and CI runs it at the
oldest and the newest scikit-learn.

References
----------
Friedman (2001), Greedy function approximation: a gradient boosting machine, Ann. Statist. 29.
Ke et al. (2017), LightGBM: a highly efficient gradient boosting decision tree, NeurIPS 30.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tikhon.contracts import Split
from tikhon.data.sample import Sample
from tikhon.families.trees.features import target_features
from tikhon.families.trees.model import NO_SPLIT, Bins, Feature, Trees
from tikhon.losses import Loss
from tikhon.numerics.threads import cores
from tikhon.plain import FloatArray

_LEARNING_RATE = 0.15
# Trees start small, and gain a leaf every few rounds: a noisy table stops before they are large.
_FIRST_LEAVES, _ROUNDS_PER_LEAF = 12, 5
_FEATURES_PER_SPLIT = 0.6
# A likelihood's hessian says how much a leaf knows. Any other loss counts rows.
_RIDGE, LEAST_ROWS = 0.3, 5
_LONGEST_STEP = 6  # Of a leaf, in a log or logit link, before the learning rate.
_ROWS_PER_THREAD = 50_000


class Limits(NamedTuple):
    """The directions of monotone columns, the fewest rows of a leaf, and whether the model may list
    the pairs of levels that its rows have."""

    signs: Mapping[int, int]
    least_rows: int = LEAST_ROWS
    paired: bool = False


def has_bounded_gradient(loss: Loss) -> bool:
    return bool(loss.robust or loss.levels)


def pace(sample: Sample) -> float:
    """Each round has a tree for each output, so many outputs get so many times fewer rounds."""
    return float(sample.loss.outputs**0.5)


class Booster:
    """``risks`` has the total loss of the split's held-out rows after each round, from none on."""

    def __init__(
        self,
        sample: Sample,
        split: Split,
        features: list[Feature],
        bins: Bins,
        limits: Limits,
        seed: int,
    ) -> None:
        # Bins stand for x from here on, so a large table is not copied.
        train, self.held = (sample.without_columns().take(rows) for rows in split)
        learned = list(target_features(train, sample, split.train, limits.paired))
        self.features = features + [feature for feature, _ in learned]
        self.bins = np.vstack([bins[:, split.train], *(own for _, own in learned)]).T.copy("F")
        held = (feature.bins(sample.x, split.test) for feature, _ in learned)
        self.held_bins = np.vstack([bins[:, split.test], *held])
        self.train, self.test = train, split.test
        self.held_weight = float(sample.weights[split.test].sum())
        self.reach = np.inf if sample.loss.link.in_target_units else _LONGEST_STEP
        # Where the training rows lack a class or an event, their own constant is minus infinity.
        self.intercept = np.asarray(
            sample.constant + _near(train.constant - sample.constant, self.reach / 2)
        )
        self.links, self.held_links = (
            np.tile(self.intercept.reshape(-1, 1), len(rows)) for rows in split
        )
        signs, self.least_rows = limits.signs, limits.least_rows
        self.signs = np.array([signs.get(feature.column, 0) for feature in self.features], np.int8)
        self.pace = pace(sample)
        self.rate = _LEARNING_RATE * self.pace**0.5
        self.bin_counts = self.bins.max(axis=0).astype(np.uint32) + 1
        self.rng, self.grown = np.random.default_rng([sample.seed, seed]), list[Trees]()
        self.risks = self._held_risks(self.held_links[None])

    @property
    def rounds(self) -> int:
        return len(self.risks) - 1

    def trees(self, rounds: int) -> Trees:
        return Trees.joined(self.grown).take(slice(rounds * len(self.links)))

    def extend(self, rounds: int) -> None:
        """The held-out rows go through these rounds' trees together, which is far quicker."""
        done, outputs = self.rounds, len(self.links)
        most = (
            _FIRST_LEAVES
            + (done + rounds) / _ROUNDS_PER_LEAF * (len(self.train) / 2e4) ** 0.5 * self.pace
        )
        shape = rounds * outputs, int(min(most, NO_SPLIT)) - 1
        trees = Trees(
            np.zeros(shape, np.uint8),
            np.zeros(shape, np.int32),
            np.full(shape, NO_SPLIT, np.uint8),
            np.zeros((shape[0], shape[1] + 1)),
            np.tile(np.arange(outputs, dtype=np.int32), rounds),
        )
        for first in range(0, shape[0], outputs):
            self._round(trees, first)
        self.grown.append(trees := trees.take(slice(None)))
        steps = trees.each(self.held_bins).reshape(rounds, outputs, -1)
        links = self.held_links + np.cumsum(steps, axis=0)
        self.held_links, self.risks = links[-1], np.append(self.risks, self._held_risks(links))

    def _held_risks(self, links: FloatArray) -> FloatArray:
        """Of links shaped (rounds, outputs, rows)."""
        if not len(self.held):
            return np.zeros(len(links))
        shaped = links.transpose(2, 0, 1).reshape(len(self.held), -1, *self.intercept.shape)
        return self.held.total_loss(slice(None), shaped) * (self.held_weight / len(self.held))

    def _round(self, trees: Trees, first: int) -> None:
        """Fills the rows of ``trees`` from ``first`` on, with a tree for each output."""
        from sklearn.ensemble._hist_gradient_boosting.grower import TreeGrower

        loss, count = self.train.loss, len(self.train)
        terms = self.train.newton_terms(self.links.T.reshape(count, *self.intercept.shape))
        gradients, hessians = (part.reshape(count, -1).T for part in terms)
        ridge = _RIDGE
        if not loss.known_dispersion:
            scale = hessians.mean(axis=1, keepdims=True)
            # Under a bounded gradient far rows have little hessian, and a ridge would hold them.
            ridge = 0.0 if has_bounded_gradient(loss) else 1.0
            gradients, hessians = gradients / scale, hessians / scale
        # The grower works in single precision.
        unit = float(np.abs(gradients).max()) or 1.0
        for output, links in enumerate(self.links):
            grower = TreeGrower(
                self.bins,
                np.divide(gradients[output], unit).astype(np.float32),
                hessians[output].astype(np.float32),
                max_leaf_nodes=trees.values.shape[1],
                min_samples_leaf=self.least_rows,
                n_bins=int(self.bin_counts.max()) + 1,
                n_bins_non_missing=self.bin_counts,
                monotonic_cst=self.signs,
                l2_regularization=ridge,
                min_hessian_to_split=1e-3 if ridge else 1e-9,
                feature_fraction_per_split=_FEATURES_PER_SPLIT,
                rng=self.rng,
                n_threads=min(cores(), count // _ROWS_PER_THREAD)
                if count > _ROWS_PER_THREAD
                else 1,
            )
            grower.grow()
            for leaf, node in enumerate(_written(grower.root, trees, first + output)):
                step = self.rate * min(max(unit * node.value, -self.reach), self.reach)
                trees.values[first + output, leaf] = step
                links[node.sample_indices] += step


def _near(shifts: FloatArray, reach: float) -> FloatArray:
    """Only the differences between classes' links count, so the usual shift is taken out first."""
    return np.clip(
        shifts - (np.median(shifts) if shifts.size > 2 and reach < np.inf else 0), -reach, reach
    )


def _written(root: Any, trees: Trees, row: int) -> list[Any]:
    """Writes a grown tree's splits into a row of ``trees``, and gives its leaves in their order."""
    leaves, splits = [root], []
    for leaf, node in enumerate(leaves):
        while not node.is_leaf:
            splits.append((leaf, node.split_info.feature_idx, node.split_info.bin_idx))
            leaves.append(node.right_child)
            leaves[leaf] = node = node.left_child
    if splits:
        at = row, slice(len(splits))
        trees.parent[at], trees.feature[at], trees.threshold[at] = zip(*splits, strict=True)
    return leaves
