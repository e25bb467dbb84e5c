"""Starting the JVM, and changing one that spark-submit has started."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import pyspark
from pyspark.errors import PySparkRuntimeError


def start_jvm(settings: Iterable[tuple[str, str]], log: IO[str] | int | None) -> None:
    """Start it with its output in `log`, unless it runs. `settings` show on its command line."""
    from pyspark.java_gateway import launch_gateway

    if pyspark.SparkContext._gateway is None:
        conf = pyspark.SparkConf(loadDefaults=False).setAll(list(settings))
        try:
            gateway = launch_gateway(conf, {"stdout": log, "stderr": log})
        except PySparkRuntimeError:
            raise RuntimeError("Spark's JVM ended as it started.") from None
        pyspark.SparkContext._ensure_initialized(gateway=gateway)


def submitted_settings() -> dict[str, str]:
    pyspark.SparkContext._ensure_initialized()
    return dict(pyspark.SparkConf().getAll())


def add_jars(jars: Iterable[Path]) -> None:
    """Add jars to the driver's class path, as --jars does."""
    jvm: Any = pyspark.SparkContext._jvm
    loader = jvm.Thread.currentThread().getContextClassLoader()
    for jar in jars:
        loader.addURL(jvm.java.net.URL(jar.as_uri()))
