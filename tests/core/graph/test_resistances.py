"""ResistanceSketch and sparsifiers against dense linear algebra, without Spark."""

import numpy as np
import pytest
from scipy import stats

from rds_spark.core.graph.resistances import EdgeSampler, ResistanceSketch, projections_for
from rds_spark.core.graph.row_blocks import Entries
from rds_spark.core.graph.stats import GraphStats

from .support import (
    adjacency,
    clique,
    exact_resistances,
    generalized_eigenvalues,
    in_memory,
    joined,
    laplacian,
    path,
    planted,
)


def loopless(heads, tails):
    return heads[heads != tails], tails[heads != tails]


def grid(side):
    cells = np.arange(side * side).reshape(side, side)
    return joined(*map(path, [*cells, *cells.T]))


def sketched(graph, eps=0.25, delta=0.01, max_passes=None, seed=0):
    projections, error = projections_for(eps, delta, 10**4)
    stats = GraphStats.of(graph, heaviest=True)
    return ResistanceSketch.of(graph, stats, projections, error, max_passes, seed)


def estimates(graph, sketch):
    edges, values, is_bridge = zip(*map(sketch.estimates, graph.blocks), strict=True)
    return Entries.joined(edges), np.concatenate(values), np.concatenate(is_bridge)


def estimated(heads, tails, weights, **options):
    graph = in_memory(heads, tails, weights)
    sketch = sketched(graph, **options)
    assert sketch.converged
    return estimates(graph, sketch)


def sparsified(heads, tails, weights, eps, delta=0.01, max_passes=None, seed=0):
    graph = in_memory(heads, tails, weights)
    sampler = EdgeSampler.of(graph, GraphStats.of(graph, heaviest=True), eps, delta, max_passes, seed)
    return adjacency(*Entries.joined(map(sampler.sample, graph.blocks)), size=graph.size), graph.passes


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
    projections = 2 * (stats.norm.isf(0.01 / 2) / 0.1) ** 2  # what eps = 0.1 needs at delta = 0.01
    assert abs(edges.weights @ values - 899) <= 5 * np.sqrt(2 * 899 / projections)


def test_resistances_miss_no_more_often_than_delta():
    """The degrees say little of the three edges between two cliques, so these are almost all estimate."""
    ends = joined(clique(range(40)), clique(range(40, 80)), (np.arange(3), np.arange(40, 43)))
    exact, misses = exact_resistances(adjacency(*ends)), 0
    for seed in range(600):
        edges, values, _ = estimated(*ends, None, eps=0.3, delta=0.1, seed=seed)
        misses += np.abs(values / exact[edges.rows, edges.columns] - 1) > 0.3
    assert 0 < misses.max() <= stats.binom.ppf(1 - 1e-6 / len(misses), 600, 0.1)


def test_sparsifiers_miss_no_more_often_than_delta():
    ends, misses = clique(range(150)), 0
    for seed in range(100):
        sparser, _ = sparsified(*ends, None, 0.9, delta=0.1, seed=seed)
        assert np.count_nonzero(sparser) < len(ends[0])
        misses += np.abs(np.linalg.eigvalsh(laplacian(sparser))[1:] / 150 - 1).max() > 0.9
    assert misses <= stats.binom.ppf(1 - 1e-6, 100, 0.1)


@pytest.mark.parametrize("max_passes", [1, 4, 10])
def test_solves_that_do_not_finish_leave_an_honest_residual(max_passes):
    graph = in_memory(*grid(30))
    sketch = sketched(graph, max_passes=max_passes)
    assert not sketch.converged
    assert sketch.residual > 0.25 / 100
    assert graph.passes == max(max_passes, 3)
    _, values, _ = estimates(graph, sketch)
    assert ((values > 0) & (values <= 1)).all()


def test_passes_that_run_out_keep_the_finished_projections(monkeypatch):
    monkeypatch.setattr("rds_spark.core.graph.resistances._BATCH_NUMBERS", {False: 0})
    whole = sketched(unlimited := in_memory(*grid(8)), eps=0.5)
    for max_passes in range(unlimited.passes // 2, unlimited.passes, 7):
        sketch = sketched(graph := in_memory(*grid(8)), eps=0.5, max_passes=max_passes)
        assert not sketch.converged
        assert graph.passes <= max_passes
        assert sketch.projections < whole.projections
        edges, values, _ = estimates(graph, sketch)
        assert abs(edges.weights @ values - 63) <= 5 * np.sqrt(2 * 63 / sketch.projections)  # Foster
    assert sketched(in_memory(*grid(8)), eps=0.5, max_passes=unlimited.passes).converged


def test_a_sparsifier_whose_solves_do_not_finish_keeps_every_edge():
    ends = joined(clique(range(300)), tuple(it + 299 for it in grid(10)))
    sparser, _ = sparsified(*ends, None, 0.9, max_passes=6)
    np.testing.assert_array_equal(sparser, adjacency(*ends))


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
