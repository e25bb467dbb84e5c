"""The reports of searches: their recall, and the work that they took."""

from dataclasses import dataclass

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.estimate import Estimate


@dataclass(frozen=True)
class PairReport:
    """A search for pairs or clusters.

    Attributes:
        rows: Of both tables together.
        bands: Two rows are candidates if they agree in all hashes of any band.
        hashes_per_band: See `bands`.
        recall: The chance that a pair exactly at the threshold is a candidate. It is higher above.
        candidates: Pairs in one bucket, summed over the bands. Filters spare most of them a comparison.
        comparisons: Exact comparisons. This and the next two are None for `similar_pairs`, which is lazy.
        edges: Verified pairs that the clusters were built from.
        buckets_cut_short: Buckets, or their parts, too large to search fully. Duplicates may remain in them.
    """

    rows: int
    bands: int
    hashes_per_band: int
    recall: float
    candidates: int
    comparisons: int | None = None
    edges: int | None = None
    buckets_cut_short: int | None = None


@dataclass(frozen=True)
class NeighborReport:
    """A search for nearest neighbours.

    Attributes:
        method: "exact", or "cells" if each query searched only the `probes` nearest of `cells` cells.
        recall: The share of true neighbours found, measured against brute force, with a 95% interval.
    """

    method: str = "exact"
    recall: Estimate = Estimate(1.0, 1.0, 1.0)  # noqa: RUF009
    cells: int | None = None
    probes: int | None = None


def search_report(result: DataFrame) -> PairReport | NeighborReport:
    """Return the recall and the effort of the similarity search that this DataFrame comes from.

    >>> texts = spark.createDataFrame([(1, "a b c d"), (2, "A b c d")], "id long, text string")
    >>> report = rds.search_report(rds.near_duplicates(texts, "id", "text"))
    >>> report.bands, round(report.recall, 3), report.buckets_cut_short
    (16, 0.992, 0)
    """
    return engine.report_of(result, PairReport | NeighborReport, "a similarity search")
