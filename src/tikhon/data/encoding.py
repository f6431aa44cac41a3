"""Turning a table into finite numbers, the same way when fitting and when predicting."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tikhon.data.cells import Reading, likeness
from tikhon.data.census import read_column
from tikhon.data.dates import are_compact, compact_days
from tikhon.data.layout import UNSEEN, Layout
from tikhon.data.table import Table, label, spread
from tikhon.data.word_scores import WordScores
from tikhon.errors import InputError, suggest
from tikhon.numerics.threads import blas_for
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, Plain, is_sparse

MISSING_LEVEL = "(missing)"
WAVES = {"sin": np.sin, "cos": np.cos}
SCORED = Reading("number", style="score")
"""Marks a column that has the first score of some text in place of that text, as a chart's has."""


class Spellings:
    """Finds a name or level as it is written or, if that leaves no doubt, in another case."""

    def __init__(self, known: Iterable[str]) -> None:
        self.exact = {text: position for position, text in enumerate(known)}

    @cached_property
    def _alike(self) -> dict[str, int | None]:
        alike: dict[str, int | None] = {}
        for text, position in self.exact.items():
            key = likeness(text)
            alike[key] = None if key in alike else position
        return alike

    def find(self, text: str) -> int | None:
        position = self.exact.get(text)
        return self._alike.get(likeness(text)) if position is None else position


@dataclass(frozen=True, eq=False)
class Encoder(Plain):
    """What was learned about each column of the training table.

    ``used`` are the table's columns that ``layout`` begins with. ``readings`` and ``fills`` (the
    training means, which stand in for missing numbers) follow that order. ``ignored`` maps the
    other columns' names to the reason, and ``missing`` counts missing training cells by name.
    ``cautions`` are sentences for the user about how the used columns were read. ``clocks`` are
    times of day: each is used twice more after the others, for its sine and its cosine.

    ``texts`` score the words of some columns. Free text becomes its first score. Its further
    scores, and all those of a category, come after the other columns and before the waves.
    """

    width: int
    names: tuple[str, ...] | None
    used: IntArray
    readings: dict[int, Reading]
    fills: FloatArray
    ignored: dict[str, str]
    missing: dict[str, int]
    layout: Layout
    cautions: tuple[str, ...] = ()
    clocks: tuple[int, ...] = ()
    texts: dict[int, WordScores] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A model file could otherwise claim a width that no memory holds.
        if self.layout.width != len(self.used) + len(self.layout.flags):
            raise ValueError("the layout does not match the columns")

    @property
    def distinct(self) -> int:
        """The number of used columns, with each clock and each text counted once."""
        return self.read_width - len(self._further_scores)

    @property
    def read_width(self) -> int:
        """The number of encoded columns that come from cells, and not from other such columns."""
        return len(self.used) - len(WAVES) * len(self.clocks)

    @cached_property
    def _further_scores(self) -> list[int]:
        return further_scores(self.texts, self.layout.categories)

    def origin(self, column: int) -> int:
        """The column that an encoded one is a wave or a further score of, or else itself."""
        return int(self.owners[column]) if column < len(self.used) else column

    @cached_property
    def owners(self) -> IntArray:
        """For each encoded column, the one that it is a score, wave or flag of, or else itself."""
        owners = np.arange(self.layout.width)
        owners[self.distinct : self.read_width] = self._further_scores
        owners[self.read_width : len(self.used)] = np.repeat(self.clocks, len(WAVES))
        owners[list(self.layout.flags)] = list(self.layout.flags.values())
        return owners

    @property
    def kinds(self) -> dict[str, str]:
        """By training column: "number", "category", "text", "date", "time" or "ignored"."""
        kinds = dict.fromkeys(self.names or Layout(self.width).names, "ignored")
        for j in range(self.distinct):
            kinds[self.layout.names[j]] = self.readings.get(j, Reading("number")).kind
        free = (self.layout.names[j] for j in self.texts if j not in self.layout.categories)
        return kinds | dict.fromkeys(free, "text")

    def encode(self, table: Table) -> Matrix:
        """New rows as a matrix with this layout. The result may be the caller's own array."""
        return self.encode_with_gaps(table)[0]

    def encode_with_gaps(self, table: Table) -> tuple[Matrix, dict[int, BoolArray]]:
        """Also, for each column that was complete in training, any cells that had to be filled."""
        table = table.select(self.find(table.names, table.values.shape[1])[: self.distinct])
        table = with_compact_dates(table, self.layout.dates)
        if table.names is not None:
            self._check_dates(table)
        x = read_values(table, self.readings, self.layout.names)
        if self.texts:
            x = self._with_scores(table, x)
        for j, levels in self._levels.items():
            codes, labels = labelled(table, j, self.readings[j])
            found = map(levels.find, labels)
            x[:, j] = np.array([UNSEEN if code is None else code for code in found])[codes]
        gaps = columns_with_gaps(x, column_sums(x, np.ones(len(table))), self.layout.names)
        flagged = list(self.layout.flags.values())
        unknown = {j: np.isnan(x[:, j]) for j in gaps if j not in flagged}
        return self.completed(x, gaps), unknown

    def _with_scores(self, table: Table, x: FloatArray) -> FloatArray:
        x = np.hstack([x, np.empty((len(x), self.read_width - self.distinct))])
        for j in self.texts:
            columns = self._score_columns(j)
            if j in columns and table.readings.get(j) == SCORED:
                x[:, columns[1:]] = self.fills[columns[1:]]
                continue
            codes, labels = labelled(table, j, self.readings[j])
            x[:, columns] = self._scores(j, labels)[codes]
        return x

    def _score_columns(self, column: int) -> IntArray:
        return np.flatnonzero(self.owners[: self.read_width] == column)[-self.texts[column].count :]

    def _scores(self, column: int, labels: Sequence[str]) -> FloatArray:
        scores, columns = self.texts[column].of(labels), self._score_columns(column)
        if (known := self.texts[column].known) is not None:
            for k, code in enumerate(map(self._levels[column].find, labels)):
                if code is not None:
                    scores[k] = known[code]
        blank = np.array([text == MISSING_LEVEL for text in labels], bool)
        scores[blank] = np.where(columns == column, np.nan, self.fills[columns])
        return scores

    def set_column(self, read: FloatArray, column: int, values: FloatArray) -> None:
        """In rows such as ``as_read`` gives. The scores of a level's words follow it."""
        read[:, column] = values
        if column in self.texts and (category := self.layout.categories.get(column)):
            codes, which = np.unique(values.astype(np.intp), return_inverse=True)
            scores = self._scores(column, [category.levels[code] for code in codes])
            read[:, self._score_columns(column)] = scores[which]

    def completed(self, x: Matrix, gaps: list[int]) -> Matrix:
        """The read columns with their gaps filled, followed by waves and by flags."""
        flagged = list(self.layout.flags.values())
        if not (gaps or flagged or self.clocks):
            return x
        waves = np.empty((len(x), len(self.used) - self.read_width))
        filled = np.concatenate([x, waves, np.isnan(x[:, flagged])], axis=1)
        for j in gaps:
            filled[np.isnan(x[:, j]), j] = self.fills[j]
        filled[:, self.read_width : len(self.used)] = waves_of(filled[:, list(self.clocks)])
        return filled

    def as_read(self, x: FloatArray) -> FloatArray:
        """Undo ``completed``: a copy without waves or flags, with NaN where a cell was flagged."""
        read = x[:, : self.read_width].copy()
        for flag, source in self.layout.flags.items():
            read[x[:, flag] > 0.5, source] = np.nan
        return read

    def find(self, names: tuple[str, ...] | None, width: int) -> list[int]:
        """Where the used columns are: by name in any order or case, or else by position."""
        if names is None or self.names is None or names == self.names:
            if width != self.width:
                raise InputError(
                    f"X has {width} features, but the model is expecting "
                    f"{self.width} features as input."
                )
            if names and not self.names and _are_shuffled_positions(names):
                raise InputError(
                    "The model takes columns by position, and these are numbered in another order "
                    f"({', '.join(names[:5])}). Sort them by their numbers, or give an array."
                )
            return self.used.tolist()
        given, own, found = Spellings(names), set(self.names), []
        for name in (self.names[j] for j in self.used.tolist()):
            position = given.find(name)
            # A column X must not stand in for an absent x when the model knows both.
            if position is None or (names[position] != name and names[position] in own):
                others = [other for other in names if other not in own]
                hint = f" {suggest(name, others)}" if others else ""
                raise InputError(f"The model needs the column {name!r}, which is absent.{hint}")
            found.append(position)
        return found

    @cached_property
    def _levels(self) -> dict[int, Spellings]:
        return {j: Spellings(category.levels) for j, category in self.layout.categories.items()}

    def _check_dates(self, table: Table) -> None:
        for j in table.dates.symmetric_difference(self.layout.dates).difference(table.texts):
            if not np.isnan(table.values[:, j]).all():
                now = "dates" if j in table.dates else "numbers"
                name = self.layout.names[j]
                raise InputError(
                    f"Column {name!r} holds {now}, but was a {self.kinds[name]} when fitting. "
                    "Convert it."
                )


def further_scores(texts: dict[int, WordScores], categories: Container[int]) -> list[int]:
    """For each score that needs a column of its own, the column of text that it is of."""
    return [j for j in sorted(texts) for _ in range(texts[j].count - (j not in categories))]


def with_compact_dates(table: Table, columns: Iterable[int]) -> Table:
    """Those of these columns that hold only numbers such as 20221231 become dates."""
    if is_sparse(table.values):
        return table
    numbers = {j: table.values[:, j] for j in set(columns).difference(table.texts, table.dates)}
    found = [j for j, one in numbers.items() if are_compact(one) and not np.isnan(one).all()]
    if not found:
        return table
    values = table.values.copy(order="K")
    values[:, found] = compact_days(values[:, found])
    return replace(table, values=values, dates=table.dates.union(found))


def read_values(
    table: Table, readings: dict[int, Reading], names: tuple[str, ...] | None
) -> Matrix:
    """The table's values with text read as numbers and dates. Categories are left to do."""
    changed = {j for j, one in readings.items() if one.kind == "category" or one.missing}
    zoned = {j for j, one in table.readings.items() if one.zone}
    zoneless = {j for j in table.dates - zoned if j in readings and readings[j].zone}
    if not (changed := changed.union(table.texts, zoneless)):
        return table.values
    x = table.values.copy(order="K")
    for j in changed:
        reading, text = readings.get(j, Reading("number")), table.texts.get(j)
        if text is None:
            x[:, j] = reading.blanked(reading.in_utc(x[:, j], j not in zoneless))
        elif reading.kind != "category" and names:
            x[:, j] = spread(read_column(names[j], text.labels, reading), x[:, j])
    return x


def labelled(table: Table, column: int, reading: Reading) -> tuple[IntArray, list[str]]:
    """A column as positions among the labels that occur in it, a missing cell being a label."""
    distinct, codes = np.unique(table.values[:, column], return_inverse=True)
    if text := table.texts.get(column):
        cells = [None if code != code else text.labels[int(code)] for code in distinct.tolist()]
    else:
        cells = [label(number) for number in distinct.tolist()]
    return codes, [(cell and reading.clean(cell)) or MISSING_LEVEL for cell in cells]


def _are_shuffled_positions(names: tuple[str, ...]) -> bool:
    positions = tuple(map(str, range(len(names))))
    return names != positions and set(names) == set(positions)


def waves_of(hours: FloatArray) -> FloatArray:
    waves = [wave(hours * np.pi / 12) for wave in WAVES.values()]
    return np.stack(waves, axis=-1).reshape(len(hours), len(WAVES) * hours.shape[1])


def column_sums(x: Matrix, weights: FloatArray) -> FloatArray:
    with blas_for(x.size):
        return weights @ x


def columns_with_gaps(x: Matrix, sums: FloatArray, names: tuple[str, ...] | None) -> list[int]:
    """The columns with missing cells, told from their sums; an infinite cell is an error."""
    suspects: list[int] = np.flatnonzero(~np.isfinite(sums)).tolist()
    if suspects and is_sparse(x):
        raise InputError("A sparse X can't hold NaN or infinity. Fill those cells first.")
    for j in suspects:
        if np.isinf(x[:, j]).any():
            raise InputError(
                f"Column {names[j] if names else j!r} has an infinite value (inf). "
                "Correct it, or make it missing."
            )
    return suspects
