"""Heavy hitters: the Misra-Gries summary (1982), with weights and the merge of Agarwal et al. (2012)."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Bytes
from rds_spark.core.buffers import Slices, run_sums, slices
from rds_spark.core.envelope import Kind
from rds_spark.core.estimate import Estimate
from rds_spark.core.keys import Keys, type_name, unify
from rds_spark.core.parameters import fraction, whole_number
from rds_spark.core.sketches import frequent_items_kernels as kernels
from rds_spark.core.sketches.base import PayloadSketch, restore
from rds_spark.core.sketches.items import decode_item, encode_items
from rds_spark.core.sketches.layout import Additions, Header, Layout, Payloads, require_countable
from rds_spark.errors import DataError, LimitError

MIN_EPS = 1e-7
_TYPICAL_ENTRY_BYTES = 64
_TEXT = pa.string()


@dataclass(frozen=True)
class FrequentLayout(Layout):
    KIND, NAME, FIELDS = Kind.FREQUENT_ITEMS, "frequent-items sketch", struct.Struct("<d")
    IDEMPOTENT = False
    encode = staticmethod(encode_items)

    eps: float

    @classmethod
    def sized(cls, eps: float) -> "FrequentLayout":
        return cls(fraction("eps", eps))

    def __post_init__(self) -> None:
        if fraction("eps", self.eps) < MIN_EPS:
            raise LimitError(f"eps must be at least {MIN_EPS}, not {self.eps}. For more items, use groupBy.")

    @property
    def k(self) -> int:
        return math.ceil(1 / self.eps)

    @property
    def max_bytes(self) -> int:
        return _TYPICAL_ENTRY_BYTES * self.k

    def is_valid(self, payloads: Slices) -> bool:
        return bool((kernels.index_entries(*payloads, self.k)[2] >= 0).all())

    def fold(self, additions: Additions, stored: Payloads) -> Slices:
        places, place_offsets, openings = kernels.index_entries(*stored.slices, self.k)
        require_countable(additions.totals() + run_sums(openings[:, 0], stored.offsets, np.float64))
        openings = np.column_stack([run_sums(part, stored.offsets) for part in openings.T])
        items, item_offsets = slices(additions.keys)
        new_bytes = kernels.ENTRY * len(additions.keys) + item_offsets[-1] - item_offsets[0]
        out = np.empty(kernels.OPENING * len(openings) + stored.slices.lengths.sum() + new_bytes, np.uint8)
        added = items, item_offsets, additions.weights, additions.offsets
        held = stored.slices.data, places, place_offsets[stored.offsets], openings
        return Slices.packed(out, kernels.fold_groups(self.k, *added, *held, out))

    def contains(self, whole: Bytes, part: Bytes) -> bool:
        """No lower bound of `part` may exceed the upper bound of `whole`."""
        counts, (total, slack) = self.counts(whole), _opening(whole)
        return total >= _opening(part)[0] and all(
            counts.get(item, 0) + slack >= count for item, count in self.counts(part).items()
        )

    def counts(self, payload: Bytes) -> dict[bytes, int]:
        """Return each entry's item and count, which is a lower bound."""
        data, counts = payload.tobytes(), {}
        for at in kernels.index_entries(*Slices.single(data), self.k)[0].tolist():
            count, size = struct.unpack_from("<qI", data, at)
            counts[data[at + kernels.ENTRY : at + kernels.ENTRY + size]] = count
        return counts


class FrequentItems(PayloadSketch[FrequentLayout]):
    """The heavy hitters themselves. It holds every key with more than eps * total of the weight.

    Its bounds are certain, for any order of rows and merges. Up to 1 / eps distinct keys it is exact.

    >>> words = FrequentItems(eps=0.01)
    >>> words.update("to be or not to be to".split())
    >>> [(word, count.value) for word, count in words.top(2)]
    [('to', 3), ('be', 2)]
    """

    LAYOUT = FrequentLayout
    _BUFFER_BYTES = 8 << 20

    def __init__(self, eps: float = 1e-4) -> None:
        self._reset(FrequentLayout.sized(eps))

    @property
    def eps(self) -> float:
        return self.layout.eps

    @property
    def total(self) -> int:
        """The sum of all weights, exactly."""
        return _opening(self._payload())[0]

    @property
    def error_bound(self) -> int:
        """The width of each count's interval, and the most that an absent key has: below eps * total."""
        return _opening(self._payload())[1]

    def update(self, keys: Any, weights: Any = None) -> None:
        """Count keys, each once or by its weight, a whole number that is not negative. Nulls are skipped."""
        self._update(keys, weights)

    def top(self, n: int | None = None) -> list[tuple[Any, Estimate]]:
        """Return the `n` heaviest keys, or all that are held, with their counts, heaviest first.

        A count's value is its upper bound, which is exact for a key that has been heavy all along.
        """
        slack = self.error_bound
        entries = [(-count, item) for item, count in self.layout.counts(self._payload()).items()]
        heaviest = sorted(entries)[: None if n is None else whole_number("n", n, 0)]
        return [
            (decode_item(item, self.key_type), Estimate(slack - negated, -negated, slack - negated))
            for negated, item in heaviest
        ]

    def _finish(self, added: Keys | None = None) -> None:
        self._payload()  # buffered keys may be a view of the caller's array

    def _facts(self) -> dict[str, str]:
        held = len(kernels.index_entries(*Slices.single(self._payload()), self.layout.k)[0])
        return {
            "fill": f"total {self.total:,}; {held:,} of {self.layout.k:,} items",
            "bound": f"holds every key that counts over {self.error_bound:,}; no count is off by more",
            "top": ", ".join(f"{item!r:.40}: {count.value:,}" for item, count in self.top(3)),
        }


def top_type(item_type: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct([("item", item_type), *((name, pa.int64()) for name in Estimate._fields)]))


def top_items(header: Header, payloads: Slices, n: int, item_type: pa.DataType = _TEXT) -> pa.Array:
    """Return each sketch's `n` heaviest. A string type shows any key as text; a struct takes a tuple."""
    if item_type != _TEXT:
        parts = [field.type for field in item_type] if pa.types.is_struct(item_type) else [item_type]
        unify(header.key_type, tuple(map(type_name, parts)))
    shown: Any = str if item_type == _TEXT else lambda item: item
    tops = (restore(header, payloads.at(row)).top(n) for row in range(len(payloads.starts)))
    try:
        return pa.array([[(shown(item), *count) for item, count in top] for top in tops], top_type(item_type))
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"An item does not fit the type {item_type}. Ask for a wider one: {error}") from None


def _opening(payload: Bytes) -> tuple[int, ...]:
    """Return the total and the slack."""
    return struct.unpack_from("<qq", payload.data) if len(payload) else (0, 0)
