"""Moves data and knows no mathematics. Three verbs: fold (`Rows`), map, and share."""

from rds_spark.engine.columns import (
    ColumnLike,
    Input,
    Inputs,
    column,
    column_types,
    is_column,
    quoted,
    require_new,
)
from rds_spark.engine.failures import deliberate_cause
from rds_spark.engine.groups import fold_by
from rds_spark.engine.mapping import map_rows, with_column
from rds_spark.engine.pending import Aggregator
from rds_spark.engine.rows import Rows, Summary, explain, recording
from rds_spark.engine.sharing import Shared, share
from rds_spark.engine.snapshots import snapshot
from rds_spark.engine.source import Explanation

__all__ = [
    "Aggregator",
    "ColumnLike",
    "Explanation",
    "Input",
    "Inputs",
    "Rows",
    "Shared",
    "Summary",
    "column",
    "column_types",
    "deliberate_cause",
    "explain",
    "fold_by",
    "is_column",
    "map_rows",
    "quoted",
    "recording",
    "require_new",
    "share",
    "snapshot",
    "with_column",
]
