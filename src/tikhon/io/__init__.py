"""The model file, and reading users' tables."""
