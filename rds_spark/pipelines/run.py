"""One run of a job: what every job is told, and its input, output and session, each opened when needed."""

import contextlib
import functools
import os
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rds_spark.core.envelope import MAGIC
from rds_spark.core.storage import Stored
from rds_spark.engine.session import is_connect
from rds_spark.errors import ParameterError, StorageError
from rds_spark.pipelines import csv_input, reading, writing
from rds_spark.pipelines.files import Files, HadoopFiles, LocalFiles
from rds_spark.pipelines.locations import (
    TABLE_PREFIX,
    InputFormat,
    Location,
    OutputFormat,
    input_location,
    output_location,
)
from rds_spark.pipelines.session import job_session, starts_locally


@dataclass(kw_only=True)
class Run:
    """Where a job reads, writes and runs.

    Args:
        input: A path, or table:NAME for a table in the catalog.
        format: The input's format. By default it is read off the path.
        where: A SQL condition that picks the rows to use.
        read: Options of the reader, such as versionAsOf=3 for Delta or sep=; for CSV.
        output: A path, or table:NAME. A new path without an extension becomes a Delta table.
        output_format: The output's format. By default it is read off the path.
        overwrite: Replace an output or a model that exists.
        append: Add the rows to a Delta output.
        replace_where: In a Delta output, replace only the rows that meet this SQL condition.
        master: A Spark master, or sc://HOST for Spark Connect. By default, the session of the notebook or of
            spark-submit, and otherwise this machine.
        conf: Spark settings, such as spark.driver.memory=8g.
    """

    input: str
    format: InputFormat | None = None
    where: str | None = None
    read: dict[str, Any] = field(default_factory=dict)
    output: str | None = None
    output_format: OutputFormat | None = None
    overwrite: bool = False
    append: bool = False
    replace_where: str | None = None
    master: str | None = None
    conf: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._mode = writing.Mode(self.overwrite, self.append, self.replace_where)
        self._cleanup = contextlib.ExitStack()
        self._needs_delta = True
        self.output_rows: int | None = None
        self._is_local = starts_locally(self.master)
        for key in ("input", "output"):
            if getattr(self, key) in ("", TABLE_PREFIX):  # as an unset variable in a scheduler leaves it
                raise ParameterError(f"{key} is empty. Give a path, or table:NAME.")

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *exception: Any) -> None:
        self._cleanup.__exit__(*exception)

    @functools.cached_property
    def spark(self) -> SparkSession:
        conf = dict(self.conf)
        if self._is_local and any(it and it.startswith(TABLE_PREFIX) for it in (self.input, self.output)):
            conf.setdefault("spark.sql.catalogImplementation", "hive")  # the default one forgets its tables
        return self._cleanup.enter_context(job_session(self.master, conf, delta=self._needs_delta))

    @functools.cached_property
    def source(self) -> Location:
        if self.input.startswith(TABLE_PREFIX):
            return Location(self.input.removeprefix(TABLE_PREFIX), "table")
        path, files = self._resolve(self.input)
        return input_location(path, self.format, files)

    @functools.cached_property
    def target(self) -> Location | None:
        if self.output is None:
            return None
        if self.output.startswith(TABLE_PREFIX):
            return Location(self.output.removeprefix(TABLE_PREFIX), "table")
        path, files = self._resolve(self.output)
        return output_location(path, self.output_format, files)

    def rows(self, **default_options: Any) -> DataFrame:
        """Return the input's rows. Both ends are checked first: before Spark starts, where that can be."""
        source, target = self.source, self.target
        if source.format == "csv":
            csv_input.check_options(self.read)
        if target is not None:
            if source.overlaps(target):
                raise StorageError(f"The output {target} overlaps the input {source}. Choose another output.")
            writing.check_path(target, self._mode)
        self._needs_delta = source.is_transactional or (target is not None and target.is_transactional)
        if target is not None and target.format == "table":
            writing.check_table(self.spark, target, self._mode)
        df = reading.read(self.spark, source, {**default_options, **self.read})
        return df if self.where is None else df.where(self.where)

    def require_output(self) -> None:
        if self.output is None:
            raise ParameterError("This job writes rows, so it needs --output.")

    def write(self, df: DataFrame) -> None:
        """Write `df` to the output."""
        assert self.target is not None
        self.output_rows = writing.write(df, self.target, self._mode)

    def check_file(self, path: str | None) -> None:
        """Refuse now a local file that `save` must not replace."""
        if path is None or not os.path.exists(local := os.path.expanduser(path)):
            return
        with contextlib.suppress(IsADirectoryError), open(local, "rb") as file:
            if file.read(len(MAGIC)) in (MAGIC, b""):
                if not self.overwrite:
                    raise StorageError(f"{path} exists. Choose another path, or pass --overwrite.")
                return
        raise StorageError(f"{path} is not a saved model, so no job replaces it. Choose another path.")

    def save(self, stored: Stored, path: str | None) -> None:
        if path is not None:
            stored.save(path, overwrite=self.overwrite)

    def _resolve(self, path: str) -> tuple[str, Files | None]:
        """Return the path in its one spelling, and what can look at it."""
        has_scheme = ":/" in path
        if has_scheme or not self._is_local:
            if is_connect(self.spark):
                return path.rstrip("/"), None
            hadoop = HadoopFiles(self.spark)
            if has_scheme or not hadoop.default_is_local:
                return path.rstrip("/"), hadoop
        return os.path.realpath(os.path.expanduser(path)), LocalFiles()
