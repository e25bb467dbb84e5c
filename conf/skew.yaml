# Which keys would overload a join or a groupBy:  rds-spark skew --config conf/skew.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark skew --help` lists them all.
input: data/events            # a path, or table:NAME
column: url                   # the key: columns or SQL expressions
partitions: 200               # those of the shuffle in question
