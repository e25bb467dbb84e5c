# The product A'B of two sets of columns:  rds-spark matmul --config conf/matmul.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark matmul --help` lists them all.
input: data/flights           # a path, or table:NAME
left: [dep_delay, distance]   # numeric columns, or one array or Vector column
right: [arr_delay]
missing: drop

# samples: 10000              # estimate it from about this many rows; the summary has the error bound
# output: data/product.csv    # left, right, value; without an output, the first entries are printed
