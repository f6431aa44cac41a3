"""Least squares on a chosen subset of the columns."""

from dataclasses import dataclass
from typing import Any

from tikhon.families.linear.model import LinearModel
from tikhon.plain import BoolArray


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetModel(LinearModel):
    """``support`` marks the design's chosen columns."""

    support: BoolArray

    all_terms_up_to = 1

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"support": self.support}
