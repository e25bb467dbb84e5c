"""Mergeable sketches, one at a time or a whole column at once."""
