"""The column Wx + b: as SQL for a few columns, by MLlib's BLAS for vectors, and otherwise in Python."""

import contextlib
import functools
import uuid
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import affine
from rds_spark.core.features.decoding import wrong_length
from rds_spark.core.features.encoding import Encoding
from rds_spark.errors import DataError
from rds_spark.features import affine_sql
from rds_spark.features.columns import DOUBLE, DOUBLES, length_of, require_encodable, sources, with_values


def with_affine(df: DataFrame, encoding: Encoding, weights: Floats, offsets: Any, output: str) -> DataFrame:
    """Return `df` with ``weights @ row + offsets``: a double, or for a matrix an array. Null if unusable."""
    require_encodable(df, encoding)
    engine.require_new(df, output)
    if encoding.scale is not None:
        weights, encoding = weights / encoding.scale, encoding.unscaled()
    scored, raw = None, f"raw_{uuid.uuid4().hex}"
    if affine_sql.is_suited(df, encoding, np.size(offsets)):
        scored = affine_sql.with_sums(df, encoding, weights, offsets, raw)
    elif not encoding.levels and not encoding.terms and encoding.fill is None:
        with contextlib.suppress(engine.Unavailable):
            scored = _with_products(df, encoding, weights, offsets, raw)
    if scored is None:
        function, length = functools.partial(affine, weights, offsets), np.size(offsets)
        data_type = DOUBLE if weights.ndim == 1 else DOUBLES
        return with_values(df, encoding, function, output, data_type, length=length)
    first = raw if weights.ndim == 1 else f"{raw}[0]"  # A NaN or infinity propagates to every score.
    finite = F.expr(f"CASE WHEN abs({first}) < double('inf') THEN {raw} END")
    return scored.withColumn(output, finite).drop(*scored.columns[len(df.columns) :])


def _with_products(df: DataFrame, encoding: Encoding, weights: Floats, offsets: Any, raw: str) -> DataFrame:
    """Add the features as one Vector or array of doubles, and then its product, `raw`."""
    name = f"{raw}_row"
    rows = df.withColumn(name, _row(df, encoding))
    product, data_type = engine.affine_map(rows, weights, offsets), rows.schema[-1].dataType
    if isinstance(data_type, T.ArrayType) and data_type.containsNull:  # The search is null if an element is.
        product = F.when(F.expr(f"array_contains({name}, double('nan')) IS NOT NULL"), product)
    length = length_of(F.col(name), data_type)
    error = DataError(wrong_length(encoding.columns[0], "\0", encoding.width))
    before, after = engine.encode_error(error).rsplit("\0", 1)
    failure = F.raise_error(F.concat(F.lit(before), F.format_number(length, 0), F.lit(after)))
    is_misfit = F.col(name).isNotNull() & (length != encoding.width)
    return rows.withColumn(raw, F.when(is_misfit, failure).otherwise(product))


def _row(df: DataFrame, encoding: Encoding) -> Column:
    if encoding.length:
        (source,), (data_type,) = sources(encoding), engine.column_types(df, sources(encoding))
        if isinstance(data_type, T.StructType):
            raise engine.Unavailable("MLlib needs its own type of Vector")
        column = engine.column(df, source)
        if isinstance(data_type, T.ArrayType):
            return column.cast(T.ArrayType(DOUBLE, data_type.containsNull))
        return column
    # Text is faster to build than a Column for each feature, but has its variables substituted.
    text = ", ".join(f"double({engine.quoted(name)})" for name in encoding.columns)
    if not encoding.expressions and "${" not in text and {*encoding.columns} <= {*df.columns}:
        return F.expr(f"array({text})")
    return F.array(*(engine.column(df, it).cast(DOUBLE) for it in sources(encoding)))
