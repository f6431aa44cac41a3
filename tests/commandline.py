"""Running the command line in this process, and a small table to run it on."""

import contextlib
import io
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from tikhon.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


def tikhon(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main([str(argument) for argument in arguments])
    out.seek(0)
    return Outcome(ended.value.code or 0, out.read(), err.getvalue())


def refusal(*arguments):
    """The message of a command that must fail as bad input."""
    outcome = tikhon(*arguments)
    assert outcome.status == 2, outcome
    return outcome.err


def people(rows=60, seed=0):
    """A column of each kind, and a target ``y`` that depends on all of them."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "New York", "Zürich"], rows),
            "age": rng.integers(18, 70, rows),
            "income": rng.lognormal(8, 1, rows).round(2),
            "joined": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 500, rows), "D"),
            "member": rng.random(rows) < 0.5,
            "change": rng.normal(size=rows).round(3),
        }
    )
    signal = frame.age / 10 + frame.income / 3000 + 2 * (frame.city == "Oslo") + frame.change
    signal += frame.member + frame.joined.dt.year - 2023
    return frame.assign(y=(signal + rng.normal(size=rows) - 6).round(2))
