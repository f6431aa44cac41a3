"""Turning a table into finite numbers, the same way when fitting and when predicting."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.data.cells import Reading, likeness, names_codes, read_column, settle
from tikhon.data.layout import UNSEEN, Category, Layout
from tikhon.data.table import Table, label, spread
from tikhon.data.targets import check_units
from tikhon.errors import InputError, suggest
from tikhon.numerics.threads import blas_for
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, Plain, is_sparse

MISSING_LEVEL = "(missing)"
MAX_LEVELS = 100_000
# Below this many rows or levels, being all different is no sign of an identifier.
_FEW = 10


class Spellings:
    """Finds a name or level as it is written or, if that leaves no doubt, in another case."""

    def __init__(self, known: Iterable[str]) -> None:
        self.exact = {text: position for position, text in enumerate(known)}

    @cached_property
    def _alike(self) -> dict[str, int | None]:
        alike: dict[str, int | None] = {}
        for text, position in self.exact.items():
            key = likeness(text)
            alike[key] = None if key in alike else position
        return alike

    def find(self, text: str) -> int | None:
        position = self.exact.get(text)
        return self._alike.get(likeness(text)) if position is None else position


@dataclass(frozen=True, eq=False)
class Encoder(Plain):
    """What was learned about each column of the training table.

    ``used`` are the table's columns that ``layout`` begins with. ``readings`` and ``fills`` (the
    training means, which stand in for missing numbers) follow that order. ``ignored`` maps the
    other columns' names to the reason, and ``missing`` counts missing training cells by name.
    ``cautions`` are sentences for the user about how the used columns were read.
    """

    width: int
    names: tuple[str, ...] | None
    used: IntArray
    readings: dict[int, Reading]
    fills: FloatArray
    ignored: dict[str, str]
    missing: dict[str, int]
    layout: Layout
    cautions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # A model file could otherwise claim a width that no memory holds.
        if self.layout.width != len(self.used) + len(self.layout.flags):
            raise ValueError("the layout does not match the columns")

    @property
    def kinds(self) -> dict[str, str]:
        """Each training column's name, to "number", "category", "date" or "ignored"."""
        kinds = dict.fromkeys(self.names or Layout(self.width).names, "ignored")
        for j in range(len(self.used)):
            kinds[self.layout.names[j]] = self.readings.get(j, Reading("number")).kind
        return kinds

    def encode(self, table: Table) -> Matrix:
        """New rows as a matrix with this layout. The result may be the caller's own array."""
        return self.encode_with_gaps(table)[0]

    def encode_with_gaps(self, table: Table) -> tuple[Matrix, dict[int, BoolArray]]:
        """Also, for each column that was complete in training, any cells that had to be filled."""
        table = table.select(self.find(table.names, table.values.shape[1]))
        if table.names is not None:
            self._check_dates(table)
        x = _read(table, self.readings, self.layout.names)
        for j, levels in self._levels.items():
            codes, labels = _labelled(table, j, self.readings[j])
            found = map(levels.find, labels)
            x[:, j] = np.array([UNSEEN if code is None else code for code in found])[codes]
        gaps = columns_with_gaps(x, _column_sums(x, np.ones(len(table))), self.layout.names)
        flagged = list(self.layout.flags.values())
        unknown = {j: np.isnan(x[:, j]) for j in gaps if j not in flagged}
        return _fill(x, gaps, self.fills, flagged), unknown

    def find(self, names: tuple[str, ...] | None, width: int) -> list[int]:
        """Where the used columns are: by name in any order or case, or else by position."""
        if names is None or self.names is None or names == self.names:
            if width != self.width:
                raise InputError(
                    f"X has {width} features, but the model is expecting "
                    f"{self.width} features as input."
                )
            return self.used.tolist()
        given, own, found = Spellings(names), set(self.names), []
        for name in self.layout.names[: len(self.used)]:
            position = given.find(name)
            # A column X must not stand in for an absent x when the model knows both.
            if position is None or (names[position] != name and names[position] in own):
                others = [other for other in names if other not in own]
                hint = f" {suggest(name, others)}" if others else ""
                raise InputError(f"The model needs the column {name!r}, which is absent.{hint}")
            found.append(position)
        return found

    @cached_property
    def _levels(self) -> dict[int, Spellings]:
        return {j: Spellings(category.levels) for j, category in self.layout.categories.items()}

    def _check_dates(self, table: Table) -> None:
        for j in table.dates.symmetric_difference(self.layout.dates).difference(table.texts):
            if not np.isnan(table.values[:, j]).all():
                now = "dates" if j in table.dates else "numbers"
                name = self.layout.names[j]
                raise InputError(
                    f"Column {name!r} holds {now}, but was a {self.kinds[name]} when fitting. "
                    "Convert it."
                )


class Findings:
    """What is learned of the columns, from a table or from tallies of one that it samples."""

    def __init__(self, table: Table) -> None:
        width = table.values.shape[1]
        self.names = names = table.names or (Layout(width).names if table.texts else None)
        readings = {j: Reading("date") for j in table.dates} | {
            # Plain numbers need nothing remembered, and a table can have very many of them.
            j: one
            for j, one in table.readings.items()
            if one.kind != "number" or one.missing or one.style == ","
        }
        for j, text in table.texts.items():
            # All labels count, not only these rows', so that every split reads a column alike.
            if j not in readings:
                name = names[j] if names else ""
                readings[j] = (
                    Reading("category") if text.declared else settle(text.labels, name=name)
                )
        self.table, self.readings, self.reasons = table, readings, _numbered(table)
        self.categories: dict[int, Category] = {}
        self.missing: dict[int, int] = {}
        self.gaps: list[int] = []

    def add_levels(
        self, j: int, column: Table, weights: FloatArray, repeats: IntArray | None = None
    ) -> IntArray:
        """Learn a category from a table of it alone, whose rows may repeat. Gives their codes."""
        assert self.names is not None
        codes, category = _learn_category(column, 0, self.readings[j], weights)
        self.categories[j] = category
        sizes = np.bincount(codes, repeats).astype(np.intp).tolist()
        counts = dict(zip(category.levels, sizes, strict=True))
        absent = counts.pop(MISSING_LEVEL, 0)
        filled = list(counts.values())
        if reason := _too_empty(sum(filled), absent) or _unusable(self.names[j], filled):
            self.reasons[j] = reason
        elif absent:
            self.missing[j] = absent
        return codes

    def add_gaps(self, j: int, count: int, rows: int) -> None:
        self.gaps.append(j)
        if reason := _too_empty(rows - count, count):
            self.reasons[j] = reason
        else:
            self.missing[j] = count

    def encoder(self, fills: FloatArray) -> Encoder:
        width, names, readings, reasons = len(fills), self.names, self.readings, self.reasons
        check_units(fills, lambda j: f"Column {names[j] if names else j!r}")
        shown = names or (Layout(width).names if self.gaps else ())
        used = np.setdiff1d(np.arange(width), list(reasons)) if reasons else np.arange(width)
        ignored = {shown[j]: reason for j, reason in sorted(reasons.items())}
        if not len(used):
            causes = "".join(f" {name!r} is ignored: {reason}." for name, reason in ignored.items())
            raise InputError(f"There is no column to predict from.{causes}")
        new = {old: j for j, old in enumerate(used.tolist())} if shown or readings else {}
        flagged = [j for j in self.gaps if j in new]
        layout = Layout(
            len(used) + len(flagged),
            (*(shown[j] for j in new), *(f"{shown[j]} missing" for j in flagged))
            if shown
            else None,
            {new[j]: self.categories[j] for j in sorted(self.categories) if j in new},
            tuple(new[j] for j in sorted(readings) if readings[j].kind == "date" and j in new),
            {len(used) + k: new[j] for k, j in enumerate(flagged)},
        )
        return Encoder(
            width,
            self.table.names,
            used,
            {new[j]: reading for j, reading in readings.items() if j in new},
            fills[used],
            ignored,
            {shown[j]: count for j, count in sorted(self.missing.items())},
            layout,
        )


def learn_encoding(table: Table, weights: FloatArray) -> tuple[Encoder, Matrix]:
    """The encoder of a training table, and that table encoded."""
    findings = Findings(table)
    x = _read(table, findings.readings, findings.names)
    for j, reading in findings.readings.items():
        if reading.kind == "category":
            x[:, j] = findings.add_levels(j, table.select([j]), weights)
    fills = _column_sums(x, weights) / weights.sum()
    for j in columns_with_gaps(x, fills, findings.names):
        known = ~np.isnan(x[:, j])
        findings.add_gaps(j, int(np.sum(~known)), len(known))
        if known.any():
            fills[j] = np.average(x[known, j], weights=weights[known])
    encoder = findings.encoder(fills)
    flagged = list(encoder.layout.flags.values())
    x = x[:, encoder.used] if encoder.ignored else x
    return encoder, _fill(x, flagged, encoder.fills, flagged)


def _read(table: Table, readings: dict[int, Reading], names: tuple[str, ...] | None) -> Matrix:
    """The table's values with text read as numbers and dates. Categories are left to do."""
    changed = {j for j, one in readings.items() if one.kind == "category" or one.missing}
    if not (changed := changed.union(table.texts)):
        return table.values
    assert names is not None
    x = table.values.copy(order="K")
    for j in changed:
        reading, text = readings.get(j, Reading("number")), table.texts.get(j)
        if text is None:
            x[:, j] = reading.blanked(x[:, j])
        elif reading.kind != "category":
            x[:, j] = spread(read_column(names[j], text.labels, reading), x[:, j])
    return x


def _labelled(table: Table, column: int, reading: Reading) -> tuple[IntArray, list[str]]:
    """A column as positions among the labels that occur in it, a missing cell being a label."""
    distinct, codes = np.unique(table.values[:, column], return_inverse=True)
    if text := table.texts.get(column):
        cells = [None if code != code else text.labels[int(code)] for code in distinct.tolist()]
    else:
        cells = [label(number) for number in distinct.tolist()]
    return codes, [(cell and reading.clean(cell)) or MISSING_LEVEL for cell in cells]


def _learn_category(
    table: Table, column: int, reading: Reading, weights: FloatArray
) -> tuple[IntArray, Category]:
    codes, labels = _labelled(table, column, reading)
    levels, merged = np.unique(np.array(labels, dtype=object), return_inverse=True)
    codes = merged[codes]
    return codes, Category(tuple(levels), np.bincount(codes, weights) / weights.sum())


def _numbered(table: Table) -> dict[int, str]:
    """Columns of serial numbers. Only the name tells those from years, so it must agree."""
    names, reasons = table.names or (), {}
    if len(names) < 2 or len(table) <= _FEW:
        return {}
    for j, name in enumerate(names):
        if names_codes(name) and j not in table.texts and j not in table.dates:
            cells = table.values[:, j]
            if (cells == np.round(cells)).all() and len(np.unique(cells)) == len(cells):
                reasons[j] = "its name and its distinct whole numbers mark it as an identifier"
    return reasons


def _too_empty(filled: int, missing: int) -> str | None:
    """A lone cell, such as a remark beside the table, says nothing about any other row."""
    if filled == 1 and missing > _FEW:
        return "it has a value in only one row"
    return None if filled else "it has no values"


def _unusable(name: str, counts: list[int]) -> str | None:
    """Why a category with so many rows in each level can't be used, if it can't."""
    count, rows, single = len(counts), sum(counts), counts.count(1)
    # A level that occurs once says nothing about any other row.
    if single > max(_FEW, rows / 2):
        return f"it looks like an identifier, with {count:,} distinct values in {rows:,} rows"
    if count > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {count:,} levels, and the limit is {MAX_LEVELS:,}. "
            "Drop it, or merge its rare levels."
        )
    return None


def _column_sums(x: Matrix, weights: FloatArray) -> FloatArray:
    with blas_for(x.size):
        return weights @ x


def columns_with_gaps(x: Matrix, sums: FloatArray, names: tuple[str, ...] | None) -> list[int]:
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
