"""Finding the column names among titles, export details, group headings and units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tikhon.data.cells import Reading, is_value

# A header is looked for among this many rows, and the rows after them show what data is like.
_REACH = 50
_EVIDENCE = 50
_COLUMNS = 200


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def blank(self) -> bool:
        return not any(map(str.strip, self.cells))


@dataclass(frozen=True)
class _Look:
    """A row's filled and distinct cells, and its words and values where data has values."""

    filled: int
    distinct: int
    words: int
    values: int


def find_header(rows: Sequence[Row], given: int | None) -> tuple[int, int]:
    """The positions of the header and of the first row of data, among rows that are not blank.

    Names are words above columns of numbers or dates, and fill their row. Of several such rows,
    group headings have fewer distinct cells, and units come after the names.
    """
    looks = _looks(rows[: _REACH + _EVIDENCE])
    header = _likeliest(rows, looks) if given is None else given
    first = header + 1
    while first < len(looks) - 1 and _are_units(rows[first], looks[first]):
        first += 1
    return header, first


def _likeliest(rows: Sequence[Row], looks: Sequence[_Look]) -> int:
    widest = max(look.filled for look in looks)
    full = [k for k, look in enumerate(looks) if look.filled > widest / 2]
    wordy = [k for k in full if k < _REACH and looks[k].words > looks[k].values]
    if widest <= 2:
        # Details of an export look like a table this narrow. Only an empty row sets them apart.
        for k in wordy:
            if k and rows[k].line > rows[k - 1].line + 1:
                return k
    data = (k for k in full if looks[k].values > looks[k].words and looks[k].filled > widest / 1.5)
    first = next(data, _REACH)
    # Where the names are numbers, such as years, no row of words comes first.
    return max((k for k in wordy if k < first), key=lambda k: looks[k].distinct, default=full[0])


def _are_units(row: Row, look: _Look) -> bool:
    bracketed = any(cell.strip()[:1] in ("(", "[") for cell in row.cells)
    return not look.values and look.words > (0 if bracketed else 1)


def _looks(rows: Sequence[Row]) -> list[_Look]:
    clean = Reading("number").clean
    valued = [
        {j: is_value(text) for j, cell in enumerate(row.cells[:_COLUMNS]) if (text := clean(cell))}
        for row in rows
    ]
    later = valued[len(valued) // 2 :]
    typed = [j for j in range(_COLUMNS) if sum(2 * row[j] - 1 for row in later if j in row) > 0]
    looks = []
    for row, kinds in zip(rows, valued, strict=True):
        filled = list(filter(None, map(str.strip, row.cells)))
        judged = [kinds[j] for j in typed if j in kinds]
        # An index column has no name, and that must not count against the header.
        distinct = len({*filled, row.cells[0].strip()})
        count = len(filled) + (not row.cells[0].strip())
        looks.append(_Look(count, distinct, judged.count(False), judged.count(True)))
    return looks
