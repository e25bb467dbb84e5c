"""Clusters of near-duplicates, and one survivor of each."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.similarity.banding import Banding
from rds_spark.core.similarity.routing import Parcel
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.verification import Effort, Verifier
from rds_spark.errors import ParameterError
from rds_spark.similarity.candidates import Goal, candidates
from rds_spark.similarity.components import LABELS, REF, ROOT, connect, send_edges
from rds_spark.similarity.exchange import NOTE, Inboxes, Messages, hold, relay
from rds_spark.similarity.report import BucketWarning, PairReport, reported
from rds_spark.similarity.tables import Table, ref_of, require_columns

Keep: TypeAlias = engine.ColumnLike | Sequence[engine.ColumnLike] | None

RANK = "__rds_rank"
_BROADCAST_KEYS = 1 << 20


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
) -> DataFrame:
    """Return every row's id and its `cluster`: the smallest id that a chain of similar pairs leads to.

    Each link of a chain is verified. The options are those of `similar_pairs`.

    >>> texts = spark.createDataFrame([(1, "cat"), (2, "dog"), (3, "Cat!")], "id long, text string")
    >>> sorted(map(tuple, rds.near_duplicates(texts, "id", "text").collect()))
    [(1, 1), (2, 2), (3, 1)]
    """
    goal, shingling = Goal.of(metric, threshold, recall, seed), Shingling.of(unit, ngram, normalize)
    table = Table.of(df, id, col, metric, shingling)
    (name,) = df.select(engine.column(df, id)).columns
    engine.require_new(table.df.select(F.col("id").alias(name)), output)
    labels, report = clusters_of(table, goal)
    ids = table.df.select("id")
    smallest = F.min("id").over(Window.partitionBy(ROOT)).alias("smallest")
    rows = labelled(ids, "id", few(labelled(ids, "id", labels, "inner").select(REF, smallest), report.edges))
    return reported(rows.select(F.col("id").alias(name), F.coalesce("smallest", "id").alias(output)), report)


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
    """
    clustered = Clustered.of(df, id, col, threshold, keep, metric, recall, unit, ngram, normalize, seed)
    return reported(clustered.survivors(), clustered.report)


@dataclasses.dataclass(frozen=True)
class Clustered:
    """A DataFrame held still, and the ref, cluster root and rank of each row that has a duplicate."""

    df: DataFrame
    id: str
    ranks: DataFrame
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
    ) -> "Clustered":
        goal, shingling = Goal.of(metric, threshold, recall, seed), Shingling.of(unit, ngram, normalize)
        require_columns(df, id, col)
        df = engine.snapshot(df)
        order = order_of(df, id, keep)
        labels, report = clusters_of(Table.of(df, id, col, goal.metric, shingling, is_held=True), goal)
        return cls(df, id, ranked(df, id, labels, order), report)

    def survivors(self) -> DataFrame:
        losers = few(self.ranks.where(F.col(RANK) > 1).select(REF), self.report.edges)
        return labelled(self.df, self.id, losers, "left_anti")


def clusters_of(table: Table, goal: Goal, banding: Banding | None = None) -> tuple[DataFrame, PairReport]:
    """Return the ref and the cluster's root of each row that has a duplicate."""
    found, effort = candidates([table], goal, listing=False, banding=banding), Effort()
    routes = found.routes

    def verify(inboxes: Inboxes) -> Messages:
        effort = Effort()
        for inbox in inboxes:
            verifier = Verifier(Parcel.concatenate(list(inbox)), goal.threshold)
            yield from send_edges(verifier.forest(effort), routes)
        yield NOTE, effort

    if found.parcels is not None:
        edges, effort = hold(relay(found.parcels, routes, verify), Effort, 1)
    if effort.cut_short:
        warnings.warn(
            f"{effort.cut_short:,} buckets were too large to search fully, so duplicates may remain. "
            "Strip the text that most rows share, or raise the threshold.",
            BucketWarning,
            stacklevel=3,
        )
    report = dataclasses.replace(
        found.report, comparisons=effort.comparisons, edges=effort.edges, buckets_cut_short=effort.cut_short
    )
    if not effort.edges:
        return table.df.sparkSession.createDataFrame([], LABELS).limit(0), report
    return few(connect(edges, routes, effort.edges), effort.edges), report


def few(keys: DataFrame, count: int | None) -> DataFrame:
    """Spark would not learn that these keys are few before it had shuffled the table that they join."""
    return keys.hint("broadcast") if (count or 0) <= _BROADCAST_KEYS else keys


def labelled(df: DataFrame, id: str, by_ref: DataFrame, how: str = "left") -> DataFrame:
    return df.join(by_ref, ref_of(df, id) == F.col(REF), how)


def ranked(df: DataFrame, id: str, labels: DataFrame, order: Sequence[Column]) -> DataFrame:
    """Return the labels with each row's rank in its cluster."""
    rank = F.row_number().over(Window.partitionBy(ROOT).orderBy(*order))
    return labelled(df, id, labels, "inner").select(REF, ROOT, rank.alias(RANK))


def order_of(df: DataFrame, id: str, keep: Keep) -> list[Column]:
    """Return the total order that `keep` stands for."""
    keys: list[Any] = [] if keep is None else list(keep) if isinstance(keep, list | tuple) else [keep]
    if not all(map(engine.is_column, keys)):
        raise ParameterError(f'keep must be columns or sort orders, such as F.desc("date"), not {keep!r}.')
    order = [engine.column(df, key).asc_nulls_last() if isinstance(key, str) else key for key in [*keys, id]]
    try:
        df.orderBy(*order).schema  # noqa: B018
    except AnalysisException as error:
        raise ParameterError(f"Cannot sort by keep: {str(error).splitlines()[0]}") from None
    return order
