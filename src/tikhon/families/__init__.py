"""Families turn a sample into a path of fits, from simplest to most complex."""
