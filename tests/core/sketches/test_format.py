"""Stored bytes: the golden files, damage, and saving."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import rds_spark as rds
from rds_spark.core.buffers import offsets_of
from rds_spark.core.sketches.column import merge_groups

GOLDEN = Path(__file__).parents[2] / "golden"
KINDS = {
    "bloom": lambda: rds.BloomFilter(400, 1e-5, seed=3),
    "count_min": lambda: rds.CountMinSketch(0.05, seed=3),
    "minhash": lambda: rds.MinHash(32, seed=3),
    "frequent": lambda: rds.FrequentItems(0.1),
}
KEYS = {
    "empty": [],
    "sparse": [("a", 1), ("b", None)],
    "dense": [min(i % 350, i // 2) for i in range(700)] + [7] * 300,
}
CASES = [f"{kind}-{keys}" for kind in KINDS for keys in KEYS]


def build(case):
    kind, keys = case.split("-")
    sketch = KINDS[kind]()
    sketch.update(KEYS[keys])
    return sketch


def resealed(content):
    return bytes(content) + xxhash.xxh64_intdigest(bytes(content), 42).to_bytes(8, "little")


@pytest.mark.parametrize("case", CASES)
def test_format_1_is_written_and_read_to_the_byte(case):
    golden = (GOLDEN / f"v1-{case}.rds").read_bytes()
    assert build(case).to_bytes() == golden == resealed(golden[:-8])
    assert rds.from_bytes(golden) == build(case)


@pytest.mark.parametrize("case", CASES)
def test_every_truncation_and_a_flip_in_every_byte_is_noticed(case):
    whole = build(case).to_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]):
            with pytest.raises(rds.FormatError):
                rds.from_bytes(damaged)
    with pytest.raises(rds.FormatError, match="checksum"):
        merge_groups(pa.array([whole, damaged]), offsets_of(np.array([2])), final=True)


@pytest.mark.parametrize("case", CASES)
@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(st.lists(st.tuples(st.integers(4, 90), st.integers(0, 255)), max_size=3), st.integers(0, 24))
def test_damage_behind_a_right_checksum_is_refused_or_harmless(case, changes, cut):
    content = bytearray((GOLDEN / f"v1-{case}.rds").read_bytes()[: -8 - cut * (cut % 3 == 0)])
    for at, value in changes:
        content[at : at + 1] = [value]
    with contextlib.suppress(rds.RdsError):
        sketch = rds.from_bytes(resealed(content))
        if sketch.layout.max_bytes < 1 << 20:
            assert rds.from_bytes(sketch.to_bytes()) == sketch
            assert type(sketch).__name__ in repr(sketch.merge(sketch))


def test_an_index_or_a_size_out_of_range_is_refused():
    content = bytearray(build("bloom-sparse").to_bytes()[:-8])
    with pytest.raises(rds.FormatError, match="does not fit its header"):
        rds.from_bytes(resealed(content[:35] + b"\xff\xff\xff\x7f" + content[39:]))
    with pytest.raises(rds.FormatError, match="impossible parameter"):
        rds.from_bytes(resealed(content[:26] + b"\xff\xff\xff\xff" + content[30:]))
    with pytest.raises(rds.FormatError, match="format version 9"):
        rds.from_bytes(resealed(content[:4] + b"\x09" + content[5:]))


def test_saving_replaces_nothing_unasked(tmp_path):
    path, first, second = tmp_path / "new folder" / "a%20b.gz", build("minhash-dense"), build("bloom-dense")
    first.save(path)
    with pytest.raises(rds.StorageError, match="overwrite=True"):
        second.save(path)
    assert rds.load(path.as_uri()) == first
    second.save(path, overwrite=True)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [second.to_bytes()]
    with pytest.raises(rds.StorageError, match="absent"):
        rds.load(tmp_path / "absent")


def test_loading_a_sketch_imports_no_other_kind():
    program = "import sys, rds_spark as rds; rds.load(sys.argv[1]); print(*sys.modules)"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, GOLDEN / "v1-bloom-dense.rds"], text=True
    )
    last_parts = {name.rpartition(".")[2] for name in printed.split() if name.startswith("rds_spark.")}
    assert "bloom" in last_parts
    assert not last_parts & {"minhash", "count_min", "least_squares", "online", "engine"}


def test_another_process_without_spark_gives_the_same_bytes_and_answers(tmp_path):
    build("bloom-sparse").save(tmp_path / "saved")
    program = (
        "import sys; sys.modules['pyspark'] = None; import rds_spark as rds; seen = rds.load(sys.argv[1]);"
        "seen.update([('a', 1)]); print(seen.contains([('b', None), ('c', 2)]), seen.to_bytes().hex())"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "saved"], env=environment, text=True
    )
    assert printed.split() == ["[", "True", "False]", build("bloom-sparse").to_bytes().hex()]
