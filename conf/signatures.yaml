# MinHash signatures, for another system to compare:  rds-spark signatures --config conf/signatures.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark signatures --help` lists them all.
input: data/articles          # a path, or table:NAME
column: text
size: 128                     # the standard error of a similarity is at most 0.5 / sqrt(size)
keep: [id]                    # written beside the signature; by default every column is
output: data/signatures.parquet
