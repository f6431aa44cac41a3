"""Fitting from sums over rows, which is all that a table too large for memory leaves."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from tikhon.contracts.model import Model
from tikhon.contracts.path import BasePath, Selector
from tikhon.contracts.regressors import Totals
from tikhon.data.drawn import Drawn
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix


class SummedPath(BasePath):
    """The fits to the rows behind some sums."""

    @abstractmethod
    def loss_on(self, knobs: Knobs, sums: Any) -> FloatArray:
        """The weighted sum of each candidate's loss on the rows behind other sums."""

    def lifted(self, chosen: Knobs) -> Knobs:
        """The candidate on which intervals rest: the penalties of listed coefficients are gone."""
        return np.zeros_like(chosen)

    def unpenalized(self, knob: Knobs) -> Model:
        """``model`` at a ``lifted`` candidate."""
        return self.model(knob)

    def totals(self, knob: Knobs) -> Totals | None:
        """Those of ``unpenalized``, if the sums are of the regressors that inference takes."""
        return None


class Summing(NamedTuple):
    """A family with its terms placed. The sums of two sets of rows merge with ``+``."""

    add_up: Callable[[Matrix, FloatArray, FloatArray, IntArray], Any]
    """``add_up(x, y, weights, rows)`` gives the sums of some rows. It is sent to workers."""
    size: int
    """How many numbers such sums hold."""
    path: Callable[[Any, int], SummedPath]
    """``path(sums, count)`` gives the fits to the ``count`` rows behind the sums."""


@runtime_checkable
class Summable(Protocol):
    """A family that can be fitted from sums."""

    def summing(self, drawn: Drawn, selector: Selector) -> Summing:
        """Place the terms on rows drawn from a large table."""


@runtime_checkable
class SumsColumns(Protocol):
    """A ``Summable`` family whose sums may be gathered before its terms are placed."""

    def sums_columns(self) -> bool:
        """Whether they are the ``Moments`` of x, with its categories as indicators, and of y."""
