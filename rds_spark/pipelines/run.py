"""One run of a job: the common options, and its input, output and session, each opened when needed."""

import contextlib
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rds_spark import engine, io
from rds_spark.core import storage
from rds_spark.errors import DataError, FormatError, ParameterError, StorageError
from rds_spark.models import loading
from rds_spark.pipelines import reading, writing
from rds_spark.pipelines.datasets import (
    Dataset,
    InputFormat,
    OutputFormat,
    input_dataset,
    output_dataset,
)
from rds_spark.pipelines.session import job_session, paths_are_local
from rds_spark.pipelines.uses import Items, Uses


@dataclass(kw_only=True)
class Run:
    """Where a job reads, writes and runs.

    Args:
        input: A path, or table:NAME for a table in the catalog.
        format: The input's format. By default it is read off the path.
        where: A SQL condition that picks the rows to use.
        read: Options of the reader, such as versionAsOf=3 for Delta or sep=; for CSV.
        other: The second input: a path, or table:NAME.
        other_format: Its format.
        other_where: A SQL condition that picks its rows.
        other_read: Options of its reader.
        output: A path, or table:NAME. A new path without an extension becomes a Delta table.
        output_format: The output's format. By default it is read off the path.
        overwrite: Replace an output or a model that exists.
        append: Add the rows to a Delta output.
        replace_where: In a Delta output, replace only the rows that meet this SQL condition.
        formula_guard: In CSV output, put an apostrophe before text that a spreadsheet would run.
        master: A Spark master, or sc://HOST for Spark Connect. By default, the session of the notebook or of
            spark-submit, and otherwise this machine.
        conf: Spark settings, such as spark.driver.memory=8g.
        allow_empty: Let an input without rows replace the output. By default that fails the job.
        scratch: A folder for rows that must be held, safe from the loss of an executor.
        json: Print the summary as one line of JSON, and nothing else.
    """

    input: str
    format: InputFormat | None = None
    where: str | None = None
    read: dict[str, Any] = field(default_factory=dict)
    other: str | None = None
    other_format: InputFormat | None = None
    other_where: str | None = None
    other_read: dict[str, Any] = field(default_factory=dict)
    output: str | None = None
    output_format: OutputFormat | None = None
    overwrite: bool = False
    append: bool = False
    replace_where: str | None = None
    allow_empty: bool = False
    formula_guard: bool = True
    master: str | None = None
    conf: dict[str, Any] = field(default_factory=dict)
    scratch: str | None = None
    json: bool = False

    def __post_init__(self) -> None:
        self._mode = writing.Mode(self.overwrite, self.append, self.replace_where)
        self._cleanup = contextlib.ExitStack()
        self._needs_delta = True
        self._index: str | None = None
        self.output_rows: int | None = None
        if self.other is None and (self.other_format or self.other_where or self.other_read):
            raise ParameterError("Options of a second input are given, but not --other itself.")
        if io.TABLE_PREFIX in (self.input, self.other, self.output):
            raise ParameterError("The name of a table is empty. Write table:NAME.")

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *exception: Any) -> None:
        self._cleanup.__exit__(*exception)

    @functools.cached_property
    def spark(self) -> SparkSession:
        places = (self.input, self.other, self.output, self._index)
        catalog = any(it and it.startswith(io.TABLE_PREFIX) for it in places)
        session = job_session(self.master, self.conf, delta=self._needs_delta, catalog=catalog)
        spark = self._cleanup.enter_context(session)
        self._cleanup.enter_context(engine.scratch(self.scratch))
        return spark

    @functools.cached_property
    def source(self) -> Dataset:
        return self._locate(self.input, input_dataset, self.format)

    @functools.cached_property
    def other_source(self) -> Dataset | None:
        return None if self.other is None else self._locate(self.other, input_dataset, self.other_format)

    @functools.cached_property
    def target(self) -> Dataset | None:
        return None if self.output is None else self._locate(self.output, output_dataset, self.output_format)

    def check(self, *, updates: bool = False) -> None:
        """Refuse what is wrong with the inputs and the output: before Spark starts, where that can be.

        A job that `updates` its output expects it to exist.
        """
        target, sources = self.target, [(self.source, self.read), (self.other_source, self.other_read)]
        for source, options in sources:
            if source:
                reading.check_options(source.format, options)
            if source and target and source.overlaps(target):
                raise StorageError(f"The output {target} overlaps the input {source}. Choose another output.")
        self._needs_delta = bool(self._index) or any(it.is_transactional for it in self._places)
        if updates and self.overwrite:
            self._read(self.source, self.read, self.where, Uses())  # refuses an empty input
        if target and not updates:
            writing.check_path(target, self._mode)
            if target.path is None:
                writing.check_with_spark(self.spark, target, self._mode)

    def rows(
        self, *, written: bool = False, defaults: dict[str, Any] | None = None, **uses: Items
    ) -> DataFrame:
        """Return the input's rows, after `check`.

        `uses` are the fields of `Uses`. Say whether the rows are `written`, and give `defaults` for --read.
        """
        self.check()
        wanted = Uses(**uses, written=self._output_types(self.source) if written else None)
        return self._read(self.source, {**(defaults or {}), **self.read}, self.where, wanted)

    def other_rows(self, *, written: bool = False, **uses: Items) -> DataFrame | None:
        """Return the rows of the second input, if there is one. Call `rows` first."""
        source = self.other_source
        if source is None:
            return None
        types = self._output_types(source) if written else None
        if types:  # the join job adds this suffix to a name that is taken
            types |= {
                name.removesuffix("_other"): it for name, it in types.items() if name.endswith("_other")
            }
        try:
            return self._read(source, self.other_read, self.other_where, Uses(**uses, written=types))
        except DataError as error:
            raise DataError(str(error).replace("--read ", "--other-read ")) from None

    def kept_rows(self) -> DataFrame | None:
        """Return the rows of a Delta output that this run adds to."""
        return writing.old_rows(self.spark, self.target) if self.target and self._mode.keeps_rows else None

    def require_output(self) -> None:
        if self.output is None:
            raise ParameterError("This job writes rows, so it needs --output.")

    def write(self, df: DataFrame) -> None:
        """Write `df` to the output."""
        assert self.target is not None
        self.output_rows = writing.write(df, self.target, self._mode, self.formula_guard)

    def use_index(self, name: str) -> str:
        """Declare a Delta table that the job keeps beside its output, and return its resolved name."""
        self._index = name
        index = self._locate(name, output_dataset, "delta")
        self._require_apart(index, "index")
        return str(index)

    def check_model(self, path: str | None, *, updates: bool = False) -> None:
        """Refuse now a file that the job could not save its model in, or must not."""
        if path is None:
            return
        place = self._resolve(path, by_spark=False)
        if place.exists():
            if not self.overwrite and not updates:
                raise StorageError(f"{path} exists. Choose another path, or pass --overwrite.")
            if not _is_model(place):
                raise StorageError(f"{path} is not a saved model, so no job replaces it. Choose another.")
        if place.local_path is not None:
            folder = next(it for it in Path(place.local_path).parents if it.exists())
            if not folder.is_dir() or not os.access(folder, os.W_OK):
                raise StorageError(f"Cannot save {path}, since {folder} is not a folder that can be written.")
        self._require_apart(Dataset(place, "model"), "model")

    def load(self, path: str) -> Any:
        """Return the model that is saved at `path`."""
        return loading.from_bytes(self._resolve(path, by_spark=False).read())

    def save(self, stored: storage.Stored, path: str | None) -> None:
        if path is not None:
            stored.save(path, overwrite=self.overwrite)

    @property
    def _places(self) -> list[Dataset]:
        return [it for it in (self.source, self.other_source, self.target) if it]

    def _require_apart(self, location: Dataset, role: str) -> None:
        for place in self._places:
            if place.overlaps(location):
                raise StorageError(f"The {role} {location} overlaps {place}. Give it a place of its own.")

    def _output_types(self, source: Dataset) -> dict[str, str] | None:
        """Return the types in which the output takes the cells of a text file."""
        if self.target is None or source.format not in ("csv", "json"):
            return None
        if self.target.format == "csv":
            return {"*": "string"}
        kept = self.kept_rows()
        return {} if kept is None else dict(kept.dtypes)

    def _read(self, source: Dataset, options: dict[str, Any], where: str | None, uses: Uses) -> DataFrame:
        uses = replace(uses, compared=[*uses.compared, where])
        df, target = reading.read(self.spark, source, options, uses), self.target
        may_be_alias = target and "table" in (source.format, target.format) and self._mode != writing.Mode()
        if target and may_be_alias and target.is_transactional and writing.shares_files(df, target):
            raise StorageError(f"The output {target} overlaps the input {source}. Choose another output.")
        df = df if where is None else df.where(where)
        if (self.overwrite or self.replace_where is not None) and not self.allow_empty and df.isEmpty():
            raise DataError(
                f"The input {source} has no rows{f' where {where}' if where else ''}, so nothing was "
                "replaced. If that is right, pass --allow-empty."
            )
        return df

    def _locate(self, name: str, locate: Callable[..., Dataset], format: str | None) -> Dataset:
        """Return what `name` stands for: a path in its one spelling, with what can look at it."""
        if name.startswith(io.TABLE_PREFIX):
            return Dataset(name.removeprefix(io.TABLE_PREFIX), "table")
        return locate(self._resolve(name), format)

    def _resolve(self, path: str, *, by_spark: bool = True) -> io.Location:
        """Start Spark only if its settings matter. Under Connect, a model is a file of the client's."""
        if paths_are_local(self.master, self.conf) and not io.Location.has_scheme(path):
            return io.Location.resolve(path, None)
        if by_spark:
            return engine.locate(self.spark, path)
        return io.Location.resolve(path, engine.file_system(self.spark))


def _is_model(place: io.Location) -> bool:
    try:
        return place.names() is None and hasattr(loading.from_bytes(place.read()), "transform")
    except FormatError:
        return False
