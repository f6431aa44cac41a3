"""Turning a table into finite numbers, the same way when fitting and when predicting."""

from dataclasses import dataclass

import numpy as np

from tikhon.data.cells import Reading, clean, settle
from tikhon.data.layout import UNSEEN, Category, Layout
from tikhon.data.table import Table, label
from tikhon.errors import InputError, suggest
from tikhon.plain import FloatArray, IntArray, Matrix, Plain, is_sparse

MISSING_LEVEL = "(missing)"
MAX_LEVELS = 100_000


@dataclass(frozen=True, eq=False)
class Encoder(Plain):
    """What was learned about each column of the training table.

    ``used`` are the table's columns that ``layout`` begins with. ``readings`` and ``fills`` (the
    training means, which stand in for missing numbers) follow that order. ``ignored`` maps the
    other columns' names to the reason, and ``missing`` counts missing training cells by name.
    """

    width: int
    names: tuple[str, ...] | None
    used: IntArray
    readings: dict[int, Reading]
    fills: FloatArray
    ignored: dict[str, str]
    missing: dict[str, int]
    layout: Layout

    @property
    def kinds(self) -> dict[str, str]:
        """Each training column's name, to "number", "category", "date" or "ignored"."""
        kinds = dict.fromkeys(self.names or Layout(self.width).names, "ignored")
        for j in range(len(self.used)):
            kinds[self.layout.names[j]] = self.readings.get(j, Reading("number")).kind
        return kinds

    def encode(self, table: Table) -> Matrix:
        """New rows as a matrix with this layout. The result may be the caller's own array."""
        table = table.select(self._find(table))
        x = _read(table, self.readings, self.layout.names)
        for j, category in self.layout.categories.items():
            codes, labels = _labelled(table, j)
            known = {level: code for code, level in enumerate(category.levels)}
            x[:, j] = np.array([known.get(text, UNSEEN) for text in labels])[codes]
        gaps = _columns_with_gaps(x, np.ones(len(table)) @ x, self.layout.names)
        return _fill(x, gaps, self.fills, list(self.layout.flags.values()))

    def _find(self, table: Table) -> list[int]:
        """Match columns by name, in any order or letter case; by position if either has none."""
        if table.names is None or self.names is None:
            if table.values.shape[1] != self.width:
                raise InputError(
                    f"X has {table.values.shape[1]} features, but the model is expecting "
                    f"{self.width} features as input."
                )
            return self.used.tolist()
        exact = {name: j for j, name in enumerate(table.names)}
        loose = {n.strip().casefold(): j for n, j in exact.items() if n not in self.names}
        found = []
        for name in self.layout.names[: len(self.used)]:
            position = exact.get(name, loose.get(name.strip().casefold()))
            if position is None:
                others = [other for other in table.names if other not in self.names]
                hint = f" {suggest(name, others)}" if others else ""
                raise InputError(f"The model needs the column {name!r}, which is absent.{hint}")
            found.append(position)
        return found


def learn_encoding(table: Table, weights: FloatArray) -> tuple[Encoder, Matrix]:
    """The encoder of a training table, and that table encoded."""
    width = table.values.shape[1]
    names = table.names or (Layout(width).names if table.texts else None)
    readings = {j: Reading("date") for j in table.dates}
    for j, text in table.texts.items():
        assert names is not None
        cells = _labelled(table, j)[1]
        present = [cell for cell in cells if cell != MISSING_LEVEL]
        readings[j] = Reading("category") if text.declared else settle(names[j], present)
    x = _read(table, readings, names)
    categories, reasons, missing = {}, {}, {}
    for j in (j for j, reading in readings.items() if reading.kind == "category"):
        assert names is not None
        x[:, j], categories[j] = _learn_category(table, j, weights)
        if reason := _unusable(names[j], categories[j], len(table)):
            reasons[j] = reason
        elif MISSING_LEVEL in categories[j].levels:
            missing[j] = int(np.sum(x[:, j] == categories[j].levels.index(MISSING_LEVEL)))

    fills = weights @ x / weights.sum()
    gaps = _columns_with_gaps(x, fills, names)
    for j in gaps:
        known = ~np.isnan(x[:, j])
        if known.any():
            fills[j] = np.average(x[known, j], weights=weights[known])
            missing[j] = int(np.sum(~known))
        else:
            reasons[j] = "it has no values"

    shown = names or (Layout(width).names if gaps else ())
    used = np.setdiff1d(np.arange(width), list(reasons)) if reasons else np.arange(width)
    ignored = {shown[j]: reason for j, reason in sorted(reasons.items())}
    if not len(used):
        causes = "".join(f" {name!r} is ignored: {reason}." for name, reason in ignored.items())
        raise InputError(f"There is no column to predict from.{causes}")
    new = {old: j for j, old in enumerate(used.tolist())} if shown or readings else {}
    flagged = [j for j in gaps if j in new]
    layout = Layout(
        len(used) + len(flagged),
        (*(shown[j] for j in new), *(f"{shown[j]} missing" for j in flagged)) if shown else None,
        {new[j]: categories[j] for j in sorted(categories) if j in new},
        tuple(new[j] for j in sorted(readings) if readings[j].kind == "date" and j in new),
        {len(used) + k: new[j] for k, j in enumerate(flagged)},
    )
    encoder = Encoder(
        width,
        table.names,
        used,
        {new[j]: reading for j, reading in readings.items() if j in new},
        fills[used],
        ignored,
        {shown[j]: count for j, count in sorted(missing.items())},
        layout,
    )
    flagged = list(layout.flags.values())
    return encoder, _fill(x[:, used] if reasons else x, flagged, encoder.fills, flagged)


def _read(table: Table, readings: dict[int, Reading], names: tuple[str, ...] | None) -> Matrix:
    """The table's values with text read as numbers and dates. Categories are left to do."""
    kinds = {j: reading.kind for j, reading in readings.items()}
    if not table.texts and "category" not in kinds.values():
        return table.values
    assert names is not None
    x = table.values.copy(order="K")
    for j, text in table.texts.items():
        if kinds.get(j) != "category":
            numbers = readings.get(j, Reading("number")).numbers(names[j], text.labels)
            x[:, j] = np.append(numbers, np.nan)[np.nan_to_num(x[:, j], nan=-1).astype(np.intp)]
    return x


def _labelled(table: Table, column: int) -> tuple[IntArray, list[str]]:
    """A column as positions among the labels that occur in it, a missing cell being a label."""
    distinct, codes = np.unique(table.values[:, column], return_inverse=True)
    if text := table.texts.get(column):
        cells = [None if np.isnan(code) else clean(text.labels[int(code)]) for code in distinct]
    else:
        cells = [label(number) for number in distinct.tolist()]
    return codes, [MISSING_LEVEL if cell is None else cell for cell in cells]


def _learn_category(table: Table, column: int, weights: FloatArray) -> tuple[IntArray, Category]:
    codes, labels = _labelled(table, column)
    levels, merged = np.unique(np.array(labels, dtype=object), return_inverse=True)
    codes = merged[codes]
    return codes, Category(tuple(levels), np.bincount(codes, weights) / weights.sum())


def _unusable(name: str, category: Category, rows: int) -> str | None:
    count = len(category.levels)
    if count > 10 and count > rows / 2:
        return f"it looks like an identifier, with {count:,} distinct values in {rows:,} rows"
    if count > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {count:,} levels, and the limit is {MAX_LEVELS:,}. "
            "Drop it, or merge its rare levels."
        )
    return None


def _columns_with_gaps(x: Matrix, sums: FloatArray, names: tuple[str, ...] | None) -> list[int]:
    """The columns with missing cells, told from their sums; an infinite cell is an error."""
    suspects: list[int] = np.flatnonzero(~np.isfinite(sums)).tolist()
    if suspects and is_sparse(x):
        raise InputError("A sparse X can't hold NaN or infinity. Fill those cells first.")
    for j in suspects:
        if np.isinf(x[:, j]).any():
            raise InputError(
                f"Column {names[j] if names else j!r} has an infinite value (inf). "
                "Correct it, or make it missing."
            )
    return suspects


def _fill(x: Matrix, gaps: list[int], fills: FloatArray, flagged: list[int]) -> Matrix:
    if not gaps and not flagged:
        return x
    filled = np.concatenate([x, np.isnan(x[:, flagged])], axis=1)
    for j in gaps:
        filled[np.isnan(x[:, j]), j] = fills[j]
    return filled
