"""The margins of a table: titles and second headings above it, totals within it, notes below it."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tikhon.data.arrow import mask, matching
from tikhon.data.cells import Cells, kinds_of, tidy
from tikhon.plain import BoolArray, FloatArray, IntArray

Levels = Mapping[int, Container[str]]
"""When predicting, the model's levels in each of its columns. A column of values has none."""

# A header is looked for among this many rows, and as many after them show what data is like.
REACH = 50
SEPARATORS = ("\t", ";", ",", "|")
_COLUMNS = 200
_TOTAL = (
    r"(sub-?)?total[se]?|sum|(zwischen|gesamt)?(summe|ergebnis)|gesamt|totaal|somme|итого|всего"
)
_AVERAGE, _CHINESE = "average|avg|mean|mittelwert|moyenne", "[合总小][计計]"
_TALLY = "count|anzahl"
_ANY_LABEL = f"{_TOTAL}|{_AVERAGE}|{_CHINESE}|{_TALLY}"
_ALONE = "^(grand |overall )?({})[.:]?$"
# A cell may mention a total, as "North total" and "Total Wine" do, or be just the word.
_MENTION, _SUM, _MEAN, _COUNT = 1, 2, 3, 4
_LABELS = {
    _MENTION: rf"(^|\PL)({_TOTAL})(\PL|$)|{_CHINESE}",
    _SUM: _ALONE.format(f"{_TOTAL}|{_CHINESE}"),
    _MEAN: _ALONE.format(_AVERAGE),
    _COUNT: _ALONE.format(_TALLY),
}
_NO_ANSWER = re.compile(
    r"(?i)\W*(unk(nown)?|refused|declined|missing|pending|tb[acd]|(not?|don.?t) \w+( \w+)?)\W*"
)
# A row of data has no more words than this for its unknown numbers.
_EXCUSES = 3
_SENTENCE = re.compile(r"^\W|:|\S+\s+\S+\s+\S")
# A sheet shows rounded numbers, and saves what it shows.
_ROUNDING = 5e-3
# Without a label, sums of fewer rows, and whole numbers up to this, agree by chance.
_LEAST_RUN, _SMALL = 3, 12
# So many rows at the end are suspects, whatever they look like. So is the first row.
_LAST_ROWS = 3
# So many rows under a total may be more statistics, such as a count and a median.
_STATISTICS = 10
# A kind of suspect is dismissed unless most of the first so many are subtotals.
_TRIAL = 200
# A table with more totals than this was not made by hand.
_MOST_TOTALS = 100_000


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> dict[int, str]:
        return {j: cell for j, cell in enumerate(map(str.strip, self.cells)) if cell}

    def has_level(self, levels: Levels | None) -> bool:
        return any(tidy(cell) in (levels or {}).get(j, ()) for j, cell in self.filled.items())


class Head:
    """The first rows that are not blank, and where they have words in columns of values."""

    def __init__(self, rows: Sequence[Row], missing: tuple[str, ...]) -> None:
        self.rows = rows = rows[: 2 * REACH]
        found = iter(kinds_of((cell for row in rows for cell in row.cells[:_COLUMNS]), missing))
        self.kinds = [{j: next(found) for j in range(len(row.cells[:_COLUMNS]))} for row in rows]
        later = Counter(pair for kinds in self.kinds[len(rows) // 2 :] for pair in kinds.items())
        self.valued = [j for j in range(_COLUMNS) if later[j, True] > later[j, False]]

    def header(self, target: str | None) -> int:
        """Names are words above columns of numbers or dates, and fill their row. Of several such
        rows, titles lack the target, group headings have fewer distinct cells, and units come
        after the names."""
        rows, judged = self.rows, [[kinds.get(j) for j in self.valued] for kinds in self.kinds]
        lead = [kinds.count(False) - kinds.count(True) for kinds in judged]
        # An index column has no name, and that must not count against the header.
        filled = [{0: ""} | row.filled for row in rows]
        widest = max(map(len, filled))
        full = [k for k, cells in enumerate(filled) if len(cells) > widest / 2]
        wordy = [k for k in full if k < REACH and lead[k] > 0]
        # Details of an export look like a narrow table. Only an empty row sets them apart.
        if widest <= 2 and (
            apart := [k for k in wordy if k and rows[k].line > rows[k - 1].line + 1]
        ):
            return apart[0]
        first = next((k for k in full if lead[k] < 0 and len(filled[k]) > widest / 1.5), REACH)
        # Where the names are numbers, such as years, no row of words comes first.
        above = [k for k in wordy if k < first]
        above = [k for k in above if target in filled[k].values()] or above
        return max(above, key=lambda k: len(set(filled[k].values())), default=full[0])

    def is_heading(self, k: int, levels: Levels | None) -> bool | None:
        """Whether a row under the names has units or more headings; None if that is in doubt.

        Such a row has no values, and its words are not seen again in their columns.
        """
        row, kinds, below = self.rows[k], self.kinds[k], self.rows[k + 1 :]
        valued = self.valued if levels is None else [j for j in levels if not levels[j]]
        if not below or row.has_level(levels) or any(kinds.get(j) for j in valued):
            return False
        words = {j: cell for j, cell in row.filled.items() if kinds.get(j) is False}
        seen = {
            j: Counter("".join(other.cells[j : j + 1]).strip() for other in below) for j in words
        }
        if any(seen[j][cell] for j, cell in words.items()):
            return False
        if not (units := [words[j] for j in valued if j in words]):
            # Among levels that repeat, a row of new ones may be headings or a rare case.
            lone = sum(len(seen[j]) < len(below) / 5 for j in words)
            return None if lone > 1 and levels is None else False
        if any(map(_NO_ANSWER.fullmatch, units)):
            return None
        if any(cell[0] in "([{" or cell[-1] == "?" for cell in units):
            return True
        if len(words) == len(units):
            return len(set(units)) > 1 or None
        # With a name or a level of its own, it may be a case whose numbers are unknown.
        return (levels is None and len(set(units)) > _EXCUSES) or None


def first_note(rows: Sequence[Row], width: int, levels: Levels | None) -> tuple[int, bool]:
    """Where the notes begin among a table's last rows, and whether they surely are notes.

    They are remarks that are set apart, or read like sentences. A row to predict may have nothing
    but a name, so it must read like one, and is in doubt if it fits the model's columns.
    """
    start, sure = len(rows), True
    for k in islice((k for k in reversed(range(len(rows))) if rows[k].filled), REACH):
        filled = rows[k].filled
        (j, first), short = min(filled.items()), len(rows[k].cells) < width / 2
        lone = (short or len(filled) == 1) and not rows[k].has_level(levels)
        if not lone or kinds_of([first]) != [False] or _is_pasted(rows[k], width):
            break
        apart, sentence = k > 0 and not rows[k - 1].filled, _SENTENCE.search(first)
        if levels is None:
            start = k if apart or sentence else start
        elif not sentence or _NO_ANSWER.fullmatch(first):
            break
        elif not (short or (j in levels and not levels[j])):
            start, sure = k if apart else start, False
        else:
            start = k
    return start, sure


def _is_pasted(row: Row, width: int) -> bool:
    """Whether a short row is one of data with another separator."""
    ways = (",".join(row.cells).split(separator) for separator in SEPARATORS)
    return any(len(row.cells) < len(one) == width and kinds_of(one).count(True) > 1 for one in ways)


class Totals:
    """Finds rows whose numbers add up or average other rows, given the table a block at a time.

    A label proves nothing, since "Total" can be a level, and one row can agree by chance. So
    suspects come in kinds, such as all that are labelled, and most of a kind must agree.
    """

    def __init__(self) -> None:
        self.sums: FloatArray | float = 0.0
        self.suspects: dict[str, list[FloatArray]] = defaultdict(list)
        self.dismissed: set[str] = set()

    def add(
        self, lines: IntArray, numbers: list[FloatArray], labels: IntArray, gaps: list[BoolArray]
    ) -> None:
        """A suspect is kept with its line, its label, its cells, and the sums down to it."""
        kinds = {"total": (labels == _MENTION) | (labels == _SUM), "mean": labels == _MEAN}
        kinds |= {f"gap {j}": gap for j, gap in enumerate(gaps)} | {"first": lines == lines[0]}
        kinds = {kind: chosen for kind, chosen in kinds.items() if kind not in self.dismissed}
        rows = np.flatnonzero(np.any([*kinds.values(), lines >= lines[-_LAST_ROWS:][0]], axis=0))
        starts = np.append(0, rows[:-1] + 1)
        # Each column is followed by one that counts its cells, so the sums give means too.
        own, sums = np.ones((2, 2 * len(numbers), len(rows)))
        sums[1::2] = rows + 1 - starts
        for k, column in zip(range(0, len(own), 2), numbers, strict=True):
            if not (known := np.isfinite(column)).all():
                column = np.where(known, column, 0)
                own[k + 1], sums[k + 1] = known[rows], np.add.reduceat(known, starts, dtype=float)
            own[k], sums[k] = column[rows], np.add.reduceat(column, starts)
        sums = self.sums + sums.cumsum(axis=1).T
        found, self.sums = np.column_stack([lines[rows], labels[rows], own.T, sums]), sums[-1]
        self.suspects["last"] = [np.concatenate([*self.suspects["last"], found])[-_LAST_ROWS:]]
        for kind, chosen in kinds.items():
            self._keep(kind, found[chosen[rows]])
        self.dismissed.add("first")

    def _keep(self, kind: str, rows: FloatArray) -> None:
        before = sum(map(len, kept := self.suspects[kind]))
        kept += [rows[: _MOST_TOTALS - before]] if len(rows) else []
        # A table has one mean, so a label for it that recurs is a level.
        hopeless = kind == "mean" and before + len(rows) > 1
        if before < _TRIAL <= before + len(rows):
            tried = np.concatenate(kept)[:_TRIAL]
            hopeless |= self._agreement(tried, tried[:0])[1].mean() <= 1 / 2
        if hopeless:
            kept.clear()
        if hopeless or before + len(rows) >= _MOST_TOTALS:
            self.dismissed.add(kind)

    def judge(self, predicting: bool) -> tuple[list[int], list[int]]:
        """The lines of the totals, and of rows that may be. A row to predict needs a label."""
        kinds = {kind: np.concatenate(parts) for kind, parts in self.suspects.items() if parts}
        totals = kinds["last"][_are_counts(kinds["last"])]
        void = [_COUNT, _MEAN] if "mean" in self.dismissed else [_COUNT]
        for rows in kinds.values():
            rows[np.isin(rows[:, 1], void), 1] = 0
        ends = np.concatenate([kinds.pop("last"), kinds.pop("first")])
        doubts, end = set[float](), ends[:, 0].max()
        # Subtotals come first, since a grand total leaves them out.
        groups = sorted(kinds.values(), key=len, reverse=True)
        for rows in [*groups, *ends[:, None], *groups]:
            rows = rows[~np.isin(rows[:, 0], totals[:, 0])]
            if not len(rows) or (predicting and not rows[:, 1].all()):
                continue
            agrees, sure = self._agreement(rows, totals)
            if sure.mean() > 1 / 2:
                totals = np.concatenate([totals, rows[agrees]])
                doubts.update(rows[rows[:, 1] > 0, 0])
                if len(rows) == 1 and self._closes(rows[0]):
                    doubts.update(np.arange(rows[0, 0], end) + 1)
            elif len(rows) == 1 and rows[0, 0] == end and not predicting:
                doubts.update([end] if agrees[0] or self._claims(rows[0], kinds) else [])
        return sorted(map(int, totals[:, 0])), sorted(map(int, doubts - set(totals[:, 0])))

    def _closes(self, row: FloatArray) -> bool:
        """Whether a row has nearly all of the table above it."""
        above = np.split(row[2:], 2)[1][1::2].max()
        return bool(np.asarray(self.sums)[1::2].max() - above < min(_STATISTICS, above / 2))

    def _claims(self, row: FloatArray, kinds: dict[str, FloatArray]) -> bool:
        """Whether a row alone is called a total. If its label says more, it must be large too."""
        own, through = np.split(row[2:], 2)
        large = np.abs(own[::2]) * through[1::2] > _LEAST_RUN * np.abs(through[::2])
        alone = row[1] == _MEAN or len(kinds.get("total", ())) == 1
        return bool(alone and (row[1] > _MENTION or (row[1] and large.any())))

    def _agreement(self, rows: FloatArray, totals: FloatArray) -> list[BoolArray]:
        """Which rows agree with the data above, below or around them, and which beyond chance."""
        (own, through), named = np.hsplit(rows[:, 2:], 2), bool(rows[:, 1].all())
        others = np.concatenate([rows, totals])
        others = others[np.argsort(others[:, 0])]
        left_out = np.hsplit(others[:, 2:], 2)[0].cumsum(axis=0)
        above = through - left_out[np.searchsorted(others[:, 0], rows[:, 0])]
        whole = self.sums - left_out[-1:]
        runs = np.diff(above, axis=0, prepend=0, append=whole)
        cells, agrees, sure = own[:, ::2], *np.zeros((2, len(rows)), bool)
        filled = cells != 0
        telling = named | (cells % 1 != 0) | (np.abs(cells) > _SMALL)
        for expected in (whole, above, runs[:-1], runs[1:]):
            sums, counts = expected[:, ::2], expected[:, 1::2]
            close = filled & np.isclose(cells, sums, _ROUNDING, 0)
            enough = telling & (counts >= _LEAST_RUN - named)
            fits = 2 * close.sum(axis=1) >= np.maximum(filled.sum(axis=1) + (not named), 1)
            if named and len(rows) == 1:
                mean = filled & (np.abs(cells * counts - sums) < _precision(cells) * counts)
                fits |= 2 * (close | mean).sum(axis=1) > filled.sum(axis=1)
                # A year or a flag that hardly varies is its own mean.
                close |= mean & (cells % 1 != 0)
            evidence = (close & enough).sum(axis=1)
            # One number is enough with a label, or where the row's other numbers are absent.
            bare = named | (own[:, 1::2].sum(axis=1) < cells.shape[1]) | (len(rows) > 1)
            agrees |= fits & ((evidence > 0) | (len(rows) > 1))
            sure |= fits & (evidence + bare > 1)
        return [agrees, sure]


def _are_counts(rows: FloatArray) -> BoolArray:
    """Which rows are called a count, and have no number but that of the cells or rows above."""
    own, through = np.hsplit(rows[:, 2:], 2)
    cells, filled, above = own[:, ::2], own[:, 1::2] > 0, (through - own)[:, 1::2]
    counts = (cells == above) | (cells == above.max(axis=1, keepdims=True))
    return (rows[:, 1] == _COUNT) & filled.any(axis=1) & (counts | ~filled).all(axis=1)


def _precision(cells: FloatArray) -> FloatArray:
    """A unit in the last printed place, unless that is coarser than a sheet would round."""
    places = sum(np.round(cells, place) != cells for place in range(9))
    return np.minimum(10.0**-places + 1e-9 * np.abs(cells), _ROUNDING * np.abs(cells))


def labels_of(cells: Cells, levels: Container[str]) -> IntArray:
    """How each row's cell names a total, mean or count; 0 if it doesn't, or is a model's level."""
    codes, texts = cells.distinct
    found = np.zeros(len(texts), np.intp)
    some = np.flatnonzero(chosen := matching(texts, _ANY_LABEL))
    for label, pattern in _LABELS.items() if len(some) else ():
        found[some[matching(texts.filter(mask(chosen)), pattern)]] = label
    found[[k for k in some.tolist() if levels and texts[k].as_py() in levels]] = 0
    return found[codes]
