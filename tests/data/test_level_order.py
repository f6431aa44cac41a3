"""A category remembers the order that its type gave its levels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tikhon.data.findings import learn_encoding
from tikhon.data.table import as_table

CELLS, ORDER = ["mid", "high", "high", None, "low", "high"], ["low", "unused", "mid", "high"]


def category_of(frame):
    return learn_encoding(as_table(frame), np.ones(len(frame)))[0].layout.categories[0]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"dose": pd.Categorical(CELLS, ORDER)}),
        pl.DataFrame({"dose": pl.Series(CELLS, dtype=pl.Enum(ORDER))}),
    ],
)
def test_a_declared_order_is_kept(frame):
    category = category_of(frame)
    assert [category.levels[k] for k in category.in_order] == ["low", "mid", "high", "(missing)"]
    assert category.levels[category.references[0]] == "low"


def test_plain_text_is_sorted_with_numbers_by_value_and_its_commonest_is_the_reference():
    category = category_of(pl.DataFrame({"size": ["10", "x", "9", "x"]}).cast(pl.Categorical))
    assert [category.levels[k] for k in category.in_order] == ["9", "10", "x"]
    assert category.levels[category.references[0]] == "x"
