"""Clusters of near-duplicates, and one survivor of each."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.similarity.lsh import Banding
from rds_spark.core.similarity.routing import GroupedBlock
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.verification import VerificationStats, Verifier
from rds_spark.errors import BucketWarning, warn
from rds_spark.similarity.candidates import LshTarget, candidates
from rds_spark.similarity.components import LABELS, REF, ROOT, connect, send_edges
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
    target, shingling = LshTarget.of(metric, threshold, recall, seed), Shingling.of(unit, ngram, normalize)
    with engine.holding_in(scratch):
        table = ItemTable.of(df, id, col, metric, shingling)
        (name,) = df.select(engine.column(df, id)).columns
        ids = table.df.select("id")
        engine.require_new(ids.toDF(name), output)
        smallest = F.min("id").over(Window.partitionBy(ROOT)).alias("smallest")
        with clusters_of(table, target) as (labels, report):
            clusters = engine.materialize(join_by_ref(ids, "id", labels, "inner").select(REF, smallest)).df
    rows = join_by_ref(ids, "id", broadcast_if_few(clusters, 2 * (report.edges or 0)))
    return engine.with_report(
        rows.select(F.col("id").alias(name), F.coalesce("smallest", "id").alias(output)), report
    )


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
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    clustered = Clustering.of(
        df, id, col, threshold, keep, metric, recall, unit, ngram, normalize, seed, scratch
    )
    return clustered.survivors()


@dataclasses.dataclass(frozen=True)
class Clustering:
    """A DataFrame held still, and the ref, cluster root and rank of each row that has a duplicate."""

    df: DataFrame
    id: str
    ranks: engine.Held
    report: PairReport

    @classmethod
    def of(
        cls,
        df: DataFrame,
        id: str,
        col: engine.ColumnLike,
        threshold: float,
        keep: Keep,
        metric: str,
        recall: float,
        unit: str,
        ngram: int | None,
        normalize: bool,
        seed: int,
        scratch: engine.Scratch = None,
    ) -> "Clustering":
        target, shingling = (
            LshTarget.of(metric, threshold, recall, seed),
            Shingling.of(unit, ngram, normalize),
        )
        with engine.holding_in(scratch):
            rows = OrderedRows.of(df, id, col, keep)
            return cls.among(
                rows, ItemTable.of(rows.held, id, rows.col, metric, shingling, is_held=True), target
            )

    @classmethod
    def among(
        cls, rows: OrderedRows, table: ItemTable, target: LshTarget, banding: Banding | None = None
    ) -> "Clustering":
        """Cluster `table`, which has the ids of `rows`."""
        with clusters_of(table, target, banding) as (labels, report):
            ranks = engine.materialize(_ranked(rows.held, rows.id, labels, rows.order))
        return cls(rows.df, rows.id, ranks, report)

    def survivors(self) -> DataFrame:
        losers = broadcast_if_few(self.ranks.df.where(F.col(RANK) > 1).select(REF), self.report.edges or 0)
        return join_by_ref(self.df, self.id, engine.with_report(losers, self.report), "left_anti")


@contextlib.contextmanager
def clusters_of(
    table: ItemTable, target: LshTarget, banding: Banding | None = None
) -> Iterator[tuple[DataFrame, PairReport]]:
    """Yield the ref and the cluster's root of each row that has a duplicate, to be read inside the block."""
    found, work = candidates([table], target, listing=False, banding=banding), VerificationStats()
    routes, labels = found.routes, table.df.sparkSession.createDataFrame([], LABELS).limit(0)

    def verify(inboxes: engine.Inboxes) -> engine.Routed:
        work = VerificationStats()
        for _, inbox in inboxes:
            verifier = Verifier(GroupedBlock.concatenate(list(inbox)), target.threshold)
            yield from send_edges(verifier.forest(work), routes)
        yield engine.TO_DRIVER, work

    with contextlib.ExitStack() as cleanup:
        if found.parcels is not None:
            held = engine.shuffle(found.parcels, routes).map(verify).materialize()
            work = held.statistics(VerificationStats, size=1)
            found.memberships.close()
            if work.edges:
                labels, held = connect(held, routes, work.edges)
            cleanup.callback(held.close)
        if work.cut_short:
            message = (
                f"{work.cut_short:,} buckets or parts of buckets were too large to search fully, so "
                "duplicates may remain. Strip the text that most rows share, or raise the threshold."
            )
            warn(BucketWarning(message))
        report = dataclasses.replace(
            found.report,
            comparisons=work.comparisons,
            edges=work.edges,
            buckets_cut_short=work.cut_short,
        )
        yield broadcast_if_few(labels, 2 * work.edges), report


def broadcast_if_few(keys: DataFrame, count: int) -> DataFrame:
    """Spark would not learn that these keys are few before it had shuffled the table that they join."""
    are_numbers = all(isinstance(field.dataType, T.NumericType) for field in keys.schema)
    return (
        keys.hint("broadcast")
        if count <= (_BROADCAST_NUMBERS if are_numbers else _BROADCAST_OTHERS)
        else keys
    )


def join_by_ref(df: DataFrame, id: str, by_ref: DataFrame, how: str = "left") -> DataFrame:
    return df.join(by_ref, ref_of(df, id) == F.col(REF), how)


def _ranked(df: DataFrame, id: str, labels: DataFrame, order: Sequence[Column]) -> DataFrame:
    """Return the labels with each row's rank in its cluster."""
    rank = F.row_number().over(Window.partitionBy(ROOT).orderBy(*order))
    return join_by_ref(df, id, labels, "inner").select(REF, ROOT, rank.alias(RANK))
