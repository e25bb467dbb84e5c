"""A task fails, or its Python worker or its executor is killed, with a summary half built."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import TaskContext

import rds_spark as rds
from rds_spark import engine

pytestmark = pytest.mark.hosted
FILES, ROW_GROUPS, ROWS_IN_EACH = 4, 2, 7000
FEATURES = ["a", "b", "c"]


def sketches(df):
    specs = rds.bloom("key", 10**6), rds.count_min("key"), rds.minhash("key"), rds.frequent_items("key", 0.01)
    return [sketch.to_bytes() for sketch in rds.sketch(df, *specs)]


def least_squares(df):
    fit = rds.lstsq(df, FEATURES, "y", method="precondition")
    return [*fit.coefficients, fit.intercept, fit.rows]


def descent(df):
    fit = rds.sgd(df, FEATURES, "label", loss="logistic")
    return [*fit.coefficients, fit.intercept, fit.rows, fit.objective, fit.passes]


# The pass to strike in. The fits have drawn random numbers by then, and on the bridge SGD reads its cache.
ALGORITHMS = {"sketch": (sketches, 1), "lstsq": (least_squares, 2), "sgd": (descent, 2)}


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    if not spark.conf.get("spark.master").startswith("local-cluster"):
        pytest.skip("faults need executors of their own")
    folder, random, size = (
        tmp_path_factory.mktemp("faults"),
        np.random.default_rng(0),
        ROW_GROUPS * ROWS_IN_EACH,
    )
    for number in range(FILES):
        x = random.normal(size=(3, size))
        y = [1, -2, 0.5] @ x + random.logistic(size=size)
        columns = {
            "key": random.zipf(1.2, size),
            **dict(zip(FEATURES, x, strict=True)),
            "y": y,
            "label": y > 0,
        }
        pq.write_table(pa.table(columns), folder / f"{number}.parquet", row_group_size=ROWS_IN_EACH)
    files = spark.read.parquet(str(folder))
    # Spark's own splits would follow the number of executors alive, and a fit repeats only for equal splits.
    spark.conf.set("spark.sql.files.minPartitionNum", "2")
    yield {"direct": files, "bridge": files.where("sqrt(key) > 0")}
    spark.conf.unset("spark.sql.files.minPartitionNum")


@pytest.fixture(scope="module")
def undisturbed():
    return {}


def tripwire(fault, record, spark_process):
    """Return a wrapper of summaries that strikes once, after a second batch. It is pickled by value."""

    def strike():
        worker = psutil.Process()
        executor = next(process for process in worker.parents() if process.name() == "java")
        assert executor.ppid() == spark_process  # so it is an executor, and this test run's own
        victim = {"task": None, "worker": worker.pid, "executor": executor.pid}[fault]
        with open(record, "x") as file:
            json.dump(victim, file)
        if victim is None:
            raise RuntimeError("This task fails on purpose.")
        os.kill(victim, signal.SIGKILL)
        os._exit(1)

    class Tripwire:
        def __init__(self, summary):
            self.summary, self.batches, self.is_armed = summary, 0, TaskContext.get().partitionId() == 1
            self.retries = TaskContext.get().attemptNumber() if self.is_armed else 0

        def update(self, batch):
            self.summary.update(batch)
            self.batches += 1
            if self.is_armed and self.batches == 2 and not Path(record).exists():
                strike()

        def merge(self, other):
            self.summary, self.retries = self.summary.merge(other.summary), self.retries + other.retries
            return self

    return Tripwire


def cases():
    for fault, sources in {
        "task": ["direct"],
        "worker": ["direct", "bridge"],
        "executor": ["bridge"],
    }.items():
        for name in ALGORITHMS:
            for source in sources:
                is_short = (name, source) == ("sketch", "direct")
                yield pytest.param(name, source, fault, marks=[] if is_short else [pytest.mark.full])
    yield "sketch", "direct", "executor"


@pytest.mark.parametrize(("name", "source", "fault"), list(cases()))
def test_the_result_is_the_undisturbed_one(tables, undisturbed, monkeypatch, tmp_path, name, source, fault):
    (algorithm, struck_pass), df, record = ALGORITHMS[name], tables[source], tmp_path / "victim"
    if (name, source) not in undisturbed:
        undisturbed[name, source] = algorithm(df)
    Tripwire, fold, retries = tripwire(fault, str(record), os.getppid()), engine.Rows.fold, []

    def disturbed_fold(rows, zero, *, size):
        if len(passes) + 1 != struck_pass:
            return fold(rows, zero, size=size)
        wrapped = fold(rows, lambda partition: Tripwire(zero(partition)), size=size)
        retries.append(wrapped.retries)
        return wrapped.summary

    monkeypatch.setattr(engine.Rows, "fold", disturbed_fold)
    with engine.recording() as passes:
        assert algorithm(df) == undisturbed[name, source]
    assert {each.source for each in passes} == {source}
    victim = json.loads(record.read_text())
    assert sum(retries) >= 1
    assert victim is None or not psutil.pid_exists(victim) or psutil.Process(victim).status() == "zombie"
