# Databricks notebook source
# MAGIC %md
# MAGIC # Audience overlap from daily sketches
# MAGIC Distinct counts do not add up across days, but MinHash sketches do. This notebook stores a sketch for
# MAGIC each day and channel, and answers questions about reach and overlap from those alone.
# MAGIC
# MAGIC It needs `rds_spark[plot]`, and makes its own data.

# COMMAND ----------

import uuid

import matplotlib.pyplot as plt
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import functions as S

spark = SparkSession.builder.getOrCreate()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Two weeks of visits
# MAGIC Each channel draws its visitors from a range of users, and the ranges overlap.

# COMMAND ----------

channels = spark.createDataFrame(
    [("web", 0, 300_000), ("app", 200_000, 150_000), ("email", 150_000, 80_000), ("tv", 320_000, 200_000)],
    "channel string, lowest long, users long",
)
visits = (
    spark.range(300_000)
    .crossJoin(F.broadcast(channels))
    .selectExpr("1 + id % 14 AS day", "channel", "lowest + pmod(xxhash64(id, channel), users) AS user")
)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Sketch once
# MAGIC A sketch takes at most 33 kB, however many users it has seen. For a table that grows each night, see
# MAGIC `docs/incremental.md`.

# COMMAND ----------

table = f"daily_audiences_{uuid.uuid4().hex}"
sketches = rds.aggregate(visits, by=["day", "channel"], users=rds.minhash("user"))
sketches.write.format("delta").saveAsTable(table)
daily = spark.table(table)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Reach so far
# MAGIC Merging the days gives the users reached by each one, with a 99% interval. Adding daily counts would
# MAGIC count a returning user again.

# COMMAND ----------

days = spark.range(1, 15).toDF("until")
so_far = rds.aggregate(
    daily.join(days, daily.day <= days.until, "inner"), ["until"], users=rds.merged("users")
)
reach = so_far.select("until", S.distinct_count("users", bounds=True).alias("n")).select("until", "n.*")
reach = reach.toPandas().set_index("until").sort_index()

first_days = visits.groupBy("user").agg(F.min("day").alias("day")).groupBy("day").count()
reach["exact"] = first_days.toPandas().set_index("day")["count"].sort_index().cumsum()

_, axes = plt.subplots(figsize=(7, 4), layout="constrained")
axes.fill_between(reach.index, reach.lower, reach.upper, alpha=0.25, label="99% interval")
axes.plot(reach.index, reach.value, label="from the sketches")
axes.plot(reach.index, reach.exact, "k.", label="exact, from the visits")
axes.set(title="Users reached on any channel", xlabel="by the end of day", ylabel="users", ylim=0)
axes.yaxis.set_major_formatter("{x:,.0f}")
axes.legend(loc="lower right")
plt.show()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Who else reaches a channel's users?
# MAGIC Sketches are small, so they can come to the driver and be combined there.

# COMMAND ----------

by_channel = rds.aggregate(daily, ["channel"], users=rds.merged("users")).orderBy("channel")
audiences = {row.channel: rds.from_bytes(row.users) for row in by_channel.collect()}
shares = pd.DataFrame(
    {b: {a: audiences[a].containment(audiences[b]).value for a in audiences} for b in audiences}
)

_, axes = plt.subplots(figsize=(5, 4.5), layout="constrained")
axes.imshow(shares, cmap="Blues", vmin=0, vmax=1.6)
for row, a in enumerate(audiences):
    for column, b in enumerate(audiences):
        axes.text(column, row, f"{shares.loc[a, b]:.0%}", ha="center", va="center")
axes.set_xticks(range(len(audiences)), list(audiences))
axes.set_yticks(range(len(audiences)), list(audiences))
axes.set(title="Shared audience", ylabel="of the users of", xlabel="the share that also used")
plt.show()

# COMMAND ----------

only_web_and_app = audiences["web"].intersection(audiences["app"]).difference(audiences["email"])
print("On web and app, but not on email:", only_web_and_app.distinct_count())

spark.sql(f"DROP TABLE {table}")
