"""Fitting from sums over rows, which is all that a table too large for memory leaves."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from tikhon.contracts.path import Path, Selector
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix


@runtime_checkable
class Summable(Protocol):
    """A family that can be fitted from sums."""

    def summing(self, sample: Sample, selector: Selector) -> "Summing":
        """Place the terms on rows drawn from a large table."""


class Summing(ABC):
    """A family with its terms placed. The sums of two sets of rows merge with ``+``."""

    add_up: Callable[[Matrix, FloatArray, FloatArray, IntArray], Any]
    """``add_up(x, y, weights, rows)`` gives the sums of some rows. It is sent to workers."""
    size: int
    """How many numbers such sums hold."""
    plain: bool = False
    """Whether the sums are the ``Moments`` of x and y themselves."""

    @abstractmethod
    def path(self, sums: Any, rows: int) -> Path:
        """The fits to the rows behind these sums. Its methods that need single rows are void."""

    @abstractmethod
    def loss(self, path: Path, knobs: Knobs, sums: Any) -> FloatArray:
        """The weighted sum of each candidate's loss on the rows behind other sums."""
