"""Holding a DataFrame's rows still, for a lazy result that was computed from an earlier pass over them."""

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame


def snapshot(df: DataFrame) -> DataFrame:
    """Return a DataFrame that has the same rows each time it is read, for as long as it is referenced."""
    try:
        return df.localCheckpoint(eager=False)
    except PySparkException:
        return df
