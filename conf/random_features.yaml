# Features on which lstsq is kernel regression:  rds-spark random_features --config conf/random_features.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark random_features --help` lists them all.
input: data/articles          # a path, or table:NAME
features: embedding           # or numeric columns that are on one scale
dim: 200                      # the kernel is off by about 1 / sqrt(dim)
gamma: 0.01                   # the kernel is exp(-gamma * squared distance)
output: data/lifted.parquet   # then: rds-spark lstsq --features random_features

# seed: 0                     # rows to be scored later need the same dim, gamma and seed
