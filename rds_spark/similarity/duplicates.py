"""Clusters of near-duplicates, which are the connected components of similar pairs, and their survivors."""

import dataclasses
from typing import Literal

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.similarity.lsh import LshOptions
from rds_spark.core.similarity.routing import GroupedBlock
from rds_spark.core.similarity.verification import VerificationStats, Verifier
from rds_spark.errors import BucketWarning, warn
from rds_spark.similarity.candidates import candidates
from rds_spark.similarity.components import LABELS, REF, ROOT, connected_components, send_edges
from rds_spark.similarity.item_table import ItemTable, ref_of
from rds_spark.similarity.ordering import Keep, OrderedRows
from rds_spark.similarity.report import PairReport

RANK = "__rds_rank"
_BROADCAST_NUMBERS, _BROADCAST_OTHERS = 1 << 21, 1 << 17  # rows; an id may be a long URL


def near_duplicates(
    df: DataFrame,
    id: str,
    col: engine.ColumnLike,
    threshold: float = 0.8,
    *,
    metric: Literal["jaccard", "cosine"] = "jaccard",
    recall: float = 0.99,
    unit: Literal["word", "char"] = "word",
    ngram: int | None = None,
    normalize: bool = True,
    seed: int = 0,
    output: str = "cluster",
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return every row's id and its `cluster`: the smallest id that a chain of similar pairs leads to.

    Each link of a chain is verified. The options are those of `similar_pairs`.

    >>> texts = spark.createDataFrame([(1, "cat"), (2, "dog"), (3, "Cat!")], "id long, text string")
    >>> sorted(map(tuple, rds.near_duplicates(texts, "id", "text").collect()))
    [(1, 1), (2, 2), (3, 1)]
    """
    options = LshOptions.of(threshold, metric, recall, unit, ngram, normalize, seed)
    with engine.holding_in(scratch):
        table = ItemTable.of(df, id, col, metric, options.shingling)
        (name,) = df.select(engine.column(df, id)).columns
        ids = table.df.select("id")
        engine.require_new(ids.toDF(name), output)
        smallest = F.min("id").over(Window.partitionBy(ROOT)).alias("smallest")
        clusters, report = _cluster(table, options, ids, "id", [F.col(REF), smallest])
    rows = join_by_ref(ids, "id", broadcast_if_few(clusters.df, 2 * (report.edges or 0)))
    result = rows.select(F.col("id").alias(name), F.coalesce("smallest", "id").alias(output))
    return engine.with_report(result, report)


def drop_near_duplicates(
    df: DataFrame,
    id: str,
    col: engine.ColumnLike,
    threshold: float = 0.8,
    *,
    keep: Keep = None,
    metric: Literal["jaccard", "cosine"] = "jaccard",
    recall: float = 0.99,
    unit: Literal["word", "char"] = "word",
    ngram: int | None = None,
    normalize: bool = True,
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return `df` with one row of each cluster of `near_duplicates`, whatever the order of its rows.

    >>> from pyspark.sql import functions as F
    >>> texts = spark.createDataFrame([(1, "cat"), (2, "dog"), (3, "Cat!")], "id long, text string")
    >>> kept = rds.drop_near_duplicates(texts, "id", "text", keep=F.length("text").desc())
    >>> sorted(row.text for row in kept.collect())
    ['Cat!', 'dog']

    Args:
        keep: Columns or sort orders. The first row in that order survives, and of equals the smallest id.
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
        return Clustering.of(OrderedRows.of(df, id, col, keep), options).survivors()


@dataclasses.dataclass(frozen=True)
class Clustering:
    """A stable DataFrame, and the ref, root and rank in its cluster of each row that has a duplicate."""

    df: DataFrame
    id: str
    ranks: engine.Held
    report: PairReport

    @classmethod
    def of(cls, rows: OrderedRows, options: LshOptions, table: ItemTable | None = None) -> "Clustering":
        """`table` has the same rows, if their items are computed already."""
        if table is None:
            table = ItemTable.of(
                rows.held, rows.id, rows.col, options.metric, options.shingling, is_held=True
            )
        rank = F.row_number().over(Window.partitionBy(ROOT).orderBy(*rows.order)).alias(RANK)
        ranks, report = _cluster(table, options, rows.held, rows.id, [F.col(REF), F.col(ROOT), rank])
        return cls(rows.df, rows.id, ranks, report)

    def survivors(self) -> DataFrame:
        """The report is attached to the other side of the join, so the caller's alias stays."""
        dropped = broadcast_if_few(self.ranks.df.where(F.col(RANK) > 1).select(REF), self.report.edges or 0)
        return join_by_ref(self.df, self.id, engine.with_report(dropped, self.report), "left_anti")


def _cluster(
    table: ItemTable, options: LshOptions, df: DataFrame, id: str, columns: list[Column]
) -> tuple[engine.Held, PairReport]:
    """Cluster `table`. Compute `columns` over the rows of `df` that have a duplicate, with REF and ROOT."""
    found, stats = candidates([table], options, listing=False), VerificationStats()
    routes, labels = found.routes, engine.Held(df.sparkSession.createDataFrame([], LABELS).limit(0))

    def verify(inboxes: engine.Inboxes) -> engine.Routed:
        stats = VerificationStats()
        for _, inbox in inboxes:
            verifier = Verifier(GroupedBlock.concatenate(list(inbox)), options.threshold)
            yield from send_edges(verifier.forest(stats), routes)
        yield engine.TO_DRIVER, stats

    if found.groups is not None:
        edges = engine.shuffle(found.groups, routes).map(verify).materialize()
        stats = edges.statistics(VerificationStats, size=1)
        found.close()
        if stats.edges:
            labels = connected_components(edges, routes, stats.edges)
        else:
            edges.close()
    with labels as roots:
        if stats.buckets_cut_short:
            message = (
                f"{stats.buckets_cut_short:,} buckets or parts of buckets were too large to search fully, so "
                "duplicates may remain. Strip the text that most rows share, or raise the threshold."
            )
            warn(BucketWarning(message))
        members = join_by_ref(df, id, broadcast_if_few(roots, 2 * stats.edges), "inner")
        return engine.materialize(members.select(*columns)), dataclasses.replace(found.report, **vars(stats))


def broadcast_if_few(keys: DataFrame, count: int) -> DataFrame:
    """Hint a broadcast join. Spark would learn the keys' size only after shuffling the other side."""
    are_numbers = all(isinstance(field.dataType, T.NumericType) for field in keys.schema)
    most = _BROADCAST_NUMBERS if are_numbers else _BROADCAST_OTHERS
    return keys.hint("broadcast") if count <= most else keys


def join_by_ref(df: DataFrame, id: str, by_ref: DataFrame, how: str = "left") -> DataFrame:
    return df.join(by_ref, ref_of(df, id) == F.col(REF), how)
