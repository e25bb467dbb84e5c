# A small table that stands in for a large one:  rds-spark sample --config conf/sample.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark sample --help` lists them all.
input: data/flights           # a path, or table:NAME
features: [dep_delay, distance, arr_delay]   # with the label, so that a weighted fit on the sample is close
size: 100                     # about this many rows, each with its sample_weight
missing: drop
output: data/sample.parquet

# method: uniform             # or norm; by default leverage, which keeps the rare rows
# seed: 1                     # another sample
