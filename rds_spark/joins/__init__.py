"""Joins helped by sketches, and the skew of keys."""
