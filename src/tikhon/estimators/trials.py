"""A foreign estimator's candidates as a path, whose one knob is the candidate's position."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn import get_config
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from tikhon.contracts import Axis, Family, HeldOut, Model, Path, Split, Validation
from tikhon.data.sample import Sample
from tikhon.errors import InputError, inner_fits
from tikhon.estimators.judging import Data, Held, Judge
from tikhon.plain import FloatArray, IntArray, Knobs


@dataclass(frozen=True, eq=False)
class Refit(Model):
    estimator: Any

    def predict(self, x: Any) -> FloatArray:
        return self.estimator.predict(x)


@dataclass(frozen=True, eq=False)
class Trials(Family):
    """Its sample has one column: each row's position in ``data``."""

    estimator: Any
    candidates: list[dict[str, Any]]
    data: Data
    judge: Judge
    n_jobs: int | None

    name = "tuned"

    def path(self, sample: Sample) -> Path:
        return TrialPath(self, sample)

    def configured(self, position: int) -> Any:
        return clone(self.estimator).set_params(**clone(self.candidates[position], safe=False))

    def cut(self, rows: IntArray, train: IntArray) -> Data:
        return self.data.take(rows, train if get_tags(self.estimator).input_tags.pairwise else None)

    @cached_property
    def shared_steps(self) -> int:
        """How many of a pipeline's first steps are the same for all candidates."""
        names = {name.split("__")[0] for candidate in self.candidates for name in candidate}
        if type(self.estimator) is not Pipeline or not names <= set(self.estimator.named_steps):
            return 0
        routes = self.data.by_row and get_config()["enable_metadata_routing"]
        own = self.data.extra or set(self.data.by_row) - {"sample_weight", "groups", "time"}
        # A user's own scorer may read X, and further arguments may be meant for those steps.
        if routes or own or callable(self.judge.scoring):
            return 0
        steps = [name for name, _ in self.estimator.steps]
        return min([len(steps) - 1, *map(steps.index, names)])

    @inner_fits()
    def risks(self, split: Split, positions: Sequence[int]) -> list[float | Held | Exception]:
        """These candidates' risks on one split, or what made them fail."""
        train, test = self.cut(split.train, split.train), self.cut(split.test, split.train)
        if shared := self.shared_steps:
            first = clone(self.estimator[:shared])
            train = replace(train, x=first.fit_transform(train.x, train.y))
            # A pipeline that ends with a stateless step takes itself for unfitted.
            for _, step in first.steps:
                if step is not None and step != "passthrough":
                    test = replace(test, x=step.transform(test.x))
        risks: list[float | Held | Exception] = []
        for position in positions:
            estimator = self.configured(position)
            # A later step may work in place.
            own_train, own_test = deepcopy((train, test)) if shared else (train, test)
            try:
                fitted = own_train.fit(estimator[shared:] if shared else estimator)
                risks.append(self.judge(fitted, own_train, own_test))
            except Exception as error:
                risks.append(error)
        return risks


class TrialPath(Path):
    family: Trials

    def axes(self) -> list[Axis]:
        return [Axis("candidate", np.arange(len(self.family.candidates)))]

    def model(self, knob: Knobs) -> Refit:
        family, rows = self.family, self.sample.x[:, 0]
        data = family.data if len(rows) == count_rows(family.data.x) else family.cut(rows, rows)
        return Refit(data.fit(family.configured(knob["candidate"])))

    def train(self, knobs: Knobs) -> FloatArray:
        """Unknown: it would cost a further fit of each candidate."""
        return np.full(len(knobs), np.nan)

    def validation(self, splits: Sequence[Split]) -> Validation:
        return TrialValidation(self, splits)


class TrialValidation(Validation):
    path: TrialPath

    @cached_property
    def test_weights(self) -> FloatArray:
        """Losses pool over rows. A score such as an AUC does not, so its folds count alike."""
        return super().test_weights if self.path.family.judge.loss else np.ones(len(self.splits))

    def losses(self, knobs: Knobs) -> FloatArray:
        family, rows = self.path.family, self.sample.x[:, 0]
        # Shared steps are fitted once a batch, so batches are as few as keep the workers busy.
        enough = -(-effective_n_jobs(family.n_jobs) // len(self.splits))
        count = min(enough, len(knobs)) if family.shared_steps else len(knobs)
        batches = Parallel(family.n_jobs)(
            delayed(Trials.risks)(family, Split(rows[train], rows[test]), batch)
            for train, test in self.splits
            for batch in np.array_split(knobs["candidate"], count)
        )
        results = [result for batch in batches for result in batch]
        results = family.judge.settled(results, len(knobs))
        failed = np.array([isinstance(result, Exception) for result in results])
        risks = np.where(failed, np.inf, np.array(results, object)).astype(np.float64)
        risks = risks.reshape(len(self.splits), -1)
        if failed.any():
            first = int(np.argmax(failed))
            if failed.reshape(risks.shape).any(axis=0).all():
                raise results[first]
            warnings.warn(
                f"{failed.sum()} of {len(failed)} fits failed, ruling out their candidates. "
                f"The first was {family.candidates[first % len(knobs)]}: {results[first]!r}",
                FitFailedWarning,
                stacklevel=2,
            )
        elif np.isnan(risks).any(axis=0).all():
            raise InputError(
                "The score is not a number on some held-out rows, as R^2 is on one row and AUC on "
                "one class. Use fewer folds, such as risk=5, or another scoring."
            )
        return risks * self.test_weights[:, None]

    def held_out(self, knob: Knobs, enough: int) -> HeldOut:
        """None are kept: they serve prediction intervals, which are the foreign estimator's job."""
        return HeldOut(np.empty(0, np.intp), np.empty(0))


def count_rows(values: Any) -> int | None:
    """The length of an array, frame, sparse matrix or list; None for anything else."""
    if shape := getattr(values, "shape", None):
        return int(shape[0])
    return len(values) if isinstance(values, list | tuple | range) else None
