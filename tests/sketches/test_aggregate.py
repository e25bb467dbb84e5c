import numpy as np
import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark.engine import groups, quoted

SPECS = {"seen": rds.bloom("key", 5000), "counts": rds.count_min("key", 0.01), "keys": rds.minhash("key", 64)}


def local(keys):
    sketches = [rds.BloomFilter(5000), rds.CountMinSketch(0.01), rds.MinHash(64)]
    for sketch in sketches:
        sketch.update(keys)
    return [sketch.to_bytes() for sketch in sketches]


@pytest.mark.parametrize("held_bytes", [groups.HELD_BYTES, 20_000], ids=["in memory", "flushing often"])
def test_one_huge_group_beside_many_tiny_ones(spark, as_on_a_cluster, monkeypatch, held_bytes):
    monkeypatch.setattr(groups, "HELD_BYTES", held_bytes)
    df = spark.range(0, 60_000, 1, 3).selectExpr("if(id % 10 > 0, null, id % 7001) g", "id % 4999 key")
    result = rds.aggregate(
        df, by="g", **SPECS, rows=rds.count(), total=rds.sum("key"), top=rds.frequent_items("key")
    )
    found = {row.g: row for row in result.collect()}
    ids = np.arange(60_000)
    group_of, keys = np.where(ids % 10 > 0, -1, ids % 7001), ids % 4999
    assert len(found) == len(np.unique(group_of)) == result.count()
    for group in [-1, *np.unique(group_of)[1::40]]:
        row, members = found[None if group < 0 else group], keys[group_of == group]
        assert [row.seen, row.counts, row.keys] == local(members)
        assert (row.rows, row.total) == (len(members), members.sum())
        assert rds.from_bytes(row.top).top(1)[0][1].value == np.bincount(members).max()


@pytest.mark.parametrize("held_bytes", [groups.HELD_BYTES, 20_000], ids=["in memory", "flushing often"])
def test_stored_sketches_roll_up_to_those_of_the_raw_rows(spark, tmp_path, monkeypatch, held_bytes):
    monkeypatch.setattr(groups, "HELD_BYTES", held_bytes)
    df = spark.range(20_000).selectExpr("id % 60 day", "if(id % 60 = 3, null, id % 4001) key")
    rds.aggregate(df, by=["day"], **SPECS).write.parquet(str(tmp_path / "daily"))
    daily, unions = spark.read.parquet(str(tmp_path / "daily")), {name: rds.merged(name) for name in SPECS}
    ids = np.arange(20_000)
    ids = ids[ids % 60 != 3]
    assert [sketch.to_bytes() for sketch in rds.sketch(daily, *unions.values())] == local(ids % 4001)
    assert list(daily.where("day = 3").first()[1:]) == local([])
    weekly = rds.aggregate(daily, by=[(F.col("day") % 7).alias("weekday")], **unions).collect()
    assert {row[0]: list(row[1:]) for row in weekly} == {
        n: local(ids[ids % 60 % 7 == n] % 4001) for n in range(7)
    }


def test_groups_and_totals_are_sparks_own_with_their_types(typed_table):
    df = typed_table.union(typed_table).selectExpr("*", "array(int, null) list", "struct(float, date) pair")
    for by in (df.columns, ["float", "boolean"], ["list"]):
        names = list(map(quoted, by))
        totals = {"a": "tinyint", "b": "decimal(38,10)", "c": "float"}
        ours = rds.aggregate(
            df, by, n=rds.count(), m=rds.count("date"), **{k: rds.sum(v) for k, v in totals.items()}
        )
        sums = [F.sum(df[f"`{column}`"]).alias(name) for name, column in totals.items()]
        theirs = df.groupBy(names).agg(F.count("*").alias("n"), F.count("date").alias("m"), *sums)
        assert ours.dtypes == theirs.dtypes
        assert sorted(str(row).replace("-0.0", "0.0") for row in ours.collect()) == sorted(
            str(row).replace("-0.0", "0.0") for row in theirs.collect()
        )


def test_sums_of_fine_decimals_skip_nulls(spark):
    df = spark.range(4).selectExpr("cast(nullif(id, 2) as decimal(38, 30)) x")
    assert rds.sketch(df, rds.sum("x")) == 4


def test_any_column_can_be_counted_beside_a_filter_that_sizes_itself(spark):
    df = spark.range(4).selectExpr("id", "if(id > 0, map(1, 2), null) m")
    assert rds.sketch(df, rds.bloom("id"), rds.count("m"), rds.count())[1:] == (3, 4)


def test_without_groups_there_is_one_row_even_of_no_rows(spark):
    for rows in (0, 9):
        df = spark.range(rows).toDF("key")
        assert [list(row) for row in rds.aggregate(df, **SPECS, n=rds.count()).collect()] == [
            [*local(range(rows)), rows]
        ]


def test_what_cannot_work_is_refused_before_any_job(spark):
    df = spark.range(3).withColumn("m", F.create_map(F.lit(1), "id"))
    with pytest.raises(rds.ParameterError, match="needs a capacity"):
        rds.aggregate(df, by="id", seen=rds.bloom("id"))
    with pytest.raises(rds.ParameterError, match="two columns named 'id'"):
        rds.aggregate(df, by="id", ID=rds.count())
    with pytest.raises(rds.ParameterError, match="select first"):
        rds.aggregate(df, n=rds.count(), keys=rds.minhash(F.explode(F.array("id", "id"))))
    with pytest.raises(rds.ParameterError, match="Cannot group by 'm'"):
        rds.aggregate(df, by="m", n=rds.count())


def test_an_overfull_group_fails_the_job_and_names_a_capacity(spark):
    with pytest.raises(Exception, match="capacity=5300 or more"):
        rds.aggregate(spark.range(0, 5000, 1, 1), by=[F.lit(1)], seen=rds.bloom("id", 10)).collect()
