"""Several quantiles, each fitted alone, with one knob between them.

Each row's predictions are sorted. They then never cross, and their pinball loss can only fall.

References
----------
Chernozhukov, Fernández-Val and Galichon (2010), Quantile and probability curves without crossing,
Econometrica 78.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis, Choice, Family, Model, Path, Split, Validation, shortcuts
from tikhon.data.sample import Sample
from tikhon.losses import Quantile
from tikhon.plain import FloatArray, Knobs, Matrix

T = TypeVar("T")


class LevelsPath(Path):
    """``path_of`` gives the path of a sample with one level, and ``combined`` joins its models."""

    def __init__(
        self,
        family: Family,
        sample: Sample,
        path_of: Callable[[Sample], Path],
        combined: Callable[[tuple[float, ...], list[Any]], Model],
    ) -> None:
        super().__init__(family, sample)
        offset = None if sample.offset is None else sample.offset[:, 0]
        each = (replace(sample, loss=Quantile(one), offset=offset) for one in sample.loss.levels)
        self.paths = list(map(path_of, each))
        self.combined, self.default_risk = combined, self.paths[0].default_risk

    def axes(self) -> list[Axis]:
        """Those of the level that takes the largest penalty to flatten."""
        return max((path.axes() for path in self.paths), key=lambda axes: axes[0].values[0])

    def model(self, knob: Knobs) -> Model:
        return self.combined(self.sample.loss.levels, [path.model(knob) for path in self.paths])

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return _rearranged(path.predict(knobs, x) for path in self.paths)

    def validation(self, splits: Sequence[Split]) -> Validation:
        return _LevelsValidation(self, splits)

    def describe(self, choice: Choice) -> Choice:
        """An attribute that each level adds gets a first axis of levels, after any of alphas."""
        each = [path.describe(choice).attributes for path in self.paths]
        if "coef_path" not in each[0]:
            return choice
        return choice.with_attributes(coef_path=np.stack([one["coef_path"] for one in each], 1))

    def shortcut(self, protocol: type[T]) -> T | None:
        return super().shortcut(protocol) if self.paths[0].shortcut(protocol) else None

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return np.sum([shortcuts.dof(path, knobs, squared) for path in self.paths], axis=0)

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return np.sum([shortcuts.rough_dof(path, knobs) for path in self.paths], axis=0)

    def reml(self, knobs: Knobs) -> FloatArray:
        return np.mean([path.reml(knobs) for path in self._having(shortcuts.HasReml)], axis=0)

    def noise_along_time(self) -> None:
        """Each level's path allows for it, if this one has the shortcut."""

    def leave_one_out(self, knobs: Knobs, digest: shortcuts.Digest[T]) -> list[T]:
        each = (path.leave_one_out for path in self._having(shortcuts.LeavesOneOut))
        return self._digested(each, knobs, digest)

    def approximate_leave_one_out(self, knobs: Knobs, digest: shortcuts.Digest[T]) -> list[T]:
        paths = self._having(shortcuts.ApproximatesLeaveOneOut)
        return self._digested((path.approximate_leave_one_out for path in paths), knobs, digest)

    def _having(self, protocol: type[Any]) -> list[Any]:
        return [path.shortcut(protocol) for path in self.paths]

    def _digested(
        self, methods: Iterable[Callable[..., Any]], knobs: Knobs, digest: shortcuts.Digest[T]
    ) -> list[T]:
        links = (np.concatenate(method(knobs, lambda _, block: block)) for method in methods)
        return [digest(slice(0, len(self.sample)), _rearranged(links))]


class _LevelsValidation(Validation):
    def __init__(self, path: LevelsPath, splits: Sequence[Split]) -> None:
        super().__init__(path, splits)
        self.each = [one.validation(splits) for one in path.paths]

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        return _rearranged(one.predict(split, knobs) for one in self.each)


def _rearranged(links: Iterable[FloatArray]) -> FloatArray:
    return np.sort(np.stack(list(links), axis=-1), axis=-1)
