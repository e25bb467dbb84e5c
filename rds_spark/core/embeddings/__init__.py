"""TF-IDF, random walks and PMI."""
