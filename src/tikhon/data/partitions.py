"""Dask collections as runs of rows, in which X stays beside y and all else that goes with it.

Dask optimizes each collection alone, so ``frame[["x"]]`` and ``frame.y`` would each get their own
copy of a shuffle, and its rows in another order. So they are made one collection first or, where
they can't be, share their tasks unoptimized. Rows that come from different shuffles are refused.
"""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from tikhon.errors import InputError

# Dask's names for the results of each kind of shuffle, and for the tasks that carry one out.
_RESULTS = re.compile(r"((disk|task|simple|p2p)shuffle|hashjoinp2p|broadcastjoin)-")
_WORK = re.compile(r"shuffle-(partition|barrier)-|group-(task|simple)shuffle-|inter-broadcastjoin-")

NO_ORDER = "after a merge, sort or shuffle, Dask gives rows in no set order"
CHANGED = (
    "A Dask partition has other rows each time that it is computed. Call .persist() on the frame, "
    "and then take X and y from it."
)


@dataclass(frozen=True, eq=False)
class Partitions:
    """X's delayed ``blocks``, and for each of the other ``columns`` an array for each block.

    ``lengths`` are numbers where they are known, and are otherwise delayed. If ``shuffled``, the
    rows have no set order.
    """

    blocks: list[Any]
    lengths: list[Any]
    columns: dict[str, list[Any]]
    shuffled: bool


def in_dask(values: Any) -> bool:
    return hasattr(type(values), "to_delayed")


def is_dask_frame(values: Any) -> bool:
    """Whether this is a Dask frame or series."""
    return in_dask(values) and hasattr(type(values), "divisions")


def require_order(**given: Any) -> None:
    """Refuse what is about to be computed alone, if its rows would then match no others."""
    for name, values in given.items():
        if _shuffles(values):
            raise InputError(
                f"This needs the rows of {name} in their order, but {NO_ORDER}. Call .compute() "
                f"or .persist() on the whole frame, and then take {name} from it."
            )


def partitions(x: Any, **given: Any) -> Partitions:
    """Pair X's rows by position with the given columns, which may be in Dask or in memory."""
    from dask import compute, delayed

    given = {name: one for name, one in given.items() if not (one is None or np.isscalar(one))}
    if given and all(_in_step(x, values) for values in given.values()):
        return _joined(x, given)
    # Optimizing would give each collection tasks of its own.
    alone = sum(map(in_dask, [x, *given.values()])) == 1
    blocks, lengths = _blocks(x, alone)
    sources = {name: _blocks(values, alone) for name, values in given.items()}
    shuffles = _shuffles(blocks[0])
    for name, (own, _) in sources.items():
        if _shuffles(own[0]) != shuffles:
            raise InputError(
                f"The rows of X and {name} can't be paired: {NO_ORDER}. Take both as columns of "
                "one Dask frame, or call .persist() on that frame before you take them from it."
            )
    if sources:
        lengths, *counts = compute(lengths, *(own for _, own in sources.values()))
        blocks = [delayed(_of_length)(*pair) for pair in zip(blocks, lengths, strict=True)]
    columns = {
        name: _cut(name, own, counts[k], lengths)
        for k, (name, (own, _)) in enumerate(sources.items())
    }
    return Partitions(blocks, lengths, columns, bool(shuffles))


def _in_step(x: Any, values: Any) -> bool:
    """Whether both come from the same partitions, one by one."""
    if not (is_dask_frame(x) and is_dask_frame(values)):
        return False
    # Dask's own test, for whether it may add two series without aligning them.
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(are_co_aligned(x.expr, values.expr)) and x.npartitions == values.npartitions


def _joined(x: Any, given: dict[str, Any]) -> Partitions:
    from dask import delayed

    joined = x.map_partitions(
        _side_by_side,
        *given.values(),
        names=list(given),
        meta=(None, object),
        enforce_metadata=False,
    )
    parts = joined.to_delayed()
    if shuffles := _shuffles(parts[0]):
        plain = joined.to_delayed(optimize_graph=False)
        # The optimizer may still copy a shuffle, to drop other columns before each copy.
        parts = plain if len(shuffles) > len(_shuffles(plain[0])) else parts
    blocks = [part[0] for part in parts]
    columns = {name: [part[k] for part in parts] for k, name in enumerate(given, 1)}
    return Partitions(blocks, list(map(delayed(len), blocks)), columns, bool(shuffles))


def _side_by_side(x: Any, *columns: Any, names: list[str]) -> tuple[Any, ...]:
    for name, values in zip(names, columns, strict=True):
        if len(values) != len(x):
            raise InputError(
                f"{name} needs one value for each of the {len(x)} rows in a partition of X, not "
                f"{len(values)}. Filter the frame first, and then take both from it."
            )
    return x, *map(_array, columns)


def _blocks(values: Any, optimize: bool) -> tuple[list[Any], list[Any]]:
    """Runs of whole rows, and their lengths."""
    from dask import delayed

    if not in_dask(values):
        return [values], [len(values)]
    if is_dask_frame(values):
        blocks = values.to_delayed(optimize_graph=optimize)
    else:
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
        # Fusing an array's tasks could hide a shuffle's names.
        blocks = (
            values.to_delayed(optimize_graph=optimize and not _shuffles(values)).ravel().tolist()
        )
        if not np.isnan(values.shape[0]):
            return blocks, list(values.chunks[0])
    return blocks, list(map(delayed(len), blocks))


def _shuffles(values: Any) -> set[str]:
    """The shuffles that computing these values runs. A persisted one keeps only its name."""
    graph = values.__dask_graph__() if _is_lazy(values) else None
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph or ()}
    return set(filter(_RESULTS.search, names)) if any(map(_WORK.match, names)) else set()


def _is_lazy(values: Any) -> bool:
    return hasattr(type(values), "__dask_graph__")


def _cut(name: str, blocks: list[Any], own: list[int], lengths: list[int]) -> list[Any]:
    """Blocks of ``own`` lengths, as arrays of these ``lengths``."""
    from dask import delayed

    if sum(own) != sum(lengths):
        raise InputError(
            f"{name} needs one value for each of the {sum(lengths)} rows of X, not {sum(own)}."
        )
    arrays = [
        delayed(_array)(delayed(_of_length)(block, length)) if _is_lazy(block) else _array(block)
        for block, length in zip(blocks, own, strict=True)
    ]
    starts, runs = np.cumsum([0, *own]).tolist(), []
    for stop, length in zip(accumulate(lengths), lengths, strict=True):
        start = stop - length
        overlapping = range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        # An empty block's type is arbitrary, and must not become the run's.
        pieces = [
            arrays[k][max(start - starts[k], 0) : stop - starts[k]] for k in overlapping if own[k]
        ]
        runs.append(delayed(np.concatenate)(pieces) if pieces else np.empty(0))
    return runs


def _of_length(block: Any, length: int) -> Any:
    if len(block) != length:
        raise InputError(CHANGED)
    return block


def _array(values: Any) -> Any:
    if getattr(getattr(values, "dtype", None), "tz", None):
        values = values.astype("datetime64[us, UTC]").to_numpy("datetime64[us]")
    array = np.asarray(values)
    return array[:, 0] if array.shape[1:] == (1,) else array
