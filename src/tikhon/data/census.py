"""The one judge of what a column of text holds, for files, frames and Dask."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse, islice

import numpy as np
import pyarrow.compute as pc

from tikhon.data import dates, numerals
from tikhon.data.arrow import Array, flags, mask, matching, strings
from tikhon.data.cells import (
    GAPS_AMONG_VALUES,
    MAY_BE_VALUE,
    STYLES,
    Cells,
    Kind,
    Plainly,
    Reading,
    clean,
)
from tikhon.plain import BoolArray, FloatArray, IntArray

# NO is a gas.
_NAMES_CODES = re.compile(
    r"(?!NO$)(?i:(.*[\W_])?(id|code|no\.?|nr\.?|zip|sku)|(post|zip)code|#|index|idx"
    r"|row([ _.]?(names?|number))?|unnamed: 0|__index_level_0__|)|.*[a-z](I[Dd]|Code|No)"
)
_CODE = re.compile(r"(?=.*\d)\w[\w /-]*")
_EXAMPLES = 500
# Many cells of more characters than this are prose, which is slow to try as numbers and dates.
_LONGEST_VALUE = 100
# So many distinct words, or words in this share of the cells, are slips among values.
_FEW_WORDS, _STRAY_SHARE = 5, 0.05
FEW_LEVELS, _MOST_CODES = 12, 25


class Census:
    """What all the cells of a column show, gathered a block at a time in bounded memory.

    By kind, it has the number of cells, the first distinct ones, the style that they prove, and
    some that could be read in either style. Words count as "category". ``compact`` is whether all
    numbers could be dates such as 20221231, and ``plain`` whether Arrow reads all cells.
    """

    def __init__(self, missing: tuple[str, ...] = ()) -> None:
        self.missing, self.counts = missing, Counter[Kind]()
        self.examples: dict[Kind, list[str]] = defaultdict(list)
        self.styles: dict[Kind, str] = {}
        self.doubtful: dict[Kind, list[str]] = defaultdict(list)
        self.short_years: set[int] = set()
        self.compact = self.plain = True

    @classmethod
    def of(cls, labels: Sequence[str], repeats: Sequence[int] = ()) -> "Census":
        """Of a frame's column, from its distinct cells and the number of rows that each has."""
        census = cls()
        words = (cell for cell in map(clean, labels) if cell not in (None, *GAPS_AMONG_VALUES))
        # Most text is plainly words, and Arrow takes a millisecond to compile its patterns.
        plain = not any(map(MAY_BE_VALUE.match, labels))
        glance = labels[:: len(labels) // _EXAMPLES + 1]
        prose = sum(len(cell.strip()) > _LONGEST_VALUE for cell in glance) > _EXAMPLES / 4
        if (plain or prose) and (word := next(words, None)):
            census.counts["category"] = sum(repeats) or len(labels)
            census.examples["category"] = [word, *filter(None, islice(words, _EXAMPLES - 1))]
            return census
        return census.add(Cells(strings(labels)), np.array(repeats) if len(repeats) else None)

    def add(self, cells: Cells, repeats: IntArray | None = None) -> "Census":
        """Each cell stands for one row, or for so many ``repeats``."""
        self.plain &= cells.plain is not None
        if self.compact and not self.mostly("category"):
            numbers, failed = cells.values(Reading("number", ".", self.missing))
            self.compact = failed is None and dates.are_compact(numbers)
        if cells.plain:
            self._add_plain(cells, cells.plain, repeats)
        else:
            self._add_labels(cells, np.bincount(cells.distinct[0], repeats))
        return self

    def joined(self, later: "Census") -> "Census":
        """Adds the census of other rows to this one."""
        self.counts.update(later.counts)
        self.styles = later.styles | self.styles
        self.short_years |= later.short_years
        self.compact &= later.compact
        for own, more in (self.examples, later.examples), (self.doubtful, later.doubtful):
            own.update({kind: _more(own[kind], cells) for kind, cells in more.items()})
        return self

    def _add_plain(self, cells: Cells, plain: Plainly, repeats: IntArray | None) -> None:
        """Plain cells are all alike, so a few tell all but their number and perhaps their style."""
        kind, values, mark, _ = plain
        known = values == values
        if self.counts[kind] < _EXAMPLES:
            first = filterfalse(
                self.missing.__contains__, map(str.strip, _first(cells.text, known))
            )
            self.examples[kind] = _more(self.examples[kind], first)
        self.counts[kind] += int(np.count_nonzero(known) if repeats is None else repeats @ known)
        if mark and kind not in self.styles:
            text, values = cells.text, Reading(kind, mark, self.missing).blanked(values)
            if numerals.proving(text, values, mark).any():
                self.styles[kind] = mark
            elif not self.doubtful[kind]:
                self.doubtful[kind] = _first(text, matching(text, f"[{mark}]") & (values == values))

    def _add_labels(self, cells: Cells, repeats: IntArray) -> None:
        left, labels = cells.present(self.missing), cells.distinct[1]
        # Most blocks of a category hold only words that were met before.
        known = pc.is_in(labels, strings(self.examples.get("category", ())))
        self.counts["category"] += int(repeats[left & flags(known)].sum())
        left &= ~flags(known)
        for kind, styles in STYLES.items():
            if not left.any():
                return
            one, other = cells.by_style(Reading(kind))
            first, second = left & ~np.isnan(one), left & ~np.isnan(other)
            if kind not in self.styles and (telling := first != second).any():
                self.styles[kind] = styles[int(second[telling.argmax()])]
            doubtful = _first(labels, first & second & (one != other))
            self.doubtful[kind] = _more(self.doubtful[kind], doubtful)
            self._count(kind, labels, found := first | second, repeats)
            if kind == "date":
                short = cells.moments.parts["short"][found]
                self.short_years.update(np.unique(short[short >= 0]).astype(int).tolist())
            left &= ~found
        self._count("category", labels, left, repeats)

    def _count(self, kind: Kind, labels: Array, chosen: BoolArray, repeats: IntArray) -> None:
        self.counts[kind] += int(repeats[chosen].sum())
        self.examples[kind] = _more(self.examples[kind], _first(labels, chosen))

    def reading(self, name: str = "", typed: bool = False) -> Reading:
        """What the column holds, in a file or in a frame.

        A few words among values don't make a category: reading them is an error instead. Under a
        ``name`` for codes they do, as 207a is as good a code as 207. In a ``typed`` table text is
        text on purpose, so whole numbers that repeat are levels if they are few or padded.
        """
        kind, rows = max(STYLES, key=self.counts.__getitem__), self.counts.total()
        values, words = self.examples[kind], self.strays(kind)
        if kind == "number" and values and self.compact and not words:
            return Reading("date", missing=self.missing)
        on_purpose = typed and rows >= 2 * len(values)
        if words:
            rare = self.counts[kind] >= (1 - _STRAY_SHARE) * rows
            slips = rare or len(words) <= min(_FEW_WORDS, len(values) - 1)
            counted = kind == "number" and (typed or not rare) and _are_counted(values)
            levels = not slips or counted or _are_labels(kind, values, words, name)
        else:
            digits = bool(values) and all(map(str.isdigit, values))
            levels = on_purpose and digits and (bool(self.padded()) or len(values) <= _MOST_CODES)
        if levels or len(numerals.currencies(values)) > 1:
            return Reading("category", missing=self.missing)
        truths = bool(values) and all(cell.lower() in ("true", "false") for cell in values)
        return self.applied(Reading(kind, missing=self.missing, truths=truths), fitting=True)

    def has_plain(self, mark: str | None) -> bool:
        """Whether more numbers with this decimal mark would only add to their count."""
        enough = self.counts["number"] == self.counts.total() >= _EXAMPLES
        return self.plain and enough and self.styles.get("number", "") == mark

    def padded(self) -> list[str]:
        """Whole numbers that are padded with zeros, as codes are."""
        return list(filter(re.compile(r"0\d+").fullmatch, self.examples["number"]))

    def mostly(self, kind: Kind) -> bool:
        return 2 * self.counts[kind] > self.counts.total()

    def strays(self, kind: Kind) -> list[str]:
        return [cell for other, cells in self.examples.items() if other != kind for cell in cells]

    def applied(self, reading: Reading, fitting: bool = False) -> Reading:
        """The reading, in the style that the cells prove if they prove one."""
        if fitting and self.short_years:
            reading = replace(reading, first_year=dates.first_year(self.short_years))
        return replace(reading, style=self.styles.get(reading.kind, reading.style))

    def usual_mark(self) -> str | None:
        """With no sign of a decimal comma, 1.234 is what a program would take it for."""
        doubtful = "".join(self.doubtful["number"])
        return "." if doubtful and "," not in doubtful else None


def names_codes(name: str) -> bool:
    """Whether a column's name, such as "room_no" or "StockCode", says that it holds labels."""
    return bool(_NAMES_CODES.fullmatch(name))


def styles_shown(censuses: Collection[Census]) -> dict[Kind, str]:
    """The styles that a table's columns prove, if they agree as one writer's would."""
    proved = {
        (kind, style) for one in censuses for kind, style in one.styles.items() if one.mostly(kind)
    }
    kinds = Counter(kind for kind, _ in proved)
    return {kind: style for kind, style in proved if kinds[kind] == 1}


def settle_frame(censuses: Mapping[int, Census], names: Sequence[str]) -> dict[int, Reading]:
    """The readings of a frame's columns of text. As in a file, one may show another's style."""
    shown = styles_shown(censuses.values())
    readings = {j: census.reading(names[j], typed=True) for j, census in censuses.items()}
    return {j: replace(one, style=one.style or shown.get(one.kind)) for j, one in readings.items()}


def settle(cells: Sequence[str], name: str = "") -> Reading:
    """The reading of a lone column with these distinct cells."""
    return Census.of(cells).reading(name)


def read_column(name: str, cells: Sequence[str], reading: Reading) -> FloatArray:
    """A frame's text as numbers, in the style that it proves, or else in that of ``reading``."""
    column = Cells(strings(cells))
    if column.plain and column.plain.suits(replace(reading, style=reading.style or ".")):
        return column.plain.read(reading)
    census = Census(reading.missing).add(column)
    reading = census.applied(reading)
    if reading.kind == "number" and reading.style is None:
        reading = replace(reading, style=census.usual_mark())
    return column.read(name, reading)


def _first(cells: Array, chosen: BoolArray) -> list[str]:
    rows = np.flatnonzero(chosen)[:_EXAMPLES]
    return (
        cells[: rows[-1] + 1].filter(mask(chosen[: rows[-1] + 1])).to_pylist() if len(rows) else []
    )


def _more(examples: list[str], more: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*examples, *more]))[:_EXAMPLES]


def _are_labels(kind: Kind, values: list[str], words: list[str], name: str) -> bool:
    """Whether the few words show that these cells only look like values."""
    if kind == "date":
        # 2011-12 beside 2012-13 is a season, so only whole dates make other cells strays.
        return all(re.fullmatch(r"\d{4}.\d\d", cell) for cell in values)
    if kind == "time":
        # 23:10 beside 45:30 is a duration or a score.
        return all(re.fullmatch(r"\d+(:\d+)+(\.\d+)?", cell) for cell in words)
    return names_codes(name) and all(map(str.isdigit, values)) and any(map(_CODE.fullmatch, words))


def _are_counted(values: list[str]) -> bool:
    """Whether these numbers could be the first levels of a scale, as in 1, 2, 3+."""
    numbers = np.fmin(*np.abs(Cells(strings(values)).by_style(Reading("number"))))
    whole = bool((numbers == np.round(numbers)).all())
    return whole and (len(numbers) <= FEW_LEVELS or numbers.max() <= _MOST_CODES)
