"""The model file, whole, damaged and foreign."""

import functools
import io
import json
import os
import pickle
import tracemalloc
import zipfile
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from commandline import people
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import tikhon as tk
from tikhon.io import model_file

PEOPLE = people()
X = PEOPLE.drop(columns="y")


@pytest.fixture
def model():
    return tk.LinearRegressor([0.1, 1]).fit(X, PEOPLE.y)


@pytest.fixture
def path(tmp_path, model):
    tk.save(model, tmp_path / "model.tikhon")
    return tmp_path / "model.tikhon"


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Let ``change`` edit the archive's members, by name."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def with_header(**sections):
    def change(members):
        members["tikhon.json"] = json.dumps(json.loads(members["tikhon.json"]) | sections)

    return change


def npy(array=None, **header):
    file = io.BytesIO()
    if array is None:
        np.lib.format.write_array_header_1_0(file, {"fortran_order": False} | header)
    else:
        np.save(file, array)
    return file.getvalue()


def test_a_loaded_model_is_the_saved_one(model, path, tmp_path):
    loaded = tk.load(path)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert str(loaded.summary()) == str(model.summary())
    tk.save(loaded, tmp_path / "again.tikhon")
    assert (tmp_path / "again.tikhon").read_bytes() == path.read_bytes()


def test_arguments_from_other_libraries(path):
    model = tk.LinearRegressor(pd.Series([0.1, 1]), keep={"age"}, risk=KFold(3)).fit(X, PEOPLE.y)
    tk.save(model, path)
    assert_array_equal(tk.load(path).predict(X), model.predict(X))
    with pytest.raises(tk.InputError, match="did not keep risk, a KFold"):
        tk.load(path).fit(X, PEOPLE.y)
    with pytest.raises(tk.InputError, match="joblib"):
        tk.save(Ridge(), path)


def test_a_cut_off_file_is_refused(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), 211):
        path.write_bytes(whole[:size])
        with pytest.raises(tk.InputError, match="damaged"):
            tk.load(path)


def test_a_changed_byte_is_refused_or_harmless(model, path):
    whole, refused = path.read_bytes(), 0
    for place in range(0, len(whole), 97):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert_array_equal(tk.load(path).coef_, model.coef_)
        except tk.InputError:
            refused += 1
    assert refused > len(whole) / 97 / 2


def test_foreign_files_are_refused(model, path):
    for content in (pickle.dumps(model), PEOPLE.to_parquet(), b"x,y\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(tk.InputError, match="not a tikhon model file"):
            tk.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    rewrite(path, with_header(format=model_file.FORMAT + 1))
    with pytest.raises(tk.InputError, match="newer tikhon"):
        tk.load(path)


def repeated_array(members):
    members["big.npy"] = npy(np.zeros(10_000))
    with_header(fitted={"objects": {"list": [{"array": "big"}] * 5000}})(members)


def vast_layout(members):
    members["tikhon.json"] = members["tikhon.json"].replace(b'"width":6', b'"width":6000000000')


@pytest.mark.parametrize(
    "change",
    [
        with_header(fitted=None),
        with_header(fitted={"list": [1]}),
        with_header(format="1"),
        with_header(fitted={"class": "cli.fit.Method", "fields": {}}),
        with_header(fitted={"class": "model_file.Path", "fields": {}}),
        lambda members: members.update({"tikhon.json": "[" * 100_000}),
        lambda members: members.pop("0.npy"),
        lambda members: members.update({"0.npy": npy(np.array([{}]))}),
        lambda members: members.update({"0.npy": npy(descr="<f8", shape=(10**9,))}),
        lambda members: members.update({"0.npy": npy(descr="V0", shape=(10**12,))}),
        repeated_array,
        vast_layout,
    ],
)
def test_an_edited_file_is_refused_in_little_memory(change, path):
    rewrite(path, change)
    tracemalloc.start()
    with pytest.raises(tk.InputError, match="not a tikhon model file"):
        tk.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


def test_nothing_is_unpacked_or_parsed_beyond_the_limits(path, model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "MAX_HEADER_BYTES", 100)
        with pytest.raises(tk.InputError, match="too large"):
            tk.load(path)
        with pytest.raises(tk.InputError, match="the limit is"):
            tk.save(model, path)
    rewrite(path, lambda members: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(tk.InputError, match="compressed"):
        tk.load(path)


def test_places_that_can_and_cannot_be_written(model, path, tmp_path):
    with pytest.raises(tk.InputError, match="no folder"):
        tk.save(model, tmp_path / "absent" / "model.tikhon")
    with pytest.raises(tk.InputError, match="is a folder"):
        tk.save(model, tmp_path)
    (link := tmp_path / "latest").symlink_to(path)
    path.chmod(0o600)
    tk.save(model, link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := tmp_path / "pipe")
    with model_file.replacing(pipe) as written:
        assert written == [pipe]


class Scaled:
    def __init__(self, width):
        self._inverse = 1 / width

    def __call__(self, x):
        return x * self._inverse


@dataclass
class Doubled:
    width: float
    twice: float = field(init=False)

    def __post_init__(self):
        self.twice = 2 * self.width


def test_a_users_parts_are_named_and_supplied(path):
    model_file.write(path, {"parts": [Scaled(4), Doubled(3), npy]})
    with pytest.raises(tk.InputError, match=r"parts=\[Scaled\]"):
        model_file.read(path, {"parts": list})
    [[scaled, doubled, function]] = model_file.read(path, {"parts": list}, [Scaled, Doubled, npy])
    assert (scaled(8), doubled.twice, function) == (2, 6, npy)


@pytest.mark.parametrize(
    "part", [functools.partial(npy, shape=()), [lambda: 1, lambda: 2], iter([1])]
)
def test_what_could_not_be_loaded_is_not_saved(part, path):
    earlier = path.read_bytes()
    with pytest.raises(tk.InputError, match="The model"):
        model_file.write(path, {"part": part})
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]
