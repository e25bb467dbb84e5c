"""Spectral methods and embeddings on DataFrames of edges and of texts."""
