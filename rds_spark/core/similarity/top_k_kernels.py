"""Top-k kernels: each query's k least scores, kept by insertion sort, with ties broken by ref.

A score is a squared distance, or minus a Jaccard similarity. |x|^2 + |y|^2 - 2 x.y, from a matrix product or
an inverted index, serves only as a lower bound. It suffers cancellation, so kept distances are sums of (x -
y)^2.
"""

from typing import TypeAlias

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.hashing import mix
from rds_spark.core.jit import kernel
from rds_spark.core.similarity.items import Arrays, dense_distance, sparse_distance

Ranks: TypeAlias = tuple[Floats, Longs, Longs]
"""Scores, refs and places, each with a row of k for each query. An empty rank has an infinite score."""
Side: TypeAlias = tuple[Arrays, Longs, Longs]
"""Items, their refs, and which of the rows take part."""

SHRINK = 1 - 1e-11  # of squared norms, which covers the rounding of a product
_STRIDE = 64


@kernel
def _insert(ranks: Ranks, query: int, score: float, ref: int, place: int) -> None:
    scores, refs, places = ranks
    at = k = scores.shape[1]
    while at and (score, ref) < (scores[query, at - 1], refs[query, at - 1]):
        if at < k:
            scores[query, at], refs[query, at] = scores[query, at - 1], refs[query, at - 1]
            places[query, at] = places[query, at - 1]
        at -= 1
    if at < k:
        scores[query, at], refs[query, at], places[query, at] = score, ref, place


@kernel
def merge_ranks(ranks: Ranks, queries: Longs, offered: Ranks, first_place: int) -> None:
    scores, refs, places = offered
    for row in range(len(queries)):
        for rank in range(scores.shape[1]):
            if scores[row, rank] > ranks[0][queries[row], -1] or places[row, rank] < 0:
                break
            _insert(ranks, queries[row], scores[row, rank], refs[row, rank], first_place + places[row, rank])


@kernel
def rank_dense(
    ranks: Ranks, asked: Side, offered: Side, first_place: int, products: Floats, own: Floats, norms: Floats
) -> None:
    """``own[i] + norms[j] + products[i, j]`` is a lower bound on the distance of query i and row j."""
    (left, query_refs, queries), (right, refs, rows) = asked, offered
    scores, width = ranks[0], left[0][1]
    for i in range(len(queries)):
        query = queries[i]
        bound = scores[query, -1] - own[i]
        for start in range(0, len(rows), _STRIDE):
            stop, hits = min(start + _STRIDE, len(rows)), 0
            for j in range(start, stop):
                hits += norms[u64(j)] + products[i, u64(j)] <= bound
            for j in range(start, stop if hits else start):
                if norms[u64(j)] + products[i, u64(j)] <= bound and refs[rows[j]] != query_refs[query]:
                    score = dense_distance(left[2], query * width, right[2], rows[j] * width, width)
                    _insert(ranks, query, score, refs[rows[j]], first_place + rows[j])
                    bound = scores[query, -1] - own[i]


@kernel
def rank_sparse(ranks: Ranks, asked: Side, offered: Side, first_place: int, are_sets: bool) -> None:
    """Probe an inverted index of the queries with each row. Sets that share nothing are no neighbours."""
    (left, query_refs, queries), (right, refs, rows) = asked, offered
    (offsets, keys, weights), scores = right, ranks[0]
    starts, listed_keys, owners, listed_weights = _inverted(left, queries, are_sets)
    own = np.zeros(len(query_refs))
    for at in range(len(owners)):
        own[owners[at]] += listed_weights[at] ** 2
    products, touched = np.zeros(len(own)), np.empty(len(own) + 1, np.int64)
    for row in rows:
        count, norm = 0, 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            weight, slot = 1.0 if are_sets else weights[entry], mix(u64(keys[entry])) & u64(len(starts) - 2)
            norm += weight**2
            for at in range(starts[slot], starts[slot + u64(1)]):
                if listed_keys[at] == keys[entry]:
                    touched[count] = owners[at]
                    count += are_sets and products[owners[at]] == 0
                    products[owners[at]] += weight * listed_weights[at]
        for at in range(count if are_sets else len(queries)):
            query = touched[at] if are_sets else queries[at]
            product, total = products[query], own[query] + norm
            products[query] = 0
            score = -product / (total - product) if are_sets else SHRINK * total - 2 * product
            if score <= scores[query, -1] and refs[row] != query_refs[query]:
                score = score if are_sets else sparse_distance(left, query, right, row)
                _insert(ranks, query, score, refs[row], first_place + row)


@kernel
def _inverted(items: Arrays, rows: Longs, are_sets: bool) -> tuple[Longs, Longs, Longs, Floats]:
    """Return where each slot of a hash table starts, and the key, row and weight of each entry."""
    offsets, keys, weights = items
    total, slots = 0, 1024
    for row in rows:
        total += offsets[row + 1] - offsets[row]
    while slots < 2 * total:
        slots *= 2
    starts = np.zeros(slots + 1, np.int64)
    for row in rows:
        for entry in range(offsets[row], offsets[row + 1]):
            starts[mix(u64(keys[entry])) & u64(slots - 1)] += 1
    for slot in range(slots):
        starts[slot + 1] += starts[slot]
    listed_keys, owners, listed_weights = np.empty(total, np.int64), np.empty(total, np.int64), np.ones(total)
    for row in rows:
        for entry in range(offsets[row], offsets[row + 1]):
            own = mix(u64(keys[entry])) & u64(slots - 1)
            starts[own] -= 1
            listed_keys[starts[own]], owners[starts[own]] = keys[entry], row
            if not are_sets:
                listed_weights[starts[own]] = weights[entry]
    return starts, listed_keys, owners, listed_weights
