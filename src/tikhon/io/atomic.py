"""Replacing files, so that a failure leaves the earlier ones whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tikhon.errors import InputError


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Scratch files that take the places of ``paths`` only once all of them are complete."""
    scratches = [_scratch_for(path) for path in paths]
    moves = [(one, path) for one, path in zip(scratches, paths, strict=True) if one != path]
    try:
        yield scratches
        for scratch, path in moves:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if path.exists():
                scratch.chmod(path.stat().st_mode)
        for scratch, path in moves:
            scratch.replace(path.resolve())
    finally:
        for scratch, _ in moves:
            scratch.unlink(missing_ok=True)


def _scratch_for(path: Path) -> Path:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():
        # A device or pipe is written to, never replaced.
        return path
    if not path.parent.is_dir():
        raise InputError(f"{path} can't be written: there is no folder {path.parent}. Create it.")
    return path.resolve().with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.partial")
