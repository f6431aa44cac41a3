"""Projection pursuit."""
