"""Copies that were rounded afresh are copies, and rows that are merely round are not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tikhon as tk
from tikhon.data.rounding import _fewer_digits, rounded_alike
from tikhon.data.table import as_table
from tikhon.families.linear.family import Linear
from tikhon.fitting import Dataset, Recipe

EXPORTS = {
    "two decimals": lambda rows: rows.round(2),
    "one digit less": lambda rows: rows.round(3),
    "three digits": lambda rows: np.char.mod("%.3g", rows).astype(float),
    "six digits": lambda rows: np.char.mod("%g", rows).astype(float),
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


@pytest.mark.parametrize("codes", [3, 60])
@pytest.mark.parametrize("export", ["two decimals", "three digits"])
def test_the_order_of_columns_and_rows_does_not_matter(export, codes):
    rng = np.random.default_rng(0)
    measured = rng.normal(size=(300, 4)) * ([1, 1, 1, 1] if "two" in export else [1e-5, 1, 9, 1e7])
    rows = np.c_[rng.integers(4, size=(300, codes)), measured, rng.integers(2, size=300)]
    both = np.stack([rows, EXPORTS[export](rows)])
    for joined in np.vstack(both), np.vstack(both.swapaxes(0, 1)):
        assert observations(joined) == 300
        assert observations(np.c_[joined[:, -2::-1], joined[:, -1]]) == 300


def test_a_fixed_number_of_decimals_is_not_taken_for_fewer_digits():
    values = np.random.default_rng(0).lognormal(0, 2, (200, 40)).round(2)
    assert _fewer_digits(values).any(axis=0).mean() < 0.1
