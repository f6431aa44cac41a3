"""Cohorts for Cox models. A row is covered if its event falls in the middle 90% of its curve."""

from dataclasses import dataclass

import numpy as np

FRESH_ROWS = 600


@dataclass(frozen=True)
class Cohort:
    """Weibull times whose log hazard is ``x0 - x1 / 2``, followed for up to ``end``."""

    rows: int = 300
    columns: int = 3
    end: float = 2.0
    step: float = 0.0
    delayed: bool = False
    strata: int = 1
    curved: bool = False
    weighted: bool = False
    may_refuse: bool = False

    @property
    def models(self):
        return ("additive-cox",) if self.curved else ("linear-cox", "lasso-cox", "additive-cox")

    def draw(self, rows, rng):
        x, strata = rng.uniform(-1.7, 1.7, (rows, self.columns)), rng.integers(0, self.strata, rows)
        link = (np.sin(2 * x[:, 0]) if self.curved else x[:, 0]) - x[:, 1] / 2
        waits = (rng.exponential(size=rows) / np.exp(link)) ** (2 / (3 + strata))
        return x, link, np.ceil(waits / self.step) * self.step if self.step else waits, strata


COHORTS = {
    "censored": Cohort(),
    "few-events": Cohort(rows=600, end=0.15),
    "tied-times": Cohort(step=0.1),
    "delayed-entry": Cohort(rows=500, delayed=True),
    "strata": Cohort(rows=450, strata=3),
    "idle-columns": Cohort(columns=15),
    "curved-hazard": Cohort(rows=500, curved=True),
    "weighted-cohort": Cohort(weighted=True),
}


def measure_survival(cohort, model, seed, level=0.9, band_level=0.95):
    """Yield ``(kind, name, value)`` for one seed."""
    rng = np.random.default_rng(seed)
    x, link, waits, strata = cohort.draw(cohort.rows, rng)
    ends = np.minimum(rng.exponential(4, len(x)), cohort.end)
    entry = np.maximum(rng.uniform(-0.5, 0.5, len(x)), 0) * cohort.delayed
    seen = entry < (duration := np.minimum(waits, ends))
    given = {"event": waits <= ends, "entry": entry, "strata": strata}
    given |= {"sample_weight": rng.uniform(0.1, 2, len(x))} if cohort.weighted else {}
    fitted = model.make().fit(x[seen], duration[seen], **{k: v[seen] for k, v in given.items()})
    centre = np.average(link, weights=seen * given.get("sample_weight", 1))

    x, link, waits, strata = cohort.draw(FRESH_ROWS, rng)
    predicted, link = fitted.predict(x), link - centre
    yield "figure", "over baseline", np.var(predicted - link) / np.var(link)
    if model.bands:
        lower, upper = fitted.predict_interval(x, band_level, kind="confidence")
        yield "band", "the log hazard", np.mean((lower <= link) & (link <= upper))
    # A curve jumps at tied times, and says nothing past the end, so a place is drawn in between.
    before, after = (
        fitted.predict_survival(x, times, strata).diagonal() for times in (waits - 1e-9, waits)
    )
    after = after * (waits <= cohort.end)
    inside = np.abs(after + rng.random(len(x)) * (before - after) - 0.5) <= level / 2
    yield "figure", "coverage", inside.mean()
    yield "figure", "oracle coverage", level
    thirds = np.array_split(inside[np.argsort(predicted)], 3)
    for place, third in zip(("low", "middle", "high"), thirds, strict=True):
        yield "part", f"{place} third of the prediction", third.mean()
