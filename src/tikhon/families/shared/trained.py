"""What networks and projection pursuit share: fits with many minima, found by training.

One run of training passes through all candidates that differ only in their last knob.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import cast

import numpy as np

from tikhon.contracts import Family, Path, Split, Validation
from tikhon.data.sample import Sample
from tikhon.errors import require_memory
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.families.shared.training_rows import Arranged, arrange
from tikhon.numerics.threads import map_threads
from tikhon.plain import FloatArray, Knobs

WORTHWHILE = 0.005
"""An automatic search does not follow a gain below this share of the risk."""
# From this many rows, a fifth of them tells the candidates apart.
_HOLD_OUT_ROWS = 10_000


class TrainedPath(Path):
    def __init__(self, family: Family, sample: Sample) -> None:
        super().__init__(family, sample)
        self.default_risk = 5 if len(sample) < _HOLD_OUT_ROWS else 0.2
        self.width = len(sample.layout.sources)
        self._arranged: Arranged | None = None
        self._train: dict[tuple[float, ...], FloatArray] = {}

    @abstractmethod
    def memory(self, ends: Knobs) -> float:
        """The float64 values that the runs up to these candidates hold."""

    @abstractmethod
    def work(self, ends: Knobs) -> float:
        """Roughly the operations of those runs that other threads could share."""

    @property
    def arranged(self) -> Arranged:
        # Python 3.11's cached_property would let only one thread in at a time.
        if self._arranged is None:
            sample, classes = self.sample, self.sample.loss.classes
            y = sample.y[:, None] == np.arange(classes) if classes > 2 else sample.y[:, None]
            x = sample.layout.expand(sample.x)
            self._arranged = arrange(x, y * 1.0, sample.weights, classes > 0)
        return self._arranged

    def train(self, knobs: Knobs) -> FloatArray:
        for position, key in enumerate(knobs.tolist()):
            if key not in self._train:
                self.seen_losses(knobs[[position]], [])
        return np.array([self._train[key] for key in knobs.tolist()])

    def seen_losses(self, knob: Knobs, splits: Sequence[Split]) -> list[float]:
        """The losses of one candidate's fit to all rows, in the rows that each split holds out."""
        sample, links = self.sample, self.predict(knob, self.sample.x)
        self._train[knob.item()] = sample.total_loss(slice(None), links)[0] / len(sample)
        return [sample.total_loss(test, links[test])[0] for _, test in splits]

    def validation(self, splits: Sequence[Split]) -> Validation:
        return TrainedValidation(self, splits)


class TrainedValidation(KeptFolds):
    """Keeps each split's own runs, which see its training rows only, and advances them together."""

    path: TrainedPath

    def has_room(self) -> bool:
        """``losses`` refuses a search that would not fit."""
        return True

    def losses(self, knobs: Knobs) -> FloatArray:
        path, runs, count = self.path, runs_of(knobs), len(self.splits)
        ends, cells = knobs[[run[-1] for run in runs]], len(self.sample) * (path.width + 3)
        require_memory(
            (count + 1) * (2 * cells + path.memory(ends)),
            f"Training the {path.family.name} model on each split",
            "Use smaller candidates or fewer columns, or one split: risk=0.2.",
        )
        paths = cast(list[TrainedPath], [path, *map(self.fold, range(count))])
        map_threads(lambda each: each.arranged, paths, 50 * cells * count)
        losses, seen = np.empty((2, count, len(knobs)))

        def advance(job: tuple[int, list[int]]) -> None:
            split, run = job
            if split < count:
                losses[split, run] = self.split_loss(split, knobs[run])
            else:
                for position in run:
                    seen[:, position] = path.seen_losses(knobs[[position]], self.splits)

        # The largest go first, so that the threads end together.
        jobs = [(split, run) for run in runs[::-1] for split in range(count, -1, -1)]
        map_threads(advance, jobs, count * path.work(ends))
        # The fit to all rows is the one that is kept. If it does worse on rows that it saw than the
        # folds do on unseen ones, it is in a poorer minimum, and their risk is not its own.
        return np.where(seen.sum(axis=0) > losses.sum(axis=0), seen, losses)


def runs_of(knobs: Knobs) -> list[list[int]]:
    """The positions of each run's candidates."""
    runs: dict[tuple[float, ...], list[int]] = {}
    for position, knob in enumerate(knobs.tolist()):
        runs.setdefault(knob[:-1], []).append(position)
    return list(runs.values())


def improvement(risk: FloatArray, last: int) -> float:
    """What the last few candidates gained on those before, beyond what is worth following."""
    return float((1 - WORTHWHILE) * risk[:-last].min(initial=np.inf) - risk[-last:].min())
