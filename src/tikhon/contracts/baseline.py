"""What a family gives to a forecast."""

from collections.abc import Callable
from typing import NamedTuple

from tikhon.contracts.model import Model
from tikhon.plain import FloatArray, IntArray


class Detrended(NamedTuple):
    """A ``model`` that leaves out the trend, and the ``links`` of its training rows with it."""

    model: Model
    links: FloatArray


class Baseline(NamedTuple):
    """``fit`` takes the rows before some time. A filter then follows what its model leaves.

    One that is ``dear`` is not also tried on logarithms.
    """

    name: str
    fit: Callable[[IntArray], Detrended]
    dear: bool = False
