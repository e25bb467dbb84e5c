"""LSH buckets: from band keys to the groups of rows to verify, without listing a bucket's pairs.

An entry is (band key, ref). The key's low byte gives the row's size on a log scale, or marks the one extra
entry by which repeated ids are found. A membership is (ref, group). A group's high bits, its family, hash its
least ref: the buckets that one cluster fills in many bands then reach one task, and the rows are sent once.
Its low bits hash all its refs, so equal buckets are one group.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Bytes, Longs, Mask
from rds_spark.core.buffers import frozen, rows_of
from rds_spark.core.codes import factorize, grouped, run_starts
from rds_spark.core.hashing import GOLDEN_GAMMA
from rds_spark.core.jit import kernel
from rds_spark.core.similarity.items import NO_LONGS
from rds_spark.core.similarity.readers import BandKeys
from rds_spark.core.similarity.routing import FAMILY_SHIFT, GroupedBlock, ItemBlock, rehashed
from rds_spark.errors import LimitError

IS_PART = 1  # marks a group from a bucket that was cut short
MOST_REPEATED_REFS = 1 << 16
_MOST_BITMAP_BYTES = 32 << 20
_FEW_PARTS = 4
_MOST_TILES = 256 * 255 // 2
_ID_ENTRY = 255
_ROW_BYTES = 48  # beside its item
_BYTES_OF_SCALE = np.exp2(np.arange(160) / 4).astype(np.int64)
_LOW_BITS = (1 << FAMILY_SHIFT) - 1


def entries(refs: Longs, keyed: BandKeys, wanted: "Bitmap | None" = None) -> Longs:
    """Return the entries of a batch, leaving out band keys that are not `wanted`."""
    count, bands = keyed.keys.shape
    table = np.empty((count * bands + len(refs), 2), np.int64)
    by_band = table[: count * bands].reshape(count, bands, 2)
    scales = np.ceil(4 * np.log2(keyed.nbytes + _ROW_BYTES)).astype(int)
    by_band[:, :, 0] = keyed.keys & ~0xFF | scales[:, None]
    by_band[:, :, 1] = refs[keyed.rows, None]
    table[count * bands :, 0], table[count * bands :, 1] = refs | _ID_ENTRY, refs
    if wanted is None:
        return table
    return table.compress(
        np.append(wanted.contains(keyed.keys.ravel()), np.ones(len(refs), np.bool_)), axis=0
    )


class Bitmap:
    """A Bloom filter with one hash and 32 bits a key, up to 32 MB: 3% false positives."""

    def __init__(self, capacity: int) -> None:
        self.bits = np.zeros(self.size_for(capacity), np.uint8)

    @staticmethod
    def size_for(capacity: int) -> int:
        return min(4 * capacity + 1, _MOST_BITMAP_BYTES)

    def update(self, hashes: Longs) -> None:
        _mark(self.bits, frozen(hashes))

    def merge(self, other: "Bitmap") -> "Bitmap":
        self.bits |= other.bits
        return self

    def contains(self, hashes: Longs) -> Mask:
        return (self.bits[(hashes >> 4) % len(self.bits)] >> (hashes >> 1 & 7) & 1).astype(np.bool_)

    def __getstate__(self) -> tuple[int, Any, Bytes]:
        """Pickle sparsely where that is smaller: a task's bitmap is sized for the whole table."""
        is_sparse = 5 * np.count_nonzero(self.bits) < len(self.bits)
        places = np.flatnonzero(self.bits != 0).astype(np.int32) if is_sparse else slice(None)
        return len(self.bits), places, self.bits[places]

    def __setstate__(self, state: tuple[int, Any, Bytes]) -> None:
        size, places, filled = state
        self.bits = np.zeros(size, np.uint8)
        self.bits[places] = filled


@dataclass
class BucketStats:
    """A summary of the buckets for the driver, of bounded size.

    `marked` contains the refs that are in some group. `listed` contains the memberships themselves
    while they take at most `room` bytes. `repeated` holds refs that two rows share.
    """

    marked: Bitmap
    room: int
    listed: list[Longs] | None = field(default_factory=list)
    repeated: Longs = field(default_factory=lambda: NO_LONGS)
    memberships: int = 0
    candidates: int = 0
    nbytes: int = 0

    def update(self, memberships: Longs) -> None:
        self.marked.update(memberships[:, 0])
        self.memberships += len(memberships)
        fits = self.listed is not None and 16 * self.memberships <= self.room
        self.listed = [*(self.listed or []), memberships] if fits else None

    def add_repeated(self, refs: Longs) -> None:
        self.repeated = np.union1d(self.repeated, refs)[:MOST_REPEATED_REFS]

    def merge(self, other: "BucketStats") -> "BucketStats":
        self.marked = self.marked.merge(other.marked)
        self.listed = None if self.listed is None or other.listed is None else self.listed + other.listed
        self.add_repeated(other.repeated)
        self.memberships += other.memberships
        self.candidates += other.candidates
        self.nbytes += other.nbytes
        return self


def memberships(
    table: Longs, stats: BucketStats, *, across: bool, complete: bool, group_bytes: int
) -> Iterator[Longs]:
    """Yield the memberships of one route's entries. With `across`, a bucket needs rows of both tables.

    A bucket whose rows take more than `group_bytes` is split. Unless `complete`, it may be cut short.
    """
    table = table.take(_maybe_repeated(frozen(table)), axis=0)
    is_id = table[:, 0] & 0xFF == _ID_ENTRY
    ids = np.sort(table[is_id, 1])
    stats.add_repeated(ids[~run_starts(ids)])
    table = table.compress(~is_id, axis=0)
    if not len(table):
        return
    keys, codes = factorize(table[:, 0] >> 8)
    order, bounds = grouped(codes, len(keys))
    table, starts, sizes = table.take(order, axis=0), bounds[:-1], np.diff(bounds)
    refs = table[:, 1]
    nbytes = np.add.reduceat(_BYTES_OF_SCALE[table[:, 0] & 0xFF], starts)
    right = np.add.reduceat(refs & 1, starts)
    pairs = right * (sizes - right) if across else sizes * (sizes - 1) // 2
    stats.candidates += int(pairs.sum())
    groups = _group(np.minimum.reduceat(refs, starts), np.add.reduceat(refs, starts))
    is_huge = (nbytes > group_bytes) & (sizes > 16)
    is_whole = (pairs > 0) & ~is_huge
    stats.nbytes += int(nbytes[is_whole].sum())
    yield np.column_stack([refs[np.repeat(is_whole, sizes)], np.repeat(groups[is_whole], sizes[is_whole])])
    for bucket in np.flatnonzero((pairs > 0) & is_huge):
        yield from _split(table[bounds[bucket] : bounds[bucket + 1]], stats, across, complete, group_bytes)


class Memberships:
    """The groups of each ref, in CSR layout."""

    def __init__(self, table: Longs) -> None:
        self.refs, members = factorize(table[:, 0])
        groups, codes = factorize(table[:, 1])
        packed = np.sort(members.astype(np.int64) << 32 | codes)
        packed = packed[run_starts(packed)]
        self._groups = groups[packed & 0xFFFFFFFF]
        self._offsets = np.append(np.flatnonzero(run_starts(packed >> 32)), len(packed))

    def contains(self, refs: Longs) -> Mask:
        if not len(self.refs):
            return np.zeros(len(refs), np.bool_)
        return self.refs[np.searchsorted(self.refs, refs) % len(self.refs)] == refs

    def with_groups(self, block: ItemBlock) -> GroupedBlock:
        """Return the block with the groups of its rows."""
        rows = np.flatnonzero(self.contains(block.refs))
        places, offsets = rows_of(self._offsets, np.searchsorted(self.refs, block.refs[rows]))
        return GroupedBlock(block, np.repeat(rows, np.diff(offsets)), self._groups[places])


def _group(least_refs: Longs, contents: Longs) -> Longs:
    return rehashed(least_refs) & ~_LOW_BITS | contents >> 8 & _LOW_BITS & ~IS_PART


def _split(bucket: Longs, stats: BucketStats, across: bool, complete: bool, room: int) -> Iterator[Longs]:
    """Split a bucket for a block nested-loop join: each tile, or pair of parts, is a group.

    If parts are many and need not be `complete`, each is joined only with the pivot, the least row.
    """
    refs = bucket[:, 1]
    pivot, content, is_cut = bucket[[refs.argmin()]], refs.sum(keepdims=True), False
    tiles: Iterator[tuple[Longs, Longs]]
    if across:
        left, right = (_parts(bucket[refs & 1 == side], pivot, room) for side in (0, 1))
        count, tiles = len(left) * len(right), itertools.product(left, right)
    elif len(parts := _parts(bucket, pivot, room)) <= _FEW_PARTS or complete:
        count, tiles = len(parts) * (len(parts) - 1) // 2, itertools.combinations(parts, 2)
    else:
        count, tiles, is_cut = len(parts), ((part, pivot) for part in parts), True
    if count > _MOST_TILES and complete:
        raise LimitError(
            f"{len(refs):,} rows are so alike that all their pairs would have to be compared. "
            "Use rds.near_duplicates, which does not list pairs, or raise the threshold."
        )
    for number, tile in enumerate(tiles):
        members = np.concatenate(tile)
        stats.nbytes += _nbytes(members)
        group = _group(pivot[:, 1] ^ (count << 32 | number), content) | is_cut * IS_PART
        yield np.column_stack([members[:, 1], np.repeat(group, len(members))])


def _parts(table: Longs, pivot: Longs, room: int) -> list[Longs]:
    count = 1 << min(_nbytes(table) // room, len(table) // 16).bit_length()
    order, bounds = grouped((rehashed(table[:, 1] ^ pivot[:, 1]) % count).astype(np.int32), count)
    return np.split(table[order], bounds[1:-1])


def _nbytes(table: Longs) -> int:
    return int(_BYTES_OF_SCALE[table[:, 0] & 0xFF].sum())


@kernel
def _maybe_repeated(table: Longs) -> Longs:
    """Return the entries whose key is repeated, and a few false positives. Most keys occur once."""
    shift = 58
    while 1 << (64 - shift) < 16 * len(table) and shift > 34:
        shift -= 1
    seen = np.zeros(2 << (58 - shift), u64)  # a word of "once" bits, then one of "twice" bits
    for row in range(len(table)):
        slot = u64(table[row, 0] >> 8) * GOLDEN_GAMMA >> u64(shift)
        word, bit = slot >> u64(6) << u64(1), u64(1) << (slot & u64(63))
        seen[word + u64(1)] |= seen[word] & bit
        seen[word] |= bit
    rows, count = np.empty(len(table), np.int64), 0
    for row in range(len(table)):
        slot = u64(table[row, 0] >> 8) * GOLDEN_GAMMA >> u64(shift)
        rows[count] = row
        count += seen[(slot >> u64(6) << u64(1)) + u64(1)] >> (slot & u64(63)) & u64(1) != 0
    return rows[:count]


@kernel
def _mark(bits: Bytes, hashes: Longs) -> None:
    for word in hashes:
        bits[(word >> 4) % len(bits)] |= 1 << (word >> 1 & 7)
