"""Spectral clusters and word embeddings, beside MLlib and the libraries of one machine."""

import functools
from collections.abc import Callable
from pathlib import Path

import igraph
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.ml.clustering import PowerIterationClustering
from pyspark.ml.feature import Word2Vec
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse
from sklearn.cluster import SpectralClustering
from sklearn.metrics import normalized_mutual_info_score

import rds_spark as rds
from benchmarks.harness import Bench, Run

TITLE = "Graphs and embeddings"
_GROUPS, _MIXING, _EDGES_PER_VERTEX = 8, 0.3, 20
_TOPICS, _WORDS, _LENGTH, _ON_TOPIC = 20, 20_000, 100, 0.3
_K, _WINDOW, _FILES = 32, 5, 8


def run(bench: Bench) -> None:
    clusters(bench, int(50_000 * bench.scale), "Parquet")
    clusters(bench, int(50_000 * bench.scale), "Connect")
    words(bench, int(50_000 * bench.scale))


def clusters(bench: Bench, vertices: int, source: str) -> None:
    name = f"{_graph_name(vertices)}, {source}"
    if bench.wants("Spectral clusters", name):
        path = _planted(bench, vertices)
        with bench.session(name) as spark:
            _clusters(bench, spark.read.parquet(path), name)


def _clusters(bench: Bench, edges: DataFrame, name: str) -> None:
    def ours() -> tuple[pa.Table, str]:
        found = rds.spectral_clusters(edges, _GROUPS)
        return found.toArrow(), f", {rds.graph_report(found).passes} passes"

    def power_iteration() -> tuple[pa.Table, str]:
        return PowerIterationClustering(k=_GROUPS).assignClusters(edges).toArrow(), ""

    def collected() -> tuple[np.ndarray, np.ndarray]:
        ids, ends = np.unique([it.to_numpy() for it in edges.toArrow().columns], return_inverse=True)
        return ids, ends.reshape(2, -1)

    def scikit_learn() -> tuple[pa.Table, str]:
        ids, ends = collected()
        weights = sparse.csr_matrix((np.ones(ends.shape[1]), ends.astype(np.int32)), (len(ids), len(ids)))
        peer = SpectralClustering(
            _GROUPS, affinity="precomputed", eigen_solver="lobpcg", assign_labels="cluster_qr", random_state=0
        )
        return pa.table({"id": ids, "cluster": peer.fit_predict(weights + weights.T)}), ""

    def leiden() -> tuple[pa.Table, str]:
        ids, ends = collected()
        found = igraph.Graph(len(ids), ends.T).community_leiden("modularity")
        return pa.table({"id": ids, "cluster": found.membership}), ""

    def agreement(found: tuple[pa.Table, str]) -> str:
        groups = found[0]["id"].to_numpy() % _GROUPS
        return f"NMI {normalized_mutual_info_score(groups, found[0]['cluster'].to_numpy()):.3f}{found[1]}"

    peers = [Run("igraph's Leiden, collected", leiden, agreement)]
    if "Connect" not in name:
        peers.append(Run("scikit-learn's spectral, collected", scikit_learn, agreement))
        peers.append(Run("`PowerIterationClustering`", power_iteration, agreement))
    bench.compare(name, [Run("Spectral clusters", ours, agreement)], peers)


def words(bench: Bench, count: int) -> None:
    name = f"{_count(count)} texts of {_LENGTH} words, k = {_K}, Parquet"
    if not bench.wants("Word embeddings", name):
        return
    df, number = bench.spark.read.parquet(_texts(bench, count)), F.expr("bigint(substr(word, 2))")

    def ours() -> tuple[np.ndarray, np.ndarray]:
        return _vectors(rds.word_embeddings(df, "text", _K, window=_WINDOW).select(number, "embedding"))

    accuracy = functools.partial(_nearest, _TOPICS)
    peer = Run("`Word2Vec`", lambda: _word2vec(df.select(F.split("text", " "))), accuracy)
    bench.compare(name, [Run("Word embeddings", ours, accuracy)], [peer], bench.read_floor(df))


def _word2vec(sentences: DataFrame) -> tuple[np.ndarray, np.ndarray]:
    cores = sentences.sparkSession.sparkContext.defaultParallelism
    peer = Word2Vec(vectorSize=_K, windowSize=_WINDOW, numPartitions=cores, seed=0, inputCol="words")
    vectors = peer.fit(sentences.toDF("words")).getVectors()
    return _vectors(vectors.select(F.expr("bigint(substr(word, 2))"), vector_to_array("vector")))


def _vectors(df: DataFrame) -> tuple[np.ndarray, np.ndarray]:
    ids, vectors = df.toArrow().columns
    return ids.to_numpy(), pc.list_flatten(vectors).to_numpy().reshape(len(ids), -1)


def _nearest(groups: int, found: tuple[np.ndarray, np.ndarray]) -> str:
    """Say how many of 1,000 vectors have their nearest neighbour, by cosine, in their planted group."""
    ids, vectors = found
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
    asked = np.random.default_rng(0).choice(np.argsort(ids), 1000, replace=False)
    cosines = units[asked] @ units.T
    cosines[np.arange(1000), asked] = -1
    return f"{np.mean(ids[cosines.argmax(axis=1)] % groups == ids[asked] % groups):.1%} nearest in group"


def _planted(bench: Bench, vertices: int) -> str:
    """Vertex v is in group v % _GROUPS. A share _MIXING of the edges ignore the groups."""

    def table() -> pa.Table:
        random, edges = np.random.default_rng(bench.seed), vertices * _EDGES_PER_VERTEX
        power = 3  # which gives degrees a tail of exponent 2.5
        home = random.integers(_GROUPS, size=edges)
        away = np.where(random.random(edges) < _MIXING, random.integers(_GROUPS, size=edges), home)
        ranks = (random.random((2, edges)) ** power * (vertices // _GROUPS)).astype(np.int64)
        return pa.table({"src": ranks[0] * _GROUPS + home, "dst": ranks[1] * _GROUPS + away})

    return _stored(bench, f"planted-{vertices}-power-law", table)


def _texts(bench: Bench, count: int) -> str:
    """Words follow Zipf's law. Text t draws a share _ON_TOPIC from those equal to t modulo _TOPICS."""

    def table() -> pa.Table:
        random, ids = np.random.default_rng(bench.seed), np.arange(count)
        drawn = (_WORDS ** random.random((count, _LENGTH))).astype(np.int64) - 1
        own = drawn - drawn % _TOPICS + ids[:, None] % _TOPICS
        spelled = _spelled(np.where(random.random(drawn.shape) < _ON_TOPIC, own, drawn))
        return pa.table({"id": ids, "text": pc.binary_join(spelled, " ")})

    return _stored(bench, f"topics-{count}", table)


def _spelled(numbers: np.ndarray) -> pa.Array:
    spelled = pa.array([f"w{it}" for it in range(numbers.max() + 1)]).take(numbers.ravel())
    return pa.ListArray.from_arrays(np.arange(len(numbers) + 1, dtype=np.int32) * numbers.shape[1], spelled)


def _stored(bench: Bench, name: str, make: Callable[[], pa.Table]) -> str:
    def write(path: str) -> None:
        table = make()
        Path(path).mkdir()
        step = -(-len(table) // _FILES)
        for part in range(_FILES):
            pq.write_table(table.slice(part * step, step), f"{path}/part-{part}.parquet")

    return bench.dataset(name, write)


def _graph_name(vertices: int) -> str:
    return f"{_count(vertices)} vertices, {_count(vertices * _EDGES_PER_VERTEX)} edges, power-law degrees"


def _count(number: int) -> str:
    return f"{number / 1e6:g}M" if number >= 1e6 else f"{number / 1e3:g}k"
