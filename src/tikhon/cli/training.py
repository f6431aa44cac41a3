"""From a file and the user's options to the rows that are fitted."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tikhon.data.cells import Reading, likeness
from tikhon.data.codes import lone_codes
from tikhon.data.findings import MAX_LEVELS, mostly_lone
from tikhon.data.survival import survival_target
from tikhon.data.table import Table, label, spread, text_column
from tikhon.errors import InputError
from tikhon.fitting import Dataset, Recipe
from tikhon.inference.fitted import Fitted
from tikhon.io.tables import Source
from tikhon.io.tables.source import AS_TEXT
from tikhon.plain import BoolArray, FloatArray

if TYPE_CHECKING:
    from tikhon.studies.assessed import Assessment

# Whole numbers from 0 or 1 are taken for class codes up to the first count, and the user is
# reminded that they might be up to the second.
_CODES, PERHAPS_CODES = 5, 12
_ROWS_PER_CLASS = 5
MAX_CLASSES = 1000
# In the order of a dataset's fields.
ROLES = "weights", "group", "time", "offset", "counts", "trials"
_SURVIVAL = "event", "entry", "strata"


@dataclass(frozen=True)
class Roles:
    """The columns that the options name, as they were typed."""

    target: str | None = None
    features: Sequence[str] | None = None
    drop: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    category: Sequence[str] | None = None
    weights: str | None = None
    group: Sequence[str] | None = None
    time: str | None = None
    offset: str | None = None
    ignore_case: bool = False
    counts: str | None = None
    trials: str | None = field(default=None, kw_only=True)
    event: str | None = None
    entry: str | None = None
    strata: str | None = None
    plot: Sequence[str] | None = None

    def several(self, source: Source, option: str) -> list[int]:
        """The columns of an option that takes a list. Commas separate, unless part of a name."""
        found = []
        for given in getattr(self, option) or ():
            whole = source.spellings.find(given) is not None
            for name in [given] if whole else filter(str.strip, given.split(",")):
                name = source.names[source.find(name, f"--{option}")]
                found += [j for j, other in enumerate(source.names) if other == name]
        return found

    def single(self, source: Source) -> dict[str, int]:
        """The position of each column that has a role, by its option."""
        found = {
            option: source.find(name, f"--{option}")
            for option in ("target", *ROLES, *_SURVIVAL)
            if option != "group" and (name := getattr(self, option)) is not None
        }
        groups = dict.fromkeys(source.find(name, "--group") for name in self.group or ())
        found |= {f"group {k}" if k > 1 else "group": j for k, j in enumerate(groups, 1)}
        for option, j in found.items():
            if option != "target" and j == found.get("target"):
                raise InputError(f"--{_typed(option)} and --target both name {source.names[j]!r}.")
        return found

    def predictors(self, source: Source) -> list[int]:
        """In the file's order, so that the order of an option's names changes nothing."""
        single, chosen = self.single(source), set(self.several(source, "features"))
        if single.get("target") in chosen:
            raise InputError("--features names the target, which would predict itself.")
        if not self.features:
            spent = (j for option, j in single.items() if option != "time")
            chosen = set(range(len(source.names))).difference(spent)
        if not (chosen := chosen.difference(self.several(source, "drop"))):
            raise source.lacking("no column is left to predict from.")
        return sorted(chosen)


@dataclass(frozen=True, eq=False)
class Training:
    """A dataset, whether its target is a class, and the name of each special column by option."""

    dataset: Dataset
    classify: bool
    columns: dict[str, str]

    def fit(self, recipe: Recipe) -> Fitted:
        logging.getLogger("tikhon").info("Fitting %s rows", f"{len(self.dataset.table):,}")
        return recipe.fit(self.dataset)

    def assess(self, recipe: Recipe) -> "Assessment":
        from tikhon.studies.assessment import assess_recipe

        return assess_recipe(recipe, self.dataset)


@dataclass(frozen=True, eq=False)
class Plan:
    """The columns to read: so many predictors, and then the others.

    ``where`` and ``names`` give each special column's place among those and its name, by option.
    ``classify`` is None where the target's values are to decide.
    """

    readings: dict[int, Reading]
    predictors: int
    where: dict[str, int]
    names: dict[str, str]
    classify: bool | None
    ignore_case: bool

    @property
    def target_reading(self) -> Reading:
        return list(self.readings.values())[self.where["target"]]

    @property
    def groups(self) -> dict[str, int]:
        """The place of each grouping column, by its name."""
        return {self.names[key]: j for key, j in self.where.items() if _typed(key) == "group"}

    def features(self, table: Table) -> Table:
        return table.select(slice(self.predictors))

    def without_predictors(self) -> "Plan":
        columns = {option: list(self.readings)[k] for option, k in self.where.items()}
        readings = {j: self.readings[j] for j in columns.values()}
        where = {option: list(readings).index(j) for option, j in columns.items()}
        return replace(self, readings=readings, predictors=0, where=where)

    def complete_rows(self, table: Table, counts: Counter[str]) -> Table:
        """The rows that lack no target, weight or such. ``counts`` gains what was seen."""
        kept: BoolArray = np.ones(len(table), dtype=bool)
        counts["rows"] += len(table)
        for option, j in self.where.items():
            lacking = kept & np.isnan(table.values[:, j])
            counts[option] += int(lacking.sum())
            kept &= ~lacking
        if "weights" in self.where:
            counts["weightless"] += int(np.sum(table.values[kept, self.where["weights"]] == 0))
        return table if kept.all() else table.take(np.flatnonzero(kept))

    def note_dropped(self, source: Source, counts: Counter[str]) -> None:
        left = counts["rows"]
        for option, name in self.names.items():
            if count := counts[option]:
                if not (left := left - count):
                    raise InputError(f"--{_typed(option)} names {name!r}, which has no values.")
                rows = f"{count:,} row{'s' * (count > 1)}"
                source.note(f"Dropped {rows} where {name!r} ({option}) is missing.")
        if count := counts["weightless"]:
            source.note(f"Dropped {count:,} row{'s' * (count > 1)} of weight zero.")


def read_predictors(source: Source, roles: Roles) -> Table:
    fixed = dict.fromkeys(roles.several(source, "category"), AS_TEXT)
    return source.read(source.settle(roles.predictors(source), fixed))


def plan_training(source: Source, roles: Roles, classify: bool | None) -> Plan:
    single, predictors = roles.single(source), roles.predictors(source)
    fixed = dict.fromkeys(roles.several(source, "category"), AS_TEXT)
    fixed |= {
        single[option]: Reading("number")
        for option in single.keys() & {"weights", "offset", "counts", "trials", "entry"}
    }
    fixed |= {
        j: AS_TEXT for key, j in single.items() if _typed(key) in ("group", "event", "strata")
    }
    source.survey(columns := list(dict.fromkeys([*predictors, *single.values()])))
    for option in single.keys() & {"target", "time"}:
        if reading := _role_reading(
            source, single[option], classify if option == "target" else False
        ):
            fixed.setdefault(single[option], reading)
    readings = source.settle(columns, fixed)
    where = {option: list(readings).index(j) for option, j in single.items()}
    names = {option: source.names[j] for option, j in single.items()}
    if "time" in single and readings[single["time"]].kind == "category":
        raise InputError(f"--time needs numbers or dates, and {names['time']!r} holds text.")
    for option, j in single.items():
        if option != "target" and j not in predictors:
            source.note(f"{names[option]!r} gives the {_typed(option)}, and is not a predictor.")
    return Plan(readings, len(predictors), where, names, classify, roles.ignore_case)


def read_training(source: Source, plan: Plan) -> Training:
    table, where, counts = source.read(plan.readings), plan.where, Counter[str]()
    note_lone_codes(source, table)
    table = plan.complete_rows(table, counts)
    plan.note_dropped(source, counts)
    table = with_alike_levels(source, table, merge=plan.ignore_case)
    rows = np.sum(table.values[:, where["counts"]]) if "counts" in where else len(table)
    y, classify = read_target(source, table, where["target"], plan.classify, rows)
    y = survival_target(y, *(table.cells(where[k]) if k in where else None for k in _SURVIVAL))
    given = [table.values[:, where[option]] if option in where else None for option in ROLES]
    dataset = Dataset(plan.features(table), y, *given)
    if len(plan.groups) > 1:
        groups = {name: table.values[:, j] for name, j in plan.groups.items()}
        dataset = replace(dataset, groups=groups)
    return Training(dataset, classify, plan.names)


def _typed(option: str) -> str:
    """The option behind a role. A repeated one has numbered roles, such as "group 2"."""
    return option.split()[0]


def _role_reading(source: Source, column: int, classify: bool | None) -> Reading | None:
    """Labels would suffer from being read as numbers, as 007 does, or 1 beside "other"."""
    if (census := source.census.get(column)) is None:
        return None
    numbers, words = census.examples["number"], census.strays("number")
    digits = not words and all(map(str.isdigit, numbers))
    padded = digits and census.padded()
    few = classify is None and len(numbers) <= PERHAPS_CODES
    if (classify and (padded or words)) or (padded and few):
        return AS_TEXT
    return Reading("number") if digits and not census.compact else None


def note_lone_codes(source: Source, table: Table) -> None:
    for j, codes in lone_codes(table.values, table.real).items():
        if table.names and j not in table.texts and j not in table.dates:
            source.note(
                f"{table.names[j]!r} has {label(codes[0])}, far from its other values. If that "
                f"stands for a missing cell, add --missing={label(codes[0])}."
            )


def with_alike_levels(source: Source, table: Table, merge: bool) -> Table:
    """Levels can differ in case on purpose, as genotypes do, so only the user can merge them."""
    assert table.names is not None
    texts = dict(table.texts)
    for j, text in table.texts.items():
        codes = table.values[:, j]
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(text.labels))
        if not merge and (len(text.labels) > MAX_LEVELS or mostly_lone(counts.tolist())):
            continue
        commonest: dict[str, str] = {}
        keys = list(map(likeness, text.labels))
        for k in np.argsort(-counts, kind="stable").tolist():
            commonest.setdefault(keys[k], text.labels[k])
        if len(commonest) == len(keys):
            continue
        usual = [commonest[key] for key in keys]
        rare, common = next(
            pair for pair in zip(text.labels, usual, strict=True) if len(set(pair)) > 1
        )
        if merge:
            merged, labels = text_column(usual)
            table.values[:, j], texts[j] = spread(merged, codes), replace(text, labels=labels)
        outcome = "were merged" if merge else "count as different. --ignore-case merges them"
        source.note(f"In {table.names[j]!r}, levels such as {rare!r} and {common!r} {outcome}.")
    return replace(table, texts=texts)


def read_target(
    source: Source, table: Table, j: int, classify: bool | None, rows: float
) -> tuple[Any, bool]:
    """The target's values, and whether they are classes. Says which they were taken for."""
    assert table.names is not None
    name, values, reading = table.names[j], table.values[:, j], table.readings[j]
    if reading.kind == "date":
        raise InputError(f"The target {name!r} holds dates. Predict a number of days instead.")
    distinct, hint = np.unique(values), ""
    if reading.kind == "category":
        if classify is False:
            raise InputError(
                f"The target {name!r} holds text such as {table.texts[j].labels[0]!r}, so it "
                "needs a --model, --loss and --task that are for classes."
            )
        classify, y = True, np.array(table.texts[j].labels, dtype=object)[values.astype(np.intp)]
    else:
        whole = bool((distinct == np.round(distinct)).all() and np.abs(distinct).max() < 2**53)
        if classify is None:
            classify = whole and (len(distinct) == 2 or _are_codes(distinct, rows))
            if classify:
                hint = " --task number predicts it as a number."
            elif whole and len(distinct) <= PERHAPS_CODES:
                hint = f" If its {len(distinct)} values are classes, add --task class."
        y = values.astype(bool if reading.truths else np.int64) if classify and whole else values
    if len(distinct) < 2:
        raise InputError(f"The target {name!r} is {y[:1].tolist()[0]!r} in every row.")
    if classify and (len(distinct) > MAX_CLASSES or len(distinct) > max(rows / 2, 10)):
        raise InputError(
            f"The target {name!r} has {len(distinct):,} classes in {len(values):,} rows, such as "
            f"{y[:1].tolist()[0]!r}. Classes must repeat, and the limit is {MAX_CLASSES:,}. "
            "If it is a number, write it without units or words."
        )
    kind = f"one of {len(distinct)} classes" if classify else "a number"
    source.note(f"Took {name!r} to be {kind}.{hint}")
    return y, classify


def _are_codes(distinct: FloatArray, rows: float) -> bool:
    count = len(distinct)
    unbroken = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == count - 1
    return bool(unbroken and count <= _CODES and rows >= _ROWS_PER_CLASS * count)
