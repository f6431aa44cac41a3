"""What choosing the knob adds to a band.

A model's own variance takes its knob as known. Where the data would also allow a more flexible
fit, a band at the chosen one borrows a certainty that they don't give: a weak curve that was
smoothed to a line gets the band of a line.

References
----------
Burnham and Anderson (2002), Model Selection and Multimodel Inference, 2nd edition, section 4.3.
"""

import numpy as np

from tikhon.contracts import Choice
from tikhon.losses import Loss
from tikhon.plain import FloatArray

# A risk below this is rounding, and leaves nothing to be unsure of.
_TINY = 1e-250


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
