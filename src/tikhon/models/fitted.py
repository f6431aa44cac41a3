"""A fitted model with all that it needs to serve users' tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.contracts import Choice
from tikhon.data import targets
from tikhon.data.encoding import Encoder
from tikhon.data.table import Table
from tikhon.errors import InputError, look_up
from tikhon.losses import Hinge, Loss, decide
from tikhon.models.spread import Spread, confidence_interval
from tikhon.models.summary import Summary
from tikhon.models.support import Support
from tikhon.plain import BoolArray, Columns, FloatArray, Plain


@dataclass(frozen=True, eq=False)
class Fitted(Plain):
    family: str
    rows: int
    encoder: Encoder
    loss: Loss
    classes: np.ndarray[Any, Any] | None
    needs_offset: bool
    choice: Choice
    spread: Spread | None
    support: Support

    @property
    def has_probabilities(self) -> bool:
        return self.classes is not None and not isinstance(self.loss, Hinge)

    def link(self, table: Table, offset: Any = None) -> FloatArray:
        return self._shifted(self.choice.model.predict(self.encoder.encode(table)), offset)

    def predictions(self, link: FloatArray) -> np.ndarray[Any, Any]:
        """Numbers in the target's units, or class labels."""
        if self.classes is None:
            return self.loss.mean(link)
        return self.classes[decide(link, len(self.classes)).astype(np.intp)]

    def probabilities(self, link: FloatArray) -> FloatArray:
        """One column per class."""
        if link.ndim == 1:
            return np.column_stack([self.loss.mean(-link), self.loss.mean(link)])
        return self.loss.mean(link)

    def interval(
        self, table: Table, level: float = 0.95, kind: str = "prediction", offset: Any = None
    ) -> tuple[FloatArray, FloatArray]:
        look_up("kind of interval called", kind, {"prediction": 0, "confidence": 0})
        if not 0 < level < 1:
            raise InputError(
                f"An interval's level lies between 0 and 1, as 0.95 does, not {level}."
            )
        x = self.encoder.encode(table)
        link = self._shifted(self.choice.model.predict(x), offset)
        variance = self.choice.model.variance(x)
        if kind == "prediction":
            if self.spread is None:
                raise InputError("A class has no prediction interval. Use its probabilities.")
            return self.spread.interval(self.loss, link, variance, level)
        if variance is None:
            raise InputError(
                f"No valid confidence interval is known for this {self.family} model."
                + (' Use kind="prediction".' if self.spread else "")
            )
        return confidence_interval(self.loss, link, variance, self.rows - self.choice.dof, level)

    def outside(self, table: Table) -> BoolArray:
        return self.support.outside(self.encoder.encode(table))

    def attributes(self) -> dict[str, Any]:
        """What an estimator shows with a trailing underscore."""
        choice = self.choice
        common = {"curve": choice.curve, "risk": choice.risk, "dof": choice.dof}
        return common | choice.knob | choice.model.attributes() | choice.details

    def summary(self) -> Summary:
        choice, encoder = self.choice, self.encoder
        facts = {
            "rows": self.rows,
            **choice.knob,
            "degrees of freedom": choice.dof,
            "chosen by": choice.method,
            f"{self.loss.risk_name} at the choice (optimistic)": choice.risk,
        }
        notes = [*choice.model.notes()]
        notes += [f"Ignored {name!r}: {reason}." for name, reason in encoder.ignored.items()]
        notes += [
            f"{name!r} is missing in {count:,} rows." for name, count in encoder.missing.items()
        ]
        tables = choice.model.tables() or {"Candidates": choice.curve.columns()}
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

    def _shifted(self, link: FloatArray, offset: Any) -> FloatArray:
        if self.needs_offset != (offset is not None):
            how = (
                "with an offset, so it needs one"
                if offset is None
                else "without an offset, so it takes none"
            )
            raise InputError(f"The model was fitted {how} to predict.")
        return link if offset is None else link + targets.numbers("offset", offset, len(link))
