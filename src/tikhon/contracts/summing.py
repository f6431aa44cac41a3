"""Fitting from sums over rows, which is all that a table too large for memory leaves."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tikhon.contracts.model import Choice
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix

if TYPE_CHECKING:
    from tikhon.contracts.path import Path


class Summing(ABC):
    """A family with its terms placed. The sums of two sets of rows merge with ``+``."""

    add_up: Callable[[Matrix, FloatArray, FloatArray, IntArray], Any]
    """``add_up(x, y, weights, rows)`` gives the sums of some rows. It is sent to workers."""
    size: int
    """How many numbers such sums hold."""
    plain: bool = False
    """Whether the sums are the ``Moments`` of x and y themselves."""

    @abstractmethod
    def path(self, sums: Any, rows: int) -> "Path":
        """The fits to the rows behind these sums. Its methods that need single rows are void."""

    @abstractmethod
    def loss(self, path: "Path", knobs: Knobs, sums: Any) -> FloatArray:
        """The weighted sum of each candidate's loss on the rows behind other sums."""

    def finished(self, path: "Path", choice: Choice) -> Choice:
        """The choice, with whatever ``Family.choose`` would add to it."""
        return choice
