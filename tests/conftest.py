import os

from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers share the cores, so BLAS threads that spin while idle would starve the others.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "8")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
