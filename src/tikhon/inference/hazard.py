"""The baseline hazard of a Cox model, which turns a link into a survival curve."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.data import survival, targets
from tikhon.data.sample import Sample
from tikhon.errors import InputError, require_memory, suggest
from tikhon.plain import FloatArray, IntArray, Plain

# Survival is exactly zero long before the log of a cumulative hazard is this.
_MAX_LOG = 50


@dataclass(frozen=True, eq=False)
class BaselineHazard(Plain):
    """The log cumulative hazard at a link of zero, from each of the ``times`` on.

    Stratum k has the places ``edges[k]:edges[k + 1]``, of which the first is at -inf. Tied events
    add to it as in Efron's likelihood, which is what R's ``survfit`` does.
    """

    times: FloatArray
    log_cumulative: FloatArray
    edges: IntArray
    strata: tuple[str, ...] = ()

    @classmethod
    def of(cls, sample: Sample, link: FloatArray, weights: FloatArray) -> "BaselineHazard":
        """From the training rows' links, without any offset."""
        assert sample.follow_up is not None
        sets = sample.risk_sets
        local = sets.at(weights, sample.with_offset(link[None]))
        edges = np.flatnonzero(np.append(sets.slots.opens, True))
        sums = [np.cumsum(part) for part in np.split(local.baseline_hazards[0], edges[1:-1])]
        with np.errstate(divide="ignore"):
            logs = np.log(np.concatenate(sums)) - local.centres[0]
        return cls(sets.times, logs, edges, survival.strata(sample.follow_up)[0])

    def survival(self, link: FloatArray, times: Any, strata: Any = None) -> FloatArray:
        """The chance of no event up to and including each time: rows by times."""
        times = np.ravel(times)
        times = targets.numbers("times", times, len(times))
        if (times < 0).any():
            raise InputError(f"times can't be negative, but one is {times.min():g}.")
        require_memory(2 * len(link) * len(times), "These survival curves", "Give fewer times.")
        present, codes = np.unique(self._codes(strata, len(link)), return_inverse=True)
        logs = np.empty((len(present), len(times)))
        for row, k in zip(logs, present.tolist(), strict=True):
            own = slice(self.edges[k], self.edges[k + 1])
            row[:] = self.log_cumulative[own][np.searchsorted(self.times[own], times, "right") - 1]
        return np.exp(-np.exp(np.minimum(logs[codes] + link[:, None], _MAX_LOG)))

    def _codes(self, strata: Any, rows: int) -> IntArray:
        if bool(self.strata) != (strata is not None):
            raise InputError(
                "The model was fitted with strata, so it needs each row's to predict survival."
                if self.strata
                else "The model was fitted without strata, so it takes none."
            )
        if strata is None:
            return np.zeros(rows, np.intp)
        names = survival.stratum_names([strata] * rows if np.isscalar(strata) else strata, rows)
        for name in np.setdiff1d(names, self.strata).tolist():
            raise InputError(
                f"The training rows had no stratum {name!r}, so it has no baseline hazard. "
                f"{suggest(name, self.strata)}"
            )
        return np.searchsorted(self.strata, names)
