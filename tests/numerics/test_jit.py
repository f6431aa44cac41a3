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
