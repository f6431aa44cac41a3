"""The types that every layer shares."""

from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from typing import Any, SupportsIndex, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = IntArray | slice
Matrix: TypeAlias = Any
"""A two-dimensional float64 array in either memory order, or a SciPy CSR array."""

Knobs: TypeAlias = Any
"""A record array of candidates with one field per knob; ``knobs[i]`` is one candidate."""

Columns: TypeAlias = dict[str, Any]
"""A small table to show: a heading to a sequence of values."""


class Plain:
    """Marks a dataclass that a model file may hold.

    Its fields are numbers, text, arrays, other such dataclasses, and tuples, lists and dicts of
    these. Its tag in ``io.tags`` and its fields' names are part of the file format.
    """

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickles too hold the tag and fields, and so outlive a move. A user's class has no tag."""
        tags, data = import_module("tikhon.io.tags"), cast(Any, self)
        if tag := tags.tag_of(type(self)):
            return unpickle, (tag, {f.name: getattr(self, f.name) for f in fields(data) if f.init})
        return super().__reduce_ex__(protocol)


def unpickle(tag: str, state: dict[str, Any]) -> Any:
    """Users' pickles name this function, so it can't move."""
    return import_module("tikhon.io.tags").build(tag, state)


def former_classes(module: str) -> Callable[[str], type]:
    """The ``__getattr__`` of a module in which release 0.1's pickles seek a class that has left."""

    def find(name: str) -> type:
        # Imports probe for submodules and dunders, and must not pay for the migration.
        if name.islower():
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return import_module("tikhon.io.migration").stand_in(module, name)

    return find


def is_sparse(matrix: Any) -> bool:
    """Whether this is a SciPy sparse matrix, without the cost of importing SciPy."""
    return hasattr(matrix, "tocsr")


def dense(matrix: Matrix) -> FloatArray:
    return matrix.toarray() if is_sparse(matrix) else matrix
