"""The whole procedure, from a table to a fitted model. The estimators and the CLI both call it."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tikhon.contracts import Family, Selected
from tikhon.data import targets
from tikhon.data.drawn import Drawn
from tikhon.data.encoding import Encoder, learn_encoding
from tikhon.data.sample import Sample
from tikhon.data.table import Table
from tikhon.errors import InputError
from tikhon.inference.fitted import Fitted
from tikhon.inference.intervals import learn_quantiles
from tikhon.inference.support import learn_support
from tikhon.plain import BoolArray, is_sparse
from tikhon.risk import Criterion
from tikhon.risk.estimates import resampling
from tikhon.selection import Selection


@dataclass(frozen=True, eq=False)
class Dataset:
    """Everything that a user gives to ``fit``, not yet checked."""

    table: Table
    y: Any
    weights: Any = None
    groups: Any = None
    time: Any = None
    offset: Any = None


@dataclass(frozen=True, eq=False)
class Prepared:
    """A checked and encoded dataset. ``kept`` marks the rows of nonzero weight, if not all."""

    sample: Sample
    encoder: Encoder
    classes: np.ndarray[Any, Any] | None
    kept: BoolArray | None


@dataclass(frozen=True, eq=False)
class Recipe:
    """A family, and how to choose among its fits."""

    family: Family
    classify: bool = False
    risk: Any = "auto"
    rule: str = "min"
    seed: int = 0

    def arguments(self) -> dict[str, Any]:
        """As the family's estimator takes them."""
        own = {field.name: getattr(self.family, field.name) for field in fields(self.family)}
        return own | {"risk": self.risk, "rule": self.rule, "random_state": self.seed}

    def fit(self, data: Dataset) -> Fitted:
        prepared = self.prepare(data)
        sample, risk = prepared.sample, self.risk
        if not (isinstance(risk, str | Criterion) or callable(risk)):
            risk = resampling(risk, prepared.kept)
        selected = self.family.choose(sample, Selection(risk, self.rule))
        return self.fitted(prepared, selected, Drawn.whole(sample))

    def fitted(self, prepared: Prepared, selected: Selected, drawn: Drawn) -> Fitted:
        """The chosen model, with all else that it takes to serve users' tables."""
        sample, (model, choice, held_out) = prepared.sample, selected
        if prepared.kept is not None and "leverage" in choice.attributes:
            of_kept = choice.attributes["leverage"]
            leverage = np.zeros((len(prepared.kept), *of_kept.shape[1:]))
            leverage[prepared.kept] = of_kept
            choice = choice.with_attributes(leverage=leverage)
        return Fitted(
            family=self.family.name,
            rows=drawn.count,
            encoder=prepared.encoder,
            loss=sample.loss,
            classes=prepared.classes,
            needs_offset=sample.offset is not None,
            model=model,
            dof=choice.dof,
            quantiles=None if self.classify else learn_quantiles(drawn, choice, held_out),
            support=learn_support(drawn),
            choice=choice,
        )

    def prepare(self, data: Dataset) -> Prepared:
        """Check the data, delete rows of zero weight, and encode the rest."""
        table, rows = data.table, len(data.table)
        if not rows:
            raise InputError("There are no rows to fit.")
        weights = targets.row_weights(data.weights, rows)
        kept = None if weights.all() else weights > 0
        used: Any = slice(None) if kept is None else np.flatnonzero(kept)
        if len(weights := weights[used]) < 2:
            raise InputError("There is only one row (1 sample), and a fit needs at least two.")
        y, classes = self._target(data.y, rows, used)
        loss = self.family.loss_for(0 if classes is None else len(classes))
        loss.check(y)
        if data.offset is not None and not loss.takes_offset:
            raise InputError('An offset is the log of an exposure, for loss="poisson" or "gamma".')
        if is_sparse(table.values) and not self.family.takes_sparse:
            raise InputError(f"The {self.family.name} model does not take sparse X. Make it dense.")
        encoder, x = learn_encoding(table if kept is None else table.take(used), weights)
        self.check_columns(encoder)
        sample = Sample(
            x,
            y,
            weights / weights.mean(),
            encoder.layout,
            loss,
            None if data.offset is None else targets.numbers("offset", data.offset, rows)[used],
            None if data.groups is None else targets.group_codes(data.groups, rows)[used],
            None if data.time is None else targets.time_codes(data.time, rows)[used],
            self.seed,
            None if data.groups is None else np.asarray(data.groups)[used],
        )
        return Prepared(sample, encoder, classes, kept)

    def check_columns(self, encoder: Encoder) -> None:
        if self.family.one_column and (len(encoder.used) > 1 or encoder.layout.categories):
            raise InputError(
                f"The {self.family.name} model takes one numeric column, but X has "
                f"{', '.join(encoder.layout.names[:5])}{', ...' * (len(encoder.used) > 5)}. "
                "Pick one, or use the additive model."
            )

    def _target(self, y: Any, rows: int, used: Any) -> tuple[Any, Any]:
        if not self.classify:
            return targets.numbers("y", y, rows, many=self.family.many_targets)[used], None
        labels, codes = targets.labels("y", y, rows)
        present, codes = np.unique(codes[used], return_inverse=True)
        if len(present) < 2:
            only = labels[present].tolist()[0]
            raise InputError(f"y has only one class, {only!r}, so there is nothing to tell apart.")
        return codes.astype(np.float64), labels[present]
