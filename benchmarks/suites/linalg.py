"""Least squares, PCA and LSA beside MLlib and scikit-learn, and the sketch beside the exact solver."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.ml.feature import PCA
from pyspark.ml.functions import array_to_vector
from pyspark.ml.regression import LinearRegression
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy import sparse
from sklearn import linear_model
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

import rds_spark as rds
from benchmarks.harness import Bench, Run
from benchmarks.suites.graph import _texts
from benchmarks.vectors import write_vectors

TITLE = "Linear algebra"

_FILE_BYTES = 100_000_000
_NOISE = 0.1
_COMPONENTS, _TOPICS = 10, 32
_PEER_TOLERANCE = 0.1  # at which `lsa` explains as much as `TruncatedSVD` does by default


@dataclass(frozen=True)
class Shape:
    rows: int
    width: int
    nonzeros: int = 0
    """In each row, if it is sparse."""

    def __str__(self) -> str:
        rows = f"{self.rows / 1e6:g}M" if self.rows >= 1e6 else f"{self.rows / 1e3:g}k"
        return f"{rows} x {self.width:,}" + (f", {self.nonzeros} nonzeros a row" if self.nonzeros else "")


def run(bench: Bench) -> None:
    matrix = Matrix(bench, Shape(int(1e6 * bench.scale), 100))
    if bench.wants("lstsq", data := f"{matrix.shape}, Parquet"):
        _least_squares(bench, matrix, matrix.frame(), data)
    if bench.wants("pca", data):
        _pca(bench, matrix, data)
    if bench.wants("lstsq", data := f"{matrix.shape}, WHERE label > 1"):
        _least_squares(bench, Matrix(bench, matrix.shape, 1), matrix.frame().where("label > 1"), data)
    if bench.wants("lstsq", data := f"{matrix.shape}, Connect"):
        _warm_up(bench.spark)
        with bench.connect() as spark:
            _least_squares(bench, matrix, matrix.frame(spark), data)
    for shape in (Shape(int(300_000 * bench.scale), 2000), Shape(int(1_200_000 * bench.scale), 2500, 250)):
        if bench.wants("sketch", data := f"{shape}, Parquet"):
            _sketch(bench, Matrix(bench, shape), data)
    texts = int(100_000 * bench.scale)
    if bench.wants("LSA", data := f"{texts / 1e3:g}k texts of 100 words, k = {_TOPICS}, Parquet"):
        _lsa(bench, _texts(bench, texts), data)


def _fitting(name: str, matrix: "Matrix", df: DataFrame, method: str) -> Run:
    call = functools.partial(rds.lstsq, df, "features", "label", method=method)
    return Run(name, call, lambda it: f"{matrix.excess(it.coefficients, it.intercept)}; passes: {it.passes}")


def _least_squares(bench: Bench, matrix: "Matrix", df: DataFrame, data: str) -> None:
    def in_mllib() -> tuple[np.ndarray, float]:
        fit = LinearRegression().fit(df)
        return fit.coefficients.toArray(), fit.intercept

    if bench.peers:
        _warm_up(bench.spark)
    peer = Run("MLlib LinearRegression", in_mllib, lambda found: matrix.excess(*found))
    floor = bench.read_floor(df) if df.sparkSession is bench.spark else None
    bench.compare(data, [_fitting("`lstsq`", matrix, df, "auto")], [peer], floor)


def _pca(bench: Bench, matrix: "Matrix", data: str) -> None:
    df = matrix.frame().select("features")

    def in_mllib() -> Any:
        return PCA(k=_COMPONENTS, inputCol="features").fit(df).pc.toArray().T

    def ours() -> Any:
        return rds.pca(df, "features", _COMPONENTS).components

    if bench.peers:
        _warm_up(bench.spark)
    contender = Run(f"`pca`, k = {_COMPONENTS}", ours, matrix.misalignment)
    peer = Run("MLlib PCA", in_mllib, matrix.misalignment)
    bench.compare(data, [contender], [peer], bench.read_floor(df))


def _sketch(bench: Bench, matrix: "Matrix", data: str) -> None:
    df = matrix.frame()
    ours = _fitting("`lstsq`, sketch", matrix, df, "sketch")
    bench.compare(data, [ours], [_fitting("`lstsq`, direct", matrix, df, "direct")])


def _lsa(bench: Bench, path: str, data: str) -> None:
    """Each contender goes from the files to every text's embedding in local memory."""
    df = bench.spark.read.parquet(path)

    def ours(**options: float) -> np.ndarray:
        found = rds.lsa(df, "text", _TOPICS, **options).transform(df).select("id", "embedding").toArrow()
        return pc.list_flatten(found["embedding"]).to_numpy()

    def scikit_learn() -> np.ndarray:
        texts = pq.read_table(path)["text"].to_pylist()
        rows = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
        return TruncatedSVD(_TOPICS, random_state=0).fit_transform(rows)

    def explained(embeddings: np.ndarray) -> str:
        return f"{np.mean(embeddings**2) * _TOPICS:.3%} explained"

    equal = Run("LSA, equal accuracy", lambda: ours(tolerance=_PEER_TOLERANCE), explained)
    peer = Run("`TfidfVectorizer`, `TruncatedSVD`", scikit_learn, explained)
    bench.compare(data, [equal, Run("LSA", ours, explained)], [peer], bench.read_floor(df))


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
    """Generated rows, and the exact fit that judges every contender's answer alike."""

    def __init__(self, bench: Bench, shape: Shape, above: float | None = None) -> None:
        """With `above`, the fit is that of the rows with a greater label."""
        self.shape, self._bench, self._above = shape, bench, above

    @functools.cached_property
    def _path(self) -> Path:
        name = f"matrix-{self.shape.rows}x{self.shape.width}-{self.shape.nonzeros}"
        return Path(self._bench.dataset(name, self._write))

    def frame(self, spark: SparkSession | None = None) -> DataFrame:
        return (spark or self._bench.spark).read.parquet(str(self._path))

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        x, y = map(np.concatenate, zip(*self._parts(), strict=True))
        return x, y

    def excess(self, coefficients: np.ndarray, intercept: float) -> str:
        """Say by what fraction the residual norm exceeds the least, and how far off the coefficients are."""
        best, level = self._best
        error, added, least = coefficients - best, 0.0, 0.0
        for x, y in self._parts():
            added += np.sum((x @ error + (intercept - level)) ** 2)
            least += np.sum((y - x @ best - level) ** 2)
        distance = np.linalg.norm(error) / np.linalg.norm(best)
        return (
            f"residual +{added / least / (1 + (1 + added / least) ** 0.5):.0e}, coefficients {distance:.0e}"
        )

    def misalignment(self, components: np.ndarray) -> str:
        images = components @ np.cov(self.load()[0].T)
        values = np.sum(images * components, axis=1, keepdims=True)
        return f"residual {np.linalg.norm(images / values - components, axis=1).max():.0e}"

    @functools.cached_property
    def _best(self) -> tuple[np.ndarray, float]:
        if self._above is None:
            return np.load(self._path / "_known.npz")["coefficients"], 1.0
        fit = linear_model.LinearRegression(copy_X=False).fit(*self.load())
        return fit.coef_, fit.intercept_

    def _parts(self) -> Iterator[tuple[Any, np.ndarray]]:
        for file in self._path.glob("*.parquet"):
            for batch in pq.read_table(file).to_batches():
                (_, _, indices, lists), y = batch["features"].flatten(), batch["label"].to_numpy()
                x = lists.flatten().to_numpy().reshape(len(y), -1)
                if self.shape.nonzeros:
                    x = self._sparse(x, indices.flatten().to_numpy())
                yield (x, y) if self._above is None else (x[y > self._above], y[y > self._above])

    def _sparse(self, entries: np.ndarray, columns: np.ndarray) -> Any:
        offsets = np.arange(len(entries) + 1) * self.shape.nonzeros
        return sparse.csr_matrix(
            (entries.ravel(), columns.ravel(), offsets), (len(entries), self.shape.width)
        )

    def _write(self, path: str) -> None:
        """Write rows whose noise is orthogonal to the columns, so that the exact answer is known.

        Rows come in mirrored pairs about the mean, in different files, and a pair shares its noise.
        """
        (rows, width), random = (self.shape.rows, self.shape.width), np.random.default_rng(self._bench.seed)
        scales, mean = np.geomspace(1, 0.1, width), random.normal(size=width) / 10
        coefficients, length = random.normal(size=width), self.shape.nonzeros or width
        pairs = max(rows * length * 8 // (2 * _FILE_BYTES), 1)
        Path(path).mkdir()
        for pair in range(pairs):
            size = rows // (2 * pairs), length
            if self.shape.nonzeros:  # A small count in each stripe of the columns.
                entries, stripe = random.choice([-3.0, -2.0, -1.0, 1.0, 2.0, 3.0], size), width // length
                columns = random.integers(stripe, size=size) + np.arange(length) * stripe
                sides = [self._sparse(sign * entries, columns) for sign in (1, -1)]
            else:
                entries = random.normal(size=size) * scales
                sides = [mean + entries, mean - entries]
            noise = _NOISE * random.normal(size=len(entries))
            for side, x in enumerate(sides):
                labels = x @ coefficients + 1 + (noise - noise.mean())
                write_vectors(f"{path}/part-{side}-{pair}.parquet", x, labels)
        np.savez(f"{path}/_known.npz", coefficients=coefficients)
