"""Passes over the risk sets of a Cox model, each linear in the rows.

References
----------
Efron (1977), The efficiency of Cox's likelihood function for censored data, JASA 72.
Therneau and Grambsch (2000), Modeling Survival Data, chapters 3 and 4.
"""

from typing import NamedTuple

import numpy as np

from tikhon.numerics.jit import inner, jit
from tikhon.plain import BoolArray, FloatArray, IntArray

# A running product of risk sets' sizes is turned into its logarithm before it passes this.
_LARGE = 1e100
# With delayed entry, a running sum loses the other rows' digits to one whose link is this far above
# the usual. So up to so many such rows are added slot by slot.
_GIANT_LINK, _MOST_GIANTS = 12, 32


class Slots(NamedTuple):
    """Each stratum has a slot that ``opens`` it, and then one for each of its event times.

    A row is at risk in the slots after its ``entry``, up to and including its ``exit``.
    ``events`` lists the rows that end in one, and ``sizes`` the observations that each stands for.
    """

    opens: BoolArray
    entry: IntArray
    exit: IntArray
    events: IntArray
    sizes: FloatArray
    delayed: bool


@inner
def _giants(slots: Slots, links: FloatArray, room: IntArray) -> int:
    """List them in ``room``, and give their count."""
    count = 0
    for i in range(len(links) if slots.delayed else 0):
        if links[i] > _GIANT_LINK and count < len(room):
            room[count] = i
            count += 1
    return count


@inner
def _totals(
    slots: Slots, giants: IntArray, values: FloatArray, at_risk: FloatArray, failing: FloatArray
) -> None:
    """Sum the rows' values over each slot's risk set, and over its events."""
    for t in range(len(at_risk)):
        at_risk[t] = failing[t] = 0.0
    for i in range(0 if slots.delayed else len(values)):
        at_risk[slots.exit[i]] += values[i]
    passed = 0
    for i in range(len(values) if slots.delayed else 0):
        if passed < len(giants) and giants[passed] == i:
            passed += 1
        else:
            at_risk[slots.exit[i]] += values[i]
            at_risk[slots.entry[i]] -= values[i]
    for i in slots.events:
        failing[slots.exit[i]] += values[i]
    total = 0.0
    for t in range(len(at_risk) - 1, -1, -1):
        total = 0.0 if slots.opens[t] else total + at_risk[t]
        at_risk[t] = total
    for i in giants:
        for t in range(slots.entry[i] + 1, slots.exit[i] + 1):
            at_risk[t] += values[i]


@inner
def _exposures(
    slots: Slots,
    giants: IntArray,
    amounts: FloatArray,
    spared: FloatArray,
    running: FloatArray,
    out: FloatArray,
) -> None:
    """The transpose: sum the slots' amounts while each row is at risk, less an event's own."""
    total = 0.0
    for t in range(len(amounts)):
        total = 0.0 if slots.opens[t] else total + amounts[t]
        running[t] = total
    for i in range(len(out)):
        out[i] = running[slots.exit[i]] - running[slots.entry[i]]
    for i in giants:
        out[i] = 0.0
        for t in range(slots.entry[i] + 1, slots.exit[i] + 1):
            out[i] += amounts[t]
    for i in slots.events:
        out[i] -= spared[slots.exit[i]]


@inner
def _efron(sums: FloatArray, terms: FloatArray) -> float:
    """Fill ``terms``, and give the weighted sum of the logarithms of the risk sets' sizes.

    Tied events leave a risk set a share f at a time. Over those steps, ``terms`` holds the sums of
    1 and f over its size, and of 1, f and f squared over its size squared.
    """
    logs, product, power = 0.0, 1.0, 0.0
    for t in range(sums.shape[1]):
        failing, weight, rows, count = sums[1, t], sums[2, t], sums[3, t], sums[4, t]
        at_risk, each = max(sums[0, t], failing), weight / rows if rows > 1 else weight
        plain = shared = square = shared_square = twice_shared = 0.0
        for step in range(int(rows)):
            # Rows that stand for many observations take the middle of the steps that they span.
            share = (step + 0.5) / rows - 0.5 / count if count > 1 else 0.0
            inverse = 1 / (at_risk - share * failing)
            if each != power or not 1 / _LARGE < product < _LARGE:
                logs, product, power = logs - power * np.log(product), 1.0, each
            product *= inverse * (weight / count if count > 1 else weight)
            plain, shared = plain + inverse, shared + inverse * share
            square, shared_square = square + inverse**2, shared_square + inverse**2 * share
            twice_shared += (inverse * share) ** 2
        terms[0, t], terms[1, t], terms[2, t] = each * plain, each * shared, each * square
        terms[3, t], terms[4, t] = each * shared_square, each * twice_shared
    return logs - power * np.log(product)


@jit
def likelihoods(
    slots: Slots,
    weights: FloatArray,
    links: FloatArray,
    hazards: FloatArray,
    terms: FloatArray,
    expected: FloatArray,
) -> FloatArray:
    """Each fit's negative log partial likelihood. ``hazards`` are weights times exp(links).

    If ``expected`` has a row for each fit, that gets the rows' expected events, and ``terms`` is
    kept for each fit too.
    """
    losses, sums = np.zeros(len(links)), np.empty((5, len(slots.opens)))
    room = np.empty(_MOST_GIANTS, np.intp)
    for m in range(len(links)):
        giants = room[: _giants(slots, links[m], room)]
        _totals(slots, giants, hazards[m], sums[0], sums[1])
        for t in range(sums.shape[1]):
            sums[2, t] = sums[3, t] = sums[4, t] = 0.0
        own = 0.0
        for k in range(len(slots.events)):
            i = slots.events[k]
            t, weight = slots.exit[i], weights[m, i]
            sums[2, t] += weight
            sums[3, t] += weight > 0
            sums[4, t] += slots.sizes[k] * (weight > 0)
            own += weight * links[m, i]
        losses[m] = _efron(sums, terms[min(m, len(terms) - 1)]) - own
        if len(expected):
            _exposures(slots, giants, terms[m, 0], terms[m, 1], sums[0], expected[m])
            for i in range(links.shape[1]):
                expected[m, i] = max(expected[m, i], 0.0) * hazards[m, i]
    return losses


@jit
def hessian_products(
    slots: Slots,
    links: FloatArray,
    hazards: FloatArray,
    terms: FloatArray,
    expected: FloatArray,
    vectors: FloatArray,
    means: FloatArray,
) -> FloatArray:
    """Each vector times its own fit's Hessian in the links, or times that of the only fit.

    If ``means`` has a row for each vector, that gets its mean over each slot's risk set, times the
    weight of the slot's events.
    """
    out, sums = np.empty_like(vectors), np.empty((3, len(slots.opens)))
    room = np.empty(_MOST_GIANTS, np.intp)
    for k in range(len(vectors)):
        m = min(k, len(hazards) - 1)
        giants = room[: _giants(slots, links[m], room)]
        for i in range(vectors.shape[1]):
            out[k, i] = hazards[m, i] * vectors[k, i]
        _totals(slots, giants, out[k], sums[0], sums[1])
        for t in range(means.shape[1] if len(means) else 0):
            means[k, t] = terms[m, 0, t] * sums[0, t] - terms[m, 1, t] * sums[1, t]
        for t in range(sums.shape[1]):
            at_risk, failing = sums[0, t], sums[1, t]
            sums[0, t] = terms[m, 2, t] * at_risk - terms[m, 3, t] * failing
            sums[1, t] = terms[m, 3, t] * at_risk - terms[m, 4, t] * failing
        _exposures(slots, giants, sums[0], sums[1], sums[2], out[k])
        for i in range(vectors.shape[1]):
            out[k, i] = expected[m, i] * vectors[k, i] - hazards[m, i] * out[k, i]
    return out


@inner
def _below(tree: FloatArray, rank: int) -> float:
    total = 0.0
    while rank:
        total += tree[rank - 1]
        rank &= rank - 1
    return total


@jit
def ordered_pairs(ranks: IntArray, changes: FloatArray, asks: FloatArray) -> FloatArray:
    """For each step, the weight of its pairs that are in order, a tie counting half, and of all.

    Step by step, a weight of ``asks`` is paired with all that is held, and then what is held at
    that rank ``changes``. It is held in a Fenwick tree.
    """
    tree, sums = np.zeros(len(ranks)), np.zeros((2, len(ranks)))
    for k in range(len(ranks)):
        if asks[k]:
            sums[0, k] = asks[k] * (_below(tree, ranks[k]) + _below(tree, ranks[k] + 1)) / 2
            sums[1, k] = asks[k] * _below(tree, len(tree))
        at = ranks[k]
        while changes[k] and at < len(tree):
            tree[at] += changes[k]
            at |= at + 1
    return sums
