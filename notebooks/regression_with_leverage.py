# Databricks notebook source
# MAGIC %md
# MAGIC # Regression with leverage
# MAGIC A row's leverage says how far it alone decides the fit. Where a few rows carry all that is known of a
# MAGIC coefficient, a uniform sample misses them, and a sample by leverage does not.
# MAGIC
# MAGIC It needs `rds_spark[plot]`, and makes its own data.

# COMMAND ----------

import matplotlib.pyplot as plt
import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import rds_spark as rds

spark = SparkSession.builder.getOrCreate()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Taxi fares
# MAGIC Most trips wait a minute or so. One in 10,000 waits for hours, and those tell the price of waiting.

# COMMAND ----------

trips = spark.range(0, 200_000, numPartitions=4).selectExpr(
    "id",
    "exp(1 + 0.6 * randn(1)) AS km",
    "if(id % 10000 = 0, 200 + 200 * rand(2), 2 * rand(3)) AS waiting",
)
trips = trips.withColumn("fare", F.expr("3 + 1.8 * km + 0.5 * waiting + 2 * randn(4)"))
features = ["km", "waiting"]

fit = rds.lstsq(trips, features, "fare")
print(fit.summary())

# COMMAND ----------

# MAGIC %md
# MAGIC ## Which rows decide the fit?

# COMMAND ----------

scored = rds.leverage_scores(trips, features)
shown = scored.where("id % 100 = 0").toPandas()

_, axes = plt.subplots(figsize=(7, 4), layout="constrained")
axes.loglog(shown.waiting + 1, shown.leverage, ".", alpha=0.5)
axes.axhline(fit.rank / fit.rows, color="black", linestyle="--", label="the average row")
axes.set(title="Leverage of every 100th trip", xlabel="minutes of waiting, plus 1", ylabel="leverage")
axes.legend()
plt.show()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Fits from 500 rows
# MAGIC Each kept row is weighted by the inverse of its chance, so both kinds of sample are fair to the table.

# COMMAND ----------


def price_of_waiting(method, seed):
    sample = rds.sample_rows(trips, features, 500, method=method, seed=seed)
    return rds.lstsq(sample, features, "fare", weight="sample_weight").coefficients[1]


prices = {
    method: np.array([price_of_waiting(method, seed) for seed in range(5)])
    for method in ("uniform", "leverage")
}

_, axes = plt.subplots(figsize=(7, 2.8), layout="constrained")
for method, found in prices.items():
    axes.plot(found, [method] * len(found), "o", alpha=0.6)
axes.axvline(fit.coefficients[1], color="black", linestyle="--", label="from all 200,000 rows")
axes.set(title="Five samples of each kind", xlabel="fitted price of a minute's wait", ylim=(-0.6, 1.6))
axes.legend()
plt.show()
