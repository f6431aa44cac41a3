"""A zip archive of one JSON header and numbered arrays, read within the memory of its size."""

import json
import math
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tikhon.errors import InputError, require_memory
from tikhon.io.atomic import replacing

MAX_HEADER_BYTES = 2**25
_HEADER = "tikhon.json"
# Parsed JSON can take this many times the room of its text.
_JSON_GROWTH = 30


def write_archive(path: Path, header: dict[str, Any], arrays: Sequence[Any]) -> None:
    text = json.dumps(header, separators=(",", ":"))
    if len(text) > MAX_HEADER_BYTES:
        raise InputError(
            f"The model's names and levels take {len(text) / 2**20:,.0f} MB, and the limit is "
            f"{MAX_HEADER_BYTES // 2**20} MB. Drop the categories with the most levels."
        )
    with replacing(path) as [scratch], zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


class Archive:
    """Arrays are read on demand, each once. The caller closes ``file``."""

    def __init__(self, file: BinaryIO) -> None:
        self._zip = zipfile.ZipFile(file)
        self._arrays: dict[str, Any] = {}
        self._room = os.fstat(file.fileno()).st_size
        declared = self._zip.getinfo(_HEADER).file_size
        if declared > MAX_HEADER_BYTES:
            raise ValueError("its header is too large")
        floats = (self._room + _JSON_GROWTH * declared) / 8
        require_memory(floats, "The model file", "Open it on a larger machine.")
        self.header = json.loads(self._zip.read(self._admit(_HEADER)))

    def array(self, number: int) -> Any:
        if (name := f"{number}.npy") not in self._arrays:
            info = self._admit(name)
            with self._zip.open(info) as member:
                if np.lib.format.read_magic(member) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(member)
                # NumPy would allocate whatever the array's header claims.
                if math.prod(shape) * max(dtype.itemsize, 1) > info.file_size:
                    raise ValueError(f"{name} is shorter than its shape")
                member.seek(0)
                self._arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
                # The checksum is only compared at a member's end.
                if member.read(1):
                    raise ValueError(f"{name} is longer than its shape")
        return self._arrays[name]

    def _admit(self, name: str) -> zipfile.ZipInfo:
        """A member, if it and those before it take no more memory than the file's size."""
        info = self._zip.getinfo(name)
        if info.compress_type != zipfile.ZIP_STORED:
            raise ValueError("its members are compressed")
        self._room -= info.file_size
        if self._room < 0:
            raise ValueError("its members are too large")
        return info
