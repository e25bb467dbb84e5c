"""MinHash signatures as a column."""

from typing import Literal

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.features.decoding import to_arrow
from rds_spark.core.parameters import random_seed, whole_number
from rds_spark.core.similarity.readers import SetReader
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.signatures import minhashes
from rds_spark.engine import require_table, select
from rds_spark.similarity.item_table import reader_of

_AT_ONCE = 1 << 21  # hashes


def minhash_signatures(
    df: DataFrame,
    col: engine.ColumnLike,
    size: int = 128,
    *,
    unit: Literal["word", "char"] = "word",
    ngram: int | None = None,
    normalize: bool = True,
    seed: int = 0,
    output: str = "signature",
) -> DataFrame:
    """Return `df` with a `signature` of `size` integers for each text or token array; null if it is empty.

    The share of places in which two signatures agree estimates the rows' Jaccard similarity J, without bias
    and with a standard error of sqrt(J (1 - J) / size).

    >>> texts = spark.createDataFrame([("Same words here",), ("same words, here",)], "text string")
    >>> one, other = rds.minhash_signatures(texts, "text").collect()
    >>> len(one.signature), one.signature == other.signature
    (128, True)
    """
    size, seed = whole_number("size", size, 1, 4096), random_seed(seed)
    shingling = Shingling.of(unit, ngram, normalize)
    require_table(df)
    reader = reader_of(select(df, [col]).toDF("item"), str(col), "jaccard", shingling)[0]
    assert isinstance(reader, SetReader)

    def sign(batch: pa.RecordBatch) -> pa.Array:
        tokens = reader.tokens(batch.column("item"))
        return to_arrow(minhashes(tokens, size, seed).view(np.int32), tokens.sizes > 0)

    signature = T.ArrayType(T.IntegerType())
    return engine.with_column(df, {"item": col}, lambda _: sign, output, signature, max_rows=_AT_ONCE // size)
