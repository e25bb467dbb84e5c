"""From a DataFrame to a design matrix, and from a model to a column of scores."""
