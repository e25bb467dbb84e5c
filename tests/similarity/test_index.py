import json
from pathlib import Path

import pytest
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

import rds_spark as rds
from rds_spark.pipelines.cli import main
from rds_spark.similarity.index_table import IndexTable

PROJECT = Path(__file__).parents[2]


def batch(spark, **texts):
    return spark.createDataFrame(list(texts.items()), "id string, text string")


def ids(df):
    return "".join(sorted(row.id for row in df.collect()))


def words(first, count=10):
    return " ".join(f"w{n}" for n in range(first, first + count))


def test_earlier_survivors_win_and_retries_change_nothing(spark, tmp_path):
    path = tmp_path / "an {odd} `name"
    first = rds.DuplicateIndex(spark, path, "id", "text", threshold=0.8, ngram=1, recall=0.9999)
    assert ids(first.add(batch(spark, m=words(0), n=words(0), o=None), keep=F.desc("id"))) == "no"

    index = rds.DuplicateIndex(spark, path)
    assert index.settings["ngram"] == 1
    # b is no duplicate of n, but of a, which is one.
    second = batch(spark, a=words(1), b=words(2), c=words(50), d=words(51), e="")
    assert ids(index.add(second)) == ids(index.add(second)) == "ce"
    assert ids(IndexTable(spark, path).read()) == "ceno"
    assert sorted(map(tuple, index.match(second).collect())) == [("a", "n", 9 / 11), ("d", "c", 9 / 11)]

    with pytest.raises(rds.DataError, match="the id 'c' with other content"):
        index.add(batch(spark, c="something else"))
    with pytest.raises(rds.IncompatibleError, match="ids of type string, not bigint"):
        index.match(spark.createDataFrame([(1, "a")], "id long, text string"))
    with pytest.raises(rds.IncompatibleError, match="built with ngram=1, not 2"):
        rds.DuplicateIndex(spark, path, ngram=2)

    assert index.remove(["n", "absent"]) == 1
    assert index.match(batch(spark, z=words(0))).collect() == []


def test_the_reports_of_an_index_follow_their_results(spark, tmp_path):
    index = rds.DuplicateIndex(spark, tmp_path, "id", "text")
    df = batch(spark, a="cat", b="Cat", c="dog")
    added = index.add(df.alias("mine"))
    assert ids(added.select("mine.id")) == "ac"
    for result, rows in ((added, 3), (index.match(df), 5)):
        derived = result.select(result.columns[0]).where(F.col(result.columns[0]) > "a").cache()
        assert (derived.count(), rds.search_report(derived).rows) == (1, rows)
        derived.unpersist()


def test_of_two_writers_that_saw_the_same_batches_only_the_first_commits(spark):
    store = IndexTable(spark, "table:two_writers")
    store.create(batch(spark).schema["id"].dataType, {})
    early = store.head()
    for number in range(2):
        spark.sql(f"ALTER TABLE two_writers SET TBLPROPERTIES (upkeep = {number})")
    late = store.head()
    rows = {id: spark.createDataFrame([(id, 0, b"", b"")], store.read().schema) for id in "ab"}
    assert late.version > early.version
    assert (store.append(rows["a"], early), store.append(rows["b"], late)) == (True, False)
    assert ids(store.read()) == "a"


def test_a_writer_that_is_overtaken_takes_the_rivals_settings_and_rows(spark, tmp_path, monkeypatch):
    ours = rds.DuplicateIndex(spark, tmp_path, "id", "text")
    rival = rds.DuplicateIndex(spark, tmp_path, "id", "text", ngram=1)
    create, append = IndexTable.create, IndexTable.append

    def create_second(store, id_type, settings):
        create(store, id_type, {**rival.settings, "kind": "text"})
        create(store, id_type, settings)

    def append_second(store, rows, checked):
        monkeypatch.setattr(IndexTable, "append", append)
        rival.add(batch(spark, r="three two one"))
        return append(store, rows, checked)

    monkeypatch.setattr(IndexTable, "create", create_second)
    monkeypatch.setattr(IndexTable, "append", append_second)
    assert ids(ours.add(batch(spark, a="one two three", b="four"))) == "b"
    assert ids(IndexTable(spark, tmp_path).read()) == "br"


def test_other_data_is_never_taken_for_an_index(spark, tmp_path):
    folder = tmp_path / "[mine]"
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(rds.StorageError, match="holds files that are no index"):
        rds.DuplicateIndex(spark, folder, "id", "text").add(batch(spark, a="text"))
    with pytest.raises(rds.ParameterError, match="Choose one without"):
        rds.DuplicateIndex(spark, tmp_path / "${env:HOME}", "id", "text")
    with pytest.raises(rds.ParameterError, match="There is no index at"):
        rds.DuplicateIndex(spark, tmp_path / "absent")


def test_a_first_batch_without_vectors_does_not_fix_their_length(spark, tmp_path):
    df = spark.createDataFrame([("a", None)], StructType().add("id", "string").add("x", VectorUDT()))
    added = rds.DuplicateIndex(spark, tmp_path, "id", "x").add(df.alias("mine"))
    assert (ids(added.select("mine.id")), rds.search_report(added).rows) == ("a", 1)
    assert IndexTable(spark, tmp_path).settings() is None


@pytest.fixture
def dedup(spark, tmp_path, monkeypatch, capsys):
    rows = [(1, words(0, 40)), (2, words(0, 41)), (3, words(0, 40)), (4, "other"), (5, None)]
    spark.createDataFrame(rows, "id int, text string").write.parquet(str(tmp_path / "data" / "articles"))
    monkeypatch.chdir(tmp_path)

    def run(*flags):
        main(["dedup", "--json", *flags])
        return json.loads(capsys.readouterr().out)

    return run


def test_the_job_reports_clusters_and_writes_the_survivors(dedup, spark, tmp_path):
    summary = dedup("--config", str(PROJECT / "conf" / "dedup.yaml"))
    assert [summary[key] for key in ("rows", "clusters", "rows_removed", "output_rows")] == [5, 1, 2, 3]
    assert [(it["rows"], it["first_id"], it["duplicate_id"]) for it in summary["examples"]] == [(3, 2, 1)]
    assert sorted(row.id for row in spark.read.format("delta").load(summary["output"]).collect()) == [2, 4, 5]
    assert dedup("--input=data/articles", "--column=text", "--threshold=1")["rows_removed"] == 1


def test_the_job_checks_a_batch_against_an_index_in_the_catalog(dedup):
    flags = ["--input=data/articles", "--id=id", "--column=text", "--index=table:seen_articles"]
    assert dedup(*flags, "--where=id = 3", "--output=first.parquet")["rows_removed"] == 0
    summary = dedup(*flags, "--where=id != 3", "--output=second.parquet")
    assert (summary["rows_removed"], summary["removed_by_index"]) == (2, 1)
