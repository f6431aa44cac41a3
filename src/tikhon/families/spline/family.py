"""The smoothing spline in one column."""

from tikhon.contracts import Path
from tikhon.data.sample import Sample
from tikhon.families.shared.missing import MissingPath, is_one_column_with_gaps
from tikhon.families.spline.monotone import MonotoneSplinePath
from tikhon.families.spline.settings import SplineSettings


class Spline(SplineSettings):
    def path(self, sample: Sample) -> Path:
        # An estimator that is only loaded, to predict, should not wait for Numba.
        from tikhon.families.spline.adaptive import AdaptiveSplinePath
        from tikhon.families.spline.path import SplinePath

        self.check()
        if is_one_column_with_gaps(sample):
            return MissingPath(self, sample)
        if self.sign:
            return MonotoneSplinePath(self, sample)
        return (AdaptiveSplinePath if self.adaptive else SplinePath)(self, sample)
