"""What a commit did to a table's rows, as far as its line in the history tells."""

import enum
import math
from collections.abc import Sequence

from rds_spark.engine import Commit


class Effect(enum.Enum):
    NONE = enum.auto()
    APPEND = enum.auto()
    DELETE = enum.auto()
    UPDATE = enum.auto()  # changed rows and perhaps added some, but removed none
    REPLACE_WHERE = enum.auto()  # wrote new rows for a part of the table, as a dynamic overwrite does too
    OVERWRITE = enum.auto()
    UPDATE_AND_DELETE = enum.auto()
    RESHAPE = enum.auto()  # a name may now mean another column
    RESTORE = enum.auto()  # its "new" files may be ones that were folded before
    UNKNOWN = enum.auto()


REMOVING = {Effect.DELETE, Effect.REPLACE_WHERE, Effect.OVERWRITE, Effect.UPDATE_AND_DELETE}
ADDING = {Effect.NONE, Effect.APPEND}
PERHAPS_ADDING = ADDING | {Effect.REPLACE_WHERE, Effect.OVERWRITE, Effect.UNKNOWN}
"""The history does not say whether these removed files. A stream does, by failing."""

_BY_OPERATION = {
    **dict.fromkeys(
        (
            *("OPTIMIZE", "REORG", "VACUUM START", "VACUUM END", "COMPUTE STATS", "CLUSTER BY"),
            *("SET TBLPROPERTIES", "UNSET TBLPROPERTIES", "ADD CONSTRAINT", "DROP CONSTRAINT"),
            *("UPGRADE PROTOCOL", "ROW TRACKING BACKFILL", "REORG TABLE UPGRADE UNIFORM", "ANALYZE STATS"),
            *("LIQUID BACKFILL", "LIQUID TAGGING", "REPLACE PARTITIONED BY WITH CLUSTER BY"),
            # DROP FEATURE, and the commits with which it prepares:
            *("DROP FEATURE", "Empty Commit", "Deletion Vector Tombstones", "REMOVE COLUMN MAPPING"),
            *("ROW TRACKING UNBACKFILL", "DOMAIN METADATA CLEANUP"),
            *("ADD COLUMNS", "CHANGE COLUMN", "CHANGE COLUMNS", "UPDATE COLUMN METADATA"),
        ),
        Effect.NONE,  # types are compared apart
    ),
    **dict.fromkeys(("RENAME COLUMN", "DROP COLUMNS", "REPLACE COLUMNS"), Effect.RESHAPE),
    **dict.fromkeys(("RESTORE", "CLONE"), Effect.RESTORE),
    "COPY INTO": Effect.APPEND,
    **dict.fromkeys(("TRUNCATE", "FSCK"), Effect.DELETE),
}


def effect_of(commit: Commit) -> Effect:
    """Where a metric is missing, as from other writers, assume that it is not zero."""
    operation, parameters = commit.operation, commit.parameters
    if operation in _BY_OPERATION:
        return _BY_OPERATION[operation]
    if "REPLACE TABLE" in operation:
        return Effect.OVERWRITE
    if operation == "DELETE":
        return Effect.NONE if _are_zero(commit, "numRemovedFiles", "numDeletedRows") else Effect.DELETE
    if operation == "UPDATE":
        return Effect.NONE if _are_zero(commit, "numRemovedFiles", "numUpdatedRows") else Effect.UPDATE
    if operation == "MERGE":
        return _of_merge(commit)
    mode = parameters.get("mode") or parameters.get("outputMode")
    if mode == "Append" or (commit.is_blind_append and mode != "Overwrite"):
        return Effect.APPEND
    if replaced_where(commit):
        return _of_replace_where(commit)
    if parameters.get("isDynamicPartitionOverwrite") == "true":
        return Effect.REPLACE_WHERE
    return Effect.OVERWRITE if mode in ("Overwrite", "Complete") else Effect.UNKNOWN


def replaced_where(commit: Commit) -> str | None:
    """Return the condition of a `replaceWhere`."""
    condition = commit.parameters.get("predicate", "[]")
    return condition if commit.parameters.get("mode") == "Overwrite" and condition != "[]" else None


def _of_replace_where(commit: Commit) -> Effect:
    if _are_zero(commit, "numRemovedFiles", "numDeletedRows"):
        return Effect.APPEND
    written, copied = (commit.metrics.get(name) for name in ("numOutputRows", "numCopiedRows"))
    wrote_none = _are_zero(commit, "numFiles") or (written is not None and written == copied)
    return Effect.DELETE if wrote_none else Effect.REPLACE_WHERE


def _of_merge(commit: Commit) -> Effect:
    if "numTargetRowsDeleted" not in commit.metrics:
        return Effect.UNKNOWN
    deletes, updates, inserts = (
        not _are_zero(commit, f"numTargetRows{done}") for done in ("Deleted", "Updated", "Inserted")
    )
    if deletes:
        return Effect.UPDATE_AND_DELETE if updates else Effect.OVERWRITE if inserts else Effect.DELETE
    if updates or not _are_zero(commit, "numTargetFilesRemoved"):  # a stream skips such a commit's inserts
        return Effect.UPDATE
    return Effect.APPEND if inserts else Effect.NONE


def _are_zero(commit: Commit, *metrics: str) -> bool:
    return all(commit.metrics.get(metric) == "0" for metric in metrics)


def not_undone(commits: Sequence[Commit]) -> list[Commit]:
    """Return those of `commits`, oldest first, that no later RESTORE took back."""
    standing, newest = [], math.inf
    for commit in reversed(commits):
        if commit.version <= newest:
            standing.append(commit)
            if (
                commit.operation == "RESTORE"
                and (version := commit.parameters.get("version") or "").isdigit()
            ):
                newest = int(version)
    return standing[::-1]
