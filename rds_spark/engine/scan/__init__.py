"""The source that lets tasks read Parquet row groups themselves. It yields exactly the rows Spark would."""

from rds_spark.engine.scan.driver import direct_scan

__all__ = ["direct_scan"]
