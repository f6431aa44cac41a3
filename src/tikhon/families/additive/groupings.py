"""The random intercepts of an additive model: a term for each grouping column."""

from dataclasses import replace

import numpy as np

from tikhon.contracts import Split
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.additive.model import AdditiveModel
from tikhon.families.additive.terms import Levels
from tikhon.risk.crossed import crossed_folds

_FOLDS = 10
# The solver's time is the cube of the number of groups outside the finest grouping.
_MOST_DENSE_GROUPS = 3000


def renumbered(sample: Sample) -> Sample:
    """With a code only for each group that has rows."""
    if sample.groupings:
        groupings = sample.groupings.renumbered()
        return replace(sample, groups=groupings.coarsest, groupings=groupings)
    if sample.groups is None:
        return sample
    return replace(sample, groups=np.unique(sample.groups, return_inverse=True)[1])


def intercepts(sample: Sample) -> list[Levels]:
    if sample.group_codes is None:
        return []
    names = sample.groupings.names if sample.groupings else ("groups",)
    counts = sample.group_codes.max(axis=0) + 1
    if (dense := counts.sum() - counts.max()) > _MOST_DENSE_GROUPS:
        raise InputError(
            f"The grouping columns other than {names[counts.argmax()]!r} have {dense:,} groups "
            f"between them, and an additive model takes {_MOST_DENSE_GROUPS:,}. Give fewer columns."
        )
    return [Levels(name, (), (), np.arange(n)) for name, n in zip(names, counts, strict=True)]


def with_spreads(model: AdditiveModel, learned: AdditiveModel) -> AdditiveModel:
    """With the groups' standard deviations as REML found them, which no multiplier should move."""
    if model.groups and learned.groups:
        return replace(model, groups=replace(model.groups, sd=learned.groups.sd))
    each = model.groupings.items()
    spreads = {name: replace(one, sd=learned.groupings[name].sd) for name, one in each}
    return replace(model, groupings=spreads)


def folds(sample: Sample) -> list[Split]:
    """Splits whose held-out rows are of groups that the training rows lack."""
    if sample.crossed:
        return crossed_folds(sample.crossed, _FOLDS, None)
    assert sample.groups is not None
    labels = sample.groups % _FOLDS
    return [Split(*map(np.flatnonzero, (labels != k, labels == k))) for k in np.unique(labels)]
