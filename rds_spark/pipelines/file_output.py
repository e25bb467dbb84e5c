"""How rows are spelled in output files."""

import re

from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, BinaryType, NullType, StringType

from rds_spark.engine import quoted
from rds_spark.errors import ParameterError
from rds_spark.pipelines.locations import Location
from rds_spark.pipelines.reading import read

_FORMULA = r"^(?![-+]?[\d.]+$)(?=[-+=@\t\r])"


def count_rows(spark: SparkSession, target: Location) -> int:
    if target.format == "csv":
        return spark.read.csv(target.pattern, header=True, multiLine=True, escape='"').count()
    if target.format == "json":
        return spark.read.text(target.pattern).count()
    return read(spark, target, {}).count()


def file_writer(df: DataFrame, target: Location, is_one_file: bool) -> DataFrameWriter:
    if target.format in ("csv", "json"):
        for field in df.schema:
            if isinstance(field.dataType, BinaryType):
                raise ParameterError(
                    f"Column {field.name!r} is binary, which {target.format} cannot hold. "
                    "Write Delta or Parquet."
                )
    if target.format == "csv":
        df = _as_cells(df)
    writer = (df.coalesce(1) if is_one_file else df).write.format(target.format)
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


def _as_cells(df: DataFrame) -> DataFrame:
    """Write arrays as JSON, and put an apostrophe before each text that a spreadsheet would run."""
    columns = []
    for field in df.schema:
        column = F.col(quoted(field.name))
        if isinstance(field.dataType, StringType):
            column = F.regexp_replace(column, _FORMULA, "'")
        elif not isinstance(field.dataType, AtomicType | NullType):
            column = F.to_json(column)
        columns.append(column.alias(re.sub(_FORMULA, "'", field.name)))
    return df.select(columns)
