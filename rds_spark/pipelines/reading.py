"""Reading a job's input."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rds_spark.errors import DataError
from rds_spark.pipelines.csv_input import read_csv
from rds_spark.pipelines.locations import Location


def read(spark: SparkSession, source: Location, options: Mapping[str, Any]) -> DataFrame:
    """Return the rows at `source`. `options` go to Spark's reader."""
    reader = spark.read.options(**options)
    if source.format == "table":
        return reader.table(source.name)
    if source.format == "delta":
        return reader.format("delta").load(source.name)
    if source.format == "csv":
        return read_csv(spark, source.pattern, source.name, options)
    if source.format == "json":
        return _read_json(spark, source.pattern, source.name, options)
    return reader.format(source.format).load(source.pattern)


def _read_json(spark: SparkSession, pattern: str, name: str, options: Mapping[str, Any]) -> DataFrame:
    """Left alone, Spark turns each line that it cannot parse into a row of nulls."""
    df = spark.read.options(**options).json(pattern)
    if "_corrupt_record" in df.columns and "mode" not in options:
        raise DataError(
            f"Some lines of {name} are not JSON objects. Fix them or, if the file is one JSON array, "
            "pass --read multiLine=true."
        )
    return df
