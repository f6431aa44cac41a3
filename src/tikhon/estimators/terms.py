"""A model's weights in the order of the user's columns.

A model has no term for an ignored column, and has further terms that flag missing cells. Tools
such as ``SelectFromModel`` take the k-th weight for the k-th column's, so an estimator shows a
zero for the first kind, and the second apart.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tikhon.bases.design import BasisDesign, Design
from tikhon.data.layout import Layout
from tikhon.inference.fitted import Fitted
from tikhon.plain import IntArray

# Attributes whose last axis runs over the terms, and what they show where there is no term.
_BY_TERM = {
    "coef": 0.0,
    "coef_path": 0.0,
    "coef_se": np.nan,
    "support": False,
    "hidden_coef": 0.0,
    "importance": 0.0,
    "directions": 0.0,
}


def attributes_by_column(fitted: Fitted) -> dict[str, Any]:
    """``fitted.attributes()``, with the flags' part of each under ``missing_`` and its name."""
    shown, layout = fitted.attributes(), fitted.encoder.layout
    if not _is_rearranged(fitted):
        return shown
    columns, terms = _entries(fitted)
    flag_terms = np.full(fitted.encoder.width, -1)
    flagged = fitted.encoder.used[list(layout.flags.values())]
    flag_terms[flagged] = np.searchsorted(layout.sources, list(layout.flags))
    for name, blank in _BY_TERM.items():
        if isinstance(values := shown.get(name), np.ndarray):
            # Term -1 is then the blank.
            padded = np.insert(values, values.shape[-1], blank, axis=-1)
            shown[name] = padded[..., terms]
            if layout.flags:
                shown[f"missing_{name}"] = padded[..., flag_terms[columns]]
    return shown


def term_names(fitted: Fitted, columns: Sequence[str] | None) -> list[str]:
    """What each entry of ``coef`` weighs, given names for the columns of X."""
    encoder, design = fitted.encoder, _design(fitted)
    columns = columns or encoder.names or Layout(encoder.width).names
    used = [columns[j] for j in encoder.used]
    used[encoder.distinct :] = encoder.layout.names[encoder.distinct : len(used)]
    flags = [f"{used[j]} missing" for j in design.layout.flags.values()]
    names = replace(design, layout=replace(design.layout, given_names=(*used, *flags))).names
    if not _is_rearranged(fitted):
        return list(names)
    return [columns[j] if k < 0 else names[k] for j, k in zip(*_entries(fitted), strict=True)]


def _design(fitted: Fitted) -> Design:
    design = getattr(fitted.model, "design", None)
    return design if isinstance(design, Design) else Design(fitted.encoder.layout)


def _is_rearranged(fitted: Fitted) -> bool:
    """The terms of a basis are no columns of X, and stay in its order."""
    encoder = fitted.encoder
    differs = len(encoder.used) < encoder.width or bool(encoder.layout.flags)
    return differs and fitted.weights_by_column and not isinstance(_design(fitted), BasisDesign)


def _entries(fitted: Fitted) -> tuple[IntArray, IntArray]:
    """For each entry that is shown, its column of X and its term, or -1 if it has none."""
    encoder, sources = fitted.encoder, fitted.encoder.layout.sources
    terms = np.flatnonzero(sources < len(encoder.used))
    ignored = np.setdiff1d(np.arange(encoder.width), encoder.used)
    columns = np.append(encoder.used[sources[terms]], ignored)
    order = np.argsort(columns, kind="stable")
    return columns[order], np.append(terms, np.full(len(ignored), -1))[order]
