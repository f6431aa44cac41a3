"""Fitting tables that are larger than memory, or than one machine.

    stream -> survey (first pass) -> terms -> cells (further passes) -> choice, assessment

A cell holds the sums over one fold's rows. Sums merge, so every training set is a sum of cells.
Under any loss but the squared they are sums of its expansion about a fit, which each pass moves.
"""
