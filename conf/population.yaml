# How many users there are, from how often a random sample meets one twice:  rds-spark population --config conf/population.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark population --help` lists them all.
input: data/events            # a uniform sample with replacement: a path, or table:NAME
column: user                  # the key: columns or SQL expressions

# other: data/second_sample   # estimate from the overlap of two independent samples instead
# confidence: 0.95
