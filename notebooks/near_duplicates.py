# Databricks notebook source
# MAGIC %md
# MAGIC # Removing near-duplicates
# MAGIC MinHash finds the texts that might be alike without comparing all pairs, and each candidate is then
# MAGIC verified. This notebook plants edited copies, and shows which of them a threshold catches.
# MAGIC
# MAGIC It needs `rds_spark[plot]`, and makes its own data.

# COMMAND ----------

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import rds_spark as rds

spark = SparkSession.builder.getOrCreate()
THRESHOLD = 0.7

# COMMAND ----------

# MAGIC %md
# MAGIC ## Articles, and a later copy of each
# MAGIC A copy has up to 15 of its 100 words replaced. Similarity is the share of runs of three words that two
# MAGIC texts have in common.

# COMMAND ----------


def similarity(a, b):
    a, b = (set(zip(words, words[1:], words[2:], strict=False)) for words in (a, b))
    return len(a & b) / len(a | b)


random = np.random.default_rng(0)
vocabulary = np.array([f"word{number}" for number in range(20_000)])
rows, planted = [], {}
for number in range(3000):
    original = random.choice(vocabulary, 100)
    copy, edits = original.copy(), random.integers(16)
    copy[random.choice(100, edits, replace=False)] = random.choice(vocabulary, edits)
    rows += [(2 * number, 2020, " ".join(original)), (2 * number + 1, 2024, " ".join(copy))]
    planted[2 * number] = similarity(original.tolist(), copy.tolist())
articles = spark.createDataFrame(pd.DataFrame(rows, columns=["id", "year", "text"]))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Which pairs are found?
# MAGIC None below the threshold, since each is verified. One exactly at the threshold is found with
# MAGIC probability 0.99, and a closer one more surely.

# COMMAND ----------

pairs = rds.similar_pairs(articles, "id", "text", THRESHOLD).toPandas()
copies = pd.DataFrame({"similarity": pd.Series(planted)})
copies["found"] = copies.index.isin(pairs.left)

_, axes = plt.subplots(figsize=(7, 4), layout="constrained")
axes.hist(
    [copies.similarity[copies.found], copies.similarity[~copies.found]],
    bins=THRESHOLD + 0.06 * np.arange(-6, 6),
    stacked=True,
    rwidth=0.92,
    color=["tab:blue", "lightgrey"],
    label=["found", "not found"],
)
axes.axvline(THRESHOLD, color="black", linestyle="--", label="threshold")
axes.set(title="Planted copies", xlabel="exact similarity to the original", ylabel="copies")
axes.legend()
plt.show()

wanted = copies[copies.similarity >= THRESHOLD]
print(f"Found {wanted.found.sum():,} of the {len(wanted):,} copies at or above the threshold.")

# COMMAND ----------

# MAGIC %md
# MAGIC ## Keep the newest of each cluster
# MAGIC To check each day's texts against all earlier ones, see `rds.DuplicateIndex`.

# COMMAND ----------

unique = rds.drop_near_duplicates(articles, "id", "text", THRESHOLD, keep=F.desc("year"))
survivors = dict(unique.groupBy("year").count().collect())
print("Survivors by year:", survivors)
print(rds.search_report(unique))
