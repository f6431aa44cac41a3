"""A recipe that fits nothing, and checks the rows of any procedure as tikhon's own are checked."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tikhon.contracts import FamilyWithLoss
from tikhon.data.evidence import Units
from tikhon.data.table import Table, unmasked
from tikhon.errors import InputError
from tikhon.fitting import Dataset, Prepared, Recipe
from tikhon.losses import Loss, loss_named
from tikhon.studies.procedures import (
    own_costs,
    own_loss,
)


@dataclass(frozen=True, eq=False)
class _Judged(FamilyWithLoss):
    """Stands for any procedure, so that a recipe checks y, the weights and the rest."""

    name = "assessed"
    many_targets = takes_survival = True


def judge_for(classify: bool, loss: str | Loss | None, seed: int) -> Recipe:
    return Recipe(_Judged(loss), classify, seed=seed)


def checked_by(judge: Recipe, data: Dataset, units: Units | None = None) -> Prepared:
    real = data.table.real if isinstance(data.table, Table) else ()
    data = replace(data, table=replace(blank_table(row_count(data.table)), real=real))
    return judge.encoded(data, units or judge.declared(data))


def blank_table(rows: int) -> Table:
    return Table(np.zeros((rows, 1)))


def row_count(x: Any) -> int:
    if not hasattr(x, "__len__") and not hasattr(x, "shape"):
        raise InputError(f"X must be an array, a frame or a list of rows, not {x!r}.")
    return int(x.shape[0]) if hasattr(x, "shape") else len(x)


def flat_target(y: Any) -> Any:
    y = unmasked(y)
    return y[:, 0] if y.shape[1:] == (1,) else y


def judge_of(estimator: Any, loss: str | Loss | None, positive: Any, seed: int) -> Recipe:
    from sklearn.base import is_classifier

    classify = is_classifier(estimator)
    if classify and not hasattr(estimator, "predict_proba"):
        if loss is not None and loss_named(loss, 2).has_mean:
            raise InputError(
                'loss="logistic" needs predict_proba. Leave it out for the error rate.'
            )
        loss = loss or "hinge"
    if positive is not None and not classify:
        raise InputError("positive names a class, and this estimator predicts numbers.")
    judge = judge_for(classify, loss or own_loss(estimator), seed)
    return replace(judge, costs=own_costs(estimator), positive=positive)
