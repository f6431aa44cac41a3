"""Learning how freely a spline may bend along x: its flex, which divides the penalty.

The logarithm of the flex is a broken line with a random walk as its prior, and climbs the
restricted likelihood. At the top, each stretch holds as much penalty, in units of the noise, as it
has degrees of freedom; a step moves each stretch by the log of that ratio (Schall, 1991).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tikhon.families.spline.smoother import StateSpace, gauss_rule
from tikhon.plain import FloatArray, IntArray

# The steps are a fixed part of the method: stopping early only leaves the profile flatter.
_STEPS = 12
_DOF_PER_NODE = 2.0
_MAX_NODES = 200
# The prior variance of the change in log flex from one node to the next.
_WALK = 1.0
_MAX_LOG_FLEX = 12.0


class Flex(NamedTuple):
    """A value per knot, with a weighted geometric mean of 1, and the parameters that it cost."""

    values: FloatArray
    dof: float


def learn_flex(system: StateSpace, penalty: float, within: float, rows: int) -> Flex:
    """Start from the even spline at ``penalty``. ``within`` is the rows' error about the knots."""
    roughness, edf, noise = _roughness_and_dof(system, penalty, within, rows)
    nodes = int(np.clip(edf.sum() / _DOF_PER_NODE, 0, min(_MAX_NODES, len(edf) // 4))) + 1
    if nodes < 2 or not noise > 0:
        return Flex(system.flex, 0.0)
    # Nodes at equal steps of the degrees of freedom have equal evidence, however x is spread.
    place = (np.cumsum(edf) - edf / 2) / edf.sum() * (nodes - 1 + system.periodic)
    left = place.astype(np.intp).clip(0, nodes - 2 + system.periodic)
    right, share = (left + 1) % nodes, place - left
    changes = (np.roll(np.eye(nodes), 1, axis=1) - np.eye(nodes))[: nodes - 1 + system.periodic]
    prior = 2 * changes.T @ changes / _WALK
    heights = np.zeros(nodes)
    for _ in range(_STEPS):
        observed = _gather(roughness / noise, left, right, share, nodes) + 1e-9
        expected = _gather(edf, left, right, share, nodes) + 1e-9
        gradient = observed - expected - prior @ heights
        # This is near the logarithmic mean, with which a step is the log of the ratio.
        mean = (observed + expected + 4 * np.sqrt(observed * expected)) / 6
        hessian = np.diag(np.maximum(mean, 1e-3))
        heights += np.clip(1.5 * np.linalg.solve(hessian + prior, gradient), -3, 3)
        heights = np.clip(heights, -_MAX_LOG_FLEX * system.order, _MAX_LOG_FLEX * system.order)
        logs = heights[left] * (1 - share) + heights[right] * share
        adapted = replace(system, flex=np.exp(logs))
        roughness, edf, noise = _roughness_and_dof(adapted, penalty, within, rows)
    # The likelihood's Hessian is trace(S @ S) where the steps took the larger trace(S).
    information = np.diag(expected * (1 - 1 / (2 * system.order)))
    dof = np.trace(np.linalg.solve(information + prior, information)) - 1
    return Flex(np.exp(logs - np.average(logs, weights=system.weights)), max(float(dof), 0.0))


def _roughness_and_dof(
    system: StateSpace, penalty: float, within: float, rows: int
) -> tuple[FloatArray, FloatArray, float]:
    """Each stretch's penalty and penalized degrees of freedom, and the variance of the noise."""
    derivatives, cavity = system.solve(penalty)
    roughness = np.zeros(len(system.y))
    for node, weight in gauss_rule(system.order):
        highest = derivatives[:, -1]
        for k in reversed(range(system.order - 1)):
            highest = highest * system.gaps * (node / (k + 1)) + derivatives[:, system.order + k]
        roughness += weight * highest**2
    roughness *= penalty * system.gaps / system.flex
    leverage = system.weights / (cavity.precision + system.weights)
    trace, rss = leverage.sum(), system.weights @ (system.y - derivatives[:, 0]) ** 2
    noise = (within + rss + roughness.sum()) / max(rows - system.unpenalized, 1)
    edf = (leverage + np.roll(leverage, -1)) * (system.gaps > 0)
    edf *= max(trace - system.unpenalized, 0) / max(edf.sum(), 1e-300)
    return roughness, edf, float(noise)


def _gather(
    values: FloatArray, left: IntArray, right: IntArray, share: FloatArray, nodes: int
) -> FloatArray:
    """Split each stretch's value between the nodes on either side."""
    parts = np.append(values * (1 - share), values * share)
    return np.bincount(np.append(left, right), parts, nodes).astype(np.float64)
