"""A column of texts, and its vocabulary."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.arrays import Longs
from rds_spark.core.embeddings.texts import Texts
from rds_spark.engine import Batches, is_column
from rds_spark.errors import DataError, ParameterError

MAX_WORDS = 2_000_000
_COUNTS = T.StructType().add("word", T.StringType()).add("count", T.LongType())


def text_input(df: DataFrame, col: engine.ColumnLike) -> engine.Inputs:
    """Return the engine's input for a column of strings, or of arrays of them."""
    if not is_column(col):
        raise ParameterError(f"col must be a column or its name, not {col!r}.")
    (data_type,) = engine.column_types(df, [col])
    if not isinstance(
        getattr(data_type, "elementType", data_type), T.StringType | T.VarcharType | T.CharType
    ):
        raise ParameterError(
            f"Column {col!r} has type {data_type.simpleString()}. Cast it to a string or an array of them."
        )
    return {"text": col}


def vocabulary(
    rows: engine.Rows, min_count: int, max_words: int, k: int, *, by_text: bool
) -> tuple[pa.Array, Longs, int]:
    """Return the most frequent words, their counts, and the number of texts that have a word.

    With `by_text`, a word counts once a text. Only the chosen words reach the driver.
    """

    def count(_: int, batches: Batches) -> Batches:
        for batch in batches:
            texts = Texts.of(batch.column(0))
            counts = np.bincount(
                texts.counts().columns if by_text else texts.codes, minlength=len(texts.words)
            )
            words = pa.concat_arrays([texts.words, pa.nulls(1, pa.string())])  # Null counts the texts.
            counts = np.append(counts, np.count_nonzero(np.diff(texts.offsets)))
            yield pa.record_batch([words, pa.array(counts)], _COUNTS.names)

    totals = rows.run(count, _COUNTS).groupBy("word").agg(F.sum("count").alias("count"))
    is_texts = F.isnull("word")
    chosen = totals.where(is_texts | (F.col("count") >= min_count))
    with engine.own_errors():
        found = chosen.orderBy(is_texts.desc(), F.desc("count"), "word").limit(max_words + 1).collect()
    if len(found) <= k:
        raise DataError(
            f"k = {k:,} needs as many words, and min_count = {min_count:,} leaves "
            f"{max(len(found) - 1, 0):,}. Lower k or min_count."
        )
    words, counts = zip(*found[1:], strict=True)
    return pa.array(words, pa.string()), np.array(counts), found[0][1]
