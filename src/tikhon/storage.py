"""The model file: a zip archive of JSON and ``.npy`` arrays. Loading it runs no code."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tikhon.errors import InputError
from tikhon.plain import Plain

FORMAT = 1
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
    "models",
    "penalties",
    "risk",
)


@dataclass(frozen=True)
class Unsaved(Plain):
    """Stands for an argument that was only needed for fitting, such as a foreign splitter."""

    description: str

    def split(self, *_: Any) -> None:
        raise InputError(f"The model file did not keep {self.description}. Set it again to refit.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of ``path`` only once it is complete."""
    scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], sections: Mapping[str, Any]) -> None:
    arrays: list[Any] = []
    header = {"format": FORMAT} | {name: _encode(part, arrays) for name, part in sections.items()}
    with replacing(Path(path)) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(
    path: str | os.PathLike[str], sections: Sequence[str], parts: Sequence[Any] = ()
) -> list[Any]:
    """The named sections (None for an absent one). Only their classes are imported."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["format"] > FORMAT:
                raise InputError(f"{path} was saved by a newer tikhon. Upgrade to open it.")

            def array(number: int) -> Any:
                with archive.open(f"{number}.npy") as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            supplied = {part.__name__: part for part in parts}
            return [_decode(header.get(name), array, supplied) for name in sections]
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        ImportError,
    ) as error:
        raise InputError(f"{path} is not a tikhon model file, or is damaged ({error}).") from error


def _encode(value: Any, arrays: list[Any]) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype == object:
            return {"objects": _encode(value.tolist(), arrays)}
        arrays.append(np.asarray(value))
        return {"scalar" if isinstance(value, np.generic) else "array": len(arrays) - 1}
    if isinstance(value, list | tuple | range):
        return {"list" if isinstance(value, list) else "tuple": [_encode(v, arrays) for v in value]}
    if isinstance(value, dict):
        return {"dict": [[_encode(k, arrays), _encode(v, arrays)] for k, v in value.items()]}
    if hasattr(value, "__name__"):
        return {"part": value.__name__}
    kind = type(value)
    names = [field.name for field in fields(value)] if is_dataclass(value) else vars(value)
    state = {name: _encode(getattr(value, name), arrays) for name in names}
    if isinstance(value, Plain) and kind.__module__.startswith("tikhon."):
        return {
            "class": f"{kind.__module__.removeprefix('tikhon.')}.{kind.__name__}",
            "fields": state,
        }
    return {"part": kind.__name__, "fields": state}


def _decode(node: Any, array: Callable[[int], Any], parts: Mapping[str, Any]) -> Any:
    def decode(node: Any) -> Any:
        match node:
            case {"array": number}:
                loaded = array(number)
                return loaded.view(np.recarray) if loaded.dtype.names else loaded
            case {"scalar": number}:
                return array(number)[()]
            case {"objects": items}:
                return np.array(decode(items), dtype=object)
            case {"list": items}:
                return [decode(item) for item in items]
            case {"tuple": items}:
                return tuple(decode(item) for item in items)
            case {"dict": pairs}:
                return {decode(key): decode(value) for key, value in pairs}
            case {"class": name, "fields": state}:
                return _own_class(name)(**{key: decode(value) for key, value in state.items()})
            case {"part": name} if name not in parts:
                raise InputError(
                    f"The model uses your own {name}, and loading never imports code. "
                    f"Supply it: tk.load(path, parts=[{name}])."
                )
            case {"part": name, "fields": state}:
                return parts[name](**{key: decode(value) for key, value in state.items()})
            case {"part": name}:
                return parts[name]
        return node

    return decode(node)


def _own_class(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    if module.split(".")[0] in (*_PACKAGES, "storage"):
        kind = getattr(import_module(f"tikhon.{module}"), attribute)
        if is_dataclass(kind) and isinstance(kind, type) and issubclass(kind, Plain):
            return kind
    raise TypeError(f"{name} is not a part of a model")
