"""Rows drawn from a table, with what is known of the whole of it."""

from dataclasses import dataclass, replace

import numpy as np

from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray, Matrix


@dataclass(frozen=True, eq=False)
class Drawn:
    """A ``sample`` of a table of ``count`` observations.

    Unless the sample is the whole table, ``ends`` has the table's lowest and then its highest
    value of each encoded column and target.
    """

    sample: Sample
    count: int
    ends: FloatArray | None = None

    @classmethod
    def whole(cls, sample: Sample) -> "Drawn":
        return cls(sample, sample.count)

    def take(self, rows: IntArray, count: int) -> "Drawn":
        return replace(self, sample=self.sample.take(rows), count=count)

    def points(self) -> tuple[Matrix, FloatArray]:
        """Where the table's x lies, and with what weight: the ends count, but weigh nothing."""
        x, weights = self.sample.x, self.sample.weights
        if self.ends is None:
            return x, weights
        return np.vstack([x, self.ends[:, : x.shape[1]]]), np.append(weights, [0, 0])

    def lowest_targets(self) -> FloatArray:
        if self.ends is None:
            return self.sample.y.reshape(len(self.sample), -1).min(axis=0)
        return self.ends[0, self.sample.layout.width :]
