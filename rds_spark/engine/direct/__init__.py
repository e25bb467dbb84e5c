"""The source that lets tasks read Parquet row groups themselves."""

from pyspark.sql import DataFrame

from rds_spark.engine.columns import Inputs
from rds_spark.engine.source import Source


def direct_scan(df: DataFrame, inputs: Inputs) -> Source | str:
    """Return a direct scan of the inputs, or the reason why only the bridge will do."""
    return "there is no direct scan for this plan"
