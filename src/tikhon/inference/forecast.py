"""What serves the rows that are later than all training rows."""

from dataclasses import dataclass

import numpy as np

from tikhon.contracts import Model
from tikhon.inference.calibration import Calibration, Deferred, NewRows, learned
from tikhon.inference.widening import Widening
from tikhon.losses import Loss
from tikhon.plain import BoolArray, FloatArray, Matrix, Plain, dense


@dataclass(frozen=True, eq=False)
class Forecast(Plain):
    """For rows whose column ``clock`` is past ``end``. ``model`` is None if the fit serves them.

    ``noise`` is the variance that no forecast could remove, in the units of ``widening`` squared.
    ``scales`` are each target's errors over the first's. A link beyond ``bounds`` has run away.
    """

    clock: int
    end: float
    model: Model | None
    widening: Widening
    noise: float
    scales: FloatArray
    bounds: FloatArray
    calibration: Calibration | Deferred | None

    def later(self, x: Matrix) -> BoolArray:
        return self._leads(x) > 0

    def has_run_away(self, x: Matrix, link: FloatArray) -> BoolArray:
        links = link.reshape(len(link), -1)
        return self.later(x) & np.any((links < self.bounds[0]) | (links > self.bounds[1]), axis=1)

    def interval(self, loss: Loss, rows: NewRows, level: float) -> FloatArray:
        calibration = learned(self.calibration)
        assert calibration is not None
        stretch = self.widening.at(self._leads(rows.x), first_output(loss.mean(rows.link)))
        rows = rows._replace(variance=None, stretch=stretch)
        return calibration.interval(loss, rows, level)

    def drift(self, loss: Loss, rows: NewRows) -> FloatArray:
        """The variance of the link that comes of not knowing the future."""
        mean = loss.mean(rows.link)
        first, leads = first_output(mean), self._leads(rows.x)
        total = (self.widening.errors[0] * self.widening.at(leads, first)) ** 2
        drift = (total - self.noise * self.widening.by_level(first) ** 2) * (leads > 0)
        information = np.maximum(loss.derivatives(mean, rows.link)[1], 1e-12)
        return np.outer(drift, self.scales**2).reshape(mean.shape) / information

    def _leads(self, x: Matrix) -> FloatArray:
        return dense(x[:, [self.clock]])[:, 0] - self.end


def first_output(values: FloatArray) -> FloatArray:
    return values.reshape(len(values), -1)[:, 0]
