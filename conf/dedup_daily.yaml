# Each day's new articles, less the duplicates of any earlier day:  rds-spark dedup --config conf/dedup_daily.yaml
# A schedule passes the day:  --where "day = '2026-01-02'" --replace-where "day = '2026-01-02'"
input: data/articles          # a path, or table:NAME
where: day = '2026-01-01'
id: id                        # names each row once, over all days
column: text
index: data/seen_articles     # a Delta table of the survivors' hashes; the first run creates it
output: data/new_articles     # no extension, so a Delta table
replace_where: day = '2026-01-01'   # a rerun keeps the same rows, and replaces them

# threshold: 0.8              # the first run fixes it for the index
