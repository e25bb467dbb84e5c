# Nearest neighbours:  rds-spark neighbors --config conf/neighbors.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark neighbors --help` lists them all.
input: data/articles          # the table to search: a path, or table:NAME
other: data/articles          # the queries; leave it out to find every row's neighbours among the others
other_where: id < 5
id: id
column: embedding
k: 3
metric: cosine                # or euclidean; jaccard for text
output: data/neighbors.parquet   # query, neighbor, rank, and similarity or distance

# recall: 1                   # brute force, however large the search
