"""Sketches of DataFrames."""
