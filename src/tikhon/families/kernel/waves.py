"""Finding a wave that a kernel fit has missed, in the periodogram of its residuals."""

import numpy as np

from tikhon.plain import FloatArray

# In radians per standard deviation. A peak is about this wide, so none falls between two steps.
_SPACING = 1.0
# Up to 26 cycles across a uniform column, or 6 along each of a pair.
_FREQUENCIES, _PAIR_FREQUENCIES = 48, 12
_MOST_PAIRED = 20  # Columns. The pairs of more would cost as much as a step of the search.
_FALSE_ALARMS = 0.02  # The chance that noise alone shows a wave.
# A kernel follows waves of up to so many radians per width: a slower one was not missed.
_FOLLOWED = 2.0


def missed_wave(points: FloatArray, residuals: FloatArray, scales: FloatArray) -> FloatArray | None:
    """The scales that would follow the clearest wave along one column or two, if there is any.

    ``points`` are in standard deviations, and ``scales`` are one over the widths in those.
    """
    count, width = points.shape
    frequencies = _SPACING * np.arange(1, _FREQUENCIES + 1)
    missed = frequencies > _FOLLOWED * scales[:, None]
    angles = points.astype(np.float32)[:, :, None] * frequencies.astype(np.float32)
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    residuals = residuals.astype(np.float64)
    outputs = (residuals / (np.linalg.norm(residuals, axis=0) + 1e-300)).T.astype(np.float32)
    # The powers of noise are standard exponential. Slow waves, the commoner, need less power.
    rarity = np.log(len(outputs) * width * frequencies**2 / _FALSE_ALARMS)
    sums = (outputs @ waves.reshape(count, -1)).reshape(len(outputs), 2, width, -1)
    searches = [(np.square(sums).sum(axis=1).max(axis=0) - rarity) * missed]
    if 1 < width <= _MOST_PAIRED:
        slow = waves[..., :_PAIR_FREQUENCIES].reshape(count, -1)
        shape, missed = (2, width, _PAIR_FREQUENCIES), missed[:, :_PAIR_FREQUENCIES]
        sums = np.stack([(slow.T * own) @ slow for own in outputs]).reshape(-1, *shape, *shape)
        (cc, cs), (sc, ss) = sums.transpose(1, 4, 0, 2, 3, 5, 6)
        powers = np.maximum((cc - ss) ** 2 + (cs + sc) ** 2, (cc + ss) ** 2 + (cs - sc) ** 2)
        wanted = (missed[:, :, None, None] | missed) & ~np.eye(width, dtype=bool)[:, None, :, None]
        rarity = np.log(len(outputs) * wanted.size / _FALSE_ALARMS)
        searches.append((powers.max(axis=0) - rarity) * wanted)
    powers, found = max(searches, key=np.max), np.zeros(width)
    if not powers.max() > 0:
        return None
    peak = np.array(np.unravel_index(powers.argmax(), powers.shape))
    found[peak[::2]] = frequencies[peak[1::2]] / _FOLLOWED
    return found
