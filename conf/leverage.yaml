# Each row's leverage:  rds-spark leverage --config conf/leverage.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark leverage --help` lists them all.
input: data/flights           # a path, or table:NAME
features: [dep_delay, distance]
missing: drop                 # a row with a null scores null
output: data/leverage         # no extension, so a Delta table

# keep: [flight]              # written beside the score; by default every column is
# overwrite: true             # replace the output of an earlier run
