# Scores from the model of conf/sgd.yaml:  rds-spark predict --config conf/predict.yaml
input: data/flights           # a path, or table:NAME
model: data/late.model
keep: [carrier, flight]       # written beside the prediction; by default every column is
output: data/scores.parquet

# overwrite: true             # replace the output of an earlier run
