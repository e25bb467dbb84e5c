"""Tables as users bring them, unlike those of the other suites: Delta, long string ids, categories, nulls."""

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from benchmarks.harness import Bench
from benchmarks.similarity_inputs import Corpus, clustered_vectors, write_vectors
from rds_spark.pipelines.demo import load_flights

SMALL = 1000
LARGE = {
    "events": 10_000_000,
    "flights": 2_000_000,
    "articles": 40_000,
    "embeddings": 100_000,
    "links": 600_000,
}


def stored(bench: Bench, name: str, rows: int) -> str:
    """Return the path of a Delta table."""

    def write(path: str) -> None:
        df = _MAKERS[name](bench, rows)
        df.write.format("delta").partitionBy(*{"day"} & set(df.columns) if rows > SMALL else []).save(path)

    return bench.dataset(f"everyday-{name}-{rows}", write)


def _events(bench: Bench, rows: int) -> DataFrame:
    """A month of page views, a partition for each day. Users have ids of 32 characters."""
    return bench.spark.range(0, rows, numPartitions=2).selectExpr(
        f"date_add(date'2026-01-01', int(id * 30 div {rows})) AS day",
        f"md5(string(bigint({rows // 5} * pow(rand({bench.seed}), 2)))) AS user",
        f"concat('https://shop.example/products/', bigint(pow(100000, rand({bench.seed + 1})))) AS url",
    )


def _flights(bench: Bench, rows: int) -> DataFrame:
    """Real flights, drawn with replacement."""
    flights = load_flights().drop(columns="day").sample(rows, replace=True, random_state=bench.seed)
    flights = flights.assign(id=np.arange(rows))
    path = bench.dataset(
        f"everyday-flights-{rows}-parquet", lambda path: flights.to_parquet(path, index=False)
    )
    return bench.spark.read.parquet(path).repartition(4 if rows > SMALL else 1)


def _articles(bench: Bench, rows: int) -> DataFrame:
    corpus = Corpus("articles", rows, words=700, edits=30)
    path = bench.dataset(f"everyday-articles-{rows}-parquet", lambda path: corpus.write(path, bench.seed))
    return bench.spark.read.parquet(f"{path}/rows").selectExpr("md5(string(id)) AS id", "text")


def _embeddings(bench: Bench, rows: int) -> DataFrame:
    matrix = clustered_vectors(rows, 384, bench.seed).astype(np.float32)
    path = bench.dataset(f"everyday-embeddings-{rows}-parquet", lambda path: write_vectors(path, matrix))
    return bench.spark.read.parquet(path)


def _links(bench: Bench, rows: int) -> DataFrame:
    """Five communities of named accounts. Four links in five stay inside one."""
    random, vertices = np.random.default_rng(bench.seed), rows // 15 // 5 * 5
    src, dst = random.integers(vertices, size=(2, rows))
    dst = np.where(random.random(rows) < 0.8, dst - dst % 5 + src % 5, dst)
    links = bench.spark.createDataFrame(pd.DataFrame({"src": src, "dst": dst}))
    return links.selectExpr("concat('account-', src) AS src", "concat('account-', dst) AS dst")


_MAKERS = {
    "events": _events,
    "flights": _flights,
    "articles": _articles,
    "embeddings": _embeddings,
    "links": _links,
}
