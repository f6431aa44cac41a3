"""Families and their paths. Each default here refits plainly, and is the oracle for shortcuts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np

from tikhon.contracts.knobs import Axis, grid
from tikhon.contracts.model import Choice, Model
from tikhon.contracts.summing import Summing
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix, Plain, Rows
from tikhon.threads import map_threads

T = TypeVar("T")

_KEPT_VALUES = 2**22


class Split(NamedTuple):
    train: IntArray
    test: IntArray


class HeldOut(NamedTuple):
    """Predictions of the chosen candidate, each from a fit that did not see its row."""

    rows: IntArray
    predictions: FloatArray


class Selector(Protocol):
    """A risk estimate and a rule."""

    @property
    def risk(self) -> Any: ...

    @property
    def rule(self) -> str: ...

    def select(self, path: "Path") -> tuple[Choice, HeldOut]: ...


@dataclass(frozen=True, eq=False)
class Family(Plain):
    """A class of models. Its fields are its estimator's own arguments, as the user gave them."""

    name: ClassVar[str]
    one_column: ClassVar[bool] = False
    takes_sparse: ClassVar[bool] = False
    many_targets: ClassVar[bool] = False
    streams: ClassVar[bool] = False

    def path(self, sample: Sample) -> "Path":
        """Check the arguments and bind them to the rows. Costly work waits until it is needed."""
        raise NotImplementedError

    def choose(self, sample: Sample, selector: Selector) -> tuple[Choice, HeldOut]:
        return selector.select(self.path(sample))

    def summing(self, sample: Sample, selector: Selector) -> Summing:
        """Place the terms on rows drawn from a large table. Only a family that ``streams`` can."""
        raise NotImplementedError


class Path(ABC):
    """One family's fits to one sample. Only ``axes`` and ``model`` must be written.

    A method that takes ``knobs`` gets them simplest first, and accepts values that are not on
    the path's own axes: a fold is fitted at the candidates of the whole sample.
    """

    offers: frozenset[str] = frozenset()
    """Which of "criteria" (it has ``dof``), "alo" and "reml" are valid here."""
    default_risk: Any = 10
    """The cheapest reliable estimate for independent rows."""
    default_folds: int = 10
    """The folds to use where groups or time rule that estimate out."""
    models_groups: bool = False
    """Whether the fit itself accounts for ``groups``, so that estimates need not split by them."""

    def __init__(self, family: Family, sample: Sample) -> None:
        self.family = family
        self.sample = sample

    @property
    def learned_dof(self) -> float:
        """Parameters learned from y that ``dof`` and leaving a row out keep fixed, such as a
        kernel's widths. The estimates that don't refit them charge for them."""
        return 0.0

    @abstractmethod
    def axes(self) -> list[Axis]:
        """The knobs; the one that matters most to simplicity comes first."""

    @abstractmethod
    def model(self, knob: Knobs) -> Model:
        """The fit at one candidate. With many targets, each field has a value per target."""

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        """What to score next. The search ends when all of these have been scored."""
        wanted = {}
        for axis in axes:
            each = [axis.wanted(scored[axis.name], one) for one in risk.reshape(len(risk), -1).T]
            wanted[axis.name] = np.unique(np.concatenate(each))
        return grid(**wanted)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return np.stack([self.model(knob).predict(x) for knob in knobs], axis=1)

    def train(self, knobs: Knobs) -> FloatArray:
        """Each candidate's mean loss on the training rows."""
        predictions = self.predict(knobs, self.sample.x)
        return self.sample.total_loss(slice(None), predictions) / len(self.sample)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        """``trace(S)``, or ``trace(S S')`` if ``squared``, with the intercept counted."""
        return np.full(len(knobs), np.nan)

    def curve_dof(self, knobs: Knobs) -> FloatArray:
        """``dof`` for display only, which may be approximate where it would outcost the fits."""
        return self.dof(knobs)

    def details(self, knobs: Knobs, knob: Knobs) -> dict[str, Any]:
        """Attributes that need the whole path or the training rows, such as ``leverage``."""
        return {}

    def reml(self, knobs: Knobs) -> FloatArray:
        """Minus twice the restricted log likelihood, per row."""
        raise NotImplementedError

    def validation(self, splits: Sequence[Split]) -> "Validation":
        return Validation(self, splits)

    def same_design(self, sample: Sample) -> "Path":
        """The path for other rows, with this one's scaling, knots and centres."""
        return self.family.path(sample)

    def leave_one_out(self, knobs: Knobs, digest: Callable[[Rows, FloatArray], T]) -> list[T]:
        """``digest(rows, predictions)`` for blocks of rows in order, each row being left out.

        The design and the total penalty stay fixed. Blocks bound the memory.
        """
        count, digests = len(self.sample), []
        for row in range(count):
            rest = self.same_design(self.sample.take(np.delete(np.arange(count), row)))
            scaled = knobs.copy()
            if "alpha" in knobs.dtype.names:
                scaled["alpha"] *= count / (count - self.sample.weights[row])
            rows = slice(row, row + 1)
            digests.append(digest(rows, rest.predict(scaled, self.sample.x[rows])))
        return digests

    def approximate_leave_one_out(
        self, knobs: Knobs, digest: Callable[[Rows, FloatArray], T]
    ) -> list[T]:
        """``leave_one_out`` by one Newton step from the full fit, where "alo" is offered."""
        return self.leave_one_out(knobs, digest)

    def held_out(self, knob: Knobs) -> HeldOut | None:
        """Leave-one-out predictions at the choice (of some rows at least), where they are cheap.

        Otherwise prediction intervals come from the splits, made for the purpose if need be.
        """
        if "alo" not in self.offers:
            return None
        blocks = self.approximate_leave_one_out(np.atleast_1d(knob), lambda _, block: block[:, 0])
        return HeldOut(np.arange(len(self.sample)), np.concatenate(blocks))


class Validation:
    """A path's fits to the training rows of each split. It lives for a whole search, so a
    subclass can keep factorizations and warm starts from one call to the next."""

    def __init__(self, path: Path, splits: Sequence[Split]) -> None:
        self.path = path
        self.sample = path.sample
        self.splits = splits
        self._made: dict[int, list[tuple[Knobs, FloatArray]]] = {}

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        """The candidates' predictions for one split's held-out rows."""
        train, test = self.splits[split]
        return self.path.family.path(self.sample.take(train)).predict(knobs, self.sample.x[test])

    def losses(self, knobs: Knobs) -> FloatArray:
        """Weighted sums of held-out loss, shaped (splits, candidates[, targets])."""
        splits, work = range(len(self.splits)), self.work(knobs)
        return np.stack(map_threads(lambda split: self.split_loss(split, knobs), splits, work))

    def work(self, knobs: Knobs) -> float:
        """Roughly the operations that ``losses`` takes. Enough of them put splits on threads."""
        return 0

    def split_loss(self, split: int, knobs: Knobs) -> FloatArray:
        predictions, made = self.predict(split, knobs), self._made.setdefault(split, [])
        if len(self.splits) * (predictions.size + sum(old.size for _, old in made)) < _KEPT_VALUES:
            made.append((knobs, predictions))
        return self.sample.total_loss(self.splits[split].test, predictions)

    def recall(self, split: int, knobs: Knobs) -> FloatArray:
        """``predict``, without a refit if these candidates' predictions were kept when scored."""
        for scored, predictions in self._made.get(split, []):
            same = [scored[name][:, None] == knobs[name] for name in knobs.dtype.names]
            matches = reduce(np.logical_and, same)
            if matches.any(axis=0).all():
                return predictions[:, matches.argmax(axis=0)]
        return self.predict(split, knobs)

    @cached_property
    def test_weights(self) -> FloatArray:
        return np.array([self.sample.weights[test].sum() for _, test in self.splits])

    def held_out(self, knob: Knobs, enough: int) -> HeldOut:
        """Predictions at one candidate, from the last splits back until there are enough."""
        rows: list[IntArray] = []
        blocks = []
        for split in reversed(range(len(self.splits))):
            block = self.recall(split, np.atleast_1d(knob))
            # With many targets, candidate t was chosen for target t.
            blocks.append(block.diagonal(axis1=1, axis2=2) if knob.ndim else block[:, 0])
            rows.append(self.splits[split].test)
            if sum(map(len, rows)) >= min(enough, len(self.sample)):
                break
        return HeldOut(np.concatenate(rows), np.concatenate(blocks))
