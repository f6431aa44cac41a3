"""What the estimators that have coefficients share."""

from collections.abc import Mapping
from typing import Any

from sklearn.utils.validation import check_is_fitted

from tikhon.estimators.base import Estimator
from tikhon.inference.coefficients import Coefficients


class _Dispersion:
    """Worked out on first use, unless the fit has set the attribute itself."""

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return self
        check_is_fitted(estimator)
        inference = estimator.fitted_.inference
        if inference is None or inference.dispersion is None:
            raise AttributeError("This model has no dispersion_, which needs a likelihood.")
        return inference.dispersion


class WithCoefficients(Estimator):
    dispersion_ = _Dispersion()

    def coefficients(
        self, level: float = 0.95, reference: Mapping[Any, Any] | None = None, errors: str = "auto"
    ) -> Coefficients:
        """Each slope and each level's difference from its reference, with an interval.

        They are from a fit with their penalties lifted, since an interval about a shrunken value
        would miss weak effects. Where no valid interval is known, as after the lasso's selection,
        the table has the model's own values and says why. An additive model lists its 0/1
        columns, categories and straight lines.

        Parameters
        ----------
        level : float
            The intervals' confidence level.
        reference : dict, optional
            A category's reference level, by column. The default is a Categorical's first level,
            or else the commonest.
        errors : {"auto", "model", "robust"}
            "model" is the likelihood's own, and "robust" a one-step jackknife over rows, groups or
            blocks of time. "auto" is robust with ``groups`` or ``time``, or where the residuals
            contradict the model's variance.

        Returns
        -------
        Coefficients
            It prints well. ``to_frame()`` has ``term``, ``column``, ``level``, ``estimate``,
            ``se``, ``lower``, ``upper`` and ``p_value``; and ``ratio``, ``ratio_lower`` and
            ``ratio_upper`` for odds, rates and hazards.
        """
        check_is_fitted(self)
        return self.fitted_.coefficient_tables(level, errors).coefficients(reference)

    def contrast(
        self, rows_a: Any, rows_b: Any, level: float = 0.95, errors: str = "auto"
    ) -> Coefficients:
        """The link of each of ``rows_a`` less that of its row of ``rows_b``, with an interval.

        Either may be a single row, such as a dict. Offsets are left out. The table and the other
        arguments are those of :meth:`coefficients`.
        """
        tables = self._as_new(rows_a), self._as_new(rows_b)
        return self.fitted_.coefficient_tables(level, errors).contrast(*tables)
