"""Similar pairs, near-duplicates and nearest neighbours of DataFrames."""
