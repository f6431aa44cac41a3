import gc
import os
from contextlib import contextmanager

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
# An idle Dask cluster would otherwise wake a hundred times a second in each process.
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "500ms")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


class TwoCores:
    """Stands in for BLAS's pools, so that tikhon's own threads run as they do on two cores."""

    def __init__(self):
        self.num_threads, self.lib_controllers = 2, [self]

    @contextmanager
    def limit(self, limits):
        before, self.num_threads = self.num_threads, limits
        try:
            yield
        finally:
            self.num_threads = before


if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers share the cores. A BLAS thread spins while its partner waits for one, which makes
    # small factorizations several times as costly.
    for library in "OMP", "OPENBLAS", "MKL":
        os.environ[f"{library}_NUM_THREADS"] = "1"
    from tikhon.numerics import threads

    threads._blas = lambda scipy_loaded, pools=TwoCores(): pools  # noqa: B008


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and test items live to the end, so the garbage collector need not visit them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(*gc.get_threshold()[:2], 200)
        gc.enable()


@pytest.fixture
def even_noise(monkeypatch):
    """For a formula that takes one dispersion for all rows. A small table can look uneven."""
    monkeypatch.setattr("tikhon.inference.calibration.learn_uneven_noise", lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def compile_once(tmp_path_factory):
    """A worker waits for a function that another is compiling, and then finds it in the cache."""
    if "PYTEST_XDIST_WORKER" not in os.environ or os.name != "posix":
        return
    import fcntl

    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.dispatcher import Dispatcher

    folder, alone = tmp_path_factory.getbasetemp().parent, Dispatcher.compile

    def in_turn(self, signature):
        name = f"{self.py_func.__module__}.{self.py_func.__name__}"
        if not name.startswith("tikhon."):
            return alone(self, signature)
        # Numba's own lock comes first, or two threads could each hold what the other needs.
        with global_compiler_lock, open(folder / f"{name}.lock", "w") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            return alone(self, signature)

    Dispatcher.compile = in_turn
