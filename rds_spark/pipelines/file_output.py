"""How rows are spelled in output files."""

import re

from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, BinaryType, NullType, StringType

from rds_spark.engine import quoted
from rds_spark.errors import ParameterError
from rds_spark.pipelines.cell_types import WRITTEN
from rds_spark.pipelines.csv_input import FORMULA
from rds_spark.pipelines.datasets import Dataset
from rds_spark.pipelines.reading import read

_MICROSECONDS = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"  # Spark's default ends at milliseconds


def as_written(df: DataFrame) -> DataFrame:
    """Put back the cells that the reader kept beside a column that it converted."""
    names = set(df.columns)
    if not any(name.startswith(WRITTEN) for name in names):
        return df
    return df.select(
        [
            F.col(quoted(WRITTEN + name if WRITTEN + name in names else name)).alias(name)
            for name in df.columns
            if not name.startswith(WRITTEN)
        ]
    )


def count_rows(spark: SparkSession, target: Dataset) -> int:
    if target.format == "csv":
        return spark.read.csv(target.pattern, header=True, multiLine=True, escape='"').count()
    if target.format == "json":
        return spark.read.text(target.pattern).count()
    return read(spark, target, {}).count()


def file_writer(df: DataFrame, target: Dataset, is_one_file: bool, formula_guard: bool) -> DataFrameWriter:
    if target.format in ("csv", "json"):
        for field in df.schema:
            if isinstance(field.dataType, BinaryType):
                raise ParameterError(
                    f"Column {field.name!r} is binary, which {target.format} cannot hold. "
                    "Write Delta or Parquet."
                )
    if target.format == "csv":
        df = _as_cells(df, formula_guard)
    writer = (df.coalesce(1) if is_one_file else df).write.format(target.format)
    if target.format in ("csv", "json"):
        writer = writer.options(timestampFormat=f"{_MICROSECONDS}XXX", timestampNTZFormat=_MICROSECONDS)
    if target.format == "csv":
        separator = "\t" if target.name.lower().endswith(".tsv") else ","
        writer = writer.options(
            header=True,
            sep=separator,
            escape='"',
            ignoreLeadingWhiteSpace=False,
            ignoreTrailingWhiteSpace=False,
        )
    return writer


def _as_cells(df: DataFrame, formula_guard: bool) -> DataFrame:
    """Write arrays as JSON, and put an apostrophe before each text that a spreadsheet would run."""
    columns, formula = [], f"^{FORMULA}" if formula_guard else "^(?!)"
    for field in df.schema:
        column = F.col(quoted(field.name))
        if isinstance(field.dataType, StringType):
            column = F.regexp_replace(column, formula, "'")
        elif not isinstance(field.dataType, AtomicType | NullType):
            column = F.to_json(column)
        columns.append(column.alias(re.sub(formula, "'", field.name)))
    return df.select(columns)
