# The views of users who have not opted out:  rds-spark join --config conf/join.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark join --help` lists them all.
input: data/events            # the large table: a path, or table:NAME
other: data/opted_out         # the small one
column: user                  # the key, under one name in both; a list for several columns
how: anti                     # or inner, semi, left, right
output: data/allowed.parquet

# method: balanced            # for a key with hot values; the skew job finds them
# other_where: since < '2026-01-01'
