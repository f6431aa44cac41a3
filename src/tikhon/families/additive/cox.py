"""Additive Cox models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from tikhon.contracts import Choice, Split, Validation, shortcuts
from tikhon.families.additive.model import AdditiveModel
from tikhon.families.additive.path import AdditivePath
from tikhon.families.shared.monotone_likelihood import no_finite_ratio, unbounded_from
from tikhon.plain import FloatArray, Knobs
from tikhon.risk.partial_likelihood import PartialLikelihoodFolds

T = TypeVar("T")

# Of a category with more levels, those with fewest events are checked for a monotone likelihood.
_MOST_LEVELS = 50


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
        if not (free := self._free_terms(choice)):
            return choice
        links = self.fitted_links(choice.chosen)
        if not len(terms := unbounded_from(self.sample, np.array([*free.values()]), links)):
            return choice
        caution = no_finite_ratio(list(free), terms.tolist())
        return replace(choice, cautions=(*choice.cautions, caution))

    def _free_terms(self, choice: Choice) -> dict[str, FloatArray]:
        """The unpenalized columns and levels. The level of most events is the reference."""
        sample, layout, terms = self.sample, self.sample.layout, {}
        for j in self.family.unpenalized(sample, choice):
            values, name = sample.x[:, j], layout.names[j]
            if not (category := layout.categories.get(j)):
                terms[name] = values
                continue
            events = np.bincount(values.astype(np.intp), sample.y)
            for k in np.argsort(events, kind="stable")[:-1][:_MOST_LEVELS].tolist():
                terms[f"{name}={category.levels[k]}"] = 1.0 * (values == k)
        return terms
