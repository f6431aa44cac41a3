"""What a family tells ``inference/``, for coefficients to get intervals and terms to get tests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tikhon.plain import FloatArray, IntArray, Matrix, Plain


class Entry(NamedTuple):
    """A slope or a category, from the encoded ``column``.

    ``places`` are rows of the restated weights: the slope's, or each level's (-1 if it has none).
    """

    name: str
    column: int
    places: list[int]


class Regressors(Plain, ABC):
    """The columns in which a link is linear. The first is the intercept's."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def matrix(self, x: Matrix) -> FloatArray:
        """A new, dense array."""

    @abstractmethod
    def restate(self, coef: FloatArray) -> FloatArray:
        """From coefficients along the first axis, the intercept and the entries' weights."""

    @abstractmethod
    def entries(self) -> list[Entry]: ...

    @property
    def curved(self) -> list[int]:
        """The encoded columns on which penalized curves depend."""
        return []

    def unit_weights(self) -> FloatArray:
        """Each restated weight in terms of the coefficients."""
        return with_no_place(self.restate(np.eye(self.width)))


def with_no_place(weights: FloatArray) -> FloatArray:
    """With a last row of zeros, for the place -1."""
    return np.vstack([weights, np.zeros(weights.shape[1])])


class Listing(NamedTuple):
    """A model's own intercept and ``weights``, with a column for each output.

    The ``unbounded`` rows have no finite estimate.
    """

    entries: list[Entry]
    weights: FloatArray
    unbounded: tuple[int, ...] = ()


class RandomEffect(NamedTuple):
    """An intercept for each of the rows' ``codes``, under a ridge ``penalty``.

    The codes are a category's, from the encoded ``column``, or else the groups'.
    """

    codes: IntArray
    penalty: float
    column: int | None = None


class Totals(NamedTuple):
    """A fit without a penalty to all rows of a stream, with a column of ``coef`` for each target.

    Under the working weights, the regressors after the first have this ``mean`` and these centred
    ``cross`` products. Those and the ``weight`` are for each unit of the rows' own weight.
    """

    coef: FloatArray
    dispersions: FloatArray
    weight: float
    mean: FloatArray
    cross: FloatArray


class Unshrunk(NamedTuple):
    """A fit in which no listed coefficient is penalized, to be sought from the links ``start``.

    ``penalty`` is a ridge on each of the regressors, beside the deviance at weights of mean 1.
    ``curves`` gives the regressors of each smooth term, from the smoothest on. The problem is
    ``solved`` if ``start`` is its answer, and ``unpenalized`` if the chosen model is that too.
    ``undersmoothing`` is a lighter penalty, for contrasts along the curves. A stream that
    was summed in these regressors has ``totals``.
    """

    regressors: Regressors
    start: Callable[[Matrix], FloatArray]
    penalty: FloatArray
    curves: Mapping[str, IntArray] = {}
    random: RandomEffect | None = None
    intercept: bool = True
    solved: bool = False
    unpenalized: bool = False
    undersmoothing: FloatArray | None = None
    totals: Totals | None = None
