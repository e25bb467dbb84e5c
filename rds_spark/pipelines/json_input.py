"""JSON lines, with no row left out and no number rounded unnoticed."""

from collections.abc import Iterator, Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, StringType, StructField, StructType

from rds_spark.engine import quoted
from rds_spark.errors import DataError
from rds_spark.pipelines.cell_types import WRITTEN, with_types
from rds_spark.pipelines.uses import Uses


def read_json(
    spark: SparkSession, pattern: str, name: str, options: Mapping[str, Any], uses: Uses
) -> DataFrame:
    inferred = spark.read.options(**options).json(pattern).schema
    lowered = {key.lower(): str(it).lower() for key, it in options.items()}
    if "mode" not in lowered:
        if "_corrupt_record" in inferred.names:  # Spark would make a row of nulls
            raise DataError(
                f"Some lines of {name} are not JSON objects. Fix them or, if the file is one JSON array, "
                "pass --read multiLine=true."
            )
        texts = spark.read.options(**options).text(pattern, wholetext=lowered.get("multiline") == "true")
        _require_one_value_each(texts, name, options)
    # Spark infers a double for long ids beside one 12.0, so doubles are read as text and converted later.
    df = spark.read.options(**options).schema(_without_doubles(inferred)).json(pattern)
    leaves = {".".join(path): (path, is_number) for path, is_number in _leaves(inferred)}
    used = uses.roles(list(leaves))
    nested = {it: path for it, (path, is_number) in leaves.items() if path[1:] and (is_number or it in used)}
    flat = df.select("*", *(F.col(".".join(map(quoted, path))).alias(it) for it, path in nested.items()))
    numbers = [it for it, (_, is_number) in leaves.items() if is_number]
    df = with_types(flat, uses, options, numbers=numbers)
    for title, (top, *rest) in nested.items():
        df = df.withColumn(
            top, F.col(quoted(top)).withField(".".join(map(quoted, rest)), F.col(quoted(title)))
        )
    return df.drop(*nested, *(WRITTEN + it for it in nested))


def _require_one_value_each(texts: DataFrame, name: str, options: Mapping[str, Any]) -> None:
    """Spark reads the first value of a line, and drops the rest."""
    values = F.concat(F.lit("["), F.regexp_replace("value", r"^\uFEFF|,\s*\z", ""), F.lit("]"))
    syntax = {key: str(it) for key, it in options.items() if key.lower().startswith("allow")}
    is_one = F.size(F.from_json(values, "array<string>", syntax or None)).eqNullSafe(1)
    several = texts.where(F.col("value").rlike(r"[}\]][\s,]*[{\[]") & ~is_one)
    if found := several.select(F.substring("value", 1, 80)).first():
        raise DataError(
            f"{name} has several JSON values in a row, in {found[0]!r}. Put each on a line of its own, and "
            "read them without multiLine."
        )


def _without_doubles(schema: StructType) -> StructType:
    def changed(it: Any) -> Any:
        return (
            _without_doubles(it) if isinstance(it, StructType) else StringType() if it == DoubleType() else it
        )

    return StructType([StructField(field.name, changed(field.dataType)) for field in schema])


def _leaves(schema: StructType, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Yield the path of each double or string outside arrays, and whether it is a double."""
    for field in schema:
        if isinstance(field.dataType, StructType):
            yield from _leaves(field.dataType, (*path, field.name))
        elif isinstance(field.dataType, DoubleType | StringType):
            yield (*path, field.name), isinstance(field.dataType, DoubleType)
