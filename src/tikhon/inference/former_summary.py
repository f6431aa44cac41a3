"""The summary of a model whose file holds no ``Inference``. A file gives what it always gave."""

from typing import Any

from tikhon.contracts import Choice
from tikhon.inference.predictor import Predictor
from tikhon.plain import Columns


def former_parts(
    fitted: Predictor, choice: Choice
) -> tuple[dict[str, Any], dict[str, Columns], list[str]]:
    """Its facts, tables and notes on missing cells."""
    loss = fitted.loss
    facts = {
        **choice.knob,
        **loss.attributes(),
        "degrees of freedom": choice.dof,
        "chosen by": choice.method,
        f"{loss.risk_name} at the choice (optimistic)": choice.risk,
    }
    if choice.forward:
        facts[f"{loss.risk_name} on later rows"] = choice.forward.risk
    tables = choice.tables | fitted.model.tables() or {"Candidates": choice.curve.columns()}
    missing = fitted.encoder.missing.items()
    return facts, tables, [f"{name!r} is missing in {count:,} rows." for name, count in missing]
