# A classifier:  rds-spark sgd --config conf/sgd.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark sgd --help` lists them all.
input: data/flights           # a path, or table:NAME
features: [dep_delay, distance, carrier]   # text columns are categories; x* is a pattern
label: late                   # numbers, booleans or text
loss: logistic
l2: 1e-4
missing: drop                 # or impute; by default a null is an error
model: data/late.model        # for the predict job

# checkpoint: data/late.checkpoint   # a run that was cut short resumes from here
# overwrite: true             # replace the model of an earlier run
