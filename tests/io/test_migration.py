"""Release 0.1's names. test_saved_models.py opens its files."""

import subprocess
import sys
from inspect import signature
from pathlib import Path

import joblib
import pytest
from numpy.testing import assert_allclose
from saved_models import FOLDER

import tikhon as tk
from tikhon.io import migration, tags

# Every subclass of Plain in release 0.1 that was a dataclass, with its fields.
LINES = Path(__file__).with_name("format_1_classes.txt").read_text("utf-8").splitlines()
CLASSES = {name: fields for name, *fields in map(str.split, LINES)}
BASES = {"contracts.path.Family", "kernels.Kernel", "losses.Loss", "models.terms.Term"}
ONLY_WHILE_FITTING = {
    "auto.kernels.PatchKernel",
    "estimators.trials.Refit",
    "estimators.trials.Trials",
    "studies.assessment._Judged",
}
# The fields that the migration carries from one object to another.
MOVED = {"leaderboard", "importance", "remarks", "by_size", "model"}


def test_every_class_is_covered():
    saved = CLASSES.keys() - BASES - ONLY_WHILE_FITTING
    assert saved == {*migration.TAGS, *migration.FAMILIES, "fitting.Recipe"}


@pytest.mark.parametrize(("name", "tag"), migration.TAGS.items())
def test_every_field_has_a_place_and_none_is_lacking(name, tag):
    renamed = migration.RENAMED.get(tag, {})
    assert renamed.keys() <= set(CLASSES[name])
    given = {renamed.get(field, field) for field in CLASSES[name]} - {None}
    if tag in ("blend", "subset-model", "choice"):
        given -= MOVED
    elif tag == "fitted":
        given |= {"model", "dof"}
    signature(tags._maker(tag)).bind(**dict.fromkeys(given))


@pytest.mark.parametrize(("name", "start"), migration.FAMILIES.items())
def test_every_familys_fields_are_its_estimators_arguments(name, start):
    assert set(CLASSES[name]) <= getattr(tk, f"{start}Regressor")().get_params().keys()


def run(code, *arguments):
    subprocess.run([sys.executable, "-W", "ignore", "-c", code, *arguments], check=True)


def test_an_old_pickle_opens_with_nothing_imported_first():
    path = FOLDER / "format-1" / "tuned_local.joblib"
    run("import joblib, sys; joblib.load(sys.argv[1]).best_estimator_.summary()", path)


def test_models_that_were_used_before_they_were_pickled():
    """Release 0.1 dumped each ``Tuned`` with rows and their intervals, and with full caches."""
    for model, x, interval in joblib.load(Path(__file__).with_name("used_in_0.1.joblib")):
        assert_allclose(model.predict_interval(x), interval, 1e-9)


def test_nothing_else_pays_for_the_migration():
    run(
        "import copy, sys, tikhon as tk; [getattr(tk, name) for name in tk.__all__]; "
        "copy.deepcopy(tk.LinearRegressor(1).fit([[0], [1], [2], [4]], [0, 1, 3, 3])); "
        "assert 'tikhon.io.migration' not in sys.modules"
    )
