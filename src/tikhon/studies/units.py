"""The units of evidence for splitting rows outside an estimator, which may be a foreign one."""

from dataclasses import replace
from typing import Any

from tikhon.data.evidence import Copied, Units, settled_units
from tikhon.data.findings import draft_encoding
from tikhon.data.sample import Sample
from tikhon.data.table import as_table


def outer_units(x: Any, declared: Units, sample: Sample) -> tuple[Units, Copied | None]:
    """``sample`` has all but the predictors. Copies stay apart, as the estimator will meet them."""
    try:
        table = as_table(x)
        rows = declared.selection
        table = table if isinstance(rows, slice) else table.take(rows)
        draft = draft_encoding(table, declared.weights, reads_text=True)
        encoder, values = draft.encoded()
    except ValueError:
        return declared, None  # A foreign estimator can take what is no table, such as images.
    units = settled_units(declared, replace(sample, x=values, layout=draft.for_evidence(encoder)))
    return (declared, units.copied) if units.copied else (units, None)
