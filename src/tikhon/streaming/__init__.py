"""Fitting tables that are larger than memory, or than one machine.

    stream -> survey (first pass) -> terms -> cells (second pass) -> choice, assessment

A cell holds the sums over one fold's rows. Sums merge, so every training set is a sum of cells.
"""
