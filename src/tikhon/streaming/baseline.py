"""The best constant of some cells, under a loss that is known from its expansion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.contracts.expanding import Tangent
from tikhon.data.sample import Sample
from tikhon.plain import IntArray
from tikhon.streaming.sweep import Flat, Swept


@dataclass(frozen=True, eq=False)
class Baseline:
    """The ``first`` pass expands the loss about one constant, and the ``sample``, whose rows are
    in the cells ``labels``, tells what that misses."""

    flat: Flat
    sample: Sample
    labels: IntArray
    first: Swept

    def __call__(self, train: list[int], held: int) -> tuple[float, float]:
        """The constant of some cells, and its loss on another."""
        from scipy.optimize import minimize_scalar

        _, slope, curvature = self.first.flat[:, train].sum(axis=1)
        step = -slope / curvature
        # With drift or few groups, the constant is further than one Newton step.
        if step and np.isin(self.labels, train).any():
            with np.errstate(over="ignore", invalid="ignore"):
                step *= minimize_scalar(lambda times: self._rise(train, times * step), (0, 1)).x
        return self.flat.constant + step, self.first.flat[0, held] + self._rise([held], step)

    @cached_property
    def _tangent(self) -> Tangent:
        return self.flat.tangent(self.sample, np.full(len(self.sample), self.flat.constant))

    def _rise(self, cells: list[int], step: float) -> float:
        weight = sum(self.first.steady[k].target.weight for k in cells)
        expected = self.first.flat[1:, cells].sum(axis=1) @ [2 * step, step**2] / weight
        rows, link = np.flatnonzero(np.isin(self.labels, cells)), self.flat.constant + step
        rise = self._tangent.rise(rows, lambda x: np.full((len(x), 1), link), np.array([expected]))
        return float(weight * rise[0])
