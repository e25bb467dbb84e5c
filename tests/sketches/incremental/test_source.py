"""Histories of the source, each against the bytes of a rebuild."""

import shutil
from itertools import takewhile
from pathlib import Path

import pytest

import rds_spark as rds
from rds_spark import engine
from rds_spark.sketches.incremental.source import SourceTable

thorough = pytest.mark.usefixtures("thorough")


def vacuum(pipeline):
    """VACUUM itself takes many seconds to list a table."""
    live = {Path(it).name for it in pipeline.spark.read.format("delta").load(pipeline.source).inputFiles()}
    dead = [it for it in Path(pipeline.source).glob("*.parquet") if it.name not in live]
    assert dead
    for file in dead:
        file.unlink()


def stages(spark):
    """Yield Spark's own record of each stage, newest first."""
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    no_quantiles = spark.sparkContext._gateway.new_array(spark._jvm.double, 0)
    found = context.statusStore().stageList(None, False, False, no_quantiles, None).iterator()
    while found.hasNext():
        yield found.next()


def test_rerun_late_rows_optimize_and_update(built):
    assert built.run() == rds.SketchUpdate("unchanged", 0, False)
    assert len(built.log()) == 1
    built.append(4, 1, None)
    built.sql("OPTIMIZE {source}")
    assert built.run() == rds.SketchUpdate("updated", 2, False)
    built.check(built.appended)
    built.sql("UPDATE {source} SET day = 2 WHERE day = 4")
    assert built.run() == rds.SketchUpdate("rebuilt", 3, False, "the source had UPDATE at version 3")
    built.check()


def test_deleted_rows_wait_for_a_choice_and_once_kept_are_never_lost(built):
    built.append(1, 4)
    built.sql("DELETE FROM {source} WHERE day = 1 OR (day = 2 AND url = '/0')")
    built.refuses(rds.DataError, r"Rows were removed .* \(DELETE at version 2\)")
    assert built.run(on_delete="keep") == rds.SketchUpdate("updated", 2, True)
    built.check(built.appended)

    built.sql("UPDATE {source} SET day = 5 WHERE day = 3")
    assert built.run().action == "updated"
    built.check([(5 if day == 3 else day, *rest) for day, *rest in built.appended])

    assert built.run(on_delete="rebuild") == rds.SketchUpdate(
        "rebuilt", 3, False, "the sketches held deleted rows"
    )
    built.check()


def test_expired_log_rebuilds_only_if_nothing_is_missing(built):
    built.append(4)
    built.expire(built.source)
    assert built.run().reason == "the source's log after version 0 has expired"
    built.check(built.appended)
    built.sql("DELETE FROM {source} WHERE day = 1")
    built.expire(built.source)
    built.refuses(rds.DataError, r"Rows of the group \(1\) are missing")


def test_one_percent_of_new_rows_reads_that_much_and_rewrites_nothing(spark, tmp_path):
    source, target = tmp_path / "events", tmp_path / "daily"

    def append(first, days):
        rows = spark.range(first * 10_000, (first + days) * 10_000, numPartitions=1)
        rows.selectExpr("id div 10000 AS day", "xxhash64(id) AS user").write.save(
            str(source), "delta", "append"
        )

    def run():
        return rds.update_sketches(spark, source, target, by="day", users=rds.minhash("user", 8))

    append(0, 100)
    run()
    (old,) = source.glob("*.parquet")
    append(100, 1)
    newest = next(stages(spark)).stageId()
    old.rename(tmp_path / "hidden")
    with engine.recording() as passes:
        assert run().action == "updated"
    assert (passes[0].source, passes[0].reason) == (
        "direct",
        "plain columns of 1 Parquet file of Delta version 1",
    )
    read = sum(it.inputRecords() for it in takewhile(lambda it: it.stageId() > newest, stages(spark)))
    assert read < 1000  # Spark itself reads only sketches, and lines of the logs
    assert '"remove"' not in (target / "_delta_log" / f"{1:020}.json").read_text()
    (tmp_path / "hidden").rename(old)
    whole = rds.aggregate(spark.read.load(str(source), "delta"), "day", users=rds.minhash("user", 8))
    assert sorted(spark.read.load(str(target), "delta").collect()) == sorted(whole.collect())


@thorough
def test_overwrite(built):
    built.append(2, 7, mode="overwrite")
    built.refuses(rds.DataError, "Rows were removed")
    built.refuses(rds.DataError, r"the group \(2\) .* would lose its deleted rows", on_delete="keep")
    assert built.run(on_delete="rebuild").action == "rebuilt"
    built.check()


@thorough
def test_backfill_beside_kept_rows(built):
    built.append(4, mode="overwrite", replaceWhere="day = 4")
    assert built.run() == rds.SketchUpdate("updated", 1, False)
    built.sql("DELETE FROM {source} WHERE day = 1 OR (day = 2 AND url = '/0')")
    built.appended = [row for row in built.appended if row[0] != 3]
    built.append(3, mode="overwrite", replaceWhere="day = 3")
    built.append(2, 3)
    assert built.run(on_delete="keep").action == "updated"
    built.check(built.appended)
    built.sql("UPDATE {source} SET user = -user WHERE day = 2")
    built.refuses(rds.DataError, r"the group \(2\) .* would lose its deleted rows", on_delete="keep")


@thorough
def test_deletion_vectors_and_restore_count_nothing_twice(built):
    built.sql("ALTER TABLE {source} SET TBLPROPERTIES (delta.enableDeletionVectors = true)")
    built.append(1, 4)
    built.sql("DELETE FROM {source} WHERE url = '/1'")
    built.refuses(rds.DataError, "Rows were removed")
    built.run(on_delete="keep")
    built.check(built.appended)
    built.sql("RESTORE {source} TO VERSION AS OF 2")
    assert built.run(on_delete="keep") == rds.SketchUpdate(
        "rebuilt", 4, False, "the source had RESTORE at version 4"
    )
    built.check(built.appended)


@thorough
def test_merge(built):
    merge = "MERGE INTO {source} t USING arrivals s ON t.user = s.user %s WHEN NOT MATCHED THEN INSERT *"
    built.frame(4).createOrReplaceTempView("arrivals")
    built.sql(merge % "")
    assert built.run() == rds.SketchUpdate("updated", 1, False)
    built.sql("DELETE FROM {source} WHERE day = 1")
    built.spark.table("arrivals").union(built.frame(5)).createOrReplaceTempView("more")
    built.sql((merge % "WHEN MATCHED AND s.day < 0 THEN DELETE").replace("arrivals", "more"))
    built.run(on_delete="keep")
    built.check(built.appended)


@thorough
@pytest.mark.parametrize("ignores", ["false", "true"])
def test_new_files_are_compacted_and_vacuumed_before_the_run(built, ignores):
    built.append(4)
    built.sql("OPTIMIZE {source}")
    vacuum(built)
    built.spark.conf.set("spark.sql.files.ignoreMissingFiles", ignores)
    try:
        assert "vacuumed" in built.run().reason
    finally:
        built.spark.conf.unset("spark.sql.files.ignoreMissingFiles")
    built.check(built.appended)


@thorough
def test_source_dropped_and_made_again(empty):
    empty.append(1, 2)
    empty.run()
    shutil.rmtree(empty.source)
    empty.append(3)  # the same version as before
    empty.refuses(rds.DataError, "are missing .* dropped and made again")
    assert empty.run(on_delete="keep").holds_deleted_rows
    empty.check(empty.appended)
    empty.run(on_delete="rebuild")
    empty.check()


@thorough
def test_source_put_back_from_a_backup(built, tmp_path):
    backup = built.copy(tmp_path / "backup")
    built.append(4)
    built.run()
    backup.append(5, 6)
    backup.append(7)
    built.source = backup.source
    built.refuses(rds.DataError, r"group \(4\) .* version 1 is not the one that was read")


@thorough
def test_a_field_that_an_append_adds_changes_the_old_rows_too(empty):
    def run(fields):
        rows = empty.spark.sql(f"SELECT named_struct({fields}) AS s")
        rows.write.save(empty.source, "delta", "append", mergeSchema=True)
        return rds.update_sketches(
            empty.spark, empty.source, empty.target, "string(s) AS text", n=rds.count()
        )

    run("'a', 1")
    assert run("'a', 1, 'b', int(NULL)").reason == "the type of a column changed"
    assert empty.sql("SELECT * FROM {target}") == [("{1, null}", 2)]


@thorough
def test_schema_changes(built):
    built.sql("ALTER TABLE {source} ADD COLUMN (other long)")
    built.sql("ALTER TABLE {source} ALTER COLUMN url COMMENT 'the page'")
    built.sql("INSERT INTO {source} VALUES (1, 77, '/0', 5)")
    assert built.run() == rds.SketchUpdate("updated", 3, False)
    built.check()
    built.sql("ALTER TABLE {target} ALTER COLUMN views FIRST")
    built.sql("INSERT INTO {source} VALUES (1, 78, '/0', 5)")
    assert built.run().action == "updated"
    built.sql("ALTER TABLE {target} ALTER COLUMN views AFTER top")
    built.check()
    built.sql("ALTER TABLE {source} SET TBLPROPERTIES (delta.columnMapping.mode = 'name')")
    built.sql("ALTER TABLE {source} RENAME COLUMN day TO former")
    built.refuses(rds.ParameterError, "There is no column 'day'")
    built.sql("ALTER TABLE {source} RENAME COLUMN other TO day")
    assert built.run().action == "rebuilt"
    built.check()
    assert built.sql("DESCRIBE {target}")[0].data_type == "bigint"


@thorough
def test_source_moves_on_between_its_history_and_its_rows(built, monkeypatch):
    built.append(4)
    appended, waiting = SourceTable.appended, ["INSERT INTO {source} VALUES (9, 9, '/0')"]

    def late(*arguments, **options):
        while waiting:
            built.sql(waiting.pop())
        return appended(*arguments, **options)

    monkeypatch.setattr(SourceTable, "appended", late)
    assert built.run().source_version == 2
    built.check()


@thorough
@pytest.mark.parametrize(
    ("removal", "refusal"),
    [
        ("DELETE FROM {source} WHERE day = 1", "Rows were removed"),
        ("RESTORE {source} VERSION AS OF 0", "are missing from"),
    ],
)
def test_a_removal_that_lands_during_a_run_is_left_for_the_next(built, monkeypatch, removal, refusal):
    built.append(4)
    appended = SourceTable.appended

    def late(*arguments, **options):
        built.sql(removal)
        return appended(*arguments, **options)

    monkeypatch.setattr(SourceTable, "appended", late)
    assert built.run().source_version == 1
    built.check(built.appended)
    built.refuses(rds.DataError, refusal)
