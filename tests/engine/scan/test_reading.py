"""The parts of the direct scan that need no Spark: splits, batches, damaged files and locations."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rds_spark.engine.jvm import DataColumn, File, FileScan, FunctionCall, Literal, PartitionColumn, Query
from rds_spark.engine.scan import decoding, footers, reading, sizing, splits
from rds_spark.engine.scan.reading import CHECKS_PAGES, ParquetReader
from rds_spark.engine.scan.request import Request
from rds_spark.engine.scan.storage import split_uri
from rds_spark.engine.source import ScanFallback

MB = 1 << 20


def listed(sizes):
    return [File(f"file:/{at}", size, None, ()) for at, size in enumerate(sizes)]


@given(
    st.lists(st.lists(st.integers(0, 300 * MB) | st.integers(0, 3), max_size=6), max_size=8),
    st.integers(1, 50),
)
def test_every_row_group_goes_to_one_task_in_order(groups_of_files, max_tasks):
    files = listed(sum(groups) // 2 + 9 for groups in groups_of_files)
    groups_of = dict(zip(files, groups_of_files, strict=True))
    tasks = [splits.unpack(splits.pack(pieces)) for pieces in splits.split(files, max_tasks)]
    read = [(p.file, group) for task in tasks for p in task for group in p.row_groups(groups_of[p.file])]
    assert read == [(file, group) for file in files for group in range(len(groups_of[file]))]
    assert 1 <= len(tasks) <= max_tasks


def test_tasks_are_balanced_by_bytes():
    groups = {file: [MB] * (file.size // MB) for file in listed([900 * MB, *[MB] * 100])}
    tasks = splits.split(list(groups), 4)
    loads = [sum(len(piece.row_groups(groups[piece.file])) for piece in task) for task in tasks]
    assert max(loads) - min(loads) <= 5  # opening 100 files weighs 3 MB, and a row group is not cut


@pytest.mark.parametrize(
    ("sizes", "tasks"), [([], 1), ([5000] * 4, 1), ([MB] * 100, 20), ([100 * MB], 6), ([MB << 20], 4096)]
)
def test_the_number_of_tasks_follows_the_size(sizes, tasks):
    assert len(splits.split(listed(sizes), 4096)) == tasks


def stored(tmp_path, table, **options):
    path = tmp_path / "a.parquet"
    pq.write_table(table, path, **options)
    return [splits.Piece(File(path.as_uri(), path.stat().st_size, None, ("north",)), 0, 1)]


def reader(columns, dictionaries=(), conditions=(), **options):
    scan = FileScan([Query(columns, conditions)], [it.type for it in columns], False, True)
    return ParquetReader(Request(scan, **options), frozenset(dictionaries))


def cells(size, count):
    return [np.random.default_rng(at).bytes(size) for at in range(count)]


WIDE = {
    "columns": lambda: pa.table({f"x{at}": np.arange(2000.0) for at in range(200)}),
    "arrays": lambda: pa.table({"x": [np.full(1000, at, np.float32) for at in range(500)]}),
    "large cells": lambda: pa.table({"x": cells(50_000, 60)}),
    "one large cell, repeated": lambda: pa.table({"x": [b""] * 500 + cells(50_000, 1) * 200}),
    "repeated cells in lists": lambda: pa.table({"x": [cells(5000, 1)] * 1000}),
}


@pytest.mark.parametrize("case", WIDE)
def test_batches_are_bounded_in_bytes(tmp_path, monkeypatch, case):
    monkeypatch.setattr(sizing, "_LEAST_BATCH_BYTES", 200_000)
    monkeypatch.setattr(sizing, "_MOST_BATCH_BYTES", 200_000)
    table = WIDE[case]()
    read = reader([DataColumn(field.name, field.type) for field in table.schema]).read(
        stored(tmp_path, table)
    )
    batches = [pa.RecordBatch.from_arrays(arrays, table.column_names) for arrays in read]
    assert max(batch.nbytes for batch in batches) < 220_000  # offsets and validity are not counted
    assert pa.Table.from_batches(batches).cast(table.schema).equals(table)


def test_a_row_group_whose_pages_would_fill_a_worker_is_read_in_sweeps(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_OPEN_PAGES_BYTES", MB)
    monkeypatch.setattr(sizing, "_MOST_BATCH_BYTES", 200_000)
    sweeps, through_disk = [], decoding._through_disk
    monkeypatch.setattr(decoding, "_through_disk", lambda *a: sweeps.extend(a[2].sweeps) or through_disk(*a))
    table = pa.table({f"x{at}": np.arange(2000.0) + at for at in range(50)})
    table = table.append_column("s", [["a", None] * 1000])
    table = table.append_column("r", [[{"a": [at, None], "b": at} for at in range(2000)]])
    names = table.column_names[::-1]
    read = reader([DataColumn(name, table[name].type) for name in names]).read(stored(tmp_path, table))
    batches = [pa.RecordBatch.from_arrays(arrays, names) for arrays in read]
    assert min(len(sweeps), len(batches)) > 2
    assert pa.Table.from_batches(batches).to_pydict() == table.to_pydict()


def test_no_rows_spill_in_the_clear_where_spark_encrypts_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_OPEN_PAGES_BYTES", MB)
    table = pa.table({f"x{at}": np.arange(2000.0) + at for at in range(50)})
    encrypted = reader([DataColumn(name, pa.float64()) for name in table.column_names], may_spill=False)
    with pytest.raises(ScanFallback, match="must be encrypted"):
        encrypted.check(stored(tmp_path, table))


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_int96_timestamps_of_another_writer(tmp_path, use_dictionary):
    moments = pa.array([1_700_000_000_000_001, None, -1, 0] * 100, pa.timestamp("us", "UTC"))
    table = pa.table({"a": moments, "n": range(400), "b": moments[::-1]})
    pieces = stored(tmp_path, table, use_deprecated_int96_timestamps=True, use_dictionary=use_dictionary)
    (arrays,) = reader([DataColumn(it.name, it.type) for it in table.schema]).read(pieces)
    assert pa.table(arrays, table.column_names) == table


def test_a_footer_that_would_fill_a_worker_is_left_to_spark(tmp_path, monkeypatch):
    monkeypatch.setattr(footers, "_LARGE_FILE_BYTES", 0)
    monkeypatch.setattr(footers, "_MOST_FOOTER_BYTES", 5000)
    reader([]).check(stored(tmp_path, pa.table({"x": [1]})))
    with pytest.raises(ScanFallback, match="the footer takes"):
        reader([]).check(stored(tmp_path, WIDE["columns"]()))


def test_dictionaries_are_kept_only_where_they_are_welcome(tmp_path):
    table = pa.table({"few": ["a", None, "b"], "plain": ["c", "d", "e"]})
    pieces = stored(tmp_path, table, use_dictionary=["few"])
    columns = [
        DataColumn("few", pa.string()),
        DataColumn("plain", pa.string()),
        PartitionColumn(0, pa.string()),
    ]
    [arrays] = reader(columns * 2, dictionaries=[0, 1, 2]).read(pieces)
    assert [pa.types.is_dictionary(array.type) for array in arrays] == [True, False, True] + [False] * 3
    assert [array.to_pylist() for array in arrays] == [*table.to_pydict().values(), ["north"] * 3] * 2


@pytest.mark.skipif(not CHECKS_PAGES, reason="page checksums need PyArrow 15")
def test_a_flipped_bit_is_left_to_spark(tmp_path):
    table = pa.table({"x": range(1000)})
    pieces = stored(tmp_path, table, compression="none", use_dictionary=False, write_page_checksum=True)
    damaged = bytearray((tmp_path / "a.parquet").read_bytes())
    damaged[4000] ^= 1
    (tmp_path / "a.parquet").write_bytes(damaged)
    with pytest.raises(ScanFallback, match=r"a\.parquet.*checksum"):
        list(reader([DataColumn("x", pa.int64())]).read(pieces))


@pytest.mark.parametrize("damage", [lambda p: p.unlink(), lambda p: p.write_bytes(bytes(p.stat().st_size))])
def test_a_missing_or_unreadable_file_is_left_to_spark(tmp_path, damage):
    pieces = stored(tmp_path, pa.table({"x": [1]}))
    damage(tmp_path / "a.parquet")
    with pytest.raises(ScanFallback, match=r"a\.parquet"):
        reader([DataColumn("x", pa.int64())]).check(pieces)


@pytest.mark.parametrize(
    ("found", "wanted"),
    [
        (pa.int32(), pa.int64()),
        (pa.binary(), pa.string()),
        (pa.decimal128(5, 1), pa.decimal128(5, 2)),
        (pa.timestamp("ns", "UTC"), pa.timestamp("us", "UTC")),
        (pa.timestamp("us"), pa.timestamp("us", "UTC")),
        (pa.int64(), pa.list_(pa.int64())),
        (pa.list_(pa.int64()), pa.int64()),
        (pa.struct({"a": pa.int8(), "b": pa.int8()}), pa.struct({"b": pa.int8(), "a": pa.int8()})),
    ],
    ids=str,
)
def test_another_stored_type_is_left_to_spark(tmp_path, found, wanted):
    pieces = stored(tmp_path, pa.table({"x": pa.nulls(1, found)}))
    with pytest.raises(ScanFallback, match="is stored as"):
        reader([DataColumn("x", wanted)]).check(pieces)


def test_names_that_differ_only_in_case_are_left_to_spark(tmp_path):
    with pytest.raises(ScanFallback, match="several columns are named 'x'"):
        reader([DataColumn("x", pa.int64())]).check(stored(tmp_path, pa.table({"x": [1], "X": [2]})))


@pytest.mark.parametrize(
    ("uri", "parts"),
    [
        ("file:/a%20b/p=50%2525+", ("file", "", "/a b/p=50%25+")),
        ("file:///a/%23é", ("file", "", "/a/#é")),
        ("s3a://bucket/a%3Fb", ("s3a", "bucket", "/a?b")),
    ],
)
def test_hadoops_uris_are_decoded_once(uri, parts):
    assert split_uri(uri) == parts


def test_row_groups_that_cannot_match_are_not_decoded(tmp_path, monkeypatch):
    decoded, decode = [], reading.decode
    monkeypatch.setattr(reading, "decode", lambda *a: decoded.append(a[1]) or decode(*a))
    moments = pa.array(range(100), pa.timestamp("ms", "UTC"))
    table = pa.table({"r": [{"x": 0.0, "s": f"é{at:02}"} for at in range(100)], "t": moments})
    pieces, t = stored(tmp_path, table, row_group_size=10), DataColumn("t", pa.timestamp("us", "UTC"))
    s = FunctionCall(
        "GetStructField", pa.string(), (DataColumn("r", pa.struct({"s": pa.string()})),), {"ordinal": 0}
    )
    late = FunctionCall("GreaterThanOrEqual", pa.bool_(), (t, Literal(89_000, t.type)), {})
    listed = FunctionCall("InSet", pa.bool_(), (s,), {"values": ["é25", "z"]})
    batches = reader([s], conditions=(FunctionCall("Or", pa.bool_(), (late, listed), {}),)).read(pieces)
    assert [it for (column,) in batches for it in column.to_pylist()] == [
        f"é{at}" for at in (25, *range(89, 100))
    ]
    assert decoded == [2, 8, 9]
