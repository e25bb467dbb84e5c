"""The base of the Bloom filter and Count-Min: a table of 64-bit cells, of which each key updates a few."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Longs, Words
from rds_spark.core.buffers import Slices, frozen, offsets_of
from rds_spark.core.keys import Keys
from rds_spark.core.sketches import cell_table_kernels as kernels
from rds_spark.core.sketches.base import Sketch
from rds_spark.core.sketches.layout import NO_WEIGHTS, Additions, Layout, Payloads

_CACHE_LINE = 64
_SMALL_GROUP = 4096  # entries; smaller groups share one kernel call


class CellTable:
    """Zeroed cells, aligned to a cache line. With the width byte before them, they are a dense payload."""

    def __init__(self, size: int) -> None:
        memory = np.zeros(8 * size + _CACHE_LINE, np.uint8)
        start = _CACHE_LINE - memory.ctypes.data % _CACHE_LINE
        memory[start - 1] = 8
        self.cells = memory[start : start + 8 * size].view(np.uint64)
        self.dense = frozen(memory[start - 1 : start + 8 * size])

    def absorb(self, payload: Bytes, adds: bool) -> None:
        kernels.absorb(self.cells, frozen(payload), 0, len(payload), adds)

    def smallest_payload(self) -> Bytes:
        count = int(np.count_nonzero(self.cells))
        width, is_dense = kernels.smallest_form(np.bitwise_or.reduce(self.cells), count, len(self.cells))
        if is_dense and width == 8:
            return self.dense
        out = np.empty(1 + min(count * (4 + width), len(self.cells) * width), np.uint8)
        if is_dense:
            out[0] = width
            out[1:].view(f"<u{width}")[:] = self.cells
            return out
        return out[: kernels.write(out, 0, self.cells, np.flatnonzero(self.cells != 0).astype(np.int64))]


@dataclass(frozen=True)
class CellLayout(Layout):
    """Cells combine by OR if the sketch is `IDEMPOTENT`, and otherwise by addition."""

    encode = staticmethod(Keys.hashed)

    @property
    @abstractmethod
    def cells(self) -> int: ...

    @property
    @abstractmethod
    def cells_per_key(self) -> int: ...

    @abstractmethod
    def insert(self, table: Words, hashes: Words, weights: Longs) -> None:
        """Add keys to a table."""

    @abstractmethod
    def cell_updates(self, additions: Additions) -> tuple[NDArray[np.uint32], Words]:
        """Return, with a row for each key, the indexes of its cells and the value to combine with each."""

    @property
    def max_bytes(self) -> int:
        return 8 * self.cells + 1

    def is_valid(self, payloads: Slices) -> bool:
        return kernels.are_valid(*payloads, self.cells)

    def fold(self, additions: Additions, stored: Payloads) -> Slices:
        entries = np.diff(additions.offsets) * self.cells_per_key + stored.sizes()
        is_large = entries > max(self.cells // 8, _SMALL_GROUP)
        small, large = np.flatnonzero(~is_large), np.flatnonzero(is_large)
        table, adds = CellTable(self.cells), not self.IDEMPOTENT
        parts, lengths = [], np.zeros(len(entries), np.int64)
        if len(small):
            some, theirs = additions.select(small), stored.select(small)
            touched = np.empty(entries[small].max() + 1, np.int64)
            out = np.empty(np.minimum(12 * entries[small] + 1, self.max_bytes).sum(), np.uint8)
            added: Any = *self.cell_updates(some), some.offsets
            held: Any = *theirs.slices, theirs.offsets
            scratch: Any = touched, out
            offsets = kernels.fold_small_groups(table.cells, adds, *added, *held, *scratch)
            parts.append(out[: offsets[-1]])
            lengths[: len(small)] = np.diff(offsets)
        hashes = additions.hashes
        for place, group in enumerate(large, len(small)):
            rows = slice(*additions.offsets[group : group + 2])
            self.insert(table.cells, hashes[rows], additions.weights[rows])
            for row in range(*stored.offsets[group : group + 2]):
                table.absorb(stored.slices.at(row), adds)
            parts.append(payload := table.smallest_payload())
            lengths[place] = len(payload)
            if payload is table.dense:
                table = CellTable(self.cells)
            else:
                table.cells[:] = 0
        data = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return Slices.packed(data, offsets_of(lengths)).take(np.argsort(np.concatenate([small, large])))

    def contains(self, whole: Bytes, part: Bytes) -> bool:
        larger, smaller = CellTable(self.cells), CellTable(self.cells)
        larger.absorb(whole, adds=False)
        smaller.absorb(part, adds=False)
        most = larger.cells & smaller.cells if self.IDEMPOTENT else larger.cells
        return bool((most >= smaller.cells).all())

    def cells_of(self, payloads: Slices, hashes: pa.Array) -> tuple[Words, Words]:
        """Return each row's key's cells in that row's payload, and the values that the key would add."""
        indexes, updates = self.cell_updates(Additions(hashes, NO_WEIGHTS, NO_WEIGHTS))
        return kernels.look_up(*payloads, self.cells, indexes), updates


T = TypeVar("T", bound=CellLayout)


class CellSketch(Sketch[T]):
    def _reset(self, layout: T) -> None:
        super()._reset(layout)
        self._table = CellTable(layout.cells)

    def _insert(self, additions: Additions) -> None:
        self.layout.insert(self._table.cells, additions.hashes, additions.weights)

    def _absorb(self, payload: Bytes) -> None:
        self._table.absorb(payload, not self.layout.IDEMPOTENT)

    def _payload(self) -> Bytes:
        return self._table.smallest_payload() if self.key_type else np.empty(0, np.uint8)

    def _quick_payload(self) -> Bytes:
        return self._table.dense
