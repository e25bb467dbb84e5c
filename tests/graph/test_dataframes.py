"""The graph functions on real Spark."""

import datetime
import decimal
import re

import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from sklearn import datasets
from sklearn.metrics import normalized_mutual_info_score as agreement

import rds_spark as rds

from ..core.graph.support import (
    adjacency,
    clique,
    exact_resistances,
    generalized_eigenvalues,
    joined,
    path,
    planted,
)
from .support import values


@pytest.fixture
def spread(monkeypatch):
    """Solve from the driver, as for a graph too large for one task."""
    monkeypatch.setattr("rds_spark.graph.edges.EDGES_IN_ONE_TASK", 0)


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
    monkeypatch.setattr("rds_spark.graph.matrix.ENTRIES_PER_BLOCK", 400)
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
        report.eigenvalues, expected[:3] / degrees.sum(), atol=1e-3 * expected[2] / degrees.sum()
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


def test_the_default_limit_on_passes_warns_alike(stored, spread, monkeypatch):
    monkeypatch.setattr("rds_spark.core.graph.spectral.pass_limit", lambda *_: 2)
    with pytest.warns(rds.ConvergenceWarning, match=r"residual of .* after 2 passes") as caught:
        found = rds.spectral_embedding(stored(src=range(500), dst=range(1, 501)), 1)
    assert caught.pop(rds.ConvergenceWarning).filename == __file__
    assert not rds.graph_report(found).converged


def test_resistances_that_have_not_converged_say_so(stored):
    heads, tails = planted(100, 300, 1, 0)
    with pytest.warns(rds.ConvergenceWarning, match="after 5 passes"):
        found = rds.effective_resistances(stored(src=heads, dst=tails), max_passes=5)
    assert not rds.graph_report(found).converged
    assert found.where("resistance > 0").count() == np.count_nonzero(np.triu(adjacency(heads, tails), 1))


def test_a_report_survives_select_and_cache(stored):
    edges = stored(src=[0, 1, 5], dst=[1, 2, 6])
    found = rds.spectral_clusters(edges, 2)
    cached = found.select("cluster").where("cluster = 0").cache()
    assert cached.count() == 3
    assert rds.graph_report(cached) is rds.graph_report(found.select("id"))
    assert rds.graph_report(cached).cluster_sizes == (3, 2)
    cached.unpersist()
    with pytest.raises(rds.ParameterError, match="does not derive"):
        rds.graph_report(edges)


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
