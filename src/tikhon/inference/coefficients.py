"""Tables of coefficients and of contrasts, with their intervals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tikhon.contracts.regressors import Entry, Listing
from tikhon.data.encoding import Spellings
from tikhon.data.layout import UNSEEN, Layout
from tikhon.data.table import Table, label
from tikhon.errors import InputError, look_up, suggest
from tikhon.inference.estimates import Inference, Limits, avoids
from tikhon.inference.predictor import Predictor
from tikhon.plain import BoolArray, Columns, FloatArray
from tikhon.summary import Summary

INTERCEPT = "(intercept)"
_MAX_LOG, _MOST_NAMED = 700, 4


@dataclass(frozen=True, eq=False, repr=False)
class Coefficients(Summary):
    """Estimates with their intervals. ``errors`` is "model" or "robust", or None if there are none.

    ``references`` has each category's reference level. ``tests`` are of whole terms, under the
    default errors. ``ratio`` is what the exponential of an estimate is called, if anything.
    ``own`` are the values that the model predicts with.
    """

    errors: str | None = None
    references: dict[str, str] = field(default_factory=dict)
    tests: Columns = field(default_factory=dict)
    ratio: str | None = None
    own: FloatArray = field(default_factory=lambda: np.zeros(0))

    lifted = (
        "Intervals and ratios are for the unshrunk estimates, from a fit with these terms' "
        "penalties lifted."
    )

    @property
    def columns(self) -> Columns:
        return next(iter(self.tables.values()))

    def __repr__(self) -> str:
        hidden = {"column", "level", *(("lower", "upper") if self.ratio else ())}
        headings = {"ratio": self.ratio, "ratio_lower": "lower", "ratio_upper": "upper"}
        shown = {
            headings.get(key) or key: values
            for key, values in self.columns.items()
            if key not in hidden and (self.errors or key not in _NEED_ERRORS)
        }
        return repr(Summary(self.title, self.facts, {next(iter(self.tables)): shown}, self.notes))


_NEED_ERRORS = {"se", "lower", "upper", "p_value", "ratio_lower", "ratio_upper"}


class _Row(NamedTuple):
    term: str
    column: str | None
    level: str | None


class Inferring:
    """Makes a model's tables at a confidence ``level``, with "model", "robust" or "auto" errors."""

    def __init__(self, fitted: Predictor, inference: Inference, level: float, errors: str) -> None:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(
                f"An interval's level lies between 0 and 1, as 0.95 does, not {level!r}."
            )
        if (listing := fitted.model.listing()) is None:
            raise InputError(
                f"The {fitted.family} model has no coefficients. Fit a linear or an additive model."
            )
        self.fitted: Predictor = fitted
        self.inference: Inference = inference
        self.listing: Listing = listing
        self.layout: Layout = fitted.encoder.layout
        self.level: float = float(level)
        choices = {"auto": bool(inference.doubt), "model": False, "robust": True}
        self.robust: bool = look_up("kind of errors called", errors, choices)

    def coefficients(self, reference: Mapping[Any, Any] | None = None) -> Coefficients:
        references = self._references(reference)
        rows = list(self._rows(references))
        entries, weights, unbounded = self.listing
        if not self.inference.estimates:
            weights = weights.copy()
            weights[list(unbounded)] = np.nan
        own = self._against_first_class(self._differences(entries, weights, references))
        contrasts, known = None, np.ones(len(rows), bool)
        if regressors := self.inference.regressors:
            entries, weights = self._freed(regressors.entries()), self._unit_weights
            contrasts = self._differences(entries, weights, references)
            if (column := self.inference.random_column) is not None:
                known = np.array([row.column != self.layout.names[column] for row in rows])
        first = int(not self.inference.intercept or self.fitted.loss.censored)
        kept = slice(first, None)
        contrasts = None if contrasts is None else contrasts[kept]
        levels = {
            self.layout.names[j]: self.layout.categories[j].levels[k] for j, k in references.items()
        }
        return self._table("Coefficients", rows[kept], own[kept], contrasts, known[kept], levels)

    def contrast(self, first: Table, second: Table) -> Coefficients:
        if len(first) != len(second) and 1 not in (len(first), len(second)):
            raise InputError(
                f"A contrast pairs rows, but one side has {len(first):,} and the other "
                f"{len(second):,}. Give as many of each, or a single row on one side."
            )
        a, b = map(self.fitted.encoder.encode, (first, second))
        own: FloatArray = self.fitted.model.predict(a) - self.fitted.model.predict(b)
        contrasts: FloatArray | None = None
        known = np.ones(len(own), bool)
        if regressors := self.inference.regressors:
            contrasts = regressors.matrix(a) - regressors.matrix(b)
            for j in self.layout.categories:
                unseen = (a[:, j] == UNSEEN) | (b[:, j] == UNSEEN)
                known &= (a[:, j] == b[:, j]) | ~(unseen | (j == self.inference.random_column))
        rows = [_Row(f"row {k}", None, None) for k in range(len(own))]
        own = self._against_first_class(own.reshape(len(own), -1))
        table = self._table("Contrasts", rows, own, contrasts, known, {})
        if not known.all():
            table.notes.append("Rows that differ in an unseen or shrunken level get no interval.")
        return table

    @property
    def _unit_weights(self) -> FloatArray:
        assert self.inference.regressors
        return self.inference.regressors.restate(np.eye(self.inference.regressors.width))

    def _freed(self, entries: list[Entry]) -> list[Entry]:
        """The model's entries, at their places among the regressors. One that is not has none."""
        places = {(entry.name, entry.column): entry for entry in entries}
        return [
            places.get((one.name, one.column), one._replace(places=[-1] * len(one.places)))
            for one in self.listing.entries
        ]

    def _references(self, given: Mapping[Any, Any] | None) -> dict[int, int]:
        """The code of each category's reference level."""
        if not isinstance(given, Mapping | None):
            raise InputError(f'reference is a dict such as {{"arm": "placebo"}}, not {given!r}.')
        layout, named = self.layout, {}
        for column, level in (given or {}).items():
            [j] = layout.positions([column], "reference")
            if j not in layout.categories:
                raise InputError(
                    f"reference names {layout.names[j]!r}, which is no category. Give the column "
                    "a category type, and fit again."
                )
            levels = layout.categories[j].levels
            if (code := Spellings(levels).find(label(level) or "")) is None:
                raise InputError(
                    f"{layout.names[j]!r} has no level {level!r}. {suggest(str(level), levels)}"
                )
            named[j] = code
        return {
            j: named[j] if j in named else self._default_reference(j) for j in layout.categories
        }

    def _default_reference(self, column: int) -> int:
        """Against a level that is separated, no other would have an estimate."""
        codes, regressors = self.layout.categories[column].references, self.inference.regressors
        if not regressors or not (estimate := self.inference.estimates[0]).separated.size:
            return codes[0]
        entry = next(one for one in self._freed(regressors.entries()) if one.column == column)
        weights = _padded(self._unit_weights)[entry.places]
        for code in codes:
            finite = avoids(estimate.standardized(weights - weights[code]), estimate.separated)
            if finite.reshape(-1, len(weights)).all(axis=0).sum() > 1:
                return code
        return codes[0]

    def _rows(self, references: Mapping[int, int]) -> Iterator[_Row]:
        layout = self.layout
        yield _Row(INTERCEPT, None, None)
        for name, j, _ in self.listing.entries:
            if j in references:
                levels = layout.categories[j].levels
                for code in layout.categories[j].in_order:
                    yield _Row(f"{name}={levels[code]}", name, levels[code])
            else:
                source = self.fitted.encoder.origin(layout.flags.get(j, j))
                yield _Row(name, layout.names[source], None)

    def _differences(
        self, entries: list[Entry], weights: FloatArray, references: Mapping[int, int]
    ) -> FloatArray:
        """For each of ``_rows``. The intercept is that of the reference levels."""
        weights, own, against, bases = _padded(weights), [0], [-1], list[int]()
        for _, j, places in entries:
            if j in references:
                bases.append(places[references[j]])
                places = [places[code] for code in self.layout.categories[j].in_order]
            own += places
            against += [bases[-1] if j in references else -1] * len(places)
        differences = weights[own] - weights[against]
        differences[0] += weights[bases].sum(axis=0)
        return differences

    def _against_first_class(self, links: FloatArray) -> FloatArray:
        return links[:, 1:] - links[:, :1] if self.fitted.loss.link.relative else links

    @property
    def _outputs(self) -> tuple[str, list[Any]]:
        """What the links of a row are called, and their labels."""
        loss, classes = self.fitted.loss, self.fitted.classes
        if classes is not None:
            return "class", classes.tolist()[int(loss.outputs == 1 or loss.link.relative) :]
        if loss.levels:
            return "quantile", list(loss.levels)
        return "target", list(range(self.listing.weights.shape[1]))

    def _table(
        self,
        title: str,
        rows: list[_Row],
        own: FloatArray,
        contrasts: FloatArray | None,
        known: BoolArray,
        references: dict[str, str],
    ) -> Coefficients:
        """``own`` are the model's values, and only ``known`` rows are among the ``contrasts``."""
        inference, (heading, labels) = self.inference, self._outputs
        columns: Columns = {
            key: [row[k] for row in rows] * len(labels) for k, key in enumerate(_Row._fields)
        }
        if len(labels) > 1:
            columns[heading] = [one for one in labels for _ in rows]
        values, notes = own.T.ravel(), list(inference.notes)
        limits = Limits(values, *np.full((4, len(values)), np.nan))
        if contrasts is None:
            notes.insert(0, f"No intervals are shown. {inference.obstacle or _SELECTED}")
        else:
            each = (one.limits(contrasts, self.level, self.robust) for one in inference.estimates)
            found, known = np.hstack([np.array(one) for one in each]), np.tile(known, len(labels))
            limits = Limits(*np.where(known, found, limits))
            notes += self._gaps(columns["term"], contrasts, limits, known)
        columns |= limits._asdict()
        if ratio := self.fitted.loss.ratio_name:
            logs = {
                "ratio": limits.estimate,
                "ratio_lower": limits.lower,
                "ratio_upper": limits.upper,
            }
            columns |= {key: np.exp(np.minimum(log, _MAX_LOG)) for key, log in logs.items()}
        if contrasts is not None and not inference.unpenalized:
            columns["shrunken"] = values
            notes.insert(0, Coefficients.lifted)
        errors = None if contrasts is None else "robust" if self.robust else "model"
        facts = {"errors": self._errors, "intervals": errors and f"{100 * self.level:g}%"}
        facts |= {"modelled class": modelled_class(self.fitted)}
        facts |= {"reference levels": ", ".join(map("=".join, references.items()))}
        name = f"{self.fitted.family.capitalize()} model, {self.fitted.loss.name} loss"
        return Coefficients(
            name,
            facts,
            {title: columns},
            notes=notes,
            errors=errors,
            references=references,
            tests=self._tests,
            ratio=ratio,
            own=values,
        )

    @property
    def _errors(self) -> str | None:
        inference = self.inference
        if not inference.estimates:
            return None
        if self.robust:
            return f"robust: {inference.units}" + f", as {inference.doubt}" * bool(inference.doubt)
        return "model: the likelihood's own" + f", although {inference.doubt}" * bool(
            inference.doubt
        )

    @property
    def _tests(self) -> Columns:
        tests, (heading, labels) = self.inference.tests, self._outputs
        if not tests.get("term"):
            return {}
        columns: Columns = {"term": tests["term"]}
        if len(self.inference.estimates) > 1:
            columns[heading] = [labels[k] for k in tests["target"]]
        return columns | {key: np.array(tests[key]) for key in ("statistic", "dof", "p_value")}

    def _gaps(
        self, terms: list[str], contrasts: FloatArray, limits: Limits, known: BoolArray
    ) -> Iterator[str]:
        """Why some rows have no estimate, or no interval."""
        each = [(one, one.standardized(contrasts)) for one in self.inference.estimates]
        aliased = ~np.concatenate([avoids(rows, one.aliased) for one, rows in each])
        lacking, moved = np.isnan(limits.estimate), np.concatenate([r.any(axis=1) for _, r in each])
        separated = _FLAT if self.fitted.loss.censored else _SEPARATED
        causes = {
            _ALIASED: aliased,
            separated: lacking & ~aliased,
            _ALONE: np.isnan(limits.se) & moved & ~lacking,
        }
        for sentence, rows in causes.items():
            if names := list(dict.fromkeys(repr(terms[k]) for k in np.flatnonzero(rows & known))):
                more = len(names) - _MOST_NAMED
                yield sentence.format(
                    ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
                )


_SELECTED = "The terms were selected, and no valid interval is known after selection."
_ALIASED = "No estimate for {}: the rows can't tell that effect from other terms'."
_SEPARATED = "No finite estimate for {}: that is separation, as when a level has only one outcome."
_FLAT = (
    "No finite estimate for {}: it foretells the events exactly, or only tells the strata apart."
)
_ALONE = "No robust error for {}: it rests on a single row or group."


def modelled_class(fitted: Predictor) -> str | None:
    if fitted.classes is None:
        return None
    first, *others = fitted.classes.tolist()
    if len(others) == 1:
        return f"{others[0]!r} against {first!r}"
    return f"each against {first!r}" if fitted.loss.link.relative else "each against the rest"


def _padded(weights: FloatArray) -> FloatArray:
    """With a last row of zeros, for the place -1."""
    return np.vstack([weights, np.zeros(weights.shape[1])])
