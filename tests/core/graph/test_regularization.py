"""The default regularization on graphs that a fixed one gets wrong, without Spark."""

import numpy as np
import pytest
from scipy import stats
from sklearn import cluster, datasets, neighbors
from sklearn.metrics import adjusted_rand_score as agreement
from sklearn.metrics.pairwise import rbf_kernel

from rds_spark.core.graph.eigensolver import lowest_eigenpairs
from rds_spark.core.graph.laplacian import Laplacian
from rds_spark.core.graph.stats import GraphStats

from .support import (
    adjacency,
    blocks,
    clique,
    in_memory,
    joined,
    labels,
    nearest_agrees,
    path,
    planted,
    solver,
)

UNEQUAL = blocks([0.04, 0.3], 0.0005)


def binary_tree(root, vertices):
    vertices = np.asarray(vertices)
    return np.append(root, vertices[np.arange(len(vertices) - 1) // 2]), vertices


def dangling(first):
    return {
        "nothing": [],
        "paths": [path([37 * at, *range(first + 10 * at, first + 10 * at + 10)]) for at in range(10)],
        "cliques": [
            joined(clique(range(first + 8 * at, first + 8 * at + 8)), path([37 * at, first + 8 * at]))
            for at in range(10)
        ],
        "a large tree": [binary_tree(5, range(first, first + 60))],
    }


@pytest.mark.parametrize("hanging", dangling(0))
@pytest.mark.parametrize("chances", [[0.04, 0.3], [0.04, 0.2, 0.9]], ids=["two", "three"])
def test_blocks_of_unequal_density(chances, hanging):
    size = 200 * len(chances)
    found = labels(*joined(blocks(chances, 0.0005), *dangling(size)[hanging]), len(chances))
    assert agreement(found[:size], np.arange(size) // 200) == 1


def test_a_large_dangling_tree_takes_no_cluster_from_even_blocks():
    found = labels(*joined(planted(2000, 20_000, 4, 0.03), binary_tree(5, range(2000, 2200))), 4)
    assert agreement(found[:2000], np.arange(2000) % 4) == 1
    assert set(found[2000:]) == {found[5]}


def test_a_loose_appendage_takes_no_cluster_from_larger_communities():
    appendage = joined(path(range(2000, 2060)), path(range(2000, 2060, 2)), path([5, 2000]))
    found = labels(*joined(planted(2000, 40_000, 4, 0.1), appendage), 4)
    assert agreement(found[:2000], np.arange(2000) % 4) == 1


@pytest.mark.parametrize(("factor", "gamma"), [(0.5, 35), (0.5, 50), (0.5, 100), (0.3, 20)])
def test_concentric_rings_are_split_as_by_scikit_learn(factor, gamma):
    points, rings = datasets.make_circles(400, factor=factor, noise=0.05, random_state=0)
    kernel, (heads, tails) = rbf_kernel(points, gamma=gamma), clique(range(400))
    found = labels(heads, tails, 2, kernel[heads, tails])
    peer = cluster.spectral_clustering(kernel, n_clusters=2, random_state=0)
    assert agreement(found, rings) == agreement(found, peer) == 1


@pytest.mark.parametrize("k", [1, 4])
def test_a_swiss_roll_under_a_kernel_unrolls(k):
    points, height = datasets.make_swiss_roll(1500, random_state=0)
    nearest = neighbors.kneighbors_graph(points, 10, mode="distance").tocoo()
    found, _ = solver(k + 1).embedding(in_memory(nearest.row, nearest.col, np.exp(-(nearest.data**2) / 2)))
    assert abs(stats.spearmanr(found[:, 0], height)[0]) > 0.99


WEIGHTS = {
    "log-uniform": lambda heads, tails, random: 10 ** random.uniform(0, 6, len(heads)),
    "log-normal": lambda heads, tails, random: random.lognormal(0, 3, len(heads)),
    "by community": lambda heads, tails, random: 100.0 ** np.minimum(heads % 4, tails % 4),
    "by vertex": lambda heads, tails, random: np.prod(10 ** random.uniform(0, 3, 800)[[heads, tails]], 0),
}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_weights_of_six_orders_of_magnitude_drown_no_community(kind):
    heads, tails = planted(800, 8000, 4, 0.15)
    weights, groups = WEIGHTS[kind](heads, tails, np.random.default_rng(0)), np.arange(800) % 4
    found, report = solver(4).clusters(in_memory(heads, tails, weights))
    assert agreement(found, groups) > 0.99
    matrix = adjacency(heads, tails, weights)
    surplus = matrix - np.outer(matrix.sum(axis=1), matrix.sum(axis=1)) / matrix.sum()
    assert report.modularity == pytest.approx(surplus[found[:, None] == found].sum() / matrix.sum())
    assert nearest_agrees(solver(4).embedding(in_memory(heads, tails, weights))[0], groups) > 0.99


def test_wide_weights_that_are_the_structure_stay():
    heads, tails = clique(range(400))
    random = np.random.default_rng(0)
    is_strong = (heads % 4 == tails % 4) & (random.random(len(heads)) < 0.08)
    weights = np.where(is_strong, 1e3, 1) * random.lognormal(0, 1, len(heads))
    found, report = solver(4).clusters(in_memory(heads, tails, weights))
    assert agreement(found, np.arange(400) % 4) > 0.98
    assert not report.log_weights


@pytest.mark.parametrize("regularization", [None, 0, 1])
@pytest.mark.parametrize("weight", [1e-8, 1e-16, 1e-200, 5e-324])
def test_a_vertex_that_hangs_on_goes_with_its_neighbour(weight, regularization):
    ends = np.array(joined(clique([0, 1, 2]), clique([3, 4, 5]), ([2, 5, 0], [3, 6, 7])))
    for shift in range(8):
        names = np.roll(np.arange(8), shift)
        graph = in_memory(*names[ends], np.array([1] * 7 + [weight] * 2))
        found = solver(2, regularization=regularization).clusters(graph)[0][names]
        assert agreement(found, [0, 0, 0, 1, 1, 1, 1, 0]) == 1
        places = solver(2, regularization=regularization).embedding(graph)[0][names]
        np.testing.assert_array_equal(places[[6, 7]], places[[5, 0]])


def test_a_light_stray_is_embedded_at_the_origin():
    heads, tails = joined(planted(400, 6000, 4, 0.1), clique([400, 401, 402]))
    found, _ = solver(4).embedding(in_memory(heads, tails, np.where(heads < 400, 1, 1e-30)))
    assert not found[400:].any()
    assert nearest_agrees(found[:400], np.arange(400) % 4) == 1


def test_the_far_ends_of_dangling_paths_go_with_their_roots():
    paths = [path([at, *range(400 + 40 * at, 440 + 40 * at)]) for at in range(4)]
    found = labels(*joined(planted(400, 8000, 4, 0.1), *paths), 4)
    np.testing.assert_array_equal(found[400:], np.repeat(found[:4], 40))


@pytest.mark.parametrize("scale", [1e-200, 1e100])
def test_the_unit_of_the_weights_does_not_matter(scale):
    found = labels(*UNEQUAL, 2, np.full(len(UNEQUAL[0]), scale))
    assert agreement(found, np.arange(400) // 200) == 1


@pytest.mark.parametrize(
    "ends",
    [
        planted(4000, 80_000, 4, 0.4),
        planted(4000, 20_000, 4, 0.02),
        planted(4000, 40_000, 4, 0.2, power=2.3),
        planted(4000, 8000, 4, 0.1, power=2.3),
        joined(planted(2000, 30_000, 4, 0.05), *dangling(2000)["paths"]),
        path(range(500)),
    ],
    ids=["even", "nearly apart", "power law", "sparse", "dangling paths", "path"],
)
def test_an_ordinary_graph_is_solved_once(ends):
    graph = in_memory(*ends)
    list(lowest_eigenpairs(graph, Laplacian.of(GraphStats.of(graph), None), 4, 1e-3, 10_000, 0))
    assert solver(4).embedding(in_memory(*ends))[1].passes <= graph.passes + 2


@pytest.mark.parametrize("decades", [0, 6])
def test_passes_that_run_out_never_pass_off_a_wrong_result(decades):
    weights = 10 ** np.random.default_rng(0).uniform(0, decades, len(UNEQUAL[0]))
    needed = solver(2).clusters(in_memory(*UNEQUAL, weights, parts=1))[1].passes
    for most in [*range(3, needed, 1 + needed // 40), needed + 1]:
        found, report = solver(2, max_passes=most).clusters(in_memory(*UNEQUAL, weights, parts=1))
        assert report.passes <= most
        assert not report.converged or agreement(found, np.arange(400) // 200) > 0.98
    assert report.converged
