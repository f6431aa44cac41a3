"""A fitted model with all that it needs to serve users' tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.contracts import Model
from tikhon.data import targets
from tikhon.data.encoding import Encoder
from tikhon.data.table import Table
from tikhon.errors import InputError, look_up
from tikhon.inference.intervals import ResidualQuantiles, confidence_interval
from tikhon.inference.support import Support
from tikhon.losses import Loss
from tikhon.losses.classes import decide
from tikhon.plain import BoolArray, FloatArray, Plain


@dataclass(frozen=True, eq=False)
class Predictor(Plain):
    family: str
    rows: int
    encoder: Encoder
    loss: Loss
    classes: np.ndarray[Any, Any] | None
    needs_offset: bool
    model: Model
    dof: float | FloatArray
    quantiles: ResidualQuantiles | None
    support: Support

    @property
    def has_probabilities(self) -> bool:
        return self.classes is not None and self.loss.has_mean

    def link(self, table: Table, offset: Any = None) -> FloatArray:
        return self._shifted(self.model.predict(self.encoder.encode(table)), offset)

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
        link = self._shifted(self.model.predict(x), offset)
        variance = self.model.variance(x)
        if kind == "prediction":
            if self.quantiles is None:
                raise InputError("A class has no prediction interval. Use its probabilities.")
            return self.quantiles.interval(self.loss, link, variance, level)
        if variance is None:
            raise InputError(
                f"No valid confidence interval is known for this {self.family} model."
                + (' Use kind="prediction".' if self.quantiles else "")
            )
        return confidence_interval(self.loss, link, variance, self.rows - self.dof, level)

    def outside(self, table: Table) -> BoolArray:
        return self.support.outside(self.encoder.encode(table))

    def _shifted(self, link: FloatArray, offset: Any) -> FloatArray:
        if self.needs_offset != (offset is not None):
            how = (
                "with an offset, so it needs one"
                if offset is None
                else "without an offset, so it takes none"
            )
            raise InputError(f"The model was fitted {how} to predict.")
        return link if offset is None else link + targets.numbers("offset", offset, len(link))
