"""The rows that ``Tuned`` hands to an estimator, and the risk of its fit on held-out ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from tikhon.contracts import Split
from tikhon.data import targets
from tikhon.data.layout import Layout
from tikhon.data.sample import Sample
from tikhon.data.survival import is_follow_up, joined, survival_target
from tikhon.losses import Loss, Multinomial
from tikhon.plain import FloatArray, IntArray
from tikhon.risk.partial_likelihood import added_deviance
from tikhon.studies.procedures import with_offset

ROLES = "offset", "trials", "event", "entry", "strata"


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

    def given(self, role: str) -> Any:
        """One of ``ROLES``, even if it is addressed to a pipeline's step."""
        every = self.extra | self.by_row
        return next((v for name, v in every.items() if name.split("__")[-1] == role), None)

    def follow_up(self) -> Any:
        return survival_target(self.y, *map(self.given, ("event", "entry", "strata")))

    def observed(self) -> tuple[Any, Any]:
        """The targets and their weights. Successes become shares, which weigh by their trials,
        and durations are joined to their events."""
        weights = self.by_row.get("sample_weight")
        if self.given("event") is not None:
            return self.follow_up(), weights
        if (trials := self.given("trials")) is None:
            return self.y, weights
        tried = targets.trials(trials, len(self.y))
        return targets.shares(self.y, tried), tried * (1 if weights is None else weights)

    def with_offset(self, fitted: Any) -> Any:
        return with_offset(fitted, self.given("offset"))

    def fit(self, estimator: Any) -> Any:
        """A pipeline's last step gets the weights, and any groups, time or ``ROLES`` it takes."""
        last, prefix = estimator, ""
        routed = get_config()["enable_metadata_routing"]
        while isinstance(last, Pipeline):
            prefix += "" if routed else f"{last.steps[-1][0]}__"
            last = last.steps[-1][1]
        arguments = dict(self.extra)
        for name, values in self.by_row.items():
            if name in ROLES and has_fit_parameter(last, name):
                arguments[prefix + name] = values
            elif name not in ("sample_weight", "groups", "time"):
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


class Held(NamedTuple):
    """Held-out rows and a candidate's links for them."""

    y: FloatArray
    link: FloatArray
    weights: FloatArray

    def risk(self, loss: Loss) -> float:
        return float(np.average(loss.risk(self.y, self.link), weights=self.weights))


@dataclass(frozen=True, eq=False)
class Judge:
    """Held-out risk by the named loss, or else the negative of a score.

    ``own`` is that loss, if it is the estimator's own.
    """

    loss: str | None
    scoring: Any
    own: Loss | None = None

    def __call__(self, fitted: Any, train: Data, test: Data) -> float | Held:
        """Under a loss that has a parameter to learn, the rows wait for ``settled``."""
        if self.own and self.own.censored:
            return _partial_likelihood(self.own, fitted, train, test)
        (y, weights), fitted = test.observed(), test.with_offset(fitted)
        if self.loss is None:
            given = {} if weights is None else {"sample_weight": weights}
            return -float(check_scoring(fitted, self.scoring)(fitted, test.x, y, **given))
        if self.own:
            y, link = targets.numbers("y", y, len(y)), self.own.link(fitted.predict(test.x))
            held = Held(y, link, np.ones(len(y)) if weights is None else weights)
            return held if self.own.learns else held.risk(self.own)
        y = np.asarray(y).reshape(len(y), -1)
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

    def settled(self, results: list[Any], candidates: int) -> list[Any]:
        """Results, split by split, with ``Held`` rows scored. Risks compare only under one value
        of a parameter, which is what the best candidate's held-out rows show."""
        if not (self.own and self.own.learns):
            return results
        each = (results[k::candidates] for k in range(candidates))
        pooled = [_pooled(own) for own in each if all(isinstance(one, Held) for one in own)]
        loss = self.own
        if pooled:
            rough = loss.learn(*pooled[0])
            loss = loss.learn(*min(pooled, key=lambda held: held.risk(rough)))
        return [one.risk(loss) if isinstance(one, Held) else one for one in results]


def _pooled(parts: Sequence[Held]) -> Held:
    return Held(*map(np.concatenate, zip(*parts, strict=True)))


def _partial_likelihood(loss: Loss, fitted: Any, train: Data, test: Data) -> float:
    """What the held-out rows add to the training rows' deviance, for each unit of their weight."""
    follow_up, parts = joined(train.follow_up(), test.follow_up()), (train, test)
    weights = np.concatenate(
        [one.by_row.get("sample_weight", np.ones(len(one.y))) for one in parts]
    )
    weights, rows = weights / weights.mean(), np.arange(len(weights))
    events = follow_up["event"] * 1.0
    both = Sample(rows[:, None], events, weights, Layout(1), loss, follow_up=follow_up)
    split = Split(*np.split(rows, [len(train.y)]))
    links = np.concatenate([one.with_offset(fitted).predict(one.x) for one in parts])
    return float(added_deviance(both, split, links[None])[0] / weights[split.test].sum())
