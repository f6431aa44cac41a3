"""Users' arrays and frames, as one kind of table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from tikhon.data.cells import Reading
from tikhon.errors import InputError
from tikhon.plain import FloatArray, Matrix, Rows, is_sparse

_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Text:
    """The distinct cells of a text column. ``declared`` marks a column typed as a category."""

    labels: tuple[str, ...]
    declared: bool = False


Column = tuple[FloatArray, Text | Literal["number", "date"]]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns as they came, before any meaning is given to text.

    ``values`` holds numbers, days since 1970 in the columns ``dates``, and positions among the
    labels in the columns ``texts``. NaN is a missing cell. An array has no ``names``.
    ``readings`` tell how a file's text was read, for the model to remember.
    """

    values: Matrix
    names: tuple[str, ...] | None = None
    texts: dict[int, Text] = field(default_factory=dict)
    dates: frozenset[int] = frozenset()
    readings: dict[int, Reading] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Sequence[Column], names: tuple[str, ...] | None) -> "Table":
        values = np.empty((len(columns[0][0]) if columns else 0, len(columns)), order="F")
        # Unlike np.array, these copies let other threads run.
        for j, (column, _) in enumerate(columns):
            values[:, j] = column
        texts = {j: kind for j, (_, kind) in enumerate(columns) if isinstance(kind, Text)}
        dates = frozenset(j for j, (_, kind) in enumerate(columns) if kind == "date")
        return cls(values, names, texts, dates)

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def take(self, rows: Rows) -> "Table":
        return replace(self, values=self.values[rows])

    def select(self, which: Sequence[int] | slice) -> "Table":
        """Some of the columns. A slice of them is not copied."""
        every = range(self.values.shape[1])
        columns = every[which] if isinstance(which, slice) else which
        if list(columns) == list(every):
            return self
        return Table(
            self.values[:, which],
            self.names and tuple(self.names[old] for old in columns),
            {new: self.texts[old] for new, old in enumerate(columns) if old in self.texts},
            frozenset(new for new, old in enumerate(columns) if old in self.dates),
            {new: self.readings[old] for new, old in enumerate(columns) if old in self.readings},
        )


def stack(tables: Sequence[Table]) -> Table:
    """The rows of tables that have the same columns. The last one's readings stand."""
    values = np.empty((sum(map(len, tables)), tables[0].values.shape[1]), order="F")
    np.concatenate([table.values for table in tables], out=values)
    texts = {}
    for j, text in tables[0].texts.items():
        seen: dict[str, int] = {}
        parts = []
        for table in tables:
            positions = [seen.setdefault(cell, len(seen)) for cell in table.texts[j].labels]
            parts.append(spread(positions, table.values[:, j]))
        values[:, j] = np.concatenate(parts)
        texts[j] = replace(text, labels=tuple(seen))
    return replace(tables[-1], values=values, texts=texts)


def spread(values: Any, codes: FloatArray) -> FloatArray:
    """Each row's value, given one for each label; NaN where the cell is missing."""
    return np.append(values, np.nan)[np.where(np.isnan(codes), -1, codes).astype(np.intp)]


def is_frame(data: Any) -> bool:
    return any(hasattr(type(data), name) for name in ("columns", "column_names"))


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
    array = unmasked(data)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2:
        raise InputError(f"X must have rows and columns, but it has {array.ndim} dimensions.")
    if array.dtype.kind in "biuf":
        return Table(array.astype(np.float64, copy=False))
    if array.dtype.kind == "M":
        return Table(days(array), dates=frozenset(range(array.shape[1])))
    if array.dtype.kind == "m":
        return Table(array / _DAY)
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: X must be real.")
    return Table.of([_objects(f"x{j}", cells.tolist()) for j, cells in enumerate(array.T)], None)


def unmasked(data: Any) -> np.ndarray[Any, Any]:
    """An array, in which the hidden cells of a masked one are missing."""
    if isinstance(data, np.ndarray) and np.any(getattr(data, "mask", False)):
        return np.ma.filled(data.astype(float if data.dtype.kind in "biuf" else object), np.nan)
    return np.asarray(data)


def days(moments: Any) -> FloatArray:
    """Days since 1970 of NumPy dates and times; NaN where there is none."""
    return (moments.astype("datetime64[us]") - np.datetime64(0, "us")) / _DAY


def label(cell: Any) -> str | None:
    """A cell as text, so that 3, 3.0 and "3" are one level; None if it is missing."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if cell is None or str(cell) in ("nan", "NaT", "<NA>"):
        return None
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def text_column(cells: Iterable[Any]) -> tuple[FloatArray, tuple[str, ...]]:
    """Each cell's position among the distinct labels, and those labels."""
    cells = list(cells)
    positions: dict[str, int] = {}
    codes = {}
    for cell in dict.fromkeys(cells):
        text = label(cell)
        codes[cell] = np.nan if text is None else positions.setdefault(text, len(positions))
    return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells)), tuple(positions)


def _objects(name: str, cells: list[Any], declared: bool = False) -> Column:
    """A column of Python objects: numbers if that is all they are, and otherwise text."""
    if not declared and all(cell is None or isinstance(cell, Real) for cell in cells):
        return np.array(cells, dtype=np.float64), "number"
    with suppress(TypeError):
        codes, labels = text_column(cells)
        return codes, Text(labels, declared)
    raise InputError(f"Column {name!r} holds lists or records. Drop or unpack it.")


def _names(given: Sequence[Any]) -> tuple[str, ...] | None:
    """Columns that are only numbered have no names, as in scikit-learn."""
    if all(isinstance(name, Real) for name in given):
        return None
    names = tuple(map(str, given))
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise InputError(f"X has more than one column named {repeated!r}. Rename or drop one.")
    return names


def _from_frame(data: Any) -> Table:
    if hasattr(type(data), "to_delayed"):
        raise InputError("This needs all rows at once, and X is a Dask frame. Call X.compute().")
    # Narwhals takes a few times longer over a pandas column, and can't look into one of objects.
    if hasattr(data, "iloc"):
        names = _names(data.columns.tolist())
        if all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(data.dtypes.tolist())):
            return Table(data.to_numpy(dtype=np.float64), names)
        return Table.of([_pandas_column(column) for _, column in data.items()], names)

    import narwhals as nw

    try:
        frame = nw.from_native(data, eager_only=True)
    except (TypeError, nw.exceptions.DuplicateError) as error:
        raise InputError(
            f"X can't be used as a table ({error}). Give a pandas or Polars DataFrame or an Arrow "
            "Table with distinct column names; collect a lazy frame first."
        ) from error
    schema = frame.schema
    names = _names(list(schema))
    if all(dtype.is_float() or dtype.is_integer() for dtype in schema.values()):
        return Table(frame.to_numpy().astype(np.float64, copy=False), names)
    return Table.of([_narwhals_column(column) for column in frame.iter_columns()], names)


def _pandas_column(column: Any) -> Column:
    name, dtype, cells = str(column.name), column.dtype, column.array
    if dtype.kind in "biuf":
        return cells.to_numpy(dtype=np.float64, na_value=np.nan), "number"
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {name!r} must be real.")
    if dtype.name.startswith("period"):
        return days(cells.to_timestamp().to_numpy()), "date"
    if dtype.kind == "M":
        if dtype.name.startswith(("date32", "date64")):
            cells = cells.astype("timestamp[us][pyarrow]")
        moments = cells.to_numpy(dtype="datetime64[us]", na_value=np.datetime64("NaT", "us"))
        return days(moments), "date"
    if dtype.kind == "m":
        spans = cells.to_numpy(dtype="timedelta64[us]", na_value=np.timedelta64("NaT", "us"))
        return spans / _DAY, "number"
    objects = cells.to_numpy(dtype=object, na_value=None).tolist()
    return _objects(name, objects, declared=dtype.name == "category")


def _narwhals_column(column: Any) -> Column:
    import narwhals as nw

    dtype = column.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        return column.cast(nw.Float64).to_numpy(), "number"
    if dtype in (nw.Date, nw.Datetime):
        return days(column.to_numpy()), "date"
    if dtype == nw.Duration:
        return column.to_numpy() / _DAY, "number"
    return _objects(column.name, column.to_list(), declared=dtype in (nw.Categorical, nw.Enum))
