"""Figures of curves, paths and effects."""
