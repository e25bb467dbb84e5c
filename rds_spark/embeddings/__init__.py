"""Vectors for documents, words and vertices."""
