"""Convex optimization of linear models, by passes (`loop`) or online (`online`). Losses are in `losses`."""
