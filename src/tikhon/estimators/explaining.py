"""What every estimator can say of why it predicts as it does."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tikhon.data.partitions import require_order
from tikhon.data.table import Table
from tikhon.inference.contributions import baseline, by_column, explain
from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import importance_shares
from tikhon.plain import FloatArray

BASELINE, OFFSET = "(baseline)", "(offset)"


class Explaining:
    """A mixin. Its attributes are worked out on first use, so that fitting does not wait."""

    fitted_: Fitted

    if TYPE_CHECKING:

        def _new_table(self, X: Any) -> Table: ...
        def _as_new(self, X: Any) -> Table: ...

    def contributions(self, X: Any, offset: Any = None) -> dict[str, FloatArray]:
        """What each column adds to a typical row's link. With ``intercept_`` they sum to the link.

        They are Shapley values against the training rows, or a summary of those. Each array is
        shaped as the link is, so it has a column for each target or level, or for each of more
        than two classes.

        The ``intercept_`` of a linear, kernel or network model is not a typical row's link. The
        difference is the same for all rows, and is under the key ``"(baseline)"``. An ``offset``
        is under ``"(offset)"``. Without it, the sum is the link at an offset of zero.
        """
        table = self._new_table(X)
        attribution = explain(self.fitted_, table)
        parts = by_column(self.fitted_, attribution.values)
        if (intercept := self.fitted_.model.attributes().get("intercept")) is not None:
            blank = np.zeros_like(attribution.values[:, 0])
            parts[BASELINE] = parts.get(BASELINE, blank) + (attribution.baseline - intercept)
        return self._with_offset(parts, offset)

    @cached_property
    def intercept_(self) -> Any:
        """The mean link of the training rows, unless the model has an intercept of its own."""
        check_is_fitted(self)
        return baseline(self.fitted_)

    @cached_property
    def feature_importances_(self) -> FloatArray:
        """How far each column of X moves the link, as shares that sum to 1."""
        check_is_fitted(self)
        if (shares := importance_shares(self.fitted_)) is None:
            raise AttributeError(
                "This model has too many columns to measure feature_importances_ by predicting. "
                "Select some with a linear model first."
            )
        return shares

    def plot(self, X: Any = None, y: Any = None, columns: Any = None) -> Any:
        """A Matplotlib figure of the risk curve and the fit, with the rows if they are given.

        It draws the effects of the strongest columns, of any in ``keep``, and of ``columns``, which
        are names or positions. An effect is averaged over the rows of X, or else over the model's
        summary of its training rows.
        """
        from tikhon.plots.overview import overview

        check_is_fitted(self)
        positions, kept = self.fitted_.encoder.layout.positions, getattr(self, "keep", None)
        wanted = [] if kept is None else positions(kept, "keep")
        wanted += [] if columns is None else positions(columns, "columns")
        return overview(self.fitted_, None if X is None else self._as_new(X), y, wanted)

    def _with_offset(self, parts: dict[str, FloatArray], offset: Any) -> dict[str, FloatArray]:
        require_order(offset=offset)
        blank = np.zeros_like(next(iter(parts.values())))
        if offset is None or (shift := self.fitted_.shift(offset, blank)) is None:
            return parts
        return parts | {OFFSET: parts.get(OFFSET, blank) + shift}
