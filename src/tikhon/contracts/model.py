"""What fitting leaves behind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from tikhon.contracts.background import Attribution, Background
from tikhon.contracts.knobs import Curve
from tikhon.contracts.regressors import Listing
from tikhon.plain import Columns, FloatArray, IntArray, Knobs, Matrix, Plain


class Equation(NamedTuple):
    """A link as a sum of named terms. ``weights`` has the intercept's row, then one for each."""

    terms: tuple[str, ...]
    weights: FloatArray


class Model(Plain, ABC):
    """A frozen dataclass that predicts from encoded rows."""

    keeps_rows: ClassVar[bool] = False
    """Whether it needs training rows to predict. If not, its file holds nothing by row."""
    allows_for_choice: ClassVar[bool] = False
    """Whether ``variance`` counts the uncertainty of how much to penalize."""
    allows_for_dispersion: ClassVar[bool] = False
    """Whether ``variance`` rests on an estimated dispersion, even for counts."""

    @abstractmethod
    def predict(self, x: Matrix) -> FloatArray:
        """The link, shaped (rows[, outputs])."""

    def variance(self, x: Matrix) -> FloatArray | None:
        """The variance of ``predict``, or None where no valid confidence interval is known."""
        return None

    def variance_of_means(self, x: FloatArray, weights: FloatArray) -> FloatArray | None:
        """That of weighted means of links, if it is known. ``x`` is shaped (means, rows, columns),
        and ``weights``, shaped (means, rows), sum to 1 in each."""
        return self.variance(x[:, 0]) if x.shape[1] == 1 else None

    def scaled_variance(self, factors: FloatArray) -> "Model":
        """This model with each target's variance multiplied. Any model that has one must say."""
        return self

    def error_directions(self, x: Matrix) -> FloatArray | None:
        """What the links' errors are, times independent standard normal variables; if known."""
        return None

    def with_error_root(self, root: FloatArray) -> "Model":
        """This model, with ``root`` times standard normal variables in place of those."""
        raise NotImplementedError

    def influences(self, at: FloatArray, x: FloatArray) -> FloatArray | None:
        """How far the link at each row of ``at`` follows each training row of ``x``, up to a
        factor. None if that is unknown, or if ``variance`` is a sandwich already."""
        return None

    def map_effect_influences(
        self, function: Callable[[FloatArray], FloatArray], x: FloatArray
    ) -> dict[str, FloatArray]:
        """A function of each row of the same, for each of the ``effects`` on its grid."""
        return {}

    def interacting(self, width: int) -> list[Sequence[int]]:
        """The sets of columns in which the model is local, and knows only where rows have been."""
        return []

    def without_variance(self) -> "Model":
        """This model, less anything large that only ``variance`` needs."""
        return self

    def design_weights(self) -> Equation | None:
        """The weight of every column of a linear model's design."""
        return None

    def listing(self) -> Listing | None:
        """Its slopes and categories, if the link has such terms."""
        return None

    def design_matrix(self, x: Matrix) -> Matrix | None:
        """The columns that a linear model weighs."""
        return None

    def shifted(self, shifts: FloatArray) -> "Model":
        """With these added to its intercepts. A family that ``needs_calibration`` has it."""
        raise NotImplementedError

    def with_unbounded(self, directions: FloatArray) -> "Model":
        """This model, told that its intercept and weights could go on for ever along these."""
        return self

    def equation(self) -> Equation | None:
        """The link in terms that a spreadsheet can work out, if it has such a form."""
        return None

    def monotone(self) -> dict[int, int]:
        """The columns in which the link never falls (1), or never rises (-1)."""
        return {}

    def effects(self) -> dict[str, Columns]:
        """Each term's partial effect, if the link is a sum of curves."""
        return {}

    def contributions(self, x: Matrix) -> dict[str, FloatArray]:
        """The values of those ``effects`` in these rows."""
        return {}

    def shapley_values(self, x: Matrix, background: Background) -> Attribution:
        """Each column's share of the link. By default they are found by predicting.

        A model that knows them exactly says so here. Those of a weighted sum of models are the
        same sum of theirs, each against ``background.transformed`` as its inputs are.
        """
        return background.shapley(self.predict, x)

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
class ForwardCheck(Plain):
    """The ``risk`` of forecasts up to ``horizon`` ahead in the column ``clock``, and their blend.

    ``departures`` is for a chart. Its rows are some forecasts' origins, their times, and how far
    they lay above the fit to all rows.
    """

    clock: int
    horizon: float
    risk: float | FloatArray
    shares: dict[str, float]
    departures: FloatArray


@dataclass(frozen=True, eq=False)
class Choice(Plain):
    """The evidence for a chosen model. No prediction depends on it.

    ``index`` is the model's row of ``curve`` (one per target, if there are many), and ``method``
    names the risk estimate. ``attributes``, ``tables`` and ``notes`` are like a model's, but need
    the whole search or the training rows. ``importance`` is by column, where it was measured.
    ``by_row`` are attributes with a value for each row, and ``cautions`` are doubts about the rows.
    If the model's variance allows for serial noise, that has the variance ``noise_level`` along the
    fit, on ``noise_dof`` degrees of freedom.
    """

    curve: Curve
    index: int | IntArray
    method: str
    risk: float | FloatArray
    dof: float | FloatArray
    attributes: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Columns] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    importance: dict[str, float] | None = None
    by_row: dict[str, FloatArray] = field(default_factory=dict)
    cautions: tuple[str, ...] = ()
    noise_level: float | None = None
    noise_dof: float | None = None
    forward: ForwardCheck | None = None

    @property
    def chosen(self) -> Knobs:
        return self.curve.knob[self.index]

    @property
    def knob(self) -> dict[str, Any]:
        chosen = self.chosen
        values = {name: chosen[name] for name in chosen.dtype.names}
        return {name: value if value.ndim else value.item() for name, value in values.items()}

    def with_attributes(self, **attributes: Any) -> "Choice":
        return replace(self, attributes=self.attributes | attributes)


WILD_LINK = 1e150
"""A held-out prediction beyond this is from a fit that had nothing to go on."""


class HeldOut(NamedTuple):
    """Predictions of the chosen candidate, each from a fit that did not see its row."""

    rows: IntArray
    predictions: FloatArray


class Selected(NamedTuple):
    model: Model
    choice: Choice
    held_out: HeldOut
