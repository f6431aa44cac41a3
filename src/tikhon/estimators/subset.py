"""Best-subset regression."""

from typing import Any

from tikhon.contracts import KnobValues
from tikhon.estimators.base import Regression
from tikhon.estimators.inferring import WithCoefficients
from tikhon.families.subset.family import Subset


class SubsetRegressor(WithCoefficients, Regression):
    """Least squares on the best subset of the columns, which chooses how many to take.

    Branch and bound proves each size's subset the best, as far as a fixed amount of work reaches.
    Beyond that, columns are exchanged until no single exchange lowers the error.

    Parameters
    ----------
    size : int, sequence or None
        How many columns, kept ones included. A category counts as one. None searches.
    basis : {"polynomial", "trigonometric", "rbf"}, object of ``tk.bases``, function or None
        Choose among the terms of a basis in place of the numeric columns.
    keep : list of names or positions, optional
        Columns that are in every subset.
    effort : float
        Multiplies the work that may go into proofs. It is a count of operations, so the result
        does not depend on the machine's speed. At 0 there is only the swap search.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto", "loo", "gcv", "aic", "bic", "fpe", "schwarz", "shibata" or "vc"; a number of folds;
        or a hold-out share. "auto" is 10 folds, with the search repeated in each. The criteria
        search once, but don't count the search.
    rule : {"min", "1se"}
        The fit of least risk, or the smallest within one standard error of it.
    random_state : int
        Seeds the folds.

    Attributes
    ----------
    size_ : int
    support_ : ndarray of bool
        Which columns, or terms of the basis, were chosen. Each level of a category has an entry.
    intercept_, coef_ : float, ndarray
        In the user's units, and zero outside the subset.
    missing_support_, missing_coef_ : ndarray
        The same for each column's flag of missing cells, if any were missing in training.
    subsets_ : dict
        For each candidate size, the names in its best subset.
    proven_ : ndarray of bool
        For each row of ``curve_``, whether no subset of that size can fit better.
    coef_path_ : ndarray
        The weights of every candidate.
    curve_, risk_, dof_
        Every candidate's risk; and the risk and the count of weights of the choice.

    Examples
    --------
    >>> import numpy as np, tikhon as tk
    >>> x = np.random.default_rng(0).normal(size=(100, 8))
    >>> model = tk.SubsetRegressor().fit(x, 3 * x[:, 1] - x[:, 4])
    >>> model.subsets_[model.size_]
    ('x1', 'x4')
    """

    family_type = Subset

    def __init__(
        self,
        size: KnobValues = None,
        *,
        basis: Any = None,
        keep: Any = None,
        effort: float = 1.0,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
