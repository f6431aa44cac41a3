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
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from tikhon.contracts import Axis, Family, HeldOut, Model, Path, Split, Validation
from tikhon.data.sample import Sample
from tikhon.data.survival import is_follow_up
from tikhon.errors import InputError, inner_fits
from tikhon.losses import Multinomial
from tikhon.plain import FloatArray, IntArray, Knobs


@dataclass(frozen=True, eq=False)
class Data:
    """What the user gave to ``fit``, as it was given. ``extra`` are further arguments of it."""

    x: Any
    y: Any
    by_row: dict[str, Any]
    extra: dict[str, Any]

    def take(self, rows: IntArray, columns: IntArray | None = None) -> "Data":
        """``columns`` are for a matrix of rows against rows, such as a precomputed kernel."""
        x = _safe_indexing(self.x, rows)
        return Data(
            x if columns is None else _safe_indexing(x, columns, axis=1),
            None if self.y is None else _safe_indexing(self.y, rows),
            {name: _safe_indexing(values, rows) for name, values in self.by_row.items()},
            self.extra,
        )

    def fit(self, estimator: Any) -> Any:
        """Weights go to a pipeline's last step, and so do groups and time if it takes them."""
        last, prefix = estimator, ""
        routed = get_config()["enable_metadata_routing"]
        while isinstance(last, Pipeline):
            prefix += "" if routed else f"{last.steps[-1][0]}__"
            last = last.steps[-1][1]
        arguments = dict(self.extra)
        for name, values in self.by_row.items():
            if name not in ("sample_weight", "groups", "time"):
                arguments[name] = values
            elif name == "sample_weight" or has_fit_parameter(last, name):
                arguments[prefix + name] = values
        return estimator.fit(self.x, self.y, **arguments)


def risk_name(estimator: Any, y: Any, scoring: Any) -> str | None:
    """The loss by which these are judged, or None if it is a score."""
    if scoring is None and is_regressor(estimator) and not is_follow_up(y):
        return "mean squared error"
    if scoring is None and is_classifier(estimator) and np.asarray(y).size == len(np.asarray(y)):
        return "mean deviance" if hasattr(estimator, "predict_proba") else "error rate"
    return None


@dataclass(frozen=True, eq=False)
class Judge:
    """Held-out risk by the named loss, or else the negative of a score."""

    loss: str | None
    scoring: Any

    def __call__(self, fitted: Any, test: Data) -> float:
        weights = test.by_row.get("sample_weight")
        if self.loss is None:
            given = {} if weights is None else {"sample_weight": weights}
            return -float(check_scoring(fitted, self.scoring)(fitted, test.x, test.y, **given))
        y = np.asarray(test.y).reshape(len(test.y), -1)
        if self.loss == "mean deviance":
            # The last column stands for classes that the training rows lacked.
            chances = np.pad(fitted.predict_proba(test.x), ((0, 0), (0, 1)))
            matches = np.pad(y == fitted.classes_, ((0, 0), (0, 1)), constant_values=True)
            own = matches.argmax(axis=1)
            losses = Multinomial().risk(own, np.log(np.maximum(chances, 1e-300, dtype=np.float64)))
        else:
            predicted = np.asarray(fitted.predict(test.x)).reshape(y.shape)
            wrong = predicted != y if self.loss == "error rate" else (predicted - y * 1.0) ** 2
            losses = wrong.mean(axis=1)
        return float(np.average(losses, weights=weights))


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
    def risks(self, split: Split, positions: Sequence[int]) -> list[float | Exception]:
        """These candidates' risks on one split, or what made them fail."""
        train, test = self.cut(split.train, split.train), self.cut(split.test, split.train)
        if shared := self.shared_steps:
            first = clone(self.estimator[:shared])
            train = replace(train, x=first.fit_transform(train.x, train.y))
            # A pipeline that ends with a stateless step takes itself for unfitted.
            for _, step in first.steps:
                if step is not None and step != "passthrough":
                    test = replace(test, x=step.transform(test.x))
        risks: list[float | Exception] = []
        for position in positions:
            estimator = self.configured(position)
            # A later step may work in place.
            own_train, own_test = deepcopy((train, test)) if shared else (train, test)
            try:
                fitted = own_train.fit(estimator[shared:] if shared else estimator)
                risks.append(self.judge(fitted, own_test))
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
