"""Where approximate leave-one-out flatters a fit."""

import numpy as np

from tikhon.data.sample import Sample

# Events are rare if they are under this share of the rows. Fewer than so many can be fenced in.
_RARE_SHARE, _FEW_EVENTS = 0.25, 25


def has_few_events(sample: Sample) -> bool:
    """One Newton step can't tell how far a fit that fences in each event falls without one."""
    events = len(sample) - np.unique(sample.y, return_counts=True)[1].max()
    return bool(events < min(_FEW_EVENTS, _RARE_SHARE * len(sample)))
