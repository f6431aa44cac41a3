"""The margins of a table: titles and second headings above it, totals within it, notes below it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tikhon.data.arrow import matching
from tikhon.data.cells import Cells, kinds_of, tidy
from tikhon.plain import BoolArray, FloatArray, IntArray

Levels = Mapping[int, Collection[str]]
"""When predicting, the model's levels in each of its columns. A column of values has none."""

# A header is looked for among this many rows, and as many after them show what data is like.
REACH = 50
_COLUMNS = 200
_TOTAL = (
    r"(^|\PL)((sub-?)?total[se]?|sum|(zwischen|gesamt)?(summe|ergebnis)|gesamt|totaal|somme|итого"
    r"|всего)(\PL|$)|[合总小][计計]|^(grand |overall )?(average|avg|mean|mittelwert|moyenne)[.:]?$"
)
_SENTENCE = re.compile(r"^\W|:|\S+\s+\S+\s+\S")
# A sheet shows rounded numbers, and saves what it shows.
_ROUNDING = 5e-3
# Without a label, sums of fewer rows, and whole numbers up to this, agree by chance.
_LEAST_RUN, _SMALL = 3, 12
# So many rows at the end are suspected of being totals, whatever they look like.
_LAST_ROWS = 3
# A table with more totals than this was not made by hand.
_MOST_TOTALS = 100_000


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> dict[int, str]:
        return {j: cell.strip() for j, cell in enumerate(self.cells) if cell.strip()}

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

    def header(self) -> int:
        """Names are words above columns of numbers or dates, and fill their row. Of several such
        rows, group headings have fewer distinct cells, and units come after the names."""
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
        if any(cell[0] in "([{" for cell in units):
            return True
        if levels is None:
            return len(words) > 1 or None
        # A row to predict may have words for its unknown numbers, and new levels.
        return (len(set(units)) > 1 and not any(map(levels.get, words))) or None


def first_note(rows: Sequence[Row], width: int, levels: Levels | None) -> int:
    """Where the notes begin among a table's last rows: remarks that are set apart, or read so."""
    start = len(rows)
    for k in reversed(range(len(rows))[-REACH:]):
        if not (filled := rows[k].filled):
            continue
        (j, first), short = min(filled.items()), len(rows[k].cells) < width / 2
        if (
            not (short or len(filled) == 1)
            or rows[k].has_level(levels)
            or kinds_of([first]) != [False]
        ):
            break
        # A row to predict may have nothing but a long name, though not in a column of values.
        may_be_note = levels is None or short or (j in levels and not levels[j])
        if (may_be_note and _SENTENCE.search(first)) or (k and not rows[k - 1].filled):
            start = k
    return start


class Totals:
    """Finds rows whose numbers add up or average other rows, given the table a block at a time.

    A label proves nothing, since "Total" can be a level, and one row can agree by chance. So
    suspects come in kinds, such as all that are labelled, and most of a kind must agree.
    """

    def __init__(self) -> None:
        self.sums: FloatArray | float = 0.0
        self.suspects: dict[str, list[FloatArray]] = defaultdict(list)

    def add(self, lines: IntArray, numbers: list[FloatArray], kinds: dict[str, BoolArray]) -> None:
        """A suspect is kept with its line, its cells, and the sums of all cells down to it."""
        for kind, chosen in kinds.items():
            chosen &= chosen.sum() + sum(map(len, self.suspects[kind])) <= _MOST_TOTALS
        rows = np.flatnonzero(np.any([*kinds.values(), lines >= lines[-_LAST_ROWS:][0]], axis=0))
        starts = np.append(0, rows[:-1] + 1)
        # Each column is followed by one that counts its cells, so the sums give means too.
        own, sums = np.zeros((2, len(rows), 2 * len(numbers)))
        for j, column in enumerate(numbers):
            known = np.isfinite(column)
            column = column if known.all() else np.where(known, column, 0)
            for k, cells in enumerate((column, known), 2 * j):
                own[:, k], sums[:, k] = cells[rows], np.add.reduceat(cells, starts, dtype=float)
        sums = self.sums + sums.cumsum(axis=0)
        found, self.sums = np.column_stack([lines[rows], own, sums]), sums[-1]
        for kind, chosen in kinds.items():
            self.suspects[kind].append(found[chosen[rows]])
        self.suspects["last"] = [np.concatenate([*self.suspects["last"], found])[-_LAST_ROWS:]]

    def judge(self, predicting: bool) -> tuple[list[int], list[int]]:
        """The lines of the totals, and of rows that may be. A row to predict needs a label."""
        kinds = {kind: np.concatenate(parts) for kind, parts in self.suspects.items()}
        last, labelled = kinds.pop("last"), kinds["labelled"][:, 0]
        totals, doubts = last[:0], list[int]()
        # Subtotals come first, since a grand total leaves them out.
        groups = sorted(kinds.values(), key=len, reverse=True)
        for rows in [*groups, *last[:, None], *groups]:
            rows = rows[~np.isin(rows[:, 0], totals[:, 0])]
            named = np.isin(rows[:, 0], labelled)
            if not len(rows) or (predicting and not named.all()):
                continue
            agrees, sure = self._agreement(rows, totals, bool(named.all()))
            if sure.sum() > len(rows) / 2:
                totals = np.concatenate([totals, rows[agrees]])
                doubts += rows[named, 0].tolist() if len(rows) > 1 else []
            elif len(rows) == 1 and rows[0, 0] == last[-1, 0] and not predicting:
                doubts += rows[agrees | (named & (len(labelled) == 1)), 0].tolist()
        return sorted(map(int, totals[:, 0])), sorted(map(int, set(doubts) - set(totals[:, 0])))

    def _agreement(self, rows: FloatArray, totals: FloatArray, named: bool) -> list[BoolArray]:
        """Which rows agree with the data above, below or around them, and which beyond chance."""
        own, through = np.hsplit(rows[:, 1:], 2)
        others = np.concatenate([rows, totals])
        others = others[np.argsort(others[:, 0])]
        left_out = np.hsplit(others[:, 1:], 2)[0].cumsum(axis=0)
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
            if named and (expected is whole or expected is above):
                mean = filled & np.isclose(cells * counts, sums, _ROUNDING, 0)
                fits |= 2 * (close | mean).sum(axis=1) > filled.sum(axis=1)
                # A year or a flag that hardly varies is its own mean.
                close |= mean & (cells % 1 != 0)
            evidence = (close & enough).sum(axis=1)
            # One number is enough with a label, or where the row's other numbers are absent.
            bare = named | (own[:, 1::2].sum(axis=1) < cells.shape[1]) | (len(rows) > 1)
            agrees |= fits & ((evidence > 0) | (len(rows) > 1))
            sure |= fits & (evidence + bare > 1)
        return [agrees, sure]


def labelled(cells: Cells, levels: Collection[str]) -> BoolArray:
    """The rows whose cell names a total or an average, and is none of a model's levels."""
    codes, labels = cells.distinct
    found = matching(labels, _TOTAL)
    for k in np.flatnonzero(found).tolist() if levels else ():
        found[k] = labels[k].as_py() not in levels
    return found[codes]
