import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from rds_spark.core.similarity import components, verification
from rds_spark.core.similarity.items import Items
from rds_spark.core.similarity.readers import SetReader
from rds_spark.core.similarity.routing import GroupedBlock, ItemBlock
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.top_k import TopK
from rds_spark.core.similarity.verification import VerificationStats, Verifier


def as_sets(rows):
    return SetReader("x", Shingling()).items(pa.array([list(row) for row in rows]))[1]


def one_group(items, refs=None):
    count = len(items.sizes)
    block = ItemBlock(2 * np.arange(count) if refs is None else refs, items)
    return GroupedBlock(block, np.arange(count), np.zeros(count, np.int64))


def skewed_sets(count, seed=0):
    random = np.random.default_rng(seed)
    rows = [set(random.zipf(1.4, random.integers(1, 14)) % 60) for _ in range(count)]
    table = np.array([[token in row for token in range(60)] for row in rows], int)
    common = table @ table.T
    return as_sets(rows), common / (table.sum(1)[:, None] + table.sum(1) - common)


def listed(verifier):
    return {
        (min(pair), max(pair)): it
        for pairs, its in verifier.pairs()
        for pair, it in zip(pairs.tolist(), its, strict=True)
    }


def above(similarities, threshold):
    return {
        (a, b): similarities[a, b] for a, b in np.argwhere(np.triu(similarities >= threshold, 1)).tolist()
    }


def least_of_component(edges, count):
    graph = sparse.coo_matrix((np.ones(len(edges)), tuple(np.asarray(edges).T)), (count, count))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


@pytest.mark.parametrize("count", [100, 700])
@pytest.mark.parametrize("threshold", [0.1, 1 / 3, 0.5, 0.7, 1.0])
def test_filters_lose_no_pair_of_a_group(count, threshold, monkeypatch):
    monkeypatch.setattr(verification, "_PAIRS_PER_BATCH", 1000)
    items, similarities = skewed_sets(count)
    expected = above(similarities, threshold)
    assert listed(Verifier(one_group(items), threshold)) == expected

    sides = np.arange(count) % 3 == 0
    across = Verifier(one_group(items, 2 * np.arange(count) + sides), threshold, across=True)
    assert listed(across) == {(a, b): it for (a, b), it in expected.items() if sides[a] != sides[b]}

    stats = VerificationStats()
    forest = Verifier(one_group(items), threshold).forest(stats) // 2
    clusters = least_of_component(list(expected), count)
    assert (least_of_component(forest, count) == clusters).all()
    assert (stats.edges, stats.buckets_cut_short) == (count - len(set(clusters)), 0)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_cosine_pairs_are_exact(is_sparse):
    random = np.random.default_rng(1)
    matrix = random.normal(size=(300, 5)) * (random.random((300, 5)) < 0.8) + [1e-3, 0, 0, 0, 0]
    items = Items.vectors(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))
    found = listed(Verifier(one_group(items.as_sparse() if is_sparse else items), 0.9))
    assert found == pytest.approx(above(1 - cdist(matrix, matrix, "cosine"), 0.9), abs=1e-12)


def test_common_tokens_cost_less_than_a_comparison_a_row():
    stats = VerificationStats()
    Verifier(one_group(as_sets([row, -1, -2] for row in range(20_000))), 0.9).forest(stats)
    assert (stats.edges, stats.buckets_cut_short) == (0, 0)
    assert stats.comparisons < 20_000


def test_a_huge_cluster_costs_one_comparison_a_row():
    stats = VerificationStats()
    Verifier(one_group(as_sets([row, *range(-30, 0)] for row in range(50_000))), 0.8).forest(stats)
    assert stats == VerificationStats(comparisons=49_999, edges=49_999, buckets_cut_short=0)


def test_a_group_that_is_cut_short_says_so_and_still_collapses_equal_sets(monkeypatch):
    monkeypatch.setattr(verification, "STEPS_PER_GROUP", 0)
    monkeypatch.setattr(verification, "STEPS_PER_ROW", 8)
    random = np.random.default_rng(0)
    rows, stats = [random.choice(60, 30, replace=False) for _ in range(500)], VerificationStats()
    forest = Verifier(one_group(as_sets(rows * 2)), 0.9).forest(stats) // 2
    assert stats.buckets_cut_short == 1
    assert (least_of_component(forest, 1000) == np.arange(1000) % 500).all()


def test_rows_of_different_buckets_meet_only_by_family():
    block = ItemBlock(2 * np.arange(4), as_sets([[1], [2], [3], [3]]))
    given = GroupedBlock(block, np.array([0, 0, 1, 1, 2, 3]), np.array([2, 4, 2, 4, 2, 4]))
    assert listed(Verifier(given, 1)) == {(2, 3): 1}
    assert listed(Verifier(given, 1, by_family=False)) == {}


@pytest.mark.parametrize("shape", ["chain", "random"])
def test_union_find_and_star_steps_agree_with_scipy(shape):
    random, count = np.random.default_rng(2), 3000
    path = random.permutation(count)
    edges = (
        np.column_stack([path[1:], path[:-1]]) if shape == "chain" else random.integers(0, count, (1500, 2))
    )
    edges = edges[edges[:, 0] != edges[:, 1]]
    nodes = np.unique(edges)
    expected = np.column_stack([nodes, least_of_component(edges, count)[nodes]])
    assert (components.labels(edges) == expected).all()
    for _ in range(np.log2(count).astype(int) + 3):
        larger_first, unsettled = components.large_star(components.both_ways(edges))
        edges = components.small_star(larger_first)
        if not unsettled:
            break
    assert not unsettled
    assert (components.star_labels(components.both_ways(edges)) == expected).all()


def nearest_in_parts(items, k):
    count = len(items.sizes)
    block = ItemBlock(2 * np.arange(count), items, pa.array(np.arange(count)))
    parts = [TopK.empty(block.refs, block.ids, k) for _ in range(2)]
    for number, piece in enumerate(block.pieces(170)):
        parts[number % 2] = parts[number % 2].search(items, piece)
    return TopK.combine(parts)


@pytest.mark.parametrize(("is_sparse", "offset"), [(False, 0), (False, 1e9), (True, 0)])
def test_nearest_vectors_are_those_of_brute_force(is_sparse, offset):
    random = np.random.default_rng(3)
    matrix = random.integers(-9, 9, (700, 6)) * (random.random((700, 6)) < 0.5) + float(offset)
    items = Items.vectors(matrix)
    _, neighbors, _, distances = nearest_in_parts(items.as_sparse() if is_sparse else items, 5).columns(
        "euclidean"
    )
    exact = cdist(matrix, matrix) + np.diag(np.full(700, np.inf))
    assert neighbors.to_pylist() == np.argsort(exact, kind="stable")[:, :5].ravel().tolist()
    assert distances.to_numpy() == pytest.approx(np.sort(exact)[:, :5].ravel())


def test_nearest_sets_are_those_of_brute_force():
    items, similarities = skewed_sets(400)
    np.fill_diagonal(similarities, 0)
    best = -np.sort(-similarities)[:, :20]
    assert nearest_in_parts(items, 20).columns("jaccard")[3].to_pylist() == best[best > 0].tolist()
