"""Fitting linear models on anything that can fold, and learning them online."""
