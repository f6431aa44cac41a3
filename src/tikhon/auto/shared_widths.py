"""Holding groups or later rows out of the kernel members, for far less than a fit to each split.

A small table learns its widths in each split, once, and its final fits reuse them where they can.
A large one holds groups out at the widths of all rows, and is charged for those. Going forward, it
learns them again each time that the training rows have doubled.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from tikhon.auto.kernels import CROSS_FITTED_ROWS, Fits, PatchKernelPath, flat
from tikhon.contracts import Family, Path, Split, Validation, grid
from tikhon.data.layout import UNSEEN
from tikhon.data.sample import Sample
from tikhon.families.kernel.patch_refits import refit_cells
from tikhon.families.kernel.widths import Widths
from tikhon.numerics.threads import cached_alone, map_threads
from tikhon.plain import FloatArray, IntArray, Knobs

# Widths that were learned from less than this share of the rows are too rough for the final fit.
_LEAST_TRAINED = 2 / 3
# Forward splits learn widths again after this much growth, from at most so many rows.
_GROWTH, _FORWARD_ROWS = 1.8, 3000
# With fewer groups, a charge for the widths is right only on average, and can be a quarter out.
_MANY_GROUPS = 25
# The likelihood allows for groups, so only this much of what they add to a width's count is due.
_EXCESS_CHARGED = 1 / 3


def sharing_work(path: Path, splits: Sequence[Split]) -> Path:
    """A path that is quicker than this one on these splits, which are forward or group folds."""
    small = len(path.sample) <= CROSS_FITTED_ROWS
    if isinstance(path, PatchKernelPath) and path.family.base is None:
        large = FoldsPatchPath if _has_many_groups(path.sample) else _RelearningPatchPath
        return (_SmallPatchPath if small else large)(path.family, path.sample, splits)
    return path


def _has_many_groups(sample: Sample) -> bool:
    if sample.clusters is None or sample.time is not None:
        return False
    sizes = np.bincount(sample.clusters)
    return bool(len(sample) ** 2 >= _MANY_GROUPS * (sizes @ sizes))


def design_effects(x: FloatArray, errors: FloatArray, clusters: IntArray) -> FloatArray:
    """By what factor clustering raises the variance of a slope on each column (Moulton's)."""
    sizes = np.bincount(clusters)
    companions = sizes @ (sizes - 1) / len(clusters)

    def correlation(values: FloatArray) -> float:
        """Between two rows of a cluster."""
        squares = values @ values
        products = np.sum(np.bincount(clusters, values) ** 2) - squares
        return float(np.clip(products / (companions * squares or np.inf), 0, 1))

    of_columns = np.array([correlation(column - column.mean()) for column in x.T])
    return 1 + companions * of_columns * np.mean([correlation(column) for column in errors.T])


class _PatchPathOnSplits(PatchKernelPath):
    def __init__(self, family: Family, sample: Sample, splits: Sequence[Split]) -> None:
        super().__init__(family, sample)
        self.splits = splits

    @abstractmethod
    def held_out_links(self, split: int) -> FloatArray: ...

    def validation(self, splits: Sequence[Split]) -> Validation:
        return _OwnSplits(self, self.splits)


class _OwnSplits(Validation):
    path: _PatchPathOnSplits

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        return self.path.held_out_links(split)[:, None]


class OneFitPath(PatchKernelPath):
    """For a split's training rows, where nothing needs cross-fitted widths."""

    @cached_alone
    def fits(self) -> Fits:
        return self.charged_fit()


class _SmallPatchPath(_PatchPathOnSplits):
    """Group folds serve as the folds of cross-fitting too. Forward splits have too few rows."""

    @cached_alone
    def _trained(self) -> list[OneFitPath]:
        paths = [OneFitPath(self.family, self.sample.take(train)) for train, _ in self.splits]
        map_threads(lambda path: path.fits, paths, 1e3 * len(self.sample) ** 2)
        return paths

    @cached_alone
    def fits(self) -> Fits:
        least = min(len(train) for train, _ in self.splits)
        if self.sample.time is not None or least < _LEAST_TRAINED * len(self.sample):
            return super().fits
        widths = [path.widths for path in self._trained]
        return self.cross_fit(widths, [test for _, test in self.splits])

    def held_out_links(self, split: int) -> FloatArray:
        x = self.sample.x[self.splits[split].test]
        return self._trained[split].predict(grid(fit=0.0), x)[:, 0]


class _LargePatchPath(_PatchPathOnSplits):
    @abstractmethod
    def split_widths(self, split: int) -> Widths: ...

    def held_out_links(self, split: int) -> FloatArray:
        (train, test), (whole,) = self.splits[split], self.fits.each
        scores = whole.without_fold[test]
        if (unknown := np.isnan(scores[:, 0])).any():
            rest, widths = Split(train, test[unknown]), self.split_widths(split)
            x = self.sample.x[rest.test]
            if self.clusters is not None:
                # A split may divide a period, but a new row's is never known.
                x = np.column_stack([x, np.full(len(x), UNSEEN)])
            scores[unknown] = refit_cells(whole, self.likelihood, widths, rest, x)
        scale = self.scale(self.sample.take(train), flat(self.fits.left_out[train]))
        return scale.apply(flat(scores))


class FoldsPatchPath(_LargePatchPath):
    """Folds of groups are left out in closed form, at the widths of all rows."""

    def charged(self, rows: IntArray, links: FloatArray) -> FloatArray:
        """Held-out links, charged as by AIC. A width counts for more where both its column and the
        errors are alike within clusters, as it then rests on fewer independent observations."""
        sample, determined = self.sample, self.widths.determined
        assert self.clusters is not None
        errors = sample.loss.derivatives(sample.y[rows], links[:, 0])[0].reshape(len(rows), -1)
        errors = errors * sample.weights[rows, None]
        effects = design_effects(self.likelihood.x[rows], errors, self.clusters[rows])
        counted = determined * (1 + _EXCESS_CHARGED * (effects - 1))
        # Tied columns have one width between them, which counts as their mean.
        return sample.charged(rows, links, float(counted.mean() * len(determined)))

    def split_widths(self, split: int) -> Widths:
        return self.widths

    @cached_alone
    def fits(self) -> Fits:
        folds = np.empty(len(self.sample), dtype=np.intp)
        for fold, (_, test) in enumerate(self.splits):
            folds[test] = fold
        return self.charged_fit(folds)


class _RelearningPatchPath(_LargePatchPath):
    """Later rows, or one of a few groups, have no say in a split's widths: no charge could tell
    what they give away."""

    def split_widths(self, split: int) -> Widths:
        return self._split_widths[split]

    @cached_alone
    def _split_widths(self) -> list[Widths]:
        widths: list[Widths] = []
        seen: IntArray = np.empty(0, dtype=np.intp)
        for train, _ in self.splits:
            # With groups too, a split may hold out a group that an earlier one trained on.
            if len(train) < _GROWTH * len(seen) and np.isin(seen, train).all():
                widths.append(widths[-1])
            else:
                seen = train
                widths.append(self.learn(self.order[np.isin(self.order, train)], _FORWARD_ROWS))
        return widths
