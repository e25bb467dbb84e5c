# Embed documents, words or vertices:  rds-spark embed --config conf/embed.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark embed --help` lists them all.
input: data/articles            # a path, or table:NAME
output: data/article_vectors
kind: documents                 # or words; for a table of edges, nodes or spectral
column: text
k: 8                            # about 100 suits a real corpus

# keep: [id]                    # the columns to write beside the embedding
# model: models/topics.rds      # embeds later documents in the same space
