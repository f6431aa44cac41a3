"""A job too large for the machine, a container or ``ulimit`` is refused in words."""

import sys

import numpy as np
import psutil
import pytest

import tikhon as tk
from tikhon import memory
from tikhon.fitting import Recipe

MB = 2**20
LAYOUTS = {
    "v2": ("0::/pod/job", "", "memory.max", "memory.current", "", "max"),
    "v1": ("5:cpu:/\n4:memory:/pod/job", "memory", *memory._FILES["memory"], str(2**63 - 4096)),
}


def many_classes(rows):
    return np.random.default_rng(0).normal(size=(rows, 3)), np.arange(rows) % 2500


@pytest.mark.parametrize("limited", ["", "pod", "pod/job"])
@pytest.mark.parametrize("version", LAYOUTS)
def test_a_containers_limit_counts_and_its_cached_files_do_not(
    version, limited, tmp_path, monkeypatch
):
    memberships, controller, limit, use, prefix, unlimited = LAYOUTS[version]
    (tmp_path / "cgroup").write_text(memberships)
    for name in "", "pod", "pod/job":
        (folder := tmp_path / controller / name).mkdir(exist_ok=True)
        (folder / limit).write_text(f"{50 * MB if name == limited else unlimited}\n")
        (folder / use).write_text(f"{40 * MB}\n")
        (folder / "memory.stat").write_text(f"anon 1\n{prefix}inactive_file {5 * MB}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_bytes() == 15 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit.")
def test_ulimit_counts():
    process, (x, y) = psutil.Process(), many_classes(5000)
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 800 * MB, before[1]))
    try:
        assert 0 < memory.free_bytes() < 900 * MB
        with pytest.raises(tk.InputError, match="GB of memory"):
            tk.LinearClassifier().fit(x, y)
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


@pytest.mark.parametrize("kind", [name for name in tk.__all__ if name.endswith("Classifier")])
def test_thousands_of_classes_are_refused_where_they_do_not_fit(kind, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 1000 * MB)
    with pytest.raises(tk.InputError, match=r"2,500 classes needs about .* Merge"):
        getattr(tk, kind)().fit(*many_classes(5000))


def test_folds_that_are_solved_together_count():
    links = np.broadcast_to(0.0, (11, 10**7, 2500))
    for measure in ("deviance", "joint_derivatives"):
        with pytest.raises(tk.InputError, match="2,500 classes"):
            getattr(tk.losses.Logistic().for_classes(2500), measure)(np.zeros(1), links)


def test_a_need_that_was_not_foreseen_is_refused_too(monkeypatch):
    monkeypatch.setattr(Recipe, "prepare", lambda *_: np.empty(2**58))
    with pytest.raises(tk.InputError, match=r"not enough memory \(Unable to allocate"):
        tk.LinearRegressor().fit(np.eye(3), np.arange(3))
