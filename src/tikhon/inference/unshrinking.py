"""From a fit's rows to its ``Inference``, on first use.

A penalty pulls an estimate towards zero and narrows its posterior with it, so an interval about a
shrunken coefficient misses an effect that the rows can't quite show. So the model is fitted again
with the penalties of its listed coefficients lifted, and the intervals are that fit's.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, SupportsIndex

import numpy as np

from tikhon.contracts import Choice, Family, Model
from tikhon.contracts.regressors import Totals, Unshrunk
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.inference.estimates import Inference
from tikhon.inference.estimating import infer, too_few_rows
from tikhon.inference.refit import require_room
from tikhon.plain import FloatArray, Matrix, is_sparse

# A unit of work takes a few seconds: so many operations in a step, or values in its design.
_UNIT_FLOPS, _UNIT_VALUES = 1e10, 2e7
# The units that may be spent by a summary or a pickle, by a file, band or report, and on request.
BRIEF, PATIENT, ASKED = 1.0, 20.0, np.inf
_FOR_UNPENALIZED = 10  # That fit is made for its intervals, and gets so many times as much.
_MOST_COEFFICIENTS = 5000
# A smaller X is copied. Of a larger one, so many values are kept to tell if it has changed.
_COPIED_VALUES, _GLANCED_VALUES = 2**18, 2**12


class DeferredInference:
    """A fit's rows, which are only studied on first use. A pickle or a file gets what they teach.

    If they were drawn from a larger table, ``unpenalized`` fits the whole of it without a penalty.
    ``notes`` tell how they differ from the user's.
    """

    def __init__(
        self,
        family: Family,
        drawn: Drawn,
        model: Model,
        choice: Choice,
        unpenalized: Callable[[], tuple[Model, Totals | None]] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.family, self.model, self.choice, self.count = family, model, choice, drawn.count
        sample, self.notes = drawn.sample, notes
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
        return self.learned(BRIEF).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Nothing in it changes, so copies share it and its work."""
        return self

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

    @property
    def gives_bands(self) -> bool:
        """Known without the work, for which other models' bands need not wait."""
        return self.family.refits_for_bands(self.model, self.choice)

    def learned(self, budget: float) -> Inference:
        """Work that is beyond the ``budget`` is left for a later call."""
        if self._learned:
            return self._learned
        dispersion = None
        try:
            dispersion, problem = self.dispersion, self._problem
            if _cost(self.sample, problem) > budget:
                return Inference(dispersion, TOO_LONG)
            require_room(len(self.sample) * self.sample.loss.outputs**2)
            found = infer(self.sample, self._on_all_rows(problem), self.count)
            notes = *self.notes, *found.notes
            found = replace(found, notes=notes, gives_bands=self.gives_bands)
        except np.linalg.LinAlgError:
            found = Inference(obstacle="The rows are too near to a degenerate fit.")
        except InputError as error:
            found = Inference(obstacle=str(error))
        except Exception as error:
            if budget == ASKED:
                raise
            # The model is sound without its intervals, and must not be lost with them.
            return Inference(dispersion, f"Working them out failed with {error!r}.")
        self._learned = replace(found, dispersion=dispersion)
        return self._learned

    @cached_property
    def _problem(self) -> Unshrunk:
        problem = self.family.unshrunk(self.sample, self.model, self.choice)
        size = problem.regressors.width * max(self.sample.loss.classes - 1, 1)
        repeats = np.count_nonzero(problem.penalty) + len(self.sample.layout.categories)
        if problem.regressors.width - repeats > self.sample.count:
            raise too_few_rows(self.sample)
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
        model, totals = self.unpenalized()
        return problem._replace(
            start=model.predict,
            totals=totals,
            undersmoothing=None,
            solved=True,
        )


TOO_LONG = (
    "Intervals take long on a table this large, so they wait to be asked for. Call coefficients() "
    "first, or use --model linear, which has a ridge's intervals."
)


def inference_of(kept: Inference | DeferredInference, budget: float) -> Inference:
    return kept.learned(budget) if isinstance(kept, DeferredInference) else kept


def _glance(x: Matrix) -> FloatArray:
    values = x.data if is_sparse(x) else x
    return values[:: values.size // _GLANCED_VALUES + 1].copy()


def _size(sample: Sample, problem: Unshrunk) -> tuple[int, int]:
    """The rows and the columns of the least-squares problem of one step."""
    classes = sample.loss.classes if sample.loss.classes > 2 else 1
    return len(sample) * classes, problem.regressors.width * max(classes - 1, 1)


def _cost(sample: Sample, problem: Unshrunk) -> float:
    """In units of work. Each further target needs only its own sandwich."""
    rows, width = _size(sample, problem)
    fits = 1 + (problem.undersmoothing is not None) + (sample.y[0].size - 1) / 4
    cost = fits * max((rows + 10 * width) * width**2 / _UNIT_FLOPS, rows * width / _UNIT_VALUES)
    return cost / (_FOR_UNPENALIZED if problem.unpenalized else 1)
