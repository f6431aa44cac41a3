"""One sheet of a spreadsheet file."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

from tikhon.data.table import stored_label
from tikhon.errors import InputError, look_up
from tikhon.io.tables.grid import Grid
from tikhon.io.tables.margins import Row
from tikhon.io.tables.source import Block, ReadOptions


class Workbook(Grid):
    unit = "row"

    def __init__(self, path: Path, label: str, options: ReadOptions) -> None:
        super().__init__(label, options)
        self.begin(self._rows(path))

    def parts(self) -> Iterator[Block]:
        yield self.block(self.body, last=True)

    def _rows(self, path: Path) -> list[Row]:
        from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported
        from python_calamine import SheetVisibleEnum as Visibility

        try:
            with path.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            visible = [
                one.name for one in book.sheets_metadata if one.visible == Visibility.Visible
            ]
            names = visible or book.sheet_names
            if (chosen := self.options.sheet) is not None:
                names = [look_up("sheet", chosen, {name: name for name in book.sheet_names})]
            sheets = []
            for name in names:
                sheets.append(sheet := book.get_sheet_by_name(name, load_merged_cells=False))
                # Cover sheets and notes are no tables.
                if sheet.height > 2 and sheet.width > 1:
                    break
            else:
                sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
            merged = []
            with suppress(MergedCellsNotSupported):
                with_merges = book.get_sheet_by_name(sheet.name, load_merged_cells=True)
                merged = with_merges.merged_cell_ranges
        except CalamineError as error:
            raise InputError(
                f"{self.label} can't be read as a spreadsheet ({error}). If it is a zip archive, "
                "unpack it; if it has a password, save it without one."
            ) from error
        if chosen is None and len(book.sheet_names) > 1:
            self.note(f"Read the sheet {sheet.name!r}. --sheet chooses another.")
        top, left = sheet.start or (0, 0)
        stored = sheet.to_python()
        spans = {j for row in stored for j, cell in enumerate(row) if isinstance(cell, timedelta)}
        self.durations = frozenset(spans)
        rows = [
            Row(k, [_text(cell, j in spans) for j, cell in enumerate(row)])
            for k, row in enumerate(stored, top + 1)
        ]
        for (first, column), (last, other) in merged:
            # A cell merged downwards is stored once, but belongs to each of its rows.
            if column == other and first >= top and 0 <= column - left < sheet.width:
                for row in rows[first - top + 1 : last - top + 1]:
                    row.cells[column - left] = rows[first - top].cells[column - left]
        return rows


def _text(cell: Any, among_durations: bool) -> str:
    if among_durations and isinstance(cell, time):
        # A sheet takes a typed duration of less than a day for a time of day.
        cell = datetime.combine(datetime.min, cell) - datetime.min
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    return stored_label(cell) or ""
