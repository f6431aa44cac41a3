"""Working out tables of coefficients and of contrasts, with their intervals."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tikhon.contracts.regressors import Entry, Listing, with_no_place
from tikhon.data.encoding import Spellings
from tikhon.data.layout import UNSEEN, Layout
from tikhon.data.table import Table, label
from tikhon.errors import InputError, look_up, suggest
from tikhon.inference.coefficients import Coefficients
from tikhon.inference.estimates import Estimate, Inference, Limits, is_estimable
from tikhon.inference.predictor import Predictor
from tikhon.losses.links import ratios
from tikhon.plain import BoolArray, Columns, FloatArray, dense

INTERCEPT = "(intercept)"
_MOST_NAMED = 4
_MARGIN = 0.05  # Further than this share of its range beyond the rows, nothing is known of a curve.
_REFERENCES_TRIED = 10  # After so many levels, only the commonest is tried.


class _Row(NamedTuple):
    term: str
    column: str | None
    level: str | None


class _Contrasts(NamedTuple):
    """A row of the regressors' ``weights`` for each. Only the ``known`` ones are valid, and the
    ``curved`` ones run along a smooth term."""

    weights: FloatArray
    known: BoolArray
    curved: BoolArray


class CoefficientTables:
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
        choices = {"auto": bool(inference.misspecification), "model": False, "robust": True}
        self.robust: bool = look_up("kind of errors called", errors, choices)

    def coefficients(self, reference: Mapping[Any, Any] | None = None) -> Coefficients:
        references = self._references(reference)
        rows = list(self._rows(references))
        entries, weights, unbounded = self.listing
        if not self.inference.estimates:
            weights = weights.copy()
            weights[list(unbounded)] = np.nan
        own = self._against_first_class(
            self._differences(entries, with_no_place(weights), references)
        )
        contrasts, known = None, np.ones(len(rows), bool)
        if regressors := self.inference.regressors:
            entries, weights = self._freed(regressors.entries()), regressors.unit_weights()
            contrasts = self._differences(entries, weights, references)
            if (column := self.inference.random_column) is not None:
                known = np.array([row.column != self.layout.names[column] for row in rows])
        first = int(not self.inference.intercept or self.fitted.loss.censored)
        kept = slice(first, None)
        levels = {
            self.layout.names[j]: self.layout.categories[j].levels[k] for j, k in references.items()
        }
        found = (
            None
            if contrasts is None
            else _Contrasts(contrasts[kept], known[kept], np.zeros_like(known[kept]))
        )
        return self._table("Coefficients", rows[kept], own[kept], found, levels)

    def contrast(self, first: Table, second: Table) -> Coefficients:
        if len(first) != len(second) and 1 not in (len(first), len(second)):
            raise InputError(
                f"A contrast pairs rows, but one side has {len(first):,} and the other "
                f"{len(second):,}. Give as many of each, or a single row on one side."
            )
        fitted, sides = self.fitted, map(self.fitted.encoder.encode_with_gaps, (first, second))
        (a, a_gaps), (b, b_gaps) = sides
        own: FloatArray = fitted.encoded_link(fitted.limited(a)) - fitted.encoded_link(
            fitted.limited(b)
        )
        contrasts, notes = None, []
        if regressors := self.inference.regressors:
            a, b = dense(a), dense(b)
            differs, known = a != b, np.ones(len(own), bool)
            curved = differs[:, regressors.curved].any(axis=1)
            of_a, of_b = self._unsupported(a, a_gaps), self._unsupported(b, b_gaps)
            for reason in of_a:
                # A filled cell differs from a given one, even if the two are equal.
                cells = (of_a[reason] ^ of_b[reason]) | (of_a[reason] & differs)
                known &= ~cells.any(axis=1)
                notes += [f"Rows that differ in {reason} get no interval."] * bool(cells.any())
            notes += [_UNDERSMOOTHED] * bool(np.any(curved & known))
            contrasts = _Contrasts(regressors.matrix(a) - regressors.matrix(b), known, curved)
        rows = [_Row(f"row {k}", None, None) for k in range(len(own))]
        own = self._against_first_class(own.reshape(len(own), -1))
        table = self._table("Contrasts", rows, own, contrasts, {})
        table.notes.extend(notes)
        return table

    def _unsupported(self, x: FloatArray, gaps: Mapping[int, BoolArray]) -> dict[str, BoolArray]:
        """By reason, the cells whose effect on a prediction the unshrunk fit does not estimate."""
        fitted, inference, columns = self.fitted, self.inference, np.arange(x.shape[1])
        assert inference.regressors
        curved, every = np.isin(columns, inference.regressors.curved), np.ones(x.shape, bool)
        unseen = np.isin(columns, list(self.layout.categories)) & (x == UNSEEN)
        filled, later = ~every, ~every
        for j, cells in gaps.items():
            filled[:, j] = cells
        if fitted.forecast and fitted.forecast.model:
            later[:, fitted.forecast.clock] = fitted.forecast.later(x)
        low, high = fitted.support.lowest, fitted.support.highest
        beyond = curved & (np.maximum(low - x, x - high) > _MARGIN * (high - low)) & ~unseen
        return {
            "an unseen or shrunken level": unseen | (columns == inference.random_column),
            "a cell that is missing, as none was in training,": filled,
            "a time after the training rows": later,
            "a value far beyond the training rows": (beyond | (fitted.limited(x) != x)) & ~later,
            "a smooth term that could not be undersmoothed": every
            & curved
            & (not inference.undersmoothed),
        }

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
        """Against a level that is separated or rests on one unit, no other has an interval."""
        category, regressors = self.layout.categories[column], self.inference.regressors
        codes = category.references
        if not regressors or not (estimate := self.inference.estimates[0]).has_gaps(self.robust):
            return codes[0]
        entry = next(one for one in self._freed(regressors.entries()) if one.column == column)
        weights = regressors.unit_weights()[entry.places]
        for code in [*codes[:_REFERENCES_TRIED], int(category.shares.argmax())]:
            errors = estimate.limits(weights - weights[code], self.level, self.robust).se
            if np.isfinite(errors).reshape(-1, len(weights)).all(axis=0).any():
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
        own, against, bases = [0], [-1], list[int]()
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
        contrasts: _Contrasts | None,
        references: dict[str, str],
    ) -> Coefficients:
        """``own`` are the model's values."""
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
            limits, gaps = self._limits(contrasts, limits)
            notes += _named(gaps, columns["term"])
        columns |= limits._asdict()
        if ratio := self.fitted.loss.ratio_name:
            logs = {
                "ratio": limits.estimate,
                "ratio_lower": limits.lower,
                "ratio_upper": limits.upper,
            }
            columns |= {key: ratios(log) for key, log in logs.items()}
        if contrasts is not None and not inference.unpenalized:
            columns["shrunken"] = values
            notes[:0] = [Coefficients.lifted] * bool(contrasts.known.any())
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
            return f"robust: {inference.units}" + f", as {inference.misspecification}" * bool(
                inference.misspecification
            )
        return "model: the likelihood's own" + f", although {inference.misspecification}" * bool(
            inference.misspecification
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

    def _limits(self, contrasts: _Contrasts, own: Limits) -> tuple[Limits, dict[str, BoolArray]]:
        """The ``own`` ones where none are known, and by cause the rows that lack some."""
        inference, found = self.inference, np.array(own)
        outputs = found.shape[1] // max(len(contrasts.known), 1)
        aliased, expected = np.zeros((2, found.shape[1]), bool)
        fits = (inference.estimates, ~contrasts.curved), (inference.undersmoothed, contrasts.curved)
        for estimates, rows in fits:
            if not (rows := rows & contrasts.known).any():
                continue
            weights, places = contrasts.weights[rows], np.tile(rows, outputs)
            each = [np.array(one.limits(weights, self.level, self.robust)) for one in estimates]
            found[:, places] = np.hstack(each)
            aliased[places], expected[places] = np.hstack(
                [_gaps(one, weights) for one in estimates]
            )
        limits = Limits(*found)
        lacking = np.isnan(limits.estimate) & np.tile(contrasts.known, outputs)
        return limits, {
            _UNDRAWN
            if inference.drawn and inference.estimates[0].model.inestimable.size
            else _ALIASED: aliased,
            _FLAT if self.fitted.loss.censored else _SEPARATED: lacking & ~aliased,
            _THIN if inference.drawn else _ALONE: np.isnan(limits.se) & expected & ~lacking,
        }


def _gaps(estimate: Estimate, weights: FloatArray) -> BoolArray:
    """Which contrasts are aliased, and which would be expected to have an error."""
    rows, noisy = estimate.standardized(weights), bool(estimate.robust[0].scale)
    return np.array([~is_estimable(rows, estimate.aliased), rows.any(axis=1) & noisy])


def _named(causes: Mapping[str, BoolArray], terms: list[str]) -> Iterator[str]:
    for sentence, rows in causes.items():
        if names := list(dict.fromkeys(repr(terms[k]) for k in np.flatnonzero(rows))):
            more = len(names) - _MOST_NAMED
            yield sentence.format(
                ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
            )


_UNDERSMOOTHED = "A contrast along a smooth term is that of an undersmoothed curve."
_SELECTED = "The terms were selected, and no valid interval is known after selection."
_ALIASED = "No estimate for {}: the rows can't tell that effect from other terms'."
_SEPARATED = "No finite estimate for {}: that is separation, as when a level has only one outcome."
_FLAT = (
    "No finite estimate for {}: it foretells the events exactly, or only tells the strata apart."
)
_UNDRAWN = (
    "No estimate for {}: the rows drawn from the stream can't tell that effect from other terms'."
)
_THIN = (
    "No error for {}: too few of its rows were drawn from the stream. Fit in memory, or use a "
    'linear model with errors="model".'
)
_ALONE = "No robust error for {}: it rests on a single row or group."


def modelled_class(fitted: Predictor) -> str | None:
    if fitted.classes is None:
        return None
    first, *others = fitted.classes.tolist()
    if len(others) == 1:
        return f"{others[0]!r} against {first!r}"
    return f"each against {first!r}" if fitted.loss.link.relative else "each against the rest"
