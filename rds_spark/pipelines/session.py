"""The Spark session of a job: the platform's own if there is one, and otherwise a quiet local one."""

import atexit
import contextlib
import functools
import importlib.util
import logging
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import pyspark
from pyspark.errors import AnalysisException, PySparkRuntimeError
from pyspark.sql import SparkSession

from rds_spark import engine
from rds_spark.errors import ParameterError, RdsError
from rds_spark.io import is_on_databricks
from rds_spark.pipelines.delta_jars import delta_jars, delta_package
from rds_spark.pipelines.java import require_java

DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
SECRET = re.compile(r"secret|password|token|credential|(?:access|account|private).?key|\b(?:sas|sig)\b", re.I)
"""Part of the name of a setting whose value must not be shown."""
_DEFAULT_FS = "spark.hadoop.fs.defaultFS"
_SOCKET_FOLDER_BYTES = 58  # a socket's path must be under 104 bytes, and Spark's names take 43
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
    settings = local_settings(conf, cores=cores, delta=delta)
    os.environ["PYSPARK_PYTHON"] = sys.executable
    return _launch(settings, log)


def local_settings(
    conf: Mapping[str, object] | None = None, *, cores: int | None = None, delta: bool = True
) -> dict[str, str]:
    """Return the settings of `local_session`, having checked Java and fetched Delta's jars."""
    cores = cores or _usable_cores()
    settings = {
        "spark.master": f"local[{cores}]",
        "spark.app.name": "rds-spark",
        "spark.driver.memory": f"{max(1024, _usable_memory() >> 21)}m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        _DEFAULT_FS: "file:///",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": str(4 * cores),
        "spark.databricks.delta.snapshotPartitions": str(cores),
        **(DELTA_SETTINGS if delta else {}),
        **_as_text(conf),
    }
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    require_java(tuple(map(int, pyspark.__version__.split(".")[:2])))
    if delta:
        jars = list(map(str, delta_jars(settings)))
        for key in ("spark.driver.extraClassPath", "spark.executor.extraClassPath"):
            settings[key] = os.pathsep.join([*jars, *filter(None, [settings.get(key)])])
    return settings


@contextlib.contextmanager
def job_session(
    master: str | None = None,
    conf: Mapping[str, object] | None = None,
    *,
    delta: bool = True,
    catalog: bool = False,
) -> Iterator[SparkSession]:
    """Yield the session that a job runs in. One that a notebook or a platform owns is left running.

    With `catalog`, a new session gets a Hive metastore: Spark's default catalog is in memory.
    """
    settings = _as_text(conf)
    if _is_hosted():
        if master or settings:
            raise ParameterError("Spark is running already, so master and conf cannot apply. Leave them out.")
        yield _running_session() or SparkSession.builder.getOrCreate()
        return
    if master:
        settings["spark.remote" if master.startswith("sc://") else "spark.master"] = master
    defaults = {"spark.sql.catalogImplementation": "hive"} if catalog else {}
    with _spark_log() as log, contextlib.ExitStack() as cleanup:
        if is_submitted():
            given = engine.submitted_settings() | settings
            if delta and _is_local(given["spark.master"]) and "spark.sql.extensions" not in given:
                defaults |= _attach_delta(given)
            spark = SparkSession.builder.config(map={**defaults, **given}).getOrCreate()
        elif _starts_locally(master):
            if _is_local(settings.get("spark.master", "local")):
                defaults |= cleanup.enter_context(quick_workers())
            spark = local_session(defaults | settings, delta=delta, log=log)
        elif not master or "spark.remote" in settings:
            spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()
        else:
            with_delta = {**DELTA_SETTINGS, "spark.jars.packages": delta_package()} if delta else {}
            spark = _launch(defaults | with_delta | settings, log)
        try:
            yield spark
        finally:
            _stop(spark)


def _stop(spark: SparkSession) -> None:
    """Stop Spark, without waiting for PySpark's accumulator server, which looks up only once a second."""
    server = vars(getattr(spark, "_sc", spark)).pop("_accumulatorServer", None)
    spark.stop()
    if server:
        threading.Thread(target=server.shutdown, daemon=True).start()


@contextlib.contextmanager
def quick_workers() -> Iterator[dict[str, str]]:
    """Yield settings for a local master's Python workers. Spark knows Unix sockets from 4.1.

    They spare each job TCP's delayed acknowledgements. Spark sends no secret over them, so their folder is
    private.
    """
    settings, folder = {"spark.python.daemon.module": "rds_spark.pipelines.daemon"}, _socket_folder().name
    if os.name == "posix" and len(os.fsencode(folder)) <= _SOCKET_FOLDER_BYTES:
        settings["spark.python.unix.domain.socket.enabled"] = "true"
        settings["spark.python.unix.domain.socket.dir"] = folder
    yield settings


@functools.cache
def _socket_folder() -> tempfile.TemporaryDirectory[str]:
    """It lasts until this process ends, since the JVM keeps its first session's folder for all others."""
    folder = tempfile.TemporaryDirectory(prefix="rds-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder


def paths_are_local(master: str | None, conf: Mapping[str, object]) -> bool:
    """Return whether it is known, before Spark starts, that a path without a scheme is this machine's."""
    if _is_hosted() or not (is_submitted() or _starts_locally(master)):
        return False
    given = (engine.submitted_settings() if is_submitted() else {_DEFAULT_FS: "file:"}) | _as_text(conf)
    return given.get("fs.defaultFS", given.get(_DEFAULT_FS, "")).startswith("file:")


def _starts_locally(master: str | None) -> bool:
    return master.startswith("local") if master else "SPARK_REMOTE" not in os.environ


def is_submitted() -> bool:
    """Return whether spark-submit started this process, and so has started the JVM already."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _is_hosted() -> bool:
    return is_on_databricks() or _running_session() is not None


def _running_session() -> SparkSession | None:
    """Return this thread's session, or else the one that another thread started."""
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def _is_local(master: str) -> bool:
    return master.partition("[")[0] == "local"


def _attach_delta(settings: dict[str, str]) -> dict[str, str]:
    """Add Delta to the JVM that spark-submit started, as --jars does, and return the settings to use it.

    `spark.jars.packages` would run Ivy at every start, which takes seconds and cannot be silenced.
    """
    if importlib.util.find_spec("delta") is None:
        return {}
    engine.add_jars(delta_jars(settings))
    return {**DELTA_SETTINGS, "spark.databricks.delta.snapshotPartitions": str(_usable_cores())}


def _launch(settings: dict[str, str], log: IO[str] | int | None) -> SparkSession:
    # Every user of the machine can read the JVM's command line, and its settings outlast this session.
    lasting = [key for key in settings if not SECRET.search(key) and not key.startswith("spark.python.")]
    engine.start_jvm(((key, settings[key]) for key in lasting), log)
    return SparkSession.builder.config(map=dict(settings)).getOrCreate()


@contextlib.contextmanager
def _spark_log() -> Iterator[IO[str]]:
    """Yield a file for Spark's log. It is deleted unless the job fails with an unexpected error."""
    descriptor, path = tempfile.mkstemp(prefix="rds-spark-", suffix=".log")
    keep = False
    try:
        with os.fdopen(descriptor, "w") as log:
            yield log
    except Exception as error:
        keep = not isinstance(error, RdsError | AnalysisException) and os.path.getsize(path) > 0
        if keep:
            logging.getLogger("rds_spark").warning("Spark's log is in %s", path)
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
