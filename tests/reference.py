"""Reference data and answers. They lie beside the checkout, and tests skip without them."""

import json
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "reference"


def path(name):
    if not FOLDER.is_dir():
        pytest.skip("the reference data (../shared/reference) is absent")
    return FOLDER / "data" / name


def table(name):
    return pd.read_csv(path(name))


def case(file, name):
    """A case of expected/FILE.json with its ``x`` (a frame of numbers) and ``y``."""
    path("")
    expected = json.loads((FOLDER / "expected" / f"{file}.json").read_text())["cases"][name]
    rows = table(expected["data"])
    if expected.get("rows") == "train == 1":
        rows = rows[rows["train"] == 1]
    predictors = expected.get("predictors") or rows.columns.drop(expected["response"])
    x = pd.DataFrame({name: _column(rows, name) for name in predictors})
    y = rows[expected["response"]]
    complete = x.notna().all(axis=1) & y.notna()
    return expected, x[complete].reset_index(drop=True), y[complete].to_numpy()


def _column(rows, name):
    column, _, level = name.partition("=")
    return (rows[column].astype(str) == level if level else rows[column]).astype(float)
