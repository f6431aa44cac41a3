import os
import subprocess
import sys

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
