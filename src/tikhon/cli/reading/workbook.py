"""One sheet of a spreadsheet file."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from tikhon.cli.reading.grid import Grid
from tikhon.cli.reading.header import Row
from tikhon.cli.reading.source import Block, Readings, ReadOptions
from tikhon.data.table import label as as_text
from tikhon.errors import InputError, look_up


class Workbook(Grid):
    unit = "row"

    def __init__(self, path: Path, label: str, options: ReadOptions) -> None:
        super().__init__(label, options)
        cells = self._cells(path)
        self.begin([Row(k, list(map(_text, row))) for k, row in enumerate(cells, 1)], whole=True)

    def blocks(self, readings: Readings) -> Iterator[Block]:
        yield self.block(self.body, readings, last=True)

    def _cells(self, path: Path) -> list[list[Any]]:
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            with path.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            names = book.sheet_names
            if (chosen := self.options.sheet) is not None:
                names = [look_up("sheet", chosen, {name: name for name in names})]
            for name in names:
                if (sheet := book.get_sheet_by_name(name)).height:
                    if len(names) > 1:
                        self.note(f"Read the sheet {name!r}. --sheet chooses another.")
                    return sheet.to_python(skip_empty_area=False)
        except CalamineError as error:
            raise InputError(
                f"{self.label} can't be read as a spreadsheet ({error}). If it is a zip archive, "
                "unpack it; if it has a password, save it without one."
            ) from error
        return []


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    text = as_text(cell) or ""
    # A stored number is exact, so 1.234 is written in a way that no decimal mark makes 1234.
    return (
        f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text
    )
