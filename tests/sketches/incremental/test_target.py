"""Kills, races and other writers, and what the table stores of itself."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark.engine.delta import DeltaTable
from rds_spark.pipelines.cli import main

thorough = pytest.mark.usefixtures("thorough")
GOLDEN = Path(__file__).parents[2] / "golden" / "sketch_table.json"
KEY = "rds_spark.sketch_table"


def test_a_run_that_is_overtaken_starts_again(built, before_write):
    def overtake():
        built.sql(
            "ALTER TABLE {target} SET TBLPROPERTIES (owner_team = 'ads')"
        )  # so the two read other versions
        built.append(1, 5)
        built.run()

    built.append(1, 4)
    before_write(overtake)
    assert built.run() == rds.SketchUpdate("unchanged", 2, False)
    built.check(built.appended)


def test_two_first_runs_at_once_after_a_killed_one(empty, first_run):
    shutil.copytree(first_run.source, empty.source)
    shutil.copytree(first_run.target, empty.target, ignore=shutil.ignore_patterns("0*", ".0*"))
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(empty.run) for _ in range(2)]
    assert sorted(run.result().action for run in runs) == ["built", "unchanged"]
    empty.check(first_run.appended)


def test_other_definitions_and_other_writers_are_refused(built, tmp_path):
    built.refuses(rds.ParameterError, r"users.k = 8, not 16", users=rds.minhash("user", 16))
    built.refuses(rds.ParameterError, "where = None, not 'day > 1'", where="day > 1")
    built.refuses(rds.ParameterError, r"by = \['day'\], not \['url'\]", by="url")
    built.sql("INSERT INTO {target} (day, views) VALUES (1, 5)")
    built.refuses(rds.StorageError, r"Something else wrote .*\(WRITE at version 1\)", on_delete="rebuild")
    built.target = built.source
    built.refuses(rds.StorageError, "is the source", overwrite=True)
    built.target = str(tmp_path / "papers")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "thesis.txt").write_text("only copy")
    built.refuses(rds.StorageError, "something other than a Delta table", overwrite=True)


def test_the_stored_format_is_pinned(first_run):
    golden, actions = (
        json.loads(GOLDEN.read_text()),
        {k: v for it in first_run.log()[0] for k, v in it.items()},
    )
    assert (
        json.loads(json.loads(actions["metaData"]["schemaString"])["fields"][-1]["metadata"][KEY])
        == golden["definition"]
    )
    note = json.loads(actions["commitInfo"]["userMetadata"])
    assert note == {**golden["note"], "run": note["run"], "source": note["source"]}
    own = {key: note["source"][key] for key in ("id", "name", "commit")}
    assert note["source"] == {**golden["note"]["source"], **own}


def test_the_job_on_catalog_tables(empty, capsys):
    def job(*flags):
        command = "sketch --input table:inc_events --output table:inc_daily --kind count --incremental --json"
        main([*command.split(), "--by", "day + 1", "--where", "url <> '/0'", *flags])
        summary = json.loads(capsys.readouterr().out)
        return summary["action"], summary["source_version"], summary["output_rows"]

    empty.source, empty.target = "table:inc_events", "table:inc_daily"
    empty.append(1, 2)
    assert job() == ("built", 0, 2)
    empty.append(2, 3)
    assert job("--on-delete", "keep") == ("updated", 1, 3)
    assert sorted(empty.sql("SELECT * FROM {target}")) == [(2, 8), (3, 16), (4, 8)]
    with pytest.raises(SystemExit, match="2"):
        job("--append")


@thorough
def test_kills_before_and_after_the_commit(built, monkeypatch, tmp_path):
    write = DeltaTable.write

    def killed(*arguments, **options):
        write(*arguments, **options)
        raise KeyboardInterrupt

    built.append(1, 4)
    with monkeypatch.context() as patch:
        patch.setattr(DeltaTable, "write", killed)
        with pytest.raises(KeyboardInterrupt):
            built.run()
    earlier = built.copy(tmp_path / "earlier")
    for file in Path(earlier.target, "_delta_log").glob(f"*{1:020}*"):  # its data files stay
        file.unlink()
    assert (built.run().action, earlier.run().action) == ("unchanged", "updated")
    built.check(built.appended)
    earlier.check(built.appended)


@thorough
def test_a_catalog_table_is_adopted_after_a_kill_but_foreign_files_are_not(built, first_run):
    warehouse = Path(built.spark.catalog.getDatabase("default").locationUri.removeprefix("file:"))
    shutil.copytree(built.target, warehouse / "inc_orphan")
    shutil.copytree(built.source, warehouse / "inc_foreign")
    built.target = "table:inc_foreign"
    built.refuses(rds.StorageError, "would replace the files")
    built.target = "table:default.inc_orphan"
    built.append(1)
    assert built.run().action == "updated"
    built.check(built.appended)


@thorough
def test_two_runs_at_once_and_optimize_beside_a_third(built, before_write):
    built.append(1, 4)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(built.run) for _ in range(2)]
    assert sorted(run.result().action for run in runs) == ["unchanged", "updated"]
    built.append(2, 4)
    before_write(lambda: built.sql("OPTIMIZE {target}"))
    assert built.run().action == "updated"
    built.check(built.appended)


@thorough
def test_a_write_during_a_run_is_noticed_and_restore_mends_it(built, before_write):
    built.append(1, 4)
    before_write(lambda: built.sql("DELETE FROM {target} WHERE day = 2"))
    with pytest.raises(rds.StorageError, match="DELETE at version 1"):
        built.run()
    built.refuses(rds.StorageError, "DELETE at version 1")
    built.sql("RESTORE {target} TO VERSION AS OF 0")
    assert built.run().action == "updated"
    built.check(built.appended)


@thorough
def test_expired_or_cloned_target_keeps_its_definition_and_its_deleted_rows(built, tmp_path):
    built.sql("DELETE FROM {source} WHERE day = 1")
    built.run(on_delete="keep")
    built.expire(built.target)
    built.refuses(rds.ParameterError, "was built with where", where="day > 1")
    built.append(2)
    assert "no longer says" in built.run(on_delete="keep").reason
    built.append(3)
    assert built.run().action == "updated"
    built.check(built.appended)
    built.sql(f"CREATE TABLE delta.`{tmp_path / 'clone'}` SHALLOW CLONE {{target}}")
    built.target = str(tmp_path / "clone")
    built.append(4)
    built.run(on_delete="keep")
    built.check(built.appended)


@thorough
def test_a_table_made_beforehand_keeps_its_partitions_and_overwrite_starts_again(built, tmp_path):
    built.target = str(tmp_path / "mine")
    built.sql("CREATE TABLE {target} (day int, other int) USING delta PARTITIONED BY (day)")
    assert built.run(where="day > 1").action == "built"
    assert built.run(overwrite=True).action == "built"
    built.append(1, None)
    built.run()
    built.check(built.appended)
    removed = [it["remove"]["partitionValues"].get("day") for it in built.log()[-1] if "remove" in it]
    assert set(removed) == {"1", None}


@thorough
def test_groups_of_every_type_and_of_none(built, tmp_path):
    by = [
        "timestamp_micros(1793511000000001 + day * 3600000000) AS `at`",  # around the end of summer time
        "to_timestamp_ntz(make_date(day, 1, 1)) AS local",
        "make_date(2026, 1, day)",
        "concat('it\\'s $', '{x} \\\\ é', url) AS `a.b`",
        "cast(day / 1e8 AS decimal(20, 10)) AS tiny",
        "tinyint(day) AS small",
        "day > 1 AS late",
        "if(day = 1, double('nan'), -0.0D) AS real",
        "array(day) AS days",
    ]
    specs = {
        "n": rds.count("url"),
        "money": rds.sum("cast(user AS decimal(12, 2))"),
        "w": rds.count_min(["url", "day"], 0.1, weight="user % 5"),
    }

    def run(name, groups, **options):
        rds.update_sketches(built.spark, built.source, tmp_path / name, groups, **specs, **options)
        return sorted(map(str, built.spark.read.load(str(tmp_path / name), "delta").collect()))

    zone = built.spark.conf.get("spark.sql.session.timeZone")
    built.spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        cases = {"typed": by, "whole": None, "many": ["user", "string(user) AS text"]}
        for name, groups in cases.items():
            run(name, groups)
        built.append(1, 2, None, *range(4, 24))
        for name, groups in cases.items():
            assert run(name, groups) == run(f"{name} anew", groups)
    finally:
        built.spark.conf.set("spark.sql.session.timeZone", zone)
    with pytest.raises(rds.ParameterError, match="timeZone = 'America/New_York'"):
        run("typed", by)


def test_a_definition_is_text_and_a_filter_has_a_capacity(spark):
    for specs, match in [
        ({"n": rds.count(F.col("a"))}, "as text"),
        ({"n": rds.bloom("a")}, "capacity"),
        ({}, "Say what"),
    ]:
        with pytest.raises(rds.ParameterError, match=match):
            rds.update_sketches(spark, "a", "b", **specs)


@thorough
def test_dropping_a_feature_of_either_table_is_upkeep(built):
    for table in ("{target}", "{source}"):
        built.sql(f"ALTER TABLE {table} SET TBLPROPERTIES (delta.columnMapping.mode = 'name')")
        try:
            built.sql(f"ALTER TABLE {table} DROP FEATURE columnMapping")
        except Exception as error:  # older Delta removes the feature's traces, and then asks to wait
            if "DELTA_FEATURE_DROP_WAIT_FOR_RETENTION_PERIOD" not in str(error):
                raise
        built.append(1)
        assert not built.run().holds_deleted_rows
        built.check(built.appended)


def test_an_overfull_bloom_filter_is_a_limit(empty, first_run):
    with pytest.raises(rds.LimitError, match="capacity"):
        rds.update_sketches(empty.spark, first_run.source, empty.target, seen=rds.bloom("user", 1, 1e-9))
