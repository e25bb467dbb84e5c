"""The mathematics, on Arrow and NumPy arrays. Nothing here imports Spark."""
