"""A fitted model with all that it needs to serve users' tables."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tikhon.contracts import Background, Model
from tikhon.data import targets
from tikhon.data.encoding import Encoder
from tikhon.data.layout import UNSEEN
from tikhon.data.table import Table
from tikhon.errors import InputError, look_up
from tikhon.forecasting.model import FARTHEST, no_later
from tikhon.inference.calibration import Calibration, Deferred, NewRows, learned
from tikhon.inference.centiles import between_levels
from tikhon.inference.decisions import shifted_by_costs
from tikhon.inference.forecast import Forecast
from tikhon.inference.hazard import BaselineHazard
from tikhon.inference.imputation import impute, mixture_interval
from tikhon.inference.quantiles import student
from tikhon.inference.support import Support
from tikhon.inference.synthetic import DeferredRows, SyntheticRows, from_marginals, summarized
from tikhon.losses import Loss
from tikhon.losses.classes import decide
from tikhon.plain import BoolArray, Columns, FloatArray, Matrix, Plain, dense

_LEVEL, _CLEARLY_WIDER = 0.9, 1.1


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
    calibration: Calibration | Deferred | None
    support: Support
    band_dof: float | None = None
    """Those of the model's variance, where groups leave fewer than the rows do."""
    band_factor: float | FloatArray = 1.0
    """What the choice of the knob multiplies that variance by."""
    limits: FloatArray | None = None
    """The lowest and highest values that the model is shown in each column."""
    horizons: dict[int, float] = field(default_factory=dict)
    """How far new rows may go on, without drift, in each column that rose with time."""
    weights_by_column: bool = False
    """Whether ``coef_`` follows X's columns. An earlier file's keeps the order that it had."""
    forecast: Forecast | None = None
    open_ended: tuple[int, ...] = ()
    """The times, in which a row that is later than the training rows is not unusual."""
    baseline_hazard: BaselineHazard | None = None
    costs: FloatArray | None = None
    """The cost of missing each class, if the user gave any."""
    positive: int = 1
    """Of two classes, the code of the event. The link is for the second class all the same."""
    synthetic: SyntheticRows | DeferredRows | None = None
    """None for sparse or very wide rows, and in an earlier file."""
    spreads: FloatArray | None = None
    """Each encoded column's standard deviation in the training rows. An earlier file has none."""

    @cached_property
    def synthetic_rows(self) -> SyntheticRows:
        return summarized(self.synthetic) or from_marginals(self.encoder, self.support, self.rows)

    @cached_property
    def background(self) -> Background:
        return self.synthetic_rows.background(self.encoder)

    @property
    def calibrated(self) -> Calibration | None:
        return learned(self.calibration)

    @property
    def has_probabilities(self) -> bool:
        return self.classes is not None and self.loss.has_mean

    @property
    def event(self) -> Any:
        """Of two classes, the label of the one that results are told for; otherwise None."""
        if self.classes is None or len(self.classes) > 2:
            return None
        return self.classes.tolist()[self.positive]

    @property
    def event_sign(self) -> int:
        """What turns the link into the event's: -1 if that is the first class, and otherwise 1."""
        return 1 if self.positive else -1

    def without_rows(self) -> Self:
        """With what held-out rows teach in place of those rows."""
        forecast = self.forecast
        if forecast:
            forecast = replace(forecast, calibration=learned(forecast.calibration))
        synthetic = summarized(self.synthetic)
        return replace(self, calibration=self.calibrated, forecast=forecast, synthetic=synthetic)

    def link(self, table: Table, offset: Any = None) -> FloatArray:
        link = self.encoded_link(self.limited(self.encoder.encode(table)))
        shift = self.shift(offset, link)
        return link if shift is None else link + shift

    def encoded_link(self, x: Matrix) -> FloatArray:
        """Without any offset."""
        forecast = self.forecast
        if not (forecast and forecast.model and (later := forecast.later(x)).any()):
            return self.model.predict(x)
        ahead = forecast.model.predict(x[later])
        link = np.empty((len(later), *ahead.shape[1:]))
        link[later] = ahead
        if not later.all():
            link[~later] = self.model.predict(x[~later])
        return link

    def predictions(self, link: FloatArray) -> np.ndarray[Any, Any]:
        """Numbers in the target's units, or the class labels of least expected cost."""
        if self.classes is None:
            return self.loss.mean(link)
        return self.classes[decide(self.margins(link), len(self.classes)).astype(np.intp)]

    def margins(self, link: FloatArray) -> FloatArray:
        """What decides the class. A fit that has no probabilities has already met the costs."""
        if self.costs is None or not self.has_probabilities:
            return link
        return shifted_by_costs(link, self.costs)

    def probabilities(self, link: FloatArray) -> FloatArray:
        """One column per class."""
        if link.ndim == 1:
            return np.column_stack([self.loss.mean(-link), self.loss.mean(link)])
        return self.loss.mean(link)

    def survival(self, link: FloatArray, times: Any, strata: Any = None) -> FloatArray:
        """Rows by times."""
        if self.baseline_hazard is None:
            raise InputError('Only a model that was fitted with loss="cox" predicts survival.')
        return self.baseline_hazard.survival(link, times, strata)

    def interval(
        self,
        table: Table,
        level: float = 0.95,
        kind: str = "prediction",
        offset: Any = None,
        weights: Any = None,
        trials: Any = None,
    ) -> tuple[FloatArray, FloatArray]:
        ends_of = look_up(
            "kind of interval called", kind, {"prediction": self._of_rows, "confidence": self._band}
        )
        if not 0 < level < 1:
            raise InputError(
                f"An interval's level lies between 0 and 1, as 0.95 does, not {level}."
            )
        x, unknown = self._encoded(table)
        link = self.encoded_link(x := self.limited(x))
        shift = self.shift(offset, link)
        given = None if weights is None else targets.given_weights(weights, len(table))
        rows = NewRows(x, link if shift is None else link + shift, None, shift, given)
        rows = rows._replace(trials=self._trials(trials, len(table)))
        ends = ends_of(rows._replace(variance=self._variance(x)), level)
        if unknown is not None:
            ends[:, unknown.any(axis=1)] = self._imputed(ends_of, rows, unknown, level)
        return ends[0], ends[1]

    def outside(self, table: Table) -> BoolArray:
        x, unknown = self._encoded(table)
        runaway, x = self._run_away(x), self._in_the_present(x)
        outside = self.support.outside(x) | runaway
        for cover in self.calibrated.covers if self.calibrated else ():
            outside |= cover.outside(x)
        if unknown is not None and len(rows := np.flatnonzero(unknown.any(axis=1) & ~outside)):
            outside[rows] = self._gaps_matter(x[rows], unknown[rows])
        return outside

    def causes(self, table: Table) -> BoolArray:
        """For rows that are ``outside``, the columns in use that make them so, if any one does."""
        x, unknown = self._encoded(table)
        runaway, x = self._run_away(x), dense(self._in_the_present(x))
        causes = (x < self.support.floor) | (x > self.support.ceiling)
        if self.forecast:
            causes[:, self.forecast.clock] |= runaway & ~causes.any(axis=1)
        causes |= False if unknown is None else unknown & ~causes.any(axis=1, keepdims=True)
        for cover in self.calibrated.covers if self.calibrated else ():
            if len(rows := np.flatnonzero(cover.outside(x) & ~causes.any(axis=1))):
                causes[rows, cover.farthest_columns(x[rows])] = True
        for flag, source in self.encoder.layout.flags.items():
            causes[:, source] |= causes[:, flag]
        return causes[:, : len(self.encoder.used)]

    def band_reaches(
        self,
        x: Matrix,
        variance: FloatArray,
        level: float,
        weights: FloatArray | None = None,
        drift: FloatArray | float = 0.0,
    ) -> FloatArray:
        """How far a confidence interval reaches below and above the link, of this ``variance``.

        With ``weights``, x is a stack of tables, and the links are their weighted means.
        """
        dof = self.band_dof or (np.inf if self.loss.classes else self.rows - self.dof)
        multiple = student(dof, (1 - level) / 2)
        variance = self.band_factor * self._unevenness(x, weights, variance.shape) * variance
        reaches = np.array([multiple * np.sqrt(variance)] * 2)
        if (unshrunk := self.unshrunk_reaches(x, level, weights)) is not None:
            unshrunk = unshrunk.reshape(reaches.shape)
            reaches = np.where(np.isnan(unshrunk), reaches, unshrunk)
        return np.sqrt(reaches**2 + multiple**2 * drift)

    def effects(self) -> dict[str, Columns]:
        """The model's partial effects, with errors that follow the noise."""
        effects = self.model.effects()
        if effects and self.calibrated and self.calibrated.is_uneven:
            for name, factors in self.calibrated.effect_factors.items():
                effects[name]["se"] = effects[name]["se"] * np.sqrt(factors)
        return effects

    def _unevenness(
        self, x: Matrix, weights: FloatArray | None, shape: tuple[int, ...]
    ) -> FloatArray | float:
        if not (self.calibrated and self.calibrated.is_uneven):
            return 1.0
        rows = dense(x).reshape(-1, x.shape[-1])
        factors = self.calibrated.band_factors(rows, self.model.predict(rows))
        if weights is not None:
            factors = np.vecdot(weights, factors.reshape(weights.shape))
        return factors.reshape(shape)

    def unshrunk_reaches(
        self, x: Matrix, level: float, weights: FloatArray | None = None
    ) -> FloatArray | None:
        """Those of a refit without the penalty, if bands come from one. NaN where it has none."""
        return None

    def _variance(self, x: Matrix) -> FloatArray | None:
        return self.model.variance(self._before_forecast(x))

    def _before_forecast(self, x: Matrix) -> Matrix:
        """A forecast takes over from the model at the last training time."""
        if self.forecast and self.forecast.model:
            return no_later(x, self.forecast.clock, self.forecast.end)
        return x

    def _run_away(self, x: Matrix) -> BoolArray | bool:
        """Which later rows a fit that goes on as it is sends beyond any trend."""
        if not self.forecast or not np.isfinite(self.forecast.bounds).any():
            return False
        return self.forecast.has_run_away(x, self.encoded_link(self.limited(x)))

    def _in_the_present(self, x: Matrix) -> Matrix:
        """The rows at the last training time, if they are later and trends are followed so far."""
        if not self.open_ended:
            return x
        x, columns = dense(x).copy(), list(self.open_ended)
        first, last = self.support.lowest[columns], self.support.highest[columns]
        near = x[:, columns] <= last + FARTHEST * (last - first)
        x[:, columns] = np.where(near, np.minimum(x[:, columns], last), x[:, columns])
        return x

    def _gaps_matter(self, x: FloatArray, unknown: BoolArray) -> BoolArray | bool:
        """Whether not knowing these cells makes a number's interval clearly wider."""
        if self.classes is not None or self.loss.levels or self.loss.censored:
            return True
        link = self.encoded_link(x)
        rows = NewRows(x, link, None, np.zeros_like(link) if self.needs_offset else None, None)
        ends = self._of_rows(rows, _LEVEL), self._imputed(self._of_rows, rows, unknown, _LEVEL)
        plain, wider = ((upper - lower).reshape(len(x), -1) for lower, upper in ends)
        return np.any(wider > _CLEARLY_WIDER * plain, axis=1)

    def _of_rows(self, rows: NewRows, level: float) -> FloatArray:
        if self.loss.censored:
            raise InputError(
                "A Cox model predicts a survival curve in place of a prediction interval. Use "
                'predict_survival (--times), or kind="confidence" for the log relative hazard.'
            )
        if self.loss.levels:
            return between_levels(self.loss.levels, rows.link, level)
        if self.classes is not None or self.calibrated is None:
            raise InputError("A class has no prediction interval. Use its probabilities.")
        ends = self.calibrated.interval(self.loss, rows, level)
        if self.forecast and (later := self.forecast.later(rows.x)).any():
            ends[:, later] = self.forecast.interval(self.loss, rows.take(later), level)
        return ends

    def _band(self, rows: NewRows, level: float) -> FloatArray:
        if rows.variance is None or self.loss.levels:
            raise InputError(
                f"No valid confidence interval is known for this {self.family} model."
                + (' Use kind="prediction".' if self.calibration else "")
            )
        drift = self.forecast.drift(self.loss, rows) if self.forecast else 0.0
        below, above = self.band_reaches(
            self._before_forecast(rows.x), rows.variance, level, None, drift
        )
        return np.array([self.loss.mean(rows.link - below), self.loss.mean(rows.link + above)])

    def _imputed(
        self,
        ends_of: Callable[[NewRows, float], FloatArray],
        rows: NewRows,
        unknown: BoolArray,
        level: float,
    ) -> FloatArray:
        """The ends for the rows that have unknown cells, over the values that those might have."""
        assert self.support.quantiles is not None
        rows = rows.take(which := np.asarray(unknown.any(axis=1)))
        x, link, shift = rows.x, rows.link, rows.offset
        means, intervals, variance = list[FloatArray](), [], None
        for drawn in impute(self.encoder.layout, self.support.quantiles, x, unknown[which]):
            own = self.encoded_link(drawn) + (0 if shift is None else shift)
            # A variance is dear, and differs little between the draws.
            variance = variance if means else self._variance(drawn)
            means.append(self._centre(own))
            intervals.append(ends_of(rows._replace(x=drawn, link=own, variance=variance), level))
        return mixture_interval(self._centre(link), np.array(means), np.array(intervals), level)

    def _centre(self, link: FloatArray) -> FloatArray:
        return link.mean(axis=1) if self.loss.levels else self.loss.mean(link)

    def limited(self, x: Matrix) -> Matrix:
        return x if self.limits is None else np.clip(dense(x), *self.limits)

    def _encoded(self, table: Table) -> tuple[Matrix, BoolArray | None]:
        """The rows, and any cells that training gave no way to handle."""
        x, gaps = self.encoder.encode_with_gaps(table)
        unseen = [j for j in self.encoder.layout.categories if (x[:, j] == UNSEEN).any()]
        if self.support.quantiles is None or not (gaps or unseen):
            return x, None
        unknown = np.zeros(x.shape, bool)
        for j, cells in (gaps | {j: x[:, j] == UNSEEN for j in unseen}).items():
            unknown[:, j] = cells
        return x, unknown

    def _trials(self, trials: Any, rows: int) -> FloatArray | None:
        if trials is None:
            return None
        if not (self.calibrated and self.calibrated.follows_trials):
            raise InputError("The model was fitted without trials, so it takes none to predict.")
        if not (tried := targets.trials(trials, rows)).all():
            raise InputError(f"A share needs a trial at least, and row {tried.argmin()} has none.")
        return tried

    def shift(self, offset: Any, link: FloatArray) -> FloatArray | None:
        if self.needs_offset != (offset is not None):
            how = (
                "with an offset, so it needs one"
                if offset is None
                else "without an offset, so it takes none"
            )
            raise InputError(f"The model was fitted {how} to predict.")
        return None if offset is None else targets.offsets(offset, self.loss, link.shape)
