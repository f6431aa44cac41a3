"""Searching for best subsets."""
