"""Resolving a path as a given Spark session does."""

import contextlib

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from rds_spark.engine.jvm import HadoopFileSystem, Unavailable
from rds_spark.io import Location, PathLike, SparkFileSystem


def locate(spark: SparkSession, path: PathLike) -> Location:
    """Return the place that `spark` reads or writes when it is given `path`."""
    files = file_system(spark)
    return Location.on_server(path) if files is None else Location.resolve(path, files)


def file_system(spark: SparkSession | None = None) -> SparkFileSystem | None:
    """Return the file systems of `spark` or of the running session, if there is one and it shows its JVM."""
    with contextlib.suppress(Unavailable, PySparkRuntimeError):
        return HadoopFileSystem(spark or SparkSession.active())
    return None
