# Databricks notebook source
# MAGIC %md
# MAGIC # Online learning
# MAGIC The learner predicts each row, pays its loss, and only then learns from it. What it pays beyond the
# MAGIC best fixed model in hindsight is its regret, which is bounded whatever the rows are.
# MAGIC
# MAGIC It needs `rds_spark[plot]`, and makes its own data.

# COMMAND ----------

import matplotlib.pyplot as plt
import pandas as pd
from pyspark.sql import SparkSession

import rds_spark as rds

spark = SparkSession.builder.getOrCreate()
ROWS_A_DAY, DAYS, DAY_OF_CHANGE = 2000, 10, 7

# COMMAND ----------

# MAGIC %md
# MAGIC ## Clicks on offers
# MAGIC Quality always draws clicks. A discount does too, until on day 7 customers turn wary of it.

# COMMAND ----------

offers = spark.range(0, ROWS_A_DAY * DAYS, numPartitions=2).selectExpr(
    "id AS time", f"1 + id div {ROWS_A_DAY} AS day", "randn(1) AS quality", "randn(2) AS discount"
)
margin = f"1.5 * quality + if(day < {DAY_OF_CHANGE}, 1, -1) * discount - 1"
offers = offers.selectExpr("*", f"rand(3) < 1 / (1 + exp(-({margin}))) AS clicked")
features = ["quality", "discount"]

# COMMAND ----------

# MAGIC %md
# MAGIC ## Learn day by day
# MAGIC On a stream, pass `learner.foreach_batch(...)` to `foreachBatch` in place of this loop. The learner
# MAGIC keeps no rows, so measuring its actual regret needs all of them again.

# COMMAND ----------

learner = rds.OnlineLearner(loss="logistic", constraint=rds.Ball(3))
seen = offers.toPandas()
history = []
for day in range(1, DAYS + 1):
    learner.partial_fit(offers.where(offers.day == day), features=features, label="clicked", order_by="time")
    so_far = seen[seen.day <= day]
    regret = learner.regret(so_far[features].to_numpy(), so_far.clicked.to_numpy())
    history.append((day, *learner.coefficients, regret.value, regret.bound))
history = pd.DataFrame(history, columns=["day", *features, "regret", "bound"]).set_index("day")

# COMMAND ----------

# MAGIC %md
# MAGIC The model follows the change within a day. No fixed model can, so from then on the regret is negative.

# COMMAND ----------

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
history[features].plot(ax=left, marker="o", title="Coefficients at the end of each day")
history[["bound", "regret"]].plot(ax=right, marker="o", title="Loss paid beyond the best fixed model")
for axes in (left, right):
    axes.axhline(0, color="black", linewidth=0.5)
    axes.axvline(DAY_OF_CHANGE - 0.5, color="grey", linestyle="--")
plt.show()
