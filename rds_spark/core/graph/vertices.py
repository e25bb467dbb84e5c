"""Dictionary encoding of vertex ids: from any type, by way of 64-bit hashes, to 0 ... n - 1."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Ints, Words
from rds_spark.core.blocks import numbers
from rds_spark.core.buffers import frozen
from rds_spark.core.grouping import group_hashes
from rds_spark.core.intrinsics import prefetch
from rds_spark.core.jit import kernel
from rds_spark.errors import DataError, LimitError

_AHEAD = 8  # look-ups between a prefetch and its use
_ADDED_AT_ONCE = 1 << 18  # The table grows as if all of them were new.


class VertexIndex:
    """A linear-probing table that numbers distinct hashes in order of arrival. Only these are pickled."""

    def __init__(self, hashes: Words | None = None) -> None:
        self._hashes, self._slots, self._count = np.empty(0, u64), np.full(1, -1, np.int32), 0
        if hashes is not None:
            self.add(hashes)

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        return VertexIndex, (self.hashes,)

    @property
    def hashes(self) -> Words:
        return self._hashes[: self._count]

    def add(self, hashes: Words) -> NDArray[np.intp]:
        """Number the new ones, and return where each of them first stands in `hashes`."""
        if self._count + len(hashes) > len(self._hashes):
            known, room = self.hashes, 1 << (self._count + len(hashes)).bit_length()
            self._hashes, self._slots = np.empty(room, u64), np.full(2 * room, -1, np.int32)
            _look_up(self._slots, self._hashes, 0, frozen(known), True)
        new = np.flatnonzero(_look_up(self._slots, self._hashes, self._count, frozen(hashes), True) < 0)
        self._count += len(new)
        return new

    def find(self, hashes: Words) -> Ints:
        """Return the number of each, or -1."""
        return _look_up(self._slots, self._hashes, self._count, frozen(hashes), False)


@kernel
def _look_up(slots: Ints, known: Words, count: int, hashes: Words, adds: bool) -> Ints:
    found, mask = np.empty(len(hashes), np.int32), u64(len(slots) - 1)
    for at in range(len(hashes)):
        if at + 2 * _AHEAD < len(hashes):
            prefetch(slots, np.int64(hashes[at + 2 * _AHEAD] & mask))
            prefetch(known, np.int64(slots[hashes[at + _AHEAD] & mask]))
        slot = hashes[at] & mask
        while slots[slot] >= 0 and known[slots[slot]] != hashes[at]:
            slot = (slot + u64(1)) & mask
        found[at] = slots[slot]
        if adds and slots[slot] < 0:
            slots[slot], known[count] = count, hashes[at]
            count += 1
    return found


class VertexCollector:
    """Folds batches of (src, dst[, weight]) into their distinct ids, and validates ids and weights."""

    def __init__(self, names: list[str], id_type: pa.DataType, limit: int, way_out: str) -> None:
        self._names, self._type, self._limit, self._way_out = names, id_type, limit, way_out
        self._index, self._ids = VertexIndex(), [pa.array([], id_type)]
        self.rows = 0

    def update(self, batch: pa.RecordBatch) -> None:
        self.rows += batch.num_rows
        for name, ids in zip(self._names, batch.columns[:2], strict=False):
            if ids.null_count:
                raise DataError(f"Column {name!r} has a null, which names no vertex. Filter such edges out.")
            self._add(group_hashes([ids]), ids)
        if batch.num_columns > 2:
            edge_weights(batch, self._names[2])

    def merge(self, other: "VertexCollector") -> "VertexCollector":
        self.rows += other.rows
        self._add(other._index.hashes, pa.concat_arrays(other._ids))
        return self

    def vertices(self) -> tuple[Words, pa.Array]:
        """Return hashes and ids in the order of the hashes: random, and the same for any order of rows."""
        order = np.argsort(self._index.hashes)
        return self._index.hashes[order], pa.concat_arrays(self._ids).take(order)

    def _add(self, hashes: Words, ids: pa.Array) -> None:
        for start in range(0, len(ids), _ADDED_AT_ONCE):
            new = start + self._index.add(hashes[start : start + _ADDED_AT_ONCE])
            if len(self._index) > self._limit:
                raise LimitError(
                    f"The graph has more than {self._limit:,} vertices, the most that the driver holds. "
                    f"{self._way_out}."
                )
            if len(new):
                self._ids.append(ids.take(new).cast(self._type))


def edge_weights(batch: pa.RecordBatch, name: str) -> Floats:
    """Return the third column of a batch of edges, checked to be finite and non-negative."""
    weights = numbers(batch.column(2))
    is_usable = (weights >= 0) & (weights < np.inf)
    if not is_usable.all():
        found = batch.column(2)[int(is_usable.argmin())].as_py()
        kind = "a null" if found is None else f"{'a negative' if float(found) < 0 else 'the'} weight, {found}"
        raise DataError(f"Column {name!r} has {kind}. Weights must be finite, and zero or more.")
    return weights
