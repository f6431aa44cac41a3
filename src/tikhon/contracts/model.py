"""What fitting leaves behind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from tikhon.contracts.knobs import Curve
from tikhon.plain import Columns, FloatArray, IntArray, Matrix, Plain


class Model(Plain, ABC):
    """A frozen dataclass that predicts from encoded rows."""

    @abstractmethod
    def predict(self, x: Matrix) -> FloatArray:
        """The link, shaped (rows[, outputs])."""

    def variance(self, x: Matrix) -> FloatArray | None:
        """The variance of ``predict``, or None where no valid confidence interval is known."""
        return None

    def without_variance(self) -> "Model":
        """This model, less anything large that only ``variance`` needs."""
        return self

    def attributes(self) -> dict[str, Any]:
        """What an estimator shows with a trailing underscore, such as ``coef`` for ``coef_``."""
        return {}

    def tables(self) -> dict[str, Columns]:
        """Tables for the summary, by title. The first is the main one."""
        return {}

    def notes(self) -> list[str]:
        """Sentences that a reader of the summary should not miss."""
        return []


@dataclass(frozen=True, eq=False)
class Choice(Plain):
    """The chosen model, and the evidence for it.

    ``index`` is its row of ``curve`` (one per target, if there are many), and ``method`` names
    the risk estimate. ``details`` are further attributes of the estimator, such as ``coef_path``.
    """

    model: Model
    curve: Curve
    index: int | IntArray
    method: str
    risk: float | FloatArray
    dof: float | FloatArray
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def knob(self) -> dict[str, Any]:
        chosen = self.curve.knob[self.index]
        values = {name: chosen[name] for name in chosen.dtype.names}
        return {name: value if value.ndim else value.item() for name, value in values.items()}
