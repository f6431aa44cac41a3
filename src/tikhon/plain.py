"""The types that every layer shares."""

from typing import Any, TypeAlias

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
    these. Its module, name and field names are part of the file format.
    """


def is_sparse(matrix: Any) -> bool:
    """Whether this is a SciPy sparse matrix, without the cost of importing SciPy."""
    return hasattr(matrix, "tocsr")
