"""Several grouping columns, and which of them lie within others."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from tikhon.data import targets
from tikhon.data.table import is_frame, unmasked
from tikhon.errors import InputError
from tikhon.plain import IntArray, Rows


@dataclass(frozen=True, eq=False)
class Groupings:
    """``codes`` has a column for each of ``names``.

    ``outermost`` are the columns that lie within no other, from the fewest groups to the most.
    A row that is new in all of those is new in every column.
    """

    names: tuple[str, ...]
    codes: IntArray
    outermost: tuple[int, ...]

    def __getitem__(self, rows: Rows) -> "Groupings":
        return replace(self, codes=self.codes[rows])

    @property
    def coarsest(self) -> IntArray:
        return self.codes[:, self.outermost[0]]

    @property
    def crossed(self) -> list[IntArray]:
        """The codes of the outermost columns, if there are several."""
        return [self.codes[:, k] for k in self.outermost] if len(self.outermost) > 1 else []

    def renumbered(self) -> "Groupings":
        """Without gaps for the groups that have no rows."""
        columns = [np.unique(column, return_inverse=True)[1] for column in self.codes.T]
        return replace(self, codes=np.column_stack(columns))

    @property
    def sentence(self) -> str:
        outer = [repr(self.names[k]) for k in self.outermost]
        if not self.crossed:
            return f"The groups are nested, so each {outer[0]} is held out whole."
        return (
            f"The groups of {' and '.join(outer)} are crossed, so held-out rows are new in each. "
            "A label means one group wherever it appears. If labels only repeat, as class 1 does "
            "in every school, join each to its parent's label."
        )


def read_groups(groups: Any, rows: int, used: Rows) -> tuple[IntArray | None, Groupings | None]:
    """For the ``used`` rows: the groups that no split divides, and all columns if several."""
    if groups is None:
        return None, None
    if not (columns := several_columns(groups)):
        return targets.group_codes(groups, rows)[used], None
    codes = [targets.group_codes(column, rows)[used] for column in columns.values()]
    groupings = Groupings(tuple(columns), np.column_stack(codes), _outermost(codes))
    return groupings.coarsest, groupings


def several_columns(groups: Any) -> dict[str, Any]:
    """The columns of a frame, a dict or a 2-D array, by name. Empty for a lone column."""
    if isinstance(groups, Groupings):
        return dict(zip(groups.names, groups.codes.T, strict=True))
    if isinstance(groups, Mapping):
        return {str(name): column for name, column in groups.items()}
    if is_frame(groups) and len(groups.shape) == 2 and groups.shape[1] > 1:
        names = list(getattr(groups, "column_names", groups.columns))
        if len(set(map(str, names))) < len(names):
            raise InputError("groups has two columns of one name. Drop or rename one.")
        return {str(name): groups[name] for name in names}
    array = unmasked(groups)
    several = array.ndim == 2 and array.shape[1] > 1 and len(array) > 1
    return {f"group{k}": column for k, column in enumerate(array.T)} if several else {}


def _outermost(columns: list[IntArray]) -> tuple[int, ...]:
    counts = [len(np.unique(column)) for column in columns]
    # A column with one group holds all the others, and can't be held out.
    ranked = [k for k in np.argsort(counts, kind="stable").tolist() if counts[k] > 1] or [0]
    inner = {k for j, k in combinations(ranked, 2) if _lies_within(columns[k], columns[j])}
    return tuple(k for k in ranked if k not in inner)


def _lies_within(inner: IntArray, outer: IntArray) -> bool:
    parents = np.zeros(inner.max() + 1, outer.dtype)
    parents[inner] = outer
    return bool((parents[inner] == outer).all())
