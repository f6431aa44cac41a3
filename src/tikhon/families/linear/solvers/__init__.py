"""Solvers for any loss and penalty on a linear design."""
