"""Similar pairs, within a table or between two."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.similarity.routing import GroupedBlock
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.verification import Verifier
from rds_spark.similarity.candidates import Candidates, LshTarget, candidates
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
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    target, shingling = LshTarget.of(metric, threshold, recall, seed), Shingling.of(unit, ngram, normalize)
    with engine.holding_in(scratch):
        tables = [ItemTable.of(df, id, col, metric, shingling)]
        if other is not None:
            compared = col if other_col is None else other_col
            tables.append(ItemTable.of(other, other_id or id, compared, metric, shingling, side=1))
            tables[0].require_comparable(tables[1])
        return verified(candidates(tables, target, listing=True), tables, target.threshold)


def verified(
    found: Candidates, tables: Sequence[ItemTable], threshold: float, *, by_family: bool = True
) -> DataFrame:
    """Return the pairs among the candidates, lazily. Unless `by_family`, no third row bears on a pair."""
    across = len(tables) > 1
    types = {"left": tables[0].id_type, "right": tables[-1].id_type, "similarity": T.DoubleType()}
    schema = T.StructType([T.StructField(name, data_type) for name, data_type in types.items()])
    if found.parcels is None:
        return engine.with_report(tables[0].df.sparkSession.createDataFrame([], schema), found.report)

    def verify(inboxes: engine.Inboxes) -> Iterator[list[pa.Array]]:
        for _, inbox in inboxes:
            yield from _pairs_in(list(inbox), threshold, across, by_family)

    pairs = engine.shuffle(found.parcels, found.routes).table(verify, schema)
    ends = (
        ["left", "right"]
        if across
        else [F.least("left", "right").alias("left"), F.greatest("left", "right").alias("right")]
    )
    return engine.with_report(pairs.groupBy(*ends).agg(F.max("similarity").alias("similarity")), found.report)


def _pairs_in(
    parcels: list[GroupedBlock], threshold: float, across: bool, by_family: bool
) -> Iterator[list[pa.Array]]:
    """The two tables' ids may differ in type, so they stay apart."""
    sides = [[it for it in parcels if it.block.refs[0] & 1 == side] for side in range(1 + across)]
    if not all(sides):
        return
    ids = [pa.concat_arrays([it.block.ids for it in side]) for side in sides]
    whole = GroupedBlock.concatenate(
        [
            dataclasses.replace(it, block=dataclasses.replace(it.block, ids=None))
            for side in sides
            for it in side
        ]
    )
    for rows, similarities in Verifier(whole, threshold, across=across, by_family=by_family).pairs():
        left, right = np.sort(rows, axis=1).T
        yield [ids[0].take(left), ids[-1].take(right - across * len(ids[0])), pa.array(similarities)]
