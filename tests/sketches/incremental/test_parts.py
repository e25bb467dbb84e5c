"""The judgements that need no table."""

import pytest

import rds_spark as rds
from rds_spark.engine.delta import Commit, DeltaTable, raising_conflicts
from rds_spark.sketches.incremental.commit_kinds import CommitKind, commit_kind
from rds_spark.sketches.incremental.definition import Definition


def merge(deleted, updated, inserted, files):
    rows = {"RowsDeleted": deleted, "RowsUpdated": updated, "RowsInserted": inserted, "FilesRemoved": files}
    return Commit(1, "MERGE", {}, {f"numTarget{name}": str(count) for name, count in rows.items()})


def replace_where(**metrics):
    return Commit(1, "WRITE", {"mode": "Overwrite", "predicate": "day = 1"}, metrics)


@pytest.mark.parametrize(
    ("commit", "effect"),
    [
        (Commit(1, "STREAMING UPDATE", {"outputMode": "Append"}, {}), CommitKind.APPEND),
        (Commit(1, "STREAMING UPDATE", {"outputMode": "Complete"}, {}), CommitKind.OVERWRITE),
        (Commit(1, "DELETE", {}, {"num_deleted_rows": "0"}), CommitKind.DELETE),
        (Commit(1, "DELETE", {}, {"numRemovedFiles": "0", "numDeletedRows": "3"}), CommitKind.DELETE),
        (Commit(1, "DELETE", {}, {"numRemovedFiles": "0", "numDeletedRows": "0"}), CommitKind.NONE),
        (Commit(1, "RESTORE", {}, {}, is_blind_append=True), CommitKind.RESTORE),
        (Commit(1, "", {}, {}), CommitKind.UNKNOWN),
        (Commit(1, "MERGE", {}, {}), CommitKind.UNKNOWN),
        (Commit(1, "Empty Commit", {}, {}, is_blind_append=True), CommitKind.NONE),
        (Commit(1, "Deletion Vector Tombstones", {}, {}), CommitKind.NONE),
        (replace_where(numRemovedFiles="0", numDeletedRows="0"), CommitKind.APPEND),
        (replace_where(numRemovedFiles="1", numFiles="0"), CommitKind.DELETE),
        (replace_where(numOutputRows="4", numCopiedRows="4"), CommitKind.DELETE),
        (replace_where(numOutputRows="5", numCopiedRows="4"), CommitKind.REPLACE_WHERE),
        (replace_where(), CommitKind.REPLACE_WHERE),
        (merge(0, 0, 5, 0), CommitKind.APPEND),
        (merge(0, 0, 5, 1), CommitKind.UPDATE),
        (merge(2, 0, 0, 1), CommitKind.DELETE),
        (merge(2, 0, 5, 1), CommitKind.OVERWRITE),
        (merge(2, 1, 0, 1), CommitKind.UPDATE_AND_DELETE),
    ],
)
def test_effects(commit, effect):
    assert commit_kind(commit) is effect


def test_expressions_must_depend_on_their_row_alone(spark):
    rows = spark.sql("SELECT 1 AS n, 'a' AS `current_user`, TIMESTAMP'2026-01-01' AS t")
    for text in [
        *("rand() < 0.5", "uuid() > 'a'", "t > current_date() - 7", "t < NOW ( )", "t > date'today'"),
        *("n IN (SELECT 1)", "row_number() OVER (ORDER BY n) = 1", "input_file_name() = ''"),
        *("_metadata.file_size > 0", "unix_timestamp() > n"),
    ]:
        with pytest.raises(rds.ParameterError, match="depends on more than its row"):
            Definition.of(None, text, {"n": rds.count()}).require_repeatable(rows)
    by = ["to_date(t) AS day", "lower(current_user)", "'now()'", "unix_timestamp(t)", "explode(array(n))"]
    Definition.of(by, "current_user = 'today'", {"n": rds.count()}).require_repeatable(rows)


def test_a_writer_gives_up_after_eight_conflicts_and_retries_nothing_else(spark):
    table, calls = DeltaTable(spark, "table:busy", "target"), []

    def attempt(message):
        calls.append(message)
        with raising_conflicts():
            raise OSError(message)

    with pytest.raises(rds.StorageError, match="first 8 times"):
        table.until_committed(lambda: attempt("[DELTA_CONCURRENT_APPEND]"))
    with pytest.raises(OSError, match="disk full"):
        table.until_committed(lambda: attempt("disk full"))
    assert len(calls) == 9
