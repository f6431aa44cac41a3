"""A predictor together with the evidence for its model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.contracts import Choice
from tikhon.data.calendar import duration
from tikhon.data.zones import guess_note
from tikhon.inference.coefficient_tables import CoefficientTables
from tikhon.inference.coefficients import Coefficients
from tikhon.inference.estimates import Inference
from tikhon.inference.event_coefficients import for_event
from tikhon.inference.former_summary import former_parts
from tikhon.inference.predictor import Predictor
from tikhon.inference.summarizing import summary_parts
from tikhon.inference.unshrinking import ASKED, BRIEF, PATIENT, DeferredInference, inference_of
from tikhon.numerics.threads import row_blocks
from tikhon.plain import Columns, FloatArray, Matrix
from tikhon.summary import Summary, show


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(Predictor):
    choice: Choice
    inference: Inference | DeferredInference | None = None

    @property
    def notes(self) -> list[str]:
        notes = [*self.choice.cautions, *self.choice.notes, *self.model.notes()]
        layout, readings = self.encoder.layout, self.encoder.readings
        for j, zone in layout.zones.items():
            notes += filter(None, [guess_note(layout.names[j], zone, readings[j].zone)])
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
        own = self.model.attributes()
        if self.inference and "dispersion" in own:
            # A model knows weights only, among which trials count.
            own["dispersion"] /= self.loss.dispersion
        return common | choice.knob | own | choice.attributes | choice.by_row

    def coefficient_tables(self, level: float = 0.95, errors: str = "auto") -> CoefficientTables:
        """For ``coefficients`` and ``contrast``."""
        former = Inference(obstacle="The model was saved before tikhon kept them. Fit it again.")
        return CoefficientTables(self, inference_of(self.inference or former, ASKED), level, errors)

    def coefficients_unasked(self, budget: float = PATIENT) -> Coefficients | None:
        """A linear or additive model's default table, less any intervals that take long."""
        inference = inference_of(self.inference or Inference(), budget)
        if not (inference.estimates or inference.obstacle):
            return None
        return CoefficientTables(self, inference, 0.95, "auto").coefficients()

    def unshrunk_reaches(
        self, x: Matrix, level: float, weights: FloatArray | None = None
    ) -> FloatArray | None:
        if self.inference is None or not self.inference.gives_bands:
            return None
        inference = inference_of(self.inference, PATIENT)
        if not (regressors := inference.regressors):
            return None
        if weights is None:
            blocks = (x[rows] for rows in row_blocks(x.shape[0], regressors.width))
            pairs = ((regressors.matrix(one), self.model.predict(one)) for one in blocks)
        else:
            pairs = (
                (own[None] @ regressors.matrix(rows), own[None] @ self.model.predict(rows))
                for rows, own in zip(x, weights, strict=True)
            )
        return np.concatenate([inference.reaches(*pair, level) for pair in pairs], axis=1)

    def summary(self, of_event: bool = False) -> Summary:
        """Of two classes, coefficients are the second's, unless they are ``of_event``."""
        choice = self.choice
        if self.inference is None:
            facts, tables, more = former_parts(self, choice)
        else:
            dispersion = inference_of(self.inference, BRIEF).dispersion
            dispersion = self.attributes().get("dispersion", dispersion)
            found = self.coefficients_unasked(BRIEF)
            found = for_event(found, self) if of_event else found
            facts, tables, more = summary_parts(self, choice, found, dispersion)
            if found and "modelled class" in facts:
                facts["modelled class"] = found.facts["modelled class"]
        facts = {"rows": self.rows} | facts
        if choice.forward:
            facts["  measured up to"] = f"{self.horizon} ahead"
        ignored = [f"Ignored {name!r}: {reason}." for name, reason in self.encoder.ignored.items()]
        notes = list(dict.fromkeys([*self.notes, *ignored, *more]))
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
