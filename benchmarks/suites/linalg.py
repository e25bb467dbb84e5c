"""Least squares, PCA and leverage, beside MLlib and scikit-learn on the same files of Vectors."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pyspark.ml.feature import PCA
from pyspark.ml.functions import array_to_vector
from pyspark.ml.regression import LinearRegression
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.harness import Bench, Run, computed, drain
from benchmarks.vectors import vector_floor, write_vectors
from rds_spark import engine

TITLE = "Linear algebra"

_FILE_BYTES = 100_000_000
_NOISE = 0.1
_COMPONENTS = 10
_NORMAL_EQUATIONS_WIDTH = 4096  # beyond it MLlib uses L-BFGS


@dataclass(frozen=True)
class Shape:
    rows: int
    width: int
    condition: float | None = None
    """None stands for independent columns of unequal scale."""

    def __str__(self) -> str:
        rows = f"{self.rows / 1e6:g}M" if self.rows >= 1e6 else f"{self.rows / 1e3:g}k"
        return f"{rows} x {self.width:,}" + (f" of condition {self.condition:,.0f}" if self.condition else "")


def run(bench: Bench) -> None:
    for rows, width, condition in [(1e6, 100, None), (2e5, 1000, None), (1e6, 100, 1e3), (1e5, 5000, 1e6)]:
        matrix = Matrix(bench, Shape(int(rows * bench.scale), width, condition))
        for source in ["Parquet"] if condition else ["Parquet", "computed"]:
            data = f"{matrix.shape}, {source}"
            if bench.wants("lstsq", data):
                _least_squares(bench, matrix, source, data)
            if bench.wants("pca", data) and not condition:
                _pca(bench, matrix, source, data)
            if bench.wants("leverage", data) and not condition and source == "Parquet":
                _leverage(bench, matrix, data)
            if bench.wants("transform", data) and (width, condition, source) == (100, None, "Parquet"):
                _transform(bench, matrix, data)


def _least_squares(bench: Bench, matrix: "Matrix", source: str, data: str) -> None:
    df, from_files = matrix.frame(source), source == "Parquet"
    is_wide = matrix.shape.width > _NORMAL_EQUATIONS_WIDTH

    def accuracy(fit: Any) -> str:
        return matrix.excess(np.asarray(fit.coefficients), fit.intercept)

    def ours(name: str, method: str, target: float | None) -> Run:
        call = functools.partial(rds.lstsq, df, "features", "label", method=method)
        return Run(name, call, lambda fit: f"{accuracy(fit)}; passes: {fit.passes}", target)

    def on_one_machine() -> Any:
        from sklearn import linear_model

        return linear_model.LinearRegression(copy_X=False).fit(*matrix.load())

    contenders = [ours("`lstsq`", "auto", 5 if is_wide else 6 if from_files else 3)]
    if not matrix.shape.condition:
        contenders.append(ours("`lstsq`, sketch", "sketch", 10 if from_files else 4))
    name = "MLlib L-BFGS" if is_wide else "MLlib LinearRegression"
    peers = [Run(name, lambda: LinearRegression().fit(df), accuracy)]
    if from_files and not is_wide:  # On the widest matrix it would hold three copies of 4 GB beside Spark.
        peers.append(
            Run("scikit-learn", on_one_machine, lambda fit: matrix.excess(fit.coef_, fit.intercept_))
        )
    if bench.peers:
        _warm_up(bench.spark)
    floor = vector_floor(bench, df, from_files)
    floor()  # A slow first run counts, so nobody's should be the one that fetches the files from disk.
    bench.compare(data, contenders, peers, floor)


def _pca(bench: Bench, matrix: "Matrix", source: str, data: str) -> None:
    df, from_files = matrix.frame(source).select("features"), source == "Parquet"

    def on_one_machine() -> Any:
        from sklearn import decomposition

        return decomposition.PCA(_COMPONENTS, copy=False).fit(matrix.load()[0]).components_

    def in_mllib() -> Any:
        return PCA(k=_COMPONENTS, inputCol="features").fit(df).pc.toArray().T

    def ours() -> Any:
        return rds.pca(df, "features", _COMPONENTS).components

    peers = [Run("MLlib PCA", in_mllib, matrix.misalignment)]
    if from_files:
        peers.append(Run("scikit-learn", on_one_machine, matrix.misalignment))
    contender = Run(f"`pca`, k = {_COMPONENTS}", ours, matrix.misalignment, 5 if from_files else 2.5)
    if bench.peers:
        _warm_up(bench.spark)
    bench.compare(data, [contender], peers, vector_floor(bench, df, from_files))


def _leverage(bench: Bench, matrix: "Matrix", data: str) -> None:
    df = matrix.frame("Parquet").select("features")

    def three_scans() -> None:
        for _ in range(3):
            drain(df)

    def total() -> str:
        with engine.recording() as passes:
            found = rds.leverage_scores(df, "features").agg({"leverage": "sum"}).collect()[0][0]
        return f"sum off the rank by {abs(found - matrix.shape.width - 1):.0e}; passes: {len(passes)}"

    ours = Run("`leverage_scores`", total, str, 1)
    bench.compare(data, [ours], [Run("3 scans by Spark", three_scans)], bench.read_floor(df))


def _transform(bench: Bench, matrix: "Matrix", data: str) -> None:
    """Scoring costs the same whatever the coefficients, so the models are fitted on a few rows."""
    df = matrix.frame("Parquet")
    few = df.limit(2 * matrix.shape.width).localCheckpoint()

    def scoring(name: str, model: Any) -> Run:
        return Run(name, lambda: drain(model.transform(df)))

    fit, components = rds.lstsq(few, "features", "label"), rds.pca(few, "features", _COMPONENTS)
    their_fit, their_components = (
        LinearRegression().fit(few),
        PCA(k=_COMPONENTS, inputCol="features").fit(few),
    )
    pairs = [
        (scoring("`transform` of a fit", fit), [scoring("MLlib LinearRegressionModel", their_fit)]),
        (scoring("`transform` of a PCA", components), [scoring("MLlib PCAModel", their_components)]),
    ]
    bench.compare_each(data, pairs, lambda: drain(df))


@functools.cache
def _warm_up(spark: SparkSession) -> None:
    """Let the JVM compile MLlib's loops, since a slow first run may be the only one that is timed."""
    columns = [F.rand(seed) for seed in range(20)]
    small = spark.range(100_000).select(
        array_to_vector(F.array(*columns)).alias("features"), F.rand(99).alias("label")
    )
    for _ in range(2):
        LinearRegression().fit(small)
        PCA(k=_COMPONENTS, inputCol="features").fit(small)


class Matrix:
    """Generated rows, and the centred Gram matrix that judges every contender's answer alike."""

    def __init__(self, bench: Bench, shape: Shape) -> None:
        self.shape, self._bench = shape, bench

    @functools.cached_property
    def _path(self) -> Path:
        name = f"matrix-{self.shape.rows}x{self.shape.width}-{self.shape.condition or 0:g}"
        return Path(self._bench.dataset(name, self._write))

    def frame(self, source: str) -> DataFrame:
        df = self._bench.spark.read.parquet(str(self._path))
        return df if source == "Parquet" else computed(df)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        table = pq.read_table(self._path)
        entries = [chunk.field("values").flatten().to_numpy() for chunk in table["features"].chunks]
        return np.concatenate(entries).reshape(-1, self.shape.width), table["label"].to_numpy()

    def excess(self, coefficients: np.ndarray, intercept: float) -> str:
        """Say by what fraction the residual norm exceeds the least, and how far off the coefficients are."""
        known = self._known
        error = coefficients - known["coefficients"]
        level = intercept + known["mean"] @ coefficients - known["label_mean"]
        added = float(error @ known["gram"] @ error + self.shape.rows * level**2) / known["squares"]
        distance = np.linalg.norm(error) / np.linalg.norm(known["coefficients"])
        return f"residual +{added / (1 + (1 + added) ** 0.5):.0e}, coefficients {distance:.0e}"

    def misalignment(self, components: np.ndarray) -> str:
        images = components @ self._known["gram"]
        values = np.sum(images * components, axis=1, keepdims=True)
        return f"residual {np.linalg.norm(images / values - components, axis=1).max():.0e}"

    @functools.cached_property
    def _known(self) -> dict[str, np.ndarray]:
        return dict(np.load(self._path / "_known.npz"))

    def _write(self, path: str) -> None:
        """Write rows whose noise is orthogonal to the columns, so that the exact answer is known.

        Rows come in mirrored pairs about the mean, in different files, and a pair shares its noise.
        """
        (rows, width), random = (self.shape.rows, self.shape.width), np.random.default_rng(self._bench.seed)
        scales, mean = np.geomspace(1, 1 / (self.shape.condition or 10), width), random.normal(size=width)
        mixing = np.linalg.qr(random.normal(size=(width, width)))[0] if self.shape.condition else None
        mean, coefficients = mean / 10, random.normal(size=width)
        pairs = max(rows * width * 8 // (2 * _FILE_BYTES), 1)
        gram, squares = np.zeros((width, width)), 0.0
        Path(path).mkdir()
        for pair in range(pairs):
            centred = random.normal(size=(rows // (2 * pairs), width)) * scales
            centred = centred if mixing is None else centred @ mixing
            noise = _NOISE * random.normal(size=len(centred))
            noise -= noise.mean()
            gram, squares = gram + 2 * (centred.T @ centred), squares + 2 * noise @ noise
            for side, x in enumerate((mean + centred, mean - centred)):
                write_vectors(f"{path}/part-{side}-{pair}.parquet", x, x @ coefficients + 1 + noise)
        known = {"gram": gram, "squares": squares, "mean": mean, "coefficients": coefficients}
        np.savez(f"{path}/_known.npz", label_mean=mean @ coefficients + 1, **known)
