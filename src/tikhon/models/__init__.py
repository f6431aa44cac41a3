"""Fitted models: plain data that predicts. Importing one loads NumPy and nothing heavier."""
