"""The Spark session of a job: the platform's own if there is one, and otherwise a quiet local one."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import pyspark
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from rds_spark.errors import ParameterError, RdsError
from rds_spark.pipelines.delta_jars import delta_jars, delta_package
from rds_spark.pipelines.java import require_java

DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
_CONTAINER_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def local_session(
    conf: Mapping[str, object] | None = None,
    *,
    cores: int | None = None,
    delta: bool = True,
    log: IO[str] | int | None = subprocess.DEVNULL,
) -> SparkSession:
    """Start Spark on this machine: on loopback, with half the memory and with workers on this Python.

    `conf` overrides any setting. What the JVM and the workers print goes to the file `log`: by default
    nowhere, and with None to the terminal.
    """
    cores = cores or _usable_cores()
    settings = {
        "spark.master": f"local[{cores}]",
        "spark.app.name": "rds-spark",
        "spark.driver.memory": f"{max(1024, _usable_memory() >> 21)}m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.hadoop.fs.defaultFS": "file:///",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": str(4 * cores),
        "spark.databricks.delta.snapshotPartitions": str(cores),
        **(DELTA_SETTINGS if delta else {}),
        **_as_text(conf),
    }
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    require_java(tuple(map(int, pyspark.__version__.split(".")[:2])))
    if delta:
        jars = list(map(str, delta_jars(settings)))
        for key in ("spark.driver.extraClassPath", "spark.executor.extraClassPath"):
            settings[key] = os.pathsep.join([*jars, *filter(None, [settings.get(key)])])
    return _launch(settings, log)


@contextlib.contextmanager
def job_session(
    master: str | None = None, conf: Mapping[str, object] | None = None, *, delta: bool = True
) -> Iterator[SparkSession]:
    """Yield the session that a job runs in. One that a notebook or a platform owns is left running."""
    settings = _as_text(conf)
    if _is_hosted():
        if master or settings:
            raise ParameterError("Spark is running already, so master and conf cannot apply. Leave them out.")
        yield SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()
        return
    if master:
        settings["spark.remote" if master.startswith("sc://") else "spark.master"] = master
    with _log_kept_on_surprise() as log:
        if starts_locally(master):
            spark = local_session(settings, delta=delta, log=log)
        elif is_submitted() or not master or "spark.remote" in settings:
            spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()
        else:
            with_delta = {**DELTA_SETTINGS, "spark.jars.packages": delta_package()} if delta else {}
            spark = _launch({**with_delta, **settings}, log)
        try:
            yield spark
        finally:
            spark.stop()


def starts_locally(master: str | None) -> bool:
    """Return whether `job_session` would start a Spark of its own, on this machine."""
    if _is_hosted() or is_submitted():
        return False
    return master.startswith("local") if master else "SPARK_REMOTE" not in os.environ


def is_submitted() -> bool:
    """Return whether spark-submit started this process, and so has started the JVM already."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _is_hosted() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ or SparkSession.getActiveSession() is not None


def _launch(settings: dict[str, str], log: IO[str] | int | None) -> SparkSession:
    from pyspark.java_gateway import launch_gateway

    if pyspark.SparkContext._gateway is None:
        # The builder would start the JVM too, but on this process's stdout and stderr.
        launch_conf = pyspark.SparkConf(loadDefaults=False).setAll(list(settings.items()))
        try:
            gateway = launch_gateway(launch_conf, {"stdout": log, "stderr": log})
        except PySparkRuntimeError:
            raise RuntimeError("Spark's JVM ended as it started.") from None
        pyspark.SparkContext._ensure_initialized(gateway=gateway)
    return SparkSession.builder.config(map=dict(settings)).getOrCreate()


@contextlib.contextmanager
def _log_kept_on_surprise() -> Iterator[IO[str]]:
    """Yield a file for Spark's log. It is deleted unless something that nobody foresaw goes wrong."""
    descriptor, path = tempfile.mkstemp(prefix="rds-spark-", suffix=".log")
    keep = False
    try:
        with os.fdopen(descriptor, "w") as log:
            yield log
    except Exception as error:
        keep = not isinstance(error, RdsError) and os.path.getsize(path) > 0
        if keep:
            print(f"Spark's log is in {path}", file=sys.stderr)
        raise
    finally:
        if not keep:
            with contextlib.suppress(OSError):
                os.remove(path)


def _as_text(conf: Mapping[str, object] | None) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (conf or {}).items()
    }


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _usable_memory() -> int:
    """Return the bytes of memory of this machine, or of this container if it has less."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 << 30
    with contextlib.suppress(OSError, ValueError):
        return min(memory, int(_CONTAINER_MEMORY_LIMIT.read_text()))
    return memory
