"""How rows are spelled in output files."""

import re

from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, NullType, StringType

from rds_spark.engine import DeltaTable, quoted
from rds_spark.errors import ParameterError
from rds_spark.pipelines.cell_types import WRITTEN
from rds_spark.pipelines.csv_input import FORMULA
from rds_spark.pipelines.datasets import Dataset

_MICROSECONDS = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"  # Spark's default ends at milliseconds
_TIMES = {"timestampFormat": f"{_MICROSECONDS}XXX", "timestampNTZFormat": _MICROSECONDS}
_UNTRIMMED = {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
_CSV = {"header": "true", "escape": '"', **_UNTRIMMED, **_TIMES}


def as_written(df: DataFrame) -> DataFrame:
    """Put back the cells that the reader kept beside a column that it converted."""
    names = set(df.columns)
    if not any(name.startswith(WRITTEN) for name in names):
        return df
    titles = [name for name in df.columns if not name.startswith(WRITTEN)]
    return df.select([quoted(WRITTEN + it if WRITTEN + it in names else it) for it in titles]).toDF(*titles)


def count_rows(spark: SparkSession, target: Dataset) -> int:
    if target.format == "csv":
        return spark.read.csv(target.pattern, header=True, multiLine=True, escape='"').count()
    if target.format == "json":
        return spark.read.text(target.pattern).count()
    if target.is_transactional:
        return DeltaTable(spark, str(target), "output").read().count()
    return spark.read.load(target.pattern, target.format).count()


def file_writer(df: DataFrame, target: Dataset, is_one_file: bool, formula_guard: bool) -> DataFrameWriter:
    binary = [name for name, data_type in df.dtypes if data_type == "binary"]
    if binary and target.format in ("csv", "json"):
        raise ParameterError(
            f"Column {binary[0]!r} is binary, which {target.format} cannot hold. Write Delta or Parquet."
        )
    if target.format == "csv":
        df = _as_cells(df, formula_guard)
    writer = (df.coalesce(1) if is_one_file else df).write.format(target.format)
    separator = "\t" if target.name.lower().endswith(".tsv") else ","
    return writer.options(**{"csv": {**_CSV, "sep": separator}, "json": _TIMES}.get(target.format, {}))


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
