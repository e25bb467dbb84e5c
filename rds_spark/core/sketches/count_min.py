"""The Count-Min sketch (Cormode and Muthukrishnan, 2005): frequencies of keys, and join sizes."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Longs, Words
from rds_spark.core.buffers import Slices, run_sums, validity, values
from rds_spark.core.envelope import Kind
from rds_spark.core.estimate import Estimate
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.core.sketches import count_min_kernels as kernels
from rds_spark.core.sketches.cell_table import CellLayout, CellSketch
from rds_spark.core.sketches.layout import MAX_BYTES, Additions, Payloads, require_countable
from rds_spark.errors import DataError, LimitError, ParameterError

MIN_DELTA = 1e-15
MAX_DEPTH = 40


@dataclass(frozen=True)
class CountMinLayout(CellLayout):
    KIND, NAME, FIELDS, IDEMPOTENT = Kind.COUNT_MIN, "Count-Min sketch", struct.Struct("<IddIB"), False

    seed: int
    eps: float
    delta: float
    width: int
    depth: int

    @classmethod
    def sized(cls, eps: float, delta: float, seed: int) -> "CountMinLayout":
        """Choose width = delta ** (-1 / depth) / eps, with the least depth that costs no memory.

        By Markov's inequality a row errs by over eps * total with probability at most 1 / (eps * width), and
        rows are independent. Each row is a cache miss, so take the fewest whose table is no larger than the
        paper's, of e / eps by ln(1 / delta) counters.
        """
        eps, delta = fraction("eps", eps), fraction("delta", delta)
        if delta < MIN_DELTA:
            raise ParameterError(f"delta must be at least {MIN_DELTA}, not {delta}.")
        textbook = math.ceil(-math.log(delta))
        depth = next((d for d in range(1, textbook) if d * delta ** (-1 / d) <= math.e * textbook), textbook)
        # Rounded first, so that the last bit of `pow` cannot give two machines different widths.
        width = math.ceil(round(min(delta ** (-1 / depth) / eps, 1e30), 6))
        return cls(random_seed(seed), eps, delta, width, depth)

    def __post_init__(self) -> None:
        fraction("eps", self.eps)
        fraction("delta", self.delta)
        whole_number("width", self.width)
        if 8 * self.width * whole_number("depth", self.depth, 1, MAX_DEPTH) > MAX_BYTES:
            raise LimitError(
                f"A Count-Min sketch with eps={self.eps:g} and delta={self.delta:g} takes "
                f"{8 * self.cells / 2**30:,.2f} GiB, and the limit is 1 GiB. Raise eps."
            )

    @property
    def cells(self) -> int:
        return self.width * self.depth

    @property
    def cells_per_key(self) -> int:
        return self.depth

    @property
    def typical_bytes(self) -> int:
        return self.max_bytes // 4  # most counters are stored in two bytes or one

    def insert(self, table: Words, hashes: Words, weights: Longs) -> None:
        kernels.insert(table, hashes, weights, kernels.multipliers(self.seed, self.depth))

    def positions(self, hashes: pa.Array) -> NDArray[np.uint32]:
        factors = kernels.multipliers(self.seed, self.depth)
        return kernels.positions(values(hashes, np.uint64), factors, self.width)

    def cell_updates(self, additions: Additions) -> tuple[NDArray[np.uint32], Words]:
        indexes = np.ascontiguousarray(self.positions(additions.keys).T)
        amounts = np.ones(indexes.shape, np.uint64)
        if len(additions.weights):
            amounts[:] = additions.weights[:, None]
        return indexes, amounts

    def totals(self, payloads: Slices) -> Longs:
        return kernels.totals(*payloads, self.width, self.depth)

    def is_valid(self, payloads: Slices) -> bool:
        return super().is_valid(payloads) and bool((self.totals(payloads) >= (payloads.lengths > 0)).all())

    def fold(self, additions: Additions, stored: Payloads) -> Slices:
        held = run_sums(self.totals(stored.slices), stored.offsets, np.float64)
        require_countable(additions.totals() + held)
        return super().fold(additions, stored)

    def estimates(self, payloads: Slices, hashes: pa.Array) -> Longs:
        """Return how often each row's key occurred, according to that row's sketch."""
        return self.cells_of(payloads, hashes)[0].min(axis=1).astype(np.int64)


class CountMinSketch(CellSketch[CountMinLayout]):
    """Counts of keys that are never too low and, with probability 1 - delta, at most eps * total too high.

    >>> counts = CountMinSketch(eps=0.01)
    >>> counts.update(["a", "b", "a"])
    >>> counts.update(["b"], weights=[500])
    >>> counts.estimate(["a", "b", "c"]).tolist(), counts.total, counts.error_bound
    ([2, 501, 0], 503, 5.03)
    """

    LAYOUT = CountMinLayout
    total: int
    """The sum of all weights, exactly."""

    def __init__(self, eps: float = 1e-4, delta: float = 0.01, *, seed: int = 0) -> None:
        self._reset(CountMinLayout.sized(eps, delta, seed))

    def _reset(self, layout: CountMinLayout) -> None:
        super()._reset(layout)
        self.total = 0

    @property
    def eps(self) -> float:
        return self.layout.eps

    @property
    def delta(self) -> float:
        return self.layout.delta

    @property
    def error_bound(self) -> float:
        """With probability 1 - delta, an estimate is too high by at most this: eps * total."""
        return self.eps * self.total

    def update(self, keys: Any, weights: Any = None) -> None:
        """Count keys, each once or by its weight, a whole number that is not negative. Nulls are skipped."""
        self._update(keys, weights)

    def estimate(self, keys: Any) -> Longs:
        """Return how often each key occurred: never too low, and see `error_bound`. A null gets 0."""
        return self._estimate(self._probes(keys))

    def inner_product(self, other: "CountMinSketch") -> Estimate:
        """Estimate the sum over keys of the product of both counts: the rows of the inner join.

        Never too low. With probability 1 - delta, too high by at most eps times the product of the totals.

        >>> orders, clicks = CountMinSketch(), CountMinSketch()
        >>> orders.update([1, 1, 2]); clicks.update([1, 1, 1, 3])
        >>> orders.inner_product(clicks).value
        6.0
        """
        self._merged_header(other)
        ours, theirs = (sketch._rows.astype(np.float64) for sketch in (self, other))
        size = float(np.einsum("ij,ij->i", ours, theirs).min())
        return Estimate(size, float(max(0, math.ceil(size - self.error_bound * other.total))), size)

    def subtract(self, other: "CountMinSketch") -> "CountMinSketch":
        """Return the sketch without the rows of `other`, which must be among this one's.

        >>> week, monday = CountMinSketch(), CountMinSketch()
        >>> week.update(["a", "a", "b"]); monday.update(["a"])
        >>> week.subtract(monday).estimate(["a"]).tolist()
        [1]
        """
        key_type = self._merged_header(other).key_type
        if (self._table.cells < other._table.cells).any():
            raise DataError(
                "Cannot subtract a Count-Min sketch of rows that were never added: a count turns negative."
            )
        rest = self.layout.new()
        np.subtract(self._table.cells, other._table.cells, out=rest._table.cells)
        rest.total = self.total - other.total
        rest.key_type = key_type if rest.total else ()
        return rest

    @property
    def _rows(self) -> Words:
        return self._table.cells.reshape(self.layout.depth, self.layout.width)

    def _estimate(self, hashes: pa.Array) -> Longs:
        counts, valid = self._table.cells.take(self.layout.positions(hashes)).min(axis=0), validity(hashes)
        return counts.view(np.int64) if valid is None else counts.view(np.int64) * valid

    def _insert(self, additions: Additions) -> None:
        require_countable(self.total + additions.totals())
        super()._insert(additions)
        self.total += int(additions.weights.sum()) if len(additions.weights) else len(additions.keys)

    def _absorb(self, payload: Bytes) -> None:
        total = self.total + int(self.layout.totals(Slices.single(payload))[0])
        require_countable(float(total))
        super()._absorb(payload)
        self.total = total

    def _facts(self) -> dict[str, str]:
        layout, used = self.layout, np.count_nonzero(self._table.cells) / self.layout.cells
        return {
            "fill": f"total {self.total:,}; {used:.0%} of {layout.depth} x {layout.width:,} counters used",
            "bound": f"never too low; at most {self.error_bound:,.1f} too high, "
            f"with probability {1 - self.delta:.10g}",
        }
