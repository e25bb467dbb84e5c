# Monthly users from the daily sketches of conf/sketch.yaml:  rds-spark query --config conf/query.yaml
input: data/daily
column: users                 # a MinHash column, so the answer is a distinct count
by:                           # leave it out for one answer over all rows
  - date_format(day, 'yyyy-MM') AS month

# where: day >= '2026-01-01'
# keys: [/home, /pricing]     # what to look up in a Bloom or Count-Min column
# top: 10                     # how many keys to list from a frequent-items column
# output: data/monthly.csv    # without an output, the answers are printed
