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

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        train, test = self.splits[split]
        path = self.kept.get(split) or self.path.family.path(self.sample.take(train))
        if len(self.kept) * self.sample.x.size < _ROOM:
            self.kept[split] = path
        return path.predict(knobs, self.sample.x[test])
