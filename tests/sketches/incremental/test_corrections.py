"""Corrections replace what they correct, deletes stay kept, and what cannot be told apart is refused."""

import pytest

import rds_spark as rds
from rds_spark.engine.delta import DeltaTable
from rds_spark.sketches.incremental import group_diff
from rds_spark.sketches.incremental.commit_kinds import CommitKind
from rds_spark.sketches.incremental.definition import Definition

thorough = pytest.mark.usefixtures("thorough")


class Visits:
    """Counts by day and country. A group of n rows has the users 0 to n - 1."""

    def __init__(self, pipeline):
        self.pipeline, self.source = pipeline, DeltaTable(pipeline.spark, pipeline.source, "source")

    def write(self, groups, mode="overwrite", partitions=(), **options):
        values = ", ".join(f"({day}, '{country}', {rows})" for (day, country), rows in groups.items())
        rows = self.pipeline.spark.sql(
            f"SELECT day, country, explode(sequence(0, n - 1)) user FROM VALUES {values} t(day, country, n)"
        )
        rows.coalesce(1).write.save(self.pipeline.source, "delta", mode, list(partitions) or None, **options)

    def run(self, on_delete="keep"):
        spark, source, target = self.pipeline.spark, self.pipeline.source, self.pipeline.target
        return rds.update_sketches(
            spark, source, target, ["day", "country"], on_delete=on_delete, n=rds.count()
        )

    def counts(self):
        return {(day, country): n for day, country, n in self.pipeline.sql("SELECT * FROM {target}")}


@pytest.fixture
def visits(empty):
    return Visits(empty)


def test_a_corrected_day_counts_once_beside_an_expired_one(visits):
    visits.write({(1, "UK"): 7, (2, "UK"): 100, (2, "FR"): 105})
    visits.run()
    visits.pipeline.sql("DELETE FROM {source} WHERE day = 1")
    visits.write({(2, "GB"): 100, (2, "FR"): 90}, replaceWhere="day = 2")
    assert visits.run().holds_deleted_rows
    assert visits.counts() == {(1, "UK"): 7, (2, "GB"): 100, (2, "FR"): 90}

    visits.write({(1, "GB"): 7}, replaceWhere="day = 1")
    with pytest.raises(rds.DataError, match=r"where rows had been deleted, the group \(1, UK\)"):
        visits.run()


@thorough
def test_a_refill_of_an_expired_day_is_undone_by_restore(visits):
    visits.write({(1, "UK"): 7, (2, "UK"): 9})
    visits.run()
    visits.pipeline.sql("DELETE FROM {source} WHERE day = 1")
    visits.write({(1, "UK"): 7}, replaceWhere="day = 1")
    with pytest.raises(rds.DataError, match="where rows had been deleted"):
        visits.run()
    visits.pipeline.sql("RESTORE {source} VERSION AS OF 1")
    visits.run()
    assert visits.counts() == {(1, "UK"): 7, (2, "UK"): 9}


@thorough
def test_replace_where_that_only_removes_rows(visits):
    days = {(1, "FR"): 1, (2, "FR"): 2, (3, "FR"): 3}
    visits.write({**days, (4, "FR"): 105, (4, "XX"): 5})
    visits.run()
    visits.write({(4, "FR"): 90}, replaceWhere="day = 4")
    assert not visits.run().holds_deleted_rows
    assert visits.counts() == {**days, (4, "FR"): 90}

    visits.write({(2, "FR"): 2}, replaceWhere="day <= 2")  # day 1 expires
    assert visits.run().holds_deleted_rows
    visits.source.write(visits.source.read().limit(0), "overwrite", replaceWhere="user = 2")
    visits.write({(5, "FR"): 5}, replaceWhere="day = 5")
    visits.run()
    assert visits.counts() == {**days, (4, "FR"): 90, (5, "FR"): 5}


@thorough
def test_a_dynamic_overwrite_is_a_correction_and_a_whole_one_is_not(visits):
    visits.write({(1, "UK"): 7, (2, "UK"): 100}, partitions=["day"])
    visits.run()
    visits.write({(2, "GB"): 100}, partitionOverwriteMode="dynamic")
    unmarked = next(visits.source.history())._replace(parameters={"mode": "Overwrite"})  # as by older Delta
    assert group_diff._refined_kind(visits.source, unmarked) is CommitKind.REPLACE_WHERE
    visits.write({(2, "GB"): 100, (3, "GB"): 3})
    assert visits.run().holds_deleted_rows
    assert visits.counts() == {(1, "UK"): 7, (2, "GB"): 100, (3, "GB"): 3}


@thorough
def test_a_merge_that_moves_and_deletes_rows_is_refused(visits):
    visits.write({(1, "UK"): 7})
    visits.run()
    visits.pipeline.sql(
        "MERGE INTO {source} USING (SELECT id FROM range(7)) ON user = id "
        "WHEN MATCHED AND id = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET country = 'GB'"
    )
    with pytest.raises(rds.DataError, match=r"the group \(1, UK\)"):
        visits.run()


@thorough
def test_a_correction_whose_earlier_version_cannot_be_read_is_refused(visits, monkeypatch):
    monkeypatch.setattr(group_diff, "_MOST_DIFFS", 0)
    visits.write({(1, "UK"): 7, (2, "UK"): 100})
    visits.run()
    visits.write({(2, "GB"): 100}, replaceWhere="day = 2")
    with pytest.raises(rds.DataError, match=r"the group \(2, UK\)"):
        visits.run()


@thorough
def test_a_count_that_grew_while_the_log_expired_may_hide_a_delete(visits):
    visits.write({(1, "UK"): 100})
    visits.run()
    visits.pipeline.sql("DELETE FROM {source} WHERE user < 5")
    visits.write({(1, "UK"): 9}, "append")
    visits.pipeline.expire(visits.pipeline.source)
    with pytest.raises(rds.DataError, match=r"\(1, UK\) may be missing"):
        visits.run(None)
    with pytest.raises(rds.DataError, match="would lose its deleted rows"):
        visits.run("keep")
    visits.run("rebuild")
    assert visits.counts() == {(1, "UK"): 104}


def test_only_totals_that_are_unchanged_rule_out_a_delete(spark):
    definition = Definition.of("day", None, {"n": rds.count(), "total": rds.sum("x")})
    stored, fresh = (
        spark.sql(f"SELECT * FROM VALUES {rows} t(day, n, total)")
        for rows in (
            "(1, 5, 9), (2, 5, 9), (3, 5, 9), (4, 5, 9), (5, 5, 9)",
            "(1, 5, 9), (2, 9, 9), (3, 5, 8), (4, 4, 9), (6, 5, 9)",
        )
    )
    found = {
        group[0]: tuple(rest)
        for group, *rest in group_diff.uncontained_groups(definition, stored, fresh).collect()
    }
    assert found == {2: (False, False), 3: (False, False), 4: (True, False), 5: (True, True)}
