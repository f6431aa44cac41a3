"""Rows that would decide a fit by themselves: through a gross target, or a vast weight.

They are capped, and the user is told. But the capped fit may show that they deserve their say, and
a fit with no knob to choose is left as it was asked for.

References
----------
Ionides (2008), Truncated importance sampling, J. Computational and Graphical Statistics 17.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tikhon.contracts import Selected
from tikhon.data.sample import Sample
from tikhon.plain import BoolArray, FloatArray, IntArray

# Gross rows lie this many times as far from the median as any other row. More than a few are a
# population of their own, unless they share one value, as a code does.
_GAP, _FEW, _MOST_SHARE = 5, 3, 0.02
# The others' own tail is measured on so many rows, and must make such a gap this improbable.
_TAIL_ROWS, _CHANCE = 20, 1e-3
# Among fewer rows, any one has a large say.
_LEAST_ROWS = 20
# The predictors explain gross targets if chance would rank their rows so near the end this seldom.
# A lone row may still be lucky, so fitting it must not raise the others' loss by this factor.
_EXTREME, HARM = 0.01, 2
# Weights that leave rows worth less than the first multiple of the square root of their number are
# capped until they leave the second.
_VAST, _LEAST_WORTH = 0.75, 1.5
# Weights are precisions if the heaviest rows have less than this share of the usual loss.
_PRECISE = 0.3
_REMEDY = "Correct or drop it if it is wrong."
_WEIGHTS_CAPPED = "largest were capped, as their rows are no more precise."


class Choosing(NamedTuple):
    """The rows as they were fitted, and the result."""

    sample: Sample
    selected: Selected


def choose_steadily(
    choose: Callable[[Sample], Selected], sample: Sample, rows: IntArray
) -> Choosing:
    """``rows`` are the user's numbers for the sample's rows."""
    if len(sample) < _LEAST_ROWS:
        return Choosing(sample, choose(sample))
    despite = _despite_targets if sample.y.ndim == 1 else _despite_each_target
    capped, selected = despite(partial(_despite_weights, choose), sample, rows)
    if capped.y is sample.y:
        return Choosing(capped, selected)
    # New rows may be as gross, so the risk counts these in full.
    gross = np.flatnonzero((capped.y != sample.y).reshape(len(sample), -1).any(axis=1))
    link, whole = selected.model.predict(sample.x[gross])[:, None], replace(capped, y=sample.y)
    excess = (whole.total_loss(gross, link) - capped.total_loss(gross, link))[0] / len(sample)
    risk = selected.choice.risk + excess
    choice = replace(selected.choice, risk=risk if excess.ndim else float(risk))
    return Choosing(capped, selected._replace(choice=choice))


def is_dominated(sample: Sample) -> bool:
    """Whether any row has a gross target, or some have vast weights."""
    if len(sample) < _LEAST_ROWS:
        return False
    targets = sample.y.reshape(len(sample), -1)
    return _has_vast_weights(sample) or any(len(gross_rows(y)) for y in targets.T)


def _despite_each_target(
    choose: Callable[[Sample], Choosing], sample: Sample, rows: IntArray
) -> Choosing:
    """A target with gross rows is judged alone, and then all are fitted together."""
    y, cautions = sample.y, list[str]()
    for k in np.flatnonzero(_may_be_gross(y)).tolist():
        if len(gross_rows(y[:, k])):
            alone, selected = _despite_targets(choose, replace(sample, y=y[:, k].copy()), rows)
            y = y.copy() if y is sample.y else y
            y[:, k] = alone.y
            named = [text for text in selected.choice.cautions if text.startswith("Row ")]
            cautions += [f"Target {k}: {text}" for text in named]
    capped, selected = choose(sample if np.array_equal(y, sample.y) else replace(sample, y=y))
    return Choosing(capped, _cautioned(selected, *cautions))


def _despite_targets(
    choose: Callable[[Sample], Choosing], sample: Sample, rows: IntArray
) -> Choosing:
    if sample.loss.robust:
        y = sample.loss.within_reach(sample.y)
        return choose(sample if y is sample.y else replace(sample, y=y))
    if sample.loss.classes or not len(gross := gross_rows(y := sample.y)):
        return choose(sample)
    others = np.delete(y, gross)
    capped, selected = choose(replace(sample, y=np.clip(y, others.min(), others.max())))
    if _explained(sample, selected, gross):
        whole = choose(sample)
        after, before = (_loss_of_rest(sample, one, gross) for one in (whole.selected, selected))
        if len(gross) > 1 or after <= HARM * before:
            return whole
    if not (caps := len(selected.choice.curve) > 1):
        capped, selected = choose(sample)
    return Choosing(capped, _cautioned(selected, name_gross(rows[gross], y[gross], caps)))


def name_gross(rows: IntArray, y: FloatArray, capped: bool) -> str:
    outcome = "The fit took it as the nearest other value" if capped else "That decides the fit"
    more = len(np.unique(rows)) - 1
    return (
        f"Row {rows[0]} (counting from 0) has a target of {y[0]:g}, which lies far "
        f"from the rest{f', as do {more:,} more' * bool(more)}. {outcome}. {_REMEDY}"
    )


def of_dominant_rows(cautions: Iterable[str]) -> list[str]:
    """Those that tell of rows that were capped, or that decide the fit."""
    return [text for text in cautions if any(part in text for part in (_REMEDY, _WEIGHTS_CAPPED))]


def _worth(weights: FloatArray) -> float:
    """Kish's effective count. Not by BLAS, whose threads would spin while the fit needs cores."""
    return float(len(weights) ** 2 / np.einsum("i,i", weights, weights))


def _has_vast_weights(sample: Sample) -> bool:
    return sample.count == len(sample) and are_vast(_worth(sample.weights), len(sample))


def are_vast(worth: float, rows: int) -> bool:
    return bool(worth < _VAST * rows**0.5)


def least_worth(rows: int) -> float:
    return float(_LEAST_WORTH * np.sqrt(rows))


def weight_cap(ordered: FloatArray, rows: int, total: float = 0, squares: float = 0) -> float:
    """From the heaviest rows' weights in order, and the ``total`` and ``squares`` of the rest."""
    above = np.arange(len(ordered))[::-1]
    sums = total + np.cumsum(ordered) + above * ordered
    powers = squares + np.cumsum(ordered**2) + above * ordered**2
    return float(ordered[np.sum(sums**2 >= least_worth(rows) * powers) - 1])


def name_vast(rows: int, worth: float, capped: int) -> str:
    return (
        f"The weights are so uneven that the {rows:,} rows are worth about {worth:.0f}. "
        f"The {capped:,} {_WEIGHTS_CAPPED}"
    )


def are_precise(heaviest: FloatArray, usual: FloatArray) -> bool:
    """Whether the heaviest rows' losses bear out their weights."""
    return bool(heaviest.mean() < _PRECISE * usual.mean())


def _despite_weights(choose: Callable[[Sample], Selected], sample: Sample) -> Choosing:
    if not _has_vast_weights(sample):
        return Choosing(sample, choose(sample))
    weights = sample.weights
    cap = weight_cap(np.sort(weights), len(weights))
    capped = replace(sample, weights=np.minimum(weights, cap) / np.minimum(weights, cap).mean())
    selected = choose(capped)
    if _are_precisions(sample, selected) or len(selected.choice.curve) == 1:
        return Choosing(sample, choose(sample))
    caution = name_vast(len(weights), _worth(weights), int(np.sum(weights > cap)))
    return Choosing(capped, _cautioned(selected, caution))


def _are_precisions(sample: Sample, selected: Selected) -> bool:
    if sample.loss.censored:
        return False
    held, predictions = selected.held_out
    losses = sample.row_losses(held, predictions[:, None])[np.argsort(-sample.weights[held]), 0]
    return are_precise(losses[: int(least_worth(len(losses)))], losses)


def _cautioned(selected: Selected, *cautions: str) -> Selected:
    choice = replace(selected.choice, cautions=(*selected.choice.cautions, *cautions))
    return selected._replace(choice=choice)


def _loss_of_rest(sample: Sample, selected: Selected, gross: IntArray) -> float:
    rows, predictions = selected.held_out
    return float(sample.row_losses(rows, predictions[:, None])[~np.isin(rows, gross)].mean())


def _explained(sample: Sample, selected: Selected, gross: IntArray) -> bool:
    links = selected.model.predict(sample.x)
    links[selected.held_out.rows] = selected.held_out.predictions
    if sample.offset is not None:
        links += sample.offset
    return is_explained(links, gross, sample.y[gross] > np.median(sample.y))


def is_explained(links: FloatArray, gross: IntArray, above: BoolArray) -> bool:
    """Whether a fit to the other rows ranks them towards their own end, by Fisher's test."""
    from scipy.special import chdtrc

    ordered = np.sort(links)
    higher = len(links) - np.searchsorted(ordered, links[gross])
    beyond = np.where(above, higher, np.searchsorted(ordered, links[gross], "right"))
    chance = chdtrc(2 * len(gross), -2 * np.log(beyond / len(links)).sum())
    return bool(chance <= _EXTREME or beyond.max() == 1)


def _most_gross(rows: int) -> int:
    return max(int(_MOST_SHARE * rows), _FEW)


def _may_be_gross(y: FloatArray) -> Any:
    """For each target. So few rows can only hold half of its variation if those above this size
    hold a tenth."""
    squares = np.square(y - y.mean(axis=0))
    total = squares.sum(axis=0)
    return squares.sum(axis=0, where=squares > 0.4 * total / _most_gross(len(y))) > total / 10


def gross_rows(y: FloatArray) -> IntArray:
    """Their positions, if together they hold most of the target's variation."""
    none, most = np.empty(0, np.intp), _most_gross(len(y))
    if not _may_be_gross(y):
        return none
    squares = np.square(y - y.mean())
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
