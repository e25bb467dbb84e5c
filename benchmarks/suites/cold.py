"""What a scheduled job pays on a new cluster: each run has a new JVM and an empty kernel cache.

A first call is timed from its imports to its result, after Spark has started and listed the input. The
command is timed from start to exit. The package has its bytecode, as after `pip install`.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

import rds_spark
from benchmarks.harness import PEER_SETTINGS, Bench
from benchmarks.keys import KeyTable, short
from benchmarks.report import Row
from benchmarks.suites import linalg, optim
from rds_spark.pipelines.session import local_settings

TITLE = "On a new cluster"

_START = """
import json, sys, time
from pyspark.sql import SparkSession, functions as F
spark = SparkSession.builder.config(map=json.loads(sys.argv[1])).getOrCreate()
df = spark.read.parquet(sys.argv[2])
"""
_THETAS = "df.groupBy('g1k').agg(F.theta_sketch_agg('long', 12).alias('x'))"
_STORED = ".selectExpr('sum(length(x))').collect()"
_MOST_REPEATS = 3

Contender = Callable[[str], float]
"""Returns its seconds, given an empty folder."""


class _Contest(NamedTuple):
    work: str
    data: str
    peer: str
    prepare: Callable[[], tuple[Contender, Contender]]


def run(bench: Bench) -> None:
    compileall.compile_dir(Path(rds_spark.__file__).parent, quiet=2)
    rows = int(1e6 * bench.scale)
    keys, matrix = KeyTable(bench, 20 * rows, "uniform"), linalg.Matrix(bench, linalg.Shape(rows, 100))
    longs, case = f"{short(keys.rows)} longs", optim.dense_case(rows, 100, 1e3)

    def minhash() -> tuple[Contender, Contender]:
        ours = "rds.aggregate(df, 'g1k', x=rds.minhash('long'))"
        return _first_calls(keys.path, ours + _STORED, _THETAS + _STORED)

    def bloom() -> tuple[Contender, Contender]:
        ours = f"rds.sketch(df, rds.bloom('long', {keys.distinct}, 0.01))"
        return _first_calls(keys.path, ours, f"df._jdf.stat().bloomFilter('long', {keys.distinct}, 0.01)")

    def lstsq() -> tuple[Contender, Contender]:
        theirs = "from pyspark.ml.regression import LinearRegression; LinearRegression().fit(df)"
        return _first_calls(str(matrix._path), "rds.lstsq(df, 'features', 'label')", theirs)

    def logistic() -> tuple[Contender, Contender]:
        ours = "rds.sgd(df, 'features', 'label', loss='logistic', tol=1e-4, progress=False)"
        theirs = "from pyspark.ml.classification import LogisticRegression; LogisticRegression().fit(df)"
        return _first_calls(str(optim.stored(bench, case)), ours, theirs)

    def command() -> tuple[Contender, Contender]:
        table = pa.table({"long": range(1000), "g1k": [at % 10 for at in range(1000)]})
        path = bench.dataset("ten-groups-1000", partial(pq.write_to_dataset, table))
        return partial(_command, path), partial(_script, path)

    for it in [
        _Contest("First MinHash by group", f"{longs}, 1,000 groups", "`theta_sketch_agg`", minhash),
        _Contest("First Bloom", longs, "`stat.bloomFilter`", bloom),
        _Contest("First `lstsq`", str(matrix.shape), "MLlib LinearRegression", lstsq),
        _Contest("First `sgd`, logistic", case.name, "MLlib LogisticRegression", logistic),
        _Contest("`rds-spark sketch` to Delta", "1,000 rows", "a bare PySpark script", command),
    ]:
        if bench.wants(it.work, it.data):
            _compare(bench, it)


def _compare(bench: Bench, it: _Contest) -> None:
    contenders = it.prepare()[: 1 + bench.peers]
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(min(bench.repeats, _MOST_REPEATS)):
        for contender, times in zip(contenders, seconds, strict=True):
            if sum(times) < 2 * bench.budget:
                with tempfile.TemporaryDirectory() as folder:
                    times.append(contender(folder))
    ours, *theirs = map(statistics.median, seconds)
    peer = (it.peer, theirs[0]) if theirs else ("", None)
    bench.on_row(Row(it.work, f"{it.data}, Parquet", ours, *peer, "", "", 0, None))


def _first_calls(path: str, ours: str, theirs: str) -> tuple[Contender, Contender]:
    settings = json.dumps(local_settings(PEER_SETTINGS, delta=False))

    def timed(call: str, folder: str) -> float:
        program = f"{_START}started = time.perf_counter()\n{call}\nprint(time.perf_counter() - started)"
        return float(_python(program, folder, settings, path))

    return partial(timed, f"import rds_spark as rds; {ours}"), partial(timed, theirs)


def _command(path: str, folder: str) -> float:
    flags = ["--input", path, "--output", f"{folder}/out", "--kind=minhash", "--column=long", "--by=g1k"]
    started = time.perf_counter()
    _python("from rds_spark.pipelines.cli import main; main()", folder, "sketch", *flags)
    return time.perf_counter() - started


def _script(path: str, folder: str) -> float:
    """It has the command's settings but for those of Python workers, since it starts none."""
    settings, started = json.dumps(local_settings()), time.perf_counter()
    program = f"{_START}{_THETAS}.write.format('delta').save(sys.argv[3]); spark.stop()"
    _python(program, folder, settings, path, f"{folder}/out")
    return time.perf_counter() - started


def _python(program: str, folder: str, *arguments: str) -> str:
    environment = {**os.environ, "NUMBA_CACHE_DIR": folder, "PYSPARK_PYTHON": sys.executable}
    command = [sys.executable, "-c", program, *arguments]
    output, log = Path(folder, "output"), Path(folder, "log")
    with output.open("w") as stdout, log.open("w") as stderr:  # the JVM would hold a pipe open after the exit
        if subprocess.call(command, env=environment, stdout=stdout, stderr=stderr):
            raise RuntimeError(log.read_text())
    return output.read_text()
