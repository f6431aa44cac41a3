"""A network with one hidden layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.contracts import Model
from tikhon.data.layout import Layout
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import Columns, FloatArray, Matrix

ACTIVATIONS = {"sigmoid": (2.0, 0.5), "tanh": (1.0, 0.0)}
"""Each is ``middle + tanh(a / gain) / gain``, and listed as ``(gain, middle)``."""


@dataclass(frozen=True, eq=False)
class NetworkModel(Model):
    """``activation(x @ hidden_coef + hidden_intercept) @ coef + intercept``, in the user's units.

    With no hidden units, ``coef`` weighs the inputs.
    """

    layout: Layout
    activation: str
    hidden_coef: FloatArray
    hidden_intercept: FloatArray
    coef: FloatArray
    intercept: FloatArray
    input_sd: FloatArray

    def predict(self, x: Matrix) -> FloatArray:
        gain, middle = ACTIVATIONS[self.activation]
        inner, bias = self.hidden_coef / gain, self.hidden_intercept / gain

        def of_block(rows: slice) -> FloatArray:
            features = self.layout.expand(x[rows])
            if not len(bias):
                return features @ self.coef
            features = features @ inner
            features += bias
            return np.tanh(features, out=features) @ self.coef / gain + middle * self.coef.sum(0)

        blocks = row_blocks(len(x), sum(inner.shape))
        work = len(x) * len(bias) * (len(inner) + 20)
        return np.concatenate(map_threads(of_block, blocks, work)) + self.intercept

    def interacting(self, width: int) -> list[Sequence[int]]:
        return [range(width)] if len(self.hidden_intercept) else []

    def importance(self) -> FloatArray:
        """Each input's share of the standardized weight on all routes to the outputs."""
        routes = np.linalg.norm(self.coef.reshape(len(self.coef), -1), axis=1)
        if len(self.hidden_intercept):
            routes = np.abs(self.hidden_coef) @ routes
        routes = routes * self.input_sd
        return routes / (routes.sum() or 1)

    def attributes(self) -> dict[str, Any]:
        return {
            "hidden_coef": self.hidden_coef.T,
            "hidden_intercept": self.hidden_intercept,
            "output_coef": self.coef.T,
            "intercept": self.intercept[()],
            "importance": self.importance(),
        }

    def tables(self) -> dict[str, Columns]:
        shares = self.importance()
        order = np.argsort(-shares, kind="stable")
        names = [self.layout.expanded_names[j] for j in order]
        return {"Inputs": {"input": names, "share of the weight": shares[order]}}
