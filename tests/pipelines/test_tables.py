"""Finding, reading and writing a job's input and output."""

import csv
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import io
from rds_spark.pipelines.datasets import Dataset, input_dataset, output_dataset
from rds_spark.pipelines.run import Run
from rds_spark.pipelines.writing import Mode, check_with_spark


@pytest.fixture
def copy(spark, tmp_path):
    """Write the ids 0 to 5, or what `change` makes of them, to an output."""
    source = tmp_path / "ids.parquet"
    pq.write_table(pa.table({"id": range(6)}), source)

    def copy(output, change=lambda df: df, **options):
        run = Run(input=str(source), output=str(output), **options)
        run.write(change(run.rows()))
        return run.output_rows

    return copy


def ids_at(location):
    return sorted(row.id for row in Run(input=str(location)).rows().collect())


def fail_halfway(df):
    return df.repartition(2).select(
        F.when(F.col("id") == 3, F.raise_error("halfway")).otherwise(df.id).alias("id")
    )


def lay_out(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


@pytest.mark.parametrize(
    ("files", "path", "expected"),
    [
        (["t/_delta_log/0.json", "t/part-0.parquet"], "t", "delta"),
        (["t/_SUCCESS", "t/day=1/part-0.snappy.orc"], "t", "orc"),
        (["t.json/part-0.parquet"], "t.json", "parquet"),
        (["a.JSONL.gz"], "a.JSONL.gz", "json"),
        (["a.libsvm"], "a.libsvm", "libsvm"),
        (["a.tsv"], "*.tsv", "csv"),
    ],
)
def test_the_format_is_read_off_the_path(tmp_path, files, path, expected):
    lay_out(tmp_path, *files)
    assert input_dataset(io.Location.of(tmp_path / path), None).format == expected


@pytest.mark.parametrize(
    ("path", "given", "cause"),
    [
        ("absent.csv", None, "does not exist"),
        ("book.xlsx", None, "Cannot tell the format"),
        ("t/day=1", None, "hold deleted rows"),
        ("t", "parquet", "hold deleted rows"),
    ],
)
def test_an_input_that_would_be_misread_is_refused(tmp_path, path, given, cause):
    lay_out(tmp_path, "book.xlsx", "t/_delta_log/0.json", "t/day=1/part-0.parquet")
    with pytest.raises(rds.StorageError, match=cause):
        input_dataset(io.Location.of(tmp_path / path), given)


def test_a_new_output_without_extension_is_delta_and_an_old_one_keeps_its_format(tmp_path):
    lay_out(tmp_path, "old/part-0.parquet")
    assert output_dataset(io.Location.of(tmp_path / "new"), None).format == "delta"
    assert output_dataset(io.Location.of(tmp_path / "old"), None).format == "parquet"
    with pytest.raises(rds.StorageError, match=r"Cannot write a \.xlsx"):
        output_dataset(io.Location.of(tmp_path / "book.xlsx"), None)


@pytest.mark.parametrize(
    "output", ["{}/out", "{}/out.parquet", "file:{}/out.orc", "{}/out.jsonl", "table:copied_ids"]
)
def test_an_output_is_replaced_only_when_asked_and_only_by_a_job_that_succeeds(copy, tmp_path, output):
    output = output.format(tmp_path)
    assert copy(output) == 6
    with pytest.raises(rds.StorageError, match="exists"):
        copy(output)
    with pytest.raises(Exception, match="halfway"):
        copy(output, fail_halfway, overwrite=True)
    assert ids_at(output) == [0, 1, 2, 3, 4, 5]
    assert copy(output, lambda df: df.withColumn("more", F.lit(1)), overwrite=True, where="id < 2") == 2
    assert not [name for name in os.listdir(tmp_path) if name.startswith(".")]


def test_a_failed_first_write_does_not_stand_in_the_way_of_the_next(copy, tmp_path):
    with pytest.raises(Exception, match="halfway"):
        copy(tmp_path / "out", fail_halfway)
    assert copy(tmp_path / "out", lambda df: df.withColumn("unit (kg)", F.lit(1))) == 6


def test_append_and_replace_where(copy, tmp_path):
    copy(tmp_path / "out", where="id < 2", replace_where="id < 2")
    copy(tmp_path / "out", where="id > 3", append=True)
    copy(tmp_path / "out", where="id = 3", replace_where="id BETWEEN 3 AND 4")
    assert ids_at(tmp_path / "out") == [0, 1, 3, 5]
    assert Run(input=str(tmp_path / "out"), read={"versionAsOf": 0}).rows().count() == 2


@pytest.mark.parametrize("mode", [{"overwrite": True}, {"replace_where": "id < 9"}])
def test_an_empty_input_wipes_nothing_unless_that_is_allowed(copy, tmp_path, mode):
    copy(tmp_path / "out")
    with pytest.raises(rds.DataError, match=r"no rows where id > 9.*--allow-empty"):
        copy(tmp_path / "out", where="id > 9", **mode)
    assert ids_at(tmp_path / "out") == [0, 1, 2, 3, 4, 5]
    assert copy(tmp_path / "out", where="id > 9", allow_empty=True, **mode) == 0


@pytest.mark.parametrize("output_format", [None, "csv", "parquet"])
def test_overwrite_spares_a_folder_of_other_files_and_the_input(copy, tmp_path, output_format):
    lay_out(tmp_path, "mine/notes.csv", "mine/part-0.parquet")
    for output, cause in [
        ("mine", "no job replaces it"),
        (".", "overlaps"),
        ("mine/../ids.parquet", "overlaps"),
    ]:
        with pytest.raises(rds.StorageError, match=cause):
            copy(tmp_path / output, overwrite=True, output_format=output_format)


def test_no_output_goes_into_a_delta_tables_own_files(tmp_path):
    lay_out(tmp_path, "t/_delta_log/0.json", "t/day=1/part-0.parquet")
    with pytest.raises(rds.StorageError, match="part of the Delta table"):
        output_dataset(io.Location.of(tmp_path / "t/day=1"), None)


def test_the_input_is_not_replaced_under_another_name(spark, copy, tmp_path):
    copy(tmp_path / "out")
    spark.sql(f"CREATE TABLE ids_by_name USING delta LOCATION '{tmp_path}/out'")
    for ends in [(tmp_path / "out", "table:ids_by_name"), ("table:ids_by_name", tmp_path / "out")]:
        with pytest.raises(rds.StorageError, match="overlaps"):
            Run(input=str(ends[0]), output=str(ends[1]), where="id > 9", overwrite=True).rows()


def test_where_only_spark_sees_the_path_delta_is_not_laid_over_other_files(spark, copy, tmp_path):
    copy(tmp_path / "a[1]", output_format="parquet")
    check_with_spark(spark, Dataset(io.Location.on_server(tmp_path / "new"), "delta"), Mode())
    with pytest.raises(rds.StorageError, match="holds files"):
        check_with_spark(
            spark, Dataset(io.Location.on_server(tmp_path / "a[1]"), "delta"), Mode(overwrite=True)
        )


def test_csv_is_one_file_in_which_text_stays_text(copy, tmp_path):
    texts = ["=1+1", "-5", 'say "hi",\nthen go', "@x", " a ", "b"]
    copy(tmp_path / "out.csv", lambda df: df.select(F.lit(texts)[df.id.cast("int")].alias("=name")))
    with open(tmp_path / "out.csv", newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == [
            "'=name",
            "'=1+1",
            "-5",
            texts[2],
            "'@x",
            " a ",
            "b",
        ]


def test_a_broken_json_line_is_no_row_of_nulls(spark, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n{"id": \n')
    with pytest.raises(rds.DataError, match="not JSON objects"):
        ids_at(tmp_path / "a.jsonl")


def test_an_empty_json_file_is_called_so(spark, tmp_path):
    (tmp_path / "a.jsonl").touch()
    with pytest.raises(rds.DataError, match="is empty"):
        ids_at(tmp_path / "a.jsonl")


def test_the_rows_of_a_delta_output_are_counted_after_each_kind_of_write(copy, tmp_path):
    output = tmp_path / "counted"
    assert copy(output) == 6
    assert copy(output, append=True) == 12
    assert copy(output, lambda df: df.where("id < 2"), overwrite=True) == 2
    assert copy(output, lambda df: df.where("id > 9"), overwrite=True) == 0
