"""Far, repeated values that stand for a missing one, as -200 does among readings near 3."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tikhon.data.signal import follows, unexplained
from tikhon.errors import InputError
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix, is_sparse

# A code lies beyond the other values by this multiple of their range. Where it is negative and
# they never are, its sign gives it away at a fraction of that.
_GAP, _GAP_BELOW_ZERO = 2, 0.1
# So many distinct values at each end may be codes, as 97, 98 and 99 are, or lone slips.
_OUTERMOST = 4
# Other values show a scale only if there are so many: 0, 1, 10 and 100 are just doses.
_MANY = 10
# Unless its spelling gives it away, a code is this much commoner than the values nearest to it,
# or is whole and has this share of the rows. A copied outlier is neither.
_COMMONER, _SHARE = 5, 0.05
# A later wave of a study is no code, unlike 1900-01-01 or 9999-12-31.
_FAR_DAYS = 25 * 365
_NINES = re.compile(r"-?(9+[6-9]|7{2,}|8{2,})(\.9+)?")
# Rows are dealt into so many classes. A prime keeps step with no period of the table.
_CLASSES = 31
_MOST_ROWS = 5000


class Extremes(NamedTuple):
    """For each column, the lowest and the highest value of each class of rows."""

    lows: FloatArray
    highs: FloatArray


def far_codes(
    x: Matrix,
    dates: Collection[int] = (),
    levels: Collection[int] = (),
    real: Collection[float] = (),
    ends: Extremes | None = None,
) -> dict[int, list[float]]:
    """The codes in each column that has some. The columns ``levels`` hold categories.

    The ``real`` values are never codes.
    """
    if is_sparse(x) or len(x) < _MANY:
        return {}
    suspects = _suspects(x, *ends or extremes(x)).tolist()
    found = {j: codes_among(x[:, j], j in dates, real) for j in suspects if j not in levels}
    return {j: codes for j, codes in found.items() if codes}


def codes_among(
    cells: FloatArray, dated: bool = False, real: Collection[float] = (), least: int = 2
) -> list[float]:
    """The codes in one column. One that is spelled like a code counts if it has ``least`` rows."""
    values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    first, last = _body(values)
    body, codes = values[first : last + 1], []
    for k in [*range(first), *range(last + 1, len(values))]:
        value, nearest = float(values[k]), counts[first : last + 1][:: 1 if k < first else -1]
        usual = _COMMONER * float(np.median(nearest[:_MANY]))
        usual = min(usual, _SHARE * len(cells)) if value.is_integer() else usual
        # Zero is how a count or an amount says "none", and nobody types sixteen digits.
        typed = value != 0 and (value.is_integer() or len(_digits(value)) < 8)
        common = typed and counts[k] >= max(usual, 3) and len(body) >= _MANY
        spelled = _is_spelled_as_code(value, body)
        if dated:
            common, spelled = False, np.abs(value - body).min() > _FAR_DAYS
        if (common or (spelled and counts[k] >= least)) and float(_digits(value)) not in real:
            codes.append(value)
    return codes


def without_real(
    codes: dict[int, list[float]], x: Matrix, y: FloatArray | None
) -> dict[int, list[float]]:
    """The codes, less the values that the target shows to be real: its trend runs on to them."""
    if y is None or y.size != len(y):
        return codes
    rows, left = slice(None, None, len(y) // _MOST_ROWS + 1), {}
    for j, values in codes.items():
        cells, rest = x[rows, j], unexplained(x[rows], j, y.ravel()[rows])
        usual = np.isfinite(cells) & ~np.isin(cells, values)
        left[j] = [
            v for v in values if not _runs_on(cells[usual], rest[usual], v, rest[cells == v])
        ]
    return {j: values for j, values in left.items() if values}


def _runs_on(x: FloatArray, y: FloatArray, far: float, there: FloatArray) -> bool:
    """Whether y has a trend along x that foresees its far values better than its mean does."""
    if not (len(there) and len(x) and follows(y, x[:, None])[0]):
        return False
    centred, shift = x - x.mean(), there.mean() - y.mean()
    foreseen = (far - x.mean()) * (centred @ y) / (centred @ centred)
    return bool(abs(shift - foreseen) < abs(foreseen) / 2)


def lone_codes(x: FloatArray, real: Collection[float] = ()) -> dict[int, list[float]]:
    """Far values such as -999, even in one row. Only the user can tell those from real ones."""
    ends = np.array([np.fmin.reduce(x), np.fmax.reduce(x)]).T.tolist()
    nines = [j for j, pair in enumerate(ends) if any(_NINES.fullmatch(_digits(v)) for v in pair)]
    found = {
        j: set(codes_among(x[:, j], real=real, least=1)) - set(codes_among(x[:, j])) for j in nines
    }
    return {j: sorted(codes) for j, codes in found.items() if codes}


def check_target(y: FloatArray, x: Matrix, codes: dict[int, list[float]]) -> list[str]:
    """Cautions about far, repeated targets that the predictors do not foresee.

    ``codes`` are those values, by target.
    """
    y, cautions = y.reshape(len(y), -1), []
    for k, values in codes.items():
        for code in values:
            foreseen = not is_sparse(x) and follows(1.0 * (y[:, k] == code), x).any()
            # A sensor that writes -200 may well fail along with the predictors.
            if not foreseen or (code < 0 and _is_spelled_as_code(code, y[y[:, k] != code, k])):
                cautions.append(_far_target(code, y[:, k], values))
    return cautions


def _far_target(code: float, y: FloatArray, codes: list[float]) -> str:
    """Refuse a target that is spelled like a code. Another may be real, as a policy's limit is."""
    others = y[~np.isin(y, codes)]
    sentence = (
        f"The target repeats {_digits(code)}, far from its other values ({others.min():.4g} to "
        f"{others.max():.4g}). If that stands for a missing value, drop those rows: on the command "
        f"line, add --missing={_digits(code)}."
    )
    if _is_spelled_as_code(code, others):
        remedy = (
            f"If it is real, add --real={_digits(code)}; in Python, subtract it from the target, "
            "since zero is never taken for a code."
        )
        raise InputError(f"{sentence} {remedy}")
    return sentence


def _is_spelled_as_code(value: float, others: FloatArray) -> bool:
    negative = value.is_integer() and value < 0 <= np.median(others)
    # Beside a few prices, such as 9, 19 and 29, 99 is one more.
    measured = value < 0 or len(levels := np.unique(others)) >= _MANY or _is_scale(levels)
    return bool(negative or (measured and _NINES.fullmatch(_digits(value))))


def _is_scale(levels: FloatArray) -> bool:
    """Whether these distinct values are small whole numbers, as the answers to a survey are."""
    return bool((np.abs(levels) <= _MANY).all() and (levels % 1 == 0).all())


def _digits(value: float) -> str:
    """The value as it was typed, though it may have been stored in single precision."""
    single = abs(value) < 1e30 and float(np.float32(value)) == value
    return np.format_float_positional(np.float32(value) if single else value, trim="-")


def _body(values: FloatArray) -> tuple[int, int]:
    """The first and last of the sorted distinct values that are not far from the rest."""
    count = len(values)
    for cut in range(2 * _OUTERMOST, 0, -1):
        for first in range(max(cut - _OUTERMOST, 0), min(cut, _OUTERMOST) + 1):
            last = count - 1 - (cut - first)
            if last - first < max(cut, 1):
                continue
            far = _GAP * (spread := values[last] - values[first])
            lower = far
            if values[first - 1] < 0 <= values[first]:
                if last - first > 2 * _MANY:
                    lower = _GAP_BELOW_ZERO * spread
                elif spread == last - first > 1 and _is_scale(values[first : last + 1]):
                    lower = _GAP
            below = values[first] - values[first - 1] if first else np.inf
            above = values[last + 1] - values[last] if first < cut else np.inf
            if above > far and below > lower:
                return first, last
    return 0, count - 1


def _suspects(x: FloatArray, lows: FloatArray, highs: FloatArray) -> IntArray:
    """Clears nearly all columns without sorting them, by the extremes of classes of rows.

    A far value that repeats is the extreme of several classes, and far from a glance at the rest.
    """
    low, high = -_top_tie(-lows), _top_tie(highs)
    if not len(columns := np.flatnonzero(np.isfinite(low) | np.isfinite(high))):
        return columns
    seen = np.vstack([lows, highs, x[:: len(x) // _CLASSES + 1]])[:, columns]
    least, most, low, high = np.fmin.reduce(seen), np.fmax.reduce(seen), low[columns], high[columns]
    low, high = np.where(np.isfinite(low), low, least), np.where(np.isfinite(high), high, most)
    # Codes that lie side by side, as 98 and 99 do, count as one.
    near = (high - low) / 20
    # So do -7, -8 and -9, however short the scale above them.
    coded = (low < -_GAP) & (low == np.floor(low))
    first = _next_above(seen, low + np.where(coded, np.maximum(near, _GAP), near))
    last = -_next_above(-seen, near - high)
    # A lone slip may lie between a code and the rest.
    second, penultimate = _next_above(seen, first), -_next_above(-seen, -last)
    with np.errstate(invalid="ignore"):
        below, above = first - low, high - last
        far = [(below, high - first), (above, last - low), (np.minimum(below, above), last - first)]
        far += [(second - low, high - second), (high - penultimate, penultimate - low)]
        wide = np.any([(gap > _GAP * body) & (body > 0) for gap, body in far], axis=0)
        signed = (low < 0) & (first >= 0) & (below > _GAP_BELOW_ZERO * (high - first))
    return columns[wide | (signed & (coded | (high != -low)) & (high > first))]


def _next_above(cells: FloatArray, floors: FloatArray) -> FloatArray:
    return np.where(cells > floors, cells, np.inf).min(axis=0)


def _top_tie(ends: FloatArray) -> FloatArray:
    """The highest value that is seen twice; -inf if none is. It may lie under a lone slip."""
    top = np.fmax.reduce(ends)
    adjacent = np.where(ends[1:] == ends[:-1], ends[1:], -np.inf).max(axis=0)
    return np.where((ends == top).sum(axis=0) > 1, top, adjacent)


def extremes(x: FloatArray) -> Extremes:
    if len(x) < 4 * _CLASSES:
        # Classes would have too few rows. NaN is sorted last.
        return Extremes(np.sort(x, axis=0)[:_MANY], -np.sort(-x, axis=0)[:_MANY])

    # Where a column's cells lie together, the inner loop is only as long as there are classes.
    count = _CLASSES * (1 if x.strides[0] > x.strides[1] else min(len(x) // 1000 + 1, 32))
    turns, rest = divmod(len(x), count)

    def of_slab(rows: slice) -> tuple[FloatArray, FloatArray]:
        classes = x[rows.start * count : rows.stop * count].reshape(-1, count, x.shape[1])
        return np.fmin.reduce(classes), np.fmax.reduce(classes)

    slabs = map_threads(of_slab, row_blocks(turns, count * x.shape[1], 2**18), 10 * x.size)
    ends = []
    for extreme, parts in zip((np.fmin, np.fmax), zip(*slabs, strict=True), strict=True):
        found = extreme.reduce(parts)
        found[:rest] = extreme(found[:rest], x[len(x) - rest :])
        ends.append(extreme.reduce(found.reshape(-1, _CLASSES, x.shape[1])))
    return Extremes(*ends)
