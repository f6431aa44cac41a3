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
    """

    clock: int
    end: float
    model: Model | None
    widening: Widening
    noise: float
    calibration: Calibration | Deferred | None

    def later(self, x: Matrix) -> BoolArray:
        return self._leads(x) > 0

    def interval(self, loss: Loss, rows: NewRows, level: float) -> FloatArray:
        calibration = learned(self.calibration)
        assert calibration is not None
        stretch = self.widening.at(self._leads(rows.x), first_output(loss.mean(rows.link)))
        rows = rows._replace(variance=None, stretch=stretch)
        return calibration.interval(loss, rows, level)

    def drift(self, loss: Loss, rows: NewRows) -> FloatArray:
        """The variance of the link that comes of not knowing the future."""
        mean, link = loss.mean(rows.link), first_output(rows.link)
        size = self.widening.at(np.zeros(1), first_output(mean))
        errors = np.interp(self._leads(rows.x), self.widening.leads, self.widening.errors)
        information = first_output(loss.derivatives(mean, rows.link)[1] + np.zeros(mean.shape))
        variance = (errors**2 - self.noise) * size**2 / np.maximum(information, 1e-12)
        return np.where(self.later(rows.x), variance, 0 * link)

    def _leads(self, x: Matrix) -> FloatArray:
        return dense(x[:, [self.clock]])[:, 0] - self.end


def first_output(values: FloatArray) -> FloatArray:
    return values.reshape(len(values), -1)[:, 0]
