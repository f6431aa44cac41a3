"""Files from every released format open, and give what they gave then."""

import json

import joblib
import numpy as np
import pytest
import saved_models
from numpy.testing import assert_allclose
from saved_models import CASES, FOLDER, load, results
from sklearn.base import BaseEstimator, clone

import tikhon as tk

FILES = sorted([*FOLDER.glob("*/*.tikhon"), *FOLDER.glob("*/*.joblib")])
# What was recorded wrongly: here, the exponentials of centred weights as odds ratios.
CORRECTED = {("costs", "model.summary")}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


def assert_as_recorded(found, path, command=False):
    """A later release may give more than the record holds, but not less."""
    record = json.loads(path.with_suffix(".json").read_text("utf-8"))
    record = {name: record[name] for name in record if name.startswith("command.") == command}
    assert record
    assert [name for name in record if name not in found] == []
    for name, expected in record.items():
        if (numbers := np.asarray(expected)).dtype.kind == "f":
            size = np.abs(numbers[np.isfinite(numbers)])
            # A sum that cancels to nearly zero is only as exact as its neighbours.
            floor = 1e-9 * np.median(size) if size.size else 0
            assert_allclose(found[name], numbers, 1e-9, floor, err_msg=name, strict=True)
        elif (path.stem, name) not in CORRECTED:
            assert found[name] == expected, name


@each(FILES)
def test_a_released_file_gives_what_it_gave(path):
    model = load(path)
    assert_as_recorded(results(model, CASES[path.stem]), path)
    assert len(model.summary().to_frame())


@each(FILES)
def test_it_can_be_saved_again(path, tmp_path):
    save = joblib.dump if path.suffix == ".joblib" else tk.save
    save(load(path), tmp_path / path.name)
    assert_as_recorded(results(load(tmp_path / path.name), CASES[path.stem]), path)


# A case's earliest file has the furthest to come.
@each(sorted({path.stem: path for path in sorted(FILES, reverse=True)}.values()))
def test_it_can_be_cloned_and_refitted(path):
    model, case = clone(load(path)), CASES[path.stem]
    if path.stem == "splitter" or path.match("format-1/own_criterion.tikhon"):
        with pytest.raises(tk.InputError, match="did not keep risk"):
            case.fit(model)
        model.set_params(risk=case.model.risk)
    assert len(results(case.fit(model), case)["predict"]) == len(saved_models.probe())


@each([path for path in FILES if isinstance(CASES[path.stem].model, str)])
def test_the_command_line_reads_its_files(path):
    assert_as_recorded(saved_models.command_results(path, CASES[path.stem]), path, command=True)


@each(sorted(FOLDER.glob("*/*.txt")))
def test_the_earliest_records_hold(path):
    model, x = load(path.with_suffix(".tikhon")), CASES[path.stem].x(saved_models.table(10))
    if hasattr(model, "classes_"):
        found = model.decision_function(x)
    else:
        found = np.column_stack([model.predict(x), *model.predict_interval(x), model.outside(x)])
    assert_allclose(found, np.loadtxt(path), 1e-7, 1e-9)


def test_every_kind_of_model_has_a_case():
    public = [getattr(tk, name) for name in tk.__all__]
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, BaseEstimator)}
    assert kinds - {type(case.model) for case in CASES.values()} == set()


def test_every_case_has_a_file_of_the_current_format():
    assert [path.name for path in saved_models.files() if not path.exists()] == []
