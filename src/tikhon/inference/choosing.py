"""What choosing the knob adds to a band.

A model's own variance takes its knob as known. Where the data would also allow a more flexible
fit, a band at the chosen one borrows a certainty that they don't give: a weak curve that was
smoothed to a line gets the band of a line.

Forward folds train on a fraction of the rows, and so rule out fits that the whole table would
allow. Their candidates are weighed by Mallows' Cp instead.

References
----------
Burnham and Anderson (2002), Model Selection and Multimodel Inference, 2nd edition, section 4.3.
"""

from dataclasses import replace

import numpy as np

from tikhon.contracts import Choice, Model
from tikhon.data.sample import Sample
from tikhon.losses import Loss
from tikhon.plain import FloatArray

# A risk below this is rounding, and leaves nothing to be unsure of.
_TINY = 1e-250
_VARIANCE_ROWS = 50


def on_whole_table(
    choice: Choice, sample: Sample, count: int, plain: Model, model: Model
) -> Choice:
    """The choice with Cp for its risks, if forward folds made it.

    ``model`` is ``plain`` with a variance that allows for the noise as it is.
    """
    curve, loss = choice.curve, sample.loss
    if sample.time is None or not curve.folds.shape[1] or np.isnan(choice.dof).any():
        return choice
    train = np.take_along_axis(curve.train, np.array(choice.index)[None], axis=0)[0]
    level = np.minimum(train / np.maximum(1 - choice.dof / count, 1 / count), choice.risk)
    level = np.full_like(level, loss.dispersion) if loss.known_dispersion else level
    x = sample.x[:: len(sample) // _VARIANCE_ROWS + 1]
    before, after = (None, None) if model is plain else (plain.variance(x), model.variance(x))
    if before is not None and after is not None and before.all():
        ratios = np.mean(after / before, axis=0) * sample.count / len(sample)
        level = level * np.reshape(ratios, np.shape(level))
    # Each target's risks are in units of its own level.
    level = np.maximum(level, _TINY)
    curve = replace(curve, train=curve.train / level)
    curve = replace(curve, risk=curve.train + 2 * curve.dof / count)
    return replace(choice, curve=curve, noise_level=1.0)


def choice_factor(choice: Choice, loss: Loss, count: int) -> float | FloatArray:
    """The variance over the candidates, by Akaike weights, as a multiple of the chosen one's.

    On average over the rows, and in units of the dispersion over their count, a candidate's own
    variance is its degrees of freedom, and its squared distance is what it gains in training loss.
    """
    curve = choice.curve
    columns = (one.reshape(len(curve), -1).T for one in (curve.risk, curve.dof, curve.train))
    factors = np.ones(np.size(choice.index))
    for k, (risk, dof, train) in enumerate(zip(*columns, strict=True)):
        index, known = np.ravel(choice.index)[k], np.flatnonzero(np.isfinite(risk) & (dof > 0))
        dispersion = loss.dispersion if loss.known_dispersion else float(np.ravel(choice.risk)[k])
        dispersion = choice.noise_level or dispersion
        if len(known) < 2 or index not in known or not _TINY < dispersion < np.inf:
            continue
        known = known[np.argsort(dof[known])]
        excess = (risk[known] - risk[known].min()) / (1 if choice.method == "REML" else dispersion)
        # However densely the candidates lie, equal ratios of degrees of freedom count the same.
        logs = np.log(dof[np.concatenate([known[:1], known, known[-1:]])])
        weights = np.exp(-count * excess / 2) * (logs[2:] - logs[:-2])
        variances = dof[known] + count * (train[index] - train[known]) / dispersion
        if weights.any():
            factors[k] = weights @ np.maximum(variances / dof[index], 1) / weights.sum()
    return factors if np.ndim(choice.index) else float(factors[0])
