"""Separation: rows that an unpenalized fit can predict ever better, by weights that never settle.

A fit that is separated has driven those rows to the edge of the target's range. A weight has no
finite estimate if the other rows say nothing of it.

References
----------
Albert and Anderson (1984), On the existence of maximum likelihood estimates in logistic regression
models, Biometrika 71.
Santos Silva and Tenreyro (2010), On the existence of the maximum likelihood estimates in Poisson
regression, Economics Letters 107.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tikhon.contracts import Model
from tikhon.data.sample import Sample
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.numerics.threads import row_blocks
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, dense, is_sparse

# A row is at the edge if its fit is this near it, as a share of the usual distance.
_NEAR = 1e-4
# Rows say nothing of a direction if they hold this share of its variance.
_NOTHING = 1e-10
_MOST_WEIGHTS, _MOST_NAMED = 2000, 3
_REMEDY = (
    "That is separation: without a penalty there is no finite estimate, and the weights shown are "
    "only where the solver stopped. Let alpha be tuned, or merge or drop what is named."
)


class _Outcome(NamedTuple):
    """One link's rows whose targets are lowest and highest, and those fitted as surely so."""

    low: BoolArray
    high: BoolArray
    certain: BoolArray


def separation(model: Model, sample: Sample, free: Sequence[int]) -> tuple[Model, list[str]]:
    """The model with its unbounded weights marked, and a sentence on them.

    ``free`` are the encoded columns that were not penalized.
    """
    loss = sample.loss
    if not (len(free) and loss.has_mean and (loss.classes or loss.events(sample.y) is not None)):
        return model, []
    if not (outcomes := [one for one in _outcomes(model, sample) if one.certain.any()]):
        return model, []
    findings, unexplained = list[str](), list[BoolArray]()
    for outcome in outcomes:
        left = outcome.certain.copy()
        for finding, rows in _by_one_column(sample, outcome, free):
            findings.append(finding)
            left &= ~rows
        unexplained.append(left)
    z, weights = model.design_matrix(sample.x), model.design_weights()
    if z is not None and weights is not None and z.shape[1] <= _MOST_WEIGHTS:
        for outcome, left in zip(outcomes, unexplained, strict=True):
            if len(free) == sample.layout.width and left.any():
                findings += _by_several(z, outcome, left, weights.terms)
        if findings:
            every = np.ones(len(sample), bool)
            model = model.with_unbounded(
                np.hstack([_blind(z, ~o.certain, every) for o in outcomes])
            )
    elif z is not None and findings:
        model = model.with_unbounded(np.ones((z.shape[1] + 1, 1)))
    if not (findings := list(dict.fromkeys(findings))):
        return model, []
    more = len(findings) - _MOST_NAMED
    named = "; ".join(findings[:_MOST_NAMED]) + f"; and {more:,} more" * (more > 0)
    return model, [f"{named}. {_REMEDY}"]


def _outcomes(model: Model, sample: Sample) -> Iterator[_Outcome]:
    loss, link = sample.loss, model.predict(sample.x)
    means = loss.mean(link if sample.offset is None else link + sample.offset).reshape(
        len(link), -1
    )
    ceiling = 1.0 if loss.classes else loss.ceiling
    targets = loss.stabilized(sample.y, None) if loss.classes else sample.y[:, None]
    for y, mean in zip(targets.T, means.T, strict=True):
        low, high = y == 0, y == ceiling
        certain = low & (mean < _NEAR * y.mean()) | high & (1 - mean < _NEAR * (1 - y.mean()))
        yield _Outcome(low, high, certain)


def _by_one_column(
    sample: Sample, outcome: _Outcome, free: Sequence[int]
) -> Iterator[tuple[str, BoolArray]]:
    """Each level or column that separates some rows by itself, with those rows."""
    layout, (low, high, certain) = sample.layout, outcome
    x = sample.x.tocsc() if is_sparse(sample.x) else sample.x
    for j in free:
        values, name = dense(x[:, [j]])[:, 0], layout.names[j]
        if category := layout.categories.get(j):
            codes = values.astype(np.intp)
            sizes = np.bincount(codes)
            for edge, what in (low, _lacking(sample)), (high, "has only one outcome"):
                alike = (np.bincount(codes, edge & certain) == sizes) & (sizes > 0)
                for code in np.flatnonzero(alike).tolist():
                    yield f"Level {category.levels[code]!r} of {name!r} {what}", codes == code
            continue
        for side in values, -values:
            first, last = side[~low].min(initial=np.inf), side[~high].max(initial=-np.inf)
            rows = (side < first) | (side > last)
            if last <= first and rows.any() and certain[rows].all():
                yield f"Column {name!r} foretells the outcome of {rows.sum():,} rows exactly", rows


def _lacking(sample: Sample) -> str:
    if sample.loss.outputs > 1:
        return "lacks a class"
    return "has only one outcome" if sample.loss.classes else "has no events"


def _by_several(z: Matrix, outcome: _Outcome, left: BoolArray, terms: Sequence[str]) -> list[str]:
    """The terms that together separate the certain rows which no one column does."""
    used = np.flatnonzero(_blind(z, ~outcome.certain, ~outcome.certain | left)[1:].any(axis=1))
    if not len(used):
        return []
    names = ", ".join(repr(terms[j]) for j in used[: 2 * _MOST_NAMED].tolist())
    more = len(used) - 2 * _MOST_NAMED
    names += f" and {more:,} more" * (more > 0)
    return [f"Together, {names} foretell the outcome of {left.sum():,} rows exactly"]


def _blind(z: Matrix, some: BoolArray, among: BoolArray) -> FloatArray:
    """Columns of an intercept and weights that move the links of ``among``, but not of ``some``."""
    mean, spread = mean_and_spread(z, np.ones(z.shape[0]))
    scale = reciprocal(spread)

    def products(rows: IntArray) -> FloatArray:
        total = np.zeros((len(mean) + 1, len(mean) + 1))
        for block in row_blocks(len(rows), len(total)):
            part = np.insert((dense(z[rows[block]]) - mean) * scale, 0, 1, axis=1)
            total += part.T @ part
        return total

    own = products(np.flatnonzero(some))
    values, axes = np.linalg.eigh(own + products(np.flatnonzero(among & ~some)))
    seen = values > _NOTHING * values[-1]
    whitening = axes[:, seen] / np.sqrt(values[seen])
    shares, axes = np.linalg.eigh(whitening.T @ own @ whitening)
    blind = whitening @ axes[:, shares < _NOTHING]
    least = np.sqrt(_NOTHING) * np.abs(blind).max(axis=0)
    blind[1:] *= scale[:, None] * (np.abs(blind[1:]) > least)
    blind[0] -= mean @ blind[1:]
    blind[0] *= np.abs(blind[0]) > least
    return blind
