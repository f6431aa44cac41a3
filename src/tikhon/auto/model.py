"""The automatic model: a weighted sum of other models' links."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tikhon.auto.transform import Inputs
from tikhon.contracts import Attribution, Background, Model
from tikhon.contracts.background import MOST_PLAYERS
from tikhon.data.layout import UNSEEN
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix, Plain


def smoothed_probabilities(link: FloatArray, pseudo_share: float, per_class: bool) -> FloatArray:
    """Log odds after adding ``pseudo_share`` to each class's probability, which keeps their order.

    A sample without a single exception still can't show that there are none.
    """
    if not pseudo_share:
        return link
    scores = link if per_class else np.stack([np.zeros_like(link), link], axis=-1)
    scores = np.logaddexp(
        scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True), np.log(pseudo_share)
    )
    return (
        scores - scores.mean(axis=-1, keepdims=True)
        if per_class
        else scores[..., 1] - scores[..., 0]
    )


def soft_log_odds(chances: FloatArray) -> FloatArray:
    """Like log odds between 0.1 and 0.9, but defined for fits that stray below 0 or above 1."""
    logs = np.arcsinh(10 * chances)
    return logs if chances.ndim > 1 else logs - np.arcsinh(10 * (1 - chances))


@dataclass(frozen=True, eq=False)
class Scale(Plain):
    """From what a kernel was fitted to, to the link: ``shift + slope * f``, or of ``exp(f)``.

    ``ceiling`` is set for a fit to logarithms, and bounds them.
    """

    slope: float
    shift: FloatArray
    ceiling: float | None = None
    bend: float = 0.0
    """For fits to class indicators, the weight of their ``soft_log_odds``."""

    def apply(self, fitted: FloatArray) -> FloatArray:
        if self.ceiling is not None:
            fitted = np.exp(np.minimum(fitted, self.ceiling))
        link = self.shift + self.slope * fitted
        return link + self.bend * soft_log_odds(fitted) if self.bend else link


@dataclass(frozen=True, eq=False)
class Averaged(Model):
    """The mean of some fits, rescaled.

    With ``grouped``, the fits have one more column, the row's group, and a new row's is unseen.
    """

    fits: tuple[Model, ...]
    scale: Scale
    grouped: bool

    keeps_rows = True

    def predict(self, x: FloatArray) -> FloatArray:
        if self.grouped:
            x = np.column_stack([x, np.full(len(x), UNSEEN)])
        return self.scale.apply(np.mean([fit.predict(x) for fit in self.fits], axis=0))

    def interacting(self, width: int) -> list[Sequence[int]]:
        return [range(width)]


@dataclass(frozen=True, eq=False)
class Member(Plain):
    weight: float
    inputs: Inputs
    model: Model


@dataclass(frozen=True, eq=False)
class Blend(Model):
    """``constant + sum(weight * link)``, but no less than ``floor``.

    Class probabilities are smoothed by ``pseudo_share``, and quantiles are ``sorted``. The members
    see only the encoded ``columns``, if those are given. ``signs`` tells which they hold monotone.
    """

    constant: FloatArray
    members: tuple[Member, ...]
    pseudo_share: float = 0.0
    floor: float = -np.inf
    sorted: bool = False
    columns: IntArray | None = None
    signs: dict[int, int] = field(default_factory=dict)

    @property
    def keeps_rows(self) -> bool:  # type: ignore[override]
        return any(member.model.keeps_rows for member in self.members)

    def predict(self, x: Matrix) -> FloatArray:
        link = np.full((x.shape[0], *np.shape(self.constant)), self.constant)
        for rows in row_blocks(x.shape[0], x.shape[1], 2**22):
            seen = self._seen(x[rows])
            for member in self.members:
                link[rows] += member.weight * member.model.predict(member.inputs.apply(seen))
        return self.finished(link)

    def finished(self, link: FloatArray) -> FloatArray:
        """From the weighted sum to the link."""
        link = np.maximum(np.sort(link) if self.sorted else link, self.floor)
        return smoothed_probabilities(link, self.pseudo_share, np.ndim(self.constant) > 0)

    def shapley_values(self, x: Matrix, background: Background) -> Attribution:
        """The members' own, added up. A floor or smoothing makes the link no such sum, so it is
        then explained whole, unless it is too wide for that."""
        is_sum = not (self.pseudo_share or self.sorted or self.floor > -np.inf)
        if not is_sum and background.players <= MOST_PLAYERS:
            return super().shapley_values(x, background)
        baseline = self.constant
        values = np.zeros((x.shape[0], background.players, *np.shape(baseline)))
        seen, players = background.of_columns(self._seen(np.arange(x.shape[1])[None])[0].tolist())
        for member in self.members:
            inputs = member.inputs
            shown = seen.transformed(inputs.apply, inputs.appended)
            own = member.model.shapley_values(inputs.apply(self._seen(x)), shown)
            baseline = baseline + member.weight * own.baseline
            values[:, players] += member.weight * own.values
        total = Attribution(baseline, values)
        return total if is_sum else total.summing_to(self.predict(x))

    def shifted(self, shifts: FloatArray) -> "Blend":
        return replace(self, constant=np.asarray(self.constant + shifts))

    def monotone(self) -> dict[int, int]:
        return self.signs

    def interacting(self, width: int) -> list[Sequence[int]]:
        local = any(member.model.interacting(width) for member in self.members)
        return [range(width)] if local else []

    def _seen(self, x: Matrix) -> Matrix:
        return x if self.columns is None else x[:, self.columns]
