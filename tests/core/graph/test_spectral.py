"""Eigenvectors and clusters, without Spark."""

import numpy as np
import pytest
from scipy import linalg
from scipy.sparse import csgraph
from sklearn import datasets, neighbors
from sklearn.metrics import normalized_mutual_info_score as agreement

from rds_spark.core.graph.eigensolver import lowest_eigenpairs
from rds_spark.core.graph.laplacian import Laplacian
from rds_spark.core.graph.row_blocks import Entries, RowPartitioner, multiply
from rds_spark.core.graph.stats import GraphStats

from .support import adjacency, clique, in_memory, joined, labels, path, planted


def solved(graph, count, regularization=None, tolerance=1e-3, max_passes=10_000):
    laplacian = Laplacian.of(GraphStats.of(graph), regularization)
    *_, found = lowest_eigenpairs(graph, laplacian, count, tolerance, max_passes, 0)
    return laplacian, found


def test_row_blocks_sum_repeats_and_both_directions_and_keep_a_loop_single():
    random = np.random.default_rng(0)
    heads, tails = random.integers(40, size=(2, 900))
    weights, vectors = random.choice([0, 0.1, 1, 300], 900), random.normal(size=(40, 3))
    graph, matrix = in_memory(heads, tails, weights, parts=7), adjacency(heads, tails, weights)
    np.testing.assert_allclose(multiply(graph, vectors), matrix @ vectors, rtol=1e-10)
    assert GraphStats.of(graph).edges == np.count_nonzero(np.triu(matrix))


def test_components_are_those_of_scipy():
    heads, tails = planted(600, 400, 1, 0)
    count, expected = csgraph.connected_components(adjacency(heads, tails))
    stats = GraphStats.of(in_memory(heads, tails))
    assert stats.counts["components"] == count == len(set(zip(expected, stats.components, strict=True)))


@pytest.mark.parametrize("is_distributed", [False, True], ids=["double precision", "single first"])
@pytest.mark.parametrize(
    "ends",
    [
        planted(400, 6000, 4, 0.3),
        planted(400, 6000, 4, 0.3, power=2.3),
        joined(planted(300, 3000, 3, 0.1), clique(range(300, 340)), path(range(340, 400))),
        path(range(500)),
    ],
    ids=["even", "power law", "components", "path"],
)
def test_eigenvalues_are_those_of_scipy_within_the_residual(ends, is_distributed):
    heads, tails = ends
    heads, tails = heads[heads != tails], tails[heads != tails]  # SciPy ignores loops
    weights = np.random.default_rng(0).uniform(1, 2, len(heads))
    graph = in_memory(heads, tails, weights)
    graph.is_distributed = is_distributed
    _, found = solved(graph, 6, regularization=0)
    normalized = csgraph.laplacian(adjacency(heads, tails, weights), normed=True)
    expected = linalg.eigvalsh(normalized)[:6]
    misses = np.linalg.norm(normalized @ found.vectors - found.vectors * found.values, axis=0)
    assert found.residual <= 1e-3
    assert misses.max() <= 1.001 * found.residual * expected[-1] + 1e-14
    np.testing.assert_allclose(found.values, expected, rtol=0, atol=1e-3 * expected[-1])


def test_regularized_eigenvalues_are_those_of_the_stated_matrix():
    heads, tails = np.unique(np.sort(planted(400, 5000, 4, 0.3, power=2.3), axis=0), axis=1)
    matrix = adjacency(heads, tails)
    degrees = np.maximum(matrix.sum(axis=1), 1.5 * matrix.sum(axis=1).mean())
    expected = 1 - linalg.eigvalsh(matrix / np.sqrt(np.outer(degrees, degrees)))[::-1]
    _, found = solved(in_memory(heads, tails), 4, regularization=1.5, tolerance=1e-8)
    np.testing.assert_allclose(found.values, expected[:4], atol=1e-8)


def test_distinct_communities_take_few_passes():
    graph = in_memory(*planted(4000, 80_000, 8, 0.4))
    solved(graph, 8)
    assert graph.passes <= 12


def test_a_faint_split_of_a_clique_is_not_missed_although_any_vector_has_a_small_residual():
    heads, tails = clique(range(300))
    weights = np.where(heads % 2 == tails % 2, 1.01, 1.0)
    assert agreement(labels(heads, tails, 2, weights), np.arange(300) % 2) == 1


def test_passes_that_run_out_leave_an_honest_residual():
    graph = in_memory(*path(range(2000)))
    _, found = solved(graph, 2, max_passes=40)
    assert graph.passes == 40
    assert found.residual > 0.1


CORE = planted(2000, 30_000, 4, 0.2, power=2.5)
NUISANCES = {
    "dangling paths": [path([at, *range(2000 + 10 * at, 2010 + 10 * at)]) for at in range(10)],
    "dangling cliques": [
        joined(clique(range(2000 + 8 * at, 2008 + 8 * at)), path([at, 2000 + 8 * at])) for at in range(10)
    ],
    "stray cliques": [clique(range(2000 + 12 * at, 2012 + 12 * at)) for at in range(10)],
    "heavy edges": [tuple(np.full(1000, end) for end in (1990 + at, 1980 + at)) for at in range(5)],
}


@pytest.mark.parametrize("nuisance", NUISANCES)
def test_small_sets_do_not_take_the_clusters(nuisance):
    found = labels(*joined(CORE, *NUISANCES[nuisance]), 4)
    assert agreement(found[:2000], np.arange(2000) % 4) > 0.95


@pytest.mark.parametrize("mixing", [0.1, 0], ids=["by eigenvectors", "by whole components"])
def test_stray_components_are_in_no_cluster(mixing):
    strays = [clique(range(at, at + 3)) for at in range(400, 1000, 3)]
    found = labels(*joined(planted(400, 6000, 4, mixing), *strays, ([1001], [1001])), 4)
    assert agreement(found[:400], np.arange(400) % 4) == 1
    assert set(found[:400]) == {0, 1, 2, 3}
    assert set(found[400:]) == {-1}


def test_components_past_the_kth_share_a_cluster_unless_they_are_small():
    ends = joined(*(path(range(*it)) for it in [(0, 900), (900, 1700), (1700, 2400), (2400, 2450)]))
    np.testing.assert_array_equal(labels(*ends, 2), np.repeat([0, 1, 0, -1], [900, 800, 700, 50]))


def test_a_major_component_gets_a_cluster_before_another_is_split_further():
    star = np.full(99, 600), np.arange(601, 700)
    found = labels(*joined(planted(600, 9000, 3, 0.02), star), 3)
    assert len(set(found[600:])) == 1
    assert found[600] not in found[:600]
    assert len(set(found)) == 3


def test_regularizing_spares_a_graph_of_neighbours():
    points, height = datasets.make_swiss_roll(1500, random_state=0)
    nearest = neighbors.kneighbors_graph(points, 10).tocoo()
    laplacian, found = solved(in_memory(nearest.row, nearest.col), 2)
    assert abs(np.corrcoef(found.vectors[:, 1] / np.sqrt(laplacian.degrees), height)[0, 1]) > 0.98


def test_small_clusters_beside_a_large_one_are_found():
    large = planted(40_000, 400_000, 1, 0)
    small = [joined(clique(range(at, at + 30)), path([at % 100, at])) for at in range(40_000, 40_090, 30)]
    found = labels(*joined(large, *small), 4)
    assert agreement(found[100:], np.maximum(np.arange(100, 40_090) - 39_970, 0) // 30) == 1


def test_repeats_are_summed_as_they_arrive(monkeypatch):
    monkeypatch.setattr("rds_spark.core.graph.row_blocks._BUFFER_BYTES", 1000)
    heads, tails = np.random.default_rng(0).integers(5, size=(2, 30, 40), dtype=np.int32)
    inbox = [Entries(*ends, np.ones(40, np.uint8)).mirrored() for ends in zip(heads, tails, strict=True)]
    block = RowPartitioner.into(5, 1).collect(0, inbox * 10)
    np.testing.assert_array_equal(block.times(np.eye(5)), 10 * adjacency(heads.ravel(), tails.ravel()))


def test_a_hub_loses_nothing_to_single_precision():
    graph = in_memory(np.zeros(300_000, int), np.arange(1, 300_001), parts=1)
    assert multiply(graph, np.full((300_001, 1), 0.1, np.float32))[0, 0] == pytest.approx(30_000, rel=1e-7)


def test_groups_that_weights_all_but_disconnect_converge():
    heads, tails = clique(range(90))
    weights = np.where(heads % 3 == tails % 3, 1 + np.sin(heads * tails) / 2, 1e-17)
    assert agreement(labels(heads, tails, 3, weights), np.arange(90) % 3) == pytest.approx(1)
