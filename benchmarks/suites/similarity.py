"""Similar pairs and neighbours, beside MLlib's LSH and rensa."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.ml import feature
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Vectors
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from rensa import RMinHash
from sklearn.neighbors import NearestNeighbors

import rds_spark as rds
from benchmarks.harness import Bench, Run
from benchmarks.similarity_inputs import Corpus, clustered_vectors, write_vectors
from rds_spark.core.similarity.lsh import jaccard_banding

TITLE = "Similarity"
_RECALL = 0.99
_K, _WIDTH, _QUERIES = 10, 64, 100


def run(bench: Bench) -> None:
    def corpus(name: str, rows: int, **options: object) -> Corpus:
        rows = int(rows * bench.scale)
        return Corpus(f"{_count(rows)} {name}", rows, **options)

    by_mllib, by_rensa = ("`approxSimilarityJoin`", mllib_pairs), ("rensa in Spark", rensa_pairs)
    pairs(bench, corpus("texts, Parquet", 100_000), [by_mllib, by_rensa])
    pairs(bench, corpus("texts, filtered Parquet", 100_000), [by_rensa])
    pairs(bench, corpus("texts, Connect", 100_000), [by_rensa])
    # The peers list a bucket's pairs, which common tokens make quadratic. This is a size that one finishes.
    short = {"words": 9, "common": 4, "edits": 1, "ngram": 1, "threshold": 0.7}
    pairs(bench, corpus("short records, Parquet", 50_000, **short), [by_rensa])
    neighbors(bench, int(100_000 * bench.scale))


def pairs(bench: Bench, corpus: Corpus, peers: list) -> None:
    if not bench.wants("Similar pairs", corpus.name):
        return
    path = _stored(bench, corpus)
    judge = functools.partial(corpus.judge, path)

    def ours() -> np.ndarray:
        found = rds.similar_pairs(df, "id", "text", threshold=corpus.threshold, ngram=corpus.ngram)
        return _fetched(found, "left", "right")

    with bench.session(corpus.name) as spark:
        df = spark.read.parquet(f"{path}/rows")
        if "filtered" in corpus.name:  # It drops no row, so the planted pairs still give the recall.
            df = df.where("id >= 0 AND NOT startswith(text, 'deleted:')")
        theirs = [Run(name, functools.partial(find, df, corpus), judge) for name, find in peers]
        bench.compare(corpus.name, [Run("Similar pairs", ours, judge)], theirs)


def mllib_pairs(df: DataFrame, corpus: Corpus) -> np.ndarray:
    """MLlib has one hash in a band. It gets the fewest bands that reach the recall."""
    words = feature.Tokenizer(inputCol="text", outputCol="words").transform(df)
    shingles = feature.NGram(n=corpus.ngram, inputCol="words", outputCol="shingles").transform(words)
    hashing = feature.HashingTF(inputCol="shingles", outputCol="set", numFeatures=1 << 30, binary=True)
    sets = hashing.transform(shingles).select("id", "set")
    tables = int(np.ceil(np.log(1 - _RECALL) / np.log(1 - corpus.threshold)))
    model = feature.MinHashLSH(inputCol="set", outputCol="hashes", numHashTables=tables, seed=0).fit(sets)
    hashed = model.transform(sets).cache()
    joined = model.approxSimilarityJoin(hashed, hashed, 1 - corpus.threshold + 1e-9)
    found = _fetched(joined.where("datasetA.id < datasetB.id"), "datasetA.id", "datasetB.id")
    hashed.unpersist()
    return found


def rensa_pairs(df: DataFrame, corpus: Corpus) -> np.ndarray:
    """Our bands on rensa's signatures, a join of the buckets, and verification by Python's sets."""
    bands, per_band = jaccard_banding(corpus.threshold, _RECALL)
    factors = np.random.default_rng(0).integers(0, 2**63, (bands, per_band)) | 1

    def band(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            shingles = map(corpus.shingles, batch.column("text").to_pylist())
            digests = RMinHash.digest_matrix_from_token_sets(shingles, bands * per_band, 0).to_rows()
            keys = (np.array(digests, np.int64).reshape(-1, bands, per_band) * factors).sum(axis=2)
            yield pa.record_batch(
                {"id": np.repeat(batch.column("id").to_numpy(), bands), "key": keys.ravel()}
            )

    def verify(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            exact = list(
                map(corpus.similarity, batch.column("one").to_pylist(), batch.column("other").to_pylist())
            )
            yield batch.select(["a", "b"]).filter(pa.array(np.array(exact) >= corpus.threshold))

    buckets = df.mapInArrow(band, "id long, key long").groupBy("key").agg(F.collect_list("id").alias("ids"))
    firsts = buckets.where(F.size("ids") > 1).select(F.explode("ids").alias("a"), "ids")
    candidates = firsts.select("a", F.explode("ids").alias("b")).where("a < b").distinct()
    texts = candidates.join(df.toDF("a", "one"), "a", "inner").join(df.toDF("b", "other"), "b", "inner")
    return _fetched(texts.mapInArrow(verify, "a long, b long"), "a", "b")


def neighbors(bench: Bench, rows: int) -> None:
    name = f"{_QUERIES} queries, {_count(rows)} x {_WIDTH}, Parquet"
    if not bench.wants("Nearest neighbours", name):
        return
    matrix, df = _vectors(bench, rows + _QUERIES, slice(_QUERIES, None))
    points, queries = _vectors(bench, rows + _QUERIES, slice(_QUERIES))
    truth = NearestNeighbors(n_neighbors=_K).fit(matrix).kneighbors(points)[1]

    def ours() -> np.ndarray:
        return _fetched(
            rds.nearest_neighbors(df, queries, "id", "x", _K, metric="euclidean"), "query", "neighbor"
        )

    def by_mllib() -> np.ndarray:
        """These settings give it the fewest candidates at a recall of 0.99."""
        table = df.select("id", array_to_vector("x").alias("x"))
        lsh = feature.BucketedRandomProjectionLSH(inputCol="x", outputCol="hashes", seed=0)
        model = lsh.setBucketLength(2.0).setNumHashTables(3).fit(table)
        hashed = model.transform(table).cache()
        found = [
            (query, row.id)
            for query, point in enumerate(points)
            for row in model.approxNearestNeighbors(hashed, Vectors.dense(point), _K).select("id").collect()
        ]
        hashed.unpersist()
        return np.array(found)

    recall = functools.partial(_recall, truth)
    bench.compare(
        name,
        [Run("Nearest neighbours", ours, recall)],
        [Run("BucketedRandomProjectionLSH", by_mllib, recall)],
        floor=bench.read_floor(df),
    )


def _recall(truth: np.ndarray, found: np.ndarray) -> str:
    return f"recall {(truth[found[:, 0]] == found[:, 1:]).sum() / truth.size:.4f}"


def _vectors(bench: Bench, rows: int, part: slice) -> tuple[np.ndarray, DataFrame]:
    matrix = clustered_vectors(rows, _WIDTH, bench.seed)[part]
    path = bench.dataset(f"vectors-{len(matrix)}-of-{rows}", lambda path: write_vectors(path, matrix))
    return matrix, bench.spark.read.parquet(path)


def _stored(bench: Bench, corpus: Corpus) -> str:
    name = f"texts-{corpus.alphabet}-{corpus.rows}x{corpus.words}"
    return bench.dataset(name, lambda path: corpus.write(path, bench.seed))


def _fetched(df: DataFrame, *columns: str) -> np.ndarray:
    return df.select(*columns).toDF("a", "b").toPandas().to_numpy()


def _count(rows: int) -> str:
    return f"{rows / 1e6:g}M" if rows >= 1e6 else f"{rows / 1e3:g}k"
