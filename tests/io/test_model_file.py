"""The model file, whole, damaged and foreign."""

import copy
import functools
import importlib
import inspect
import io
import json
import os
import pickle
import pkgutil
import re
import tracemalloc
import zipfile
from dataclasses import dataclass, field, is_dataclass

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from commandline import people
from numpy.testing import assert_array_equal
from saved_models import PseudoHuber, hannan_quinn
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import tikhon as tk
from tikhon.cli.predict import Request
from tikhon.families.additive.quantile import SmoothedPinball
from tikhon.io import archive, model_file, tags
from tikhon.io.atomic import replacing
from tikhon.io.codec import Reader, Writer
from tikhon.plain import Plain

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
    with zipfile.ZipFile(path) as zipped:
        members = {name: zipped.read(name) for name in zipped.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as zipped:
        for name, content in members.items():
            zipped.writestr(name, content)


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


def respelled(old, new):
    def change(members):
        assert old.encode() in members["tikhon.json"]
        members["tikhon.json"] = members["tikhon.json"].replace(old.encode(), new.encode())

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_header(format=model_file.FORMAT + 1), "format 3"),
        (respelled('"squared-loss"', '"new-loss"'), "tag 'new-loss'"),
        (respelled('"needs_offset"', '"new":1,"needs_offset"'), "predictor field 'new'"),
        (respelled('["rule"', '["new",1],["rule"'), "LinearRegressor argument 'new'"),
        (with_header(estimator="NewRegressor"), "estimator 'NewRegressor'"),
        (with_header(release="99.1.0", predictor={"new": 1}), r"\(99.1.0\)"),
    ],
)
def test_a_newer_file_asks_for_an_upgrade(change, cause, path):
    rewrite(path, change)
    with pytest.raises(tk.InputError, match=f"newer tikhon.*{cause}.*Upgrade") as caught:
        tk.load(path)
    assert "damaged" not in str(caught.value)


def test_a_newer_release_alone_is_no_reason_to_refuse(model, path):
    rewrite(path, with_header(release="99.0.0", new_section={"class": "new", "fields": {}}))
    assert_array_equal(tk.load(path).predict(X), model.predict(X))
    path.write_bytes(path.read_bytes().replace(b"NUMPY", b"NUMPI"))
    with pytest.raises(tk.InputError, match="damaged"):
        tk.load(path)


@pytest.mark.parametrize(
    "change",
    [
        with_header(predictor={"class": "cli.fit.Method", "fields": {}}),
        with_header(predictor={"class": "inference.predictor.Predictor", "fields": {}}),
        with_header(estimator="Tuned"),
        with_header(estimator="load"),
    ],
)
def test_a_file_can_name_only_tags_and_estimators(change, path):
    rewrite(path, change)
    with pytest.raises(tk.InputError, match="does not know the"):
        tk.load(path)


def test_every_class_that_a_model_can_hold_has_one_tag():
    found = set()
    for module in pkgutil.walk_packages(tk.__path__, "tikhon."):
        # Estimators and studies wrap foreign objects, which are never saved.
        if module.name.split(".")[1] not in ("__main__", "estimators", "studies"):
            members = inspect.getmembers(importlib.import_module(module.name), is_dataclass)
            found |= {kind for _, kind in members if inspect.isclass(kind)}
    saved = {kind for kind in found if issubclass(kind, Plain) and not inspect.isabstract(kind)}
    # The second is bound to its rows, and lives only through a fit.
    saved -= {tk.kernels.Kernel, SmoothedPinball}
    assert [kind for kind in saved if not tags.tag_of(kind)] == []
    assert sorted(map(tags.tag_of, saved)) == sorted(tags.HOMES)
    assert not tags.HOMES.keys() & tags.RETIRED.keys()


def test_a_retired_tag_makes_its_successor(model, path, monkeypatch):
    rewrite(path, respelled('"squared-loss","fields":{', '"old-loss","fields":{"gone":1'))
    monkeypatch.setitem(tags.RETIRED, "old-loss", lambda gone: tk.losses.Squared())
    assert_array_equal(tk.load(path).predict(X), model.predict(X))


def test_predicting_decodes_neither_arguments_nor_diagnostics(path):
    rewrite(path, with_header(arguments={"part": "Mine"}, choice={"class": "new", "fields": {}}))
    assert Request.load(path).fitted.rows == len(X)


def test_a_pickle_names_no_class_that_may_move(model):
    named = set(re.findall(rb"tikhon\.[a-z_.]+", pickle.dumps(model, protocol=2)))
    assert named == {b"tikhon.estimators.linear", b"tikhon.plain"}


@pytest.mark.parametrize("again", [copy.deepcopy, lambda m: pickle.loads(cloudpickle.dumps(m))])
def test_copies_keep_lambdas_and_the_arguments_of_the_fit(again):
    x = X[["age"]]
    model = tk.LinearRegressor(0.1, basis=lambda x: x**2, loss=PseudoHuber(2)).fit(x, PEOPLE.y)
    copied = again(model.set_params(alpha=5))
    assert_array_equal(copied.predict(x), model.predict(x))
    assert (copied.alpha, copied.recipe_.family.alpha, model.recipe_.family.alpha) == (5, 0.1, 0.1)


def test_an_argument_that_is_newer_than_a_pickle_takes_its_default(model):
    state = model.__getstate__()
    del state["standardize"], state["recipe_"]["standardize"]
    (older := object.__new__(type(model))).__setstate__(state)
    assert older.get_params() == model.get_params()


def repeated_array(members):
    members["big.npy"] = npy(np.zeros(10_000))
    with_header(predictor={"objects": {"list": [{"array": "big"}] * 5000}})(members)


def vast_layout(members):
    members["tikhon.json"] = members["tikhon.json"].replace(b'"width":6', b'"width":6000000000')


@pytest.mark.parametrize(
    "change",
    [
        with_header(predictor=None),
        with_header(predictor={"list": [1]}),
        with_header(format="1"),
        with_header(format=1),
        with_header(choice=None),
        lambda members: members.update({"tikhon.json": "[]"}),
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
        patch.setattr(archive, "MAX_HEADER_BYTES", 100)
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
    with replacing(pipe) as written:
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


class Rational(tk.kernels.Kernel):
    """Not a dataclass, though its base is."""

    def __init__(self, decay=1):
        self.decay = decay

    def profile(self, distance):
        return (1 + distance**2) ** -self.decay


def test_a_users_parts_are_named_and_supplied():
    node = Writer().encode([Scaled(4), Doubled(3), Rational(2), npy])
    with pytest.raises(tk.InputError, match=r"parts=\[Scaled\]"):
        Reader(None, None, []).decode(node)
    reader = Reader(None, None, [Scaled, Doubled, Rational, npy])
    scaled, doubled, kernel, function = reader.decode(node)
    assert (scaled(8), doubled.twice, kernel.decay, function) == (2, 6, 2, npy)


def test_a_users_loss_is_a_part(path):
    model = tk.LinearRegressor([0.1, 1], loss=PseudoHuber(0.5)).fit(X, PEOPLE.y)
    tk.save(model, path)
    with pytest.raises(tk.InputError, match=r"parts=\[PseudoHuber\]"):
        tk.load(path)
    loaded = tk.load(path, parts=[PseudoHuber])
    assert loaded.loss == PseudoHuber(0.5)
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))


def test_a_criterion_function_is_needed_only_to_refit(path):
    tk.save(tk.LinearRegressor(risk=hannan_quinn).fit(X, PEOPLE.y), path)
    with pytest.raises(tk.InputError, match=r"did not keep risk.*parts=\[hannan_quinn\]"):
        tk.load(path).fit(X, PEOPLE.y)
    assert tk.load(path, parts=[hannan_quinn]).risk is hannan_quinn


@pytest.mark.parametrize(
    "part", [functools.partial(npy, shape=()), [lambda: 1, lambda: 2], iter([1])]
)
def test_what_could_not_be_loaded_is_not_saved(part, model, path):
    earlier = path.read_bytes()
    with pytest.raises(tk.InputError, match="The model"):
        model_file.write(path, model.recipe_, model.fitted_, part)
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


def test_a_changed_header_of_a_long_array_is_noticed(tmp_path):
    x = np.random.default_rng(0).normal(size=(700, 3))
    tk.save(tk.KernelRegressor(0.1, width=1).fit(x, x.prod(axis=1)), path := tmp_path / "model")
    path.write_bytes(path.read_bytes().replace(b"(700,)", b"(100,)", 1))
    with pytest.raises(tk.InputError, match="damaged"):
        tk.load(path)
