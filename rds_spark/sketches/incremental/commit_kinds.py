"""Classifying a Delta commit by its effect on the rows, from its entry in DESCRIBE HISTORY."""

import enum
import math
from collections.abc import Iterable, Iterator, Sequence

from rds_spark.engine import Commit


class CommitKind(enum.Enum):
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


REMOVING = {CommitKind.DELETE, CommitKind.REPLACE_WHERE, CommitKind.OVERWRITE, CommitKind.UPDATE_AND_DELETE}
ADDING = {CommitKind.NONE, CommitKind.APPEND}
PERHAPS_ADDING = ADDING | {CommitKind.REPLACE_WHERE, CommitKind.OVERWRITE, CommitKind.UNKNOWN}
"""The history does not show whether these removed files. If they did, a stream over them fails."""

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
        CommitKind.NONE,  # types are compared apart
    ),
    **dict.fromkeys(("RENAME COLUMN", "DROP COLUMNS", "REPLACE COLUMNS"), CommitKind.RESHAPE),
    **dict.fromkeys(("RESTORE", "CLONE"), CommitKind.RESTORE),
    "COPY INTO": CommitKind.APPEND,
    **dict.fromkeys(("TRUNCATE", "FSCK"), CommitKind.DELETE),
}


def commit_kind(commit: Commit) -> CommitKind:
    """Where a metric is missing, as from other writers, assume that it is not zero."""
    operation, parameters = commit.operation, commit.parameters
    if operation in _BY_OPERATION:
        return _BY_OPERATION[operation]
    if "REPLACE TABLE" in operation:
        return CommitKind.OVERWRITE
    if operation == "DELETE":
        return (
            CommitKind.NONE if _are_zero(commit, "numRemovedFiles", "numDeletedRows") else CommitKind.DELETE
        )
    if operation == "UPDATE":
        return (
            CommitKind.NONE if _are_zero(commit, "numRemovedFiles", "numUpdatedRows") else CommitKind.UPDATE
        )
    if operation == "MERGE":
        return _of_merge(commit)
    mode = parameters.get("mode") or parameters.get("outputMode")
    if mode == "Append" or (commit.is_blind_append and mode != "Overwrite"):
        return CommitKind.APPEND
    if replaced_where(commit):
        return _of_replace_where(commit)
    if parameters.get("isDynamicPartitionOverwrite") == "true":
        return CommitKind.REPLACE_WHERE
    return CommitKind.OVERWRITE if mode in ("Overwrite", "Complete") else CommitKind.UNKNOWN


def row_changes(commits: Iterable[Commit]) -> Iterator[Commit]:
    return (commit for commit in commits if commit_kind(commit) is not CommitKind.NONE)


def restored_version(commit: Commit) -> int | None:
    """Return the version of a RESTORE, unless it was by timestamp."""
    version = commit.parameters.get("version") or ""
    return int(version) if commit.operation == "RESTORE" and version.isdigit() else None


def replaced_where(commit: Commit) -> str | None:
    """Return the condition of a `replaceWhere`."""
    condition = commit.parameters.get("predicate", "[]")
    return condition if commit.parameters.get("mode") == "Overwrite" and condition != "[]" else None


def _of_replace_where(commit: Commit) -> CommitKind:
    if _are_zero(commit, "numRemovedFiles", "numDeletedRows"):
        return CommitKind.APPEND
    written, copied = (commit.metrics.get(name) for name in ("numOutputRows", "numCopiedRows"))
    wrote_none = _are_zero(commit, "numFiles") or (written is not None and written == copied)
    return CommitKind.DELETE if wrote_none else CommitKind.REPLACE_WHERE


def _of_merge(commit: Commit) -> CommitKind:
    if "numTargetRowsDeleted" not in commit.metrics:
        return CommitKind.UNKNOWN
    deletes, updates, inserts = (
        not _are_zero(commit, f"numTargetRows{done}") for done in ("Deleted", "Updated", "Inserted")
    )
    if deletes:
        return (
            CommitKind.UPDATE_AND_DELETE
            if updates
            else CommitKind.OVERWRITE
            if inserts
            else CommitKind.DELETE
        )
    if updates or not _are_zero(commit, "numTargetFilesRemoved"):  # a stream skips such a commit's inserts
        return CommitKind.UPDATE
    return CommitKind.APPEND if inserts else CommitKind.NONE


def _are_zero(commit: Commit, *metrics: str) -> bool:
    return all(commit.metrics.get(metric) == "0" for metric in metrics)


def not_undone(commits: Sequence[Commit]) -> list[Commit]:
    """Return those of `commits`, oldest first, that no later RESTORE took back."""
    standing, newest = [], math.inf
    for commit in reversed(commits):
        if commit.version <= newest:
            standing.append(commit)
            if (version := restored_version(commit)) is not None:
                newest = version
    return standing[::-1]
