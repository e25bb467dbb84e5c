"""The one error of a JVM that is hidden, guarded or of another build."""

import contextlib
from collections.abc import Iterator
from typing import Any

from pyspark.sql import SparkSession

from rds_spark.errors import RdsError


class Unavailable(Exception):
    """The fast route is closed, and the message says why. Callers fall back on the DataFrame API."""


def is_connect(spark: SparkSession) -> bool:
    return ".connect." in type(spark).__module__


@contextlib.contextmanager
def jvm_of(spark: SparkSession) -> Iterator[Any]:
    """Yield Py4J's view of the JVM. Any unforeseen failure inside the block becomes `Unavailable`."""
    if is_connect(spark):
        raise Unavailable("Spark Connect does not show its plans")
    try:
        yield spark._jvm
    except (Unavailable, RdsError):
        raise
    except Exception as error:  # Another build may differ anywhere. A real fault recurs on the slow route.
        raise Unavailable(f"the plan could not be inspected ({type(error).__name__})") from error
