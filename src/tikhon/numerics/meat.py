"""The meat of a sandwich: the variance of a sum of scores, shaped (rows, directions).

References
----------
Cameron, Gelbach and Miller (2011), Robust inference with multiway clustering, JBES 29.
"""

from typing import Any

import numpy as np

from tikhon.plain import FloatArray, IntArray


def meat_of(
    rows: FloatArray, clusters: IntArray | None, crossed: list[IntArray], share: float = 1.0
) -> FloatArray:
    """``crossed`` groupings stand in for the ``clusters``. The rows are a ``share`` of a table."""
    if crossed and rows.size:
        return _multiway_meat(rows, crossed)
    meat: FloatArray = rows.T @ rows
    if clusters is not None and len(meat):
        # Drawing a share of a table's rows keeps only the square of that share of their pairs.
        meat += (_cluster_meat(rows, clusters) - meat) / share
    return meat


def _cluster_meat(rows: FloatArray, clusters: IntArray) -> FloatArray:
    groups = np.unique(clusters, return_inverse=True, axis=0 if clusters.ndim > 1 else None)[1]
    sums: Any = np.column_stack([np.bincount(groups.ravel(), column) for column in rows.T])
    return sums.T @ sums


def _multiway_meat(rows: FloatArray, crossed: list[IntArray]) -> FloatArray:
    """That of rows which share all their groups, plus what each grouping adds, if anything."""
    meat = cells = _cluster_meat(rows, np.column_stack(crossed))
    for codes in crossed:
        excess, axes = np.linalg.eigh(_cluster_meat(rows, codes) - cells)
        meat = meat + (axes * np.maximum(excess, 0)) @ axes.T
    return meat
