"""The contracts between the parts.

    table -> sample -> family.path -> risk curve -> rule -> model

Predictions are on the link scale, without any offset. For several candidates they are shaped
(rows, candidates), with a last axis for many targets or for more than two classes.
"""

from tikhon.contracts.background import Attribution, Background
from tikhon.contracts.baseline import Baseline, Detrended
from tikhon.contracts.knobs import Axis, Curve, KnobValues, grid, ladder
from tikhon.contracts.model import Choice, Equation, ForwardCheck, HeldOut, Model, Selected
from tikhon.contracts.path import (
    BasePath,
    Family,
    FamilyWithLoss,
    Path,
    Selector,
    Split,
    Validation,
)
from tikhon.contracts.summing import Summable, SummedPath, Summing, SumsColumns

__all__ = [
    "Attribution",
    "Axis",
    "Background",
    "BasePath",
    "Baseline",
    "Choice",
    "Curve",
    "Detrended",
    "Equation",
    "Family",
    "FamilyWithLoss",
    "ForwardCheck",
    "HeldOut",
    "KnobValues",
    "Model",
    "Path",
    "Selected",
    "Selector",
    "Split",
    "Summable",
    "SummedPath",
    "Summing",
    "SumsColumns",
    "Validation",
    "grid",
    "ladder",
]
