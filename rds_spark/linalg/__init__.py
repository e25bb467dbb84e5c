"""Randomized linear algebra on DataFrames."""
