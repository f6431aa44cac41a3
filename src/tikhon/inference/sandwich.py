"""Bands and standard errors where the noise is not as the loss assumes: one rule for all families.

A model's variance takes the rows to be independent, each with the loss's variance over its weight.
With groups, or where held-out residuals contradict that, a sandwich of them takes its place. Being
held out, they make it the jackknife's. With a time, the sandwich allows for serial correlation.

References
----------
MacKinnon and White (1985), Some heteroskedasticity-consistent covariance matrix estimators with
improved finite sample properties, J. Econometrics 29.
Liang and Zeger (1986), Longitudinal data analysis using generalized linear models, Biometrika 73.
"""

from typing import NamedTuple

import numpy as np

from tikhon.contracts import Choice, HeldOut, Model
from tikhon.contracts.model import WILD_LINK
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.inference.scale import FIT, WEIGHT, Covariates, Source, learn_scale, scale_at
from tikhon.inference.serial_errors import serial_sandwich, stand_ins, studied_rows
from tikhon.numerics.hats import hats
from tikhon.numerics.meat import meat_of
from tikhon.plain import FloatArray, IntArray
from tikhon.risk.serial import with_autocorrelation, with_none_found

# A variance that is wrong by less than this factor still gives a 95% band that covers 91%.
TOLERATED = 1.35
# The contradiction must also be this many standard errors.
_DEVIATIONS = 3
# Beyond this many directions, one factor serves them all.
_MOST_DIRECTIONS = 300
# A model that does not give its directions is stood in for by a broken line in its fit.
_MOST_KNOTS = 20


class Corrected(NamedTuple):
    """A model with a variance that holds, and the degrees of freedom of that variance."""

    model: Model
    residual_dof: float | None


class _Scores(NamedTuple):
    """Of one target's held-out rows: weighted gradients and information, and the dispersion."""

    rows: IntArray
    link: FloatArray
    gradient: FloatArray
    information: FloatArray
    dispersion: float
    known: bool


def correct_variance(
    model: Model, drawn: Drawn, held: HeldOut, choice: Choice, models_groups: bool
) -> tuple[Model, float | None, Choice]:
    """The model, the degrees of freedom of its variance, and the choice with what was found."""
    sample = drawn.sample
    if choice.noise_dof is not None or sample.loss.levels:
        return model, choice.noise_dof, choice
    # An estimate that has looked for serial noise has the last word on it.
    unseen = sample.time is not None and "autocorrelation" not in choice.attributes
    banded = sample.loss.has_mean and sample.loss.outputs == 1
    if unseen and banded and sample.groups is None and model.variance(sample.x[:1]) is not None:
        if found := _despite_time(model, drawn, choice.dof):
            corrected, autocorrelation = found
            return *corrected, with_autocorrelation(choice, autocorrelation, "Bands and errors")
        choice = with_none_found(choice)
    return *_despite_rows(model, drawn, held, choice.dof, models_groups), choice


def _despite_time(
    model: Model, drawn: Drawn, dof: float | FloatArray
) -> tuple[Corrected, float] | None:
    """With the noise's autocorrelation, if there is serial noise."""
    sample, first = drawn.sample, drawn.sample.x[:1]
    own = model.error_directions(first) if sample.y.ndim == 1 else None
    width = own.shape[1] if own is not None and own.shape[1] <= _MOST_DIRECTIONS else None
    rows = studied_rows(sample, width or 2 * _MOST_KNOTS)
    links = model.predict(sample.x[rows]).reshape(len(rows), -1)
    dofs = np.broadcast_to(np.nan_to_num(dof, nan=_MOST_KNOTS), links.shape[1]).tolist()
    basis = model.error_directions(sample.x[rows]) if width else stand_ins(sample, rows, max(dofs))
    assert basis is not None
    targets = zip(sample.y[rows].reshape(links.shape).T, links.T, dofs, strict=True)
    each = [serial_sandwich(drawn, rows, y, link, basis, spent) for y, link, spent in targets]
    if not (found := [one for one in each if one]):
        return None
    if width:
        model = model.with_error_root(_root(*found[0][:3], dofs[0]))
    else:
        known, baseline = _is_dispersion_known(model, sample), len(sample) / sample.count
        factors = [
            _factor(one.bread, one.meat) / (sample.loss.dispersion if known else one.dispersion)
            if one
            else baseline
            for one in each
        ]
        model = model.scaled_variance(np.array(factors))
    residual_dof = min(one.residual_dof for one in found)
    return Corrected(model, residual_dof), max(one.autocorrelation for one in found)


def _is_dispersion_known(model: Model, sample: Sample) -> bool:
    loss = sample.loss
    return loss.known_dispersion and (bool(loss.classes) or not model.allows_for_dispersion)


def _despite_rows(
    model: Model, drawn: Drawn, held: HeldOut, dof: float | FloatArray, models_groups: bool
) -> Corrected:
    sample = drawn.sample
    loss, weights, groups = sample.loss, sample.weights, sample.clusters
    weighted = weights[0] != 1 or bool(np.ptp(weights))
    known = _is_dispersion_known(model, sample)
    # Two classes can't be overdispersed, and counts can.
    counts = known and not loss.classes
    banded = loss.has_mean and loss.outputs == 1
    if not (weighted or counts or groups is not None or sample.pieces) or not banded:
        return Corrected(model, None)
    links, y = held.predictions.reshape(len(held.rows), -1), sample.y.reshape(len(sample), -1)
    targets = [_scores(sample, held.rows, *pair, known) for pair in zip(links.T, y.T, strict=True)]
    dofs, baseline = np.broadcast_to(dof, len(targets)), len(sample) / sample.count
    if groups is not None and sample.groups is not None and models_groups:
        # Residuals for new groups hold the groups' own effects, which this model allows for.
        return Corrected(model, _group_dof(sample, groups))
    factors = np.full(len(targets), baseline)
    for k, (scores, own) in enumerate(zip(targets, dofs.tolist(), strict=True)):
        if scores.dispersion and (groups is not None or _contradict(sample, scores, own)):
            targets[k] = _smoothed(sample, scores) if groups is None and weighted else scores
            factors[k] = _factor_along_fit(drawn, targets[k], own)
    if (factors == baseline).all():
        return Corrected(model if baseline == 1 else model.scaled_variance(factors), None)
    residual_dof = None if groups is None else _group_dof(sample, groups)
    directions = model.error_directions(sample.x[targets[0].rows]) if sample.y.ndim == 1 else None
    if directions is None or directions.shape[1] > _MOST_DIRECTIONS:
        return Corrected(model.scaled_variance(factors), residual_dof)
    covered = len(targets[0].rows) / len(sample) * _share(drawn)
    root = _root(*_bread_and_meat(drawn, targets[0], directions), covered, dofs[0])
    return Corrected(model.with_error_root(root), residual_dof)


def _scores(
    sample: Sample, rows: IntArray, link: FloatArray, y: FloatArray, known: bool
) -> _Scores:
    tame = np.abs(link) < WILD_LINK
    rows, link, loss = rows[tame], link[tame], sample.loss
    weights = sample.weights[rows]
    whole = link if sample.offset is None else link + sample.offset[rows]
    gradient, hessian = loss.derivatives(y[rows], whole)
    gradient, information = weights * gradient, weights * loss.information(hessian, whole)
    dispersion = loss.dispersion if known else np.mean(gradient**2 / information)
    if sample.pieces and sample.clusters is None:
        gradient /= np.sqrt(sample.pieces.sizes[rows])
    return _Scores(
        rows, link, gradient, information, float(dispersion) if len(rows) > 2 else 0.0, known
    )


def _smoothed(sample: Sample, scores: _Scores) -> _Scores:
    """With the usual gradient at each weight. A few heavy rows' own would be mostly luck."""
    weights = sample.weights[scores.rows]
    unit = np.sqrt(scores.information * weights)
    if sample.pieces:
        unit /= np.sqrt(sample.pieces.sizes[scores.rows])
    sizes, covariates = (
        np.abs(scores.gradient) / unit,
        Covariates({FIT: scores.link, WEIGHT: weights}),
    )
    terms = learn_scale(sizes, covariates, [Source(WEIGHT, shift=0.0)], len(weights), 1)
    scale = scale_at(terms, covariates)
    return scores._replace(gradient=unit * scale * np.sqrt(np.mean((sizes / scale) ** 2)))


def _contradict(sample: Sample, scores: _Scores, dof: float) -> bool:
    """Whether the squared scores add up to something else than the model's variance says."""
    assumed = scores.dispersion * scores.information * len(sample) / sample.count
    squares, share = scores.gradient**2, np.nan_to_num(dof) / len(sample)
    if scores.known:
        assumed *= 1 + share  # A held-out residual has the fit's error in it too.
        # Far from the model, the squares' own scatter would hide the gap.
        error = min(np.std(squares - assumed), 2 * np.sqrt(np.mean(assumed**2)))
    else:
        # The dispersion is estimated, so only a trend with the weight can contradict it.
        error = np.std(squares / assumed) * np.std(assumed)
    ratio = squares.sum() / assumed.sum()
    clear = abs(ratio - 1) * assumed.mean() > _DEVIATIONS * error / np.sqrt(len(squares))
    return bool(clear and not 1 / TOLERATED < ratio < TOLERATED)


def _factor_along_fit(drawn: Drawn, scores: _Scores, dof: float) -> float:
    """The sandwich over the model's variance, on average along the fit."""
    count = int(np.clip(np.nan_to_num(dof, nan=_MOST_KNOTS), 1, _MOST_KNOTS))
    basis = hats(scores.link, np.unique(np.quantile(scores.link, np.linspace(0, 1, count))))
    return _factor(*_bread_and_meat(drawn, scores, basis)) / scores.dispersion


def _factor(bread: FloatArray, meat: FloatArray) -> float:
    inverse = np.linalg.pinv(bread, hermitian=True)
    return float(max(np.vdot(inverse, meat), 0) / np.vdot(inverse, bread))


def _root(bread: FloatArray, meat: FloatArray, covered: float, dof: float) -> FloatArray:
    """A root of the covariance of errors that the model takes to be standard normal.

    The bread and the meat are from the share ``covered`` of the table's rows.
    """
    # The rows explain a share of each direction, and those shares add up to the dof.
    scale = dof / np.trace(bread)
    bread, meat = bread * scale, meat * scale**2 * covered
    # The rest is the penalty's bias, and the penalty was chosen against the noise as it is.
    shares, axes = np.linalg.eigh(bread)
    bias = (axes * np.maximum(1 - shares, 0)) @ axes.T * (np.trace(meat) / dof)
    variances, axes = np.linalg.eigh(meat + bias)
    return axes * np.sqrt(np.maximum(variances, 0))


def _bread_and_meat(
    drawn: Drawn, scores: _Scores, basis: FloatArray
) -> tuple[FloatArray, FloatArray]:
    clusters, crossed = drawn.sample.clusters, drawn.sample.crossed
    meat = meat_of(
        basis * scores.gradient[:, None],
        None if clusters is None else clusters[scores.rows],
        [codes[scores.rows] for codes in crossed],
        _share(drawn),
    )
    return basis.T @ (basis * scores.information[:, None]), meat


def _group_dof(sample: Sample, groups: IntArray) -> float:
    return min(_effective(np.bincount(one, sample.weights)) for one in sample.crossed or [groups])


def _share(drawn: Drawn) -> float:
    return drawn.sample.count / drawn.count


def _effective(totals: FloatArray | IntArray) -> float:
    """One less than the number of equal units that these uneven ones are worth."""
    return max(float(totals.sum() ** 2 / (totals @ totals)) - 1, 2.0)
