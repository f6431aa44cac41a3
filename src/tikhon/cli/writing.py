"""CSV that any program reads back, and in which a spreadsheet finds no formula."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tikhon.errors import InputError
from tikhon.plain import Columns

MODEL_FILE = "model.tikhon"

_FORMULA = re.compile(r"\s*(?![+-][0-9.]+\Z)[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
# Semicolons and tabs split cells in some spreadsheets, which could start a formula after one.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def refuse_replacing(outputs: Iterable[Path], *inputs: str | Path) -> None:
    """An input may be known by another path, lie in a folder, or be standard input ("-")."""
    files = [file for name in inputs for file in (Path(name), *Path(name).rglob("*"))]
    read = [file.stat() for file in files if file.is_file()]
    with suppress(OSError):
        read += [os.fstat(sys.stdin.fileno())] if "-" in inputs else []
    for output in filter(Path.is_file, outputs):
        if any(os.path.samestat(output.stat(), one) for one in read):
            raise InputError(f"--out would overwrite {output}, which is being read. Name another.")


def csv_text(columns: Columns, header: bool = True) -> str:
    """Numbers keep all their digits. Text that looks like a formula gets an apostrophe first."""
    lines = [",".join(map(_cell, columns))] if header else []
    lines += map(",".join, zip(*map(_cells, columns.values()), strict=True))
    return "\n".join(lines) + "\n"


def spelled(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def _cells(values: Any) -> Iterable[str]:
    if not isinstance(values, np.ndarray):
        return map(_cell, values)
    cells = values.tolist()
    if values.dtype.kind == "f":
        return map(repr, cells)
    return map({value: _cell(value) for value in set(cells)}.__getitem__, cells)


def _cell(value: Any) -> str:
    text = "" if value is None else spelled(value)
    if not isinstance(value, int | float | np.number) and _FORMULA.match(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
