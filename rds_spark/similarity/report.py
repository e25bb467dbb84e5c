"""What a search did, and how much it may have missed."""

import inspect
import warnings
import weakref
from dataclasses import dataclass

from pyspark.sql import DataFrame

from rds_spark.core.estimate import Estimate
from rds_spark.errors import ParameterError


class BucketWarning(UserWarning):
    """Some buckets were too large to search fully."""


def warn_cut_short(buckets: int) -> None:
    """Warn at the user's own line, however deep the call: Python shows a warning once for each line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("rds_spark.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(
        f"{buckets:,} buckets or parts of buckets were too large to search fully, so duplicates may remain. "
        "Strip the text that most rows share, or raise the threshold.",
        BucketWarning,
        stacklevel=level,
    )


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


_reports: "weakref.WeakKeyDictionary[DataFrame, PairReport | NeighborReport]" = weakref.WeakKeyDictionary()


def reported(result: DataFrame, report: PairReport | NeighborReport) -> DataFrame:
    _reports[result] = report
    return result


def search_report(result: DataFrame) -> PairReport | NeighborReport:
    """Return the recall and the effort of the similarity search that returned this DataFrame.

    >>> texts = spark.createDataFrame([(1, "a b c d"), (2, "A b c d")], "id long, text string")
    >>> report = rds.search_report(rds.near_duplicates(texts, "id", "text"))
    >>> report.bands, round(report.recall, 3), report.buckets_cut_short
    (16, 0.992, 0)
    """
    if not hasattr(result, "mapInArrow") or result not in _reports:
        raise ParameterError("Only the very DataFrame that a similarity search returned has a report.")
    return _reports[result]
