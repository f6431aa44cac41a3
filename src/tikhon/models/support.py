"""Where the training rows lie, to tell which new rows are extrapolations."""

from dataclasses import dataclass

import numpy as np

from tikhon.data.sample import Sample
from tikhon.plain import BoolArray, FloatArray, Matrix, Plain, is_sparse


@dataclass(frozen=True, eq=False)
class Support(Plain):
    """``lowest`` and ``highest`` are the range of each encoded column."""

    lowest: FloatArray
    highest: FloatArray

    def outside(self, x: Matrix) -> BoolArray:
        return np.any((x < self.lowest) | (x > self.highest), axis=1)


def learn_support(sample: Sample) -> Support:
    ends = sample.x.min(axis=0), sample.x.max(axis=0)
    return Support(*(end.toarray().ravel() if is_sparse(end) else end for end in ends))
