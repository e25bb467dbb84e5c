"""Apache DataSketches' theta sketch: the bottom-k sketch under MurmurHash3, in the compact format."""

import struct
from dataclasses import dataclass

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Bytes, Longs
from rds_spark.core.buffers import Slices, frozen, offsets_of
from rds_spark.core.envelope import Kind
from rds_spark.core.intrinsics import load8, store64
from rds_spark.core.jit import kernel
from rds_spark.core.parameters import whole_number
from rds_spark.core.sketches import minhash_kernels as kernels
from rds_spark.core.sketches.interchange import (
    COMPACT,
    EMPTY,
    InterchangeLayout,
    InterchangeSketch,
    joined,
    preambles,
    scatter,
    tails,
)
from rds_spark.core.sketches.layout import Layout
from rds_spark.core.sketches.minhash import BottomK, BottomKLayout
from rds_spark.core.sketches.murmur import theta_hashes

LG_K, MIN_LG_K, MAX_LG_K = 12, 4, 26
_FAMILY, _SEED_HASH = 3, 0x93CC  # of the seed 9001
_BIG_ENDIAN, _READ_ONLY, _ORDERED = 1, 2, 16
_OPENING = [("longs", "u1"), ("version", "u1"), ("family", "u1"), ("lg_k", "u1"), ("width", "u1")]
_PREAMBLE = np.dtype([*_OPENING, ("flags", "u1"), ("seed", "<u2"), ("second", "<i8"), ("third", "<i8")])


@dataclass(frozen=True)
class ThetaLayout(BottomKLayout, InterchangeLayout):
    """DataSketches' cells do not say their k. Ours state it in a spare byte, unless it is the default.

    A cell that does not has the default, or the least k that holds its hashes.
    """

    KIND, NAME, FIELDS = Kind.THETA, "theta sketch", struct.Struct("<B?")
    TOP = 2**63 - 1
    encode = staticmethod(theta_hashes)

    lg_k: int
    is_stated: bool

    @classmethod
    def sized(cls, lg_k: int) -> "ThetaLayout":
        return cls(whole_number("lg_k", lg_k, MIN_LG_K, MAX_LG_K), lg_k != LG_K)

    @classmethod
    def of_code(cls, code: int) -> "ThetaLayout":
        return cls(abs(code), code > 0)

    def __post_init__(self) -> None:
        whole_number("lg_k", self.lg_k, MIN_LG_K, MAX_LG_K)

    @property
    def k(self) -> int:  # type: ignore[override]
        return 1 << self.lg_k

    def merged(self, other: Layout) -> "ThetaLayout":
        """Take the smaller k. Two guesses are only lower bounds, so of those take the larger."""
        self.require_kind(other)
        assert isinstance(other, ThetaLayout)
        if self.is_stated or other.is_stated:
            return self.sized(min(self.lg_k, other.lg_k))
        return ThetaLayout(max(self.lg_k, other.lg_k), False)

    @classmethod
    def read(cls, cells: Slices) -> tuple[Longs, Slices]:
        """Read serial version 3, ordered or not, and version 4, whose gaps between hashes are bit-packed."""
        head = preambles(cells, _PREAMBLE)
        longs, width, lg_k = (head[name].astype(np.int64) for name in ("longs", "width", "lg_k"))
        longs &= 63
        is_packed, is_empty = head["version"] == 4, head["flags"] & EMPTY > 0
        is_known = (is_packed | (head["version"] == 3)) & (head["family"] == _FAMILY) & (longs > 0)
        is_known &= (head["flags"] & (COMPACT | _BIG_ENDIAN) == COMPACT) & (longs <= 3 - is_packed)
        cls.require_sound(cells, is_known, "not as a compact one of serial version 3 or 4")

        plain_count = np.where(longs == 1, ~is_empty, head["second"] & 0xFFFFFFFF)
        after_preamble = np.where(longs == 1, head["second"], head["third"])
        count = np.where(is_packed, after_preamble & ((1 << 8 * np.minimum(width, 4)) - 1), plain_count)
        theta = np.where(longs < 3 - is_packed, cls.TOP, np.where(is_packed, head["second"], head["third"]))
        bits, skipped = np.where(is_packed, lg_k, 64), 8 * longs + width * is_packed
        is_sound = (cells.lengths == skipped + (count * bits + 7) // 8) & (count <= 1 << MAX_LG_K)
        is_sound &= (bits > 0) & (bits <= 64 - is_packed) & ~(is_empty & (count > 0)) & (theta > 0)
        cls.require_sound(cells, is_sound)
        has_our_seed = is_empty | (head["seed"] == _SEED_HASH)
        cls.require_sound(cells, has_our_seed, "with another seed. Build it with the default, 9001")

        is_empty |= (count == 0) & (theta == cls.TOP)
        offsets = offsets_of(np.where(is_empty, 0, 8 + 8 * count))
        out, places, bodies = np.empty(offsets[-1], np.uint8), offsets[:-1] + 8, tails(cells, skipped)
        words = out.view(np.int64)
        words[offsets[:-1][~is_empty] // 8] = theta[~is_empty]
        scatter(out, places[~is_packed], bodies.take(~is_packed))
        if is_packed.any():
            starts, counts, widths, ats = (
                frozen(it[is_packed]) for it in (bodies.starts, count, bits, places)
            )
            _unpack(cells.data, starts, counts, widths, ats, out)
        for row in np.flatnonzero((head["flags"] & _ORDERED == 0) & ~is_packed & (count > 1)).tolist():
            words[places[row] // 8 : offsets[row + 1] // 8].sort()
        payloads = Slices.packed(out, offsets)
        cls.require_sound(cells, kernels.are_valid(*payloads, 1 << MAX_LG_K, cls.TOP))

        needed = np.ceil(np.log2(np.maximum(count, 1 << MIN_LG_K))).astype(np.int64)
        is_stated = ~is_packed & (needed <= lg_k) & (lg_k <= MAX_LG_K) & (lg_k != LG_K)
        return np.where(is_stated, lg_k, -np.maximum(needed, LG_K)), payloads

    def write(self, payloads: Slices) -> Slices:
        """Write serial version 3, ordered, which every reader knows."""
        count, theta = np.maximum(payloads.lengths // 8 - 1, 0), kernels.thresholds(*payloads, self.TOP)
        longs = np.where(theta < self.TOP, 3, 1 + (count > 1))
        head = np.zeros(len(count), _PREAMBLE)
        head[:] = (0, 3, _FAMILY, self.lg_k * self.is_stated, 0, 0, _SEED_HASH, 0, 0)
        head["longs"], head["second"], head["third"] = longs, count, theta
        head["flags"] = _READ_ONLY | COMPACT | _ORDERED | EMPTY * (payloads.lengths == 0)
        return joined(head, 8 * longs, tails(payloads, 8))


class Theta(BottomK[ThetaLayout], InterchangeSketch[ThetaLayout]):
    """A `MinHash` of k = 2^lg_k hashes whose bytes are those of Apache DataSketches.

    Spark's theta functions, Trino, Druid and BigQuery read them, and hash a key to the same value.

    >>> users = Theta()
    >>> users.update(["ada", "bo", "ada"])
    >>> print(users.distinct_count())
    2 (exact)
    """

    LAYOUT = ThetaLayout

    def __init__(self, lg_k: int = LG_K) -> None:
        self._reset(ThetaLayout.sized(lg_k))

    @property
    def lg_k(self) -> int:
        return self.layout.lg_k


@kernel
def _unpack(data: Bytes, starts: Longs, counts: Longs, widths: Longs, places: Longs, out: Bytes) -> None:
    """Write the running sums of numbers of `widths` bits, which are packed from the highest bit down."""
    for row in range(len(starts)):
        at, total, byte, left = starts[row], u64(0), u64(0), 0
        for number in range(counts[row]):
            gap, wanted = u64(0), widths[row]
            while wanted > left:
                gap, wanted = (gap << u64(left)) | byte, wanted - left
                byte, left, at = load8(data, at), 8, at + 1
            left -= wanted
            total += (gap << u64(wanted)) | (byte >> u64(left))
            byte &= u64((1 << left) - 1)
            store64(out, places[row] + 8 * number, total)
