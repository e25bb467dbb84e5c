"""From band keys to the groups of rows that must be compared, without ever listing a bucket's pairs.

An entry is (band key, ref). The key's low byte gives the row's size on a log scale, or marks the entry that
each row sends to reveal repeated ids. A membership is (ref, group). A group's high bits, its family, come
from its least ref: the buckets that one cluster fills in many bands then meet in one task, and the rows
travel once. Its low bits come from all its refs, so equal buckets are one group.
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

IS_PART = 1  # the bit of a group whose rows do not meet all others of their bucket
MOST_REPEATED_REFS = 1 << 16
_MOST_BITMAP_BYTES = 32 << 20
_FEW_PARTS = 4
_MOST_MEETINGS = 256 * 255 // 2
_ID_ENTRY = 255
_ROW_BYTES = 48  # beside its item
_BYTES_OF_SCALE = np.exp2(np.arange(160) / 4).astype(np.int64)
_LOW_BITS = (1 << FAMILY_SHIFT) - 1


def entries(refs: Longs, banded: BandKeys, wanted: "Bitmap | None" = None) -> Longs:
    """Return the entries of a batch, leaving out band keys that are not `wanted`."""
    count, bands = banded.keys.shape
    table = np.empty((count * bands + len(refs), 2), np.int64)
    by_band = table[: count * bands].reshape(count, bands, 2)
    by_band[:, :, 0] = (
        banded.keys & ~0xFF | np.ceil(4 * np.log2(banded.nbytes + _ROW_BYTES)).astype(int)[:, None]
    )
    by_band[:, :, 1] = refs[banded.rows, None]
    table[count * bands :, 0], table[count * bands :, 1] = refs | _ID_ENTRY, refs
    if wanted is None:
        return table
    return table.compress(np.append(wanted.holds(banded.keys.ravel()), np.ones(len(refs), np.bool_)), axis=0)


class Bitmap:
    """A set of hashes that errs only by holding too many: 3% more, until it reaches its largest size."""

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

    def holds(self, hashes: Longs) -> Mask:
        return (self.bits[(hashes >> 4) % len(self.bits)] >> (hashes >> 1 & 7) & 1).astype(np.bool_)

    def __getstate__(self) -> tuple[int, Any, Bytes]:
        """Each of thousands of tasks sends one that is sized for the whole table, and nearly empty."""
        is_sparse = 5 * np.count_nonzero(self.bits) < len(self.bits)
        places = np.flatnonzero(self.bits != 0).astype(np.int32) if is_sparse else slice(None)
        return len(self.bits), places, self.bits[places]

    def __setstate__(self, state: tuple[int, Any, Bytes]) -> None:
        size, places, filled = state
        self.bits = np.zeros(size, np.uint8)
        self.bits[places] = filled


@dataclass
class BucketStats:
    """What the driver learns of the buckets. Its size is bounded, whatever the number of rows.

    `marked` holds the refs that are in some group. `listed` holds the memberships themselves
    while they take at most `room` bytes.
    """

    marked: Bitmap
    room: int
    listed: list[Longs] | None = field(default_factory=list)
    repeated: Longs = field(default_factory=lambda: NO_LONGS)
    memberships: int = 0
    candidates: int = 0
    nbytes: int = 0

    def note(self, memberships: Longs) -> None:
        self.marked.update(memberships[:, 0])
        self.memberships += len(memberships)
        fits = self.listed is not None and 16 * self.memberships <= self.room
        self.listed = [*(self.listed or []), memberships] if fits else None

    def note_repeated(self, refs: Longs) -> None:
        self.repeated = np.union1d(self.repeated, refs)[:MOST_REPEATED_REFS]

    def merge(self, other: "BucketStats") -> "BucketStats":
        self.marked = self.marked.merge(other.marked)
        self.listed = None if self.listed is None or other.listed is None else self.listed + other.listed
        self.note_repeated(other.repeated)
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
    table = table.take(_may_repeat(frozen(table)), axis=0)
    is_id = table[:, 0] & 0xFF == _ID_ENTRY
    ids = np.sort(table[is_id, 1])
    stats.note_repeated(ids[~run_starts(ids)])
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
    """The groups of each ref."""

    def __init__(self, table: Longs) -> None:
        self.refs, members = factorize(table[:, 0])
        groups, codes = factorize(table[:, 1])
        packed = np.sort(members.astype(np.int64) << 32 | codes)
        packed = packed[run_starts(packed)]
        self._groups = groups[packed & 0xFFFFFFFF]
        self._offsets = np.append(np.flatnonzero(run_starts(packed >> 32)), len(packed))

    def holds(self, refs: Longs) -> Mask:
        if not len(self.refs):
            return np.zeros(len(refs), np.bool_)
        return self.refs[np.searchsorted(self.refs, refs) % len(self.refs)] == refs

    def address(self, block: ItemBlock) -> GroupedBlock:
        """Return the block with the groups of its rows."""
        rows = np.flatnonzero(self.holds(block.refs))
        places, offsets = rows_of(self._offsets, np.searchsorted(self.refs, block.refs[rows]))
        return GroupedBlock(block, np.repeat(rows, np.diff(offsets)), self._groups[places])


def _group(leaders: Longs, contents: Longs) -> Longs:
    return rehashed(leaders) & ~_LOW_BITS | contents >> 8 & _LOW_BITS & ~IS_PART


def _split(bucket: Longs, stats: BucketStats, across: bool, complete: bool, room: int) -> Iterator[Longs]:
    """Cut a bucket's entries into parts, and make a group of every two that must meet.

    If they are many and need not be `complete`, a part meets only the bucket's least row.
    """
    refs = bucket[:, 1]
    leader, content, is_cut = bucket[[refs.argmin()]], refs.sum(keepdims=True), False
    meetings: Iterator[tuple[Longs, Longs]]
    if across:
        left, right = (_parts(bucket[refs & 1 == side], leader, room) for side in (0, 1))
        count, meetings = len(left) * len(right), itertools.product(left, right)
    elif len(parts := _parts(bucket, leader, room)) <= _FEW_PARTS or complete:
        count, meetings = len(parts) * (len(parts) - 1) // 2, itertools.combinations(parts, 2)
    else:
        count, meetings, is_cut = len(parts), ((part, leader) for part in parts), True
    if count > _MOST_MEETINGS and complete:
        raise LimitError(
            f"{len(refs):,} rows are so alike that all their pairs would have to be compared. "
            "Use rds.near_duplicates, which does not list pairs, or raise the threshold."
        )
    for number, meeting in enumerate(meetings):
        members = np.concatenate(meeting)
        stats.nbytes += _nbytes(members)
        group = _group(leader[:, 1] ^ (count << 32 | number), content) | is_cut * IS_PART
        yield np.column_stack([members[:, 1], np.repeat(group, len(members))])


def _parts(table: Longs, leader: Longs, room: int) -> list[Longs]:
    count = 1 << min(_nbytes(table) // room, len(table) // 16).bit_length()
    order, bounds = grouped((rehashed(table[:, 1] ^ leader[:, 1]) % count).astype(np.int32), count)
    return np.split(table[order], bounds[1:-1])


def _nbytes(table: Longs) -> int:
    return int(_BYTES_OF_SCALE[table[:, 0] & 0xFF].sum())


@kernel
def _may_repeat(table: Longs) -> Longs:
    """Return the entries whose key occurs twice, and a few more. Most keys occur once, and end here."""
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
