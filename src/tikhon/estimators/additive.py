"""Additive models."""

from typing import Any, cast

from sklearn.utils.validation import check_is_fitted

from tikhon.contracts import KnobValues
from tikhon.errors import look_up
from tikhon.estimators.base import Classification
from tikhon.estimators.inferring import WithCoefficients
from tikhon.estimators.inverting import Invertible
from tikhon.families.additive.family import Additive
from tikhon.families.additive.model import AdditiveModel
from tikhon.losses import Loss
from tikhon.plain import Columns, FloatArray


class AdditiveEstimator(WithCoefficients):
    """An estimator whose link is a sum of terms that can be looked at one by one."""

    family_type = Additive

    def partial_effects(self) -> dict[str, Columns]:
        """Each term's effect on the link, as a dict of columns that any frame library takes.

        The columns are ``"x"`` (a grid; with ``"x2"`` for two columns) or ``"level"``, then
        ``"effect"``, which averages zero over the training rows, and its standard error ``"se"``.
        ``effect +- 1.96 * se`` is a 95% band. With more than two classes, ``"effect"`` and
        ``"se"`` have a column for each.
        """
        check_is_fitted(self)
        return self.fitted_.effects()

    def contributions(self, X: Any, offset: Any = None, by: str = "term") -> dict[str, FloatArray]:
        """Each term's effect in these rows. With ``intercept_`` they sum to the link.

        In rows later than the training rows, the date's also has all that the forecast changes.
        An ``offset`` is under the key ``"(offset)"``. ``by`` is "term" or "column". The latter is
        as for any other model: a column's terms are added up, and a term of two is shared out.
        """
        ways = {"term": self._by_term, "column": super().contributions}
        return self._with_offset(look_up("way to list contributions by", by, ways)(X), offset)

    def _by_term(self, X: Any) -> dict[str, FloatArray]:
        table = self._new_table(X)
        fitted, x = self.fitted_, self.fitted_.limited(self.fitted_.encoder.encode(table))
        parts = cast(AdditiveModel, fitted.model).contributions(x)
        if fitted.forecast and fitted.forecast.model:
            ahead = fitted.encoded_link(x) - fitted.model.predict(x)
            name = fitted.encoder.layout.names[fitted.forecast.clock]
            parts[name] = parts.get(name, 0) + ahead
        return parts


class AdditiveRegressor(AdditiveEstimator, Invertible):
    """A smooth function of each numeric column plus a shrunken effect of each category.

    Every term learns its own penalty, and a useless one shrinks to nothing. With ``groups``,
    ``fit`` adds a random intercept, and predictions are for a new group.

    Parameters
    ----------
    alpha : float or sequence, optional
        A multiplier on all the learned penalties. By default a range around 1 is searched.
    effects : dict, optional
        From a column to ``"smooth"`` (the default), ``"linear"``, ``"periodic"`` or
        ``("periodic", period)``, and from a tuple of two columns to ``"smooth"``. Two numeric
        columns give a surface. With a category, each level gets a curve, shrunk to a common one.
    monotone : dict, optional
        From a column to 1, if predictions must never fall as it rises, or -1 if never rise.
    keep : sequence of names or positions, optional
        Columns whose straight line, or whose levels, are not penalized.
    loss : str or object of ``tk.losses``
        "squared", "huber", "poisson", "negative-binomial", "gamma", "tweedie", "binomial",
        "quantile" or "cox". Counts and amounts have a log link and an estimated dispersion.
    term_alpha : float or dict, optional
        Penalties to fix and not learn: one for all terms, or by name as in ``term_alpha_``.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto", "loo", "alo", "reml", "gcv", "aic", "bic", "fpe", "schwarz", "shibata" or "vc"; a
        number of folds; or a hold-out share. The last four names need squared loss. "auto" is
        REML. "gcv" sets each term's penalty as well as ``alpha``.
    rule : {"min", "1se"}
        The least risk, or the simplest fit within one standard error of it.
    random_state : int
        Seeds the folds, if there are any.

    Attributes
    ----------
    alpha_, dof_, risk_, curve_
        The chosen multiplier, its degrees of freedom and risk, and those of all candidates.
    term_dof_, term_alpha_ : dict
        Each term's degrees of freedom, and the penalties on its parts.
    intercept_ : float
        The mean link of the training rows.
    dispersion_ : float
        The variance of the noise, or its ratio to the likelihood's own.
    group_sd_ : float or dict
        The standard deviation of the groups' intercepts, by name if ``groups`` has several columns.
    leverage_ : ndarray
        For squared loss.
    """

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        effects: Any = None,
        monotone: Any = None,
        keep: Any = None,
        loss: str | Loss = "squared",
        term_alpha: Any = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())


class AdditiveClassifier(AdditiveEstimator, Classification):
    """Log odds that are a sum of smooth functions and shrunken category effects.

    More than two classes get one multinomial model, in which a term has one penalty for all.

    Parameters
    ----------
    alpha, effects, monotone, keep, term_alpha
        As for :class:`AdditiveRegressor`. Only two classes take ``monotone``.
    loss : "logistic" or object of ``tk.losses``
    costs : dict, optional
        The cost of missing each class, by label; 1 for the others. ``predict`` minimizes its mean.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto" (REML), "loo", "alo", "reml", "gcv", "aic" or "bic"; a number of folds; or a
        hold-out share.
    rule : {"min", "1se"}
        The least risk, or the simplest fit within one standard error of it.
    random_state : int
        Seeds the folds, if there are any.

    Attributes
    ----------
    classes_ : ndarray
    alpha_, dof_, risk_, curve_, term_dof_, term_alpha_, intercept_, group_sd_
        As for :class:`AdditiveRegressor`. The risk is the mean deviance.
    """

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        effects: Any = None,
        monotone: Any = None,
        keep: Any = None,
        loss: str | Loss = "logistic",
        term_alpha: Any = None,
        costs: Any = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
