"""`sgd` beside MLlib's LogisticRegression and LinearSVC, on the same files of Vectors.

Both sides are timed to within 1e-4 of the optimal objective. `sgd` has to find out by itself that it is
there. MLlib is given the very number of iterations that it needs, or its default of 100 if it stops short.
"""

import functools
import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.ml.classification import LinearSVC, LogisticRegression
from pyspark.sql import DataFrame
from scipy import sparse

import rds_spark as rds
from benchmarks.harness import Bench, Run
from benchmarks.vectors import write_vectors

TITLE = "Optimization"

_TOL = 1e-4
_FILES = 8
_A9A = Path(__file__).parents[3] / "shared" / "data" / "a9a.libsvm.gz"

Parts = Iterator[tuple[Any, np.ndarray]]


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[np.random.Generator], Parts]
    l2: float = 0.0


def run(bench: Bench) -> None:
    rows, copies = int(1e6 * bench.scale), max(int(32 * bench.scale), 1)
    dense = dense_case(rows, 100, 1e3)
    runs = [(dense, "logistic", "Parquet"), (dense, "logistic", "Connect")]
    runs += [
        (Case(f"a9a x {copies}, sparse", functools.partial(_a9a, copies), 1e-4), "hinge", "Parquet")
    ] * _A9A.exists()
    runs += [
        (
            Case(f"{_count(rows)} x 2^20, hashed", functools.partial(_hashed, rows), 1e-5),
            "logistic",
            "Parquet",
        )
    ]
    for case, loss, source in runs:
        if bench.wants("sgd", loss, label := f"{case.name}, {source}"):
            path, best = _prepared(bench, case, loss)
            with bench.session(label) as spark:
                _against_mllib(bench, spark.read.parquet(path), case, loss, best, label)


def dense_case(rows: int, width: int, condition: float) -> Case:
    kind, make = "ill" if condition > 1 else "well", functools.partial(_dense, rows, width, condition)
    return Case(f"{_count(rows)} x {width:,}, {kind}-conditioned", make)


def _against_mllib(bench: Bench, df: DataFrame, case: Case, loss: Any, best: float, label: str) -> None:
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
    ours = Run(
        f"`sgd`, {loss}",
        lambda: rds.sgd(df, "features", "label", loss=loss, l2=case.l2, tol=_TOL, progress=False),
        lambda fit: f"objective +{max(fit.objective / best - 1, 0):.0e}; passes: {fit.passes}",
    )
    bench.compare(label, [ours], [peer], None if "Connect" in label else bench.read_floor(df))


def stored(bench: Bench, case: Case) -> Path:
    def write(path: str) -> None:
        Path(path).mkdir()
        for number, (x, y) in enumerate(case.make(np.random.default_rng(bench.seed))):
            write_vectors(f"{path}/part-{number}.parquet", x, y.astype(np.float64))

    return Path(bench.dataset("classes-" + "".join(filter(str.isalnum, case.name)), write))


def _prepared(bench: Bench, case: Case, loss: Any) -> tuple[str, float]:
    """Return the rows' path, and the optimal objective from a fit at a far tighter tolerance."""
    path = stored(bench, case)
    df, known = bench.spark.read.parquet(str(path)), path / f"_optimum-{loss}.json"
    if not known.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rds.ConvergenceWarning)
            tol = 1e-8 if loss == "logistic" else 1e-5
            fit = rds.sgd(df, "features", "label", loss=loss, l2=case.l2, tol=tol, max_passes=70, seed=1)
        known.write_text(json.dumps(fit.objective))
    return str(path), json.loads(known.read_text())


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
