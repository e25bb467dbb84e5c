"""The verification step of a similarity join: the exact pairs at or above the threshold in each group.

Sets first pass the prefix filter, a length filter and a bitmap filter, none of which loses a pair.
"""

import itertools
from collections.abc import Iterator
from dataclasses import astuple, dataclass

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Floats, Longs, Mask, Words
from rds_spark.core.buffers import frozen
from rds_spark.core.codes import factorize, run_starts
from rds_spark.core.intrinsics import popcount
from rds_spark.core.jit import kernel
from rds_spark.core.similarity.buckets import IS_PART
from rds_spark.core.similarity.items import NO_LONGS, Arrays, dense_distance, jaccard, sparse_distance
from rds_spark.core.similarity.prefix_filter import SLACK, PrefixIndex, prefix_index
from rds_spark.core.similarity.routing import FAMILY_SHIFT, GroupedBlock
from rds_spark.core.union_find import find, roots

# While clustering, a group may take this many steps, of a few nanoseconds each.
STEPS_PER_GROUP, STEPS_PER_ROW = 1 << 27, 1 << 12
_SLAB_MEMBERS = 1 << 17
_PAIRS_PER_BATCH = 1 << 17
_ROUNDING = 1e-14  # of a cosine
_ROW = 0xFFFFFFFF


@dataclass
class VerificationStats:
    """What clustering did: exact comparisons, edges found, and groups that it could not search fully."""

    comparisons: int = 0
    edges: int = 0
    buckets_cut_short: int = 0

    def merge(self, other: "VerificationStats") -> "VerificationStats":
        return VerificationStats(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class Verifier:
    """One search of a route's groups. The result does not depend on the order of their rows.

    `by_family` searches a family as one group where that is less stats, and so may find a few more pairs.
    """

    def __init__(
        self, given: GroupedBlock, threshold: float, *, across: bool = False, by_family: bool = True
    ) -> None:
        items = given.block.items
        order = np.lexsort((given.block.refs, items.digests(), items.sizes))  # equal items become adjacent
        self._block, self._order = given.block.take(order), order
        places = np.empty(len(order), np.int64)
        places[order] = np.arange(len(order))
        self._members, self._bounds, self._is_part = _groups(places[given.rows], given.groups, by_family)
        self._threshold, self._across = threshold, across
        self._arrays = offsets, keys, weights = self._block.items.arrays
        self._tokens = NO_LONGS if len(weights) else keys
        self._bitmaps = frozen(_bitmaps(offsets, self._tokens))
        self._is_cut, self._comparisons = np.zeros(len(self._is_part), np.bool_), np.zeros(1, np.int64)

    def pairs(self) -> Iterator[tuple[Longs, Floats]]:
        """Yield batches of pairs of the block's rows, with their similarities. A pair may come twice."""
        for found, similarities in self._search(np.empty(0, np.int64)):
            yield self._order[found], similarities

    def forest(self, stats: VerificationStats) -> Longs:
        """Return a spanning forest of the graph of similar pairs, as edges between refs."""
        edges = np.concatenate([found for found, _ in self._search(np.arange(len(self._block)))])
        clusters, starts = roots(frozen(edges), len(self._block))[self._members], self._bounds[:-1]
        is_divided = np.minimum.reduceat(clusters, starts) < np.maximum.reduceat(clusters, starts)
        stats.comparisons += int(self._comparisons[0])
        stats.edges += len(edges)
        stats.buckets_cut_short += int(((self._is_cut | self._is_part) & is_divided).sum())
        return self._block.refs[edges]

    def _search(self, parents: Longs) -> Iterator[tuple[Longs, Floats]]:
        """Index and verify a slab of groups at a time, which bounds the memory of the index."""
        sides, seen = frozen(self._block.refs & 1), np.full(len(self._block), -1)
        room = _PAIRS_PER_BATCH + 2 * len(self._block)
        output = found, similarities = np.empty((room, 2), np.int64), np.empty(room)
        offsets, threshold = self._arrays[0], self._threshold
        measure, steps = (self._arrays, self._bitmaps, threshold), (STEPS_PER_GROUP, STEPS_PER_ROW)
        cuts = np.append(np.flatnonzero(run_starts(self._bounds[:-1] // _SLAB_MEMBERS)), len(self._is_cut))
        for first, last in itertools.pairwise(cuts):
            members = frozen(self._members[self._bounds[first] : self._bounds[last]])
            groups = frozen(self._bounds[first : last + 1] - self._bounds[first])
            index = prefix_index(members, groups, sides, self._across, offsets, self._tokens, threshold)
            state, place = (parents, seen, self._comparisons, self._is_cut[first:last]), 0
            while place < len(members):
                place, count = _verify(members, groups, place, index, measure, state, steps, output)
                yield found[:count].copy(), similarities[:count].copy()


def _groups(rows: Longs, groups: Longs, by_family: bool) -> tuple[Longs, Longs, Mask]:
    """Return members, bounds and which groups are parts. A family is one group if that has fewer pairs."""
    names, codes = factorize(groups)
    packed = _distinct(codes.astype(np.int64) << 32 | rows)
    is_first = run_starts(names >> FAMILY_SHIFT if by_family else names)
    family = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
    merged = family[packed >> 32] << 32 | packed & _ROW
    apart = np.bincount(family, np.bincount(packed >> 32) ** 2.0, len(names))
    together = np.bincount(_distinct(merged) >> 32, minlength=len(names)) ** 2.0
    packed = _distinct(np.where((together <= apart)[merged >> 32], merged, packed))
    starts = np.flatnonzero(run_starts(packed >> 32))
    return packed & _ROW, np.append(starts, len(packed)), names[packed[starts] >> 32] & IS_PART != 0


def _distinct(numbers: Longs) -> Longs:
    numbers = np.sort(numbers)
    return numbers[run_starts(numbers)]


@kernel
def _bitmaps(offsets: Longs, keys: Longs) -> Words:
    """XOR each token into one of 256 bits. The Hamming distance is a lower bound on |x ^ y|."""
    bitmaps = np.zeros((len(offsets) - 1 if len(keys) else 0, 4), u64)
    for row in range(len(bitmaps)):
        for at in range(offsets[row], offsets[row + 1]):
            bitmaps[row, keys[at] >> 38 & 3] ^= u64(1) << u64(keys[at] >> 32 & 63)
    return bitmaps


@kernel
def _verify(
    members: Longs,
    groups: Longs,
    first: int,
    index: PrefixIndex,
    measure: tuple[Arrays, Words, float],
    state: tuple[Longs, Longs, Longs, Mask],
    steps: tuple[int, int],
    output: tuple[Longs, Floats],
) -> tuple[int, int]:
    """Probe the index from member `first` until the output is full. Return the next member, and the count.

    Given the `parents` of a union-find, it clusters. Skip links with path compression then pass over the rows
    of the member's own cluster, so a cluster of n rows takes about n comparisons.
    """
    (bounds, heads, rows, links), (arrays, bitmaps, threshold) = index, measure
    (parents, seen, counter, is_cut), (found, similarities), (offsets, keys, weights) = state, output, arrays
    least = threshold if len(bitmaps) else threshold - _ROUNDING
    is_clustering, count = len(parents) > 0, 0
    skips = links.copy() if is_clustering else links
    most_unshared = (1 - threshold) / (1 + threshold) + SLACK  # J >= t iff |x ^ y| <= this (|x| + |y|)
    for group in range(np.searchsorted(groups, first, side="right") - 1, len(groups) - 1):
        budget = steps[0] if is_clustering else 1 << 62
        for place in range(max(first, groups[group]), groups[group + 1]):
            if count + len(seen) > len(found):
                return place, count
            row, budget = members[place], max(budget, 0) + steps[1]
            start, end = offsets[row], offsets[row + 1]
            root = find(parents, row) if is_clustering else -1
            for head in range(bounds[place], bounds[place + 1]):
                entry = heads[head]
                while entry >= 0 and budget >= 0:
                    other = rows[u64(entry)]
                    budget -= 1
                    if is_clustering and find(parents, other) == root:
                        beyond = skips[entry]
                        while beyond >= 0 and find(parents, rows[beyond]) == root:
                            beyond = skips[beyond]
                        skips[entry] = beyond
                        entry = beyond
                        continue
                    entry = links[u64(entry)]
                    begin, stop = offsets[u64(other)], offsets[u64(other + 1)]
                    if len(bitmaps):
                        unshared = 0
                        for word in range(4):
                            unshared += popcount(bitmaps[u64(row), word] ^ bitmaps[u64(other), word])
                        size, other_size = end - start, stop - begin
                        if max(unshared, size - other_size) > most_unshared * (size + other_size):
                            continue
                    if seen[u64(other)] == row:
                        continue
                    seen[u64(other)] = row
                    counter[0] += 1
                    if len(bitmaps):
                        similarity = jaccard(keys, start, end, begin, stop)
                    elif len(keys):  # Vectors have length 1, so cos = 1 - |x - y|^2 / 2.
                        similarity = 1 - sparse_distance(arrays, row, arrays, other) / 2
                    else:
                        similarity = 1 - dense_distance(weights, start, weights, begin, end - start) / 2
                    if similarity < least:
                        budget -= (end - start) >> (0 if len(keys) else 5)
                        continue
                    found[count, 0], found[count, 1] = row, other
                    similarities[count] = max(similarity, threshold)
                    count += 1
                    if is_clustering:
                        parents[root] = find(parents, other)
                        root = parents[root]
            if budget < 0:
                is_cut[group] = True
    return len(members), count
