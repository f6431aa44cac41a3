"""The units of evidence for splitting rows outside an estimator, which may be a foreign one."""

from dataclasses import replace
from typing import Any

from tikhon.data.evidence import Copied, Units, settled_units
from tikhon.data.findings import learn_encoding
from tikhon.data.sample import Sample
from tikhon.data.table import as_table


def outer_units(x: Any, declared: Units, sample: Sample) -> tuple[Units, Copied | None]:
    """``sample`` has all but the predictors. Copies stay apart, as the estimator will meet them."""
    try:
        table = as_table(x)
        rows = declared.selection
        table = table if isinstance(rows, slice) else table.take(rows)
        encoder, values = learn_encoding(table, declared.weights)
    except ValueError:
        return declared, None  # A foreign estimator can take what is no table, such as images.
    units = settled_units(declared, replace(sample, x=values, layout=encoder.layout))
    return (declared, units.copied) if units.copied else (units, None)
