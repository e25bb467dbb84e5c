"""Moves data and knows no mathematics. Three verbs: fold (`Rows`), map, and share."""

from rds_spark.engine.columns import (
    ColumnLike,
    Input,
    Inputs,
    can_pass_through,
    column,
    column_types,
    is_column,
    quoted,
    require_new,
)
from rds_spark.engine.failures import deliberate_cause, own_errors
from rds_spark.engine.groups import fold_by
from rds_spark.engine.mapping import map_rows, with_column
from rds_spark.engine.paths import file_system, locate
from rds_spark.engine.pending import Aggregator
from rds_spark.engine.rows import Rows, Summary, explain, recording
from rds_spark.engine.sharing import Shared, share
from rds_spark.engine.source import Explanation
from rds_spark.engine.spilling import Scratch, holding_in, scratch
from rds_spark.engine.stability import Held, materialize, stabilize

__all__ = [
    "Aggregator",
    "ColumnLike",
    "Explanation",
    "Held",
    "Input",
    "Inputs",
    "Rows",
    "Scratch",
    "Shared",
    "Summary",
    "can_pass_through",
    "column",
    "column_types",
    "deliberate_cause",
    "explain",
    "file_system",
    "fold_by",
    "holding_in",
    "is_column",
    "locate",
    "map_rows",
    "materialize",
    "own_errors",
    "quoted",
    "recording",
    "require_new",
    "scratch",
    "share",
    "stabilize",
    "with_column",
]
