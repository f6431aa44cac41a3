"""Users' arrays and frames, as one kind of table."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from tikhon.data.arrow import TEXT, Array, floats, unwrapped
from tikhon.data.cells import Reading
from tikhon.data.numerals import STORED_MARK
from tikhon.errors import InputError
from tikhon.numerics.threads import map_threads
from tikhon.plain import FloatArray, Matrix, Rows, is_sparse

_DAY = np.timedelta64(1, "D")
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
# Parquet's intervals come as three counts: months, days and milliseconds.
_INTERVAL, _INTERVAL_DAYS = pa.binary(12), np.array([30, 1, 1 / 86_400e3])


@dataclass(frozen=True)
class Text:
    """The distinct cells of a text column. ``declared`` marks a column typed as a category.

    ``repeats`` are the labels' numbers of rows in the whole table, whichever rows are taken of it.
    ``order`` has the labels in the order that the column's type gives them, if it does.
    """

    labels: tuple[str, ...]
    declared: bool = False
    repeats: tuple[int, ...] = field(default=(), compare=False)
    order: tuple[str, ...] = field(default=(), compare=False)


Column = tuple[FloatArray, Text | Literal["number", "date"]]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns as they came, before any meaning is given to text.

    ``values`` holds numbers, days since 1970 in the columns ``dates``, and positions among the
    labels in the columns ``texts``. NaN is a missing cell. An array has no ``names``.
    ``readings`` tell how a file's text was read, for the model to remember. ``real`` are far values
    that the user says are no codes for a missing one.
    """

    values: Matrix
    names: tuple[str, ...] | None = None
    texts: dict[int, Text] = field(default_factory=dict)
    dates: frozenset[int] = frozenset()
    readings: dict[int, Reading] = field(default_factory=dict)
    real: tuple[float, ...] = ()

    @classmethod
    def of(cls, columns: Sequence[Column], names: tuple[str, ...] | None) -> "Table":
        return cls.joined([columns], names)

    @classmethod
    def joined(
        cls, parts: Iterable[Sequence[Column]], names: tuple[str, ...] | None, rows: int = 0
    ) -> "Table":
        """From consecutive runs of rows, each of which numbers its labels for itself.

        If the number of ``rows`` is given, only one run is held at a time.
        """
        batches = ([run] for run in parts) if rows else iter([list(parts)])
        batch, start = next(batches), 0
        kinds = [kind for _, kind in batch[0]]
        values = np.empty((rows or _rows_of(batch), len(kinds)), order="F")
        texts = {j: kind for j, kind in enumerate(kinds) if isinstance(kind, Text)}
        seen = {j: dict[str, int]() for j in texts}
        alone = len(batch) == 1 and _rows_of(batch) == len(values)

        def fill(j: int) -> None:
            runs, own = [], seen.get(j, {})
            for cells, kind in (run[j] for run in batch):
                if isinstance(kind, Text) and not alone:
                    cells = spread([own.setdefault(one, len(own)) for one in kind.labels], cells)
                runs.append(cells)
            np.concatenate(runs, out=values[start:end, j])

        while batch:
            end = start + _rows_of(batch)
            map_threads(fill, range(len(kinds)), 2 * (end - start) * len(kinds))
            batch, start = next(batches, []), end
        if start != len(values):
            raise InputError("The table changed while it was read. Read a copy of it.")
        for j, text in texts.items():
            text = text if alone else replace(text, labels=tuple(seen[j]))
            texts[j] = text if text.declared else counted(text.labels, values[:, j])
        dates = frozenset(j for j, kind in enumerate(kinds) if kind == "date")
        return cls(values, names, texts, dates)

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def cells(self, j: int) -> np.ndarray[Any, Any]:
        """A column that has no missing cells, as numbers or as its text."""
        values = self.values[:, j]
        return np.array(self.texts[j].labels)[values.astype(np.intp)] if j in self.texts else values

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
            self.real,
        )


def _rows_of(runs: Sequence[Sequence[Column]]) -> int:
    return sum(len(columns[0][0]) for columns in runs if columns)


def counted(labels: tuple[str, ...], codes: FloatArray) -> Text:
    repeats = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(labels))
    return Text(labels, repeats=tuple(repeats.tolist()))


def stack(tables: Sequence[Table]) -> Table:
    """The rows of tables that have the same columns. The last one's readings stand."""
    parts: list[list[Column]] = [
        [(one, table.texts.get(j, "number")) for j, one in enumerate(table.values.T)]
        for table in tables
    ]
    joined = Table.joined(parts, None)
    return replace(tables[-1], values=joined.values, texts=joined.texts)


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


def stored_label(cell: Any) -> str | None:
    """The same, except that a stored number's point is no evidence of how text beside it is."""
    text = label(cell)
    return text.replace(".", STORED_MARK) if text and isinstance(cell, float) else text


def text_column(cells: Iterable[Any]) -> tuple[FloatArray, tuple[str, ...]]:
    """Each cell's position among the distinct labels, and those labels."""
    cells = list(cells)
    positions: dict[str, int] = {}
    codes = {}
    for cell in dict.fromkeys(cells):
        text = label(cell)
        codes[cell] = np.nan if text is None else positions.setdefault(text, len(positions))
    return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells)), tuple(positions)


def _objects(name: str, cells: list[Any]) -> Column:
    """A column of Python objects: numbers if that is all they are, and otherwise text."""
    if all(cell is None or isinstance(cell, Real) for cell in cells):
        return np.array(cells, dtype=np.float64), "number"
    with suppress(TypeError):
        codes, labels = text_column(cells)
        if any("," in one for one in labels):
            codes, labels = text_column(map(stored_label, cells))
        return codes, Text(labels)
    raise InputError(f"Column {name!r} holds lists or records. Drop or unpack it.")


def column_names(given: Sequence[Any]) -> tuple[str, ...] | None:
    """Columns that are numbered by their positions have no names. Years and such are names."""
    if all(isinstance(name, Real) and name == j for j, name in enumerate(given)):
        return None
    names = tuple(map(str, given))
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise InputError(f"X has more than one column named {repeated!r}. Rename or drop one.")
    return names


def _from_frame(data: Any) -> Table:
    if hasattr(type(data), "to_delayed"):
        raise InputError("This needs all rows at once, and X is a Dask frame. Call X.compute().")
    # Arrow refuses a pandas column of mixed objects.
    if hasattr(data, "iloc"):
        names = column_names(data.columns.tolist())
        if all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(data.dtypes.tolist())):
            return Table(data.to_numpy(dtype=np.float64), names)
        return _zoned(
            Table.of([_pandas_column(one) for _, one in data.items()], names), data.dtypes
        )
    if not hasattr(data, "__arrow_c_stream__"):
        raise InputError(
            "X can't be used as a table. Give a pandas or Polars DataFrame or an Arrow Table; "
            "collect a lazy frame first."
        )
    table = pa.table(data)
    columns = zip(table.column_names, table.columns, strict=True)
    read = [arrow_column(name, column.combine_chunks()) for name, column in columns]
    return _zoned(Table.of(read, column_names(table.column_names)), table.schema.types)


def _zoned(table: Table, types: Iterable[Any]) -> Table:
    """With the zones that pandas' or Arrow's types give to its times."""
    zones = (getattr(getattr(one, "pyarrow_dtype", one), "tz", None) for one in types)
    readings = {j: Reading("date", zone=_zone_name(zone)) for j, zone in enumerate(zones) if zone}
    return replace(table, readings=readings)


def _zone_name(zone: Any) -> str:
    """Arrow knows the names of zoneinfo's, pytz's and dateutil's zones."""
    with suppress(pa.ArrowException, TypeError, ValueError):
        return str(pa.timestamp("us", zone).tz)
    return str(zone)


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
    if dtype.name in ("category", "str", "string"):
        positions, distinct = cells.factorize()
        codes, labels = text_column(distinct.tolist())
        declared = dtype.name == "category"
        order = text_column(dtype.categories.tolist())[1] if declared else ()
        return np.append(codes, np.nan)[positions], Text(labels, declared, order=order)
    if hasattr(dtype, "pyarrow_dtype"):
        return arrow_column(name, pa.chunked_array(pa.array(cells)).combine_chunks())
    return _objects(name, cells.to_numpy(dtype=object, na_value=None).tolist())


def stored_reading(stored: Any) -> Reading | None:
    """What a type of Arrow's holds; None for text, which may hold anything."""
    types = pa.types
    if types.is_dictionary(stored) or types.is_nested(stored):
        return Reading("category")
    if types.is_timestamp(stored) or types.is_date(stored):
        return Reading("date", zone=getattr(stored, "tz", None))
    spans = stored == _INTERVAL or types.is_duration(stored)
    numeric = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
    if spans or any(is_kind(stored) for is_kind in numeric):
        return Reading("number", truths=stored == pa.bool_(), durations=spans)
    return None


def arrow_column(name: str, array: Array) -> Column:
    """A column of an Arrow or Polars frame, or of a Parquet file."""
    if pa.types.is_floating(stored := array.type):
        return floats(array), "number"
    reading = stored_reading(stored)
    if stored == pa.null():
        return np.full(len(array), np.nan), "number"
    if reading is None or reading.kind == "category":
        codes, text = arrow_category(name, array)
        return codes, replace(text, declared=reading is not None)
    if stored == _INTERVAL:
        spans = (cell and np.frombuffer(cell, "<u4") @ _INTERVAL_DAYS for cell in array.to_pylist())
        return np.array(list(spans), dtype=np.float64), "number"
    if pa.types.is_date(stored):
        array = array.cast(stored := pa.timestamp("ms"))
    if pa.types.is_temporal(stored):
        values = floats(array.cast(pa.int64())) / _PER_DAY[stored.unit]
        return values, "date" if reading.kind == "date" else "number"
    # Arrow rounds a decimal correctly only by way of its digits.
    return floats(array.cast(TEXT) if pa.types.is_decimal(stored) else array), "number"


def arrow_category(
    name: str, array: Array, clean: Callable[[str], str | None] = str
) -> tuple[FloatArray, Text]:
    """An array of any type as a category, with its labels cleaned."""
    if pa.types.is_nested(array.type):
        raise InputError(f"Column {name!r} holds lists or records. Drop or unpack it.")
    encoded = unwrapped(array).dictionary_encode()
    written = map(label, encoded.dictionary.to_pylist())
    codes, labels = text_column(None if cell is None else clean(cell) for cell in written)
    # An unordered dictionary lists its values as they happened to come.
    ordered = getattr(array.type, "ordered", False)
    order = text_column(array.dictionary.to_pylist())[1] if ordered else ()
    return spread(codes, floats(encoded.indices)), Text(labels, declared=True, order=order)
