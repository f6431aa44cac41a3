"""Thin scikit-learn adapters: validate, call the core, store."""
