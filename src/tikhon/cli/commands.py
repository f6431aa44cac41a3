"""The commands and their options. Each imports what it needs, so that all of them start fast."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from tikhon.catalog import COMMAND_MODELS
from tikhon.cli.writing import refuse_replacing
from tikhon.data.dates import DAY_FIRST, MONTH_FIRST
from tikhon.errors import InputError, look_up
from tikhon.io.tables import ReadOptions, open_source
from tikhon.losses import CLASS_LOSSES, LOSSES

app = typer.Typer(
    help="Fit a model to a table, with its complexity chosen for you, and predict with it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_FOLDER = Path("tikhon-model")


def _option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, gzip, xlsx or Parquet file, a folder of Parquet files, or - for "
        "standard input.",
    ),
]
Separator = Annotated[str | None, _option("CHAR", "What stands between cells, or tab or space.")]
Encoding = Annotated[str | None, _option("NAME", "The text's encoding, if it is not UTF-8.")]
Header = Annotated[int | None, _option("LINE", "The line of the column names; 0 if none.")]
Sheet = Annotated[str | None, _option("NAME", "The sheet of a workbook.")]
Decimal = Annotated[str | None, _option("point|comma", "The decimal mark, where 1,234 is unclear.")]
Dates = Annotated[str | None, _option("day-first|month-first", "How to read 01/02/2024.")]
Missing = Annotated[list[str] | None, _option("WORD", "Another mark of a missing cell, as -999.")]
Margins = Annotated[str | None, _option("drop|keep", "For rows that may be totals or headings.")]
Features = Annotated[list[str] | None, _option("COLS", "Use only these columns.")]
Drop = Annotated[list[str] | None, _option("COLS", "Leave these columns out.")]
Categories = Annotated[list[str] | None, _option("COLS", "Read these columns as categories.")]
Offset = Annotated[str | None, _option("COL", "A known part of the link, as a log exposure.")]
Trials = Annotated[str | None, _option("COL", "The trials of which the target counts successes.")]
Strata = Annotated[str | None, _option("COL", "Sets of rows with their own baseline hazard.")]
Folder = Annotated[Path, _option("DIR", "Where to write the model and its report.")]


def _read_options(
    separator: str | None,
    encoding: str | None,
    header: int | None,
    sheet: str | None,
    decimal: str | None,
    dates: str | None,
    missing: list[str] | None,
    margins: str | None,
) -> ReadOptions:
    if separator is not None:
        separator = _SEPARATORS.get(separator, separator)
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(f"--separator takes one character, tab or space, not {separator!r}.")
    return ReadOptions(
        separator,
        encoding,
        header,
        sheet,
        decimal and look_up("decimal mark called", decimal, _DECIMALS),
        dates and look_up("date order", dates, {DAY_FIRST: DAY_FIRST, MONTH_FIRST: MONTH_FIRST}),
        tuple(mark.strip() for mark in missing or ()),
        margins and look_up("use for --margins called", margins, {"drop": "drop", "keep": "keep"}),
    )


def _version(wanted: bool) -> None:
    if wanted:
        import tikhon

        print("tikhon", tikhon.__version__)
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    data: Data,
    target: Annotated[str, _option("COL", "The column to predict.")],
    model: Annotated[str, _option("NAME", f"One of {', '.join(COMMAND_MODELS)}.")] = "auto",
    task: Annotated[str, _option("auto|number|class", "What the target holds.")] = "auto",
    loss: Annotated[
        str | None, _option("NAME", f"One of {', '.join(LOSSES | CLASS_LOSSES)}.")
    ] = None,
    quantiles: Annotated[
        str | None, _option("LEVELS", "For --loss quantile, such as 0.1,0.5,0.9. By default 0.5.")
    ] = None,
    risk: Annotated[
        str, _option("R", "How to estimate risk: loo, gcv, ..., a number of folds, or a share.")
    ] = "auto",
    rule: Annotated[str, _option("min|1se", "The best fit, or the simplest as good.")] = "min",
    features: Features = None,
    drop: Drop = None,
    keep: Annotated[list[str] | None, _option("COLS", "Never penalize these columns.")] = None,
    plot: Annotated[list[str] | None, _option("COLS", "Also chart these columns' effects.")] = None,
    monotone: Annotated[
        list[str] | None, _option("COL=1|-1", "Predictions never fall (1), or never rise, with it.")
    ] = None,
    costs: Annotated[
        list[str] | None, _option("LABEL=COST", "The cost of missing a class; 1 for the others.")
    ] = None,
    positive: Annotated[
        str | None, _option("LABEL", "Which of two classes is the event. By default the rarer.")
    ] = None,
    category: Categories = None,
    weights: Annotated[str | None, _option("COL", "Each row's relative weight.")] = None,
    counts: Annotated[str | None, _option("COL", "How many observations a row stands for.")] = None,
    group: Annotated[
        list[str] | None,
        _option("COL", "Rows that are never split apart. Repeat it for nested or crossed groups."),
    ] = None,
    time: Annotated[str | None, _option("COL", "Validate on later rows only.")] = None,
    offset: Offset = None,
    trials: Trials = None,
    event: Annotated[
        str | None, _option("COL", "1 if the target's duration ended in the event, 0 if censored.")
    ] = None,
    entry: Annotated[str | None, _option("COL", "When each row came to be at risk.")] = None,
    strata: Strata = None,
    keep_rows: Annotated[
        bool, typer.Option(help="Allow a model whose file holds the training rows.")
    ] = True,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seeds the folds.")] = 0,
    stream: Annotated[
        bool | None,
        typer.Option(help="Read the table a chunk at a time. By default, if it is large."),
    ] = None,
    scheduler: Annotated[
        str | None, _option("ADDRESS", "Have this Dask cluster read and sum Parquet files.")
    ] = None,
    out: Folder = _FOLDER,
    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    ignore_case: Annotated[
        bool, typer.Option("--ignore-case", help="Merge levels such as Oslo, OSLO and oslo.")
    ] = False,
    separator: Separator = None,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
    real: Annotated[
        list[float] | None, _option("NUMBER", "A far value, as 999, that is no missing cell.")
    ] = None,
    margins: Margins = None,
) -> None:
    """Fit a model, measure its error on held-out rows, and write it with a report."""
    from tikhon.cli.fit import OUTPUTS, Method, fit_source
    from tikhon.cli.training import Roles

    roles = Roles(
        target, features, drop, keep, category, weights, group, time, offset, ignore_case, counts
    )
    roles = replace(roles, trials=trials, event=event, entry=entry, strata=strata, plot=plot)
    method = Method(
        model, task, loss, risk, rule, seed, stream, scheduler, quantiles, monotone or ()
    )
    method = replace(method, costs=costs or (), positive=positive, keep_rows=keep_rows)
    options = _read_options(separator, encoding, header, sheet, decimal, dates, missing, margins)
    refuse_replacing([out / name for name in OUTPUTS], data)
    options = replace(options, streamed=bool(stream), target=target, real=tuple(real or ()))
    with open_source(data, options) as source:
        fit_source(source, roles, method.given(roles), out, json)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, or its folder.")],
    data: Data,
    interval: Annotated[float | None, _option("LEVEL", "Add an interval, such as 0.95.")] = None,
    out: Annotated[Path | None, _option("FILE", "Write here, not to standard output.")] = None,
    times: Annotated[
        list[str] | None, _option("TIMES", "Add a Cox model's survival at these, as 30,365.")
    ] = None,
    reasons: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Add the N columns that do most to each prediction."),
    ] = None,
    strata: Strata = None,
    offset: Offset = None,
    trials: Trials = None,
    separator: Separator = None,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
    margins: Margins = None,
) -> None:
    """Write a CSV row of predictions for each row of DATA, in order."""
    from tikhon.cli.predict import Request, model_path, predict_source

    refuse_replacing([out] if out else [], model_path(model), data)
    if out and out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz"):
        raise InputError(f"predict writes CSV, which {out.name} would not be. End it in .csv.")
    request = Request.load(model, interval, offset, times or (), strata).with_trials(trials)
    request = replace(request, reasons=reasons or 0)
    options = _read_options(separator, encoding, header, sheet, decimal, dates, missing, margins)
    with open_source(data, request.reading(options)) as source:
        predict_source(request, source, out)


@app.command()
def diagnose(
    data: Data,
    features: Features = None,
    drop: Drop = None,
    category: Categories = None,
    separator: Separator = None,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
    margins: Margins = None,
) -> None:
    """Measure how high-dimensional a table is, and what that means for a model of it."""
    from tikhon.cli.terminal import tell
    from tikhon.cli.training import Roles, read_predictors
    from tikhon.studies import dimensionality

    options = _read_options(separator, encoding, header, sheet, decimal, dates, missing, margins)
    with open_source(data, options) as source:
        table = read_predictors(source, Roles(features=features, drop=drop, category=category))
    tell(*source.notes)
    print(dimensionality.diagnose(table).summary())


@app.command()
def demo(out: Folder = Path("tikhon-demo")) -> None:
    """Fit and predict on real data: the course of diabetes in 442 patients."""
    from tikhon.cli.demo import run_demo

    run_demo(out)
