# A truncated SVD, which unlike pca does not centre the rows:  rds-spark svd --config conf/svd.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark svd --help` lists them all.
input: data/articles          # a path, or table:NAME
features: embedding           # one array or Vector column, or a list of columns
k: 3
keep: [id]                    # written beside the scores; by default every column is
output: data/topics.parquet

# model: data/topics.svd      # for the predict job
# method: krylov              # the default beyond 2,048 features
