import pickle

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from rds_spark.core.similarity import buckets, components, verification
from rds_spark.core.similarity.items import Items
from rds_spark.core.similarity.ivf import ItemSample, IvfQuantizer, calibrate
from rds_spark.core.similarity.readers import BandKeys, SetReader
from rds_spark.core.similarity.routing import GroupedBlock, ItemBlock, rehashed
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.top_k import TopK
from rds_spark.core.similarity.verification import VerificationStats, Verifier
from rds_spark.errors import LimitError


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

    work = VerificationStats()
    forest = Verifier(one_group(items), threshold).forest(work) // 2
    clusters = least_of_component(list(expected), count)
    assert (least_of_component(forest, count) == clusters).all()
    assert (work.edges, work.cut_short) == (count - len(set(clusters)), 0)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_cosine_pairs_are_exact(is_sparse):
    random = np.random.default_rng(1)
    matrix = random.normal(size=(300, 5)) * (random.random((300, 5)) < 0.8) + [1e-3, 0, 0, 0, 0]
    items = Items.vectors(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))
    found = listed(Verifier(one_group(items.as_sparse() if is_sparse else items), 0.9))
    assert found == pytest.approx(above(1 - cdist(matrix, matrix, "cosine"), 0.9), abs=1e-12)


def test_common_tokens_cost_less_than_a_comparison_a_row():
    work = VerificationStats()
    Verifier(one_group(as_sets([row, -1, -2] for row in range(20_000))), 0.9).forest(work)
    assert (work.edges, work.cut_short) == (0, 0)
    assert work.comparisons < 20_000


def test_a_huge_cluster_costs_one_comparison_a_row():
    work = VerificationStats()
    Verifier(one_group(as_sets([row, *range(-30, 0)] for row in range(50_000))), 0.8).forest(work)
    assert work == VerificationStats(comparisons=49_999, edges=49_999, cut_short=0)


def test_a_group_that_is_cut_short_says_so_and_still_collapses_equal_sets(monkeypatch):
    monkeypatch.setattr(verification, "STEPS_PER_GROUP", 0)
    monkeypatch.setattr(verification, "STEPS_PER_ROW", 8)
    random = np.random.default_rng(0)
    rows, work = [random.choice(60, 30, replace=False) for _ in range(500)], VerificationStats()
    forest = Verifier(one_group(as_sets(rows * 2)), 0.9).forest(work) // 2
    assert work.cut_short == 1
    assert (least_of_component(forest, 1000) == np.arange(1000) % 500).all()


def groups_of_one_bucket(count, complete, others=0):
    refs = rehashed(np.arange(count)) & ~1 | (np.arange(count) < others)
    table = buckets.entries(
        refs, BandKeys(np.arange(count), np.full(count, 80), np.full((count, 1), 7 << 40))
    )
    stats = buckets.BucketStats(buckets.Bitmap(count), 0)
    parts = buckets.memberships(table, stats, across=others > 0, complete=complete, group_bytes=10_000)
    found = np.concatenate(list(parts))
    return np.array([np.isin(refs, found[found[:, 1] == group, 0]) for group in np.unique(found[:, 1])], int)


def test_a_huge_bucket_is_split_so_that_all_pairs_meet_or_all_meet_one_row():
    complete, cut = groups_of_one_bucket(500, True), groups_of_one_bucket(500, False)
    assert (complete.T @ complete).all()
    assert complete.sum(axis=1).max() < 200
    assert sorted(cut.sum(axis=0)) == [1] * 499 + [len(cut)]
    with pytest.raises(LimitError, match="30,000 rows are so alike"):
        groups_of_one_bucket(30_000, True)


def test_many_copies_of_a_row_of_the_other_table_travel_once():
    groups = groups_of_one_bucket(30_000, True, others=1)
    assert groups.sum(axis=0).tolist() == [len(groups)] + [1] * 29_999


def test_rows_of_different_buckets_meet_only_by_family():
    block = ItemBlock(2 * np.arange(4), as_sets([[1], [2], [3], [3]]))
    parcel = GroupedBlock(block, np.array([0, 0, 1, 1, 2, 3]), np.array([2, 4, 2, 4, 2, 4]))
    assert listed(Verifier(parcel, 1)) == {(2, 3): 1}
    assert listed(Verifier(parcel, 1, by_family=False)) == {}


@pytest.mark.parametrize(("count", "most_bytes"), [(100, 1000), (100_000, 401_000)])
def test_a_bitmap_travels_in_no_more_bytes_than_it_needs(count, most_bytes):
    bitmap = buckets.Bitmap(100_000)
    bitmap.update(rehashed(np.arange(count)))
    assert len(sent := pickle.dumps(bitmap)) < most_bytes
    assert (pickle.loads(sent).bits == bitmap.bits).all()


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
    _, neighbors, _, distances = nearest_in_parts(items.as_sparse() if is_sparse else items, 5).table(
        "euclidean"
    )
    exact = cdist(matrix, matrix) + np.diag(np.full(700, np.inf))
    assert neighbors.to_pylist() == np.argsort(exact, kind="stable")[:, :5].ravel().tolist()
    assert distances.to_numpy() == pytest.approx(np.sort(exact)[:, :5].ravel())


def test_nearest_sets_are_those_of_brute_force():
    items, similarities = skewed_sets(400)
    np.fill_diagonal(similarities, 0)
    best = -np.sort(-similarities)[:, :20]
    assert nearest_in_parts(items, 20).table("jaccard")[3].to_pylist() == best[best > 0].tolist()


def test_a_sample_depends_on_neither_order_nor_batches():
    block = ItemBlock(2 * np.arange(400), skewed_sets(400)[0])
    samples = [ItemSample(2000, 8, seed=0) for _ in range(3)]
    samples[0].update(block)
    for number, piece in enumerate(reversed(list(block.pieces(37)))):
        samples[1 + number % 2].update(piece)
    merged = samples[1].merge(samples[2])
    assert merged.block.refs.tolist() == samples[0].block.refs.tolist()
    assert (merged.rows, merged.is_complete) == (400, False)


@pytest.mark.parametrize("wanted", [2, 11, 200])
def test_any_probed_cells_hold_enough_rows_even_for_outliers(wanted):
    rows = np.random.default_rng(5).standard_cauchy(size=(2000, 3))
    cells, enough = IvfQuantizer.fit(rows, 40).holding(Items.vectors(rows), wanted)
    probes, _ = calibrate(np.ones((200, 1), int), 0.9, enough)
    sizes = np.bincount(cells.nearest(Items.vectors(rows), 1).ravel())
    assert sizes[cells.nearest(Items.vectors(rows), probes)].sum(axis=1).min() >= wanted
    assert probes < len(cells)


def test_calibrated_probes_reach_the_recall_on_other_queries():
    random = np.random.default_rng(4)
    rows, queries = random.normal(size=(4000, 4)), random.normal(size=(3000, 4))
    cells = IvfQuantizer.fit(rows, 64)
    true_cells = cells.nearest(Items.vectors(rows), 1).ravel()[cdist(queries, rows).argpartition(5)[:, :5]]
    probes, measured = calibrate(cells.probe_ranks(Items.vectors(queries[:1000]), true_cells[:1000]), 0.95)
    searched = cells.nearest(Items.vectors(queries[1000:]), probes)
    recall = (true_cells[1000:, :, None] == searched[:, None, :]).any(axis=2).mean()
    assert probes < 10
    assert recall >= 0.95
    assert measured.lower <= recall <= measured.upper
