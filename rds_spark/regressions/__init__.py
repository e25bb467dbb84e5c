"""Least squares on DataFrames."""
