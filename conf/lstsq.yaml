# Least squares:  rds-spark lstsq --config conf/lstsq.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark lstsq --help` lists them all.
input: data/flights           # a path, or table:NAME
features: [dep_delay, distance, carrier]   # text columns are categories; x* is a pattern
label: arr_delay
missing: drop                 # or impute; by default a null is an error
model: data/delay.model       # for the predict job

# method: sketch              # one pass, with a residual within 1 + eps of the least
# eps: 0.05
# l2: 0.001
# overwrite: true             # replace the model of an earlier run
