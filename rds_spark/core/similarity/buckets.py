"""From band keys to the groups of rows that must be compared, without ever listing a bucket's pairs.

An entry is (band key, ref). The key's low byte gives the row's size on a log scale, or marks the entry that
each row sends to reveal repeated ids. A membership is (ref, group). A group's high bits, its family, come
from its least ref: the buckets that one cluster fills in many bands then meet in one task, and the rows
travel once. Its low bits come from all its refs, so equal buckets are one group.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.buffers import frozen, rows_of
from rds_spark.core.hashing import GOLDEN_GAMMA
from rds_spark.core.jit import kernel
from rds_spark.core.similarity.items import NO_LONGS, Longs
from rds_spark.core.similarity.readers import Banded
from rds_spark.core.similarity.routing import (
    FAMILY_SHIFT,
    Block,
    Parcel,
    grouped,
    ranked,
    run_starts,
    scrambled,
)
from rds_spark.errors import LimitError

GROUP_BYTES = 64 << 20
IS_PART = 1  # the bit of a group whose rows do not meet all others of their bucket
MOST_REPEATED_REFS = 1 << 16
_MOST_BITMAP_BYTES = 32 << 20
_FEW_PARTS, _MOST_PARTS = 4, 256
_ID_ENTRY = 255
_ROW_BYTES = 48  # beside its item
_BYTES_OF_SCALE = np.exp2(np.arange(160) / 4).astype(np.int64)
_LOW_BITS = (1 << FAMILY_SHIFT) - 1


def entries(refs: Longs, banded: Banded, wanted: "Bitmap | None" = None) -> Longs:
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
        self.bits = self.bits | other.bits
        return self

    def holds(self, hashes: Longs) -> NDArray[np.bool_]:
        return (self.bits[(hashes >> 4) % len(self.bits)] >> (hashes >> 1 & 7) & 1).astype(np.bool_)


@dataclass
class Census:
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

    def merge(self, other: "Census") -> "Census":
        self.marked = self.marked.merge(other.marked)
        self.listed = None if self.listed is None or other.listed is None else self.listed + other.listed
        self.note_repeated(other.repeated)
        self.memberships += other.memberships
        self.candidates += other.candidates
        self.nbytes += other.nbytes
        return self


def memberships(table: Longs, census: Census, *, across: bool, complete: bool) -> Iterator[Longs]:
    """Yield the memberships of one route's entries. With `across`, a bucket needs rows of both tables.

    A bucket that no task should hold is split into parts. If `complete`, or if they are few, every two
    parts form a group. Otherwise each part does, together with the bucket's least row as its representative.
    """
    table = table.take(_may_repeat(frozen(table)), axis=0)
    is_id = table[:, 0] & 0xFF == _ID_ENTRY
    ids = np.sort(table[is_id, 1])
    census.note_repeated(ids[~run_starts(ids)])
    table = table.compress(~is_id, axis=0)
    if not len(table):
        return
    keys, codes = ranked(table[:, 0] >> 8)
    order, bounds = grouped(codes, len(keys))
    table, starts, sizes = table.take(order, axis=0), bounds[:-1], np.diff(bounds)
    refs = table[:, 1]
    nbytes = np.add.reduceat(_BYTES_OF_SCALE[table[:, 0] & 0xFF], starts)
    right = np.add.reduceat(refs & 1, starts)
    pairs = right * (sizes - right) if across else sizes * (sizes - 1) // 2
    census.candidates += int(pairs.sum())
    leaders, contents = np.minimum.reduceat(refs, starts), np.add.reduceat(refs, starts)
    groups = scrambled(leaders) & ~_LOW_BITS | contents >> 8 & _LOW_BITS & ~IS_PART
    is_huge = (nbytes > GROUP_BYTES) & (sizes > 16)
    is_whole = (pairs > 0) & ~is_huge
    census.nbytes += int(nbytes[is_whole].sum())
    yield np.column_stack([refs[np.repeat(is_whole, sizes)], np.repeat(groups[is_whole], sizes[is_whole])])
    for bucket in np.flatnonzero((pairs > 0) & is_huge):
        parts = 1 << int(min(nbytes[bucket] // GROUP_BYTES, sizes[bucket] // 16)).bit_length()
        if complete and parts > _MOST_PARTS:
            raise LimitError(
                f"{sizes[bucket]:,} rows are so alike that all their pairs would have to be compared. "
                "Use rds.near_duplicates, which does not list pairs, or raise the threshold."
            )
        is_cut = not complete and parts > _FEW_PARTS
        census.nbytes += int(nbytes[bucket]) * (1 if is_cut else parts - 1)
        yield from _split(refs[bounds[bucket] : bounds[bucket + 1]], parts, int(contents[bucket]), is_cut)


class Memberships:
    """The groups of each ref."""

    def __init__(self, table: Longs) -> None:
        self.refs, members = ranked(table[:, 0])
        groups, codes = ranked(table[:, 1])
        packed = np.sort(members.astype(np.int64) << 32 | codes)
        packed = packed[run_starts(packed)]
        self._groups = groups[packed & 0xFFFFFFFF]
        self._offsets = np.append(np.flatnonzero(run_starts(packed >> 32)), len(packed))

    def holds(self, refs: Longs) -> NDArray[np.bool_]:
        if not len(self.refs):
            return np.zeros(len(refs), np.bool_)
        return self.refs[np.searchsorted(self.refs, refs) % len(self.refs)] == refs

    def address(self, block: Block) -> Parcel:
        """Return the block with the groups of its rows."""
        rows = np.flatnonzero(self.holds(block.refs))
        places, offsets = rows_of(self._offsets, np.searchsorted(self.refs, block.refs[rows]))
        return Parcel(block, np.repeat(rows, np.diff(offsets)), self._groups[places])


def _split(refs: Longs, parts: int, content: int, is_cut: bool) -> Iterator[Longs]:
    leader = refs.min(keepdims=True)
    order, bounds = grouped((scrambled(refs ^ leader) % parts).astype(np.int32), parts)
    pieces = np.split(refs[order], bounds[1:-1])
    meetings = ((piece, leader) for piece in pieces) if is_cut else itertools.combinations(pieces, 2)
    low_bits = content >> 8 & _LOW_BITS & ~IS_PART | is_cut * IS_PART
    for number, meeting in enumerate(meetings):
        members = np.concatenate(meeting)
        family = scrambled(leader ^ (parts << 32 | number))[0] & ~_LOW_BITS
        yield np.column_stack([members, np.full(len(members), family | low_bits)])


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
def _mark(bits: NDArray[np.uint8], hashes: Longs) -> None:
    for word in hashes:
        bits[(word >> 4) % len(bits)] |= 1 << (word >> 1 & 7)
