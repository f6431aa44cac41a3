"""Rows of totals, subtotals and averages, which a spreadsheet keeps among its data."""

import re

import numpy as np

from tikhon.data.table import Table
from tikhon.plain import BoolArray, FloatArray

_SUM = re.compile(
    r"\b((sub-?)?total[se]?|sum|(zwischen)?summe|gesamt|totaal|итого)\b|合[计計]", re.I
)
_MEAN = re.compile(r"^(grand |overall )?(average|avg|mean|mittelwert|moyenne)[.:]?$", re.I)
_MOST_COLUMNS = 20
# A table with more totals or labels than this was not made by hand.
_MOST_TOTALS, _MOST_LABELS = 10_000, 100_000
# A sheet shows rounded numbers, and saves what it shows.
_ROUNDING = 5e-3


def total_rows(table: Table) -> BoolArray:
    """The rows that are labelled as totals, and whose numbers prove them to be.

    The label alone is no proof, since "Average" and "Total" can be levels like any other.
    """
    sums, means = _labelled(table, _SUM), _labelled(table, _MEAN)
    means &= means.sum() == 1
    labelled, found = np.flatnonzero(sums | means), np.zeros(len(table), dtype=bool)
    numeric = sorted(set(range(table.values.shape[1])).difference(table.texts, table.dates))
    if not numeric or not 0 < len(labelled) <= min(len(table) / 3, _MOST_TOTALS):
        return found
    values = table.values[:, numeric[-_MOST_COLUMNS:]]
    data = np.where((sums | means)[:, None], np.nan, values)
    whole, counts = np.nansum(data, axis=0), np.maximum(np.isfinite(data).sum(axis=0), 1)
    ends = [-1, *labelled.tolist(), len(table)]
    for before, row, after in zip(ends, ends[1:], ends[2:], strict=False):
        runs = (np.nansum(run, axis=0) for run in (data[before + 1 : row], data[row + 1 : after]))
        possible = [whole / counts] if means[row] else [whole, *runs]
        found[row] = any(_agrees(values[row], expected) for expected in possible)
    # One label can't be both a level and a total, so a chance agreement counts for nothing.
    return found if found.sum() > len(labelled) / 2 else np.zeros_like(found)


def _labelled(table: Table, pattern: re.Pattern[str]) -> BoolArray:
    rows = np.zeros(len(table), dtype=bool)
    for j, text in table.texts.items():
        labels = text.labels if len(text.labels) <= _MOST_LABELS else ()
        if codes := [code for code, label in enumerate(labels) if pattern.search(label)]:
            rows |= np.isin(table.values[:, j], codes)
    return rows


def _agrees(row: FloatArray, expected: FloatArray) -> bool:
    filled = np.isfinite(row) & (row != 0)
    close = np.isclose(row[filled], expected[filled], rtol=_ROUNDING, atol=0)
    return bool(close.sum() >= max(len(close) / 2, 1))
