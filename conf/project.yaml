# Shorter vectors with nearly the same distances:  rds-spark project --config conf/project.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark project --help` lists them all.
input: data/articles          # a path, or table:NAME
features: embedding           # one array or Vector column, or a list of numeric columns
dim: 16                       # runs with one dim, method and seed are comparable
keep: [id]                    # written beside the projection; by default every column is
output: data/projected.parquet

# eps: 0.2                    # without dim, the length follows from this distortion and the row count
