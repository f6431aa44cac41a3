"""A partial likelihood's separation: terms along which a fit goes on until no information is left.

References
----------
Heinze and Schemper (2001), A solution to the problem of monotone likelihood in Cox regression,
Biometrics 57.
"""

from collections.abc import Sequence

import numpy as np

from tikhon.data.sample import Sample
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.plain import BoolArray, FloatArray, IntArray

# A direction with less than this share of the events for its information has none.
FLAT = 1e-9
# A direction that keeps less than this share of its information is on its way to infinity, and so
# is a term that takes more than the second share of that direction's largest part.
_COLLAPSED, INVOLVED = 1e-5, 1e-2
_MOST_NAMED = 5
# So many further steps are enough for a collapse, and one that moves no link by more is the last.
_FURTHER_STEPS, _SETTLED = 15, 1e-2


def inverse_root(information: FloatArray, least: float) -> FloatArray:
    """A column for each direction that has more than the ``least`` information."""
    values, vectors = np.linalg.eigh(information)
    seen = values > least
    return vectors[:, seen] / np.sqrt(values[seen])


def collapsed(null: FloatArray, fitted: FloatArray, events: float) -> BoolArray:
    """Which standardized terms have no finite estimate, by their information at 0 and as fit."""
    root = inverse_root(null, FLAT * events)
    kept, axes = np.linalg.eigh(root.T @ fitted @ root)
    parts = np.abs(root @ axes[:, kept < _COLLAPSED])
    return np.any(parts > INVOLVED * parts.max(axis=0, initial=0), axis=1)


def unbounded_from(sample: Sample, terms: FloatArray, links: FloatArray) -> IntArray:
    """``collapsed``, for free terms shaped (terms, rows) of a fit that may have stopped early.

    Newton's steps leave a finite estimate where it is, and take any other on by about 1 each.
    """
    mean, spread = mean_and_spread(terms.T, sample.weights)
    terms, events = (terms - mean[:, None]) * reciprocal(spread)[:, None], sample.weights @ sample.y

    def derivatives(link: FloatArray) -> tuple[FloatArray, FloatArray]:
        local = sample.risk_sets.at(sample.weights, sample.with_offset(link[None]))
        return terms @ local.gradient[0], local.times_hessian(terms) @ terms.T

    null = derivatives(0 * links)[1]
    for _ in range(_FURTHER_STEPS):
        gradient, fitted = derivatives(links)
        root = inverse_root(fitted, FLAT * float(events))
        step = root @ (root.T @ gradient) @ terms
        if (size := np.ptp(step)) < _SETTLED:
            break
        links = links - step / max(size, 1)
    return np.flatnonzero(collapsed(null, fitted, float(events)))


def named(names: Sequence[str], terms: Sequence[int]) -> str:
    more = len(terms) - _MOST_NAMED
    listed = ", ".join(repr(names[j]) for j in terms[:_MOST_NAMED])
    return listed + f" and {more:,} more" * (more > 0)


def no_finite_ratio(names: Sequence[str], terms: Sequence[int]) -> str:
    return (
        f"No finite hazard ratio exists for {named(names, terms)}: the partial "
        "likelihood is monotone, and rises for ever with the coefficient's size, as when "
        "a level has no events. Merge such levels, or penalize them: leave them out of keep, "
        "with alpha=None."
    )
