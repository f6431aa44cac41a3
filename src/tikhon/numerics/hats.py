"""Broken lines: linear between knots, and level beyond the outer ones."""

import numpy as np

from tikhon.plain import FloatArray


def hats(values: FloatArray, knots: FloatArray) -> FloatArray:
    """A column for each knot, which is 1 there and 0 at the others. Rows sum to 1."""
    return np.column_stack([np.interp(values, knots, one) for one in np.eye(len(knots))])


def spaced(knots: FloatArray, resolution: float) -> FloatArray:
    """Rising knots, of which a run that lies within ``resolution`` becomes its middle."""
    runs = [[knots[0]]]
    for knot in knots[1:]:
        if knot - runs[-1][0] > resolution:
            runs.append([])
        runs[-1].append(knot)
    middles = np.array([(run[0] + run[-1]) / 2 for run in runs])
    return middles if len(middles) == len(knots) else spaced(middles, resolution)
