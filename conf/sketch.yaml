# Daily sketches of a table of page views:  rds-spark sketch --config conf/sketch.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark sketch --help` lists them all.
input: data/events            # a path, or table:NAME
output: data/daily            # no extension, so a Delta table
by:                           # a row for each group: columns or SQL expressions
  - to_date(time) AS day

# One pass builds them all. Each name becomes a column.
sketches:
  users: {kind: minhash, column: user, k: 4096}
  # A filter's capacity is the distinct keys of the largest roll-up that will be asked of it.
  seen: {kind: bloom, column: user, capacity: 1e6, fpp: 0.01}
  pages: {kind: count_min, column: url, eps: 1e-4}
  top_pages: {kind: frequent_items, column: url, eps: 1e-3}
  views: {kind: count}

# On a schedule, with a Delta input: fold in only the new rows, exactly once (docs/incremental.md).
# incremental: true
# on_delete: keep             # sketches outlive deleted rows; or rebuild. Unset, a delete stops the job.

# Or build one day from any input, so that a rerun or a backfill is safe:
# where: to_date(time) = '2026-01-31'
# replace_where: day = '2026-01-31'
