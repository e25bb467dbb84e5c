# Take deleted rows out of the index of conf/dedup_daily.yaml:  rds-spark forget --config conf/forget.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark forget --help` lists them all.
input: data/articles          # a path, or table:NAME
where: id = 0                 # the rows to forget
id: id
index: data/seen_articles     # Delta keeps their hashes in its history until VACUUM
