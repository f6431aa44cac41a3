"""An additive model's arguments, checked and matched to its terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tikhon.contracts import (
    Axis,
    FamilyWithLoss,
    KnobValues,
)
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.families.additive.prior import Prior
from tikhon.families.additive.spec import TermSpec, read_spec


@dataclass(frozen=True, eq=False)
class AdditiveSettings(FamilyWithLoss):
    """The arguments of ``Additive``, which is a layer above."""

    alpha: KnobValues = None
    effects: Any = None
    keep: Any = None
    term_alpha: Any = None
    monotone: Any = None

    def spec(self, sample: Sample) -> TermSpec:
        spec = read_spec(sample.layout, self.effects, self.keep, self.monotone)
        if spec.signs and sample.loss.classes > 2:
            raise InputError(
                f"monotone needs a number or two classes, and y has {sample.loss.classes} classes, "
                "whose chances can't all rise together. Fit one class against the rest."
            )
        return spec

    def axes(self) -> list[Axis]:
        if self.alpha is not None:
            return [Axis.given("alpha", self.alpha)]
        return [Axis("alpha", 2.0 ** np.arange(24, -13, -1), [18, 21, 23, 24, 25, 27])]

    def given_alphas(self, prior: Prior) -> dict[int, float]:
        """``term_alpha`` by the position of each part that it fixes."""
        places: dict[str, dict[str, int]] = {term.name: {} for term in prior.basis.terms}
        for k, part in enumerate(prior.parts):
            places[part.term.name][part.name] = k
        alphas = {}
        for name, value in _by_name(self.term_alpha, places).items():
            parts = look_up("term called", name, places)
            for part_name, alpha in _by_name(value, parts).items():
                if not (isinstance(alpha, Real) and 0 <= float(alpha) < np.inf):
                    raise InputError(f"term_alpha must be a number from 0 up, not {alpha!r}.")
                alphas[look_up(f"part of {name!r} called", part_name, parts)] = float(alpha)
        return {k: alpha for k, alpha in alphas.items() if not prior.parts[k].kept}


def _by_name(given: Any, names: Mapping[str, Any]) -> Mapping[str, Any]:
    """A dict as it is, or else the one value under every name."""
    if isinstance(given, Mapping):
        return given
    return {} if given is None else dict.fromkeys(names, given)
