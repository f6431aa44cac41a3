"""A family's fits to one sample. Each default refits plainly, and is the oracle for shortcuts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from tikhon.contracts.baseline import Baseline
from tikhon.contracts.knobs import Axis, grid
from tikhon.contracts.model import Choice, HeldOut, Model, Selected
from tikhon.contracts.regressors import Unshrunk
from tikhon.data.sample import Sample
from tikhon.losses import Loss, loss_named
from tikhon.numerics.threads import map_threads
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix

S = TypeVar("S")

# Held-out predictions are kept, to spare a refit, up to this many numbers.
_KEPT_VALUES = 2**22


class Split(NamedTuple):
    train: IntArray
    test: IntArray


class Selector(Protocol):
    """A risk estimate and a rule."""

    @property
    def risk(self) -> Any: ...

    @property
    def rule(self) -> str: ...

    def select(self, path: "Path") -> Selected: ...


@dataclass(frozen=True, eq=False)
class Family:
    """A class of models. Its fields are its estimator's own arguments, as the user gave them."""

    name: ClassVar[str]
    one_column: ClassVar[bool] = False
    takes_sparse: ClassVar[bool] = False
    many_targets: ClassVar[bool] = False
    fits_offsets: ClassVar[bool] = False
    """Whether its paths read ``Sample.offset``. Under squared loss no family needs to."""
    takes_survival: ClassVar[bool] = False
    has_coefficients: ClassVar[bool] = False
    """Whether it has ``unshrunk``."""
    reads_text: ClassVar[bool] = False
    """Whether a column of free text reaches it as scores of its words, and is not ignored."""
    has_path: ClassVar[bool] = True
    default_folds: ClassVar[int] = 10
    """The folds to use where groups or time rule out a path's default estimate."""
    models_groups: ClassVar[bool] = False
    """Whether the fit itself accounts for ``groups``, so that estimates need not split by them."""

    def loss_for(self, classes: int) -> Loss:
        """The loss for a target with so many classes (0 for numbers)."""
        return loss_named(None, classes)

    def path(self, sample: Sample) -> "Path":
        """Check the arguments and bind them to the rows. Costly work waits until it is needed."""
        raise NotImplementedError

    def choose(self, sample: Sample, selector: Selector) -> Selected:
        return selector.select(self.path(sample))

    def refit(self, sample: Sample, choice: Choice) -> Model:
        """The chosen candidate, on other rows."""
        return self.path(sample).model(choice.chosen)

    @property
    def needs_calibration(self) -> bool:
        """Whether held-out rows may move its quantiles."""
        return False

    def untuned(self) -> "Family":
        """Without the penalties that the user fixed, as those suit one loss only."""
        return self

    def unpenalized(self, sample: Sample, choice: Choice) -> Sequence[int]:
        """The encoded columns whose weights nothing holds back in the chosen candidate."""
        return ()

    def refits_for_bands(self, model: Model, choice: Choice) -> bool:
        """Whether confidence bands come from the ``unshrunk`` fit, and not from the model's own."""
        return False

    def unshrunk(self, sample: Sample, model: Model, choice: Choice) -> Unshrunk:
        """The fit that gives the model's coefficients intervals. An ``InputError`` says why there
        is none."""
        raise NotImplementedError

    def baselines(self, sample: Sample, clock: int, series: list[int]) -> list[Baseline]:
        """Its fits without a trend in the column ``clock``, if it can tell that trend apart.

        The columns ``series`` tell apart series that run side by side.
        """
        return []


@dataclass(frozen=True, eq=False)
class FamilyWithLoss(Family):
    loss: str | Loss | None = None

    fits_offsets = True

    def loss_for(self, classes: int) -> Loss:
        return loss_named(self.loss, classes)


@cache
def _follows(kind: type, protocol: type) -> bool:
    """Cached, as checking a protocol would be a twentieth of a small fit."""
    return issubclass(kind, protocol)


class BasePath(ABC):
    """A family's fits to ``count`` observations. This much needs no rows, and serves a search.

    A method that takes ``knobs`` gets them simplest first, and accepts values that are not on
    the path's own axes: a fold is fitted at the candidates of the whole sample.
    """

    def __init__(self, family: Family, count: int) -> None:
        self.family, self.count = family, count

    @property
    def targets_share_knobs(self) -> bool:
        """Whether many targets get one candidate, by their total risk, and not one each."""
        return False

    @abstractmethod
    def axes(self) -> list[Axis]:
        """The knobs; the one that matters most to simplicity comes first."""

    @abstractmethod
    def model(self, knob: Knobs) -> Model:
        """The fit at one candidate. With many targets, each field has a value per target."""

    @abstractmethod
    def train(self, knobs: Knobs) -> FloatArray:
        """Each candidate's mean loss on the training rows."""

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        """What to score next. The search ends when all of these have been scored."""
        wanted = {}
        for axis in axes:
            each = [axis.wanted(scored[axis.name], one) for one in risk.reshape(len(risk), -1).T]
            wanted[axis.name] = np.unique(np.concatenate(each))
        return grid(**wanted)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return np.stack([self.model(knob).predict(x) for knob in knobs], axis=1)

    def describe(self, choice: Choice) -> Choice:
        """The choice, with what the whole path adds to it, such as ``coef_path``."""
        return choice

    def shortcut(self, protocol: type[S]) -> S | None:
        """This path, if it has that shortcut. Override it where that depends on the arguments."""
        return cast(S, self) if _follows(type(self), cast(type, protocol)) else None


class Path(BasePath):
    """The fits to a sample. Only ``axes`` and ``model`` must be written; see ``shortcuts`` too."""

    default_risk: Any = 10
    """The cheapest reliable estimate for independent rows."""

    def __init__(self, family: Family, sample: Sample) -> None:
        super().__init__(family, len(sample))
        self.sample = sample

    def train(self, knobs: Knobs) -> FloatArray:
        predictions = self.predict(knobs, self.sample.x)
        return self.sample.total_loss(slice(None), predictions) / len(self.sample)

    def validation(self, splits: Sequence[Split]) -> "Validation":
        return Validation(self, splits)

    def same_design(self, sample: Sample) -> "Path":
        """The path for other rows, with this one's scaling, knots and centres."""
        return self.family.path(sample)

    def with_loss(self, loss: Loss) -> "Path":
        """The path for the same rows and design, under another value of the loss's parameter."""
        return self.same_design(replace(self.sample, loss=loss))

    def fitted_links(self, knob: Knobs) -> FloatArray:
        """One candidate's links for the training rows, with any effects of their own groups."""
        return self.predict(np.atleast_1d(knob), self.sample.x)[:, 0]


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
        tests = [test for _, test in self.splits]
        return gather_held_out(self.recall, tests, knob, min(enough, len(self.sample)))


def gather_held_out(
    predict: Callable[[int, Knobs], FloatArray], tests: Sequence[IntArray], knob: Knobs, enough: int
) -> HeldOut:
    """Predictions at one candidate, from the last splits back until there are enough."""
    rows, blocks = [], []
    for split in reversed([split for split, test in enumerate(tests) if len(test)]):
        block = predict(split, np.atleast_1d(knob))
        # With many targets, candidate t was chosen for target t.
        blocks.append(block.diagonal(axis1=1, axis2=2) if knob.ndim else block[:, 0])
        rows.append(tests[split])
        if sum(map(len, rows)) >= enough:
            break
    return HeldOut(np.concatenate(rows), np.concatenate(blocks))
