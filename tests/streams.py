"""Tables and comparisons for the tests of streamed fits."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import tikhon as tk
from tikhon.data.table import as_table
from tikhon.fitting import Dataset
from tikhon.streaming.fit import summed
from tikhon.streaming.stream import LocalStream, class_codes

FOLDS = tk.risk.HashedFolds(5)


def numbers(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, 5)) * [1, 2, 30, 1, 1] + [0, 5, 2000, 0, 0]
    x[:, 4] += 2 * x[:, 0]
    y = np.sin(3 * x[:, 0]) + x[:, 1] + x[:, 2] / 40 + rng.normal(size=rows)
    return pd.DataFrame(x, columns=list("abcde")), y


def mixed(rows=1500, seed=0):
    """A level and the gaps come only late, and two columns are of no use."""
    x, y = numbers(rows, seed)
    rng = np.random.default_rng(seed + 1)
    x["city"] = rng.choice(["Oslo", "Rome", "Lima", None], rows)
    x.loc[rows - 30 :, "city"] = "Bern"
    x.loc[rows - 200 :: 3, "b"] = np.nan
    x["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D")
    x["id"], x["name"] = np.arange(rows), [f"n{k}" for k in range(rows)]
    return x, y + 2 * (x.city == "Oslo").to_numpy(float)


def in_chunks(estimator, x, y, size=400, **columns):
    """The table's sums, and a list that has an entry for each pass over it."""
    passes, recipe = [], estimator.recipe()
    classes = np.unique(y) if recipe.classify else None
    y = y if classes is None else class_codes(classes, y)

    def read():
        passes.append(None)
        for start in range(0, len(y), size):
            rows = slice(start, start + size)
            some = {name: values[rows] for name, values in columns.items()}
            yield Dataset(as_table(x[rows]), y[rows], **some)

    return summed(recipe, LocalStream(read, classes, "counts" in columns)), passes


def assert_same_fit(fitted, expected, x, curve=True, bands=True):
    """Two fits agree to 1e-8, in all that a user sees of the model and of its choice."""
    table, mine, other = as_table(x), fitted.choice, expected.choice
    assert (fitted.rows, mine.method) == (expected.rows, other.method)
    assert fitted.encoder.kinds == expected.encoder.kinds
    assert fitted.encoder.missing == expected.encoder.missing
    assert_allclose(list(mine.knob.values()), list(other.knob.values()), rtol=1e-8)
    assert_allclose(fitted.link(table), expected.link(table), rtol=1e-8, atol=1e-8)
    # An elastic net's count rests on a second difference of its penalty, which keeps six digits.
    assert_allclose(mine.dof, other.dof, rtol=1e-6)
    if curve:
        for name in ("risk", "se", "train", "folds"):
            assert_allclose(getattr(mine.curve, name), getattr(other.curve, name), rtol=1e-8)
    variance = expected.model.variance(expected.encoder.encode(table))
    if bands and variance is not None:
        assert_allclose(fitted.model.variance(fitted.encoder.encode(table)), variance, rtol=1e-7)
