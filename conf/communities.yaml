# Split a graph into communities:  rds-spark communities --config conf/communities.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark communities --help` lists them all.
input: data/links          # a path, or table:NAME, with a row for each edge
output: data/communities   # id and cluster; leave it out for the report alone
src: src
dst: dst
k: 4

# weight: messages         # by default the column "weight", if there is one
# regularization: 0        # the plain normalized Laplacian
