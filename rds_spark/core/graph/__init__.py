"""Spectral clustering and effective resistances, on row blocks of a sparse symmetric matrix."""
