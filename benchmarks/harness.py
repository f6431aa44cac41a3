"""Timing tikhon beside its peers, in one run."""

import json
import os
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class Timed:
    """A run's time, and its answer as one number for which less is better."""

    seconds: float
    answer: float


@dataclass
class Race:
    """One job for tikhon and for each peer.

    ``ours`` does the job and returns its answer. Each peer times itself: see ``clock`` and
    ``in_r``. Our answer may be worse than the fastest peer's by the share ``tolerance``.
    """

    ours: Callable[[], float]
    peers: dict[str, Callable[[], Timed]] = field(default_factory=dict)
    measure: str = "risk"
    tolerance: float = 0.002


@dataclass
class Workload:
    title: str
    goal: float | None
    build: Callable[[], Race]


WORKLOADS: dict[str, Workload] = {}


def workload(name, title, goal=None):
    """Register a function that makes the data and returns a ``Race``."""

    def register(build):
        WORKLOADS[name] = Workload(title, goal, build)
        return build

    return register


def clock(job, budget=1.5):
    """The best time of as many runs as fit the budget in seconds, and at least one."""
    times = []
    while sum(times) < budget and len(times) < 50:
        start = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - start)
    return Timed(min(times), float(answer))


def peak_megabytes(job):
    """The most memory that the job's arrays held at once, beyond its input."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def in_r(job, setup="", answer="result", blas_threads=None, **arrays):
    """Time the R expression ``job`` as ``clock`` does. The arrays are variables in R.

    ``setup`` runs before the clock starts, and ``answer`` after it stops, with ``result`` bound.
    """
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for name, array in arrays.items():
            array = np.asarray(array, dtype=np.float64)
            array.ravel(order="F").tofile(Path(folder, name))
            lines.append(f'{name} <- readBin("{name}", "double", {array.size})')
            if array.ndim == 2:
                lines.append(f"dim({name}) <- c{array.shape}")
        lines += [
            f"suppressMessages({{{setup}}})",
            "times <- c()",
            "while (sum(times) < 1.5 && length(times) < 50) {",
            f"  start <- Sys.time(); result <- {{{job}}}",
            '  times <- c(times, as.numeric(Sys.time() - start, units = "secs")) }',
            f'cat(sprintf("\\n[%.9g, %.12g]", min(times), {{{answer}}}))',
        ]
        Path(folder, "job.R").write_text("\n".join(lines))
        limits = {"OPENBLAS_NUM_THREADS": str(blas_threads)} if blas_threads else {}
        done = subprocess.run(
            ["Rscript", "job.R"],
            cwd=folder,
            env=os.environ | limits,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Timed(*json.loads(done.stdout.splitlines()[-1]))
