"""The whole procedure, from a table to a fitted model. The estimators and the CLI both call it."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from tikhon.contracts import Family, Model, Selected, Selector
from tikhon.contracts.regressors import Totals
from tikhon.data import targets
from tikhon.data.codes import check_target, far_codes
from tikhon.data.drawn import Drawn
from tikhon.data.encoding import Encoder
from tikhon.data.evidence import Units, declared_units, settled_units
from tikhon.data.findings import Draft, draft_encoding
from tikhon.data.groupings import read_groups
from tikhon.data.sample import Sample
from tikhon.data.survival import FollowUp, is_follow_up, survival_target
from tikhon.data.table import Table
from tikhon.dominance import Choosing, choose_steadily, of_dominant_rows
from tikhon.errors import InputError, require_memory, within_memory
from tikhon.inference.calibration import Deferred
from tikhon.inference.centiles import conformalized
from tikhon.inference.choosing import choice_factor, on_whole_table
from tikhon.inference.decisions import class_costs, event_code, weighed_by_costs
from tikhon.inference.drift import horizons
from tikhon.inference.estimates import Inference
from tikhon.inference.fitted import Fitted
from tikhon.inference.forward import Forward, check_forwards
from tikhon.inference.hazard import BaselineHazard
from tikhon.inference.later_quantiles import check_quantiles
from tikhon.inference.leaks import leaks
from tikhon.inference.sandwich import correct_variance
from tikhon.inference.separation import separation
from tikhon.inference.support import learn_support
from tikhon.inference.synthetic import DeferredRows
from tikhon.inference.unshrinking import DeferredInference
from tikhon.learning import choose_from_held_out, choose_learning
from tikhon.losses import Loss
from tikhon.losses.classes import require_room_for_classes
from tikhon.losses.verification import verify
from tikhon.numerics.scaling import spreads
from tikhon.plain import FloatArray, IntArray, is_sparse
from tikhon.risk import Criterion
from tikhon.risk.estimates import resampling
from tikhon.risk.splits import Resampling
from tikhon.selection import Selection

_LEAST_LINKS = 12  # Any search holds so many numbers for each row and class.


@dataclass(frozen=True, eq=False)
class Dataset:
    """Everything that a user gives to ``fit``, not yet checked."""

    table: Table
    y: Any
    weights: Any = None
    groups: Any = None
    time: Any = None
    offset: Any = None
    counts: Any = None
    trials: Any = None

    def as_shares(self) -> "Dataset":
        """With successes over their trials for y, and the rows of no trials deleted by weight."""
        if self.trials is None:
            return self
        tried = targets.trials(self.trials, rows := len(self.table))
        weights = targets.row_weights(self.weights, rows) * tried
        return replace(self, y=targets.shares(self.y, tried), weights=weights, trials=None)


@dataclass(frozen=True, eq=False)
class Prepared:
    """A checked and encoded dataset."""

    sample: Sample
    encoder: Encoder
    classes: np.ndarray[Any, Any] | None
    units: Units
    costs: FloatArray | None = None
    positive: int = 1
    draft: Draft | None = None
    """Kept while there are columns whose words have yet to be scored."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """A family, and how to choose among its fits."""

    family: Family
    classify: bool = False
    risk: Any = "auto"
    rule: str = "min"
    seed: int = 0
    forecasts: bool = True
    """Whether to prepare for later rows, which a fit to a random fold will not see."""
    costs: Any = None
    """A dict from a class to the cost of missing it."""
    positive: Any = None
    """The label of the event, of two classes. By default it is the rarer."""

    def arguments(self) -> dict[str, Any]:
        """As the family's estimator takes them."""
        own = {field.name: getattr(self.family, field.name) for field in fields(self.family)}
        own |= {} if self.costs is None else {"costs": self.costs}
        return own | {"risk": self.risk, "rule": self.rule, "random_state": self.seed}

    @within_memory
    def fit(self, data: Dataset) -> Fitted:
        prepared = self.prepare(data)
        sample, risk = weighed_by_costs(prepared.sample, prepared.costs), self.risk
        if not (isinstance(risk, str | Criterion) or callable(risk)):
            risk = resampling(risk, prepared.units)
        verify(sample.loss, sample.y)
        choose, selection = partial(self._choose, prepared.units.rows), Selection(risk, self.rule)
        learn = choose_learning if self.family.has_path else choose_from_held_out
        sample, selected = learn(choose, sample.absorbing_offset(), selection)
        if sample.loss.levels and self.family.needs_calibration:
            selected = conformalized(sample, selected)
        if (offset := prepared.sample.offset) is not None and sample.offset is None:
            sample = replace(sample, y=sample.y + offset, offset=offset)
        return self.fitted(prepared, selected, Drawn.whole(sample))

    def _choose(self, rows: IntArray, sample: Sample, selector: Selector) -> Choosing:
        return choose_steadily(partial(self.family.choose, selector=selector), sample, rows)

    def _mean(self, prepared: Prepared, sample: Sample) -> Choosing:
        choose = partial(self.family.untuned().choose, selector=Selection())
        return choose_steadily(choose, sample, prepared.units.rows)

    def fitted(
        self,
        prepared: Prepared,
        selected: Selected,
        drawn: Drawn,
        unpenalized: Callable[[], tuple[Model, Totals | None]] | None = None,
    ) -> Fitted:
        """The chosen model, with all else that it takes to serve users' tables.

        If the rows were drawn from a table, ``unpenalized`` fits all of it without a penalty.
        """
        sample, (model, choice, held_out) = drawn.sample, selected
        by_row = {name: prepared.units.by_row(values) for name, values in choice.by_row.items()}
        absorbed = replace(drawn, sample=sample.absorbing_offset())
        model, band_dof, choice = correct_variance(
            model, absorbed, held_out, choice, self.family.models_groups
        )
        model, separated = separation(model, sample, self.family.unpenalized(sample, choice))
        cautions = [*choice.cautions, prepared.units.caution, *separated, *leaks(sample)]
        if sample.groupings:
            choice = replace(choice, notes=(*choice.notes, sample.groupings.sentence))
        support = learn_support(drawn)
        # A slope in a long-tailed column is set by its last few rows, and is no guide beyond them.
        runs_away = sample.loss.link.explosive and len(choice.curve) > 1
        band_factor: float | FloatArray = 1.0
        if not model.allows_for_choice:
            weighed = on_whole_table(choice, sample, drawn.count, selected.model, model)
            band_factor = choice_factor(weighed, sample.loss, drawn.count)
        calibration = None
        hazard = None
        if sample.follow_up is not None:
            hazard = BaselineHazard.of(sample, model.predict(sample.x), sample.weights)
            model = model.scaled_variance(np.array(len(sample) / sample.count))
        elif not (self.classify or sample.loss.levels) or model.interacting(sample.layout.width):
            calibration = Deferred(model, drawn, held_out, prepared.units.given, choice)
        forward = Forward()
        if self.forecasts and sample.loss.levels:
            forward = check_quantiles(
                self.family.untuned(), sample, model, partial(self._mean, prepared)
            )
        elif self.forecasts:
            forward = check_forwards(self.family, drawn, selected, prepared.units.given)
        inference: Inference | DeferredInference = Inference()
        if self.family.has_coefficients:
            notes = of_dominant_rows(choice.cautions)
            inference = DeferredInference(self.family, drawn, model, choice, unpenalized, notes)
        return Fitted(
            inference=inference,
            family=self.family.name,
            rows=drawn.count,
            encoder=prepared.encoder,
            loss=sample.loss,
            classes=prepared.classes,
            needs_offset=sample.offset is not None,
            model=model,
            dof=choice.dof,
            calibration=calibration,
            support=support,
            spreads=spreads(sample.x, sample.weights),
            synthetic=DeferredRows.of(sample, prepared.encoder),
            limits=support.tail_ends(sample.layout) if runs_away else None,
            horizons=horizons(sample),
            weights_by_column=True,
            band_dof=band_dof,
            band_factor=band_factor,
            baseline_hazard=hazard,
            costs=prepared.costs,
            positive=prepared.positive,
            forecast=forward.forecast,
            open_ended=forward.open_ended,
            choice=replace(
                choice, by_row=by_row, cautions=tuple(filter(None, cautions)), forward=forward.check
            ),
        )

    def prepare(self, data: Dataset) -> Prepared:
        """Check the data, settle what its observations are, and encode them."""
        declared = self.encoded(data, self.declared(data))
        sample = declared.sample
        if declared.draft:
            sample = replace(sample, layout=declared.draft.for_evidence(declared.encoder))
        units = settled_units(declared.units, sample)
        prepared = declared if units is declared.units else self.encoded(data, units)
        if prepared.draft is None:
            return prepared
        from tikhon.free_text import with_scores

        own = not isinstance(self.risk, str | Real | Resampling | Criterion) and not callable(
            self.risk
        )
        given = resampling(self.risk, prepared.units).splits(prepared.sample) if own else []
        encoder, sample = with_scores(prepared.draft, prepared.encoder, prepared.sample, given)
        return replace(prepared, sample=sample, encoder=encoder, draft=None)

    def declared(self, data: Dataset) -> Units:
        if not len(data.table):
            raise InputError("There are no rows to fit.")
        return declared_units(len(data.table), data.weights, data.counts, self.seed, data.trials)

    def encoded(self, data: Dataset, units: Units) -> Prepared:
        table, rows, used, weights = data.table, units.total, units.selection, units.weights
        if len(weights) < 2:
            raise InputError("There is only one row (1 sample), and a fit needs at least two.")
        follow_up = self._follow_up(data.y)
        y, classes = self._target(data.y if follow_up is None else follow_up["event"], rows, used)
        loss = self.family.loss_for(0 if classes is None else len(classes))
        trials = mean_trials = None
        if data.trials is not None:
            loss.check_trials()
            trials = targets.trials(data.trials, rows)
            y, trials = targets.shares(data.y, trials)[used], trials[used]
            mean_trials, weights = float(np.average(trials, weights=weights)), weights * trials
        loss.check(y)
        if loss.classes > 2:
            require_room_for_classes(_LEAST_LINKS * len(y) * loss.classes, loss.classes)
        loss = loss.for_trials(y, mean_trials)
        offset = None if data.offset is None else self._offset(data.offset, loss, y, rows)[used]
        if is_sparse(table.values) and not self.family.takes_sparse:
            raise InputError(f"The {self.family.name} model does not take sparse X. Make it dense.")
        if units.counted and not is_sparse(table.values):
            cells = 2 * len(weights) * table.values.shape[1]
            require_memory(cells, "Repeating the rows by their counts", "Use fewer columns.")
        table = table if isinstance(used, slice) else table.take(used)
        draft = draft_encoding(
            table, weights, y, not self.family.one_column, self.family.reads_text
        )
        encoder, x = draft.encoded()
        codes = {} if self.classify else far_codes(y.reshape(len(y), -1), real=table.real)
        if cautions := check_target(y, x, codes):
            encoder = replace(encoder, cautions=(*encoder.cautions, *cautions))
        self.check_columns(encoder)
        groups, groupings = read_groups(data.groups, rows, used)
        sample = Sample(
            x,
            y,
            weights / weights.mean(),
            encoder.layout,
            loss,
            offset,
            groups,
            None if data.time is None else targets.time_codes(data.time, rows)[used],
            self.seed,
            None if groups is None or groupings else np.asarray(data.groups)[used],
            units.pieces,
            trials=trials,
            follow_up=None if follow_up is None else follow_up[used],
            groupings=groupings,
        )
        unscored = draft if draft.findings.phrases else None
        if classes is None:
            return Prepared(sample, encoder, classes, units, draft=unscored)
        costs = class_costs(self.costs, classes)
        positive = event_code(self.positive, classes, sample)
        return Prepared(sample, encoder, classes, units, costs, positive, unscored)

    def check_columns(self, encoder: Encoder) -> None:
        if self.family.one_column and (len(encoder.used) > 1 or encoder.layout.categories):
            raise InputError(
                f"The {self.family.name} model takes one numeric column, but X has "
                f"{', '.join(encoder.layout.names[:5])}{', ...' * (len(encoder.used) > 5)}. "
                "Pick one, or use the additive model."
            )

    def _offset(self, offset: Any, loss: Loss, y: FloatArray, rows: int) -> FloatArray:
        if not (loss.quadratic or self.family.fits_offsets):
            raise InputError(
                f"The {self.family.name} model takes no offset under the {loss.name} loss. Use a "
                "linear, additive or kernel model, such as --model ridge."
            )
        outputs = (loss.outputs,) if loss.outputs > 1 else y.shape[1:]
        return targets.offsets(offset, loss, (rows, *outputs))

    def _follow_up(self, y: Any) -> FollowUp | None:
        censored = not self.classify and self.family.loss_for(0).censored
        if not (censored or is_follow_up(y)):
            return None
        if self.classify or not self.family.takes_survival:
            raise InputError(
                f"The {self.family.name} {'classifier' if self.classify else 'model'} takes no "
                'times to an event. Use LinearRegressor or AdditiveRegressor with loss="cox" '
                "(--model ridge, lasso or additive)."
            )
        self.family.loss_for(0).check_follow_up()
        if not is_follow_up(y):
            raise InputError(
                'loss="cox" needs to know which durations ended in the event: give '
                "fit(X, duration, event=...), scikit-survival's structured y, or --event."
            )
        return survival_target(y)

    def _target(self, y: Any, rows: int, used: Any) -> tuple[Any, Any]:
        if not self.classify:
            return targets.numbers("y", y, rows, many=self.family.many_targets)[used], None
        labels, codes = targets.labels("y", y, rows)
        present, codes = np.unique(codes[used], return_inverse=True)
        if len(present) < 2:
            only = labels[present].tolist()[0]
            raise InputError(f"y has only one class, {only!r}, so there is nothing to tell apart.")
        return codes.astype(np.float64), labels[present]
