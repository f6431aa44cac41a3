"""Rows that would decide a fit by themselves: through a gross target, or a vast weight.

They are capped, and the user is told. But the capped fit may show that they deserve their say, and
a fit with no knob to choose is left as it was asked for.

References
----------
Ionides (2008), Truncated importance sampling, J. Computational and Graphical Statistics 17.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tikhon.contracts import Selected
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray

# Gross rows lie this many times as far from the median as any other row. More than a few are a
# population of their own, unless they share one value, as a code does.
_GAP, _FEW, _MOST_SHARE = 5, 3, 0.02
# The others' own tail is measured on so many rows, and must make such a gap this improbable.
_TAIL_ROWS, _CHANCE = 20, 1e-3
# Among fewer rows, any one has a large say.
_LEAST_ROWS = 20
# The predictors explain gross targets if chance would rank their rows so near the end this seldom.
# A lone row may still be lucky, so fitting it must not raise the others' loss by this factor.
_EXTREME, _HARM = 0.01, 2
# Weights that leave rows worth less than the first multiple of the square root of their number are
# capped until they leave the second.
_VAST, _LEAST_WORTH = 0.75, 1.5
# Weights are precisions if the heaviest rows have less than this share of the usual loss.
_PRECISE = 0.3


class Choosing(NamedTuple):
    """The rows as they were fitted, and the result."""

    sample: Sample
    selected: Selected


def choose_steadily(
    choose: Callable[[Sample], Selected], sample: Sample, rows: IntArray
) -> Choosing:
    """``rows`` are the user's numbers for the sample's rows."""
    if len(sample) < _LEAST_ROWS or sample.y.ndim > 1:
        return Choosing(sample, choose(sample))
    return _despite_targets(partial(_despite_weights, choose), sample, rows)


def _despite_targets(
    choose: Callable[[Sample], Choosing], sample: Sample, rows: IntArray
) -> Choosing:
    if sample.loss.classes or not len(gross := _gross_rows(y := sample.y)):
        return choose(sample)
    others = np.delete(y, gross)
    capped, selected = choose(replace(sample, y=np.clip(y, others.min(), others.max())))
    if _explained(sample, selected, gross):
        whole = choose(sample)
        after, before = (_loss_of_rest(sample, one, gross) for one in (whole.selected, selected))
        if len(gross) > 1 or after <= _HARM * before:
            return whole
    outcome = "The fit took it as the nearest other value"
    if len(selected.choice.curve) == 1:
        (capped, selected), outcome = choose(sample), "That decides the fit"
    more = len(np.unique(rows[gross])) - 1
    caution = (
        f"Row {rows[gross[0]]} (counting from 0) has a target of {y[gross[0]]:g}, which lies far "
        f"from the rest{f', as do {more:,} more' * bool(more)}. {outcome}. Correct or drop it if "
        "it is wrong."
    )
    # New rows may be as gross, so the risk counts these in full.
    link = selected.model.predict(sample.x[gross])[:, None]
    excess = replace(capped, y=y).total_loss(gross, link) - capped.total_loss(gross, link)
    return Choosing(capped, _cautioned(selected, caution, float(excess[0]) / len(y)))


def _despite_weights(choose: Callable[[Sample], Selected], sample: Sample) -> Choosing:
    weights, enough = sample.weights, _LEAST_WORTH * np.sqrt(len(sample))
    # Not by BLAS, whose threads would go on spinning while the fit needs the cores.
    worth = len(weights) ** 2 / np.einsum("i,i", weights, weights)
    if sample.count > len(sample) or worth >= _VAST * np.sqrt(len(sample)):
        return Choosing(sample, choose(sample))
    ordered, above = np.sort(weights), np.arange(len(weights))[::-1]
    sums = np.cumsum(ordered) + above * ordered
    squares = np.cumsum(ordered**2) + above * ordered**2
    cap = ordered[np.sum(sums**2 >= enough * squares) - 1]
    capped = replace(sample, weights=np.minimum(weights, cap) / np.minimum(weights, cap).mean())
    selected = choose(capped)
    held, predictions = selected.held_out
    losses = sample.row_losses(held, predictions[:, None])[np.argsort(-weights[held]), 0]
    precise = losses[: int(_LEAST_WORTH * np.sqrt(len(losses)))].mean() < _PRECISE * losses.mean()
    if precise or len(selected.choice.curve) == 1:
        return Choosing(sample, choose(sample))
    caution = (
        f"The weights are so uneven that the {len(weights):,} rows are worth about {worth:.0f}. "
        f"The {np.sum(weights > cap):,} largest were capped, as their rows are no more precise."
    )
    return Choosing(capped, _cautioned(selected, caution))


def _cautioned(selected: Selected, caution: str, excess: float = 0.0) -> Selected:
    choice = selected.choice
    choice = replace(choice, risk=choice.risk + excess, cautions=(*choice.cautions, caution))
    return selected._replace(choice=choice)


def _loss_of_rest(sample: Sample, selected: Selected, gross: IntArray) -> float:
    rows, predictions = selected.held_out
    return float(sample.row_losses(rows, predictions[:, None])[~np.isin(rows, gross)].mean())


def _explained(sample: Sample, selected: Selected, gross: IntArray) -> bool:
    """Whether a fit to the other rows ranks them towards their own end, by Fisher's test."""
    from scipy.special import chdtrc

    links = selected.model.predict(sample.x)
    links[selected.held_out.rows] = selected.held_out.predictions
    if sample.offset is not None:
        links += sample.offset
    ordered, above = np.sort(links), sample.y[gross] > np.median(sample.y)
    higher = len(links) - np.searchsorted(ordered, links[gross])
    beyond = np.where(above, higher, np.searchsorted(ordered, links[gross], "right"))
    chance = chdtrc(2 * len(gross), -2 * np.log(beyond / len(links)).sum())
    return bool(chance <= _EXTREME or beyond.max() == 1)


def _gross_rows(y: FloatArray) -> IntArray:
    """Their positions, if together they hold most of the target's variation."""
    none, most = np.empty(0, np.intp), max(int(_MOST_SHARE * len(y)), _FEW)
    squares = np.square(y - y.mean())
    # So few rows can only hold half of the variation if those above this size hold a tenth.
    if squares[squares > 0.4 * squares.sum() / most].sum() <= squares.sum() / 10:
        return none
    distances = np.abs(y - np.median(y))
    order = np.argsort(-distances)[: np.count_nonzero(distances)]
    far = np.log(distances[order[: most + _TAIL_ROWS]])
    for count in np.flatnonzero(-np.diff(far[: most + 1]) >= np.log(_GAP))[::-1] + 1:
        gross, tail = order[:count], far[count : count + min(_TAIL_ROWS, len(order) // 4)]
        # Where nearly all targets are equal, the few that differ are all there is to learn from.
        if len(tail) <= _FEW or (count > _FEW and np.ptp(y[gross])):
            continue
        # In a Pareto tail the gap is exponential, with a mean that the rest tell (Hill's estimate).
        usual = np.mean(tail[:-1] - tail[-1])
        improbable = far[count - 1] - far[count] > -np.log(_CHANCE) * usual
        if improbable and 2 * squares[gross].sum() > squares.sum():
            return np.sort(gross)
    return none
