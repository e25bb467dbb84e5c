import os
import pickle
import subprocess
import sys

import pyarrow as pa
import pytest
import xxhash
from pyspark.sql.types import StructType

from rds_spark import engine
from rds_spark.core import precompiling
from rds_spark.core.envelope import Kind
from rds_spark.core.sketches import SKETCHES, rehearsal

HASH = """
import numpy, sys
from rds_spark.core import hashing
print(hashing.hash_longs(numpy.zeros(1, "u8"))[0], len(hashing._hash_longs.dispatcher.stats.cache_misses))
"""
REHEARSED = """
import pickle, sys, time
from rds_spark.core.precompiling import precompiling, ready_kernels
from rds_spark.core.sketches.rehearsal import rehearse
with precompiling(rehearse, [1], False):
    while not ready_kernels():
        time.sleep(0.05)
    open(sys.argv[1], "wb").write(pickle.dumps(ready_kernels()))
assert not ready_kernels() and "numba" not in sys.modules
"""
RECEIVING = """
import numpy, pickle, sys
from numba.core import event
import rds_spark as rds
from rds_spark.core import jit_store
jit_store.received.update(pickle.load(open(sys.argv[1], "rb")))
with event.install_recorder("numba:compile") as compiled:
    seen = rds.BloomFilter(1_000_000)
    seen.update(numpy.arange(1_000_000, dtype="i8"))
    rate = pickle.loads(pickle.dumps(seen)).false_positive_rate
print(len(compiled.buffer), round(rate, 2), "numba.np.linalg" in sys.modules)
"""


def start(program, cache, *arguments, **variables):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache), **variables}
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def printed(process):
    try:
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.split()


def test_of_workers_that_start_together_one_compiles(tmp_path):
    results = sorted(map(printed, [start(HASH, tmp_path) for _ in range(3)]))
    expected = str(xxhash.xxh64_intdigest(bytes(8), 42))
    assert results == [[expected, "0"], [expected, "0"], [expected, "1"]]


def test_rehearsed_kernels_serve_another_machine_but_only_with_the_same_processor(tmp_path):
    sent = tmp_path / "sent"
    printed(start(REHEARSED, tmp_path / "driver", sent))
    assert printed(start(RECEIVING, tmp_path / "executor", sent)) == ["0", "0.01", "False"]
    assert not list((tmp_path / "executor").rglob("*.nbc"))
    assert any("_hash_longs" in name for name in pickle.loads(sent.read_bytes()))
    receive = RECEIVING.partition("with event")[0]
    assert printed(start(receive + HASH, tmp_path / "other", sent, NUMBA_CPU_NAME="generic"))[1] == "1"


@pytest.mark.parametrize("by_group", [False, True])
def test_every_sketch_of_keys_can_be_rehearsed(by_group):
    """The child process fails in silence."""
    rehearsal.rehearse([kind for kind in SKETCHES if kind != Kind.REGRESSION], by_group)


@pytest.mark.parametrize(("name", "frozen"), [("python-report", True), ("uwsgi", False), (None, False)])
def test_an_application_that_holds_python_is_not_started_again(monkeypatch, name, frozen):
    monkeypatch.setattr(sys, "executable", name and f"/opt/{name}")
    monkeypatch.setattr(sys, "frozen", frozen, raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda command, **_: pytest.fail(f"{command[0]} was started"))
    with precompiling.precompiling(print, name):
        assert precompiling.ready_kernels() == {}


def test_a_driver_imports_numba_only_to_run_a_kernel(tmp_path):
    program = "import sys, rds_spark as rds; rds.sketch, rds.lstsq, rds.sgd; print('numba' in sys.modules)"
    assert printed(start(program, tmp_path)) == ["False"]


def test_ready_kernels_travel_with_the_tasks_of_a_cluster(spark, monkeypatch):
    def task(number, batches):
        from rds_spark.core import jit_store

        for _ in batches:
            yield pa.RecordBatch.from_pydict({"code": [jit_store.received.pop("entry", None)]})

    def arrived():
        return engine.run_task(spark.range(0, 1, 1, 1), task, StructType().add("code", "binary")).collect()[
            0
        ][0]

    monkeypatch.setattr("rds_spark.engine.worker.ready_kernels", lambda: {"entry": b"code"})
    assert arrived() is None
    monkeypatch.setattr("rds_spark.engine.worker.local_slots", lambda _: None)
    assert arrived() == b"code"
