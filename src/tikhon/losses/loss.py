"""What a loss must say of itself. Other code asks it, and never what type or name it has."""

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from tikhon.errors import InputError
from tikhon.losses.links import Identity, Link
from tikhon.plain import FloatArray, Plain

# Newton's method for one number has long converged by then.
_MAX_STEPS = 100


class Loss(Plain, ABC):
    """A row's loss as a function of its link: the prediction before ``link.inverse`` is applied.

    To write your own, make a frozen dataclass with ``deviance`` and ``derivatives``, and set the
    attributes whose defaults don't hold. Arguments broadcast, and may be in single precision.

    References
    ----------
    McCullagh and Nelder (1989), Generalized Linear Models, 2nd edition, chapter 2.
    """

    link: ClassVar[Link] = Identity()

    risk_name: ClassVar[str] = "mean deviance"

    explanation: ClassVar[str] = ""
    """What the risk measures, for a reader who is no statistician."""

    centre: ClassVar[str] = "the mean"
    """What ``constant`` predicts, in words."""

    known_dispersion: ClassVar[bool] = False
    """Whether the deviance is a log likelihood as it stands, with no dispersion to estimate."""

    variance_power: ClassVar[float] = 0.0
    """The variance of y is the dispersion times this power of the mean."""

    takes_offset: ClassVar[bool] = True
    """Whether a known amount may be added to each row's link."""

    robust: ClassVar[bool] = False
    """Whether a row's pull is bounded however far off its target is, so that none needs capping."""

    takes_negative: ClassVar[bool] = True

    ceiling: ClassVar[float] = np.inf
    """The largest target that there can be."""

    takes_trials: ClassVar[bool] = False
    """Whether a target may be successes out of a number of trials."""

    discrete: ClassVar[bool] = False
    """Whether whole-number targets are counts, so that intervals end on whole numbers."""

    quadratic: ClassVar[bool] = False
    """Whether a fit is least squares, for which cross-products and one step are enough."""

    canonical: ClassVar[bool] = False
    """Whether the hessian is free of y, as under a likelihood's canonical link."""

    smooth: ClassVar[bool] = True
    """Whether Newton's method applies. If not, only ``assess`` and the hinge's solver take it."""

    has_mean: ClassVar[bool] = True
    """Whether the link gives a mean or probabilities, and not only a decision."""

    censored: ClassVar[bool] = False
    """Whether the target is a time to an event, and rows have a loss only together."""

    judges_tuning: ClassVar[bool] = False
    """Whether ``Tuned`` compares regressors by this loss, and not by their squared error."""

    classes: int = 0
    """The number of classes, or 0 for a numeric target."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def outputs(self) -> int:
        """The links of a row. If there are several, they lie along a last axis."""
        return self.classes if self.classes > 2 else 1

    @property
    def levels(self) -> tuple[float, ...]:
        """The quantiles of y that the links estimate, if that is what they do."""
        return ()

    @property
    def dispersion(self) -> float:
        """That of a row of mean weight, if ``known_dispersion``."""
        return 1.0

    @property
    def ratio_name(self) -> str | None:
        """What the exponential of a coefficient is called, if it means anything."""
        return "rate ratio" if self.discrete and self.link.explosive else self.link.ratio

    @property
    def learns(self) -> bool:
        """Whether it has a parameter that ``learn`` sets, in turns with the fit."""
        return False

    def learn(
        self, y: FloatArray, link: FloatArray, weights: FloatArray, spent: float = 0.0
    ) -> "Loss":
        """With the parameter that suits a fit of ``spent`` degrees of freedom for each row."""
        return self

    def attributes(self) -> dict[str, Any]:
        """What an estimator shows with a trailing underscore, such as ``theta`` for ``theta_``."""
        return {}

    @abstractmethod
    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        """Twice the loss that a fit minimizes, in a new array."""

    @abstractmethod
    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The gradient and the (diagonal) hessian of half the deviance, in the link.

        Where the hessian can be negative, give its expected value.
        """

    def joint_derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For several outputs: the gradient, and c of the Hessian ``diag(c) - outer(c, c)``."""
        raise NotImplementedError

    def information(self, hessian: FloatArray, link: FloatArray) -> FloatArray:
        """The hessian's expected value (Fisher's information), which REML calls for.

        A row's own hessian can depend on its luck: a robust loss has next to none at an outlier.
        """
        if self.canonical:
            return hessian
        shape = self.link.inverse_derivative(link) ** 2 / self.variance(self.mean(link))
        return shape * (hessian.sum() / shape.sum())

    def majorizing(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The gradient, and a hessian that gives a sound Newton step for any set of rows."""
        gradient, hessian = self.derivatives(y, link)
        return gradient, self.information(np.broadcast_to(hessian, gradient.shape), link)

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        """What a prediction is judged by."""
        return self.deviance(y, link)

    def least_risk(self, y: FloatArray, weights: FloatArray) -> float:
        """What ``risk`` charges even perfect predictions, on average."""
        return 0.0

    def risk_of_predictions(self, y: FloatArray, predictions: FloatArray) -> FloatArray:
        """``risk``, given what an estimator returns: means, or a column for each class."""
        return self.risk(y, self.link(predictions))

    def mean(self, link: FloatArray) -> FloatArray:
        """The prediction in the target's units, or as a probability."""
        return self.link.inverse(link)

    def variance(self, mean: FloatArray) -> FloatArray:
        """The variance of y at a dispersion of 1."""
        return mean**self.variance_power

    def relative_variance(self, mean: FloatArray, unit: float) -> FloatArray:
        """``variance`` up to a factor, kept positive and in range for means of about ``unit``."""
        return self.variance(np.maximum(mean / unit, 1e-8))

    def within_reach(self, y: FloatArray) -> FloatArray:
        """For a ``robust`` loss: targets that give the same fit, with none absurdly far away."""
        return y

    def is_binary(self, y: FloatArray) -> bool:
        """Whether each row is one trial's outcome, which has no dispersion of its own."""
        return bool(self.classes)

    def has_dispersion(self, y: FloatArray) -> bool:
        """Whether rows could vary more than the likelihood says. Single trials can't."""
        return not (self.censored or (self.is_binary(y) and self.dispersion == 1))

    def events(self, y: FloatArray) -> int | None:
        """How many targets are off the edge of their range, if others are on it: those could draw
        the link away for ever."""
        edge = max(0 if self.takes_negative else np.sum(y == 0), np.sum(y == self.ceiling))
        return int(len(y) - edge) if edge else None

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        """The best link that ignores the predictors, by Newton's method with halved steps."""
        shift = np.zeros(len(y)) if offset is None else offset
        link = self.link(np.asarray(np.average(y, weights=weights))) - np.average(
            shift, weights=weights
        )
        for _ in range(_MAX_STEPS):
            gradient, hessian = self.derivatives(y, link + shift)
            step = weights @ gradient / max(weights @ hessian, 1e-12 * weights.sum())
            value = weights @ self.deviance(y, link + shift)
            while (
                link - step != link and not weights @ self.deviance(y, link - step + shift) < value
            ):
                step /= 2
            if link - step == link:
                break
            link = link - step
        return link

    def initial_link(self) -> FloatArray | None:
        """A link near the answer, if the loss is too sharp to be fitted from a constant."""
        return None

    def stabilized(self, y: FloatArray, offset: FloatArray | None) -> FloatArray:
        """The target as columns of about even variance, for a least-squares look at the rows."""
        if offset is not None:
            y = self.link.without_offset(y, offset)
        return (np.sqrt(y) if self.variance_power else y)[:, None]

    def formula(self, labels: list[str]) -> str:
        """How a sum of terms becomes the prediction, in words."""
        return f"prediction = {self.link.formula.format('sum')}"

    def for_classes(self, classes: int) -> "Loss":
        """This loss, for a target with so many classes (0 for numbers)."""
        if classes:
            raise InputError(f'The {self.name} loss is for numbers. Classes take loss="logistic".')
        return self

    def for_trials(self, y: FloatArray, mean_trials: float | None) -> "Loss":
        """This loss, for targets that are shares of so many trials on average, if that is known."""
        return self

    def check_trials(self) -> None:
        if not self.takes_trials:
            raise InputError(
                'trials go with loss="binomial", in a linear, additive or '
                "kernel regressor (such as --model additive)."
            )

    def check_follow_up(self) -> None:
        if not self.censored:
            raise InputError('Events and durations need loss="cox" (--loss cox).')

    def check_offset(self, offset: FloatArray) -> None:
        if not self.takes_offset:
            raise InputError(f"The {self.name} loss takes no offset. Leave it out.")
        self.link.check_offset(offset)

    def check(self, y: FloatArray) -> None:
        """Refuse targets that the loss is not defined for."""
        if not isinstance(self.link, Link):
            raise InputError(
                f"A loss's link is an object such as tk.losses.Log(), not {self.link!r}."
            )
        if not self.takes_negative and y.min() < 0:
            raise InputError(
                f"The {self.name} loss takes no negative target, but y goes down to {y.min():g}."
            )


def require_positive(name: str, value: Any) -> None:
    """For a loss's parameter, which None leaves to be learned."""
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise InputError(f"{name} must be a positive number, or None to learn it, not {value!r}.")
