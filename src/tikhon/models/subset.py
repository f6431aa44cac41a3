"""Least squares on a chosen subset of the columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tikhon.models.linear import LinearModel
from tikhon.plain import BoolArray, Columns


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetModel(LinearModel):
    """``support`` marks the design's chosen columns. ``by_size`` has a row for each candidate."""

    support: BoolArray
    by_size: Columns = field(default_factory=dict)

    def attributes(self) -> dict[str, Any]:
        shown = super().attributes() | {"support": self.support}
        if self.by_size:
            shown["proven"] = self.by_size["proven"]
            shown["subsets"] = dict(
                zip(self.by_size["size"].tolist(), self.by_size["members"], strict=True)
            )
        return shown

    def tables(self) -> dict[str, Columns]:
        tables = {title: _nonzero(table) for title, table in super().tables().items()}
        if not self.by_size:
            return tables
        members = [", ".join(names) for names in self.by_size["members"]]
        return {"Subsets": self.by_size | {"members": members}} | tables

    def notes(self) -> list[str]:
        if not self.by_size or self.by_size["proven"].all():
            return super().notes()
        return [
            f"{np.sum(~self.by_size['proven'])} of the {len(self.by_size['proven'])} sizes are the "
            "best that were found, but are not proven to be the best there are.",
            *super().notes(),
        ]


def _nonzero(table: Columns) -> Columns:
    """The intercept's row, and those of the terms in use."""
    rows = np.append(0, 1 + np.flatnonzero(table["coefficient"][1:]))
    return {
        "term": tuple(table["term"][row] for row in rows),
        "coefficient": table["coefficient"][rows],
    }
