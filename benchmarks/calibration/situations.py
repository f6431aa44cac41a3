"""Populations whose truth is known, and what happens to their rows before a user fits them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit, ndtr

FRESH_ROWS = 1500
TRIALS = 20
INVERSE_LINKS = {"identity": lambda link: link, "log": np.exp, "logit": expit}


@dataclass(frozen=True)
class Rows:
    x: np.ndarray
    link: np.ndarray
    """The true link, without the effect of the row's group."""
    live: np.ndarray
    """False for a dormant row, whose columns and target are all zero."""
    weights: np.ndarray
    groups: np.ndarray
    counts: np.ndarray
    y: np.ndarray

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return Rows(**{name: values[index] for name, values in vars(self).items()})


# Noises draw a target about its mean. They broadcast over a leading axis of replicates.


def normal(sd):
    return lambda mean, rows, rng: rng.normal(mean, sd)


def poisson(mean, rows, rng):
    return rng.poisson(mean).astype(float)


def gamma(mean, rows, rng):
    return rng.gamma(3, mean / 3)


def bernoulli(mean, rows, rng):
    return (rng.random(mean.shape) < mean).astype(float)


def share(mean, rows, rng):
    return rng.binomial(TRIALS, mean) / TRIALS


def overdispersed_share(mean, rows, rng):
    return share(rng.beta(5 * mean, 5 * (1 - mean)), rows, rng)


def compound_poisson(mean, rows, rng):
    return rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))


def student(mean, rows, rng):
    return mean + rng.standard_t(3, mean.shape)


def lognormal(mean, rows, rng):
    return mean * rng.lognormal(-(0.7**2) / 2, 0.7, mean.shape)


def exponential(mean, rows, rng):
    return mean + rng.exponential(size=mean.shape) - 1


def rounded(mean, rows, rng):
    return np.round(rng.normal(mean, 2))


def overdispersed(mean, rows, rng):
    return poisson(gamma(mean, rows, rng), rows, rng)


def half_zeros(noise):
    return lambda mean, rows, rng: noise(2 * mean, rows, rng) * (rng.random(mean.shape) < 0.5)


def normal_average(mean, rows, rng):
    return rng.normal(mean, 1 / np.sqrt(rows.weights))


def gamma_average(mean, rows, rng):
    return rng.gamma(2 * rows.weights, mean / (2 * rows.weights))


def fanning(mean, rows, rng):
    return rng.normal(mean, 0.3 + 1.7 * rows.x[:, -1])


@dataclass(frozen=True)
class Target:
    link: str
    noise: Callable
    intercept: float = 0.0
    scale: float = 1.0
    """Multiplies the effects of the columns and of the groups."""


NUMBER = Target("identity", normal(1))
COUNT = Target("log", poisson, intercept=2.5, scale=0.5)
AMOUNT = Target("log", gamma, intercept=1.0, scale=0.5)
CLASS = Target("logit", bernoulli)
SHARE = Target("logit", share)
EVERY_LOSS = {
    "squared": NUMBER,
    "poisson": COUNT,
    "gamma": AMOUNT,
    "logistic": CLASS,
    "binomial": SHARE,
    "negative-binomial": replace(COUNT, noise=overdispersed),
    "tweedie": replace(AMOUNT, noise=compound_poisson),
    "huber": replace(NUMBER, noise=student),
}


def number(noise, **changes):
    return {"squared": replace(NUMBER, noise=noise, **changes)}


def also_squared(loss, target):
    """Users fit counts and amounts by least squares too."""
    return {"squared": target, loss: target}


# Effects of one column.


def line(slope, centre=0.5):
    return lambda x: slope * (x - centre)


def bent(x):
    return 3 * (x - 0.5) + 0.6 * np.sin(2 * np.pi * x)


def sine(x):
    return np.sin(2 * np.pi * x)


def bump(x):
    return np.sin(4 * x - 2) + 2 * np.exp(-120 * (x - 0.5) ** 2)


def weakly_curved(x):
    return np.exp(2 * x) / 4 - (np.e**2 - 1) / 8


# Predictors.


def uniform(rng, shape):
    return rng.random(shape)


def levels(count):
    return lambda rng, shape: rng.integers(count, size=shape) / (count - 1)


def mostly_zero(rng, shape):
    return rng.random(shape) * (rng.random(shape) < 0.1)


def skewed(rng, shape):
    return rng.lognormal(0, 1.5, shape)


def coded_first(rng, shape):
    return np.column_stack([levels(15)(rng, shape[0]), rng.random(shape)[:, 1:]])


def persistent(rng, shape, rho):
    """Standard normal AR(1) series, down the first axis."""
    steps = rng.normal(size=shape)
    steps[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], steps, axis=0)


def in_order(rng, shape):
    """The first column rises from row to row."""
    x = rng.random(shape)
    return x[np.argsort(x[:, 0])]


def slow(rng, shape):
    return ndtr(persistent(rng, shape, 0.8))


def panel(rng, shape):
    """Five series, one after another, with slow columns."""
    series = np.arange(shape[0]) * 5 // shape[0]
    return np.column_stack([series / 4, slow(rng, shape)[:, 1:]])


def design(rng, shape):
    """Five settings of the first column by two of each other, as evenly as the rows allow."""
    run = np.arange(shape[0])
    return np.column_stack([run % 5 / 4, *(run // (5 * 2**j) % 2 for j in range(shape[1] - 1))])


# Weights.


def claims(rng, rows):
    return rng.choice([1.0, 25.0], rows)


def lognormal_weights(sigma):
    return lambda rng, rows: rng.lognormal(0, sigma, rows)


# What happens to the training rows.


def repeated(times):
    """Copies, in random order. ``times(rows, rng)`` says how often each row appears."""
    return lambda rows, rng: rows[rng.permutation(np.repeat(range(len(rows)), times(rows, rng)))]


def pasted(times):
    return lambda rows, rng: rows[np.tile(range(len(rows)), times)]


def one_to_eleven(rows, rng):
    return rng.integers(1, 12, len(rows))


def positives_five_times(rows, rng=None):
    return np.where(rows.y == 1, 5, 1)


joined = repeated(one_to_eleven)
few_duplicates = repeated(lambda rows, rng: 1 + (rng.random(len(rows)) < 0.04))
first_row_often = repeated(lambda rows, rng: np.where(np.arange(len(rows)) == 0, 100, 1))
live_rows_thrice = repeated(lambda rows, rng: np.where(rows.live, 3, 1))


def tabulated(rows, rng):
    table = np.column_stack([rows.x, rows.y])
    _, first, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
    return replace(rows[first], counts=counts)


def counts_as_weights(rows, rng):
    return replace(rows, weights=rows.counts.astype(float), counts=np.ones_like(rows.counts))


def gross_target(rows, rng):
    return replace(rows, y=np.where(np.arange(len(rows)) == 0, 9999.0, rows.y))


# Rows that training never shows.


def unseen_codes(x):
    return np.isin(np.round(14 * x[:, 0]), [2, 7, 12])


def corner(x):
    return (np.abs(x[:, 0] - 0.5) < 0.12) if x.shape[1] == 1 else (x[:, :2] > 0.55).all(axis=1)


@dataclass(frozen=True)
class Situation:
    rows: int = 300
    columns: int = 4
    targets: dict = field(default_factory=lambda: EVERY_LOSS)
    """The target for each loss that suits the situation."""
    predictors: Callable = uniform
    effects: tuple | None = None
    """A function for each leading column. By default, lines for linear models, else a bend too."""
    curved: bool = False
    """Whether ``effects`` are beyond the reach of a straight line."""
    categories: int = 0
    """How many leading columns are text. One-column models get the number behind it."""
    unit: float = 1.0
    dormant: float = 0.0
    weights: Callable | None = None
    weighted_future: bool = False
    """Whether new rows have weights too, which ``predict_interval`` is given."""
    group_size: int = 1
    group_sd: float = 0.0
    group_columns: tuple = ()
    groups_given: bool = True
    autocorrelation: float = 0.0
    """That of the training rows' shifts of ``group_sd``, from one row to the next."""
    times: int | None = None
    """If ``time`` is given: how many rows pass before it starts again."""
    steps: tuple = ()
    withheld: Callable | None = None
    """Which rows of the population are kept out of training."""
    missing_later: float = 0.0
    importance: Callable | None = None
    """How much each fresh row counts in the true risk, where not as its weight says."""
    watched: int = 0
    """The column whose thirds are parts."""
    parts: dict = field(default_factory=dict)
    bands: bool = True
    effect_bands: bool = False
    may_refuse: bool = False
    judged: bool = True
    """False where nothing is promised, and the figures are only for comparison."""


@dataclass(frozen=True)
class Sample:
    """One seed of a situation, as one model meets it."""

    situation: Situation
    target: Target
    effects: tuple
    categories: int
    train: Rows
    fresh: Rows
    missing: np.ndarray

    def frame(self, rows):
        table = {f"x{j}": values * self.situation.unit for j, values in enumerate(rows.x.T)}
        for name in list(table)[: self.categories]:
            table[name] = [f"level {value:.2f}" for value in table[name]]
        return pd.DataFrame(table)

    def fresh_frame(self):
        frame = self.frame(self.fresh)
        if self.missing.any():
            frame.loc[self.missing, "x0"] = np.nan
        return frame

    def fit_arguments(self):
        rows, arguments = self.train, {}
        if (rows.weights != 1).any():
            arguments["sample_weight"] = rows.weights
        if (rows.counts != 1).any():
            arguments["counts"] = rows.counts
        if self.situation.group_size > 1 and self.situation.groups_given:
            arguments["groups"] = rows.groups
        if self.situation.times:
            arguments["time"] = np.arange(len(rows)) % self.situation.times
        return arguments

    def novel(self):
        """Which fresh rows are of a kind that training never showed."""
        withheld = self.situation.withheld
        return self.missing | (withheld(self.fresh.x) if withheld else False)

    def true_mean(self):
        """The mean of each fresh row, over new groups."""
        nodes, masses = np.polynomial.hermite_e.hermegauss(21)
        shifts = self.target.scale * self.situation.group_sd * nodes[:, None]
        means = INVERSE_LINKS[self.target.link](self.fresh.link + shifts)
        return self.fresh.live * np.average(means, axis=0, weights=masses)

    def replicates(self, count, rng):
        """Further targets for the fresh rows, each from a new group."""
        shifts = self.situation.group_sd * rng.normal(size=(count, len(self.fresh)))
        return _observe(self.fresh, self.target, shifts, rng)


def draw(situation, loss, seed, *, one_column=False, straight=False):
    """Training rows and fresh ones. Each fresh row is of a new group."""
    rng, target = np.random.default_rng(seed), situation.targets[loss]
    columns = 1 if one_column else situation.columns
    effects = situation.effects
    if effects is None:
        effects = (line(3) if straight else bent, line(2))
    effects = effects[:columns]
    train = _population(
        situation, target, effects, (situation.rows, columns), situation.group_size, rng
    )
    unrelated = replace(situation, autocorrelation=0.0)
    fresh = _population(unrelated, target, effects, (FRESH_ROWS, columns), 1, rng)
    if not situation.weighted_future:
        fresh = replace(fresh, weights=np.ones(FRESH_ROWS))
    if situation.withheld:
        train = train[~situation.withheld(train.x)]
    for step in situation.steps:
        train = step(train, rng)
    missing = rng.random(FRESH_ROWS) < situation.missing_later
    categories = 0 if one_column else situation.categories
    return Sample(situation, target, effects, categories, train, fresh, missing)


def _population(situation, target, effects, shape, group_size, rng):
    size, columns = shape
    x, groups = situation.predictors(rng, shape), np.arange(size) // group_size
    for j in situation.group_columns:
        if j < columns:
            x[:, j] = x[groups * group_size, j]
    live = rng.random(size) >= situation.dormant
    x[~live] = 0
    total = sum((effect(x[:, j]) for j, effect in enumerate(effects)), np.zeros(size))
    rows = Rows(
        x=x,
        link=target.intercept + target.scale * total,
        live=live,
        weights=situation.weights(rng, size) if situation.weights else np.ones(size),
        groups=groups,
        counts=np.ones(size, dtype=int),
        y=np.zeros(size),
    )
    shifts = situation.group_sd * persistent(rng, size, situation.autocorrelation)[groups]
    return replace(rows, y=_observe(rows, target, shifts, rng))


def _observe(rows, target, shifts, rng):
    mean = INVERSE_LINKS[target.link](rows.link + target.scale * shifts)
    return np.where(rows.live, target.noise(mean, rows, rng), 0.0)


_QUIET = number(normal(0.3))
_CATEGORIES = Situation(columns=3, predictors=levels(3), categories=3)
_DORMANT = Situation(
    rows=500,
    targets={"squared": replace(NUMBER, intercept=6), "poisson": COUNT, "logistic": CLASS},
    dormant=0.6,
    parts={"dormant rows": lambda rows: ~rows.live, "live rows": lambda rows: rows.live},
    bands=False,
)
_DOSES = Situation(
    rows=6000,
    columns=1,
    targets={
        "squared": replace(NUMBER, noise=rounded),
        "poisson": COUNT,
        "logistic": replace(CLASS, intercept=-0.3),
    },
    predictors=levels(6),
    effects=(line(1),),
    steps=(tabulated,),
)
_CLAIMS = Situation(
    rows=400,
    targets=also_squared("gamma", replace(AMOUNT, noise=gamma_average)),
    weights=claims,
    weighted_future=True,
    parts={
        "rows of weight 1": lambda rows: rows.weights == 1,
        "rows of weight 25": lambda rows: rows.weights == 25,
    },
)
_PRECISION = replace(_CLAIMS, targets=number(normal_average))
_CLUSTERS = Situation(rows=400, group_size=20, group_sd=1.0)
_CLUSTER_COLUMNS = replace(_CLUSTERS, rows=600, group_size=15, group_columns=(1, 3))
_SERIAL_CURVE = Situation(
    rows=400,
    columns=1,
    targets=number(normal(1e-3)),
    predictors=in_order,
    effects=(sine,),
    curved=True,
    group_sd=0.3,
    autocorrelation=0.6,
)
_SERIAL_COLUMNS = Situation(
    rows=400,
    targets={"squared": replace(NUMBER, noise=normal(0.3)), "poisson": COUNT},
    predictors=slow,
    group_sd=0.7,
    autocorrelation=0.8,
    times=400,
    effect_bands=True,
)
_RARE = -3.75  # With the default effects at half their size, about 16 events in 600 rows.

CURVES = {
    f"{name}-{rows}": Situation(rows, 1, _QUIET, effects=(effect,), curved=name != "line")
    for name, effect in {"sine": sine, "bump": bump, "line": line(2)}.items()
    for rows in (100, 500)
}

# The first column's effect never falls, for the monotone models.
_RISING = Situation(rows=500, columns=2, curved=True, effect_bands=True)
RISING = {
    "sigmoid": replace(_RISING, effects=(lambda x: 2 * expit(15 * x - 7.5) - 1, line(1))),
    "threshold": replace(_RISING, effects=(lambda x: 4 * np.maximum(x - 0.6, 0), line(1))),
    "no-rise": replace(_RISING, effects=(np.zeros_like, line(1))),
    "few-doses": replace(_RISING, predictors=levels(5), effects=(np.sqrt,), effect_bands=False),
}

SITUATIONS = {
    # Independent rows.
    "clean": Situation(),
    "few-rows": Situation(rows=30),
    "pure-noise": Situation(effects=()),
    "useless-columns": Situation(rows=150, columns=40),
    "weak-curve": Situation(
        rows=500, effects=(sine, weakly_curved, line(1)), curved=True, effect_bands=True
    ),
    **CURVES,
    **RISING,
    # Rows that agree without being copies.
    "two-levels": Situation(3000, 1, predictors=levels(2), effects=(line(1),), categories=1),
    "categories": _CATEGORIES,
    "mostly-constant": Situation(predictors=mostly_zero),
    "rounded-target": Situation(columns=2, targets=number(rounded), predictors=levels(5)),
    "replicates": Situation(rows=120, columns=3, predictors=design),
    "dormant": _DORMANT,
    # Copies.
    "pasted-twice": Situation(rows=100, steps=(pasted(2),)),
    "joined": Situation(rows=100, steps=(joined,)),
    "few-duplicates": Situation(steps=(few_duplicates,)),
    "thirty-times": Situation(rows=60, steps=(pasted(30),)),
    "one-row-often": Situation(rows=200, steps=(first_row_often,)),
    "oversampled": Situation(
        targets={"logistic": replace(CLASS, intercept=-3.1)},
        steps=(repeated(positives_five_times),),
        importance=positives_five_times,
        bands=False,
    ),
    # Counts and weights.
    "counts": _DOSES,
    "counts-as-weights": replace(_DOSES, steps=(tabulated, counts_as_weights)),
    "claim-averages": _CLAIMS,
    "precision-weights": _PRECISION,
    "lognormal-weights": Situation(weights=lognormal_weights(2)),
    "wild-weights": Situation(weights=lognormal_weights(4)),
    "idle-weights": replace(_CLAIMS, targets={"squared": NUMBER, "gamma": AMOUNT}),
    # Noise.
    "fanning-noise": Situation(rows=400, targets=number(fanning), watched=-1),
    "heavy-tails": Situation(targets=number(student)),
    "skewed-noise": Situation(targets=number(exponential)),
    "gamma-noise": Situation(rows=100, targets=also_squared("gamma", replace(AMOUNT, scale=0.8))),
    "lognormal-noise": Situation(
        rows=400, targets=also_squared("gamma", replace(AMOUNT, noise=lognormal, scale=0.8))
    ),
    "never-negative": Situation(targets={"squared": replace(AMOUNT, scale=2)}),
    "zero-inflated": Situation(
        targets={
            "squared": replace(AMOUNT, noise=half_zeros(gamma)),
            "poisson": replace(COUNT, noise=half_zeros(poisson)),
        }
    ),
    "overdispersed": Situation(
        targets=also_squared("poisson", replace(COUNT, noise=overdispersed))
    ),
    "overdispersed-shares": Situation(
        targets={"binomial": replace(SHARE, noise=overdispersed_share)}
    ),
    "not-overdispersed": Situation(targets={"negative-binomial": COUNT}),
    # Groups.
    "clusters": _CLUSTERS,
    "cluster-columns": replace(_CLUSTER_COLUMNS, effect_bands=True),
    "clusters-not-given": replace(
        _CLUSTER_COLUMNS, effect_bands=True, groups_given=False, judged=False
    ),
    "person-effect": Situation(
        rows=400, targets={"poisson": Target("log", poisson, 1.5)}, group_size=5, group_sd=1.0
    ),
    # Serially correlated noise.
    "serial-curve": _SERIAL_CURVE,
    "serial-curve-timed": replace(_SERIAL_CURVE, autocorrelation=0.85, times=400),
    "serial-columns": _SERIAL_COLUMNS,
    "serial-trend": replace(_SERIAL_COLUMNS, predictors=in_order),
    "serial-panel": replace(
        _SERIAL_COLUMNS, rows=500, predictors=panel, times=100, categories=1, effect_bands=False
    ),
    "timed-white-noise": replace(_SERIAL_COLUMNS, autocorrelation=0.0),
    # New rows unlike the training rows.
    "missing-later": Situation(targets=EVERY_LOSS | _QUIET, missing_later=0.25, bands=False),
    "unseen-level": Situation(
        predictors=coded_first, categories=1, withheld=unseen_codes, bands=False
    ),
    "empty-corner": Situation(columns=2, targets=EVERY_LOSS | _QUIET, withheld=corner),
    # Invitations to a wild fit.
    "rare-events": Situation(
        rows=600,
        columns=3,
        targets={
            "poisson": replace(COUNT, intercept=_RARE),
            "logistic": replace(CLASS, intercept=_RARE, scale=0.5),
        },
    ),
    "gross-target": Situation(
        200, targets={"squared": NUMBER, "huber": NUMBER}, steps=(gross_target,), bands=False
    ),
    "skewed-column": Situation(
        rows=200, targets=EVERY_LOSS | _QUIET, predictors=skewed, effects=(np.log,), curved=True
    ),
    "fast-wave": Situation(
        rows=400,
        targets=number(normal(0.05)),
        effects=(lambda x: sine(3 * x), line(1)),
        curved=True,
    ),
    "huge-units": Situation(unit=1e200, may_refuse=True),
    "tiny-units": Situation(unit=1e-200, may_refuse=True),
    # Combinations.
    "copies+categories": replace(_CATEGORIES, rows=150, steps=(pasted(3),)),
    "copies+groups": replace(_CLUSTERS, rows=200, group_size=10, steps=(pasted(2),)),
    "copies+weights": replace(_PRECISION, rows=150, steps=(joined,)),
    "copies+dormant": replace(_DORMANT, rows=300, steps=(live_rows_thrice,)),
    "copies+noise": Situation(rows=100, effects=(), steps=(joined,)),
    "copies+counts": Situation(rows=100, steps=(joined, tabulated)),
    "groups+weights": replace(_CLUSTERS, weights=lognormal_weights(1)),
    "groups+overdispersed": replace(
        _CLUSTERS, targets=also_squared("poisson", replace(COUNT, noise=overdispersed))
    ),
}
