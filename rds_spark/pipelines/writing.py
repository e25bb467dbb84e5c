"""Writing a job's output: whole or not at all, and over old data only when asked."""

import json
import re
import uuid
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from rds_spark import io
from rds_spark.engine import DeltaTable
from rds_spark.errors import ParameterError, StorageError
from rds_spark.pipelines.datasets import Dataset, holds_data, stored_format
from rds_spark.pipelines.file_output import as_written, count_rows, file_writer


@dataclass(frozen=True)
class Mode:
    """What to do about an output that exists. With nothing set, refuse."""

    overwrite: bool = False
    append: bool = False
    replace_where: str | None = None

    def __post_init__(self) -> None:
        if self.overwrite + self.append + (self.replace_where is not None) > 1:
            raise ParameterError("Choose one of overwrite, append and replace_where.")

    @property
    def keeps_rows(self) -> bool:
        return self.append or self.replace_where is not None


def check_path(target: Dataset, mode: Mode) -> None:
    """Refuse now a write that would be refused after all the work."""
    if mode.keeps_rows and not target.is_transactional:
        raise ParameterError(
            f"append and replace_where need a Delta output, and {target} is {target.format}."
        )
    if target.path is None:
        if mode.overwrite and not target.is_transactional:
            raise StorageError(
                f"Over Spark Connect, only a Delta output can be replaced safely, and {target} is "
                f"{target.format}. Write Delta, or to a new path."
            )
    elif holds_data(target.path):
        is_file = target.path.names() is None
        if not (is_file and target.format != "delta") and stored_format(target.path) != target.format:
            raise StorageError(
                f"{target} holds something other than a {target.format} table, so no job replaces it. "
                "Choose another output."
            )
        _require_permission(target, mode)


def check_with_spark(spark: SparkSession, target: Dataset, mode: Mode) -> None:
    """Finish `check_path` for a table, and for a path that only Spark can see."""
    if target.format == "delta" and old_rows(spark, target) is not None:
        _require_permission(target, mode)
    elif DeltaTable(spark, str(target), "output").is_occupied():
        if target.format != "table":  # Delta would hide the files, and then vacuum them away
            raise StorageError(f"The output {target} holds files already. Choose another.")
        _require_permission(target, mode)


def shares_files(df: DataFrame, target: Dataset) -> bool:
    """Say whether `df` reads the output under another name: a view, a longer name, or a table's path."""
    old = old_rows(df.sparkSession, target)
    return old is not None and not set(old.inputFiles()).isdisjoint(df.inputFiles())


def write(df: DataFrame, target: Dataset, mode: Mode, formula_guard: bool = True) -> int:
    """Write `df`, and return how many rows the output now has.

    Delta commits in one step; other formats are written aside and then moved into place.
    """
    df = as_written(df)
    if target.is_transactional:
        _write_delta(df, target, mode)
        if target.path and not mode.keeps_rows and (rows := _logged_rows(target.path)) is not None:
            return rows
    elif target.path is None:
        file_writer(df, target, False, formula_guard).save(target.name)
    else:
        _write_aside(df, target, target.path, mode, formula_guard)
    return count_rows(df.sparkSession, target)


def _require_permission(target: Dataset, mode: Mode) -> None:
    if not mode.overwrite and not mode.keeps_rows:
        others = ", --append or --replace-where" if target.is_transactional else ""
        raise StorageError(f"The output {target} exists. Choose another, or pass --overwrite{others}.")


def _write_delta(df: DataFrame, target: Dataset, mode: Mode) -> None:
    table = DeltaTable(df.sparkSession, str(target), "output")
    if mode.replace_where is not None:
        table.write(df, "overwrite", replaceWhere=mode.replace_where)
    elif mode.overwrite:
        old = old_rows(df.sparkSession, target)
        is_retyped = old is not None and sorted(old.dtypes) != sorted(df.dtypes)
        table.write(df, "overwrite", overwriteSchema=is_retyped)  # it also resets the partitioning
    else:
        table.write(df, "append" if mode.append else "error")  # Connect knows no "errorifexists"


def _logged_rows(table: io.Location) -> int | None:
    """Return the rows of the last commit, if it wrote the whole table. A count would replay the log."""
    log = table / "_delta_log"
    commits = [name for name in log.names() or [] if re.fullmatch(r"\d{20}\.json", name)]
    if not commits:
        return None
    commit = json.loads((log / commits[-1]).read().partition(b"\n")[0]).get("commitInfo", {})
    asked, rows = (
        commit.get("operationParameters", {}),
        commit.get("operationMetrics", {}).get("numOutputRows"),
    )
    is_whole = asked.get("mode") in ("ErrorIfExists", "Overwrite") and "predicate" not in asked
    return int(rows) if commit.get("operation") == "WRITE" and is_whole and rows else None


def old_rows(spark: SparkSession, target: Dataset) -> DataFrame | None:
    """Return the rows of a table or a Delta path, if it exists."""
    try:
        old = DeltaTable(spark, str(target), "output").read()
        return old if old.columns else None
    except AnalysisException:  # there is no table yet
        return None


def _write_aside(df: DataFrame, target: Dataset, path: io.Location, mode: Mode, formula_guard: bool) -> None:
    draft, retired = (path.parent / f".{path.base_name}.{uuid.uuid4().hex}.{it}" for it in ("new", "old"))
    is_one_file = target.format in ("csv", "json") and path.local_path is not None
    try:
        file_writer(df, target, is_one_file, formula_guard).save(draft.name)
        written = draft
        if is_one_file:
            written /= next(part for part in draft.names() or [] if part.startswith("part-"))
        check_path(target, mode)  # another job may have written there meanwhile
        had_output = path.exists()
        if had_output:
            path.move_to(retired)
        try:
            written.move_to(path)
        except BaseException:
            if had_output:
                retired.move_to(path)
            raise
        retired.remove()
    finally:
        draft.remove()
