"""The mathematics of graphs and embeddings, on row bands of a sparse symmetric matrix."""
