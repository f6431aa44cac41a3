"""Finishing only the candidates that add to the blend.

Each is first tried on a share of the rows. The one that would add most is tried on more, and in the
end finished; the others are then judged against the better blend. Nothing depends on the clock.

References
----------
Maron and Moore (1997), The racing algorithm: model selection for lazy learners, Artificial
Intelligence Review 11.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tikhon.auto.blending import Gain, blend_shares, least_gain, mixed, paired_gain
from tikhon.auto.trials import Plan, Result, Trial
from tikhon.data.sample import Sample
from tikhon.numerics.threads import map_threads
from tikhon.plain import FloatArray
from tikhon.selection import progress

# A first preview has so many rows, and each further one so many times more.
_FIRST_ROWS, _GROWTH = 2000, 3
# A member with such a share shows that others of its kind are worth a try.
_FAIR_SHARE = 0.12


class Race:
    """``held`` are the plan's judged rows. ``finish`` gives a trial's result, if that is sound."""

    def __init__(self, held: Sample, plan: Plan, finish: Callable[[Trial], list[Result]]) -> None:
        self.held, self.plan, self.finish = held, plan, finish
        self.results: list[Result] = []
        self._previews: dict[Trial, _Preview] = {}
        self._blend = np.full((len(held), *held.constant.shape), held.constant)
        self._shares: FloatArray = np.zeros(0)

    def enter(self, sure: list[Trial], doubtful: list[Trial], side_by_side: bool = True) -> None:
        """Finish some trials and preview others. Splits allow no preview."""
        if self.plan.splits:
            self.results += [result for trial in sure + doubtful for result in self.finish(trial)]
            return
        if doubtful:
            progress.info("previewing %s", ", ".join(trial.name for trial in doubtful))

        def start(trial: Trial) -> list[Result]:
            if trial in sure:
                return self.finish(trial)
            self._previews[trial] = self._preview(trial, _FIRST_ROWS / len(self.held))
            return []

        # Keys in a fixed order, since that settles ties.
        self._previews |= dict.fromkeys(doubtful, _Preview(0, self._blend))
        started = map_threads(start, doubtful[::-1] + sure, np.inf if side_by_side else 0)
        self.results += [result for results in started for result in results]

    def run(self) -> set[str]:
        """Settles every preview, and names the candidates that have a fair share of the blend."""
        price = least_gain(len(self.held))
        while True:
            self._reblend()
            gains = {trial: self._gain(preview) for trial, preview in self._previews.items()}
            self._previews = {t: one for t, one in self._previews.items() if gains[t].upper > price}
            if not self._previews:
                shares = zip(self.results, self._shares, strict=True)
                return {result.name for result, share in shares if share > _FAIR_SHARE}
            best = max(self._previews, key=gains.__getitem__)
            share, gain = self._previews[best].share, gains[best].estimate
            # A doubtful gain is measured again, while that is cheap beside the whole fit.
            if gain <= price or (gain < _GROWTH * price and _GROWTH**2 * share < 1):
                self._previews[best] = self._preview(best, _GROWTH * share)
            else:
                del self._previews[best]
                self.results += self.finish(best)

    def _gain(self, preview: "_Preview") -> Gain:
        """Once all rows have been seen, there is nothing more to hope for."""
        links = preview.links
        known = np.flatnonzero(np.isfinite(links.reshape(len(links), -1)).all(axis=1))
        if not len(known):
            return Gain(0.0, 0.0)
        gain = paired_gain(self.held.take(known), self._blend[known], links[known])
        seen = len(known) == len(links) or preview.share >= _GROWTH
        return Gain(gain.estimate, gain.estimate) if seen else gain

    def unexplained(self) -> float:
        """The share of a constant's deviance that the blend leaves."""
        whole = self.held.deviance(np.full_like(self._blend, self.held.constant))
        return self.held.deviance(self._blend) / whole if whole else 1.0

    def _preview(self, trial: Trial, share: float) -> "_Preview":
        return _Preview(share, self.plan.of_judged(trial.preview(share)))

    def _reblend(self) -> None:
        if len(self._shares) < len(self.results):
            held, excess = self.held, [result.excess for result in self.results]
            links = np.stack([self.plan.of_judged(result.links) for result in self.results], axis=1)
            self._shares = blend_shares(held, links, excess)
            self._blend = mixed(self._shares[None], links, held.constant)[:, 0]


class _Preview(NamedTuple):
    share: float
    links: FloatArray
