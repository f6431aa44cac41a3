"""Learning how freely a spline may bend along x.

The logarithm of the flex is a broken line with a random walk as its prior, and climbs the
restricted likelihood. At the top, each stretch holds as much penalty, in units of the noise, as it
has degrees of freedom; a step moves each stretch by the log of that ratio (Schall's update).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tikhon.families.spline.smoother import Chain, gauss_rule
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


def learn_flex(chain: Chain, penalty: float, within: float, rows: int) -> Flex:
    """Start from the even spline at ``penalty``. ``within`` is the rows' error about the knots."""
    energy, freedom, noise = _balance(chain, penalty, within, rows)
    nodes = int(np.clip(freedom.sum() / _DOF_PER_NODE, 0, min(_MAX_NODES, len(freedom) // 4))) + 1
    if nodes < 2 or not noise > 0:
        return Flex(chain.flex, 0.0)
    # Nodes at equal steps of the degrees of freedom have equal evidence, however x is spread.
    place = (np.cumsum(freedom) - freedom / 2) / freedom.sum() * (nodes - 1 + chain.periodic)
    left = place.astype(np.intp).clip(0, nodes - 2 + chain.periodic)
    right, share = (left + 1) % nodes, place - left
    changes = (np.roll(np.eye(nodes), 1, axis=1) - np.eye(nodes))[: nodes - 1 + chain.periodic]
    prior = 2 * changes.T @ changes / _WALK
    heights = np.zeros(nodes)
    for _ in range(_STEPS):
        held, due = (
            _gather(v, left, right, share, nodes) + 1e-9 for v in (energy / noise, freedom)
        )
        slope = held - due - prior @ heights
        # This is near the logarithmic mean, with which a step is the log of the ratio.
        curvature = np.diag(np.maximum((held + due + 4 * np.sqrt(held * due)) / 6, 1e-3))
        heights += np.clip(1.5 * np.linalg.solve(curvature + prior, slope), -3, 3)
        heights = np.clip(heights, -_MAX_LOG_FLEX * chain.order, _MAX_LOG_FLEX * chain.order)
        logs = heights[left] * (1 - share) + heights[right] * share
        energy, freedom, noise = _balance(replace(chain, flex=np.exp(logs)), penalty, within, rows)
    # The likelihood's curvature is trace(S @ S) where the steps took the larger trace(S).
    information = np.diag(due * (1 - 1 / (2 * chain.order)))
    dof = np.trace(np.linalg.solve(information + prior, information)) - 1
    return Flex(np.exp(logs - np.average(logs, weights=chain.weights)), max(float(dof), 0.0))


def _balance(
    chain: Chain, penalty: float, within: float, rows: int
) -> tuple[FloatArray, FloatArray, float]:
    """Each stretch's penalty and penalized degrees of freedom, and the variance of the noise."""
    derivatives, others = chain.solve(penalty)
    energy = np.zeros(len(chain.y))
    for node, weight in gauss_rule(chain.order):
        bend = derivatives[:, -1]
        for k in reversed(range(chain.order - 1)):
            bend = bend * chain.gaps * (node / (k + 1)) + derivatives[:, chain.order + k]
        energy += weight * bend**2
    energy *= penalty * chain.gaps / chain.flex
    leverage = chain.weights / (others.precision + chain.weights)
    trace, error = leverage.sum(), chain.weights @ (chain.y - derivatives[:, 0]) ** 2
    noise = (within + error + energy.sum()) / max(rows - chain.unpenalized, 1)
    freedom = (leverage + np.roll(leverage, -1)) * (chain.gaps > 0)
    freedom *= max(trace - chain.unpenalized, 0) / max(freedom.sum(), 1e-300)
    return energy, freedom, float(noise)


def _gather(
    values: FloatArray, left: IntArray, right: IntArray, share: FloatArray, nodes: int
) -> FloatArray:
    """Split each stretch's value between the nodes on either side."""
    parts = np.append(values * (1 - share), values * share)
    return np.bincount(np.append(left, right), parts, nodes).astype(np.float64)
