"""Spectral clustering, effective resistances and sparsifiers on DataFrames of edges."""
