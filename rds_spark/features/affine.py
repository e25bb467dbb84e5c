"""The column Wx + b, computed by MLlib in the JVM where possible, and otherwise in Python."""

import contextlib
import functools
import math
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
from rds_spark.features.columns import DOUBLE, DOUBLES, length_of, require_encodable, sources, with_values


def with_affine(df: DataFrame, encoding: Encoding, weights: Floats, offsets: Any, output: str) -> DataFrame:
    """Return `df` with ``weights @ row + offsets``: a double, or for a matrix an array. Null if unusable."""
    row, vector, raw = (f"{name}_{uuid.uuid4().hex}" for name in ("row", "vector", "raw"))
    require_encodable(df, encoding)
    if encoding.scale is not None:
        weights, encoding = weights / encoding.scale, encoding.unscaled()
    is_struct = isinstance(
        engine.column_types(df, sources(encoding))[0], T.StructType
    )  # MLlib needs the UDT.
    operator = None
    if not encoding.levels and not encoding.terms and encoding.fill is None and not is_struct:
        with contextlib.suppress(engine.Unavailable):
            operator = engine.affine_map(df.sparkSession, weights, offsets)
    if operator is None:
        function, length = functools.partial(affine, weights, offsets), np.size(offsets)
        data_type = DOUBLE if weights.ndim == 1 else DOUBLES
        return with_values(df, encoding, function, output, data_type, length=length)

    engine.require_new(df, output)
    rows = df.withColumn(row, _row(df, encoding))
    vectors = rows.withColumn(vector, _vector(rows.schema[row], encoding))
    scored = operator(vectors, vector, raw)
    scores = F.col(raw) if weights.ndim == 1 else F.unwrap_udt(F.col(raw))["values"].cast(DOUBLES)
    first = scores if weights.ndim == 1 else scores[0]  # A NaN or infinity propagates to every score.
    return scored.withColumn(output, F.when(F.abs(first) < math.inf, scores)).drop(row, vector, raw)


def _row(df: DataFrame, encoding: Encoding) -> Column:
    """Return the features as one Vector, or one array of doubles."""
    columns = [engine.column(df, name) for name in sources(encoding)]
    if not encoding.length:
        return F.array(*(column.cast(DOUBLE) for column in columns))
    (data_type,) = engine.column_types(df, sources(encoding))
    if isinstance(data_type, T.ArrayType):
        return columns[0].cast(T.ArrayType(DOUBLE, data_type.containsNull))
    return columns[0]


def _vector(field: T.StructField, encoding: Encoding) -> Column:
    """Return a row as a Vector, which is all NaN if the row is null or holds a null."""
    from pyspark.ml.functions import array_to_vector

    row = vector = F.col(field.name)
    is_absent, length = row.isNull(), length_of(row, field.dataType)
    if isinstance(field.dataType, T.ArrayType):
        vector = array_to_vector(row)
        is_absent = F.array_contains(row, math.nan).isNull()  # Null if the row or an element is null.
    error = DataError(wrong_length(encoding.columns[0], "\0", encoding.width))
    before, after = engine.encode_error(error).rsplit("\0", 1)
    message = F.concat(F.lit(before), F.format_number(length, 0), F.lit(after))
    return (
        F.when(row.isNotNull() & (length != encoding.width), F.raise_error(message))
        .when(is_absent, array_to_vector(F.array_repeat(F.lit(math.nan), encoding.width)))
        .otherwise(vector)
    )
