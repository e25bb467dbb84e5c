"""Resistances and sparsifiers against dense linear algebra, without Spark."""

import numpy as np
import pytest
from scipy import stats

import rds_spark as rds
from rds_spark.core.graph.bands import Entries
from rds_spark.core.graph.resistances import Sampler, project, projections_for
from rds_spark.core.graph.survey import Survey

from .support import (
    adjacency,
    clique,
    exact_resistances,
    generalized_eigenvalues,
    in_memory,
    joined,
    path,
    planted,
)


def loopless(heads, tails):
    return heads[heads != tails], tails[heads != tails]


def grid(side):
    cells = np.arange(side * side).reshape(side, side)
    return joined(*map(path, [*cells, *cells.T]))


def estimated(heads, tails, weights, eps=0.25, max_passes=None):
    graph = in_memory(heads, tails, weights)
    found = project(graph, Survey.of(graph, heaviest=True), *projections_for(eps, 0.01, 10**4), max_passes, 0)
    edges, values, is_bridge = zip(*map(found.estimates, graph.bands), strict=True)
    return Entries.joined(edges), np.concatenate(values), np.concatenate(is_bridge)


def sparsified(heads, tails, weights, eps):
    graph = in_memory(heads, tails, weights)
    sampler = Sampler.of(graph, Survey.of(graph, heaviest=True), eps, 0.01, None, 0)
    return adjacency(*Entries.joined(map(sampler.sample, graph.bands)), size=graph.size), graph.passes


GRAPHS = {
    "grid": grid(18),
    "sparse, in many components": loopless(*planted(400, 450, 1, 0)),
    "power law": loopless(*planted(400, 3000, 4, 0.1, power=2.2)),
    "ring": path([*range(300), 0]),
}


@pytest.mark.parametrize("decades", [0, 8])
@pytest.mark.parametrize("name", GRAPHS)
def test_resistances_keep_their_promise_and_bridges_are_exact(name, decades):
    heads, tails = GRAPHS[name]
    weights = 10 ** np.random.default_rng(0).uniform(0, decades, len(heads))
    edges, values, is_bridge = estimated(heads, tails, weights)
    matrix = adjacency(heads, tails, weights)
    exact = exact_resistances(matrix)[edges.rows, edges.columns]
    assert np.sum(np.abs(values / exact - 1) > 0.25) <= stats.binom.ppf(1 - 1e-6, len(values), 0.01)
    unweighted = exact_resistances(1.0 * (matrix > 0))[edges.rows, edges.columns]
    np.testing.assert_array_equal(is_bridge, unweighted > 1 - 1e-9)
    np.testing.assert_array_equal(values[is_bridge], 1 / edges.weights[is_bridge].astype(float))


@pytest.mark.parametrize("weight", [1e-16, 1e-200])
@pytest.mark.parametrize("neighbours", [[5], [5, 9]])
def test_a_first_vertex_that_hangs_on_by_light_edges_is_solved(weight, neighbours):
    heads, tails = joined(clique(range(1, 301)), ([0] * len(neighbours), neighbours))
    weights = np.where(heads == 0, weight, np.random.default_rng(0).uniform(1, 2, len(heads)))
    edges, values, _ = estimated(heads, tails, weights, max_passes=200)
    np.testing.assert_allclose(values[edges.rows == 0], 1 / weight / len(neighbours), rtol=0.25)
    sparser, _ = sparsified(heads, tails, weights, 0.9)
    assert sparser[0].sum() == weight * len(neighbours)
    assert np.count_nonzero(sparser) < len(heads)


def test_a_clique_is_exact_but_for_the_solves():
    _, values, _ = estimated(*clique(range(50)), None)
    np.testing.assert_allclose(values, 2 / 50, rtol=1e-4)


def test_the_estimates_add_up_to_fosters_total():
    edges, values, _ = estimated(*grid(30), None, eps=0.1)
    projections, _ = projections_for(0.1, 0.01, 10**4)
    assert abs(edges.weights @ values - 899) <= 5 * np.sqrt(2 * 899 / projections)


def test_solves_that_do_not_finish_are_an_error():
    with pytest.raises(rds.LimitError, match="not done after 10 passes"):
        estimated(*grid(30), None, max_passes=10)


@pytest.mark.parametrize(("eps", "share"), [(0.5, 0.3), (0.8, 0.13)])
def test_a_sparsifier_keeps_the_spectrum_with_far_fewer_edges(eps, share):
    heads, tails = joined(clique(range(1000)), clique(range(1000, 1100)), path([0, 1100, 1101, 1000]))
    weights = np.random.default_rng(0).uniform(0.5, 2, len(heads))
    weights[-3:] = 1e-3
    matrix, (sparser, _) = adjacency(heads, tails, weights), sparsified(heads, tails, weights, eps)
    assert np.abs(generalized_eigenvalues(sparser, matrix) - 1).max() <= eps
    assert np.count_nonzero(sparser) < share * np.count_nonzero(matrix)
    np.testing.assert_array_equal(sparser[heads[-3:], tails[-3:]], 1e-3)


def test_a_sparsifier_keeps_a_thin_cut_that_the_degrees_do_not_show():
    heads, tails = joined(clique(range(400)), clique(range(400, 800)), (np.arange(4), 400 + np.arange(4)))
    sparser, _ = sparsified(heads, tails, None, 0.9)
    assert sparser[:400, 400:].sum() == 4
    assert np.abs(generalized_eigenvalues(sparser, adjacency(heads, tails)) - 1).max() <= 0.9


def test_a_sparse_graph_is_kept_whole_without_a_solve():
    sparser, passes = sparsified(*grid(20), None, 0.5)
    np.testing.assert_array_equal(sparser, adjacency(*grid(20)))
    assert passes == 2
