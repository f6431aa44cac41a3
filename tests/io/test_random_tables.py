"""A random table, written in random conventions, is read as it was or refused for a named cause."""

import csv
import gzip
import io
import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tikhon.data.findings import learn_encoding
from tikhon.data.table import as_table
from tikhon.errors import InputError
from tikhon.io.tables import ReadOptions, delimited, open_source

LEVELS = ["Oslo", "New York", "Zürich", "Total", "a, b", "x;y", 'the "big" one', "4+", "two\nlines"]
COLUMNS = {
    "amount": lambda rng, n: rng.lognormal(7, 2, n).round(2),
    "change": lambda rng, n: rng.normal(size=n).round(3),
    "count": lambda rng, n: rng.integers(0, 5000, n),
    "flag": lambda rng, n: rng.random(n) < 0.5,
    "day": lambda rng, n: (
        pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(0, 999, n), "D")
    ),
    "place": lambda rng, n: np.resize(rng.choice(LEVELS, 4, replace=False), n),
}
CONVENTIONS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), (" ", ",")]),
        "brackets": st.booleans(),
        "dates": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y"]),
        "missing": st.sampled_from(["", "NA", "#N/A", "null"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "line end": st.sampled_from(["\n", "\r\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig"]),
        "gzip": st.booleans(),
        "block": st.sampled_from([500, 2**23]),
        "margins": st.sets(
            st.sampled_from(["title", "units", "empty", "names again", "total", "sums", "note"])
        ),
    }
)


def spelled(value, style):
    if pd.isna(value):
        return style["missing"]
    if isinstance(value, pd.Timestamp):
        return value.strftime(style["dates"])
    if isinstance(value, str | bool | np.bool_):
        return str(value)
    number = int(value) if value == int(value) else value
    text = f"{number:,}".translate(dict(zip(b",.", style["marks"], strict=True)))
    return f"({text[1:]})" if style["brackets"] and value < 0 else text


def written(frame, style):
    margins, blank = style["margins"], [""] * frame.shape[1]
    rows = [[spelled(cell, style) for cell in row] for row in frame.astype(object).to_numpy()]
    sums = frame.select_dtypes("number").sum().round(2)
    sums = [spelled(sums[name], style) if name in sums else "" for name in frame]
    rows[5:5] = [blank] * ("empty" in margins) + [list(frame)] * ("names again" in margins)
    if "total" in margins or "sums" in margins:
        rows.append(["Grand total" if "total" in margins else sums[0], *sums[1:]])
    rows = [
        *[["Results for 2020"], []] * ("title" in margins),
        list(frame),
        *[[f"[unit {j}]" for j in range(len(blank))]] * ("units" in margins),
        *rows,
        *[[], ["Source: the office"]] * ("note" in margins),
    ]
    text = io.StringIO()
    options = {"delimiter": style["separator"], "lineterminator": style["line end"]}
    csv.writer(text, quoting=style["quoting"], **options).writerows(rows)
    data = text.getvalue().encode(style["encoding"])
    return gzip.compress(data) if style["gzip"] else data


def read(data, block=2**23, **options):
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "HEAD_CHARACTERS", min(block, delimited.HEAD_CHARACTERS))
        patch.setattr(delimited, "BLOCK_CHARACTERS", block)
        Path(folder, "table").write_bytes(data)
        with open_source(str(Path(folder, "table")), ReadOptions(**options)) as source:
            return source.read(source.settle(range(len(source.names))))


@seed(15)
@settings(max_examples=80, deadline=None)
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=5),
    st.sampled_from([12, 40, 300]),
    st.integers(0, 1000),
    CONVENTIONS,
)
def test_any_table_gives_the_clean_matrix_or_a_named_doubt(kinds, rows, number, style):
    rng = np.random.default_rng(number)
    frame = pd.DataFrame({f"{kind}{j}": COLUMNS[kind](rng, rows) for j, kind in enumerate(kinds)})
    frame = frame.mask(rng.random(frame.shape) < rng.choice([0, 0.1]))
    frame["y"] = rng.normal(50, 10, rows).round(2)
    data = written(frame, style)
    try:
        table = read(data, style["block"])
    except InputError as error:
        assert re.search(r"line \d+.*--(decimal|dates|margins)", str(error))
        order = "month-first" if style["dates"].startswith("%m") else "day-first"
        table = read(data, style["block"], decimal=style["marks"][1], dates=order, margins="drop")
    (found, x), (expected, clean) = (
        learn_encoding(one, np.ones(len(one))) for one in (table, as_table(frame))
    )
    assert found.layout.expanded_names == expected.layout.expanded_names
    assert_allclose(x, clean)


@seed(15)
@settings(max_examples=150, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [*',,,;\t\n\n\n"  .-1209:/(%\0é', "Total", "NA", "1.234", "\r", "x", "1e999"]
        )
    ).map("".join),
    st.sampled_from([None, 0, 2]),
    st.sampled_from([None, {"x": ()}]),
)
def test_any_text_is_read_or_refused(text, header, model):
    with suppress(InputError):
        assert len(read(text.encode(), header=header, model=model))
