"""Values to JSON and back. Arrays are set aside, and a user's own code is only named."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.errors import InputError
from tikhon.io.tags import tag_of
from tikhon.plain import Plain


@dataclass(frozen=True)
class Unsaved(Plain):
    """Stands for a ``risk`` that only fitting needs, such as a foreign splitter.

    ``part`` names a function, which takes this one's place if it is supplied on loading.
    """

    description: str
    part: str | None = None

    def split(self, *_: Any) -> None:
        how = f", or load with parts=[{self.part}]" if self.part else ""
        raise InputError(
            f"The model file did not keep {self.description}. Set it again to refit{how}."
        )


class Writer:
    """An array that is used twice is kept once."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._parts: dict[str, Any] = {}

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype == object:
                return {"objects": self.encode(value.tolist())}
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.arrays)
                self.arrays.append(value)
            return {
                "scalar" if isinstance(value, np.generic) else "array": self._numbers[id(value)]
            }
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
        if tag := tag_of(kind):
            return {"class": tag, "fields": state}
        return {"part": self._named(kind), "fields": state}

    def _named(self, part: Any) -> str:
        if self._parts.setdefault(part.__name__, part) != part:
            raise InputError(
                f"The model uses two things called {part.__name__}, and its file can only name "
                "them. Give each a name of its own."
            )
        return part.__name__


def _declares_fields(kind: Any) -> bool:
    """A plain subclass of a dataclass passes for one, but can hold more than those fields."""
    return "__dataclass_fields__" in vars(kind)


def _state_names(value: Any) -> list[str]:
    kind: Any = type(value)
    if _declares_fields(kind):
        return [field.name for field in fields(value) if field.init]
    slotted = getattr(kind, "__slots__", ())
    if kind.__new__ is not object.__new__ or slotted or not hasattr(value, "__dict__"):
        raise InputError(
            f"The model holds a {kind.__name__}, which a model file can't keep. Use numbers, "
            "text, arrays, named functions, and classes without __slots__ that hold those."
        )
    return [n for n in vars(value) if not isinstance(getattr(kind, n, None), cached_property)]


class Reader:
    """``array`` fetches an array by number, and ``build`` makes an object of a tag and fields."""

    def __init__(
        self,
        array: Callable[[int], Any],
        build: Callable[[str, dict[str, Any]], Any],
        parts: Sequence[Any],
    ) -> None:
        self.array, self.build = array, build
        kinds = [part if hasattr(part, "__name__") else type(part) for part in parts]
        self.parts = {kind.__name__: kind for kind in kinds}

    def decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"array": number}:
                loaded = self.array(number)
                return loaded.view(np.recarray) if loaded.dtype.names else loaded
            case {"scalar": number}:
                return self.array(number)[()]
            case {"objects": items}:
                return np.array(_flat(self.decode(items)), dtype=object)
            case {"list": items}:
                return list(map(self.decode, items))
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"dict": pairs}:
                return {self.decode(key): self.decode(value) for key, value in pairs}
            case {"class": tag, "fields": state}:
                return self.build(tag, self._each(state))
            case {"part": name} if name not in self.parts:
                raise InputError(
                    f"The model uses your own {name}, and loading never imports code. "
                    f"Supply it in Python: tk.load(path, parts=[{name}])."
                )
            case {"part": name, "fields": state}:
                return _rebuilt(self.parts[name], self._each(state))
            case {"part": name}:
                return self.parts[name]
        raise ValueError("it has an entry of no known kind")

    def _each(self, state: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in state.items()}


def _flat(items: Any) -> Any:
    """Arrays inside an array of objects would each be copied, and as Python objects."""
    if isinstance(items, np.ndarray):
        raise ValueError("it has an array inside an array")
    return list(map(_flat, items)) if isinstance(items, list | tuple) else items


def _rebuilt(kind: Any, state: dict[str, Any]) -> Any:
    """An object of a user's class. Only a dataclass is sure to take its attributes as arguments."""
    if _declares_fields(kind) or (is_dataclass(kind) and not state):
        try:
            return kind(**state)
        except TypeError as error:
            raise InputError(f"{kind.__name__} has changed since saving: {error}.") from error
    rebuilt = object.__new__(kind)
    vars(rebuilt).update(state)
    return rebuilt
