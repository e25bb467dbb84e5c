"""JSON lines, with no row left out and no number rounded unnoticed."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, StringType, StructField, StructType

from rds_spark.engine import quoted
from rds_spark.errors import DataError
from rds_spark.pipelines.cell_types import WRITTEN, with_types
from rds_spark.pipelines.datasets import Dataset
from rds_spark.pipelines.uses import Uses


def read_json(spark: SparkSession, source: Dataset, options: Mapping[str, Any], uses: Uses) -> DataFrame:
    """Read doubles as text and convert them as CSV's: Spark infers a double for long ids beside one 12.0."""
    schema = spark.read.options(**options).json(source.pattern).schema
    if not schema:
        raise DataError(f"{source} is empty: it has no JSON object with a key.")
    lowered = {key.lower(): str(it).lower() for key, it in options.items()}
    if "mode" not in lowered:
        if "_corrupt_record" in schema.names:  # Spark would make a row of nulls
            raise DataError(
                f"Some lines of {source} are not JSON objects. Fix them or, if the file is one JSON array, "
                "pass --read multiLine=true."
            )
        texts = spark.read.options(**options).text(source.pattern, lowered.get("multiline") == "true")
        _require_one_value_each(texts, source, options)
    leaves = list(_leaves(schema))
    paths = {".".join(path): path for path, _ in leaves}
    numbers = {".".join(path) for path, field in leaves if field.dataType == DoubleType()}
    for _, field in leaves:
        field.dataType = StringType()
    df = spark.read.options(**options).schema(schema).json(source.pattern)
    nested = {it: paths[it] for it in sorted({*numbers, *uses.roles(list(paths))}) if paths[it][1:]}
    flat = df.select("*", *(F.col(_dotted(path)).alias(it) for it, path in nested.items()))
    df = with_types(flat, uses, options, numbers=numbers)
    for title, (top, *rest) in nested.items():
        df = df.withColumn(top, F.col(quoted(top)).withField(_dotted(rest), F.col(quoted(title))))
    return df.drop(*nested, *(WRITTEN + it for it in nested))


def _require_one_value_each(texts: DataFrame, source: Dataset, options: Mapping[str, Any]) -> None:
    """Spark reads the first value of a line, and drops the rest."""
    values = F.concat(F.lit("["), F.regexp_replace("value", r"^\uFEFF|,\s*\z", ""), F.lit("]"))
    syntax = {key: str(it) for key, it in options.items() if key.lower().startswith("allow")}
    is_one = F.size(F.from_json(values, "array<string>", syntax or None)).eqNullSafe(1)
    several = texts.where(F.col("value").rlike(r"[}\]][\s,]*[{\[]") & ~is_one)
    if found := several.select(F.substring("value", 1, 80)).first():
        raise DataError(
            f"{source} has several JSON values in a row, in {found[0]!r}. Put each on a line of its own, and "
            "read them without multiLine."
        )


def _leaves(schema: StructType, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], StructField]]:
    """Yield each double or string outside arrays, with its path."""
    for field in schema:
        if isinstance(field.dataType, StructType):
            yield from _leaves(field.dataType, (*path, field.name))
        elif isinstance(field.dataType, DoubleType | StringType):
            yield (*path, field.name), field


def _dotted(path: Iterable[str]) -> str:
    return ".".join(map(quoted, path))
