"""A model of quantiles: two of its levels are an interval, once each covers what it says.

References
----------
Romano, Patterson and Candès (2019), Conformalized quantile regression, NeurIPS 32.
"""

import numpy as np

from tikhon.contracts import HeldOut, Selected
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.inference.quantiles import design_effect, ranked_ends
from tikhon.inference.serial_errors import dependent_blocks
from tikhon.losses.quantile import less_offset, weighted_quantile
from tikhon.plain import FloatArray


def conformalized(sample: Sample, selected: Selected) -> Selected:
    """With each level moved outwards until it leaves its share of held-out rows beyond it.

    A fit is drawn towards its own rows, and so errs inwards. The median has no such side.
    """
    (model, choice, (rows, links)), levels = selected, np.array(sample.loss.levels)
    if (levels == 0.5).all():
        return selected
    y, weights = less_offset(sample.y, sample.offset)[rows, None], sample.weights[rows]
    unseen, seen = (y - one.reshape(len(y), -1) for one in (links, model.predict(sample.x[rows])))
    blocks, shifts = dependent_blocks(sample, choice), np.zeros(len(levels))
    # Kish's effective count. Counts are no uneven weights.
    count = sample.count if sample.count > len(sample) else len(sample) / np.mean(sample.weights**2)
    drawn = sample.time is None and len(rows) < len(sample)
    for k, level in enumerate(levels.tolist()):
        beyond = unseen[:, k] * (side := np.sign(level - 0.5)) > 0
        worth = count / design_effect(1.0 * beyond, None if blocks is None else blocks[rows])
        tail = np.array(min(level, 1 - level))
        end = ranked_ends(unseen[:, k], weights, worth, worth, tail)[int(side > 0)]
        # The fit's own residuals share the luck of the draw.
        own = weighted_quantile(seen[:, k], weights, level) if drawn else 0.0
        shifts[k] = side * max(side * (end - own), 0)
    moves = shifts.reshape(links.shape[1:])
    return Selected(model.shifted(moves), choice, HeldOut(rows, links + moves))


def between_levels(levels: tuple[float, ...], predictions: FloatArray, level: float) -> FloatArray:
    """The two columns that leave ``(1 - level) / 2`` of new rows on each side."""
    ends = (1 - level) / 2, (1 + level) / 2
    low, high = (_position(levels, end) for end in ends)
    if low is not None and high is not None:
        return predictions.T[[low, high]]
    paired = [one for one in levels if one < 0.5 and _position(levels, 1 - one) is not None]
    other = f", or ask for the level {1 - 2 * paired[0]:g}" if paired else ""
    raise InputError(
        f"An interval of level {level:g} lies between the quantiles {ends[0]:g} and {ends[1]:g}, "
        f"and this model has {', '.join(f'{one:g}' for one in levels)}. Fit it with "
        f"loss=tk.losses.Quantile([{ends[0]:g}, {ends[1]:g}]) or --quantiles "
        f"{ends[0]:g},{ends[1]:g}{other}."
    )


def _position(levels: tuple[float, ...], wanted: float) -> int | None:
    return next((k for k, one in enumerate(levels) if np.isclose(one, wanted, 0, 1e-9)), None)
