"""Wx + b as a SQL expression over number and category columns. It needs neither Python nor a JVM's API."""

import json
import math
import zlib
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.arrays import Floats
from rds_spark.core.features.encoding import Encoding
from rds_spark.features.columns import DOUBLE, sources

# Spark generates one method for a stage, and HotSpot only interprets one of over 8,000 bytes, at a
# twentieth of the speed. The others are about what each part adds to it.
_MOST_BYTECODE = 7000
_PER_COLUMN, _PER_NUMBER, _PER_CATEGORY, _PER_PRODUCT, _PER_EFFECT = 85, 95, 400, 30, 110
_MOST_EFFECTS, _LONGEST_LEVEL = 50_000, 10_000  # They are constants of the plan.


def is_suited(df: DataFrame, encoding: Encoding, outputs: int) -> bool:
    """Say whether the model has only sums of numbers and categories, and few enough of them."""
    if encoding.length or encoding.terms:
        return False
    categories = len(encoding.levels)
    bytecode = (
        len(df.columns) * _PER_COLUMN
        + (len(encoding.columns) - categories) * (_PER_NUMBER + outputs * _PER_PRODUCT)
        + categories * (_PER_CATEGORY + outputs * _PER_EFFECT)
    )
    return (
        bytecode <= _MOST_BYTECODE
        and encoding.width * outputs <= _MOST_EFFECTS
        and all(len(str(level)) <= _LONGEST_LEVEL for levels in encoding.levels.values() for level in levels)
    )


def with_sums(df: DataFrame, encoding: Encoding, weights: Floats, offsets: Any, raw: str) -> DataFrame:
    """Add a column for each feature, and then `raw`, which is null or not finite for an unusable row."""
    matrix, start, values = np.atleast_2d(weights), 0, []
    sums = [[_double(offset)] for offset in np.atleast_1d(offsets)]
    for at, (name, source) in enumerate(zip(encoding.columns, sources(encoding), strict=True)):
        column, value, width = engine.column(df, source), f"{raw}_{at}", encoding.layout[at].width
        own, start = matrix[:, start : start + width], start + width
        fill = None if encoding.fill is None else float(encoding.fill[at])
        if name in encoding.levels:
            values.append(_effects(column, encoding.levels[name], own, fill, encoding.unseen).alias(value))
            for output, terms in enumerate(sums):
                terms.append(f"get({value}, {output})")
        else:
            values.append(_number(column.cast(DOUBLE), fill).alias(value))
            for (weight,), terms in zip(own, sums, strict=True):
                terms.append(f"{value} * {_double(weight)}")
    texts = ", ".join(map(" + ".join, sums))
    return df.select("*", *values).withColumn(raw, F.expr(texts if weights.ndim == 1 else f"array({texts})"))


def _number(column: Column, fill: float | None) -> Column:
    """Never null, which spares each product its test for one."""
    if fill is None:
        return F.coalesce(column, F.lit(math.nan))
    return F.coalesce(F.when(F.abs(column) < math.inf, column), F.lit(fill))


def _effects(column: Column, levels: list[Any], weights: Floats, fill: float | None, unseen: str) -> Column:
    """Return each output's coefficient of the row's level.

    Spark searches a map from end to end, so the levels go in a hash table: an array of small maps.
    """
    texts = [str(level).lower() if isinstance(level, bool) else level for level in levels]
    baseline = np.zeros((len(levels) - weights.shape[1], len(weights)))
    buckets: list[dict[str, list[float]]] = [{} for _ in texts]
    for text, effects in zip(texts, np.vstack([baseline, weights.T]).tolist(), strict=True):
        buckets[zlib.crc32(text.encode()) % len(texts)][text] = effects
    table = F.from_json(F.lit(json.dumps(buckets)), "array<map<string, array<double>>>", {"mode": "FAILFAST"})
    key = column.cast("string").cast("binary")  # Levels match by their bytes, whatever the collation.
    if fill is not None:
        key = F.coalesce(key, F.lit(texts[int(fill)]).cast("binary"))
    found = F.try_element_at(F.get(table, (F.crc32(key) % len(texts)).cast("int")), key.cast("string"))
    if unseen == "zero":
        return F.coalesce(found, F.when(key.isNotNull(), F.expr(f"array_repeat(0D, {len(weights)})")))
    return found


def _double(value: float) -> str:
    return f"double('{float(value)!r}')"
