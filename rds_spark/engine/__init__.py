"""Moves data and knows no mathematics: fold (`Rows`), map, shuffle, share, and rows held still.

The layers above import these names, and no module inside the package.
"""

from rds_spark.engine.aggregation import Aggregator
from rds_spark.engine.columns import (
    ColumnLike,
    Input,
    Inputs,
    arrow_type,
    can_pass_through,
    column,
    column_types,
    is_column,
    quoted,
    require_batch,
    require_new,
    require_table,
    select,
)
from rds_spark.engine.connect_package import with_package
from rds_spark.engine.cost import rescan_bytes
from rds_spark.engine.delta import ABSENT, Commit, CommitConflict, DeltaTable, raising_conflicts
from rds_spark.engine.failures import deliberate_cause, encode_error, own_errors
from rds_spark.engine.groups import Combined, fold_by, is_groupable
from rds_spark.engine.identifiers import name_parts
from rds_spark.engine.jvm import (
    JavaError,
    Unavailable,
    add_jars,
    affine_map,
    batches_of_at_most,
    is_connect,
    last_batch,
    start_jvm,
    submitted_settings,
)
from rds_spark.engine.keys import COLLATED_KEY, COLLATED_TYPE, Key, KeyColumns, listed, part_hash, type_name
from rds_spark.engine.mapping import map_rows, with_column
from rds_spark.engine.paths import file_system, locate
from rds_spark.engine.progress import Progress
from rds_spark.engine.reports import report_of, with_report
from rds_spark.engine.rows import Rows, explain, recording
from rds_spark.engine.scratch_folders import Scratch, ScratchFolder, has_scratch, holding_in, scratch
from rds_spark.engine.session import byte_setting, result_limit, setting
from rds_spark.engine.sharing import Shared, share
from rds_spark.engine.shuffle import TO_DRIVER, Inboxes, Messages, Routed, route_count, shuffle, shuffle_rows
from rds_spark.engine.source import Batches, Explanation
from rds_spark.engine.stability import Held, materialize, stabilize
from rds_spark.engine.statistics import can_pin, parallelism, physical_plan, reads_less_than, size_of
from rds_spark.engine.subqueries import kept_apart
from rds_spark.engine.tree import task_limit
from rds_spark.engine.udfs import (
    aggregate_column,
    has_arrow_udfs,
    register_aggregate,
    register_scalar,
    scalar_column,
)
from rds_spark.engine.worker import run_task
