"""Smoothing splines as state-space models."""
