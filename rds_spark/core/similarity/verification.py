"""Finding, within groups of rows, exactly the pairs that reach the threshold."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Floats, Longs, Mask, Words
from rds_spark.core.buffers import frozen
from rds_spark.core.codes import factorize, run_starts
from rds_spark.core.intrinsics import popcount
from rds_spark.core.jit import kernel
from rds_spark.core.similarity.buckets import IS_PART
from rds_spark.core.similarity.items import NO_LONGS, Arrays, dense_distance, jaccard, sparse_distance
from rds_spark.core.similarity.prefix_filter import SLACK, PrefixIndex, chain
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
    cut_short: int = 0

    def merge(self, other: "VerificationStats") -> "VerificationStats":
        return VerificationStats(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


class Verifier:
    """The groups of one route. What it finds does not depend on the order in which their rows arrived.

    `by_family` searches a family as one group where that is less work, and so may find a few more pairs.
    """

    def __init__(
        self, parcel: GroupedBlock, threshold: float, *, across: bool = False, by_family: bool = True
    ) -> None:
        items = parcel.block.items
        order = np.lexsort((parcel.block.refs, items.digests(), items.sizes))  # equal items become adjacent
        self._block, self._order = parcel.block.take(order), order
        places = np.empty(len(order), np.int64)
        places[order] = np.arange(len(order))
        self._members, self._bounds, self._is_part = _groups(places[parcel.rows], parcel.groups, by_family)
        self._threshold, self._across = threshold, across
        self._arrays = offsets, keys, weights = self._block.items.arrays
        self._tokens = NO_LONGS if len(weights) else keys
        self._parities = frozen(_parities(offsets, self._tokens))

    def pairs(self) -> Iterator[tuple[Longs, Floats]]:
        """Yield batches of pairs of the parcel's rows, with their similarities. A pair may come twice."""
        counters, is_cut = np.zeros(1, np.int64), np.zeros(len(self._is_part), np.bool_)
        for found, similarities in self._search(np.empty(0, np.int64), counters, is_cut):
            yield self._order[found], similarities

    def forest(self, work: VerificationStats) -> Longs:
        """Return few edges, between refs, that connect the rows as all the pairs would."""
        counters, is_cut = np.zeros(1, np.int64), np.zeros(len(self._is_part), np.bool_)
        edges = np.concatenate(
            [found for found, _ in self._search(np.arange(len(self._block)), counters, is_cut)]
        )
        clusters, starts = roots(frozen(edges), len(self._block))[self._members], self._bounds[:-1]
        is_divided = np.minimum.reduceat(clusters, starts) < np.maximum.reduceat(clusters, starts)
        work.comparisons += int(counters[0])
        work.edges += len(edges)
        work.cut_short += int(((is_cut | self._is_part) & is_divided).sum())
        return self._block.refs[edges]

    def _search(self, parents: Longs, counters: Longs, is_cut: Mask) -> Iterator[tuple[Longs, Floats]]:
        sides, seen = frozen(self._block.refs & 1), np.full(len(self._block), -1)
        room = _PAIRS_PER_BATCH + 2 * len(self._block)
        found, similarities = np.empty((room, 2), np.int64), np.empty(room)
        cuts = np.append(np.flatnonzero(run_starts(self._bounds[:-1] // _SLAB_MEMBERS)), len(is_cut))
        for first, last in itertools.pairwise(cuts):
            members = frozen(self._members[self._bounds[first] : self._bounds[last]])
            groups = frozen(self._bounds[first : last + 1] - self._bounds[first])
            chains = PrefixIndex(
                *chain(members, groups, sides, self._across, self._arrays[0], self._tokens, self._threshold)
            )
            state = parents, seen, counters, is_cut[first:last]
            place = 0
            while place < len(members):
                place, count = _walk(
                    (members, groups, place),
                    tuple(chains),
                    (self._arrays, self._parities, self._threshold),
                    state,
                    (STEPS_PER_GROUP, STEPS_PER_ROW),
                    (found, similarities),
                )
                yield found[:count].copy(), similarities[:count].copy()


def _groups(rows: Longs, groups: Longs, by_family: bool) -> tuple[Longs, Longs, Mask]:
    """Return members, bounds and which groups are parts. A family is one group if that has fewer pairs."""
    names, codes = factorize(groups)
    packed = _distinct(codes.astype(np.int64) << 32 | rows)
    is_eldest = run_starts(names >> FAMILY_SHIFT if by_family else names)
    eldest = np.flatnonzero(is_eldest)[np.cumsum(is_eldest) - 1]
    merged = eldest[packed >> 32] << 32 | packed & _ROW
    apart = np.bincount(eldest, np.bincount(packed >> 32) ** 2.0, len(names))
    together = np.bincount(_distinct(merged) >> 32, minlength=len(names)) ** 2.0
    packed = _distinct(np.where((together <= apart)[merged >> 32], merged, packed))
    starts = np.flatnonzero(run_starts(packed >> 32))
    return packed & _ROW, np.append(starts, len(packed)), names[packed[starts] >> 32] & IS_PART != 0


def _distinct(numbers: Longs) -> Longs:
    numbers = np.sort(numbers)
    return numbers[run_starts(numbers)]


@kernel
def _parities(offsets: Longs, keys: Longs) -> Words:
    """Flip one of 256 bits for each token. Two sets differ in at least as many tokens as bits."""
    parities = np.zeros((len(offsets) - 1 if len(keys) else 0, 4), u64)
    for row in range(len(parities)):
        for at in range(offsets[row], offsets[row + 1]):
            parities[row, keys[at] >> 38 & 3] ^= u64(1) << u64(keys[at] >> 32 & 63)
    return parities


@kernel
def _walk(
    work: tuple[Longs, Longs, int],
    chains: tuple[np.ndarray, ...],
    measure: tuple[Arrays, Words, float],
    state: tuple[Longs, Longs, Longs, Mask],
    steps: tuple[int, int],
    output: tuple[Longs, Floats],
) -> tuple[int, int]:
    """Compare each member with its chains until the output is full. Return the next member, and the count.

    Given `parents`, it clusters. A run of rows that are in the member's cluster already is then passed in
    one step, so that one match with a representative of a cluster stands for all of it.
    """
    (members, groups, first), (bounds, heads, rows, links), (arrays, parities, threshold) = (
        work,
        chains,
        measure,
    )
    (parents, seen, counters, is_cut), (found, similarities), (offsets, keys, weights) = state, output, arrays
    is_clustering, count = len(parents) > 0, 0
    skips = links.copy() if is_clustering else links
    most_unshared = (1 - threshold) / (1 + threshold) + SLACK
    for group in range(np.searchsorted(groups, first, side="right") - 1, len(groups) - 1):
        credit = steps[0] if is_clustering else 1 << 62
        for place in range(max(first, groups[group]), groups[group + 1]):
            if count + len(seen) > len(found):
                return place, count
            row, credit = members[place], max(credit, 0) + steps[1]
            start, end = offsets[row], offsets[row + 1]
            root = find(parents, row) if is_clustering else -1
            for head in range(bounds[place], bounds[place + 1]):
                entry = heads[head]
                while entry >= 0 and credit >= 0:
                    other = rows[u64(entry)]
                    credit -= 1
                    if is_clustering and find(parents, other) == root:
                        beyond = skips[entry]
                        while beyond >= 0 and find(parents, rows[beyond]) == root:
                            beyond = skips[beyond]
                        skips[entry] = beyond
                        entry = beyond
                        continue
                    entry = links[u64(entry)]
                    begin, stop = offsets[u64(other)], offsets[u64(other + 1)]
                    if len(parities):
                        unshared = 0
                        for word in range(4):
                            unshared += popcount(parities[u64(row), word] ^ parities[u64(other), word])
                        if max(unshared, end - start - stop + begin) > most_unshared * (
                            end - start + stop - begin
                        ):
                            continue
                    if seen[u64(other)] == row:
                        continue
                    seen[u64(other)] = row
                    counters[0] += 1
                    if len(parities):
                        similarity, least = jaccard(keys, start, end, begin, stop), threshold
                    elif len(keys):
                        similarity, least = (
                            1 - sparse_distance(arrays, row, arrays, other) / 2,
                            threshold - _ROUNDING,
                        )
                    else:
                        squared = dense_distance(weights, start, weights, begin, end - start)
                        similarity, least = 1 - squared / 2, threshold - _ROUNDING
                    if similarity < least:
                        credit -= (end - start) >> (0 if len(keys) else 5)
                        continue
                    found[count, 0], found[count, 1], similarities[count] = (
                        row,
                        other,
                        max(similarity, threshold),
                    )
                    count += 1
                    if is_clustering:
                        parents[root] = find(parents, other)
                        root = parents[root]
            if credit < 0:
                is_cut[group] = True
    return len(members), count
