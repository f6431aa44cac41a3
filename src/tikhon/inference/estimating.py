"""From an unshrunk problem and its rows to estimates, their covariances and tests."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from tikhon.contracts.regressors import Unshrunk
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.inference.all_rows import AllRows, thinly_drawn
from tikhon.inference.dependence import Errors, misspecification, robust_errors
from tikhon.inference.estimates import Covariance, Estimate, Inference
from tikhon.inference.likelihoods import PinballWithDensity, likelihood_type
from tikhon.inference.refit import BLOCK_VALUES, Newton, Refit, require_room
from tikhon.inference.term_tests import Test, Wald
from tikhon.numerics.factored import Factored
from tikhon.numerics.scaling import mean_and_spread
from tikhon.numerics.threads import row_blocks
from tikhon.plain import Columns, FloatArray, Matrix, dense, is_sparse

# With fewer of the rarest outcome to a coefficient, maximum likelihood overstates effects.
_OUTCOMES_PER_COEFFICIENT = 5
_ROUNDING = 1e-13  # Residuals below this share of the fitted values are no noise.
_SPARSE_SHARE = 0.1  # With fewer cells filled, sparse products are the quicker.
_MARGINAL = "Ratios compare averages over all groups. Within one group they are further from 1."
_SHRUNKEN = "{!r} has too many levels to be freed. They stay shrunken, without intervals."


def infer(sample: Sample, problem: Unshrunk, count: int) -> Inference:
    """The rows are drawn from a table of ``count``."""
    links = problem.start(sample.x)
    targets = 1 if links.ndim == 1 or sample.loss.classes else links.shape[1]
    estimates, reason, units, notes = [], "", "", dict[str, None]()
    model_tests, robust_tests = [], []
    for fit in _target_fits(sample, problem, links, count):
        estimates.append(fit.estimate)
        reason, units = reason or fit.misspecification(targets), fit.robust[1]
        notes |= dict.fromkeys(fit.notes())
        # A later target may yet call for robust errors, which then serve them all.
        model_tests.append([] if reason else fit.tests(robust=False))
        robust_tests.append(fit.tests(robust=True) if reason or targets > 1 else [])
    return Inference(
        regressors=problem.regressors,
        estimates=tuple(estimates),
        undersmoothed=_undersmoothed(sample, problem, links, count),
        misspecification=reason,
        units=units,
        tests=_as_columns(robust_tests if reason else model_tests),
        notes=tuple(notes),
        random_column=problem.random.column if problem.random else None,
        intercept=problem.intercept and not sample.loss.censored,
        unpenalized=problem.unpenalized,
        drawn=count > sample.count,
    )


def too_few_rows(sample: Sample) -> InputError:
    return InputError(
        f"Without a penalty, {sample.count:,} rows can't determine so many coefficients. Use fewer "
        "columns or levels."
    )


def _undersmoothed(
    sample: Sample, problem: Unshrunk, links: FloatArray, count: int
) -> tuple[Estimate, ...]:
    if problem.undersmoothing is None:
        return ()
    lighter = problem._replace(penalty=problem.undersmoothing)
    try:
        return tuple(fit.estimate for fit in _target_fits(sample, lighter, links, count))
    except (InputError, np.linalg.LinAlgError):
        return ()


def _as_columns(tests: list[list[tuple[str, Test]]]) -> Columns:
    rows = [(target, name, *test) for target, own in enumerate(tests) for name, test in own]
    keys = "target", "term", *Test._fields
    return {key: [row[k] for row in rows] for k, key in enumerate(keys)}


class _TargetFit:
    """One target's fit, with its ``observed`` and its ``expected`` information."""

    def __init__(
        self,
        sample: Sample,
        problem: Unshrunk,
        count: int,
        scaling: tuple[FloatArray, FloatArray],
        observed: Refit,
        expected: Refit,
        target: int = 0,
    ) -> None:
        self.sample, self.problem, self.count, self.scaling = sample, problem, count, scaling
        self.expected = expected
        self.residual_dof = sample.count - expected.dof
        # A robust loss has little curvature in the noisiest rows, which the expected one hides.
        self.fit = observed if sample.loss.robust else expected
        self.share, self.all_rows = sample.count / count, None
        if problem.totals:
            self.all_rows = AllRows(self.fit, problem.totals, target, scaling, problem.intercept)

    @cached_property
    def is_noiseless(self) -> bool:
        local, loss = self.expected.local, self.sample.loss
        if local.errors is None or not loss.has_dispersion(self.sample.y):
            return False
        # Under a log link, the rounding of a mean is that of a link of 1.
        fitted = np.abs(local.directions @ self.expected.coef).max() + (not loss.quadratic)
        return bool(np.abs(local.errors).max() <= _ROUNDING * fitted)

    @cached_property
    def pearson_dispersion(self) -> float:
        errors = self.expected.local.errors
        if errors is None or not self.sample.loss.has_dispersion(self.sample.y):
            return _nominal_dispersion(self.sample)
        return 0.0 if self.is_noiseless else float(errors @ errors) / self.residual_dof

    @property
    def model_dispersion(self) -> float:
        if self.sample.loss.known_dispersion:
            return _nominal_dispersion(self.sample)
        if self.all_rows and not self.is_noiseless:
            return self.all_rows.dispersion * self.count / (self.count - self.all_rows.fit.dof)
        return self.pearson_dispersion

    @cached_property
    def _thin(self) -> FloatArray:
        """The directions whose errors the drawn rows can't tell."""
        if self.share == 1:
            return np.empty((len(self.fit.coef), 0))
        thin = thinly_drawn(self.problem.regressors.matrix(self.sample.x), self.scaling)
        return np.hstack([thin, self.fit.aliased])

    def _for_all_rows(self, errors: Errors) -> Errors:
        own = self.all_rows.resized(errors.covariance) if self.all_rows else errors.covariance
        unknown = np.hstack([own.inestimable, self._thin])
        return errors._replace(covariance=replace(own, inestimable=unknown))

    def _reported(self, fit: Refit) -> Refit:
        return self.all_rows.fit if self.all_rows else fit

    @cached_property
    def robust(self) -> tuple[list[Errors], str]:
        found, units = robust_errors(
            self.sample, self.fit, self.expected, self.pearson_dispersion, self.share
        )
        return list(map(self._for_all_rows, found)), units

    @cached_property
    def estimate(self) -> Estimate:
        sample, fit, size = self.sample, self._reported(self.fit), len(self.fit.coef)
        dof = np.full(size, np.inf if sample.loss.known_dispersion else self.residual_dof)
        scale = float(self.model_dispersion * self.share)
        unknown = np.empty((size, 0)) if self.all_rows else self._thin
        model = Covariance(self._reported(self.expected).influence.inverse, dof, unknown, scale)
        robust = tuple(
            replace(one.covariance, scale=float(not self.is_noiseless)) for one in self.robust[0]
        )
        coef = fit.coef.reshape(-1, self.problem.regressors.width)
        return Estimate(coef, *self.scaling, fit.aliased, fit.separated, model, robust)

    def misspecification(self, targets: int) -> str:
        if self.is_noiseless:
            return ""
        nominal = _nominal_dispersion(self.sample) if self.sample.loss.known_dispersion else None
        return misspecification(self.sample, self.expected, nominal, targets, self.share)

    def tests(self, robust: bool) -> list[tuple[str, Test]]:
        errors = [] if self.is_noiseless else self.robust[0]
        wald = Wald(self.estimate, self._reported(self.fit), errors, self.pearson_dispersion)
        if not robust:
            guard, errors = (
                None if self.sample.loss.quadratic else wald,
                [Errors(self.estimate.model)],
            )
            wald = Wald(
                self.estimate, self._reported(self.expected), errors, self.model_dispersion, guard
            )
        return list(wald.of_terms(self.problem, self.sample.layout))

    def notes(self) -> Iterator[str]:
        sample, loss, random = self.sample, self.sample.loss, self.problem.random
        if sample.groups is not None and (loss.link.odds or loss.censored):
            yield _MARGINAL
        if random and random.column is not None:
            name = sample.layout.names[random.column]
            yield _SHRUNKEN.format(name)
        if rarest := _scarce_outcomes(sample, self.expected, self.count):
            corrected = _debiases(sample, self.problem)
            yield (
                f"The rarest outcome has only {rarest:,} rows, for so many coefficients. Large "
                f"effects {'were corrected for bias' if corrected else 'are overstated'}, and "
                "their intervals are rough."
            )
        if self.is_noiseless:
            yield "A target is fitted exactly, which leaves no noise to estimate errors from."


def _target_fits(
    sample: Sample, problem: Unshrunk, links: FloatArray, count: int
) -> Iterator[_TargetFit]:
    """Least squares has one factorization for all targets."""
    shares = sample.loss.quadratic and not (
        problem.penalty.any() or problem.random or problem.solved
    )
    last = None
    for target, (own, start) in enumerate(_targets(sample, links)):
        if last and shares:
            fit = last.fit.of_target(own.y * np.sqrt(own.weights))
            yield _TargetFit(own, problem, count, last.scaling, fit, fit)
        else:
            yield (last := _fit(own, problem, start, count, target))


def _targets(sample: Sample, links: FloatArray) -> Iterator[tuple[Sample, FloatArray]]:
    """Each target or quantile as a sample of its own, with its links."""
    if not sample.loss.levels and sample.y.ndim == 1:
        yield sample, links
        return
    y = sample.y.reshape(len(sample), -1)
    y = y if sample.offset is None else y - sample.offset.reshape(len(y), -1)
    links = links.reshape(len(y), -1)
    for k, (own, link) in enumerate(zip(np.broadcast_to(y, links.shape).T, links.T, strict=True)):
        loss = sample.loss
        if loss.levels:
            loss = PinballWithDensity(loss.levels[k], own - link)
            if not loss.bandwidth > 1e-6 * np.mean(np.abs(own - link)):
                raise InputError("So many targets are tied that a quantile has no standard error.")
        yield replace(sample, y=own, offset=None, loss=loss), link


def _fit(
    sample: Sample, problem: Unshrunk, links: FloatArray, count: int, target: int
) -> _TargetFit:
    loss, z = sample.loss, _regressors(sample, problem)
    likelihood = likelihood_type(loss)(sample, Factored(z), problem.random)
    information = likelihood.usual_information()
    centre, spread = _scaling(z, sample, problem, information)
    likelihood = replace(likelihood, z=_standardized(z, centre, spread, problem.intercept))
    newton = Newton(likelihood, problem.penalty / spread**2, information)
    free = newton.whitening.shape[1] - np.count_nonzero(problem.penalty)
    if free >= sample.count * likelihood.outputs:
        raise too_few_rows(sample)
    start = newton.projected(links)
    observed = newton.at(start, expected=False) if problem.solved else newton.solve(start)
    if _debiases(sample, problem) and _scarce_outcomes(sample, observed, count):
        observed = newton.debiased(observed, _nominal_dispersion(sample))
    expected = observed if loss.canonical else newton.at(observed.coef, expected=True)
    if not expected.root.size:
        raise InputError(
            "The columns foretell the outcome exactly. That is separation, and without a penalty "
            "no coefficient has a finite estimate."
        )
    if sample.count - expected.dof < 1 - 1e-6:
        raise too_few_rows(sample)
    return _TargetFit(sample, problem, count, (centre, spread), observed, expected, target)


def _nominal_dispersion(sample: Sample) -> float:
    """The likelihood's own, for weights of mean 1."""
    return sample.loss.dispersion * len(sample) / sample.count


def _regressors(sample: Sample, problem: Unshrunk) -> Matrix:
    """They are sparse if a first block of rows is mostly empty, and is not all there is."""
    from scipy import sparse

    x, regressors = sample.x, problem.regressors
    blocks = row_blocks(len(sample), regressors.width, BLOCK_VALUES)
    first = regressors.matrix(x[blocks[0]])
    if len(blocks) == 1:
        return first
    # A partial likelihood mixes the rows.
    if sample.loss.censored or np.count_nonzero(first) > _SPARSE_SHARE * first.size:
        require_room(len(sample) * regressors.width)
        return regressors.matrix(x)
    return sparse.vstack([sparse.csr_array(regressors.matrix(x[rows])) for rows in blocks], "csr")


def _standardized(z: Matrix, centre: FloatArray, spread: FloatArray, intercept: bool) -> Factored:
    """A dense ``z`` is overwritten."""
    from scipy import sparse

    if not is_sparse(z):
        z[:, 0] = intercept
        z -= centre
        z /= spread
        return Factored(z)
    # A column that is over half full can lie far from zero, and must be centred before any product.
    early = centre * (np.bincount(z.indices, minlength=len(centre)) > z.shape[0] / 2)
    z = z - sparse.csr_array(np.ones((z.shape[0], 1))) @ sparse.csr_array(early[None])
    later = sparse.lil_array(sparse.diags_array(1 / spread))
    later[0] = np.append(intercept, (early - centre)[1:]) / spread
    return Factored(z, (later.tocsr(),))


def _scaling(
    z: Matrix, sample: Sample, problem: Unshrunk, information: float
) -> tuple[FloatArray, FloatArray]:
    """A centre and a spread that leave each regressor with about as much information."""
    (mean, spread), first = mean_and_spread(z, sample.weights), dense(z[:1])[0]
    centre = np.append(0, mean[1:]) * problem.intercept
    # A constant column must come out as exactly zero.
    centre = np.where(spread > 0, centre, np.append(0, first[1:]) * problem.intercept)
    spread = np.hypot(spread, np.where(spread > 0, mean, first) - centre)
    spread = np.hypot(spread, np.sqrt(problem.penalty / information))
    return centre, np.where(spread > 0, spread, 1)


def _scarce_outcomes(sample: Sample, fit: Refit, count: int) -> int:
    """The rows of the rarest outcome, if they are too few for the coefficients, and else 0."""
    loss, sizes = sample.loss, sample.pieces.sizes if sample.pieces else None
    if loss.has_dispersion(sample.y):
        return 0
    counts = np.bincount(sample.y.astype(np.intp), sizes) * (count / sample.count)
    rarest = int(counts[1] if loss.censored else counts.min())
    return rarest if rarest * max(loss.classes - 1, 1) < _OUTCOMES_PER_COEFFICIENT * fit.dof else 0


def _debiases(sample: Sample, problem: Unshrunk) -> bool:
    """Whoever asks for no penalty gets the maximum of the likelihood, as it is."""
    as_it_is = problem.unpenalized or problem.random or problem.solved
    return sample.loss.link.odds and sample.loss.outputs == 1 and not as_it_is
