"""Local regression."""

from tikhon.plain import former_classes

__getattr__ = former_classes(__name__)
