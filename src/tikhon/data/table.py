"""Users' arrays and frames, as one kind of table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tikhon.errors import InputError
from tikhon.plain import FloatArray, IntArray, Matrix, Rows, is_sparse

_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Text:
    """The distinct cells of a text column. ``declared`` marks a column typed as a category."""

    labels: tuple[str, ...]
    declared: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    """Columns as they came, before any meaning is given to text.

    ``values`` holds numbers, days since 1970 in the columns ``dates``, and positions among the
    labels in the columns ``texts``. NaN is a missing cell. An array has no ``names``.
    """

    values: Matrix
    names: tuple[str, ...] | None = None
    texts: dict[int, Text] = field(default_factory=dict)
    dates: frozenset[int] = frozenset()

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def take(self, rows: Rows) -> "Table":
        return replace(self, values=self.values[rows])

    def select(self, columns: Sequence[int]) -> "Table":
        if list(columns) == list(range(self.values.shape[1])):
            return self
        return Table(
            self.values[:, columns],
            self.names and tuple(self.names[old] for old in columns),
            {new: self.texts[old] for new, old in enumerate(columns) if old in self.texts},
            frozenset(new for new, old in enumerate(columns) if old in self.dates),
        )


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") or hasattr(data, "column_names")


def as_table(data: Any) -> Table:
    """A table from an array, a sparse matrix, or a pandas, Polars or Arrow frame."""
    if isinstance(data, Table):
        return data
    if is_frame(data):
        return _from_frame(data)
    if is_sparse(data):
        from scipy.sparse import csr_array

        matrix = csr_array(data, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return Table(matrix)
    array = np.asarray(data)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2:
        raise InputError(f"X must have rows and columns, but it has {array.ndim} dimensions.")
    if array.dtype.kind in "biuf":
        return Table(array.astype(np.float64, copy=False))
    if array.dtype.kind == "M":
        return Table(days(array), dates=frozenset(range(array.shape[1])))
    encoded = [text_column(column.tolist()) for column in array.T]
    values = np.column_stack([codes for codes, _ in encoded])
    return Table(values, texts={j: Text(labels) for j, (_, labels) in enumerate(encoded)})


def days(moments: Any) -> FloatArray:
    """Days since 1970 of NumPy dates and times; NaN where there is none."""
    return (moments.astype("datetime64[us]") - np.datetime64(0, "us")) / _DAY


def label(cell: Any) -> str | None:
    """A cell as text, so that 3, 3.0 and "3" are one level; None if it is missing."""
    if isinstance(cell, str):
        return cell
    if cell is None or str(cell) in ("nan", "NaT", "<NA>"):
        return None
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def text_column(cells: Iterable[Any]) -> tuple[FloatArray, tuple[str, ...]]:
    """Each cell's position among the distinct labels, and those labels."""
    seen: dict[Any, int] = {}
    codes: IntArray = np.array([seen.setdefault(cell, len(seen)) for cell in cells], dtype=np.intp)
    positions: dict[str, int] = {}
    lookup = [
        np.nan if (text := label(cell)) is None else positions.setdefault(text, len(positions))
        for cell in seen
    ]
    return np.array(lookup, dtype=np.float64)[codes], tuple(positions)


def _from_frame(data: Any) -> Table:
    import narwhals as nw

    try:
        frame = nw.from_native(data, eager_only=True)
    except (TypeError, nw.exceptions.DuplicateError) as error:
        raise InputError(f"X can't be used as a table. {error}") from error
    schema = frame.schema
    named = any(isinstance(name, str) for name in schema)
    names = tuple(str(name) for name in schema) if named else None
    if all(dtype.is_numeric() for dtype in schema.values()):
        values = frame.to_numpy()
        if values.dtype.kind in "iuf":
            return Table(values.astype(np.float64, copy=False), names)
    values = np.empty(frame.shape, order="F")
    texts, dates = {}, set()
    for j, (column, dtype) in enumerate(zip(frame.iter_columns(), schema.values(), strict=True)):
        if dtype.is_numeric() or dtype == nw.Boolean:
            values[:, j] = column.cast(nw.Float64).to_numpy()
        elif dtype in (nw.Date, nw.Datetime):
            values[:, j] = column.dt.timestamp("us").cast(nw.Float64).to_numpy() / 86_400e6
            dates.add(j)
        elif dtype == nw.Duration:
            values[:, j] = column.to_numpy() / _DAY
        elif dtype.is_nested():
            raise InputError(f"Column {column.name!r} holds lists or records. Drop or unpack it.")
        else:
            values[:, j], labels = text_column(column.to_list())
            texts[j] = Text(labels, declared=dtype in (nw.Categorical, nw.Enum))
    return Table(values, names, texts, frozenset(dates))
