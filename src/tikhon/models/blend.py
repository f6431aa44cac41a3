"""The automatic model: a weighted sum of other models' links."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tikhon.contracts import Model
from tikhon.data.layout import UNSEEN
from tikhon.models.inputs import Inputs
from tikhon.models.probing import IMPORTANCE_TABLE
from tikhon.plain import Columns, FloatArray, Matrix, Plain
from tikhon.threads import row_blocks


def hedged(link: FloatArray, doubt: float, per_class: bool) -> FloatArray:
    """Log odds after adding ``doubt`` to each class's probability, which keeps their order.

    A sample without a single exception still can't show that there are none.
    """
    if not doubt:
        return link
    scores = link if per_class else np.stack([np.zeros_like(link), link], axis=-1)
    scores = np.logaddexp(
        scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True), np.log(doubt)
    )
    return (
        scores - scores.mean(axis=-1, keepdims=True)
        if per_class
        else scores[..., 1] - scores[..., 0]
    )


@dataclass(frozen=True, eq=False)
class Scale(Plain):
    """From what a kernel was fitted to, to the link: ``shift + slope * f``, or of ``exp(f)``.

    ``ceiling`` is set for a fit to logarithms, and bounds them.
    """

    slope: float
    shift: FloatArray
    ceiling: float | None = None

    def apply(self, fitted: FloatArray) -> FloatArray:
        if self.ceiling is not None:
            fitted = np.exp(np.minimum(fitted, self.ceiling))
        return self.shift + self.slope * fitted


@dataclass(frozen=True, eq=False)
class Averaged(Model):
    """The mean of some fits, rescaled.

    With ``grouped``, the fits have one more column, the row's group, and a new row's is unseen.
    """

    fits: tuple[Model, ...]
    scale: Scale
    grouped: bool

    def predict(self, x: FloatArray) -> FloatArray:
        if self.grouped:
            x = np.column_stack([x, np.full(len(x), UNSEEN)])
        return self.scale.apply(np.mean([fit.predict(x) for fit in self.fits], axis=0))


@dataclass(frozen=True, eq=False)
class Member(Plain):
    weight: float
    inputs: Inputs
    model: Model


@dataclass(frozen=True, eq=False)
class Blend(Model):
    """``constant + sum(weight * link)``, and for classes ``hedged`` by ``doubt``."""

    constant: FloatArray
    members: tuple[Member, ...]
    doubt: float = 0.0
    leaderboard: Columns = field(default_factory=dict)
    importance: Columns = field(default_factory=dict)
    remarks: tuple[str, ...] = ()

    def predict(self, x: Matrix) -> FloatArray:
        link = np.full((x.shape[0], *np.shape(self.constant)), self.constant)
        for rows in row_blocks(x.shape[0], x.shape[1], 2**22):
            for member in self.members:
                own = member.model.predict(member.inputs.apply(x[rows]))
                link[rows] += member.weight * own
        return hedged(link, self.doubt, np.ndim(self.constant) > 0)

    def attributes(self) -> dict[str, Any]:
        shares = zip(self.leaderboard["model"], self.leaderboard["share"].tolist(), strict=True)
        return {
            "shares": {name: share for name, share in shares if share > 0},
            "importance": dict(zip(*self.importance.values(), strict=True)),
        }

    def tables(self) -> dict[str, Columns]:
        return {"Leaderboard": self.leaderboard, IMPORTANCE_TABLE: self.importance}

    def notes(self) -> list[str]:
        return list(self.remarks)
