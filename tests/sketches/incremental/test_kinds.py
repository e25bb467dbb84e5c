"""Theta, HLL, quantiles, min and max in a table that is kept up to date."""

import pytest

import rds_spark as rds

SPECS = {
    "users": rds.theta("user", 4),
    "wide": rds.theta("user", 13),
    "count": rds.hll("user", 5),
    "spread": rds.quantiles("user"),
    "first": rds.min("cast(url AS binary)"),
    "last": rds.max("user"),
}


def check(pipeline, rows):
    stored = pipeline.sql("SELECT * FROM {target}")
    assert sorted(row.day for row in stored) == sorted({day for day, _, _ in rows})
    for row in stored:
        users, urls = zip(*((user, url) for day, user, url in rows if day == row.day), strict=True)
        sketches = rds.Theta(4), rds.Theta(13), rds.HyperLogLog(5), rds.Quantiles()
        for sketch in sketches:
            sketch.update(list(users))
        assert row[1:] == (*(it.to_bytes() for it in sketches), min(urls).encode(), max(users))


def update(pipeline, **options):
    return rds.update_sketches(pipeline.spark, pipeline.source, pipeline.target, by="day", **SPECS, **options)


def test_updates_equal_a_rebuild(empty):
    for days in ((1, 2), (2, 3)):
        empty.append(*days)
        update(empty)
    check(empty, empty.appended)


@pytest.mark.usefixtures("thorough")
def test_deleted_rows_are_kept_or_rebuilt_away(empty):
    empty.append(1, 2, 2)
    update(empty)
    empty.sql("DELETE FROM {source} WHERE user > 20")
    empty.append(2)
    update(empty, on_delete="keep")
    check(empty, empty.appended)
    empty.sql("DELETE FROM {source} WHERE user > 3")
    update(empty, on_delete="rebuild")
    check(empty, empty.sql("SELECT * FROM {source}"))


@pytest.mark.usefixtures("thorough")
def test_a_stream_equals_a_rebuild(empty, tmp_path):
    for days in ((1, 2), (2, 3)):
        empty.append(*days)
    rows = empty.spark.readStream.format("delta").option("maxFilesPerTrigger", 1).load(empty.source)
    writer = rds.stream_sketches(rows, empty.target, by="day", checkpoint=tmp_path / "checkpoint", **SPECS)
    writer.trigger(availableNow=True).start().awaitTermination()
    check(empty, empty.appended)
