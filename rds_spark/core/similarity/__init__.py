"""Similarity search on arrays: shingles, signatures, buckets, verification, components and top k."""
