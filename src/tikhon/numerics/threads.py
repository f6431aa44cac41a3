"""Running independent pieces of work on all cores.

NumPy and SciPy each bring a BLAS with its own thread pool, and the pools fight each other. So
parallel work holds BLAS to one thread and runs whole pieces on threads of its own.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")

# Below this many operations in all, starting threads costs more than it saves.
_WORTH_THREADS = 2e7
_WORTH_SPINNING = 4e9
# Each result that is made ahead is held in memory.
_MOST_AHEAD = 4
_lock = threading.Lock()


@cache
def _blas(scipy_loaded: bool) -> Any:
    """Finding the libraries takes milliseconds, so it is redone only once SciPy's has come."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def cores() -> int:
    """The threads to use: BLAS's number, which follows ``OMP_NUM_THREADS`` and joblib's limits."""
    pools = _blas("scipy.linalg" in sys.modules).lib_controllers
    return int(min(pool.num_threads for pool in pools)) if pools else os.cpu_count() or 1


@contextmanager
def single_threaded() -> Iterator[int]:
    """Hold BLAS to one thread, and give the number of cores that this frees (1 if nested)."""
    # The limit is process-wide: only the outermost holder may set and restore it.
    if not _lock.acquire(blocking=False):
        yield 1
        return
    try:
        freed = cores()
        with _blas("scipy.linalg" in sys.modules).limit(limits=1):
            yield freed
    finally:
        _lock.release()


def blas_for(work: float) -> AbstractContextManager[Any]:
    """Hold BLAS to one thread for a short job that comes before ``map_threads``.

    After a threaded call, BLAS's idle workers spin for a tenth of a second and take a core each.
    """
    return single_threaded() if 5e4 < work < _WORTH_SPINNING else nullcontext()


def map_threads(
    function: Callable[[T], R], items: Iterable[T], work: float = float("inf")
) -> list[R]:
    """``[function(item) for item in items]`` on all cores; ``work`` is a rough operation count."""
    items = list(items)
    if len(items) < 2 or work < _WORTH_THREADS:
        return [function(item) for item in items]
    with single_threaded() as freed:
        if freed == 1:
            return [function(item) for item in items]
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(min(freed, len(items)))
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(cancel_futures=True)


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """``map(function, items)``, with the next few results made on other threads meanwhile."""
    from concurrent.futures import Future, ThreadPoolExecutor

    coming: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads := min(threads, _MOST_AHEAD)) as pool:
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


class cached_alone(Generic[R]):
    """``cached_property``, which before Python 3.12 lets one thread at a time into any instance."""

    def __init__(self, function: Callable[[Any], R]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, _: type | None = None) -> R:
        if instance is None:
            return cast(R, self)
        value = vars(instance)[self.function.__name__] = self.function(instance)
        return value


def row_blocks(rows: int, width: int, values: int = 2**17) -> list[slice]:
    """Consecutive slices of about ``values`` numbers each, to bound memory and stay in cache."""
    step = max(values // max(width, 1), 128)
    return [slice(start, min(start + step, rows)) for start in range(0, max(rows, 1), step)]
