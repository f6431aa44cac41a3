"""The code and commands that each release's manual showed still run.

tests/released holds them as they were printed, so they are never edited. In commands.txt, a blank
line parts the commands that don't depend on each other.
"""

import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from saved_models import table, tikhon
from sklearn.datasets import load_diabetes

import tikhon as tk

FOLDER = Path(__file__).parent / "released"
COMMANDS = [
    pytest.param(block.splitlines(), id=f"{path.parent.name}/{block.splitlines()[0]}")
    for path in sorted(FOLDER.glob("*/commands.txt"))
    for block in path.read_text("utf-8").split("\n\n")
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def named_files(empty_folder):
    rows = table(60)
    x = rows[["x", "gaps", "level"]]
    x.assign(price=rows.y).to_csv("houses.csv", index=False)
    x.head().to_csv("new-houses.csv", index=False)
    visits = x.assign(count=rows["count"], log_days=rows.offset, patient=rows.groups)
    visits.to_csv("visits.csv", index=False)
    Path("sales").mkdir()
    for half, part in x.assign(revenue=rows.y).groupby(rows.index // 30):
        part.to_parquet(f"sales/{half}.parquet", index=False)
    x, y = (part[:60] for part in load_diabetes(return_X_y=True, as_frame=True, scaled=False))
    x.assign(progression=y).to_csv("diabetes.csv", index=False)
    x.head().to_csv("patients.csv", index=False)
    tk.save(tk.LinearRegressor().fit(x, y), "diabetes.tikhon")


@pytest.mark.parametrize(
    "page", sorted(FOLDER.glob("*/*.py")), ids=lambda page: f"{page.parent.name}/{page.stem}"
)
def test_the_code_runs(page):
    runpy.run_path(str(page), run_name="page")
    plt.close("all")


@pytest.mark.parametrize("commands", COMMANDS[1:])
def test_the_commands_run(commands, named_files):
    for command in commands:
        assert tikhon(*command.split()[1:]) or "--out" in command


@pytest.mark.parametrize("commands", COMMANDS[:1])
def test_the_first_commands_run_in_processes_of_their_own(commands, named_files):
    for command in commands:
        assert subprocess.check_output([sys.executable, "-m", *command.split()])
