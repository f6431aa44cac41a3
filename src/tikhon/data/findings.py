"""Learning from a training table how to encode it, and which of its columns to leave out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import floor

import numpy as np

from tikhon.data.cells import Kind, Reading
from tikhon.data.census import Census, names_codes, settle_frame
from tikhon.data.codes import far_codes, without_real
from tikhon.data.dates import COMPACT
from tikhon.data.encoding import (
    MISSING_LEVEL,
    WAVES,
    Encoder,
    column_sums,
    columns_with_gaps,
    further_scores,
    labelled,
    read_values,
    waves_of,
    with_compact_dates,
)
from tikhon.data.layout import Category, Layout
from tikhon.data.signal import carries_signal
from tikhon.data.table import Table, label
from tikhon.data.targets import check_units
from tikhon.data.word_scores import WordScores
from tikhon.data.words import are_phrases
from tikhon.data.zones import Zone, learn_zone
from tikhon.errors import InputError
from tikhon.plain import FloatArray, IntArray, Matrix

MAX_LEVELS = 100_000
# Below this many rows or levels, being all different is no sign of an identifier.
_FEW = 10
# Among fewer levels, each has about as much to teach as a word has.
_MANY_PHRASES = 100
_NO_SIGNAL = "it is free text, and its words show no signal"
_INDEX_NAMES = ("Unnamed: 0", "__index_level_0__", "", "index")


class Findings:
    """What is learned of the columns, from a table or from tallies of one that it samples.

    For a family that ``reads_text``, ``phrases`` are the categories whose words may be worth a
    score. Those of them that are ``free_texts`` have too many levels to stay categories. In
    those that are ``maybe_joined``, nearly every text has a few rows, as after a join.
    """

    def __init__(self, table: Table, reads_text: bool = False) -> None:
        width = table.values.shape[1]
        self.names = names = table.names or (Layout(width).names if table.texts else None)
        # Plain numbers need nothing remembered, and a table can have very many of them.
        readings = {j: Reading("date") for j in table.dates} | {
            j: one for j, one in table.readings.items() if one != Reading("number")
        }
        unread = {j: text for j, text in table.texts.items() if j not in readings}
        readings |= {j: Reading("category") for j, text in unread.items() if text.declared}
        # All labels count, not only these rows', so that every split reads a column alike.
        texts = {j: Census.of(t.labels, t.repeats) for j, t in unread.items() if not t.declared}
        readings |= settle_frame(texts, names or ())
        self.table, self.readings = table, readings
        self.reasons: dict[int, str] = {}
        self.cautions: list[str] = []
        self.categories: dict[int, Category] = {}
        self.missing: dict[int, int] = {}
        self.gaps: list[int] = []
        self.zones: dict[int, Zone] = {}
        self.reads_text = reads_text
        self.phrases: list[int] = []
        self.free_texts: list[int] = []
        self.maybe_joined: list[int] = []
        self.texts: dict[int, WordScores] = {}

    def of_kind(self, kind: Kind) -> tuple[int, ...]:
        return tuple(sorted(j for j, one in self.readings.items() if one.kind == kind))

    def add_codes(self, codes: dict[int, list[float]]) -> None:
        """From now on these values of these columns are missing cells."""
        for j, values in codes.items():
            reading = self.readings.get(j, Reading("number"))
            dated = reading.kind == "date"
            marks = [str(np.datetime64(floor(v), "D") if dated else label(v)) for v in values]
            self.readings[j] = replace(reading, missing=(*reading.missing, *marks))
            name = self.names[j] if self.names else f"x{j}"
            self.cautions.append(
                f"Column {name!r} repeats {' and '.join(marks)}, far from its other values. That "
                "was taken for a missing cell, which gets an effect of its own."
            )

    def add_values(self, x: Matrix, y: FloatArray | None) -> None:
        """Learn from the values of some or all rows: serial numbers, zones and centuries."""
        for j in _serial_numbers(self.table):
            name = self.table.names[j] if self.table.names else ""
            # A frame's own index counts rows, so any signal in it is only how they were sorted.
            index = name in _INDEX_NAMES and x[:, j].min() < len(x) / 2
            if y is None or index or not carries_signal(x, j, y):
                self.reasons[j] = "it is named and numbered like an identifier, and shows no signal"
            elif np.ptp(x[:, j]) == len(x) - 1:
                self.cautions.append(
                    f"Column {name!r} counts the rows, and was used because the target follows it. "
                    "Drop it if that is only how the rows were sorted."
                )
        for j in self.of_kind("date"):
            self.zones[j] = learn_zone(x[:, j], self.readings[j].zone, y)
            # New rows may come with two-digit years, even if these did not.
            if len(years := 1970 + x[~np.isnan(x[:, j]), j] / 365.2425):
                middle = np.clip((years.min() + years.max()) / 2, 0, 9999)
                if np.ptp(years) < 98:
                    self.readings[j] = replace(self.readings[j], first_year=int(middle) - 49)

    def add_levels(
        self, j: int, column: Table, weights: FloatArray, repeats: IntArray | None = None
    ) -> IntArray:
        """Learn a category from a table of it alone, whose rows may repeat. Gives their codes."""
        assert self.names is not None
        codes, category = _learn_category(column, 0, self.readings[j], weights)
        self.categories[j] = category
        sizes = np.bincount(codes, repeats).astype(np.intp).tolist()
        counts = dict(zip(category.levels, sizes, strict=True))
        absent = counts.pop(MISSING_LEVEL, 0)
        filled = list(counts.values())
        if reason := _too_empty(sum(filled), absent) or self._unusable(j, list(counts), filled):
            self.reasons[j] = reason
        elif absent:
            self.missing[j] = absent
        return codes

    def _unusable(self, j: int, levels: list[str], counts: list[int]) -> str | None:
        """Why a category with so many rows in each level can't be used, if it can't."""
        assert self.names is not None
        count, rows, lone = len(counts), sum(counts), mostly_lone(counts)
        wordy = (lone or count > _MANY_PHRASES) and are_phrases(levels)
        if wordy and self.reads_text:
            self.phrases.append(j)
            if lone or count > MAX_LEVELS:
                self.free_texts.append(j)
            elif counts.count(1) < rows / _FEW < count:
                self.maybe_joined.append(j)
        elif lone and wordy:
            return "it is free text, which only the automatic model reads"
        elif lone:
            return f"it looks like an identifier, with {count:,} distinct values in {rows:,} rows"
        elif count > MAX_LEVELS:
            raise InputError(
                f"Column {self.names[j]!r} has {count:,} levels, and the limit is {MAX_LEVELS:,}. "
                "Drop it, or merge its rare levels."
            )
        return None

    def add_words(self, j: int, words: WordScores | None) -> None:
        """The scores of one of the ``phrases``, or None if its words show no signal."""
        assert self.names is not None
        if words:
            self.texts[j] = words
        if j not in self.free_texts:
            return
        del self.categories[j]
        if not words and len(self.reasons) + 1 < len(self.names):
            self.reasons[j] = _NO_SIGNAL
            self.missing.pop(j, None)
            return
        if not words:
            # With no other column, the constant is still a model.
            self.texts[j] = WordScores.none()
            self.cautions.append(f"Column {self.names[j]!r} has no effect: {_NO_SIGNAL}.")
        if j in self.missing:
            self.gaps = sorted([*self.gaps, j])

    def add_gaps(self, j: int, count: int, rows: int) -> None:
        self.gaps.append(j)
        if reason := _too_empty(rows - count, count):
            self.reasons[j] = reason
        else:
            self.missing[j] = count

    def encoder(self, fills: FloatArray, waves: bool = True) -> Encoder:
        """Without ``waves``, a time of day is just its hours."""
        width, names, readings, reasons = len(fills), self.names, self.readings, self.reasons
        check_units(fills, lambda j: f"Column {names[j] if names else j!r}")
        shown = names or (Layout(width).names if self.gaps else ())
        used = np.setdiff1d(np.arange(width), list(reasons)) if reasons else np.arange(width)
        ignored = {shown[j]: reason for j, reason in sorted(reasons.items())}
        if not len(used):
            causes = "".join(f" {name!r} is ignored: {reason}." for name, reason in ignored.items())
            raise InputError(f"There is no column to predict from.{causes}")
        new = {old: j for j, old in enumerate(used.tolist())} if shown or readings else {}
        flagged = [j for j in self.gaps if j in new]
        clocks = [j for j in self.of_kind("time") if j in new and waves]
        waved = [f"{wave}({shown[j]})" for j in clocks for wave in WAVES]
        further = further_scores(self.texts, self.categories)
        scored = [
            f"{shown[j]} (words {further[:k].count(j) + 1 + (j not in self.categories)})"
            for k, j in enumerate(further)
        ]
        added = [*further, *(j for j in clocks for _ in WAVES)]
        count, origins = len(used) + len(added), np.append(used, added) if added else used
        # Scores are centred.
        means = [fills[used], np.zeros(len(further)), waves_of(fills[None, clocks])[0]]
        layout = Layout(
            count + len(flagged),
            (*(shown[j] for j in new), *scored, *waved, *(f"{shown[j]} missing" for j in flagged))
            if shown
            else None,
            {new[j]: self.categories[j] for j in sorted(self.categories) if j in new},
            tuple(new[j] for j in self.of_kind("date") if j in new),
            {count + k: new[j] for k, j in enumerate(flagged)},
            tuple(origins.tolist()) if reasons or added else (),
            tuple(sorted(reasons)),
            {new[j]: zone for j, zone in self.zones.items() if j in new and zone != Zone()},
        )
        return Encoder(
            width,
            self.table.names,
            origins,
            {new[j]: reading for j, reading in readings.items() if j in new},
            np.concatenate(means),
            ignored,
            {shown[j]: count for j, count in sorted(self.missing.items())},
            layout,
            tuple(self.cautions),
            tuple(new[j] for j in clocks),
            {new[j]: words for j, words in sorted(self.texts.items())},
        )


@dataclass(frozen=True, eq=False)
class Draft:
    """A training table that has been read: ``x`` has all its columns, with NaN for a gap."""

    findings: Findings
    x: Matrix
    fills: FloatArray
    waves: bool

    def encoded(self, *further: FloatArray) -> tuple[Encoder, Matrix]:
        encoder = self.findings.encoder(self.fills, self.waves)
        x = self.x[:, encoder.used[: encoder.distinct]] if encoder.ignored else self.x
        x = np.hstack([x, *further]) if further else x
        return encoder, encoder.completed(x, list(encoder.layout.flags.values()))

    def for_evidence(self, encoder: Encoder) -> Layout:
        """The layout in which to seek near copies, which no mere level is taken to show."""
        layout, joined = encoder.layout, self.findings.maybe_joined
        kept = {j: one for j, one in layout.categories.items() if encoder.used[j] not in joined}
        return replace(layout, categories=kept) if joined else layout

    def with_scores(
        self, scored: dict[int, tuple[WordScores, FloatArray] | None]
    ) -> tuple[Encoder, Matrix]:
        """Once, given each column of phrases' weights and its rows' scores, if it has any."""
        findings, x, fills, further = self.findings, self.x.copy(order="K"), self.fills.copy(), []
        for j, found in sorted(scored.items()):
            words, scores = found or (None, np.zeros((len(x), int(j in findings.free_texts))))
            if j in findings.free_texts:
                blank = findings.categories[j].is_level(x[:, j], MISSING_LEVEL)
                x[:, j], fills[j], scores = np.where(blank, np.nan, scores[:, 0]), 0, scores[:, 1:]
            further.append(scores)
            findings.add_words(j, words)
        return replace(self, x=x, fills=fills).encoded(*further)


def learn_encoding(
    table: Table, weights: FloatArray, y: FloatArray | None = None, waves: bool = True
) -> tuple[Encoder, Matrix]:
    """The encoder of a training table, and that table encoded."""
    return draft_encoding(table, weights, y, waves).encoded()


def draft_encoding(
    table: Table,
    weights: FloatArray,
    y: FloatArray | None = None,
    waves: bool = True,
    reads_text: bool = False,
) -> Draft:
    """With ``reads_text``, free text is kept as a category until it is given scores."""
    if table.names:
        table = with_compact_dates(table, _may_be_compact(table))
    findings = Findings(table, reads_text)
    x, levels = read_values(table, findings.readings, findings.names), findings.of_kind("category")
    if codes := without_real(far_codes(x, findings.of_kind("date"), levels, table.real), x, y):
        findings.add_codes(codes)
        x = read_values(table, findings.readings, findings.names)
    for j in levels:
        x[:, j] = findings.add_levels(j, table.select([j]), weights)
    fills = column_sums(x, weights) / weights.sum()
    for j in columns_with_gaps(x, fills, findings.names):
        known = ~np.isnan(x[:, j])
        findings.add_gaps(j, int(np.sum(~known)), len(known))
        if known.any():
            fills[j] = np.average(x[known, j], weights=weights[known])
    findings.add_values(x, y)
    return Draft(findings, x, fills, waves)


def _may_be_compact(table: Table) -> list[int]:
    """The columns that a file's reader has not judged, and whose first cell could be 20221231."""
    first = table.values[:1]
    columns = np.flatnonzero(((first > COMPACT[0]) | np.isnan(first)).any(axis=0)).tolist()
    return [j for j in columns if j not in table.readings]


def _learn_category(
    table: Table, column: int, reading: Reading, weights: FloatArray
) -> tuple[IntArray, Category]:
    codes, labels = labelled(table, column, reading)
    levels, merged = np.unique(np.array(labels, dtype=object), return_inverse=True)
    codes = merged[codes]
    order: tuple[int, ...] = ()
    if (text := table.texts.get(column)) and text.order:
        ranks = {reading.clean(cell): rank for rank, cell in enumerate(text.order)}
        order = tuple(
            sorted(range(len(levels)), key=lambda k: ranks.get(levels[k], len(text.order)))
        )
    return codes, Category(tuple(levels), np.bincount(codes, weights) / weights.sum(), order)


def _serial_numbers(table: Table) -> Iterator[int]:
    """Columns of distinct whole numbers. Only the name tells those from years, so it must agree."""
    names = table.names or ()
    for j, name in enumerate(names if len(names) > 1 and len(table) > _FEW else ()):
        if names_codes(name) and j not in table.texts and j not in table.dates:
            cells = table.values[:, j]
            if (cells == np.round(cells)).all() and len(np.unique(cells)) == len(cells):
                yield j


def mostly_lone(counts: list[int]) -> bool:
    """Whether most rows are alone in their level, which then says nothing about any other row."""
    return counts.count(1) > max(_FEW, sum(counts) / 2)


def _too_empty(filled: int, missing: int) -> str | None:
    """A lone cell, such as a remark beside the table, says nothing about any other row."""
    if filled == 1 and missing > _FEW:
        return "it has a value in only one row"
    return None if filled else "it has no values"
