# A smaller graph with nearly the same cuts:  rds-spark sparsify --config conf/sparsify.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark sparsify --help` lists them all.
input: data/links             # a path, or table:NAME, with a row for each edge
eps: 0.5                      # every cut stays within 1 +- eps; halving it keeps four times the edges
output: data/sparse_links.parquet   # src, dst, weight

# src: sender                 # by default the columns src, dst and, if there is one, weight
# dst: receiver
