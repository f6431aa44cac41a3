"""Additive Cox models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from tikhon.contracts import Choice, Split, Validation, shortcuts
from tikhon.families.additive.model import AdditiveModel
from tikhon.families.additive.path import AdditivePath
from tikhon.plain import FloatArray, Knobs
from tikhon.risk.partial_likelihood import PartialLikelihoodFolds

T = TypeVar("T")


class AdditiveCoxPath(AdditivePath):
    @cached_property
    def _in_series(self) -> bool:
        return False

    def shortcut(self, protocol: type[T]) -> T | None:
        """The others need a loss, or a residual, for each row."""
        valid = protocol is shortcuts.CountsDof or protocol is shortcuts.HasReml
        return super().shortcut(protocol) if valid else None

    def validation(self, splits: Sequence[Split]) -> Validation:
        return PartialLikelihoodFolds(self, splits, super().validation)

    def model(self, knob: Knobs) -> AdditiveModel:
        """The link is the sum of the centred terms: only differences between rows are known."""
        model = super().model(knob)
        intercept = -sum(part.coef @ part.basis_means for part in model.parts)
        root = -sum(part.basis_means @ part.root for part in model.parts)
        return replace(model, intercept=np.asarray(intercept), intercept_root=np.asarray(root))

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        """Without the intercept, which is no parameter here."""
        return np.maximum(super().dof(knobs, squared) - 1, 0)

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return np.maximum(super().rough_dof(knobs) - 1, 0)

    def describe(self, choice: Choice) -> Choice:
        sample, cautions = self.sample, list(choice.cautions)
        for j in sorted(self.spec.kept & sample.layout.categories.keys()):
            levels = sample.layout.categories[j].levels
            events = np.bincount(sample.x[:, j].astype(np.intp), sample.y, len(levels))
            if empty := [repr(levels[k]) for k in np.flatnonzero(events == 0)[:5]]:
                cautions.append(
                    f"{sample.layout.names[j]!r} has no events at {', '.join(empty)}, so the "
                    "partial likelihood is monotone and no finite hazard ratio exists there. "
                    "Merge such levels, or take the column out of keep."
                )
        return replace(choice, cautions=tuple(cautions))
