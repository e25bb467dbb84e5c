"""`sgd` beside MLlib's LogisticRegression and LinearSVC, on the same files of Vectors.

Both sides are timed to within 1e-4 of the optimal objective. `sgd` has to find out by itself that it is
there. MLlib is given the very number of iterations that it needs, or its default of 100 if it stops short.
On the hashed rows LinearSVC ends at 3e-3, so there `sgd` is also timed to just past that.
"""

import dataclasses
import functools
import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from pyspark.ml.classification import LinearSVC, LogisticRegression
from pyspark.sql import DataFrame
from scipy import sparse

import rds_spark as rds
from benchmarks.harness import Bench, Run, computed
from benchmarks.vectors import vector_floor, write_vectors

TITLE = "Optimization"

_TOL = 1e-4
_SHORT_TOL = 2e-3
_FILES = 8
_A9A = Path(__file__).parents[3] / "shared" / "data" / "a9a.libsvm.gz"

Parts = Iterator[tuple[Any, np.ndarray]]


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[np.random.Generator], Parts]
    target: float
    l2: float = 0.0


def run(bench: Bench) -> None:
    def dense(rows: float, width: int, condition: float) -> Case:
        return dense_case(int(rows * bench.scale), width, condition)

    rows, copies = int(1e6 * bench.scale), max(int(32 * bench.scale), 1)
    cases = [dense(1e6, 100, 1e3), dense(2e5, 1000, 1e3), dense(1e6, 100, 1)]
    cases += [Case(f"a9a x {copies}, sparse", functools.partial(_a9a, copies), 2, 1e-4)] * _A9A.exists()
    cases += [Case(f"{_count(rows)} x 2^20, hashed", functools.partial(_hashed, rows), 2, 1e-5)]
    for case in cases:
        for loss in ("logistic", "hinge"):
            if bench.wants("sgd", loss, f"{case.name}, Parquet"):
                _against_mllib(bench, case, loss, "Parquet")
    if bench.wants("sgd logistic", f"{cases[0].name}, computed"):
        _against_mllib(bench, cases[0], "logistic", "computed")
    case = dense(2e5, 100, 1e3)
    for partitions in (2, 20, 200):
        if bench.wants("sgd logistic", data := f"{case.name}, sorted by label into {partitions} partitions"):
            _partitioned(bench, case, partitions, data)


def dense_case(rows: int, width: int, condition: float) -> Case:
    kind, make = "ill" if condition > 1 else "well", functools.partial(_dense, rows, width, condition)
    return Case(f"{_count(rows)} x {width:,}, {kind}-conditioned", make, 5 if condition > 1 else 2)


def _against_mllib(bench: Bench, case: Case, loss: Any, source: str) -> None:
    df, best = _prepared(bench, case, loss)
    df = df if source == "Parquet" else computed(df)
    kind = LogisticRegression if loss == "logistic" else LinearSVC
    # With standardization, MLlib would put the penalty on other coefficients than ours.
    estimator = kind(regParam=case.l2, standardization=not case.l2)

    def calibrate(model: Any) -> str:
        """Read the warm-up run, and cut the later ones to the iterations that are needed."""
        summary = model.summary() if loss == "hinge" else model.summary
        gaps = np.array(summary.objectiveHistory) / best - 1
        needed = int(np.argmax(gaps <= _TOL)) if gaps.min() <= _TOL else len(gaps) - 1
        if needed < len(gaps) - 1:
            estimator.setMaxIter(needed)
            peer.seconds.clear()
        return f"objective +{gaps[needed]:.0e}; iterations: {needed}"

    peer = Run(f"MLlib {kind.__name__}", lambda: estimator.fit(df), calibrate)
    ours = [_ours(df, case, loss, best, case.target)]
    if loss == "hinge" and "hashed" in case.name:
        ours = [_ours(df, case, loss, best, case.target, _SHORT_TOL), _ours(df, case, loss, best, None)]
    bench.compare(f"{case.name}, {source}", ours, [peer], vector_floor(bench, df, source == "Parquet"))


def _partitioned(bench: Bench, case: Case, partitions: int, data: str) -> None:
    """Keep one task for each partition, as a cluster would. A local master would get one for each core."""
    df, best = _prepared(bench, case, "logistic")
    ranged = df.selectExpr("*", "xxhash64(features) AS place").repartitionByRange(
        partitions, "label", "place"
    )
    once = dataclasses.replace(bench, repeats=1)
    with mock.patch("rds_spark.engine.tree.local_slots", return_value=None):
        once.compare(data, [_ours(ranged, case, "logistic", best, None)], [])


def _ours(df: DataFrame, case: Case, loss: Any, best: float, target: float | None, tol: float = _TOL) -> Run:
    return Run(
        f"`sgd`, {loss}" + (", to match the peer" if tol != _TOL else ""),
        lambda: rds.sgd(df, "features", "label", loss=loss, l2=case.l2, tol=tol, progress=False),
        lambda fit: f"objective +{max(fit.objective / best - 1, 0):.0e}; passes: {fit.passes}",
        target,
    )


def stored(bench: Bench, case: Case) -> Path:
    def write(path: str) -> None:
        Path(path).mkdir()
        for number, (x, y) in enumerate(case.make(np.random.default_rng(bench.seed))):
            write_vectors(f"{path}/part-{number}.parquet", x, y.astype(np.float64))

    return Path(bench.dataset("classes-" + "".join(filter(str.isalnum, case.name)), write))


def _prepared(bench: Bench, case: Case, loss: Any) -> tuple[DataFrame, float]:
    """Return the rows, and the optimal objective from a fit at a far tighter tolerance."""
    path = stored(bench, case)
    df, known = bench.spark.read.parquet(str(path)), path / f"_optimum-{loss}.json"
    if not known.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rds.ConvergenceWarning)
            tol = 1e-8 if loss == "logistic" else 1e-5
            fit = rds.sgd(df, "features", "label", loss=loss, l2=case.l2, tol=tol, max_passes=70, seed=1)
        known.write_text(json.dumps(fit.objective))
    return df, json.loads(known.read_text())


def _dense(rows: int, width: int, condition: float, random: np.random.Generator) -> Parts:
    """Columns of unequal scale and mean, whose correlations have singular values from 1 to 1 / condition."""
    mixing = (
        np.geomspace(1, 1 / condition, width)[:, None] * np.linalg.qr(random.normal(size=(width, width)))[0]
    )
    scales, mean = 10 ** random.uniform(-1, 1, width), random.normal(size=width)
    truth = random.normal(size=width) * 2.5 / width**0.5
    for _ in range(_FILES):
        hidden = random.normal(size=(rows // _FILES, width))
        yield hidden @ mixing * scales + mean, hidden @ truth + 0.5 + random.logistic(size=len(hidden)) > 0


def _a9a(copies: int, random: np.random.Generator) -> Parts:
    from sklearn.datasets import load_svmlight_file

    x, y = load_svmlight_file(str(_A9A))
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return ((x, y > 0) for _ in range(copies))


def _hashed(rows: int, random: np.random.Generator) -> Parts:
    """Like a click log: 30 fields of 10 to 3M values with Zipf's frequencies, tied by 20 hidden topics."""
    width, count, sizes = 2**20, rows // _FILES, np.geomspace(10, 3e6, 30).astype(np.int64)
    truth, centre = random.normal(size=width) * 0.35, None
    for _ in range(_FILES):
        values = (sizes ** random.random((count, len(sizes)))).astype(np.int64)
        moved = random.integers(20, size=(count, 1)) * 7919 * random.integers(2, size=values.shape)
        keys = ((values + moved) % sizes + (np.arange(len(sizes)) << 32)).astype(np.uint64)
        columns = (keys * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(44)).astype(np.int32)
        x = sparse.csr_matrix(
            (np.ones(columns.size), columns.ravel(), np.arange(count + 1) * len(sizes)), (count, width)
        )
        x.sum_duplicates()
        centre = (x @ truth).mean() if centre is None else centre
        yield x, x @ truth - centre - 1 + random.logistic(size=count) > 0


def _count(rows: int) -> str:
    return f"{rows / 1e6:g}M" if rows >= 1e6 else f"{rows / 1e3:g}k"
