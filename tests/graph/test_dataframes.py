"""The public functions on real Spark."""

import datetime
import decimal
import re

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F
from scipy import linalg
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import normalized_mutual_info_score as agreement

import rds_spark as rds

from .support import (
    adjacency,
    clique,
    exact_resistances,
    generalized_eigenvalues,
    joined,
    nearest_agrees,
    path,
    planted,
    topical_texts,
)


@pytest.fixture
def stored(spark, tmp_path):
    def stored(**columns):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet"
        pd.DataFrame(columns).to_parquet(file, row_group_size=5000)
        return spark.read.parquet(str(file))

    return stored


@pytest.fixture
def spread(monkeypatch):
    """Solve from the driver, as for a graph too large for one task."""
    monkeypatch.setattr("rds_spark.graph.edges.EDGES_IN_ONE_TASK", 0)


def values(df, key="id"):
    return np.array([row[-1] for row in df.orderBy(key).collect()])


def held(spark):
    return spark.sparkContext._jsc.getPersistentRDDs().keySet().toArray()


def test_football_conferences(stored, shared_data):
    text = (shared_data / "football.gml").read_text()
    heads, tails = np.array(re.findall(r"source (\d+)\s+target (\d+)", text), int).T
    found = rds.spectral_clusters(stored(src=heads, dst=tails), 12)
    labels, report, matrix = values(found), rds.graph_report(found), adjacency(heads, tails)
    assert agreement(labels, re.findall(r"value (\d+)", text)) >= 0.9
    assert report.cluster_sizes == tuple(np.bincount(labels)) == tuple(sorted(report.cluster_sizes)[::-1])
    surplus = matrix - np.outer(matrix.sum(axis=1), matrix.sum(axis=1)) / matrix.sum()
    assert report.modularity == pytest.approx(surplus[labels[:, None] == labels].sum() / matrix.sum())


def test_two_disjoint_stars(stored):
    edges = stored(src=["a"] * 40 + ["b"] * 3, dst=[f"leaf {at}" for at in range(43)])
    found = dict(rds.spectral_clusters(edges, 2).collect())
    assert found == {"a": 0, "b": 1} | {f"leaf {at}": int(at >= 40) for at in range(43)}


def test_every_vertex_gets_a_label(stored):
    heads, tails = joined(clique(range(8)), clique(range(8, 16)), ([0, 0, 17, 18], [8, 16, 17, 19]))
    edges = stored(src=heads.astype(np.int32), dst=tails, weight=[1] * (len(heads) - 1) + [0])
    found = rds.spectral_clusters(edges, 2)
    assert found.dtypes == [("id", "bigint"), ("cluster", "int")]
    labels = values(found)
    assert len(labels) == 20  # 16 is only a dst, 17 only in a loop, 18 and 19 only in an edge of no weight
    assert labels.tolist() == [0] * 8 + [1] * 8 + [0, -1, -1, -1]
    assert rds.graph_report(found).cluster_sizes == (9, 8)


def test_wide_weights_and_a_hanging_vertex_across_tasks(spark, stored, spread, monkeypatch):
    monkeypatch.setattr("rds_spark.graph.matrix.ENTRIES_PER_BAND", 400)
    heads, tails = joined(clique(range(20)), clique(range(20, 40)), ([0, 1, 39], [20, 21, 40]))
    weights = np.random.default_rng(0).lognormal(0, 3, len(heads))
    weights[-3:] = 1e5, 1e5, 1e-200
    before = set(held(spark))
    found = rds.spectral_clusters(stored(src=heads, dst=tails, weight=weights), 2)
    assert values(found).tolist() == [1] * 20 + [0] * 21
    assert rds.graph_report(found).log_weights
    assert set(held(spark)) <= before


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("decimal(20,2)", lambda at: decimal.Decimal(at) / 4),
        ("timestamp", lambda at: datetime.datetime(2026, 1, 1, at)),
        ("struct<kind:string,number:long>", lambda at: (None if at % 2 else "user", 2**60 + at)),
    ],
    ids=["decimal", "timestamp", "struct"],
)
def test_ids_of_any_type(spark, kind, name):
    rows = [(name(a), name(b)) for a, b in [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 5), (5, 3)]]
    edges = spark.createDataFrame(rows, f"`from.x` {kind}, `to` {kind}")
    found = dict(rds.spectral_clusters(edges, 2, src="from.x", dst="to").collect())
    assert [found[name(at)] == found[name(0)] for at in range(6)] == [True] * 3 + [False] * 3


def test_an_embedding_across_tasks_is_that_of_scipy(spark, stored, spread, as_on_a_cluster):
    heads, tails = planted(300, 12_000, 3, 0.1)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(heads))
    edges, before = stored(src=heads, dst=tails, weight=weights).repartition(3), set(held(spark))
    found = rds.spectral_embedding(edges, 2, regularization=0)
    report, matrix = rds.graph_report(found), adjacency(heads, tails, weights)
    degrees = np.diag(matrix.sum(axis=1))
    expected, vectors = linalg.eigh(degrees - matrix, degrees / degrees.sum())
    assert report.converged
    np.testing.assert_allclose(
        report.eigenvalues, expected[:3] / degrees.sum(), atol=1e-3 * report.eigenvalues[-1]
    )
    np.testing.assert_allclose(np.abs(values(found)), np.abs(vectors[:, 1:3]), atol=0.02)
    assert set(held(spark)) <= before


def test_neighbours_unroll_a_swiss_roll(stored):
    points, height = datasets.make_swiss_roll(1000, random_state=0)
    table = stored(id=range(1000), x=list(points))
    nearest = rds.nearest_neighbors(table, None, "id", "x", 8, metric="euclidean")
    line = values(rds.spectral_embedding(nearest, 1, src="query", dst="neighbor"))
    assert abs(np.corrcoef(line[:, 0], height)[0, 1]) > 0.98


def test_what_has_not_converged_says_so(stored):
    edges = stored(src=range(500), dst=range(1, 501))
    with pytest.warns(rds.ConvergenceWarning, match="after 10 passes"):
        report = rds.graph_report(rds.spectral_embedding(edges, 1, max_passes=10))
    assert not report.converged
    assert report.residual > 1e-3


def test_by_default_what_has_not_converged_is_an_error(stored, spread, monkeypatch):
    monkeypatch.setattr("rds_spark.graph.spectral.pass_limit", lambda *_: 2)
    with pytest.raises(rds.LimitError, match=r"residual of .* after 2 passes"):
        rds.spectral_embedding(stored(src=range(500), dst=range(1, 501)), 1)


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ({"weight": [1, -2.5]}, rds.DataError, "'weight' has a negative weight, -2.5"),
        ({"weight": [1, np.inf]}, rds.DataError, "'weight' has the weight, inf"),
        ({"weight": [1, None]}, rds.DataError, "'weight' has a null"),
        ({"weight": ["a", "b"]}, rds.ParameterError, "'weight' has type string"),
        ({"dst": pd.array([1, None], "Int64")}, rds.DataError, "'dst' has a null"),
        ({"dst": ["1", "2"]}, rds.ParameterError, "types bigint and string"),
        ({"dst": [1, 0]}, rds.ParameterError, "needs 3 vertices, and the graph has 2"),
    ],
)
def test_bad_edges(stored, columns, error, message):
    with pytest.raises(error, match=message):
        rds.spectral_clusters(stored(**{"src": [0, 1], "dst": [1, 2], **columns}), 3)


def test_too_many_vertices_are_refused_in_the_first_pass(spark):
    edges = spark.range(50_000).selectExpr("id AS src", "-id AS dst")
    with pytest.raises(rds.LimitError, match=r"more than 85,000 vertices.* Lower k"):
        rds.spectral_clusters(edges, 1000)


def test_resistances_across_tasks(spark, stored, spread):
    heads, tails = joined(planted(60, 1500, 1, 0), path([0, 60, 61]))
    found = rds.effective_resistances(stored(src=heads, dst=tails), eps=0.5, delta=1e-6)
    rows, matrix = found.toPandas(), adjacency(heads, tails)
    np.testing.assert_array_equal(np.triu(matrix, 1), np.triu(adjacency(rows.src, rows.dst, rows.weight)))
    np.testing.assert_allclose(rows.resistance, exact_resistances(matrix)[rows.src, rows.dst], rtol=0.5)
    assert sorted(rows[rows.bridge].dst) == [60, 61]
    assert (rows.src < rows.dst).all()


def test_a_sparsifier_is_the_same_for_any_partitions(stored):
    heads, tails = joined(clique(range(500)), path([0, 500]))
    edges = stored(src=heads, dst=tails)
    first, second = (
        rds.sparsify(it, 0.8).orderBy("src", "dst").toPandas() for it in (edges, edges.repartition(5))
    )
    pd.testing.assert_frame_equal(first, second)
    sparser = adjacency(first.src, first.dst, first.weight)
    assert np.abs(generalized_eigenvalues(sparser, adjacency(heads, tails)) - 1).max() <= 0.8
    assert len(first) < len(heads) / 5
    assert sparser[0, 500] == 1


def test_rows_that_cannot_be_held_go_to_scratch(refusing, stored, tmp_path):
    heads, tails = path(range(5))
    with rds.scratch(tmp_path / "scratch"):
        found = rds.effective_resistances(stored(src=heads, dst=tails))
        assert sorted(map(tuple, found.collect())) == [(at, at + 1, 1.0, 1.0, True) for at in range(4)]


def test_lsa_is_that_of_scikit_learn_and_finds_planted_topics(stored):
    texts = topical_texts(400, 4, 200, 40)
    df = stored(id=range(402), text=[*texts, None, "unheard"])
    model = rds.lsa(df, "text", 4)
    peer = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform([*texts, "unheard"]).toarray()
    np.testing.assert_allclose(model.singular_values, linalg.svdvals(peer)[:4])
    found = [row.embedding for row in rds.from_bytes(model.to_bytes()).transform(df).orderBy("id").collect()]
    assert found[400:] == [None, None]
    np.testing.assert_allclose(found[:400], model.predict(texts), atol=1e-12)
    assert nearest_agrees(found[:400], np.arange(400) % 4) > 0.99


def test_word_embeddings_factorize_the_shifted_pmi_and_find_planted_topics(stored):
    texts = topical_texts(3000, 4, 100, 20)
    df = stored(text=texts).select(F.split("text", " ").alias("tokens"))
    found = rds.word_embeddings(df, "tokens", 4, window=2, negatives=1.1)
    codes, together = np.array([re.findall(r"\d+", it) for it in texts], int), np.zeros((100, 100))
    for distance, weight in ((1, 2), (2, 1)):
        np.add.at(together, (codes[:, :-distance], codes[:, distance:]), weight)
    together += together.T
    contexts = together.sum(axis=0) ** 0.75
    ratios = together / together.sum(axis=1, keepdims=True) / (contexts / contexts.sum())
    left, singular, _ = linalg.svd(np.log(np.maximum(ratios / 1.1, 1)))
    rows = found.orderBy(F.expr("int(substr(word, 2))")).toPandas()
    np.testing.assert_array_equal(rows["count"], np.bincount(codes.ravel()))
    np.testing.assert_allclose(
        np.abs(np.stack(rows.embedding)), np.abs(left[:, :4]) * singular[:4] ** 0.5, atol=1e-7
    )
    assert nearest_agrees(np.stack(rows.embedding), np.arange(100) % 4) == 1


def test_node_embeddings_find_planted_communities(stored):
    heads, tails = planted(600, 9000, 4, 0.25, power=2.8)
    edges = stored(src=[f"{it:03}" for it in heads], dst=[f"{it:03}" for it in tails])
    found = rds.node_embeddings(edges, 4, window=3)
    assert nearest_agrees(values(found), np.arange(600) % 4) > 0.98


def test_too_few_words(stored):
    with pytest.raises(rds.DataError, match="min_count = 2 leaves 1"):
        rds.lsa(stored(text=["a b", "a c"]), "text", 2)
