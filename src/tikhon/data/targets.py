"""Checking what comes with each row: its target, weight, offset, group and time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tikhon.data.cells import CellError, Reading
from tikhon.data.census import read_column, settle
from tikhon.data.table import as_table, is_frame, label, spread, unmasked
from tikhon.errors import InputError
from tikhon.losses import Loss
from tikhon.plain import FloatArray, IntArray

# Leaves room for sums of squares, and their ratios.
_LARGEST = 1e120
# Sums of more are no longer exact in floating point.
MOST_OBSERVATIONS = 1e15


def name_of(y: Any) -> str:
    """What a plot calls the target: a series' own name, or "y"."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name else "y"


def numbers(name: str, values: Any, rows: int, *, many: bool = False) -> FloatArray:
    """One finite number per row, or with ``many`` a row of them."""
    array = unmasked(values)
    if array.dtype.kind == "M":
        raise InputError(f"{name} holds dates. Subtract a starting date to get durations.")
    try:
        if array.dtype.kind == "m":
            array = array / np.timedelta64(1, "D")
        if array.dtype.kind in "OUST" and array.ndim:
            array = _read(name, array.ravel(), Reading("number")).reshape(array.shape)
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        hint = " For classes, use a classifier." if name == "y" else ""
        finding = error.finding if isinstance(error, CellError) else f"{error}."
        raise InputError(f"{name} must hold numbers: {finding}{hint}") from error
    array = _shaped(name, array, rows, many)
    if not np.isfinite(array).all():
        kind = "missing (NaN)" if np.isnan(array).any() else "infinite (inf)"
        first = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"{name} has {kind} values, first in row {first}. Drop or correct them.")
    if name == "y" and array.size:
        check_units(np.atleast_1d(array.mean(axis=0)), lambda _: name)
    return array


def offsets(values: Any, loss: Loss, shape: tuple[int, ...], name: str = "offset") -> FloatArray:
    """An amount to add to each link of this shape. Many targets may share one column."""
    offset = numbers(name, values, shape[0], many=len(shape) > 1)
    loss.check_offset(offset)
    if len(shape) > 1 and offset.size == len(offset) and not loss.link.relative:
        return np.broadcast_to(offset.reshape(-1, 1), shape)
    if offset.shape != shape:
        each = "class, in sorted order" if loss.classes else "target"
        raise InputError(
            f"{name} needs a column for each {each}: its shape is {offset.shape}, not {shape}."
        )
    return offset


def check_units(means: FloatArray, name: Callable[[int], str]) -> None:
    """Refuse a column, told by its mean, whose squares floating point can't hold."""
    sizes = np.abs(means)
    for j in np.flatnonzero((sizes > _LARGEST) | ((sizes < 1 / _LARGEST) & (sizes > 0))).tolist():
        raise InputError(
            f"{name(j)} has values of about {sizes[j]:.0e}, whose squares are out of range. Change "
            f"its units: {'divide' if sizes[j] > 1 else 'multiply'} it by a power of ten."
        )


def row_weights(values: Any, rows: int) -> FloatArray:
    if values is None:
        return np.ones(rows)
    weights = given_weights(values, rows)
    if not weights.any():
        raise InputError("All weights are zero, which leaves no row to fit.")
    return weights / weights.max()


def given_weights(values: Any, rows: int) -> FloatArray:
    weights = numbers(
        "sample_weight", np.full(rows, values) if np.isscalar(values) else values, rows
    )
    if (weights < 0).any():
        raise InputError(f"Weights can't be negative, but one is {weights.min():g}.")
    return weights


def counts(values: Any, rows: int) -> IntArray:
    array = numbers("counts", np.full(rows, values) if np.isscalar(values) else values, rows)
    if len(wrong := np.flatnonzero((array < 0) | (array != np.round(array)))):
        raise InputError(
            f"counts must be whole numbers from 0 up, but row {wrong[0]} has {array[wrong[0]]:g}. "
            "Relative weights go in sample_weight (--weights)."
        )
    if array.sum() > MOST_OBSERVATIONS:
        raise InputError(f"counts add up to {array.sum():.3g}, and the limit is 1e15.")
    return array.astype(np.int64)


def trials(values: Any, rows: int, name: str = "trials") -> FloatArray:
    array = numbers(name, np.full(rows, values) if np.isscalar(values) else values, rows)
    if len(wrong := np.flatnonzero((array < 0) | (array != np.round(array)))):
        raise InputError(
            f"{name} must be whole numbers from 0 up, but row {wrong[0]} has {array[wrong[0]]:g}. "
            "For proportions with relative weights, give sample_weight (--weights)."
        )
    return array


def shares(y: Any, tried: FloatArray) -> FloatArray:
    """Successes over their trials. A row of no trials has a share of 0."""
    successes = numbers("y", y, len(tried))
    if len(wrong := np.flatnonzero((successes < 0) | (successes > tried))):
        raise InputError(
            f"Successes lie between 0 and their trials, but row {wrong[0]} has "
            f"{successes[wrong[0]]:g} successes in {tried[wrong[0]]:g} trials."
        )
    if successes.max() <= 1 and len(wrong := np.flatnonzero(successes % 1)):
        raise InputError(
            f"With trials, y counts successes, but row {wrong[0]} has {successes[wrong[0]]:g}. "
            "If y holds proportions, multiply it by the trials."
        )
    return successes / np.maximum(tried, 1)


def labels(name: str, values: Any, rows: int) -> tuple[np.ndarray[Any, Any], IntArray]:
    """The sorted distinct labels, of any type, and each row's position among them."""
    array = _shaped(name, unmasked(values), rows)
    distinct = set(array.tolist()) if array.dtype == object else array[array != array][:1]
    if any(label(value) is None for value in distinct):
        raise InputError(f"{name} has missing values (NaN). Drop those rows.")
    try:
        return np.unique(array, return_inverse=True)
    except TypeError as error:
        raise InputError(f"{name} mixes text and numbers. Give it one type.") from error


def group_codes(values: Any, rows: int) -> IntArray:
    """Groups numbered by first appearance, so that renaming them changes nothing."""
    codes = labels("groups", values, rows)[1]
    return np.argsort(np.argsort(np.unique(codes, return_index=True)[1]))[codes]


def time_codes(values: Any, rows: int) -> IntArray:
    """Each row's rank among the distinct times. Text is read as dates, never sorted as text."""
    if is_frame(values) or np.asarray(values).dtype.kind in "OUST":
        values = _read("time", values)
    return labels("time", values, rows)[1]


def _read(name: str, values: Any, reading: Reading | None = None) -> FloatArray:
    """One column as numbers or days, its text being read as a predictor's would be."""
    table = as_table(values)
    if table.values.shape[1] != 1:
        raise InputError(f"{name} must be one column, not {table.values.shape[1]}.")
    if (text := table.texts.get(0)) is None:
        return table.values[:, 0]
    reading = reading or settle(text.labels)
    if reading.kind == "category":
        raise InputError(f"{name} must hold numbers or dates, unlike {text.labels[0]!r}.")
    return spread(read_column(name, text.labels, reading), table.values[:, 0])


def _shaped(
    name: str, array: np.ndarray[Any, Any], rows: int, many: bool = False
) -> np.ndarray[Any, Any]:
    if array.shape == (rows, 1) and not many:
        return array[:, 0]
    if not 1 <= array.ndim <= 1 + many or len(array) != rows:
        raise InputError(
            f"{name} needs one value for each of the {rows} rows of X, "
            f"but its shape is {array.shape}."
        )
    return array
