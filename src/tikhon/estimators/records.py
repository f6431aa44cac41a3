"""New rows that come as a dict or a list of dicts, as from JSON."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from tikhon.data.encoding import Encoder
from tikhon.data.layout import Layout
from tikhon.data.table import Column, Table, as_table, label, unmasked
from tikhon.errors import InputError
from tikhon.plain import is_sparse


def are_records(x: Any) -> bool:
    first = x[0] if isinstance(x, list | tuple) and x else x
    # One of SciPy's sparse formats is a dict too.
    return isinstance(first, Mapping) and not is_sparse(first)


def records_table(x: Any, encoder: Encoder) -> Table:
    """One row, a dict of columns, or a list of rows. Only what the model uses is looked at."""
    given = {str(key): cells for key, cells in _by_key(x).items()}
    names = encoder.names or Layout(encoder.width).names
    keys = tuple(given)
    if encoder.names is not None:
        wanted = [keys[j] for j in encoder.find(keys, len(keys))]
    else:
        wanted = _keys_of_positions(keys, encoder)
    lengths = {key: len(given[key]) for key in wanted if not _is_cell(given[key])}
    rows = max(lengths.values(), default=1)
    columns: list[Column] = [(np.full(rows, np.nan), "number")] * encoder.width
    for k, (j, key) in enumerate(zip(encoder.used[: encoder.distinct], wanted, strict=False)):
        if lengths.get(key, rows) != rows:
            raise InputError(
                f"Column {key!r} has {lengths[key]:,} values, and another has {rows:,}. Give each "
                "column one value for each row, or a single one for all."
            )
        cells = given[key] if key in lengths else [given[key]] * rows
        columns[j] = _column(key, cells, k in encoder.layout.categories or k in encoder.texts)
    return Table.of(columns, names)


def _by_key(x: Any) -> Mapping[Any, Any]:
    """A key that some rows lack is a missing cell in those."""
    if isinstance(x, Mapping):
        return x
    if not all(isinstance(row, Mapping) for row in x):
        raise InputError("Some rows of X are dicts and some are not. Make each a dict.")
    keys = dict.fromkeys(key for row in x for key in row)
    return {key: [row.get(key) for row in x] for key in keys}


def _keys_of_positions(keys: tuple[str, ...], encoder: Encoder) -> list[str]:
    """A dict's order is often an accident, so it does not stand in for names."""
    if len(keys) == encoder.width == 1:
        return list(keys)
    for prefix in ("x", ""):
        if set(wanted := [f"{prefix}{j}" for j in encoder.used]).issubset(keys):
            return wanted
    raise InputError(
        "The model was fitted without column names, so it can't tell which key is which column. "
        "Use the keys 'x0', 'x1' and so on, give an array, or fit the model to a frame."
    )


def _is_cell(value: Any) -> bool:
    lone = isinstance(value, str | bytes) or not hasattr(value, "__len__")
    return lone or getattr(value, "ndim", 1) == 0


def _column(name: str, cells: Any, is_category: bool) -> Column:
    if isinstance(cells, Mapping):
        # As pandas' to_dict() writes a column. The columns' keys could be in different orders.
        raise InputError(f"Column {name!r} is a dict. Give a list, as to_dict('list') does.")
    if getattr(getattr(cells, "dtype", None), "kind", "O") in "fmM":
        array = unmasked(cells)
    else:
        listed = cells.to_pylist() if hasattr(cells, "to_pylist") else list(cells)
        if not all(map(_is_cell, listed)):
            raise InputError(f"Column {name!r} holds lists or records. Give one value for a row.")
        array = _typed([_plain(cell) for cell in listed], is_category)
    if array.ndim != 1:
        raise InputError(f"Column {name!r} has {array.ndim} dimensions. Give one value for a row.")
    table = as_table(array)
    return table.values[:, 0], table.texts.get(0, "date" if table.dates else "number")


def _plain(cell: Any) -> Any:
    """A cell as one of Python's own types, which for any kind of missing value is None."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]")
    cell = cell.item() if isinstance(cell, np.generic | np.ndarray) else cell
    return None if label(cell) is None else cell


def _typed(cells: list[Any], is_category: bool) -> np.ndarray[Any, Any]:
    if is_category:
        # As a number, True or a long code would no longer be its level.
        cells = [label(cell) for cell in cells]
    elif {isinstance(cell, timedelta) for cell in cells if cell is not None} == {True}:
        return np.array(cells, "m8[us]")
    return np.fromiter(cells, object, len(cells))
