"""Cross-validation for a loss that compares rows with each other.

References
----------
Verweij and van Houwelingen (1993), Cross-validation in survival analysis, Statistics in
Medicine 12.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tikhon.contracts import Path, Split, Validation
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, Knobs

_LINKS_AT_ONCE = 2**19


def batches(knobs: Knobs, rows: int) -> list[Knobs]:
    """A likelihood needs all rows at once, so it is the candidates that are taken in turn."""
    return np.array_split(knobs, min(len(knobs) * rows // _LINKS_AT_ONCE + 1, len(knobs)))


def added_deviance(sample: Sample, split: Split, links: FloatArray) -> FloatArray:
    """What the held-out rows add to the training rows' deviance, for links (candidates, rows).

    Among themselves, a few held-out rows would have next to no risk sets.
    """
    links, sets = sample.with_offset(links), sample.risk_sets
    train, test = (np.bincount(rows, minlength=len(sample)) * sample.weights for rows in split)
    return 2 * sets.added_losses(train, test, links)


class PartialLikelihoodFolds(Validation):
    """``folds`` makes the path's usual validation, which is here asked to predict every row."""

    def __init__(
        self, path: Path, splits: Sequence[Split], folds: Callable[[Sequence[Split]], Validation]
    ) -> None:
        super().__init__(path, splits)
        every: Any = slice(None)
        self.folds = folds([Split(train, every) for train, _ in splits])

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        return self.folds.predict(split, knobs)[self.splits[split].test]

    def links(self, split: int, knobs: Knobs) -> FloatArray:
        """Shaped (candidates, rows). Each candidate's may be off by a constant."""
        return self.folds.predict(split, knobs).T

    def work(self, knobs: Knobs) -> float:
        return self.folds.work(knobs)

    def split_loss(self, split: int, knobs: Knobs) -> FloatArray:
        links = (self.links(split, some) for some in batches(knobs, len(self.sample)))
        return np.concatenate([added_deviance(self.sample, self.splits[split], k) for k in links])
