"""A predictor together with the evidence for its model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.contracts import Choice
from tikhon.data.calendar import duration
from tikhon.inference.predictor import Predictor
from tikhon.plain import Columns
from tikhon.summary import Summary, show


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(Predictor):
    choice: Choice

    @property
    def notes(self) -> list[str]:
        notes = [*self.choice.cautions, *self.choice.notes, *self.model.notes()]
        if self.forecast and self.forecast.widening.jump:
            notes.append(
                "The last rows lie far from what the rows before them foretold. It is too soon to "
                "tell whether that will last, so intervals for later rows are wide."
            )
        return notes

    @property
    def horizon(self) -> str:
        """How far ahead the forward check reached, in words."""
        assert self.choice.forward
        forward, layout = self.choice.forward, self.encoder.layout
        if forward.clock in layout.dates:
            return duration(forward.horizon)
        return f"{show(forward.horizon)} in {layout.names[forward.clock]!r}"

    def attributes(self) -> dict[str, Any]:
        """What an estimator shows with a trailing underscore."""
        choice = self.choice
        common = {"curve": choice.curve, "risk": choice.risk, "dof": choice.dof}
        if choice.forward:
            common |= {"forward_risk": choice.forward.risk, "horizon": choice.forward.horizon}
        common |= self.loss.attributes()
        return common | choice.knob | self.model.attributes() | choice.attributes | choice.by_row

    def summary(self) -> Summary:
        choice, encoder = self.choice, self.encoder
        facts = {
            "rows": self.rows,
            **choice.knob,
            **self.loss.attributes(),
            "degrees of freedom": choice.dof,
            "chosen by": choice.method,
            f"{self.loss.risk_name} at the choice (optimistic)": choice.risk,
        }
        if choice.forward:
            facts[f"{self.loss.risk_name} on later rows"] = choice.forward.risk
            facts["  measured up to"] = f"{self.horizon} ahead"
        notes = self.notes
        notes += [f"Ignored {name!r}: {reason}." for name, reason in encoder.ignored.items()]
        notes += [
            f"{name!r} is missing in {count:,} rows." for name, count in encoder.missing.items()
        ]
        tables = choice.tables | self.model.tables() or {"Candidates": choice.curve.columns()}
        if choice.forward and self.forecast and self.forecast.model:
            shares = choice.forward.shares
            names = sorted(shares, key=shares.__getitem__, reverse=True)
            blend = {
                "forecast": names,
                "share": np.array([shares[name] for name in names]).round(3),
            }
            tables = tables | {"Later rows": blend}
        if self.classes is not None and len(self.classes) > 2:
            tables = {title: self._with_labels(columns) for title, columns in tables.items()}
        return Summary(
            f"{self.family.capitalize()} model, {self.loss.name} loss", facts, tables, notes
        )

    def _with_labels(self, columns: Columns) -> Columns:
        """A model knows classes by number only, and ends a heading with that."""
        assert self.classes is not None
        labels = {str(code): str(label) for code, label in enumerate(self.classes)}
        split = (heading.rpartition(" ") for heading in columns)
        headings = [start + space + labels.get(end, end) for start, space, end in split]
        return dict(zip(headings, columns.values(), strict=True))
