"""Prefix filtering, as in All-Pairs (Bayardo, Ma and Srikant, 2007), within each group of rows.

With tokens in order of rising frequency, two sets of Jaccard similarity t share one of the first |x| - ceil(t
|x|) + 1 tokens of each. So an inverted index of these prefixes misses no pair, and leaves out the common
tokens that made the group large. A small group, or one of vectors, has one list of all its rows.
"""

import math
from typing import NamedTuple

import numpy as np

from rds_spark.core.arrays import Bytes, Ints, Longs
from rds_spark.core.jit import kernel

SMALL_GROUP = 192
SLACK = 1e-9  # keeps a filter from rounding a pair away that lies exactly on the threshold
_LEVELS = 64


class PrefixIndex(NamedTuple):
    """Linked posting lists. Member m probes those at ``heads[bounds[m]:bounds[m + 1]]``: earlier rows only.

    Entry e holds ``rows[e]``, and the next is ``links[e]``, or -1.
    """

    bounds: Longs
    heads: Ints
    rows: Ints
    links: Ints


@kernel
def prefix_index(
    members: Longs, groups: Longs, sides: Longs, across: bool, offsets: Longs, keys: Longs, threshold: float
) -> PrefixIndex:
    """A group's members are in order of size, and `keys` is empty for vectors."""
    room = len(members)
    for group in range(len(groups) - 1):
        if len(keys) and groups[group + 1] - groups[group] > SMALL_GROUP:
            for row in members[groups[group] : groups[group + 1]]:
                room += _prefix_length(offsets[row + 1] - offsets[row], threshold)
    bounds = np.zeros(len(members) + 1, np.int64)
    heads, rows, links = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.int32)
    probes = entries = 0
    tally, lists, pair = np.zeros(_LEVELS, np.int64), np.empty(16, np.int64), np.empty(2, np.int32)
    for group in range(len(groups) - 1):
        own = members[groups[group] : groups[group + 1]]
        is_filtered = len(keys) > 0 and len(own) > SMALL_GROUP
        levels, latest = np.empty(0, np.uint8), pair
        if is_filtered:
            levels = _frequencies(own, offsets, keys)
            latest = np.empty(2 * len(levels), np.int32)
        latest[:] = -1
        for place in range(groups[group], groups[group + 1]):
            row = members[place]
            side, size = sides[row], offsets[row + 1] - offsets[row]
            if len(lists) <= size:
                lists = np.empty(2 * size, np.int64)
            lists[0], count = 0, 1
            if is_filtered:
                count = _prefix(keys[offsets[row] : offsets[row + 1]], levels, threshold, tally, lists)
            for at in range(count):
                heads[probes] = latest[2 * lists[at] + (1 - side if across else side)]
                probes += heads[probes] >= 0
            if is_filtered:  # Later rows are no smaller, so a shorter prefix is indexed than is probed.
                stricter = 2 * threshold / (1 + threshold)
                count = _prefix(keys[offsets[row] : offsets[row + 1]], levels, stricter, tally, lists)
            for at in range(count):
                rows[entries], links[entries] = row, latest[2 * lists[at] + side]
                latest[2 * lists[at] + side] = entries
                entries += 1
            bounds[place + 1] = probes
    return PrefixIndex(bounds, heads[:probes], rows[:entries], links[:entries])


@kernel
def _prefix_length(size: int, share: float) -> int:
    """Return the length of the shortest prefix that meets every subset with `share` of the tokens."""
    return size - max(math.ceil(share * size - SLACK), 1) + 1


@kernel
def _frequencies(members: Longs, offsets: Longs, keys: Longs) -> Bytes:
    """Count tokens by their low bits, on a log scale. Level 0 is a token that only one row has."""
    total, slots = 0, 1024
    for row in members:
        total += offsets[row + 1] - offsets[row]
    while slots < 2 * total and slots < 1 << 23:
        slots *= 2
    counts, levels = np.zeros(slots, np.int32), np.zeros(slots, np.uint8)
    for row in members:
        for at in range(offsets[row], offsets[row + 1]):
            counts[keys[at] & (slots - 1)] += 1
    for slot in range(slots):
        if counts[slot] > 1:
            levels[slot] = int(2 * np.log2(counts[slot]))
    return levels


@kernel
def _prefix(tokens: Longs, levels: Bytes, share: float, tally: Longs, slots: Longs) -> int:
    """Write the slots of a set's prefix, in the order (level, hash). Tokens of level 0 are left out."""
    mask, missing, last, count = len(levels) - 1, _prefix_length(len(tokens), share), 0, 0
    tally[:] = 0
    for token in tokens:
        tally[levels[token & mask]] += 1
    while tally[last] < missing:
        missing -= tally[last]
        last += 1
    for token in tokens:
        level = levels[token & mask]
        slots[count] = token & mask
        count += (level > 0) & ((level < last) | ((level == last) & (missing > 0)))
        missing -= level == last
    return count
