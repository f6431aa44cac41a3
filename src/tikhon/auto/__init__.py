"""Comparing and blending families."""
