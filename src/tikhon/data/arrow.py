"""Between Arrow's arrays and NumPy's, by their buffers: Arrow's own conversions import pandas."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tikhon.plain import BoolArray, FloatArray, IntArray

Array: TypeAlias = Any
TEXT, _DOUBLE = pa.string(), pa.float64()


def strings(cells: Iterable[str]) -> Array:
    encoded = [cell.encode(errors="backslashreplace") for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(TEXT, len(encoded), buffers)


def unwrapped(array: Array) -> Array:
    """The values that an extension type, such as a UUID, is stored as."""
    return getattr(array, "storage", array)


def as_text(array: Array) -> Array:
    """An array of any flat type. Bytes that are not UTF-8, such as a UUID's, are escaped."""
    array = unwrapped(array)
    try:
        return array if array.type == TEXT else array.cast(TEXT)
    except pa.ArrowInvalid:
        return strings(
            (cell or b"").decode(errors="backslashreplace") for cell in array.to_pylist()
        )


def lengths(cells: Array) -> IntArray:
    """Each cell's number of bytes."""
    offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)
    return offsets[1:] - offsets[:-1]


def empty_as_null(cells: Array) -> Array:
    """The same text without a copy. A slice, or text that has its own nulls, is left alone."""
    if cells.null_count or cells.offset or (filled := lengths(cells) > 0).all():
        return cells
    return pa.Array.from_buffers(
        TEXT, len(cells), [mask(filled).buffers()[1], *cells.buffers()[1:]]
    )


def holds(cells: Array, text: str) -> bool:
    """Whether the text may be in some cell. This is many times quicker than asking each."""
    data = memoryview(cells.buffers()[2] or b"")
    return text.encode() in bytes(data[:1000]) or text.encode() in bytes(data)


def floats(array: Array) -> FloatArray:
    """Numbers, with NaN for null. The result may be a view that can't be written to."""
    array = array if array.type == _DOUBLE else array.cast(_DOUBLE, safe=False)
    values = np.frombuffer(array.buffers()[1] or b"", np.float64, len(array), 8 * array.offset)
    return np.where(_bits(array, 0), values, np.nan) if array.null_count else values


def flags(array: Array) -> BoolArray:
    """Truth values, with False for null."""
    return _bits(array, 1) & _bits(array, 0) if array.null_count else _bits(array, 1)


def _bits(array: Array, buffer: int) -> BoolArray:
    packed, end = np.frombuffer(array.buffers()[buffer] or b"", np.uint8), array.offset + len(array)
    return np.unpackbits(packed, count=end, bitorder="little")[array.offset :].view(bool)


def mask(chosen: BoolArray) -> Array:
    bits = pa.py_buffer(np.packbits(chosen, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(chosen), [None, bits])


def matching(cells: Array, pattern: str) -> BoolArray:
    """The cells in which a pattern is found, in any case. Its syntax is RE2's."""
    return flags(pc.match_substring_regex(cells, pattern, ignore_case=True))


def respelled(cells: Array, pattern: str, spell: Callable[[str], str]) -> Array:
    """Python respells the cells that match, which had better be few."""
    chosen = pc.match_substring_regex(cells, pattern)
    spelled = strings(map(spell, cells.filter(chosen).to_pylist()))
    return pc.replace_with_mask(cells, chosen, spelled) if len(spelled) else cells
