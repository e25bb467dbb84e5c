"""Reusing Delta's list of a snapshot's files. Delta runs a job for it in every query, which can take as
long as a whole sketch."""

import weakref
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.jvm.objects import class_name
from rds_spark.engine.jvm.rewriting import with_index, with_leaves

UNLISTED_DELTA = "org.apache.spark.sql.delta.files.TahoeLogFileIndex"
_KEPT = 4
_listings: weakref.WeakKeyDictionary[SparkSession, list[Any]] = weakref.WeakKeyDictionary()


def with_known_files(selected: DataFrame) -> DataFrame:
    """Return a selection of all rows of a Delta table, with its files filled in if they are known."""
    known = _listings.get(selected.sparkSession)
    if not known:
        return selected

    def listed(leaf: Any) -> Any:
        if not class_name(leaf).endswith(".LogicalRelation"):
            return leaf
        snapshot = leaf.relation().location().getSnapshot()  # looks for later commits, as any query does
        for listing in known:
            if listing.preparedScan().scannedSnapshot().equals(snapshot):
                return with_index(leaf, listing)
        return leaf

    # Spark looks in its cache first: it would not recognize the changed plan.
    return with_leaves(selected, selected._jdf.queryExecution().withCachedData(), listed)


def remember(spark: SparkSession, listing: Any) -> None:
    """Keep Delta's listing of all the files of a snapshot, in place of any earlier one of that table."""
    log = listing.deltaLog()
    others = [known for known in _listings.get(spark, []) if not known.deltaLog().equals(log)]
    _listings[spark] = [listing, *others][:_KEPT]
