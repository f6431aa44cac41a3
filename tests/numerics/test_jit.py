import os
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location

import numba
import pytest

from tikhon.numerics import jit

WITHOUT_PRIVATE_OPTIONS = """
from numba.core.cpu import CPUTargetOptions

for name in ("_nrt", "no_cpython_wrapper", "forceinline"):
    delattr(next(base for base in CPUTargetOptions.__mro__ if name in vars(base)), name)

from tikhon.numerics import jit

assert not (jit._UNCOUNTED or jit._UNWRAPPED or jit._INLINED)
for decorator in (jit.lean, jit.inline, jit.inner, jit.allocating_inner):
    double = decorator(lambda x: 2 * x)
    assert jit.jit(lambda x: double(x) + 1)(3) == 7
"""


def test_this_numba_takes_the_private_options():
    """If it doesn't, fits are right but slower: look for what has replaced the option."""
    assert jit._UNCOUNTED and jit._UNWRAPPED and jit._INLINED


def test_code_compiles_under_a_numba_that_has_lost_them(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_OPTIONS], env=environment, check=True)


def test_an_edit_two_files_away_renews_the_cache(tmp_path):
    files = {
        "inner": "@jit\ndef first():\n    return 1",
        "middle": "from tikhon.inner import first\n@jit\ndef second():\n    return first()",
        "outer": "from tikhon import middle\n@jit\ndef third():\n    return middle.second()",
    }
    script = (
        f"import tikhon; tikhon.__path__.append({str(tmp_path)!r})\n"
        "from tikhon.outer import third\n"
        "print(third(), len(third.stats.cache_hits))"
    )

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(f"from tikhon.numerics.jit import jit\n{text}\n")

    def answer_and_cache_hits():
        return subprocess.check_output([sys.executable, "-B", "-c", script], text=True).split()

    for name, text in files.items():
        write(name, text)
    assert answer_and_cache_hits() == ["1", "0"]
    assert answer_and_cache_hits() == ["1", "1"]
    write("inner", files["inner"].replace("1", "2"))
    assert answer_and_cache_hits() == ["2", "0"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Compiles or loads a function and a callback afresh, and tells if both came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (source := tmp_path / "loops.py").write_text(
        "def double(x):\n    return 2 * x\ndef triple(x):\n    return 3 * x\n"
    )

    def were_cached():
        spec = spec_from_file_location("loops", source)
        monkeypatch.setitem(sys.modules, "loops", module := module_from_spec(spec))
        spec.loader.exec_module(module)
        double = jit.jit(module.double)
        triple = jit.callback(module.triple, numba.float64(numba.float64))
        assert (double(2), triple.ctypes(2)) == (4, 6)
        return bool(double.stats.cache_hits and triple.cache_hits)

    return were_cached


@pytest.mark.parametrize(("files", "kept"), [("*.nbi", 0), ("*.nbi", 40), ("*.nbc", 40)])
def test_a_damaged_cache_is_made_again(files, kept, load, tmp_path):
    assert not load()
    for path in tmp_path.rglob(files):
        path.write_bytes(path.read_bytes()[:kept])
    assert not load()
    assert load()


@pytest.mark.parametrize("step", ["tempfile.TemporaryFile", "os.replace"], ids=["locked", "full"])
def test_a_cache_that_cannot_be_written_is_done_without(step, load, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("The disk refuses.")

    with monkeypatch.context() as patch:
        patch.setattr(step, refuse)
        assert not load()
    assert not load()
