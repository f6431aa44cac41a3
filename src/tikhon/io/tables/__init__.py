"""Users' files, as tables: whole, or a chunk at a time."""

import gzip
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tikhon.errors import InputError, suggest
from tikhon.io.tables.delimited import Delimited
from tikhon.io.tables.parquet import Parquet
from tikhon.io.tables.source import ReadOptions, Source
from tikhon.io.tables.workbook import Workbook

__all__ = ["ReadOptions", "Source", "open_source"]

_GZIP, _PARQUET, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@contextmanager
def open_source(name: str, options: ReadOptions) -> Iterator[Source]:
    """A file, whose content tells its format; a folder of Parquet files; or "-" for stdin."""
    label = "standard input" if name == "-" else name
    with TemporaryDirectory(prefix="tikhon-") as scratch:
        path = _rereadable(name, Path(scratch))
        try:
            yield _source(path, label, options)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{label} is a damaged or cut-off gzip file ({error}).") from error


def _source(path: Path, label: str, options: ReadOptions) -> Source:
    if path.is_dir():
        return Parquet(path, label, options)
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == _PARQUET:
        return Parquet(path, label, options)
    if magic in (_ZIP, _OLD_EXCEL):
        return Workbook(path, label, options)
    return Delimited(path, label, options, compressed=magic.startswith(_GZIP))


def _rereadable(name: str, scratch: Path) -> Path:
    """Where the input is. A pipe gives its bytes only once, so they are copied to a file."""
    path = Path(name)
    if name != "-" and (path.is_file() or path.is_dir()):
        return path
    if name != "-" and not path.exists():
        if "://" in name:
            raise InputError(f"{name} is an address, and only files are read. Download it first.")
        beside = sorted(os.listdir(path.parent)) if path.parent.is_dir() else []
        raise InputError(f"There is no file {name}. {suggest(path.name, beside) if beside else ''}")
    with ExitStack() as files:
        pipe = sys.stdin.buffer if name == "-" else files.enter_context(path.open("rb"))
        shutil.copyfileobj(pipe, files.enter_context((scratch / "input").open("wb")))
    return scratch / "input"
