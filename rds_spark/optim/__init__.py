"""Stochastic and online optimization on DataFrames."""
