"""Similarity search on arrays: shingles, LSH, prefix filtering, connected components, IVF and top-k."""
