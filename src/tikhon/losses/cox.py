"""Times to an event, some of them censored."""

from dataclasses import dataclass
from typing import NoReturn

from tikhon.errors import InputError
from tikhon.losses.links import Identity
from tikhon.losses.loss import Loss
from tikhon.plain import FloatArray


@dataclass(frozen=True)
class LogHazard(Identity):
    """The prediction is the link itself: a log relative hazard."""

    scale, ratio = "the log hazard", "hazard ratio"
    in_target_units = False


@dataclass(frozen=True)
class Cox(Loss):
    """Cox's partial likelihood, with Efron's treatment of ties.

    An event is compared with the rows that were at risk at its time, so no row has a loss of its
    own. A sample's ``y`` marks the events, and its ``risk_sets`` give the likelihood.

    References
    ----------
    Cox (1972), Regression models and life-tables, JRSS B 34.
    """

    link = LogHazard()
    risk_name = "partial likelihood deviance"
    explanation = "How poorly it tells which of the rows at risk has the next event."
    known_dispersion = canonical = censored = judges_tuning = True
    takes_negative = has_mean = False

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        _refuse()

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        _refuse()

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        """Any is as good as another, since the baseline hazard takes it up."""
        return 0 * y[0]

    def formula(self, labels: list[str]) -> str:
        return "log relative hazard = sum"

    def check(self, y: FloatArray) -> None:
        if not y.any():
            raise InputError(
                "There are no events: every row is censored, so nothing can be learned of the "
                "hazard. Check that event is 1 (or true) where the event happened."
            )


def _refuse() -> NoReturn:
    raise InputError(
        'This needs a loss for each row, and loss="cox" compares rows with each other. Linear and '
        "additive models fit it, and tk.assess measures them."
    )
