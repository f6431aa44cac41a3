"""``tikhon fit``."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from tikhon.catalog import COMMAND_MODELS, KEEPING_ROWS
from tikhon.cli import verdict
from tikhon.cli.coefficients import coefficient_table
from tikhon.cli.decisions import deciding, read_costs
from tikhon.cli.monotone import read_monotone
from tikhon.cli.terminal import progress, tell
from tikhon.cli.training import Roles, plan_training, read_training
from tikhon.cli.writing import MODEL_FILE, csv_text
from tikhon.errors import InputError, look_up
from tikhon.fitting import Recipe
from tikhon.inference.fitted import Fitted
from tikhon.io import model_file
from tikhon.io.atomic import replacing
from tikhon.io.tables import Source
from tikhon.losses import CLASS_LOSSES, LOSSES, Quantile
from tikhon.risk.estimates import RISK_NAMES

_REPORT, _COEFFICIENTS = "report.html", "coefficients.csv"
_NO_REPORT = "<!doctype html><p>The model was saved, but its report was not drawn.</p>\n"
OUTPUTS = MODEL_FILE, _REPORT, _COEFFICIENTS
_TASKS = {"auto": None, "number": False, "class": True, "regression": False, "classification": True}
_log = logging.getLogger("tikhon")


@dataclass(frozen=True)
class Method:
    """How to fit, as it was typed."""

    model: str = "auto"
    task: str = "auto"
    loss: str | None = None
    risk: str = "auto"
    rule: str = "min"
    seed: int = 0
    stream: bool | None = None
    scheduler: str | None = None
    quantiles: str | None = None
    monotone: Sequence[str] = ()
    costs: Sequence[str] = ()
    positive: str | None = None
    keep_rows: bool = True

    def given(self, roles: Roles) -> "Method":
        """``--event`` calls for Cox's loss."""
        if roles.event is None:
            if self.loss == "cox" or roles.entry is not None or roles.strata is not None:
                raise InputError(
                    "A Cox model needs --event: the column that is 1 where the duration in "
                    "--target ended in the event, and 0 where it was censored."
                )
            return self
        if self.loss not in (None, "cox"):
            raise InputError(f"--event goes with --loss cox, not --loss {self.loss}.")
        return replace(self, loss="cox")

    def classify(self) -> bool | None:
        """Whether the target is a class, or None if these options leave that to its values."""
        entry = look_up("model", self.model, COMMAND_MODELS)
        classify = look_up("task", self.task, _TASKS)
        if self.loss is not None:
            look_up("loss", self.loss, LOSSES | CLASS_LOSSES)
            if classify is not None and classify != (self.loss in CLASS_LOSSES):
                raise InputError(f"--loss {self.loss} does not suit --task {self.task}.")
            classify = self.loss in CLASS_LOSSES
        if self.costs or self.positive is not None:
            if classify is False:
                raise InputError(
                    "--costs and --positive are for classes, and the other options make the "
                    "target a number. Leave them out."
                )
            classify = True
        if classify and entry.classifier is None:
            able = ", ".join(name for name, other in COMMAND_MODELS.items() if other.classifier)
            raise InputError(f"--model {self.model} only predicts numbers. For classes: {able}.")
        return classify if entry.classifier else False

    def models(self, fits_in_memory: bool, monotone: bool) -> list[str]:
        """Those to pick from. The automatic model can't stream, so some that can stand for it."""
        streams = self.stream or self.scheduler is not None or not fits_in_memory
        if self.model != "auto" or self.stream is False or not streams:
            return [self.model]
        return ["additive"] if monotone else ["ridge", "lasso", "additive"]

    def recipe(self, classify: bool, keep: list[str], signs: dict[str, int]) -> Recipe:
        entry = COMMAND_MODELS[self.model]
        own = {field.name for field in fields(entry.family())}
        arguments: dict[str, Any] = {"keep": keep} if keep else {}
        if self.loss is not None and ("loss" in own or self.loss not in ("squared", "logistic")):
            arguments["loss"] = self.loss
        if self.quantiles is not None:
            arguments["loss"] = self._quantile()
        if signs and "monotone" not in own:
            raise InputError(f"--model {self.model} takes no --monotone. Try additive or spline.")
        if signs:
            arguments["monotone"] = max(signs.values()) if entry.family().one_column else signs
        if not self.keep_rows and self.model in KEEPING_ROWS:
            raise InputError(
                f"--model {self.model} predicts from its training rows, so --no-keep-rows can't "
                "leave them out. Try auto or additive."
            )
        if not self.keep_rows and "keep_rows" in own:
            arguments["keep_rows"] = False
        for name in arguments.keys() - own:
            raise InputError(f"--model {self.model} takes no --{name}. Try ridge or additive.")
        look_up("rule", self.rule, {"min": 0, "1se": 0})
        return Recipe(entry.family(**arguments), classify, self._risk(), self.rule, self.seed)

    def _quantile(self) -> Quantile:
        if self.loss != "quantile":
            raise InputError("--quantiles goes with --loss quantile. Add that.")
        try:
            levels = sorted({float(level) for level in str(self.quantiles).split(",")})
        except ValueError:
            raise InputError(
                f"--quantiles takes levels such as 0.1,0.5,0.9, not {self.quantiles!r}."
            ) from None
        return Quantile(levels)

    def _risk(self) -> str | float:
        with suppress(ValueError):
            return int(self.risk) if self.risk.isdigit() else float(self.risk)
        return look_up("risk estimate", self.risk, {name: name for name in RISK_NAMES})


def fit_source(source: Source, roles: Roles, method: Method, out: Path, as_json: bool) -> None:
    from tikhon.cli.streamed import fits_in_memory, read_streamed, refuse_too_large
    from tikhon.report.finding import finding
    from tikhon.streaming.fit import obstacle

    keep = [source.names[j] for j in roles.several(source, "keep")]
    plotted = keep + _plotted(source, roles)
    signs = read_monotone(source, method.monotone, roles.predictors(source))
    costs = read_costs(method.costs)
    width = len(roles.predictors(source))
    models = method.models(fits_in_memory(source, width), bool(signs))
    if roles.trials is not None and method.loss is None:
        method = replace(method, loss="binomial")

    def recipes(classify: bool) -> dict[str, Recipe]:
        return {name: replace(method, model=name).recipe(classify, keep, signs) for name in models}

    # Mistyped options are refused before a large file is read.
    recipe = recipes(bool(classify := method.classify()))[models[0]]
    if roles.offset is not None and method.loss is None:
        # The log of an exposure would pass unnoticed as an offset in the target's units.
        raise InputError(
            "--offset is on the scale of a loss's link. For the log of an exposure, add "
            "--loss poisson or --loss gamma. For the target's own units add --loss squared, and "
            "for log odds --loss logistic."
        )
    _check_folder(out)
    refuse_too_large(source, width, obstacle(recipe, roles.offset))
    with progress(), _loading_charts():
        _log.info("Reading %s", source.label)
        plan = plan_training(source, roles, classify)
        streamed = read_streamed(source, plan, recipes, method.stream, method.scheduler)
        training = streamed or read_training(source, plan)
    tell(*source.notes)
    method = replace(method, model=streamed.model) if streamed else method
    dataset, target = training.dataset, training.columns["target"]
    recipe, notes = method.recipe(training.classify, keep, signs), list(source.notes)
    recipe = deciding(recipe, dataset.y, costs, method.positive)
    with progress() as warned:
        fitted = training.fit(recipe)
        assessment = training.assess(recipe)
        cautions = list(dict.fromkeys(f"Warning: {warning.message}" for warning in warned))
        cautions += [f"Warning: {caution}" for caution in fitted.encoder.cautions]
        texts = {_REPORT: _NO_REPORT}
        if (coefficients := coefficient_table(fitted)) is not None:
            texts[_COEFFICIENTS] = csv_text(coefficients)
        _write_folder(out, texts, recipe, fitted, training.columns)
        _log.info("Writing the report", extra={"done": 0.95})
        found = finding(fitted, assessment, training.columns, dataset.offset)
        name = Path(source.label).name
        cautions += _write_report(
            out, fitted, assessment, dataset, target, name, notes, cautions, found, plotted
        )
    remarks = [*verdict.column_notes(fitted), *verdict.kept_rows(fitted, method.model)]
    tell(*cautions, *remarks)
    files = [str(out / name) for name in (MODEL_FILE, *texts)]
    if as_json:
        record = verdict.record(method.model, target, source.names, fitted, assessment)
        notes += [*cautions, *fitted.notes, *remarks]
        print(
            json.dumps(
                record | {"finding": found.headline, "notes": notes, "files": files},
                allow_nan=False,
            )
        )
    else:
        print(verdict.summary(method.model, target, fitted, assessment, found))
    tell(f"Wrote {', '.join(files)}.")


@contextmanager
def _loading_charts() -> Iterator[None]:
    """Import Matplotlib while the table is read, which mostly leaves the interpreter free.

    It must end before the fit, whose warnings are gathered: importing swaps the filters. A failure
    comes again in writing the report, and is told then.
    """
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, "matplotlib.figure")
        yield


def _plotted(source: Source, roles: Roles) -> list[str]:
    columns = roles.several(source, "plot")
    for j in set(columns).difference(roles.predictors(source)):
        raise InputError(
            f"--plot names {source.names[j]!r}, which is not a predictor and so has no effect to "
            "draw. Leave it out."
        )
    return [source.names[j] for j in columns]


def _check_folder(out: Path) -> None:
    """Refuse before the fit a folder that could not be written after it."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise InputError(f"--out takes a folder, and {nearest} is a file.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"The folder {nearest} can't be written to. Give another with --out.")
    for name in OUTPUTS:
        if (out / name).is_dir():
            raise InputError(f"{out / name} is a folder, and a file must go there.")


def _write_folder(
    out: Path, texts: dict[str, str], recipe: Recipe, fitted: Fitted, columns: dict[str, Any]
) -> None:
    """No earlier file is touched until all the new ones are complete."""
    out.mkdir(parents=True, exist_ok=True)
    stale = _COEFFICIENTS not in texts and (out / MODEL_FILE).exists()
    with replacing(*(out / name for name in (MODEL_FILE, *texts))) as [model, *others]:
        model_file.write(model, recipe, fitted, columns)
        for scratch, text in zip(others, texts.values(), strict=True):
            scratch.write_bytes(text.encode(errors="backslashreplace"))
    if stale:
        (out / _COEFFICIENTS).unlink(missing_ok=True)


def _write_report(out: Path, *facts: Any) -> list[str]:
    """The model is saved by now, so a failure is only warned of."""
    try:
        from tikhon.report.page import render

        with replacing(out / _REPORT) as [scratch]:
            scratch.write_bytes(render(*facts).encode(errors="backslashreplace"))
    except Exception as error:
        return [f"Warning: The model was saved, but its report could not be written ({error})."]
    return []
