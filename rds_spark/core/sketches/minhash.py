"""Bottom-k MinHash, also known as the KMV or theta sketch: distinct counts and set operations."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from rds_spark.core.arrays import Bytes
from rds_spark.core.buffers import Slices, long_array
from rds_spark.core.envelope import Kind
from rds_spark.core.estimate import Estimate
from rds_spark.core.intervals import Bounded, binomial_interval, poisson_interval
from rds_spark.core.keys import Keys
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.core.sketches import minhash_kernels as kernels
from rds_spark.core.sketches.base import PayloadSketch, restore
from rds_spark.core.sketches.layout import Additions, Layout, Payloads, salt

MAX_K = 2**24
CONFIDENCE = 0.99
_SLICE = 1 << 16  # keys filtered by one threshold, which falls fast at first


@dataclass(frozen=True)
class MinHashLayout(Layout):
    KIND, NAME, FIELDS = Kind.MINHASH, "MinHash sketch", struct.Struct("<II")
    IDEMPOTENT = True
    encode = staticmethod(Keys.hashed)

    seed: int
    k: int

    @classmethod
    def sized(cls, k: int, seed: int) -> "MinHashLayout":
        return cls(random_seed(seed), whole_number("k", k))

    def __post_init__(self) -> None:
        whole_number("k", self.k, 2, MAX_K)

    @property
    def max_bytes(self) -> int:
        return 8 * (self.k + 1)

    def is_valid(self, payloads: Slices) -> bool:
        return kernels.are_valid(*payloads, self.k)

    def fold(self, additions: Additions, stored: Payloads) -> Slices:
        entries = np.diff(additions.offsets) + stored.sizes() // 8
        out = np.empty(8 * (np.minimum(entries, self.k) + 1).sum(), np.uint8)
        added: Any = additions.hashes, additions.offsets
        held: Any = *stored.slices, stored.offsets
        scratch: Any = entries, out
        return Slices.packed(out, kernels.fold_groups(self.k, salt(self.seed), *added, *held, *scratch))

    def contains(self, whole: Bytes, part: Bytes) -> bool:
        return np.array_equal(self.fold(Additions.none(1), Payloads.one_group(whole, part)).at(0), whole)


def intersections(left: Slices, right: Slices) -> Slices:
    return _kept(left, right, kernels.KEEP_BOTH)


def differences(left: Slices, right: Slices) -> Slices:
    return _kept(left, right, kernels.KEEP_LEFT)


def distinct_counts(payloads: Slices, confidence: float | None) -> Bounded:
    """Estimate hashes held / theta, the sampling rate. Without `confidence`, skip the bounds."""
    sampled, rate = (
        np.maximum(payloads.lengths // 8 - 1, 0),
        kernels.thresholds(*payloads) / kernels.MAX_THETA,
    )
    value = sampled / rate
    lower, upper, inexact = value.copy(), value.copy(), rate < 1
    if confidence is not None and inexact.any():
        low, high = poisson_interval(sampled[inexact], confidence)
        lower[inexact] = np.maximum(low / rate[inexact], sampled[inexact])
        upper[inexact] = high / rate[inexact]
    return value, lower, upper


def jaccards(left: Slices, right: Slices, confidence: float | None) -> Bounded:
    return _shares(left, right, confidence, of_left=False)


def containments(left: Slices, right: Slices, confidence: float | None) -> Bounded:
    return _shares(left, right, confidence, of_left=True)


def _kept(left: Slices, right: Slices, keep: int) -> Slices:
    out = np.empty(left.lengths.sum() + 8, np.uint8)
    return Slices.packed(out, kernels.compare(*left, *right, keep, out)[1])


def _shares(left: Slices, right: Slices, confidence: float | None, *, of_left: bool) -> Bounded:
    """Below the lower threshold both sketches are complete, so those hashes are a sample of the union."""
    only_left, both, only_right = kernels.compare(*left, *right, kernels.KEEP_NONE, np.empty(0, np.uint8))[0]
    trials = only_left + both + (0 if of_left else only_right)
    is_left_empty, is_right_empty = left.lengths == 0, right.lengths == 0
    is_whole = np.minimum(kernels.thresholds(*left), kernels.thresholds(*right)) == kernels.MAX_THETA
    inexact = ~(is_whole | is_left_empty | is_right_empty)
    # With no sample there is no best guess, unless the sets are known: an empty set equals and is in itself.
    unsampled = np.where(inexact, np.nan, is_left_empty & (of_left | is_right_empty))
    value = np.where(trials > 0, both / np.maximum(trials, 1), unsampled)
    lower, upper = value.copy(), value.copy()
    if confidence is not None and inexact.any():
        lower[inexact], upper[inexact] = binomial_interval(both[inexact], trials[inexact], confidence)
    return value, lower, upper


class MinHash(PayloadSketch[MinHashLayout]):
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
    _BUFFER_BYTES = 128 << 10

    def __init__(self, k: int = 4096, *, seed: int = 0) -> None:
        self._reset(MinHashLayout.sized(k, seed))

    @property
    def k(self) -> int:
        return self.layout.k

    def distinct_count(self, *, confidence: float = CONFIDENCE) -> Estimate:
        """Estimate the number of distinct keys."""
        return _only(distinct_counts(self._slices, fraction("confidence", confidence)))

    def jaccard(self, other: "MinHash", *, confidence: float = CONFIDENCE) -> Estimate:
        """Estimate the share of all keys that are in both sets. Two empty sets give 1."""
        self._merged_header(other)
        return _only(jaccards(self._slices, other._slices, fraction("confidence", confidence)))

    def containment(self, other: "MinHash", *, confidence: float = CONFIDENCE) -> Estimate:
        """Estimate the share of this set's keys that are in `other`.

        If `other` is so much larger that its sample tells nothing of this set, the value is NaN, in [0, 1].
        """
        self._merged_header(other)
        return _only(containments(self._slices, other._slices, fraction("confidence", confidence)))

    def intersection_count(self, other: "MinHash", *, confidence: float = CONFIDENCE) -> Estimate:
        """Estimate the number of keys in both sets."""
        count = self.intersection(other).distinct_count(confidence=confidence)
        # Neither set is smaller than the intersection. This bound adds only 2e-12 to the failure rate.
        smaller = min(side.distinct_count(confidence=1 - 1e-12).upper for side in (self, other))
        return Estimate(*(min(number, max(smaller, count.lower)) for number in count))

    def union(self, other: "MinHash") -> "MinHash":
        """Return the sketch of the keys in either set. The same as `merge`."""
        return self.merge(other)

    def intersection(self, other: "MinHash") -> "MinHash":
        """Return the sketch of the keys in both sets."""
        return restore(self._merged_header(other), intersections(self._slices, other._slices).at(0))

    def difference(self, other: "MinHash") -> "MinHash":
        """Return the sketch of this set's keys that are not in `other`."""
        return restore(self._merged_header(other), differences(self._slices, other._slices).at(0))

    @property
    def _slices(self) -> Slices:
        return Slices.single(self._payload())

    def _insert(self, additions: Additions) -> None:
        hashes, word = additions.hashes, salt(self.layout.seed)
        for start in range(0, len(hashes), _SLICE):
            threshold = int.from_bytes(self._folded[:8], "little") or kernels.MAX_THETA
            passed = kernels.candidates(hashes[start : start + _SLICE], word, threshold)
            if len(passed):
                super()._insert(Additions.of(long_array(passed)))

    def _facts(self) -> dict[str, str]:
        count = self.distinct_count()
        return {
            "fill": f"{max(len(self._payload()) // 8 - 1, 0):,} of {self.k:,} hashes",
            "bound": f"distinct keys: {count}"
            + ("" if count.lower == count.upper else f", {CONFIDENCE:.0%} sure"),
        }


def _only(bounded: Bounded) -> Estimate:
    return Estimate(*(float(numbers[0]) for numbers in bounded))
