"""What the engine learns of a Spark session. Every read survives a refusal, and no setting is changed."""

import os
import re

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from rds_spark.engine.jvm import is_connect

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def setting(spark: SparkSession, key: str, default: str) -> str:
    """Return a Spark setting, or `default` if it is unset or the platform refuses to tell."""
    try:
        value = spark.conf.get(key, None)
    except PySparkException:
        return default
    return default if value is None else value


def local_slots(spark: SparkSession) -> int | None:
    """Return how many tasks run at once on a local master. A cluster can grow, so there it is None."""
    master = re.fullmatch(r"local(?:\[(\d+|\*)(?:,\s*\d+)?\])?", setting(spark, "spark.master", ""))
    if master is None or (master[1] == "*" and is_connect(spark)):
        return None
    return (os.cpu_count() or 1) if master[1] == "*" else int(master[1] or 1)


def result_limit(spark: SparkSession) -> float:
    """Return how many bytes one job may send to the driver."""
    return byte_setting(spark, "spark.driver.maxResultSize", "1g") or float("inf")


def byte_setting(spark: SparkSession, key: str, default: str) -> int:
    """Return a setting such as 256m in bytes."""
    size = re.match(r"(\d+)([kmgt]?)", setting(spark, key, default).strip().lower())
    return int(size[1]) * _UNITS[size[2]] if size else 0
