"""What an outer split leaves behind."""

from typing import NamedTuple

import numpy as np

from tikhon.losses import Loss
from tikhon.plain import FloatArray, IntArray


class Predicted(NamedTuple):
    """Held-out rows, all or a random sample, with what the procedure and the baseline said.

    Numbers are in the target's units. For classes ``y`` holds codes, and the predictions have a
    column per class: probabilities, or margins under the hinge loss. Rows that share a code in
    ``units`` (a group, a period, one row held out twice) don't count as independent.
    """

    rows: IntArray
    y: FloatArray
    model: FloatArray
    baseline: FloatArray
    weights: FloatArray
    units: IntArray

    def losses(self, loss: Loss) -> FloatArray:
        """Each row's weighted loss, shaped (rows, 2[, targets]): the model's, the baseline's."""
        both = np.stack([self.model, self.baseline], axis=1)
        return (loss.risk_of_predictions(self.y[:, None], both).T * self.weights).T


class Fold(NamedTuple):
    """One outer split. ``loss`` and ``baseline_loss`` are weighted sums over all held-out rows,
    and ``weight`` is those rows' total. ``selected`` tells, by name, which columns its fit used,
    and ``scores`` are those of the user's scorers. If some kinds of row were more often sampled
    for ``predicted``, their weights there were multiplied by ``shares`` to make up for it."""

    loss: float | FloatArray
    baseline_loss: float | FloatArray
    weight: float
    predicted: Predicted
    selected: dict[str, bool] | None = None
    scores: dict[str, float] | None = None
    shares: FloatArray | None = None
