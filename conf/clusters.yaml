# Each row's cluster of near-duplicates, with no row dropped:  rds-spark clusters --config conf/clusters.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark clusters --help` lists them all.
input: data/articles          # a path, or table:NAME
id: id
column: text
threshold: 0.8                # Jaccard similarity of the texts' sets of 3 words in a row
output: data/clusters.parquet # id, and as cluster the smallest id among its duplicates

# unit: char                  # for names and addresses with typing errors
