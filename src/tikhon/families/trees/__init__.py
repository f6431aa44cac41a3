"""Boosted trees, a member of the automatic model."""
