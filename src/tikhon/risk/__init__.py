"""Estimates of prediction risk, to pass as ``risk=``."""

from tikhon.risk.criteria import CRITERIA, Criterion
from tikhon.risk.hashed import HashedFolds
from tikhon.risk.splits import HoldOut, KFold, LeavePOut

__all__ = ["CRITERIA", "Criterion", "HashedFolds", "HoldOut", "KFold", "LeavePOut"]
