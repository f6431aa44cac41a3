"""Plain refits, for a path that is costly to set up."""

from collections.abc import Sequence

from tikhon.contracts import Path, Split, Validation
from tikhon.plain import FloatArray, Knobs

# The most values of x that the folds' paths may hold between them.
_ROOM = 4_000_000


class KeptFolds(Validation):
    """Each split's path is kept from one round of the search to the next, while there is room."""

    def __init__(self, path: Path, splits: Sequence[Split]) -> None:
        super().__init__(path, splits)
        self.kept: dict[int, Path] = {}

    def has_room(self) -> bool:
        return len(self.kept) * self.sample.x.size < _ROOM

    def fold(self, split: int) -> Path:
        """The path on one split's training rows."""
        if (path := self.kept.get(split)) is None:
            path = self.new_fold(split)
            if self.has_room():
                self.kept[split] = path
        return path

    def new_fold(self, split: int) -> Path:
        return self.path.family.path(self.sample.take(self.splits[split].train))

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        return self.fold(split).predict(knobs, self.sample.x[self.splits[split].test])
