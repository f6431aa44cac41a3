"""From a fit's rows to its ``Inference``, on first use.

A penalty pulls an estimate towards zero and narrows its posterior with it, so an interval about a
shrunken coefficient misses an effect that the rows can't quite show. So the model is fitted again
with the penalties of its listed coefficients lifted, and the intervals are that fit's.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from tikhon.contracts import Choice, Family, Model
from tikhon.contracts.regressors import Unshrunk
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError, require_memory
from tikhon.inference.dependence import Errors, doubt, robust_errors
from tikhon.inference.estimates import Covariance, Estimate, Inference
from tikhon.inference.likelihoods import PinballWithDensity, likelihood_type
from tikhon.inference.refit import Newton, Refit
from tikhon.inference.term_tests import Wald
from tikhon.numerics.scaling import mean_and_spread
from tikhon.plain import Columns, FloatArray, Matrix, is_sparse

# What a summary or a file spends on a penalized fit unasked: the operations of one step, and the
# values of its design. Either takes a few seconds in all. An unpenalized fit is made for its
# intervals, and gets so many times as much.
_UNASKED_FLOPS, _UNASKED_VALUES, _FOR_UNPENALIZED = 5e9, 2e7, 10
_MOST_COEFFICIENTS = 5000
# A smaller X is copied. Of a larger one, so many values are kept to tell if it has changed.
_COPIED_VALUES, _GLANCED_VALUES = 2**18, 2**12
# With fewer of the rarest outcome to a coefficient, maximum likelihood overstates effects.
_OUTCOMES_PER_COEFFICIENT = 5


class DeferredInference:
    """A fit's rows, which are only studied on first use. A pickle or a file gets what they teach.

    If they were drawn from a larger table, ``unpenalized`` fits the whole of it without a penalty.
    """

    def __init__(
        self,
        family: Family,
        drawn: Drawn,
        model: Model,
        choice: Choice,
        unpenalized: Callable[[], Model] | None = None,
    ) -> None:
        self.family, self.model, self.choice, self.count = family, model, choice, drawn.count
        sample = drawn.sample
        self.unpenalized = unpenalized if drawn.count > sample.count else None
        # These can be the user's own arrays, which they are free to change after the fit.
        x = sample.x.copy() if sample.x.size <= _COPIED_VALUES else sample.x
        offset = None if sample.offset is None else sample.offset.copy()
        self._sample, self._glance = (
            replace(sample, x=x, y=sample.y.copy(), offset=offset),
            _glance(x),
        )
        self._learned: Inference | None = None

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.learned(asked=False).__reduce_ex__(protocol)

    @property
    def sample(self) -> Sample:
        if not np.array_equal(_glance(self._sample.x), self._glance):
            raise InputError("X was changed in place after the fit. Fit again, or fit a copy of X.")
        if self._sample.time is None and self.choice.noise_dof is not None:
            # The noise was found to be correlated along the one column.
            ranks = np.unique(self._sample.x[:, 0], return_inverse=True)[1]
            return replace(self._sample, time=ranks)
        return self._sample

    @cached_property
    def dispersion(self) -> float | FloatArray | None:
        """Pearson's, of the chosen model. Single trials and survival times have none but 1."""
        loss = self._sample.loss
        if not loss.smooth:
            return None
        if not loss.has_dispersion(self._sample.y):
            return 1.0
        sample = self.sample
        link = sample.with_offset(self.model.predict(sample.x))
        gradient, hessian = loss.derivatives(sample.y, link)
        squares = gradient**2 / np.maximum(loss.information(hessian, link), 1e-300)
        left = np.maximum(1 - np.nan_to_num(self.choice.dof) / self.count, 1 / self.count)
        dispersion = sample.weights @ squares / len(sample) / left / loss.dispersion
        return dispersion if np.ndim(dispersion) else float(dispersion)

    def learned(self, asked: bool) -> Inference:
        """Unless the user has ``asked`` for coefficients, long work is left undone."""
        if self._learned:
            return self._learned
        dispersion = None
        try:
            dispersion, problem = self.dispersion, self._problem
            if not (asked or _is_quick(self.sample, problem)):
                return Inference(dispersion, _TOO_LONG)
            found = _infer(self.sample, self._on_all_rows(problem), self.count)
        except np.linalg.LinAlgError:
            found = Inference(obstacle="The rows are too near to a degenerate fit.")
        except InputError as error:
            found = Inference(obstacle=str(error))
        self._learned = replace(found, dispersion=dispersion)
        return self._learned

    @cached_property
    def _problem(self) -> Unshrunk:
        problem = self.family.unshrunk(self.sample, self.model, self.choice)
        size = problem.regressors.width * max(self.sample.loss.classes - 1, 1)
        repeats = np.count_nonzero(problem.penalty) + len(self.sample.layout.categories)
        if problem.regressors.width - repeats > self.sample.count:
            raise _too_few_rows(self.sample)
        if size > _MOST_COEFFICIENTS:
            raise InputError(
                f"There are {size:,} coefficients, and intervals are worked out for up to "
                f"{_MOST_COEFFICIENTS:,}. Use fewer columns or levels."
            )
        return problem

    def _on_all_rows(self, problem: Unshrunk) -> Unshrunk:
        if self.count == self.sample.count:
            return problem
        if self.unpenalized is None or problem.random:
            raise InputError("These intervals need all rows at once. Fit without streaming.")
        return problem._replace(
            start=self.unpenalized().predict, penalty=0 * problem.penalty, solved=True
        )


_TOO_LONG = (
    "Intervals take long on a table this large, so they wait to be asked for. Call coefficients() "
    "before summary() or saving."
)


def inference_of(kept: Inference | DeferredInference, asked: bool) -> Inference:
    return kept.learned(asked) if isinstance(kept, DeferredInference) else kept


def _glance(x: Matrix) -> FloatArray:
    values = x.data if is_sparse(x) else x
    return values[:: values.size // _GLANCED_VALUES + 1].copy()


def _size(sample: Sample, problem: Unshrunk) -> tuple[int, int]:
    """The rows and the columns of the least-squares problem of one step."""
    classes = sample.loss.classes if sample.loss.classes > 2 else 1
    return len(sample) * classes, problem.regressors.width * max(classes - 1, 1)


def _is_quick(sample: Sample, problem: Unshrunk) -> bool:
    (rows, width), targets = _size(sample, problem), sample.y[0].size
    flops = (rows + 10 * width) * width**2
    cost = targets * max(flops / _UNASKED_FLOPS, rows * width / _UNASKED_VALUES)
    return cost <= (_FOR_UNPENALIZED if problem.same else 1)


class _Studied(NamedTuple):
    """One target's ``expected`` fit, and all that follows from it."""

    estimate: Estimate
    expected: Refit
    doubt: str
    units: str
    model: Wald
    robust: Wald


def _infer(sample: Sample, problem: Unshrunk, count: int) -> Inference:
    rows, width = _size(sample, problem)
    require_memory(8 * rows * width, "Working out intervals", "Fit a sample of the rows.")
    estimates, doubts, units, notes = [], [], "", list[str]()
    tests: Columns = {"target": [], "term": [], "p_value": [], "statistic": [], "dof": []}
    for target, (own, links) in enumerate(_targets(sample, problem.start(sample.x))):
        studied = _study(own, problem, links, count)
        estimates.append(studied.estimate)
        doubts.append(studied.doubt)
        units, notes = studied.units, list(_notes(own, problem, studied.expected))
        wald = studied.robust if studied.doubt else studied.model
        for name, test in wald.of_terms(problem, sample.layout):
            for column, value in zip(tests.values(), (target, name, *test), strict=True):
                column.append(value)
    return Inference(
        regressors=problem.regressors,
        estimates=tuple(estimates),
        doubt=next(filter(None, doubts), ""),
        units=units,
        tests=tests,
        notes=tuple(notes),
        random_column=problem.random.column if problem.random else None,
        intercept=problem.intercept and not sample.loss.censored,
        unpenalized=problem.same,
    )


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


def _study(sample: Sample, problem: Unshrunk, links: FloatArray, count: int) -> _Studied:
    loss, z = sample.loss, problem.regressors.matrix(sample.x)
    likelihood = likelihood_type(loss)(sample, z, problem.random)
    information = likelihood.usual_information()
    centre, spread = _scaling(z, sample, problem, information)
    z[:, 0] = problem.intercept
    z -= centre
    z /= spread
    newton = Newton(likelihood, problem.penalty / spread**2, information)
    if newton.whitening.shape[1] - np.count_nonzero(problem.penalty) >= _freedom(sample):
        raise _too_few_rows(sample)
    start = newton.projected(links)
    observed = newton.at(start, expected=False) if problem.solved else newton.solve(start)
    known = loss.dispersion * len(sample) / sample.count
    if _debiases(sample, problem) and _scarce_outcomes(sample, observed):
        observed = newton.debiased(observed, known)
    expected = observed if loss.canonical else newton.at(observed.coef, expected=True)
    if not expected.root.size:
        raise InputError(
            "The columns foretell the outcome exactly. That is separation, and without a penalty "
            "no coefficient has a finite estimate."
        )
    if (residual_dof := sample.count - expected.dof) < 1 - 1e-6:
        raise _too_few_rows(sample)
    share, errors = sample.count / count, expected.local.errors
    fixed = not loss.has_dispersion(sample.y)
    estimated = known if errors is None or fixed else float(errors @ errors) / residual_dof
    assumed, size = known if loss.known_dispersion else estimated, len(start)
    dofs = np.full(size, np.inf if loss.known_dispersion else residual_dof)
    model = Covariance(share * assumed * expected.root @ expected.root.T, dofs, np.empty((size, 0)))
    # A robust loss has little curvature in the noisiest rows, which the expected one would hide.
    fit = observed if loss.robust else expected
    robust, units = robust_errors(sample, fit, expected, estimated, share)
    estimate = Estimate(
        fit.coef.reshape(likelihood.outputs, -1),
        centre,
        spread,
        fit.aliased,
        fit.separated,
        model,
        tuple(one.covariance for one in robust),
    )
    wald = Wald(estimate, fit, robust, estimated)
    return _Studied(
        estimate,
        expected,
        doubt(sample, expected, known if loss.known_dispersion else None),
        units,
        Wald(estimate, expected, [Errors(model)], assumed, None if loss.quadratic else wald),
        wald,
    )


def _scaling(
    z: FloatArray, sample: Sample, problem: Unshrunk, information: float
) -> tuple[FloatArray, FloatArray]:
    """A centre and a spread that leave each regressor with about as much information."""
    mean, spread = mean_and_spread(z, sample.weights)
    centre = np.append(0, mean[1:]) * problem.intercept
    # A constant column must come out as exactly zero.
    centre = np.where(spread > 0, centre, np.append(0, z[0, 1:]) * problem.intercept)
    spread = np.hypot(spread, np.where(spread > 0, mean, z[0]) - centre)
    spread = np.hypot(spread, np.sqrt(problem.penalty / information))
    return centre, np.where(spread > 0, spread, 1)


def _freedom(sample: Sample) -> int:
    return sample.count * max(sample.loss.classes - 1, 1)


def _too_few_rows(sample: Sample) -> InputError:
    return InputError(
        f"Without a penalty, {sample.count:,} rows can't determine so many coefficients. Use fewer "
        "columns or levels."
    )


def _notes(sample: Sample, problem: Unshrunk, fit: Refit) -> Iterator[str]:
    loss = sample.loss
    if sample.groups is not None and (loss.link.odds or loss.censored):
        yield "Ratios compare averages over all groups. Within one group they are further from 1."
    if problem.random and problem.random.column is not None:
        name = sample.layout.names[problem.random.column]
        yield f"{name!r} has too many levels to be freed. They stay shrunken, without intervals."
    if rarest := _scarce_outcomes(sample, fit):
        effects = "were corrected for bias" if _debiases(sample, problem) else "are overstated"
        yield (
            f"The rarest outcome has only {rarest:,} rows, for so many coefficients. Large effects "
            f"{effects}, and their intervals are rough."
        )


def _scarce_outcomes(sample: Sample, fit: Refit) -> int:
    """The rows of the rarest outcome, if they are too few for the coefficients, and else 0."""
    loss, sizes = sample.loss, sample.pieces.sizes if sample.pieces else None
    if loss.has_dispersion(sample.y):
        return 0
    counts = np.bincount(sample.y.astype(np.intp), sizes)
    rarest = int(counts[1] if loss.censored else counts.min())
    return rarest if rarest * max(loss.classes - 1, 1) < _OUTCOMES_PER_COEFFICIENT * fit.dof else 0


def _debiases(sample: Sample, problem: Unshrunk) -> bool:
    """Whoever asks for no penalty gets the maximum of the likelihood, as it is."""
    return (
        sample.loss.link.odds and sample.loss.outputs == 1 and not (problem.same or problem.random)
    )
