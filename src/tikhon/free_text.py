"""Turning columns of text into scores, which a family then takes as ordinary numbers.

A score is the words' part of a ridge fit that also has the other columns, so it tells what the text
adds to them. A training row gets it from a fit that never saw that row, as in stacking.

References
----------
Wolpert (1992), Stacked generalization, Neural Networks 5.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tikhon.contracts import Split
from tikhon.data.encoding import MISSING_LEVEL, Encoder
from tikhon.data.findings import Draft
from tikhon.data.layout import Category
from tikhon.data.sample import Sample
from tikhon.data.word_scores import LEAST_ROWS, Vocabulary, WordScores
from tikhon.data.words import bags_of_words
from tikhon.numerics.sparse_ridge import SparseRidge
from tikhon.numerics.threads import map_threads
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix
from tikhon.risk.splits import KFold

_MOST_SCORES = 32
_MOST_TERMS, _MOST_WEIGHTS = 2**18, 2**21
# More folds make a fold's fit more like the whole one, which matters less with many rows.
_FOLDS, _FEWER_FOLDS, _MANY_ROWS = 10, 5, 20_000
# So many held-out rows are enough to choose a penalty by.
_TUNING_ROWS = 10_000
_PENALTY_STEP, _LEAST_PENALTY = 3, 0.01
# For the other columns: one row's worth. Freer levels would take what is due to their words.
_LEAST_OTHER_PENALTY = 1
# A text in more rows than this is a stock phrase, which new rows will have too.
_MOST_COPIES = 10
_MOST_COLUMNS, _KNOTS = 100, 6
# Targets are drawn in to this quantile of their distances from the median.
_TAME = 0.99
# In standard errors. Held-out rows are each other's training rows, so chance reaches it in about
# one column of fifty.
_SIGNIFICANT = 3


def with_scores(
    draft: Draft, encoder: Encoder, sample: Sample, given: Sequence[Split] = ()
) -> tuple[Encoder, Sample]:
    """For a sample in which the columns of text are still categories. Splits that the user has
    ``given`` may keep rows apart for reasons that the sample does not know."""
    places = {j: encoder.used.tolist().index(j) for j in draft.findings.phrases}
    free = [places[j] for j in draft.findings.free_texts]
    y, weights = _working_target(sample)
    others = _other_columns(sample, free)

    def without_words(held: Sample) -> _CrossFit:
        fit = _CrossFit(others, y, weights, splits := _splits(held, given))
        fit.tune(np.zeros(0), np.ones((len(splits), others.shape[1]), bool), _LEAST_OTHER_PENALTY)
        return fit

    by_row, scored = cache(lambda: without_words(sample)), {}
    for j, place in places.items():
        category, codes = sample.layout.categories[place], sample.x[:, place].astype(np.intp)
        if place in free or given or sample.time is not None:
            splits = by_row().splits
            splits = (
                [_without_copies(split, codes) for split in splits] if place in free else splits
            )
            scored[j] = _score(category, codes, by_row(), splits, sample.clusters)
        else:
            scored[j] = _score_levels(category, codes, sample, without_words)
    final, x = draft.with_scores(scored)
    cautions = tuple(dict.fromkeys([*encoder.cautions, *final.cautions]))
    return replace(final, cautions=cautions), replace(sample, x=x, layout=final.layout)


def _splits(sample: Sample, given: Sequence[Split]) -> list[Split]:
    """A row is scored in the first given split that holds it out. The others get folds."""
    splits, rest = [], np.arange(len(sample))
    for train, test in given:
        if len(new := np.intersect1d(test, rest)):
            splits.append(Split(train, new))
            rest = np.setdiff1d(rest, new)
    if given and len(rest) < _FOLDS:
        return splits
    folds = KFold(_FOLDS if len(rest) < _MANY_ROWS else _FEWER_FOLDS)
    own = folds.splits(sample.without_columns().take(rest) if given else sample)
    return [Split(rest[train], rest[test]) for train, test in own] + splits


@dataclass(eq=False)
class _CrossFit:
    """A ridge fit to each split's training rows. The columns of x that are to be tuned are last."""

    x: Matrix
    y: FloatArray
    weights: FloatArray
    splits: list[Split]

    def __post_init__(self) -> None:
        self.ridge = SparseRidge(self.x, self.y)
        self.coefs = [np.zeros((self.x.shape[1], self.y.shape[1]), np.float32) for _ in self.splits]
        self.penalties: FloatArray = np.zeros(0)

    def tune(self, fixed: FloatArray, usable: BoolArray, lowest: float) -> None:
        """Lower the penalty while the held-out error falls. ``usable`` is splits by columns."""
        sizes = np.cumsum([len(split.test) for split in reversed(self.splits)])
        # In time, the last splits are the most like the whole fit.
        first = max(len(sizes) - 1 - int(np.searchsorted(sizes, _TUNING_ROWS)), 0)
        tuning, least = range(first, len(self.splits)), np.inf
        penalty = max(len(self.y) / 300, _PENALTY_STEP**3)
        while penalty >= lowest:
            penalties = np.append(fixed, np.full(usable.shape[1], penalty))
            coefs = self._fits(tuning, penalties, usable)
            error = sum(map(self._error, self.splits[first:], coefs))
            if error >= least:
                break
            least, self.penalties, self.coefs[first:] = error, penalties, coefs
            penalty /= _PENALTY_STEP
        self.coefs[:first] = self._fits(range(first), self.penalties, usable)

    def residuals(self) -> FloatArray:
        """Held out, and zero for the earliest rows in time, which no split predicts."""
        residuals = np.zeros(self.y.shape)
        for split, coef in zip(self.splits, self.coefs, strict=True):
            residuals[split.test] = _centred(self.y - self.x @ coef, self.weights, split)
        return residuals

    def _error(self, split: Split, coef: FloatArray) -> float:
        residuals = _centred(self.y - self.x @ coef, self.weights, split)
        return float(np.sum(self.weights[split.test] @ residuals**2))

    def _fits(self, which: range, penalties: FloatArray, usable: BoolArray) -> list[FloatArray]:
        def fit(k: int) -> FloatArray:
            train, weights = self.splits[k].train, np.zeros(len(self.y))
            weights[train] = self.weights[train]
            own = penalties.copy()
            own[len(own) - usable.shape[1] :][~usable[k]] = np.inf
            # A start from another split's fit would carry the held-out rows' targets.
            return self.ridge.solve(weights, own, self.coefs[k])

        return map_threads(fit, which, 20 * len(which) * self.x.nnz * self.y.shape[1])


def _centred(values: FloatArray, weights: FloatArray, split: Split) -> FloatArray:
    """The held-out rows' values, less the training rows' mean."""
    shares = weights[split.train]
    return values[split.test] - shares @ values[split.train] / (shares.sum() or 1)


def _score(
    category: Category,
    codes: IntArray,
    baseline: _CrossFit,
    splits: list[Split],
    clusters: IntArray | None,
) -> tuple[WordScores, FloatArray] | None:
    """The fit to all rows and each row's held-out scores, unless the words add nothing."""
    y, weights, start = baseline.y, baseline.weights, baseline.x.shape[1]
    present = ~category.is_level(codes, MISSING_LEVEL)
    vocabulary, words = _terms(category.levels, codes, present, y.shape[1])
    usable = np.array([_in_enough_rows(words, split.train) for split in splits])
    joint = _CrossFit(sparse.hstack([baseline.x, words], format="csr"), y, weights, splits)
    del words
    for k, (split, other) in enumerate(zip(splits, baseline.splits, strict=True)):
        if len(split.train) == len(other.train):
            joint.coefs[k][:start] = baseline.coefs[k]
    joint.tune(baseline.penalties, usable, _LEAST_PENALTY)
    if not _gains(baseline.residuals(), joint.residuals(), weights, clusters):
        return None

    def of_words(coef: FloatArray) -> FloatArray:
        return joint.x @ np.vstack([np.zeros_like(coef[:start]), coef[start:]])

    scores, counted = np.zeros(y.shape), weights * present
    for split, coef in zip(splits, joint.coefs, strict=True):
        scores[split.test] = _centred(of_words(coef), counted, split)
    scores[~present] = 0
    coef = joint.ridge.solve(weights, joint.penalties, joint.coefs[-1])
    intercept = -counted @ of_words(coef) / counted.sum()
    limits = np.array([scores.min(axis=0), scores.max(axis=0)])
    return WordScores(vocabulary, coef[start:], intercept, limits), scores


def _score_levels(
    category: Category,
    codes: IntArray,
    sample: Sample,
    without_words: Callable[[Sample], _CrossFit],
) -> tuple[WordScores, FloatArray] | None:
    """For a column that also stays a category. A level is held out whole, and keeps that score.

    If its score differed between folds, a family that knows the level could work out each fold's
    targets from the difference.
    """
    units = _whole_levels(sample, codes, ~category.is_level(codes, MISSING_LEVEL))
    if units.max() < _FOLDS:
        return None
    baseline = without_words(replace(sample, groups=units, groupings=None))
    if not (found := _score(category, codes, baseline, baseline.splits, units)):
        return None
    words, scores = found
    known = np.zeros((len(category.levels), words.count))
    known[codes] = scores
    return replace(words, known=known), scores


def _whole_levels(sample: Sample, codes: IntArray, present: BoolArray) -> IntArray:
    """Codes of the smallest sets of rows that divide neither a level nor a group."""
    rows = np.arange(len(sample))
    labels = [np.where(present, codes, codes.max() + 1 + rows), sample.blocks, *sample.crossed]
    # Each row is linked to the first that has its label.
    distinct = [np.unique(one, True, True) for one in labels if one is not None]
    ends = np.concatenate([first[inverse] for _, first, inverse in distinct])
    links = sparse.coo_array(
        (np.ones(len(ends)), (np.resize(rows, len(ends)), ends)), (len(rows),) * 2
    )
    return connected_components(links, directed=False)[1].astype(np.intp)


def _terms(
    levels: Sequence[str], codes: IntArray, present: BoolArray, scores: int
) -> tuple[Vocabulary, Matrix]:
    """Each row's features. A text is hashed once, however many rows have it."""
    blocks = list(bags_of_words(levels))
    repeats = np.bincount(codes[present], minlength=len(levels))
    vocabulary = Vocabulary.of(blocks, repeats, min(_MOST_TERMS, _MOST_WEIGHTS // scores))
    # Each block is freed once it has been used.
    features = [vocabulary.features(blocks.pop(0)) for _ in range(len(blocks))]
    blank = sparse.csr_array((1, len(vocabulary.buckets)), dtype=np.float32)
    stacked = sparse.vstack([*features, blank], format="csr")
    del features
    return vocabulary, stacked[np.where(present, codes, len(levels))]


def _in_enough_rows(words: Matrix, train: IntArray) -> BoolArray:
    """The terms that a fit to these rows alone would have kept."""
    chosen = np.zeros(words.shape[0], np.float32)
    chosen[train] = 1
    marks = sparse.csr_array((np.ones_like(words.data), words.indices, words.indptr), words.shape)
    return chosen @ marks >= LEAST_ROWS


def _without_copies(split: Split, codes: IntArray) -> Split:
    """A text that is held out is not trained on in another row, unless it is a stock phrase."""
    repeats = np.bincount(codes)
    held = np.bincount(codes[split.test], minlength=len(repeats)) > 0
    train = split.train[~(held & (repeats <= _MOST_COPIES))[codes[split.train]]]
    return Split(train, split.test) if len(train) else split


def _gains(
    before: FloatArray, after: FloatArray, weights: FloatArray, clusters: IntArray | None
) -> bool:
    """Whether the residuals shrink, and their change follows them beyond chance."""
    products = weights * np.sum(before * (before - after), axis=1)
    if clusters is not None:
        products = np.bincount(clusters, products)[np.unique(clusters)]
    error = np.sqrt(len(products)) * products.std()
    return bool(
        np.sum(weights @ (before**2 - after**2)) > 0 < products.sum() - _SIGNIFICANT * error
    )


def _working_target(sample: Sample) -> tuple[FloatArray, FloatArray]:
    """Columns of about unit size for least squares to fit, and their rows' weights."""
    loss, weights = sample.loss, sample.weights
    if sample.follow_up is not None:
        # Martingale residuals (Therneau, Grambsch and Fleming, 1990).
        null = sample.risk_sets.at(weights, sample.with_offset(np.zeros((1, len(sample)))))
        y = -null.gradient[0] / weights
    elif sample.offset is not None and loss.link.explosive:
        # A rate over a short exposure says little, so this is a step of Fisher scoring.
        constant = np.full(len(sample), loss.constant(sample.y, weights, sample.offset))
        gradient, information = sample.scores(slice(None), constant)
        y, weights = -gradient / information, weights * information
    else:
        y = loss.stabilized(sample.y, sample.offset)
    y = np.column_stack([_tamed(column) for column in y.reshape(len(sample), -1).T])
    if y.shape[1] > _MOST_SCORES:
        # Random codes tell all classes apart, not only the commonest (Hsu et al., 2009).
        codes = np.random.default_rng(sample.seed).normal(size=(y.shape[1], _MOST_SCORES))
        y = y @ np.linalg.qr(codes)[0]
    y = y - np.average(y, axis=0, weights=weights)
    return y / (y.std() or 1), weights / weights.mean()


def _tamed(y: FloatArray) -> FloatArray:
    """Between -1 and 1. One gross target would otherwise set the weights of all its words."""
    y = y - np.quantile(y, 0.5, method="lower")
    if not y.any():
        return y
    reach = np.quantile(np.abs(y[y != 0]), _TAME, method="lower")
    return np.clip(y, -reach, reach) / reach


def _other_columns(sample: Sample, texts: list[int]) -> Matrix:
    """Indicators of levels and of missing text, and a broken line in each number."""
    blocks, categories = [], sample.layout.categories
    for j in sorted({*range(min(sample.layout.width, _MOST_COLUMNS)), *texts}):
        column = sample.x[:, j]
        if j in texts:
            column = 1.0 * categories[j].is_level(column, MISSING_LEVEL)
        elif j not in categories:
            knots = np.unique(np.quantile(column, np.linspace(0, 1, _KNOTS)))
            column = np.interp(column, knots, np.arange(len(knots)))
        blocks.append(_hats(column))
    return sparse.hstack(blocks, format="csr")


def _hats(positions: FloatArray) -> Matrix:
    """Each row is shared between the whole numbers on either side of its position."""
    below, part = np.divmod(positions, 1)
    values = np.column_stack([1 - part, part]).astype(np.float32)
    columns = np.column_stack([below, below + 1]).astype(np.int32)
    hats = sparse.csr_array(
        (values.ravel(), columns.ravel(), np.arange(0, values.size + 1, 2, dtype=np.int32))
    )
    hats.eliminate_zeros()
    return hats
