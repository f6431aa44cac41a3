"""Estimates of prediction risk, to pass as ``risk=``."""

from tikhon.risk.criteria import CRITERIA, Criterion
from tikhon.risk.splits import HoldOut, KFold, LeavePOut

__all__ = ["CRITERIA", "Criterion", "HoldOut", "KFold", "LeavePOut"]
