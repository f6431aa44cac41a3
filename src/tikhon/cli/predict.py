"""``tikhon predict``."""

import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tikhon.cli.terminal import tell
from tikhon.cli.writing import MODEL_FILE, csv_text, spelled
from tikhon.data.cells import Reading, kinds_of
from tikhon.data.table import Table, label
from tikhon.errors import InputError
from tikhon.inference.contributions import reason_names, reasons
from tikhon.inference.drift import Tally
from tikhon.inference.predictor import Predictor
from tikhon.io import model_file
from tikhon.io.atomic import replacing
from tikhon.io.tables import ReadOptions, Source
from tikhon.numerics.threads import row_blocks
from tikhon.plain import Columns, FloatArray

# A cell of output is a Python string for a moment, so few are held at once.
_OUTPUT_CELLS = 2**19


@dataclass(frozen=True, eq=False)
class Request:
    """A model, the level of any intervals that are wanted, and its offset and weight columns."""

    fitted: Predictor
    level: float | None
    offset: str | None
    weights: str | None
    trials: str | None = None
    """The training rows' column of trials, which new rows need not have."""
    times: tuple[float, ...] = ()
    strata: str | None = None
    reasons: int = 0

    @classmethod
    def load(
        cls,
        path: Path,
        level: float | None = None,
        offset: str | None = None,
        times: Sequence[str] = (),
        strata: str | None = None,
    ) -> "Request":
        with model_file.opened(model_path(path)) as sections:
            fitted, columns = sections.predictor(), sections.columns()
        if offset is None:
            offset = columns.get("offset")
        if fitted.needs_offset and offset is None:
            raise InputError("The model was fitted with an offset. Name its column with --offset.")
        if offset is not None and not fitted.needs_offset:
            raise InputError("The model was fitted without an offset, so it takes no --offset.")
        weighs = level is not None and fitted.calibrated and fitted.calibrated.follows_weight
        trials = None if level is None else columns.get("trials")
        weights = columns.get("weights") if weighs else None
        strata = _strata_column(fitted, bool(times), strata, columns.get("strata"))
        return cls(fitted, level, offset, weights, trials, _times(times), strata)

    def with_trials(self, name: str | None) -> "Request":
        if name is not None and self.level is None:
            raise InputError("--trials bears only on intervals, so add --interval 0.95.")
        return replace(self, trials=name or self.trials)

    def reading(self, options: ReadOptions) -> ReadOptions:
        """The user's options, with what the model knows of its columns."""
        encoder, layout = self.fitted.encoder, self.fitted.encoder.layout
        model: dict[str, Container[str]] = {
            name: frozenset(layout.categories[j].levels if j in layout.categories else ())
            for j, name in enumerate(layout.names[: encoder.distinct] if encoder.names else ())
        }
        model |= {layout.names[j]: _AnyText() for j in encoder.texts if encoder.names}
        return replace(options, streamed=True, model=model)

    def columns(
        self,
        table: Table,
        offset: FloatArray | None,
        weights: FloatArray | None,
        trials: FloatArray | None = None,
        strata: Any = None,
    ) -> Columns:
        fitted = self.fitted
        link = fitted.link(table, offset)
        columns = _by_target("prediction", fitted.predictions(link))
        if len(levels := fitted.loss.levels) > 1:
            columns = dict(zip((f"quantile_{one}" for one in levels), link.T, strict=True))
        if fitted.classes is not None and fitted.has_probabilities:
            names = [f"probability_{spelled(label)}" for label in fitted.classes.tolist()]
            columns |= zip(names, fitted.probabilities(link).T, strict=True)
        if self.times:
            names = [f"survival_{label(time)}" for time in self.times]
            columns |= zip(names, fitted.survival(link, self.times, strata).T, strict=True)
        if self.level is not None:
            lower, upper = fitted.interval(
                table, self.level, offset=offset, weights=weights, trials=trials
            )
            columns |= _by_target("lower", lower) | _by_target("upper", upper)
        columns["outside"] = fitted.outside(table)
        return columns | self._reasons(table, link) if self.reasons else columns

    def _reasons(self, table: Table, link: FloatArray) -> Columns:
        places, effects = reasons(self.fitted, table, link, self.reasons)
        names = reason_names(self.fitted, table, places)
        columns: Columns = {}
        for k in range(places.shape[1]):
            columns |= _by_target(f"reason_{k + 1}", names[:, k])
            columns |= _by_target(f"effect_{k + 1}", effects[:, k])
        return columns


def _times(given: Sequence[str]) -> tuple[float, ...]:
    try:
        return tuple(dict.fromkeys(float(time) for part in given for time in part.split(",")))
    except ValueError as error:
        raise InputError(f"--times takes numbers, as 30,365, not {','.join(given)!r}.") from error


def _strata_column(fitted: Predictor, curves: bool, given: str | None, saved: Any) -> str | None:
    hazard = fitted.baseline_hazard
    if curves and hazard is None:
        raise InputError("--times is for a Cox model, which tikhon fit --event makes.")
    if not (hazard and hazard.strata):
        if given is not None:
            raise InputError("The model was fitted without strata, so it takes no --strata.")
        return None
    if curves and not (given or saved):
        raise InputError("The model was fitted with strata. Name their column with --strata.")
    return (given or saved) if curves else None


def model_path(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path


def predict_source(request: Request, source: Source, out: Path | None) -> None:
    texts = (text.encode(errors="backslashreplace") for text in _csv_parts(request, source))
    if out is None:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(texts)
        sys.stdout.buffer.flush()
    else:
        with replacing(out) as [scratch], scratch.open("wb") as file:
            file.writelines(texts)
    tell(*source.notes)


class _AnyText:
    """The levels of a column of text, in which no sentence is a note or the label of a total."""

    def __contains__(self, cell: object) -> bool:
        return True


def _csv_parts(request: Request, source: Source) -> Iterator[str]:
    encoder, classes = request.fitted.encoder, request.fitted.classes
    used = _used_columns(request, source)[: encoder.distinct]
    expected = {j: encoder.readings.get(k, Reading("number")) for k, j in enumerate(used)}
    roles = {} if request.offset is None else {"offset": source.find(request.offset, "The offset")}
    for role, name in ("weight", request.weights), ("number of trials", request.trials):
        if name is None:
            continue
        if (found := source.spellings.find(name)) is None:
            source.note(f"Without the column {name!r}, intervals are for any {role}.")
        else:
            roles[role] = found
    if request.strata is not None:
        roles["stratum"] = source.find(request.strata, "The strata")
        expected.setdefault(roles["stratum"], Reading("category"))
    for j in roles.values():
        expected.setdefault(j, Reading("number"))
    # The table holds only the used columns, under the model's own names.
    names = encoder.layout.names[: len(used)]
    places = np.array([encoder.origin(j) for j in range(len(encoder.used))])
    fitted = replace(
        request.fitted, encoder=replace(encoder, names=names, width=len(used), used=places)
    )
    width = (4 if classes is None else len(classes)) + len(request.times)
    width += len(used) if request.reasons else 0
    request, tally = replace(request, fitted=fitted), Tally(fitted)
    for chunk in source.chunks(source.settle(expected, expected)):
        table = replace(chunk.select(range(len(used))), names=names)
        for rows in row_blocks(len(table), width, _OUTPUT_CELLS):
            part = table.take(rows)
            given = {role: chunk.values[rows, list(expected).index(j)] for role, j in roles.items()}
            for role, values in given.items():
                if np.isnan(values).any():
                    row = tally.rows + np.isnan(values).argmax() + 1
                    raise InputError(f"{source.label}: row {row} has no {role}. Fill it in.")
            strata = None
            if "stratum" in roles:
                strata = chunk.take(rows).cells(list(expected).index(roles["stratum"]))
            columns = request.columns(
                part,
                given.get("offset"),
                given.get("weight"),
                given.get("number of trials"),
                strata,
            )
            yield csv_text(columns, header=not tally.rows)
            tally.add(part, columns["outside"])
    if not tally.rows:
        raise InputError(f"{source.label} has column names but no rows.")
    for sentence in tally.sentences():
        source.note(sentence)


def _used_columns(request: Request, source: Source) -> list[int]:
    encoder = request.fitted.encoder
    if encoder.names is None:
        source.note("The model was fitted without column names, so columns are taken in order.")
        numbered = source.names == tuple(map(str, range(len(source.names))))
        if source.options.header is None and not numbered and False not in kinds_of(source.names):
            raise InputError(
                f"{source.label} begins with values where the column names belong. Add --header 0 "
                "if it has no names, or --header 1 if those are its names."
            )
    extra = encoder.names is None and request.offset is not None
    try:
        return encoder.find(source.names, len(source.names) - extra)
    except InputError as error:
        raise source.lacking(str(error)) from error


def _by_target(name: str, values: NDArray[Any]) -> Columns:
    if values.ndim == 1:
        return {name: values}
    return {f"{name}_{k}": column for k, column in enumerate(values.T)}
