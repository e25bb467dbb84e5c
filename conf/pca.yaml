# Principal components:  rds-spark pca --config conf/pca.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark pca --help` lists them all.
input: data/flights           # a path, or table:NAME
features: [dep_delay, distance, arr_delay]   # in their own units; or one array or Vector column
k: 2
missing: drop
model: data/flights.pca       # for the predict job

# output: data/scores         # the rows with their k scores
# keep: [flight]              # written beside the scores; by default every column is
