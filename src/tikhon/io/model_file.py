"""The model file: a zip archive of JSON and ``.npy`` arrays. Loading it runs no code."""

import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tikhon.errors import InputError, require_memory
from tikhon.plain import Plain

FORMAT = 1
MAX_HEADER_BYTES = 2**25
_HEADER = "tikhon.json"
# The only parts of the package in which a file may name a class.
_PACKAGES = (
    "auto",
    "bases",
    "contracts",
    "data",
    "families",
    "fitting",
    "kernels",
    "losses",
    "inference",
    "io",
    "penalties",
    "risk",
    "storage",
)


@dataclass(frozen=True)
class Unsaved(Plain):
    """Stands for an argument that was only needed for fitting, such as a foreign splitter."""

    description: str

    def split(self, *_: Any) -> None:
        raise InputError(f"The model file did not keep {self.description}. Set it again to refit.")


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


def write(path: str | os.PathLike[str], sections: Mapping[str, Any]) -> None:
    writer = _Writer()
    encoded = {name: writer.encode(part) for name, part in sections.items()}
    header = json.dumps({"format": FORMAT} | encoded, separators=(",", ":"))
    if len(header) > MAX_HEADER_BYTES:
        raise InputError(
            f"The model's names and levels take {len(header) / 2**20:,.0f} MB, and the limit is "
            f"{MAX_HEADER_BYTES // 2**20} MB. Drop the categories with the most levels."
        )
    with replacing(Path(path)) as [scratch], zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for number, array in writer.arrays.values():
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read(
    path: str | os.PathLike[str], sections: Mapping[str, Any], parts: Sequence[Any] = ()
) -> list[Any]:
    """The named sections, each of the given type. Only their classes are imported."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = _header(archive, os.fstat(file.fileno()).st_size)
                if header["format"] > FORMAT:
                    raise InputError(f"{path} was saved by a newer tikhon. Upgrade to open it.")
                reader = _Reader(archive, parts)
                found = [reader.decode(header.get(name)) for name in sections]
            if not all(map(isinstance, found, sections.values())):
                raise ValueError("it holds no model")
            return found
        except InputError:
            raise
        except Exception as error:
            # Damage can surface as nearly any error, in zipfile, NumPy or a model's own checks.
            cause = str(error)[:200] or type(error).__name__
            raise InputError(
                f"{path} is not a tikhon model file, or is damaged ({cause}). "
                "Copy it again, or fit the model again."
            ) from error


def _header(archive: zipfile.ZipFile, size: int) -> Any:
    """The JSON, once it is certain that the members take no more memory than the file's size."""
    members = archive.infolist()
    declared = archive.getinfo(_HEADER).file_size
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("its members are compressed")
    if sum(member.file_size for member in members) > size or declared > MAX_HEADER_BYTES:
        raise ValueError("its members are too large")
    # Parsed JSON can take some thirty times the room of its text.
    require_memory((size + 30 * declared) / 8, "The model file", "Open it on a larger machine.")
    return json.loads(archive.read(_HEADER))


class _Writer:
    """Turns values into JSON, with their arrays set aside. An array used twice is kept once."""

    def __init__(self) -> None:
        self.arrays: dict[int, tuple[int, Any]] = {}
        self.parts: dict[str, Any] = {}

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype == object:
                return {"objects": self.encode(value.tolist())}
            number, _ = self.arrays.setdefault(id(value), (len(self.arrays), value))
            return {"scalar" if isinstance(value, np.generic) else "array": number}
        if isinstance(value, list | tuple | range | set | frozenset):
            return {"list" if isinstance(value, list) else "tuple": list(map(self.encode, value))}
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if hasattr(value, "__name__"):
            return {"part": self._named(value)}
        if hasattr(value, "__array__"):
            return self.encode(np.asarray(value))
        kind = type(value)
        state = {name: self.encode(getattr(value, name)) for name in _state_names(value)}
        package, _, module = kind.__module__.partition(".")
        if isinstance(value, Plain) and package == "tikhon":
            return {"class": f"{module}.{kind.__name__}", "fields": state}
        return {"part": self._named(kind), "fields": state}

    def _named(self, part: Any) -> str:
        if self.parts.setdefault(part.__name__, part) != part:
            raise InputError(
                f"The model uses two things called {part.__name__}, and its file can only name "
                "them. Give each a name of its own."
            )
        return part.__name__


def _state_names(value: Any) -> list[str]:
    kind: Any = type(value)
    if is_dataclass(value):
        return [field.name for field in fields(value) if field.init]
    if kind.__new__ is not object.__new__ or not hasattr(value, "__dict__"):
        raise InputError(
            f"The model holds a {kind.__name__}, which a model file can't keep. Use numbers, "
            "text, arrays, named functions, and classes that hold those."
        )
    return [n for n in vars(value) if not isinstance(getattr(kind, n, None), cached_property)]


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, parts: Sequence[Any]) -> None:
        self.archive = archive
        kinds = [part if hasattr(part, "__name__") else type(part) for part in parts]
        self.parts = {kind.__name__: kind for kind in kinds}
        self.arrays: dict[str, Any] = {}

    def decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"array": number}:
                loaded = self._array(f"{number}.npy")
                return loaded.view(np.recarray) if loaded.dtype.names else loaded
            case {"scalar": number}:
                return self._array(f"{number}.npy")[()]
            case {"objects": items}:
                return np.array(_flat(self.decode(items)), dtype=object)
            case {"list": items}:
                return list(map(self.decode, items))
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"dict": pairs}:
                return {self.decode(key): self.decode(value) for key, value in pairs}
            case {"class": name, "fields": state}:
                return _own_class(name)(**{key: self.decode(item) for key, item in state.items()})
            case {"part": name} if name not in self.parts:
                raise InputError(
                    f"The model uses your own {name}, and loading never imports code. "
                    f"Supply it in Python: tk.load(path, parts=[{name}])."
                )
            case {"part": name, "fields": state}:
                return _rebuilt(self.parts[name], {k: self.decode(v) for k, v in state.items()})
            case {"part": name}:
                return self.parts[name]
        raise ValueError("it has an entry of no known kind")

    def _array(self, name: str) -> Any:
        if name not in self.arrays:
            with self.archive.open(name) as member:
                short = np.lib.format.read_magic(member) == (1, 0)
                describe = (
                    np.lib.format.read_array_header_1_0
                    if short
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = describe(member)
                # NumPy would allocate whatever the array's header claims.
                if math.prod(shape) * max(dtype.itemsize, 1) > self.archive.getinfo(name).file_size:
                    raise ValueError(f"{name} is shorter than its shape")
                member.seek(0)
                self.arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
        return self.arrays[name]


def _flat(items: Any) -> Any:
    """Arrays inside an array of objects would each be copied, and as Python objects."""
    if isinstance(items, np.ndarray):
        raise ValueError("it has an array inside an array")
    return list(map(_flat, items)) if isinstance(items, list | tuple) else items


def _rebuilt(kind: Any, state: dict[str, Any]) -> Any:
    """An object of a user's class. Only a dataclass is sure to take its attributes as arguments."""
    if isinstance(kind, type) and is_dataclass(kind):
        try:
            return kind(**state)
        except TypeError as error:
            raise InputError(f"{kind.__name__} has changed since saving: {error}.") from error
    rebuilt = object.__new__(kind)
    vars(rebuilt).update(state)
    return rebuilt


def _own_class(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    if module.split(".")[0] in _PACKAGES:
        kind = getattr(import_module(f"tikhon.{module}"), attribute)
        if is_dataclass(kind) and isinstance(kind, type) and issubclass(kind, Plain):
            return kind
    raise TypeError(f"{name} is not a part of a model")
