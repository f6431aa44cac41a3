import os
import subprocess
import sys
import threading

import pytest

from tikhon.numerics.threads import cores, map_threads

WITH_REAL_POOLS = """
import numpy
from threadpoolctl import threadpool_limits
from tikhon.numerics.threads import cores, map_threads

with threadpool_limits(2):
    before = cores()
    assert map_threads(lambda _: cores(), range(2)) == [1, 1]
    assert cores() == before
"""


def test_blas_is_held_to_one_thread_and_let_go():
    """In a process of its own, since parallel test workers have a stand-in for BLAS's pools."""
    environment = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    subprocess.run([sys.executable, "-c", WITH_REAL_POOLS], env=environment, check=True)


def test_pieces_run_side_by_side():
    if cores() == 1:
        pytest.skip("There is one core to use.")
    assert sorted(map_threads(threading.Barrier(2).wait, [60, 60])) == [0, 1]
