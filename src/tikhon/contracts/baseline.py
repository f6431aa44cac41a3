"""What a family gives to a forecast."""

from collections.abc import Callable
from dataclasses import dataclass

from tikhon.contracts.model import Model
from tikhon.plain import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Baseline:
    """A model that ``fit`` makes of the rows before some time, for the rows after it.

    If there is a ``link``, the model leaves out the trend, and a filter follows what it leaves.
    The link is of a fit to all rows, trend included: near it a loss is taken to be quadratic.
    Neither does any work until it is called. One that is ``dear`` is not also tried on logarithms.
    """

    name: str
    fit: Callable[[IntArray], Model]
    link: Callable[[], FloatArray] | None = None
    dear: bool = False
