# Pairs of similar rows:  rds-spark pairs --config conf/pairs.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark pairs --help` lists them all.
input: data/articles          # a path, or table:NAME
id: id
column: text
threshold: 0.7                # Jaccard similarity of the texts' sets of 3 words in a row
output: data/pairs.parquet    # left, right, similarity

# other: data/archive         # pairs between two tables; other_id and other_column, if its names differ
# index: data/seen_articles   # or pairs with the survivors that dedup remembers
# metric: cosine              # for a column of vectors
