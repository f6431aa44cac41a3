"""What ``coefficients()`` and ``contrast()`` return, and how it is shown."""

from dataclasses import dataclass, field

import numpy as np

from tikhon.plain import Columns, FloatArray
from tikhon.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Coefficients(Summary):
    """Estimates with their intervals. ``errors`` is "model" or "robust", or None if there are none.

    ``references`` has each category's reference level. ``tests`` are of whole terms, under the
    default errors. ``ratio`` is what the exponential of an estimate is called, if anything.
    ``own`` are the values that the model predicts with.
    """

    errors: str | None = None
    references: dict[str, str] = field(default_factory=dict)
    tests: Columns = field(default_factory=dict)
    ratio: str | None = None
    own: FloatArray = field(default_factory=lambda: np.zeros(0))

    lifted = (
        "Intervals and ratios are for the unshrunk estimates, from a fit with these terms' "
        "penalties lifted."
    )

    @property
    def columns(self) -> Columns:
        return next(iter(self.tables.values()))

    def __repr__(self) -> str:
        hidden = {"column", "level", *(("lower", "upper") if self.ratio else ())}
        headings = {"ratio": self.ratio, "ratio_lower": "lower", "ratio_upper": "upper"}
        shown = {
            headings.get(key) or key: values
            for key, values in self.columns.items()
            if key not in hidden and (self.errors or key not in _NEED_ERRORS)
        }
        return repr(Summary(self.title, self.facts, {next(iter(self.tables)): shown}, self.notes))


_NEED_ERRORS = {"se", "lower", "upper", "p_value", "ratio_lower", "ratio_upper"}
