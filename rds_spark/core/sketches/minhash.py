"""Bottom-k MinHash, also known as the KMV or theta sketch: distinct counts and set operations."""

import dataclasses
import struct
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from rds_spark.core.buffers import Slices, long_array
from rds_spark.core.envelope import Kind
from rds_spark.core.estimate import Estimate
from rds_spark.core.intervals import Bounded, binomial_interval, poisson_interval
from rds_spark.core.keys import Keys
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.core.sketches import minhash_kernels as kernels
from rds_spark.core.sketches.base import CONFIDENCE, DistinctSketch, only, restore
from rds_spark.core.sketches.layout import Additions, DistinctLayout, Header, Layout, Payloads, salt

MAX_K = 2**24
_SLICE = 1 << 16  # keys filtered by one threshold, which falls fast at first


class BottomKLayout(DistinctLayout):
    """The k smallest hashes of a set. The hash and the stored form are the subclass's."""

    NAME = "MinHash or theta sketch"
    TOP: ClassVar[int]
    """The threshold that keeps every hash."""
    k: int

    @property
    def salt(self) -> np.uint64:
        return np.uint64(0)

    @property
    def max_bytes(self) -> int:
        return 8 * (self.k + 1)

    @property
    def typical_bytes(self) -> int:
        """A sketch is never larger than its rows, so folding pays well before a group would fill it."""
        return self.max_bytes // 4

    def is_valid(self, payloads: Slices) -> bool:
        return bool(kernels.are_valid(*payloads, self.k, self.TOP).all())

    def fold(self, additions: Additions, stored: Payloads) -> Slices:
        entries = np.diff(additions.offsets) + stored.sizes() // 8
        out = np.empty(8 * (np.minimum(entries, self.k) + 1).sum(), np.uint8)
        added: Any = additions.hashes, additions.offsets
        held: Any = *stored.slices, stored.offsets
        scratch: Any = entries, out
        return Slices.packed(out, kernels.fold_groups(self.k, self.salt, self.TOP, *added, *held, *scratch))

    def intersections(self, left: Slices, right: Slices) -> Slices:
        return self._kept(left, right, kernels.KEEP_BOTH)

    def differences(self, left: Slices, right: Slices) -> Slices:
        return self._kept(left, right, kernels.KEEP_LEFT)

    def distinct_counts(self, payloads: Slices, confidence: float | None) -> Bounded:
        """Estimate hashes held / theta, the sampling rate."""
        sampled = np.maximum(payloads.lengths // 8 - 1, 0)
        rate = kernels.thresholds(*payloads, self.TOP) / self.TOP
        value = sampled / rate
        lower, upper, inexact = value.copy(), value.copy(), rate < 1
        if confidence is not None and inexact.any():
            low, high = poisson_interval(sampled[inexact], confidence)
            lower[inexact] = np.maximum(low / rate[inexact], sampled[inexact])
            upper[inexact] = high / rate[inexact]
        return value, lower, upper

    def jaccards(self, left: Slices, right: Slices, confidence: float | None) -> Bounded:
        return self._shares(left, right, confidence, of_left=False)

    def containments(self, left: Slices, right: Slices, confidence: float | None) -> Bounded:
        return self._shares(left, right, confidence, of_left=True)

    def _kept(self, left: Slices, right: Slices, keep: int) -> Slices:
        out = np.empty(left.lengths.sum() + 8, np.uint8)
        return Slices.packed(out, kernels.compare(*left, *right, self.TOP, keep, out)[1])

    def _shares(self, left: Slices, right: Slices, confidence: float | None, *, of_left: bool) -> Bounded:
        """Below the lower threshold both sketches are complete, so those hashes are a sample of the union."""
        counts, _ = kernels.compare(*left, *right, self.TOP, kernels.KEEP_NONE, np.empty(0, np.uint8))
        only_left, both, only_right = counts
        trials = only_left + both + (0 if of_left else only_right)
        is_left_empty, is_right_empty = left.lengths == 0, right.lengths == 0
        threshold = np.minimum(kernels.thresholds(*left, self.TOP), kernels.thresholds(*right, self.TOP))
        inexact = ~((threshold == self.TOP) | is_left_empty | is_right_empty)
        # With no sample there is no best guess, unless the sets are known: an empty set equals itself.
        unsampled = np.where(inexact, np.nan, is_left_empty & (of_left | is_right_empty))
        value = np.where(trials > 0, both / np.maximum(trials, 1), unsampled)
        lower, upper = value.copy(), value.copy()
        if confidence is not None and inexact.any():
            lower[inexact], upper[inexact] = binomial_interval(both[inexact], trials[inexact], confidence)
        return value, lower, upper


@dataclass(frozen=True)
class MinHashLayout(BottomKLayout):
    KIND, NAME, FIELDS = Kind.MINHASH, "MinHash sketch", struct.Struct("<II")
    TOP = kernels.MINHASH_TOP
    encode = staticmethod(Keys.hashed)

    seed: int
    k: int

    @classmethod
    def sized(cls, k: int, seed: int) -> "MinHashLayout":
        return cls(random_seed(seed), whole_number("k", k))

    def __post_init__(self) -> None:
        whole_number("k", self.k, 2, MAX_K)

    @property
    def salt(self) -> np.uint64:
        return salt(self.seed)

    def merged(self, other: Layout) -> Layout:
        self.require_kind(other)
        assert isinstance(other, MinHashLayout)
        k = min(self.k, other.k)
        return Layout.merged(dataclasses.replace(self, k=k), dataclasses.replace(other, k=k))


L = TypeVar("L", bound=BottomKLayout)
S = TypeVar("S", bound="BottomK[Any]")


class BottomK(DistinctSketch[L]):
    """What `MinHash` and `Theta` can do. Sketches of different k are compared at the smaller."""

    _BUFFER_BYTES = 128 << 10

    @property
    def k(self) -> int:
        return self.layout.k

    def jaccard(self: S, other: S, *, confidence: float = CONFIDENCE) -> Estimate:
        """Estimate the share of all keys that are in both sets. Two empty sets give 1."""
        _, *pair = self._paired(other)
        return only(self.layout.jaccards(*pair, fraction("confidence", confidence)))

    def containment(self: S, other: S, *, confidence: float = CONFIDENCE) -> Estimate:
        """Estimate the share of this set's keys that are in `other`.

        If `other` is so much larger that its sample tells nothing of this set, the value is NaN, in [0, 1].
        """
        _, *pair = self._paired(other)
        return only(self.layout.containments(*pair, fraction("confidence", confidence)))

    def intersection_count(self: S, other: S, *, confidence: float = CONFIDENCE) -> Estimate:
        """Estimate the number of keys in both sets."""
        count = self.intersection(other).distinct_count(confidence=confidence)
        # Neither set is smaller than the intersection. This bound adds only 2e-12 to the failure rate.
        smaller = min(side.distinct_count(confidence=1 - 1e-12).upper for side in (self, other))
        return Estimate(*(min(number, max(smaller, count.lower)) for number in count))

    def union(self: S, other: S) -> S:
        """Return the sketch of the keys in either set. The same as `merge`."""
        return self.merge(other)

    def intersection(self: S, other: S) -> S:
        """Return the sketch of the keys in both sets."""
        header, *pair = self._paired(other)
        return restore(header, self.layout.intersections(*pair).at(0))

    def difference(self: S, other: S) -> S:
        """Return the sketch of this set's keys that are not in `other`."""
        header, *pair = self._paired(other)
        return restore(header, self.layout.differences(*pair).at(0))

    def _paired(self: S, other: S) -> tuple[Header, Slices, Slices]:
        header = self._merged_header(other)
        left, right = (
            it._slices if it.layout == header.layout else header.layout.fitted(it._slices)
            for it in (self, other)
        )
        return header, left, right

    def _insert(self, additions: Additions) -> None:
        hashes, word, top = additions.hashes, self.layout.salt, self.layout.TOP
        for start in range(0, len(hashes), _SLICE):
            threshold = int.from_bytes(self._folded[:8], "little") or top
            passed = kernels.candidates(hashes[start : start + _SLICE], word, top, threshold)
            if len(passed):
                super()._insert(Additions.of(long_array(passed)))

    @property
    def _fill(self) -> str:
        return f"{max(len(self._payload()) // 8 - 1, 0):,} of {self.k:,} hashes"


class MinHash(BottomK[MinHashLayout]):
    """A uniform sample of k of the distinct keys: exact up to k keys, then off by about 1 / sqrt(k).

    Every answer is an `Estimate`, whose interval holds the truth with probability `confidence`.

    >>> a, b = MinHash(), MinHash()
    >>> a.update(range(1, 6)); b.update(range(4, 9))
    >>> a.jaccard(b)
    Estimate(value=0.25, lower=0.25, upper=0.25)
    >>> print(a.difference(b).distinct_count())
    3 (exact)
    """

    LAYOUT = MinHashLayout

    def __init__(self, k: int = 4096, *, seed: int = 0) -> None:
        self._reset(MinHashLayout.sized(k, seed))
