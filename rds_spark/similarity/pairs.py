"""The similarity join: similar pairs within a table, or between two."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.similarity.lsh import LshOptions
from rds_spark.core.similarity.routing import GroupedBlock
from rds_spark.core.similarity.verification import Verifier
from rds_spark.similarity.candidates import Candidates, candidates
from rds_spark.similarity.item_table import ItemTable


def similar_pairs(
    df: DataFrame,
    id: str,
    col: engine.ColumnLike,
    threshold: float = 0.8,
    *,
    other: DataFrame | None = None,
    other_id: str | None = None,
    other_col: engine.ColumnLike | None = None,
    metric: Literal["jaccard", "cosine"] = "jaccard",
    recall: float = 0.99,
    unit: Literal["word", "char"] = "word",
    ngram: int | None = None,
    normalize: bool = True,
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return `left`, `right` and the exact `similarity` of pairs that are at least `threshold` alike.

    No pair is false. One at the threshold is found with probability `recall`, and a closer one more surely.
    Within one table, left < right. Null and empty rows match nothing.

    >>> texts = [(1, "The quick brown fox jumps"), (2, "the quick brown fox sleeps"), (3, "A lazy dog")]
    >>> rds.similar_pairs(spark.createDataFrame(texts, "id long, text string"), "id", "text", 0.5).collect()
    [Row(left=1, right=2, similarity=0.5)]

    Args:
        id: A column that names each row once.
        col: For Jaccard, text, an array of tokens or an ML Vector. For cosine, an array or an ML Vector.
        other: A second table. `left` is then an id of `df`, and `right` one of `other`.
        other_id: Its id, if the name differs.
        other_col: Its column to compare, if the name differs.
        metric: The measure of similarity.
        recall: The chance of finding a pair that is exactly at the threshold.
        unit: What a text's shingles are made of.
        ngram: Words or characters in a shingle. By default 3 words, or 5 characters.
        normalize: Ignore case, and differences of Unicode form.
        seed: Of the hash functions.
        scratch: A folder for rows that must be held, safe from the loss of an executor.
    """
    options = LshOptions.of(threshold, metric, recall, unit, ngram, normalize, seed)
    with engine.holding_in(scratch):
        tables = [ItemTable.of(df, id, col, metric, options.shingling)]
        if other is not None:
            compared = col if other_col is None else other_col
            tables.append(ItemTable.of(other, other_id or id, compared, metric, options.shingling, side=1))
            tables[0].require_comparable(tables[1])
        return verified(candidates(tables, options, listing=True), tables, options.threshold)


def verified(
    found: Candidates, tables: Sequence[ItemTable], threshold: float, *, by_family: bool = True
) -> DataFrame:
    """Return the pairs among the candidates, lazily. `by_family` is that of `Verifier`."""
    across = len(tables) > 1
    schema = T.StructType().add("left", tables[0].id_type).add("right", tables[-1].id_type)
    schema = schema.add("similarity", T.DoubleType())
    if found.groups is None:
        return engine.with_report(tables[0].df.sparkSession.createDataFrame([], schema), found.report)

    def verify(inboxes: engine.Inboxes) -> Iterator[list[pa.Array]]:
        for _, inbox in inboxes:
            parts = list(inbox)
            sides = [[it for it in parts if it.block.refs[0] & 1 == side] for side in range(1 + across)]
            if not all(sides):
                continue
            ids = [
                pa.concat_arrays([it.block.ids for it in side]) for side in sides
            ]  # Their types may differ.
            whole = GroupedBlock.concatenate(
                [replace(it, block=replace(it.block, ids=None)) for side in sides for it in side]
            )
            for rows, similarities in Verifier(whole, threshold, across=across, by_family=by_family).pairs():
                left, right = np.sort(rows, axis=1).T
                yield [ids[0].take(left), ids[-1].take(right - across * len(ids[0])), pa.array(similarities)]

    pairs = engine.shuffle(found.groups, found.routes).table(verify, schema)
    ordered = F.least("left", "right").alias("left"), F.greatest("left", "right").alias("right")
    distinct = pairs.groupBy("left", "right") if across else pairs.groupBy(*ordered)
    return engine.with_report(distinct.agg(F.max("similarity").alias("similarity")), found.report)
