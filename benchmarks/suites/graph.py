"""Spectral clusters, resistances and embeddings, beside MLlib and scikit-learn."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.ml.clustering import PowerIterationClustering
from pyspark.ml.feature import Word2Vec
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import normalized_mutual_info_score

import rds_spark as rds
from benchmarks.harness import Bench, Run, computed

TITLE = "Graphs and embeddings"
_GROUPS, _MIXING, _EDGES_PER_VERTEX = 8, 0.3, 20
_TOPICS, _WORDS, _LENGTH, _ON_TOPIC = 20, 20_000, 100, 0.3
_K, _WINDOW, _FILES = 32, 5, 8


def run(bench: Bench) -> None:
    small = int(50_000 * bench.scale)
    for degrees in ("even", "power-law"):
        clusters(bench, small, degrees, "Parquet", target=15)
        clusters(bench, small, degrees, "computed", target=8)
        clusters(bench, 20 * small, degrees, "Parquet", target=None)
    resistances(bench, small)
    sparsifier(bench, int(4_000 * bench.scale))
    documents(bench, int(100_000 * bench.scale))
    words(bench, int(50_000 * bench.scale))
    nodes(bench, int(20_000 * bench.scale))


def clusters(bench: Bench, vertices: int, degrees: str, source: str, target: float | None) -> None:
    name = f"{_graph_name(vertices, degrees)}, {source}"
    if not bench.wants("Spectral clusters", name):
        return
    edges = _planted(bench, vertices, degrees)
    edges = computed(edges) if source == "computed" else edges

    def ours() -> tuple[pa.Table, str]:
        found = rds.spectral_clusters(edges, _GROUPS)
        return found.toArrow(), f", {rds.graph_report(found).passes} passes"

    def power_iteration() -> tuple[pa.Table, str]:
        return PowerIterationClustering(k=_GROUPS).assignClusters(edges).toArrow(), ""

    def agreement(found: tuple[pa.Table, str]) -> str:
        groups = found[0]["id"].to_numpy() % _GROUPS
        return f"NMI {normalized_mutual_info_score(groups, found[0]['cluster'].to_numpy()):.3f}{found[1]}"

    peers = [Run("`PowerIterationClustering`", power_iteration, agreement)] if target else []
    bench.compare(name, [Run("Spectral clusters", ours, agreement, target)], peers, bench.read_floor(edges))


def resistances(bench: Bench, vertices: int) -> None:
    name = f"{_graph_name(vertices, 'power-law')}, Parquet"
    if not bench.wants("Effective resistances", name):
        return
    edges = _planted(bench, vertices, "power-law")

    def foster(found: DataFrame) -> str:
        report, (total,) = rds.graph_report(found), found.agg(F.sum(found.weight * found.resistance)).first()
        return f"leverages sum to {total / (report.vertices - report.components):.4f} of the rank"

    ours = Run("Effective resistances", lambda: rds.effective_resistances(edges), foster)
    bench.compare(name, [ours], [], bench.read_floor(edges))


def sparsifier(bench: Bench, vertices: int) -> None:
    name = f"{_count(vertices)} vertices, all {_count(round(vertices**2 / 2))} edges, Parquet"
    if not bench.wants("Sparsifier", name):
        return
    table = lambda: pa.table(list(np.triu_indices(vertices, 1)), ["src", "dst"])  # noqa: E731
    edges = bench.spark.read.parquet(_stored(bench, f"clique-{vertices}", table))

    def error(found: DataFrame) -> str:
        heads, tails, weights = (it.to_numpy() for it in found.toArrow().columns)
        matrix = np.zeros((vertices, vertices))
        matrix[heads, tails] = matrix[tails, heads] = weights
        ratios = np.linalg.eigvalsh(np.diag(matrix.sum(axis=1)) - matrix)[1:] / vertices
        return f"{len(heads):,} edges, spectrum {ratios[0]:.2f} to {ratios[-1]:.2f}"

    bench.compare(name, [Run("Sparsifier", lambda: rds.sparsify(edges), error)], [], bench.read_floor(edges))


def documents(bench: Bench, count: int) -> None:
    name = f"{_count(count)} texts of {_LENGTH} words, k = {_K}, Parquet"
    if not bench.wants("LSA", name):
        return
    path = _texts(bench, count)
    df = bench.spark.read.parquet(path)

    def ours() -> tuple[np.ndarray, np.ndarray]:
        return _vectors(rds.lsa(df, "text", _K).transform(df).select("id", "embedding"))

    def scikit_learn() -> tuple[np.ndarray, np.ndarray]:
        table = pq.read_table(path)
        rows = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(table["text"].to_pylist())
        return table["id"].to_numpy(), TruncatedSVD(_K, random_state=0).fit_transform(rows)

    def accuracy(found: tuple[np.ndarray, np.ndarray]) -> str:
        return f"{_nearest(_TOPICS, found)}, {np.mean(found[1] ** 2) * _K:.2%} explained"

    peer = Run("`TfidfVectorizer`, `TruncatedSVD`", scikit_learn, accuracy)
    bench.compare(name, [Run("LSA", ours, accuracy)], [peer], bench.read_floor(df))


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


def nodes(bench: Bench, vertices: int) -> None:
    name = f"{_graph_name(vertices, 'power-law')}, k = {_K}, Parquet"
    if not bench.wants("Node embeddings", name):
        return
    edges = _planted(bench, vertices, "power-law")

    def walks() -> pa.Table:
        """Ten walks of 20 steps from each vertex, as many steps as ours take. The peer gets them for free."""
        ends = np.array([it.to_numpy() for it in edges.toArrow().columns])
        heads, tails = np.concatenate([ends, ends[::-1]], axis=1)
        tails, degrees = tails[np.argsort(heads)], np.bincount(heads)
        random, paths = np.random.default_rng(bench.seed), [np.tile(np.flatnonzero(degrees), 10)]
        for _ in range(20):
            paths.append(tails[np.cumsum(degrees)[paths[-1]] - 1 - random.integers(degrees[paths[-1]])])
        return pa.table({"walk": _spelled(np.column_stack(paths))})

    walked = bench.spark.read.parquet(_stored(bench, f"walks-{vertices}", walks))
    accuracy = functools.partial(_nearest, _GROUPS)
    ours = Run("Node embeddings", lambda: _vectors(rds.node_embeddings(edges, _K)), accuracy)
    peer = Run("`Word2Vec` on given walks", lambda: _word2vec(walked), accuracy)
    bench.compare(name, [ours], [peer], bench.read_floor(edges))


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


def _planted(bench: Bench, vertices: int, degrees: str) -> DataFrame:
    """Vertex v is in group v % _GROUPS. A share _MIXING of the edges ignore the groups."""

    def table() -> pa.Table:
        random, edges = np.random.default_rng(bench.seed), vertices * _EDGES_PER_VERTEX
        power = 1 if degrees == "even" else 3  # which gives degrees a tail of exponent 2.5
        home = random.integers(_GROUPS, size=edges)
        away = np.where(random.random(edges) < _MIXING, random.integers(_GROUPS, size=edges), home)
        ranks = (random.random((2, edges)) ** power * (vertices // _GROUPS)).astype(np.int64)
        return pa.table({"src": ranks[0] * _GROUPS + home, "dst": ranks[1] * _GROUPS + away})

    return bench.spark.read.parquet(_stored(bench, f"planted-{vertices}-{degrees}", table))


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


def _graph_name(vertices: int, degrees: str) -> str:
    return f"{_count(vertices)} vertices, {_count(vertices * _EDGES_PER_VERTEX)} edges, {degrees} degrees"


def _count(number: int) -> str:
    return f"{number / 1e6:g}M" if number >= 1e6 else f"{number / 1e3:g}k"
