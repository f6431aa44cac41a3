"""The page's tables, cut to a length that a person can read."""

from typing import Any, NamedTuple

import numpy as np

from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import coefficient_scales
from tikhon.plain import Columns
from tikhon.summary import Summary, show

_MAX_ROWS = 30
_MAX_HEADINGS = 12
_MAX_COLUMNS_LISTED = 100
_LEVELS_LISTED = 4


class Listing(NamedTuple):
    """Cells as text. ``numeric`` tells which columns to align right."""

    title: str
    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    footnote: str = ""


def listing(title: str, columns: Columns, rows: Any = None, footnote: str = "") -> Listing:
    """The given rows of a table, by default its first."""
    count = len(next(iter(columns.values())))
    if rows is None:
        rows = range(min(count, _MAX_ROWS))
        footnote = f"The first {_MAX_ROWS} of {count:,} rows." * (count > _MAX_ROWS)
    shown = dict(list(columns.items())[:_MAX_HEADINGS])
    if len(shown) < len(columns):
        footnote += f" The first {len(shown)} of {len(columns):,} columns."
    numeric = [bool(count) and not isinstance(values[0], str) for values in shown.values()]
    cells = [[show(values[row]) for values in shown.values()] for row in rows]
    return Listing(title, list(shown), numeric, cells, footnote.strip())


def of_text(title: str, columns: Columns, footnote: str) -> Listing:
    """A table whose first column names its rows, and whose others are numbers, already worded."""
    numeric = [place > 0 for place in range(len(columns))]
    return listing(title, columns)._replace(numeric=numeric, footnote=footnote)


def of_model(fitted: Fitted, summary: Summary) -> dict[str, Listing]:
    # The candidates are drawn, so they need no table.
    tables = {title: t for title, t in summary.tables.items() if title != "Candidates"}
    if board := tables.get("Leaderboard"):
        # A narrow screen shows only the first columns.
        first = {key: board[key] for key in ("model", "share") if key in board}
        tables["Leaderboard"] = first | board
    listings = {title: listing(title, columns) for title, columns in tables.items() if columns}
    scales = coefficient_scales(fitted)
    terms = len(tables.get("Coefficients", {}).get("term", ()))
    if scales is not None and terms == len(scales) + 1 > _MAX_ROWS:
        coef = np.reshape(fitted.attributes()["coef"], (-1, len(scales)))
        sizes = np.abs(coef).max(axis=0) * scales
        order = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MAX_ROWS)]
        footnote = (
            f"The {len(order)} terms with the largest effect. "
            f"{np.count_nonzero(coef.any(axis=0)):,} of all {len(scales):,} are not zero."
        )
        # The table's first row is the intercept.
        rows = [0, *order + 1]
        listings["Coefficients"] = listing("Coefficients", tables["Coefficients"], rows, footnote)
    return {title: one._replace(title=heading(title, summary)) for title, one in listings.items()}


def heading(title: str, summary: Summary) -> str:
    """That of coefficients names their class."""
    modelled = summary.facts.get("modelled class") if title == "Coefficients" else None
    return f"{title}, for {show(modelled)}" if modelled else title


def of_columns(fitted: Fitted, selected: dict[str, float]) -> Listing:
    """What was done to each column. Of very many, those that needed something done come first."""
    encoder = fitted.encoder
    kinds, positions = encoder.kinds, {name: j for j, name in enumerate(encoder.layout.names)}
    names, footnote = list(kinds), ""
    if len(names) > _MAX_COLUMNS_LISTED:
        plain = {name for name in names if kinds[name] == "number" and name not in encoder.missing}
        names.sort(
            key=lambda name: (kinds[name] != "ignored", name in plain, -selected.get(name, 0))
        )
        names, rest = names[:_MAX_COLUMNS_LISTED], names[_MAX_COLUMNS_LISTED:]
        others = sum(name not in plain for name in rest)
        share = f"{len(rest) - others:,}" if others else "all"
        footnote = f"Of the other {len(rest):,} columns, {share} are numbers with no missing cells."
    columns: Columns = {
        "column": names,
        "read as": [kinds[name] for name in names],
        "what was done": [
            _treatment(fitted, name, positions) + _usage(selected.get(name, 1)) for name in names
        ],
    }
    return listing("Columns", columns, range(len(names)), footnote)


def _usage(share: float) -> str:
    return (
        "" if share == 1 else f" Used by {f'{share:.0%}' if share else 'none'} of the trial fits."
    )


def _treatment(fitted: Fitted, name: str, positions: dict[str, int]) -> str:
    encoder, layout = fitted.encoder, fitted.encoder.layout
    if name in encoder.ignored:
        return f"Left out: {encoder.ignored[name]}."
    column, missing = positions[name], encoder.missing.get(name, 0)
    cells = f"{missing:,} missing cell{'s' * (missing != 1)}"
    if category := layout.categories.get(column):
        commonest = np.argsort(-category.shares, kind="stable")[:_LEVELS_LISTED]
        levels = ", ".join(show(category.levels[code])[:30] for code in commonest)
        count = len(category.levels)
        end = ", …" if count > _LEVELS_LISTED else "."
        text = f"{count:,} level{'s' * (count > 1)}: {levels}{end}"
        text += " Their words are scored too." * (column in encoder.texts)
        return text + f" {cells} became a level." * bool(missing)
    if words := encoder.texts.get(column):
        text = f"Scored by {len(words.vocabulary.buckets):,} hashed words and pairs of words."
        return text + f" {cells} marked as missing." * bool(missing)
    low, high = fitted.support.lowest[column], fitted.support.highest[column]
    values = [low, high, encoder.fills[column]]
    first, last, mean = map(_date if column in layout.dates else _number, values)
    text = f"From {first} to {last}." if low < high else f"Always {first}."
    text += " Counted in days." * (column in layout.dates)
    return text + f" {cells} filled with the mean, {mean}, and marked as missing." * bool(missing)


def _date(days: float) -> str:
    return str(np.datetime64(int(np.floor(days)), "D"))


def _number(value: float) -> str:
    """A year reads badly with a comma."""
    return f"{value:.0f}" if 1000 <= abs(value) < 10_000 else show(float(value))
