"""Differential tests: the direct scan yields the bridge's rows and types, or leaves the work to it."""

import contextlib
import datetime
import decimal
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StructField, StructType

import rds_spark as rds
from rds_spark import engine
from rds_spark.engine.jvm import listings
from rds_spark.engine.jvm import plans as plan
from rds_spark.engine.scan import driver as scan
from rds_spark.engine.scan import splits


def collecting():
    """Return a summary that keeps its batches. Defined here so that it is pickled by value."""

    class Collected:
        def __init__(self, partition):
            self.batches, self.partitions = [], [partition]

        def update(self, batch):
            assert batch.num_rows
            batch.validate()
            self.batches.append(batch)

        def merge(self, other):
            self.batches += other.batches
            self.partitions += other.partitions
            return self

    return Collected


@contextlib.contextmanager
def settings(spark, changes):
    try:
        for key, value in changes.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key in changes:
            spark.conf.unset(key)


def fold(df, columns=None):
    """Return the source that ran, the batches' types, and the rows as sorted text, where NaN equals NaN."""
    inputs = {f"c{at}": column for at, column in enumerate(columns or df.columns)}
    with engine.recording() as passes:
        batches = engine.Rows(df, inputs).fold(collecting(), size=1).batches
    types = {str(batch.schema.types).replace("large_", "").replace("item:", "element:") for batch in batches}
    return passes[-1], types, sorted(repr(row) for batch in batches for row in batch.to_pylist())


def check(df, expected, columns=None, *, rows=None):
    """Assert that the explanation holds `expected`, and that the bridge gives the same."""
    with settings(df.sparkSession, {"spark.sql.session.timeZone": "UTC"}):
        explanation, *found = fold(df, columns)
        assert expected in str(explanation)
        assert rds.explain(df, columns).source == explanation.source
        with settings(df.sparkSession, {scan.SWITCH: "false"}):
            explanation, *reference = fold(df, columns)
    assert explanation.source == "bridge"
    assert found == reference
    assert len(found[1]) == rows if rows is not None else found[1]


def refused(df, reason, columns=None):
    explanation = rds.explain(df, columns)
    assert explanation.source == "bridge"
    assert reason in explanation.reason


def write(folder, name="a", **columns):
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / f"{name}.parquet")


EVERY_TYPE = [
    "id",
    "id % 2 = 0 AS flag",
    "CAST(id - 9 AS byte) AS tiny",
    "CAST(id AS short) AS small",
    "CAST(nullif(id, 3) AS int) AS i",
    "9007199254740993 + id AS big",
    "CAST(id / 7 AS float) AS f",
    "CASE id WHEN 0 THEN double('NaN') WHEN 1 THEN -double(0) WHEN 2 THEN NULL ELSE id / 3 END AS x",
    "CAST(id / 8 AS decimal(5, 3)) AS d5",
    "CAST(-id AS decimal(18, 2)) AS d18",
    "CAST(id AS decimal(38, 10)) AS d38",
    "nullif(concat('é', id % 3), 'é0') AS s",
    "CAST(NULL AS string) AS nothing",
    "unhex(repeat('ff00', CAST(id AS int))) AS b",
    "date_add(DATE'1582-10-01', CAST(id AS int)) AS day",
    "timestamp_micros(-50000000000000001 + id * 3000000000000000) AS t",
    "TIMESTAMP_NTZ'1000-01-01 01:02:03.000004' AS ntz",
    "CASE id WHEN 0 THEN NULL WHEN 1 THEN array() ELSE array(double(id), NULL) END AS xs",
    "array(array(string(id), NULL), NULL) AS deep",
    "IF(id = 4, NULL, named_struct('a', nullif(id, 5), 'b', array('x'))) AS record",
    "CAST(id % 3 AS int) AS p",
]


@pytest.fixture(scope="module")
def folders(spark, tmp_path_factory):
    root = tmp_path_factory.mktemp("direct") / "a b%20#é+"
    for kind in ("parquet", "delta"):
        df = spark.range(0, 20, 1, 2).selectExpr(*EVERY_TYPE)
        with settings(spark, dict.fromkeys(rebase_modes("Write"), "CORRECTED")):
            df.write.format(kind).partitionBy("p").save(str(root / kind))
    return root


def rebase_modes(direction):
    return [f"spark.sql.parquet.{kind}RebaseModeIn{direction}" for kind in ("datetime", "int96")]


@pytest.fixture(params=["parquet", "delta"])
def table(spark, folders, request):
    return spark.read.format(request.param).load(str(folders / request.param))


@pytest.fixture
def files(spark, folders):
    return spark.read.parquet(str(folders / "parquet"))


# Plans


def test_every_type(table):
    check(table, "direct: plain columns of 6 Parquet files", rows=20)


def test_partition_filters_choose_the_files(table):
    check(table.where("p > 0").where(F.col("p") * 2 != 4), "direct: plain columns of 2 P", ["id"], rows=7)
    assert fold(table.where("p = 7"), ["id"])[2] == []


def test_renamed_swapped_repeated_and_constant_columns(files):
    swapped = files.select(F.col("id").alias("big"), F.col("big").alias("id"), F.col("p").alias("a`.b"))
    constants = [
        1,
        2**60 + 1,
        "x",
        0.1,
        float("-inf"),
        True,
        datetime.date(1960, 1, 1),
        decimal.Decimal("1.50"),
    ]
    columns = ["ID", "big", F.col("id"), "a`.b", F.lit(None).cast("string"), *map(F.lit, constants)]
    check(swapped, "direct", columns)
    check(files, "direct", [F.lit(1), "p"], rows=20)


def test_filters_fields_and_unions(table, files):
    check(table.where("id > 3 OR p = 1"), "direct: a query on", rows=17)
    check(table.where("record.a > 6"), "direct", ["record.a", "record.b", "record", F.col("id") + 1], rows=13)
    both = table.where("id < 5").select("s", "id", "p").union(files.selectExpr("'x'", "big", "i"))
    check(both.where("p > 0").union(both), "direct: a query on", rows=46)


def test_a_view_and_a_catalog_table(spark, files):
    files.select("id", "s", "p").write.partitionBy("p").saveAsTable("direct_table")
    try:
        spark.sql("CREATE TEMP VIEW direct_view AS SELECT s AS id, p FROM direct_table WHERE p < 2")
        check(spark.table("direct_view"), "direct", rows=14)
        spark.sql("ALTER TABLE direct_table DROP PARTITION (p = 0)")
        check(spark.table("direct_table"), "direct", rows=13)
    finally:
        spark.catalog.dropTempView("direct_view")
        spark.sql("DROP TABLE direct_table")


OTHER_PLANS = {
    "random filter": (lambda df: df.where(F.rand() < 0.5), "computes Rand"),
    "random partitions": (lambda df: df.where(F.rand() * 3 < F.col("p")), "computes Rand"),
    "udf filter": (lambda df: df.where(F.udf(bool, "boolean", useArrow=False)("p")), "the plan has"),
    "subquery": (lambda df: df.where("p = (SELECT max(id) FROM range(2))"), "subquery"),
    "limit": (lambda df: df.limit(3), "Limit"),
    "sample": (lambda df: df.sample(0.5), "Sample"),
    "join": (lambda df: df.join(df.select("id"), "id", "inner"), "Join"),
    "distinct": (lambda df: df.distinct(), "Deduplicate"),
    "explode": (lambda df: df.select("id", F.explode("xs")), "Generate"),
    "cast": (lambda df: df.withColumn("id", F.col("x").cast("long")), "computes Cast(double)"),
    "metadata": (lambda df: df.select(F.col("_metadata.file_size").alias("id")), "by Spark's reader"),
    "file name": (lambda df: df.select(F.input_file_name().alias("id")), "InputFileName"),
}


@pytest.mark.parametrize("case", OTHER_PLANS)
def test_other_plans_take_the_bridge(table, case):
    change, reason = OTHER_PLANS[case]
    refused(change(table), reason, "id")


def test_a_cached_frame_takes_the_bridge(files):
    cached = files.select("id", "s").cache()
    try:
        refused(cached, "cached", "id")
    finally:
        cached.unpersist()


def test_settings_options_formats_and_types_outside_the_allowlist(spark, files, folders):
    for key in ("spark.sql.files.ignoreCorruptFiles", "spark.sql.parquet.int96TimestampConversion"):
        with settings(spark, {key: "true"}):
            refused(files, key)
    with settings(spark, {scan.SWITCH: "false"}):
        refused(files, "spark.rds.directScan is off")
    path = str(folders / "parquet")
    refused(spark.read.option("datetimeRebaseMode", "LEGACY").parquet(path), "the option")
    refused(spark.read.schema("id long").json(path), "JsonFileFormat")
    refused(spark.read.schema("m map<int, int>").parquet(path), "holds the type map")
    for metadata, reason in [({"EXISTS_DEFAULT": "7"}, "default"), ({"parquet.field.id": 1}, "field id")]:
        schema = StructType([StructField("absent", LongType(), metadata=metadata)])
        refused(spark.read.schema(schema).parquet(path), reason)


def test_an_unknown_jvm_gives_a_reason(files, monkeypatch):
    monkeypatch.setattr(plan, "_scanned", lambda spark, scan: scan.noSuchMethod())
    refused(files, "could not be inspected (Py4JError)")


# Files


def test_dense_and_sparse_vectors(spark, tmp_path):
    vectors = [(Vectors.dense(1, 2, 3),), (Vectors.sparse(3, {1: 5}),), (None,), (Vectors.sparse(3, {}),)]
    df = spark.createDataFrame(vectors, StructType([StructField("v", VectorUDT())]))
    df.write.parquet(str(tmp_path / "t"))
    check(spark.read.parquet(str(tmp_path / "t")), "direct", ["v", F.unwrap_udt(F.col("v"))], rows=4)


def test_escaped_and_typed_partition_values(spark, tmp_path):
    texts = ["a/b=c", "50% é", "null", None, "[1,2]", 'x"y\\', "a+b #?"]
    rows = [(at, text, datetime.date(1500, 1, 1), decimal.Decimal("1.50")) for at, text in enumerate(texts)]
    df = spark.createDataFrame(rows, "id long, s string, day date, d decimal(5, 2)").coalesce(1)
    df = df.withColumn("t", F.expr("TIMESTAMP'2020-03-04 05:06:07'")).withColumn("flag", F.lit(True))
    for kind in ("parquet", "delta"):
        df.write.format(kind).partitionBy(*df.columns[1:]).save(str(tmp_path / kind))
        check(spark.read.format(kind).load(str(tmp_path / kind)), "direct", rows=7)


def test_the_path_wins_over_a_column_of_the_same_name(spark, tmp_path):
    write(tmp_path / "p=1", x=[1], p=[99])
    check(spark.read.parquet(str(tmp_path)), "direct")


def test_files_with_other_columns_orders_and_letter_case(spark, tmp_path):
    write(tmp_path, "a", x=[1], y=["a"])
    write(tmp_path, "b", Y=["b"], extra=[0.5], X=[2])
    write(tmp_path, "c", extra=[1.5])
    write(tmp_path, "no rows", x=pa.array([], pa.int64()))
    (tmp_path / "no bytes.parquet").touch()
    df = spark.read.schema("y string, x long, absent array<double>").parquet(str(tmp_path))
    check(df, "direct", rows=3)
    with settings(spark, {"spark.sql.caseSensitive": "true"}):
        check(df, "direct", rows=3)


def test_arrow_types_that_spark_does_not_see(spark, tmp_path):
    write(
        tmp_path,
        category=pa.array(["a", None, "a"]).dictionary_encode(),
        large=pa.array(["a", "b", None], pa.large_string()),
        pairs=pa.array([[1.0, 2.0]] * 3, pa.list_(pa.float32(), 2)),
        millis=pa.array([1, -1, None], pa.timestamp("ms", "Asia/Tokyo")),
    )
    check(spark.read.parquet(str(tmp_path)), "direct")


def test_a_fallback_in_one_file_restarts_on_the_bridge(spark, tmp_path):
    write(tmp_path, "a", x=pa.array([1], pa.int64()))
    write(tmp_path, "b", x=pa.array([2**32 - 1], pa.uint32()))
    df = spark.read.schema("x long").parquet(str(tmp_path))
    check(df, "b.parquet', column 'x' is stored as uint32", rows=2)


@pytest.mark.parametrize("stored_as", ["INT96", "TIMESTAMP_MICROS"])
def test_the_legacy_calendar(spark, tmp_path, stored_as):
    legacy = dict.fromkeys(rebase_modes("Write"), "LEGACY")
    df = spark.sql("SELECT DATE'1000-01-01' old, DATE'2000-01-01' new, TIMESTAMP'1000-01-01 00:00:00' t")
    with settings(spark, {**legacy, "spark.sql.parquet.outputTimestampType": stored_as}):
        df.write.parquet(str(tmp_path / "t"))
    df = spark.read.parquet(str(tmp_path / "t"))
    check(df, "legacy calendar", ["old"])
    refused(df, "legacy calendar", "t")
    check(df, "direct", ["new"])


def test_int96_timestamps_of_every_era(spark, tmp_path):
    day = 86_400 * 10**6
    julian_zero = -2_440_588 * day
    edges = [2**63 - 1, -(2**63), -(2**32) * day % 2**64 - 2**64, -220 * 10**15, 0]
    near_zero = [julian_zero + days * day + micros for days in (-1, 0, 213_503) for micros in (-1, 0, 1)]
    micros = [*edges, *near_zero, *np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 500).tolist(), None]
    df = spark.createDataFrame([(it,) for it in micros], "n long").select(
        "n", F.timestamp_micros("n").alias("t")
    )
    with settings(spark, dict.fromkeys(rebase_modes("Write"), "CORRECTED")):
        df.coalesce(1).write.parquet(str(tmp_path / "t"))
    rows = engine.Rows(spark.read.parquet(str(tmp_path / "t")), {"n": "n", "t": "t"})
    (batch,) = rows.fold(collecting(), size=1).batches
    assert rows.explanation.source == "direct"
    assert batch.column("t").cast(pa.int64()).to_pylist() == batch.column("n").to_pylist() == micros


def test_old_dates_of_other_writers_follow_the_setting(spark, tmp_path):
    write(tmp_path, day=[datetime.date(1000, 1, 1)])
    for mode, expected in [("LEGACY", "legacy calendar"), ("CORRECTED", "direct")]:
        with settings(spark, dict.fromkeys(rebase_modes("Read"), mode)):
            check(spark.read.parquet(str(tmp_path)), expected)


def test_a_file_replaced_between_passes_is_an_error(spark, tmp_path):
    write(tmp_path, x=[1])
    with engine.Rows(spark.read.parquet(str(tmp_path)), {"x": "x"}, repeat=True) as rows:
        rows.fold(collecting(), size=1)
        write(tmp_path, x=[2])
        os.utime(tmp_path / "a.parquet", (1e9, 1e9))
        with pytest.raises(rds.DataError, match="changed between two passes"):
            rows.fold(collecting(), size=1)


def test_a_later_pass_outlives_a_passing_failure_of_the_store(spark, tmp_path, monkeypatch):
    write(tmp_path, x=[1])
    file, aside, fold_tree = tmp_path / "a.parquet", tmp_path / "aside", engine.rows.fold_tree

    def then_restore(*arguments):
        try:
            return fold_tree(*arguments)
        finally:
            if aside.exists():
                aside.rename(file)

    with engine.Rows(spark.read.parquet(str(tmp_path)), {"x": "x"}, repeat=True) as rows:
        rows.fold(collecting(), size=1)
        file.rename(aside)
        monkeypatch.setattr(engine.rows, "fold_tree", then_restore)
        assert rows.fold(collecting(), size=1).batches[0].to_pydict() == {"x": [1]}


# Tasks


@pytest.fixture
def row_groups(spark, tmp_path, monkeypatch, as_on_a_cluster):
    monkeypatch.setattr(splits, "_LARGEST_TASK_BYTES", 20_000)
    pq.write_table(pa.table({"x": range(9000)}), tmp_path / "a.parquet", row_group_size=500)
    return spark.read.parquet(str(tmp_path))


def test_one_file_is_shared_among_tasks_in_order(row_groups):
    result = engine.Rows(row_groups, {"x": "x"}).fold(collecting(), size=1)
    assert len(result.partitions) > 2
    assert pa.Table.from_batches(result.batches)["x"].to_pylist() == list(range(9000))


def test_a_lazy_result_survives_renumbered_partitions(row_groups):
    schema = StructType([StructField("x", LongType())])
    result = engine.map_rows(row_groups, {"x": "x"}, lambda number, batches: batches, schema)
    assert sorted(row.x for row in result.union(result).coalesce(1).collect()) == sorted([*range(9000)] * 2)


def test_workers_check_the_footers_of_many_files(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_DRIVER_FOOTERS", 0)
    write(tmp_path, "a", x=[1])
    assert rds.explain(spark.read.parquet(str(tmp_path))).source == "direct"
    write(tmp_path, "b", x=["text"])
    refused(spark.read.schema("x long").parquet(str(tmp_path)), "stored as string")


# Delta


@pytest.fixture
def delta(spark, tmp_path):
    """Return a function that makes a Delta table of ten rows in two partitions, and gives its SQL name."""

    def create(properties):
        name = f"delta.`{tmp_path}`"
        spark.sql(
            f"CREATE TABLE {name} USING delta PARTITIONED BY (p) TBLPROPERTIES ({properties}) "
            "AS SELECT int(id) AS a, int(-id) AS b, id % 2 AS p FROM range(0, 10, 1, 2)"
        )
        return name

    return create


def test_deletes_compaction_overwrites_and_time_travel(spark, delta, tmp_path):
    name = delta("delta.enableChangeDataFeed = true")
    df = spark.table(name)
    with engine.Rows(df, {"a": "a"}, repeat=True) as rows:
        spark.sql(f"DELETE FROM {name} WHERE a = 3")
        assert sum(batch.num_rows for batch in rows.fold(collecting(), size=1).batches) == 10
    check(df, "of Delta version 1", rows=9)
    spark.sql(f"OPTIMIZE {name}")
    check(df, "2 Parquet files of Delta version 2", rows=9)
    spark.sql(f"INSERT OVERWRITE {name} VALUES (1, 2, 3)")
    check(df, "1 Parquet file of Delta version 3", rows=1)
    check(spark.sql(f"SELECT * FROM {name} VERSION AS OF 0"), "of Delta version 0", rows=10)
    changes = spark.read.format("delta").options(readChangeFeed="true", startingVersion=1)
    assert rds.explain(changes.load(str(tmp_path)), "a").source == "bridge"


def test_deletion_vectors(spark, delta, tmp_path):
    name = delta("delta.enableDeletionVectors = true")
    check(spark.table(name), "direct", rows=10)
    with settings(spark, {"parquet.block.size": 20_000}):
        spark.sql(f"INSERT INTO {name} SELECT int(id), int(hash(id)), 2 FROM range(10, 100000, 1, 1)")
    spark.sql(f"DELETE FROM {name} WHERE a = 3 OR a BETWEEN 100 AND 99000 AND a % 1000 > 0")
    assert list(tmp_path.glob("deletion_vector_*"))
    check(spark.table(name), "direct", ["a"], rows=1197)
    check(spark.table(name).where("a > 70000"), "direct", [F.lit(1), "b"], rows=1028)
    for path in tmp_path.glob("deletion_vector_*"):
        path.write_bytes(path.read_bytes()[:-5] + b"wrong")
    refused(spark.table(name), "fails its checksum")


def test_the_remembered_files_of_a_snapshot_serve_only_where_they_hold(spark, delta):
    name = delta("delta.appendOnly = true")
    check(spark.table(name).where("p = 0"), "2 Parquet files", rows=5)
    check(spark.table(name), "4 Parquet files", rows=10)
    selected = spark.table(name).select("a")
    assert listings.with_known_files(selected) is not selected
    check(spark.table(name).where("p = 0"), "2 Parquet files", rows=5)
    refused(selected.cache(), "cached")
    selected.unpersist()
    spark.sql(f"INSERT INTO {name} VALUES (1, 2, 3)")
    check(selected, "5 Parquet files", rows=11)


def test_column_mapping(spark, delta):
    name = delta("delta.columnMapping.mode = 'name'")
    spark.sql(f"ALTER TABLE {name} ADD COLUMN r struct<x: int, `y z`: string>")
    spark.sql(f"INSERT INTO {name} VALUES (10, 11, 1, struct(12, 'a')), (13, 14, 0, NULL)")
    spark.sql(f"ALTER TABLE {name} DROP COLUMN a")
    spark.sql(f"ALTER TABLE {name} RENAME COLUMN b TO a")
    check(spark.table(name), "direct", rows=12)
    check(spark.table(name).where("r.x = 12 AND p = 1"), "direct", ["a", "r.y z"], rows=1)


def test_added_and_widened_columns(spark, delta):
    name = delta("delta.enableTypeWidening = true")
    spark.sql(f"ALTER TABLE {name} ADD COLUMN c string")
    check(spark.table(name), "direct", rows=10)
    if spark.version >= "4":  # Delta 3 does not widen an int
        spark.sql(f"ALTER TABLE {name} ALTER COLUMN a TYPE long")
        check(spark.table(name), "stored as int32", rows=10)
