"""The query job."""

import contextlib
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import functions as S
from rds_spark.core.keys import KeyType, describe
from rds_spark.core.parameters import whole_number
from rds_spark.errors import DataError, ParameterError
from rds_spark.pipelines.job import Names, Summary, job
from rds_spark.pipelines.jobs import answers
from rds_spark.pipelines.run import Run

_MOST_KEYS = 1000


@job()
def query(
    run: Run,
    *,
    column: str | None = None,
    by: Names | None = None,
    keys: Names | None = None,
    top: int = answers.TOP,
    quantiles: Names | None = None,
    limit: int = answers.LIMIT,
) -> Summary:
    """Merge stored sketches, by group, and print or write their answers with bounds.

    Args:
        column: The column of sketches, if there are several.
        by: The columns or SQL expressions to group by. By default, all rows are one group.
        keys: What to look up in Bloom or Count-Min sketches. A key of several columns goes in brackets.
        top: How many keys to list from frequent-items sketches.
        quantiles: The shares to look up in quantiles sketches. By default 0,0.25,0.5,0.75,0.9,0.99,1.
        limit: Without an output, the most answers to print.
    """
    top, limit = whole_number("top", top), whole_number("limit", limit)
    if len(keys or ()) > _MOST_KEYS:
        raise ParameterError(
            f"A query takes up to {_MOST_KEYS:,} keys. For more, join with rds_spark.functions."
        )
    shares = [_share(text) for text in quantiles or ()]
    df = run.rows()
    column = column or _only_binary_column(df)
    groups = answers.columns_of(df, by or Names())
    merged = rds.aggregate(df, groups, rds_merged=rds.merged(column))
    if (example := answers.example(df, column)) is None:
        raise DataError(f"Column {column!r} has no sketch in the rows that were read. Check --where.")
    holds = f"Each row of {column!r} is a {example.layout.NAME}"
    if isinstance(example, rds.BloomFilter | rds.CountMinSketch) != bool(keys):
        raise ParameterError(f"{holds}. {'Leave out' if keys else 'Say what to look up with'} --keys.")
    if shares and not isinstance(example, rds.Quantiles):
        raise ParameterError(f"{holds}. Leave out --quantiles.")
    if keys:
        result = _looked_up(merged, example, keys)
    elif isinstance(example, rds.MinHash | rds.Theta | rds.HyperLogLog):
        result = answers.distinct_counts(merged)
    elif isinstance(example, rds.Quantiles):
        result = answers.quantiles(merged, shares or answers.SHARES)
    elif isinstance(example, rds.RegressionSummary):
        result = answers.coefficients(merged)
    else:
        result = answers.top_keys(merged, top)
    return answers.deliver(run, result, len(groups), limit)


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise ParameterError(f"--quantiles takes numbers from 0 to 1, such as 0.5 for the median, not {text!r}.")


def _only_binary_column(df: DataFrame) -> str:
    names = [name for name, data_type in df.dtypes if data_type == "binary"]
    if len(names) != 1:
        found = f"Choose one of {', '.join(names)} with --column" if names else "Give a sketch job's output"
        raise ParameterError(f"The input has {len(names)} columns of sketches. {found}.")
    return names[0]


def _looked_up(merged: DataFrame, example: Any, keys: Names) -> DataFrame:
    sketches, found = answers.last(merged), []
    for text, key in zip(keys, _typed(merged, keys, example.key_type or ("string",)), strict=True):
        if isinstance(example, rds.BloomFilter):
            fields = [S.might_contain(sketches, key).alias("found")]
        else:
            fields = answers.bounded(S.frequency(sketches, key, bounds=True))
        found.append(F.struct(F.lit(text).alias("key"), *fields))
    return answers.answered(merged, F.array(*found))


def _typed(df: DataFrame, keys: Names, key_type: KeyType) -> list[list[Column]]:
    """Return the parts of each key as values of the types that the sketches were built on."""
    types = [{"decimal": "decimal(38, 18)", "null": "string"}.get(name, name) for name in key_type]
    parts = [
        [text] if len(types) == 1 else Names.parse(text.removeprefix("(").removesuffix(")")) for text in keys
    ]
    wrong = [text for text, each in zip(keys, parts, strict=True) if len(each) != len(types)]
    if not wrong and set(types) != {"string"}:
        texts = df.sparkSession.createDataFrame(
            list(zip(keys, map(list, parts), strict=True)), "key string, parts array<string>"
        )
        fails = " OR ".join(f"try_cast(parts[{at}] AS {name}) IS NULL" for at, name in enumerate(types))
        wrong = [row.key for row in texts.where(fails).collect()]
    if wrong:
        raise ParameterError(f"The sketches hold {describe(key_type)} keys, and {wrong[0]!r} is not one.")
    return [[F.lit(part).cast(name) for part, name in zip(each, types, strict=True)] for each in parts]
