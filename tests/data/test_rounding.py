"""Copies that were rounded afresh are copies, and rows that are merely round are not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tikhon as tk
from tikhon.data.rounding import rounded_alike
from tikhon.data.table import as_table
from tikhon.families.linear.family import Linear
from tikhon.fitting import Dataset, Recipe

EXPORTS = {
    "two decimals": lambda rows: rows.round(2),
    "one digit less": lambda rows: rows.round(3),
    "single precision": lambda rows: rows.astype(np.float32).astype(float),
    "the target alone": lambda rows: np.c_[rows[:, :-1], rows[:, -1].round(1)],
}


def table(rng, rows=120, columns=3):
    x = rng.normal(size=(rows, columns))
    return np.c_[x, rng.normal(x[:, 0])]


def declared(rows):
    recipe, data = Recipe(Linear()), Dataset(as_table(rows[:, :-1]), rows[:, -1])
    return recipe.encoded(data, recipe.declared(data)).sample


def observations(rows):
    return len(Recipe(Linear()).prepare(Dataset(as_table(rows[:, :-1]), rows[:, -1])).sample)


@pytest.mark.parametrize("copied", [120, 30])
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_that_is_appended_adds_no_observations(export, copied):
    rows = table(np.random.default_rng(0))
    if export == "one digit less":
        rows = rows.round(4)
    assert (
        observations(np.vstack([rows, EXPORTS[export](rows[:copied])])) <= len(rows) + 0.2 * copied
    )


def test_the_risk_is_that_of_the_table_without_them():
    rows = table(np.random.default_rng(1))
    both = np.vstack([rows, rows.round(3)])
    with pytest.warns(tk.DataWarning, match="120 rows are copies of others but for rounding"):
        model = tk.LocalRegressor().fit(both[:, :-1], both[:, -1])
    assert model.risk_ == pytest.approx(tk.LocalRegressor().fit(rows[:, :-1], rows[:, -1]).risk_)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 999), st.integers(1, 4), st.integers(0, 2), st.floats(0.05, 0.95))
def test_rows_that_were_only_recorded_more_coarsely_stay(seed, columns, decimals, share):
    rows = table(np.random.default_rng(seed), 300, columns)
    rows[: int(300 * share)] = rows[: int(300 * share)].round(decimals)
    assert rounded_alike(declared(rows)) is None
