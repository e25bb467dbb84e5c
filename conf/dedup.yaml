# Drop near-duplicates:  rds-spark dedup --config conf/dedup.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark dedup --help` lists them all.
input: data/articles          # a path, or table:NAME
output: data/unique_articles  # leave it out for the report alone
id: id
column: text
threshold: 0.8                # Jaccard similarity of the texts' sets of 3 words in a row
keep: [length(text) desc]     # which row of a cluster survives; of equals, the smallest id

# index: data/seen_articles   # also drop what duplicates an earlier run's survivor: see dedup_daily.yaml
# unit: char                  # for names and addresses with typing errors
# ngram: 3
