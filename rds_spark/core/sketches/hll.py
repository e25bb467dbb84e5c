"""HyperLogLog (Flajolet et al., 2007) as Apache DataSketches has it: distinct counts in little space."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from rds_spark.core.arrays import Bytes, Longs
from rds_spark.core.buffers import Slices, frozen, offsets_of
from rds_spark.core.envelope import Kind
from rds_spark.core.intervals import Bounded
from rds_spark.core.parameters import whole_number
from rds_spark.core.sketches import hll_kernels as kernels
from rds_spark.core.sketches.base import DistinctSketch
from rds_spark.core.sketches.hll_kernels import ARRAY, DENSE, HLL_4, HLL_6, HLL_8, LIST, PREAMBLE, SET
from rds_spark.core.sketches.interchange import (
    COMPACT,
    EMPTY,
    InterchangeLayout,
    InterchangeSketch,
    joined,
    preambles,
    tails,
)
from rds_spark.core.sketches.layout import Additions, DistinctLayout, Layout, Payloads
from rds_spark.core.sketches.murmur import SLOT_BITS, coupons

LG_K, MIN_LG_K, MAX_LG_K = 12, 4, 21
_FAMILY, _MOST_LISTED = 7, 7
_OUT_OF_ORDER, _STALE_SUMS = 16, 32
_VARIANCE = 3 * np.log(2) - 1  # of the estimate, relative and times k
_COLLISION = 1 / (3 << SLOT_BITS)  # the chance that two keys have one coupon
_PREAMBLE = np.dtype(
    [(name, "u1") for name in ("ints", "version", "family", "lg_k", "lg_table", "flags", "listed", "mode")]
    + [("history", "<u8"), ("low_sum", "<f8"), ("high_sum", "<f8"), ("zeros", "<u4"), ("exceptions", "<u4")]
)
_DENSE = np.dtype([("lg_k", "u1"), ("history", "<u8")])


@dataclass(frozen=True)
class HllLayout(DistinctLayout, InterchangeLayout):
    KIND, NAME, FIELDS = Kind.HLL, "HLL sketch", struct.Struct("<B")
    encode = staticmethod(coupons)

    lg_k: int

    @classmethod
    def sized(cls, lg_k: int) -> "HllLayout":
        return cls(whole_number("lg_k", lg_k, MIN_LG_K, MAX_LG_K))

    def __post_init__(self) -> None:
        whole_number("lg_k", self.lg_k, MIN_LG_K, MAX_LG_K)

    @property
    def max_bytes(self) -> int:
        return DENSE + max(1 << self.lg_k, 4 * _MOST_LISTED)

    def merged(self, other: Layout) -> "HllLayout":
        self.require_kind(other)
        assert isinstance(other, HllLayout)
        return self if self.lg_k <= other.lg_k else other

    def is_valid(self, payloads: Slices) -> bool:
        lg_ks = frozen(np.full(len(payloads.starts), self.lg_k))
        return bool(kernels.are_valid(*payloads, lg_ks, _most_coupons(lg_ks)).all())

    def fold(self, additions: Additions, stored: Payloads) -> Slices:
        limit = int(_most_coupons(self.lg_k)[0])
        entries = np.diff(additions.offsets) + stored.sizes() // 4
        may_be_dense = entries > min(limit, self.max_bytes // 8)
        out = np.empty(np.where(may_be_dense, self.max_bytes, 4 * entries).sum(), np.uint8)
        added: Any = additions.hashes, additions.offsets
        held: Any = *stored.slices, stored.offsets
        scratch: Any = entries, out
        return Slices.packed(out, kernels.fold_groups(self.lg_k, limit, *added, *held, *scratch))

    def contains(self, whole: Bytes, part: Bytes) -> bool:
        return super().contains(without_history(Slices.single(whole)).at(0), part)

    def distinct_counts(self, payloads: Slices, confidence: float | None) -> Bounded:
        """Count the coupons, or else take DataSketches' estimate, which is about gamma-distributed."""
        is_dense = payloads.lengths % 2 == 1
        held = payloads.lengths // 4
        collisions = held * (held - 1) / 2 * _COLLISION
        value = held + np.round(collisions)
        if is_dense.any():
            from datasketches import hll_sketch

            cells = self.write(payloads.take(is_dense))
            rows = range(len(cells.starts))
            value[is_dense] = [hll_sketch.deserialize(cells.at(row).tobytes()).get_estimate() for row in rows]
        if confidence is None:
            return value, value, value
        from scipy.special import gammainccinv, gammaincinv, pdtrik

        tail, shape = (1 - confidence) / 2, (1 << self.lg_k) / _VARIANCE
        most = held + np.ceil(pdtrik(confidence, np.where(is_dense, 0, collisions)))
        lower = np.where(is_dense, value * gammaincinv(shape, tail) / shape, held)
        upper = np.where(is_dense, value * gammainccinv(shape, tail) / shape, most)
        return value, lower, np.maximum(upper, value)

    @classmethod
    def read(cls, cells: Slices) -> tuple[Longs, Slices]:
        """Read a list or a set of coupons, or registers of 4, 6 or 8 bits; compact or updatable."""
        head = preambles(cells, _PREAMBLE)
        lg_k, mode, kind = head["lg_k"].astype(np.int64), head["mode"] & 3, head["mode"] >> 2
        is_sound = (head["version"] == 1) & (head["family"] == _FAMILY) & (kind <= HLL_8)
        is_sound &= (head["ints"] == np.array([2, 3, 10, 0])[mode]) & (mode <= ARRAY)
        cls.require_sound(cells, is_sound & (lg_k >= MIN_LG_K) & (lg_k <= MAX_LG_K))

        k, is_dense, has_table = 1 << lg_k, mode == ARRAY, (mode != ARRAY) | (kind == HLL_4)
        in_set = (head["history"] & np.uint64(0xFFFFFFFF)).astype(np.int64)
        count = np.choose(mode, [head["listed"], in_set, head["exceptions"] * has_table]).astype(np.int64)
        registers = is_dense * np.where(kind == HLL_6, 3 * k // 4 + 1, np.where(kind == HLL_4, k // 2, k))
        table = cells.lengths - 4 * head["ints"].astype(np.int64) - registers
        is_hashed = has_table & (head["flags"] & COMPACT == 0)
        slots = 1 << np.minimum(head["lg_table"].astype(np.int64), 32)
        is_unstated = is_dense & (count == 0) & (table >= 16) & (table & (table - 1) == 0)
        is_sound = np.where(is_hashed, (table == 4 * slots) | is_unstated, table == 4 * count)
        is_sound &= (4 * count <= table) & ~((head["flags"] & EMPTY > 0) & (is_dense | (count > 0)))
        cls.require_sound(cells, is_sound)

        offsets = offsets_of(np.where(is_dense, DENSE + k, 4 * count))
        out = np.empty(offsets[-1], np.uint8)
        histories = np.where(head["flags"] & _OUT_OF_ORDER > 0, np.uint64(0), head["history"])
        is_sound = kernels.read_bodies(*cells, count, histories, out, offsets)
        payloads = Slices.packed(out, offsets)
        is_sound &= kernels.are_valid(*payloads, frozen(lg_k), _most_coupons(lg_k))
        low, high, _ = kernels.register_sums(*payloads)  # as good as a checksum of the registers
        with np.errstate(all="ignore"):
            adds_up = np.isclose(head["low_sum"] + head["high_sum"], low + high, rtol=1e-9, atol=0)
        cls.require_sound(cells, is_sound & (adds_up | ~is_dense | (head["flags"] & _STALE_SUMS > 0)))
        return lg_k, payloads

    def write(self, payloads: Slices) -> Slices:
        """Write the compact form of HLL_8, the type that Spark builds."""
        is_dense, count = payloads.lengths % 2 == 1, payloads.lengths // 4
        mode = np.where(is_dense, ARRAY, np.where(count > _MOST_LISTED, SET, LIST))
        history = preambles(payloads, _DENSE)["history"]
        lg_set = np.ceil(np.log2(np.maximum(count / 0.75, 32)))
        head = np.zeros(len(count), _PREAMBLE)
        head["ints"], head["mode"] = np.array([2, 3, PREAMBLE // 4])[mode], mode | HLL_8 << 2
        head["version"], head["family"], head["lg_k"] = 1, _FAMILY, self.lg_k
        head["lg_table"], head["listed"] = np.choose(mode, [3, lg_set, 0]), count * (mode == LIST)
        head["flags"] = COMPACT | EMPTY * (count == 0) | _OUT_OF_ORDER * (is_dense & (history == 0))
        head["history"] = np.where(is_dense, history, count.astype(np.uint64))
        head["low_sum"], head["high_sum"], head["zeros"] = kernels.register_sums(*payloads)
        return joined(head, 4 * head["ints"].astype(np.int64), tails(payloads, DENSE * is_dense))

    def adopt(self, cells: Slices) -> Slices:
        return without_history(super().adopt(cells))


class HyperLogLog(DistinctSketch[HllLayout], InterchangeSketch[HllLayout]):
    """A distinct count in 2^lg_k bytes, off by about 1.04 / sqrt(2^lg_k), in Apache DataSketches' format.

    It is an eighth of the size of a `Theta` of equal accuracy, but has only unions.

    >>> users = HyperLogLog()
    >>> users.update(["ada", "bo", "ada"])
    >>> print(users.distinct_count())
    2 (exact)
    """

    LAYOUT = HllLayout
    _BUFFER_BYTES = 128 << 10

    def __init__(self, lg_k: int = LG_K) -> None:
        self._reset(HllLayout.sized(lg_k))

    @property
    def lg_k(self) -> int:
        return self.layout.lg_k

    @property
    def _compared(self) -> Any:
        return self.layout, without_history(self._slices).at(0).tobytes()

    @property
    def _fill(self) -> str:
        size = len(self._payload())
        return f"{size - DENSE:,} registers" if size % 2 else f"{size // 4:,} coupons"


def without_history(payloads: Slices) -> Slices:
    """Drop the HIP estimates, which depend on the order of the rows."""
    data = payloads.data.copy()
    data[payloads.starts[payloads.lengths % 2 == 1, None] + np.arange(1, DENSE)] = 0
    return Slices.of(data, payloads.starts, payloads.ends)


def _most_coupons(lg_k: Any) -> Longs:
    """DataSketches turns to registers when a set of k / 8 slots is three quarters full."""
    return frozen(np.where(lg_k < 8, _MOST_LISTED, (3 << lg_k) >> 5))
