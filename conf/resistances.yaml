# How much a graph depends on each edge:  rds-spark resistances --config conf/resistances.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark resistances --help` lists them all.
input: data/links             # a path, or table:NAME, with a row for each edge
eps: 0.25                     # the relative error of each resistance
output: data/resistances.parquet   # src, dst, weight, resistance, bridge

# src: sender                 # by default the columns src, dst and, if there is one, weight
# dst: receiver
