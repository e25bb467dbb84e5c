"""Blocks of rows, and their hash partitioning among the routes of a shuffle.

A row is identified by its ref: 63 bits of its id's hash, then one bit for its side, the table that it is
from.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Ints, Longs
from rds_spark.core.buffers import frozen, offsets_of
from rds_spark.core.codes import factorize, grouped, run_starts
from rds_spark.core.hashing import hash_longs
from rds_spark.core.similarity.items import Items

FAMILY_SHIFT = 24  # Partitioning ignores the bits below. Groups that agree above them are a family.


@dataclass(frozen=True)
class ItemBlock:
    """Rows with their items. `ids` is None where the refs are enough."""

    refs: Longs
    items: Items
    ids: pa.Array | None = None

    def __len__(self) -> int:
        return len(self.refs)

    @property
    def nbytes(self) -> int:
        return self.refs.nbytes + self.items.nbytes + (0 if self.ids is None else self.ids.nbytes)

    def take(self, rows: NDArray[Any]) -> "ItemBlock":
        ids = None if self.ids is None else self.ids.take(rows)
        return ItemBlock(self.refs[rows], self.items.take(rows), ids)

    def pieces(self, size: int) -> Iterator["ItemBlock"]:
        return (self.take(np.arange(at, min(at + size, len(self)))) for at in range(0, len(self), size))

    @classmethod
    def concatenate(cls, parts: Sequence["ItemBlock"]) -> "ItemBlock":
        if len(parts) == 1:
            return parts[0]
        ids = None if parts[0].ids is None else pa.concat_arrays([part.ids for part in parts])
        items = Items.concatenate([part.items for part in parts])
        return cls(np.concatenate([part.refs for part in parts]), items, ids)


@dataclass(frozen=True)
class GroupedBlock:
    """A block whose row ``rows[i]`` belongs to the group ``groups[i]``. A row may belong to several."""

    block: ItemBlock
    rows: NDArray[Any]
    groups: Longs

    @classmethod
    def concatenate(cls, parts: Sequence["GroupedBlock"]) -> "GroupedBlock":
        starts = offsets_of(np.array([len(part.block) for part in parts]))
        rows = [part.rows.astype(np.int64) + at for part, at in zip(parts, starts, strict=False)]
        block = ItemBlock.concatenate([part.block for part in parts])
        return cls(block, np.concatenate(rows), np.concatenate([part.groups for part in parts]))

    def members(self) -> dict[int, Longs]:
        """Return the rows of each group."""
        groups, codes = factorize(self.groups)
        order, bounds = grouped(codes, len(groups))
        members = np.split(self.rows[order].astype(np.int64), bounds[1:-1])
        return dict(zip(groups.tolist(), members, strict=True))

    def scatter(self, routes: int) -> Iterator[tuple[int, "GroupedBlock"]]:
        """Partition by group, with one copy of a row for each route. `rows` must be sorted."""
        for route, chosen in by_route(self.groups, routes):
            rows = self.rows[chosen]
            is_first = run_starts(rows)
            numbers = np.cumsum(is_first, dtype=np.int32) - 1
            yield route, GroupedBlock(self.block.take(rows[is_first]), numbers, self.groups[chosen])


def by_route(numbers: Longs, routes: int) -> Iterator[tuple[int, Ints]]:
    """Partition hashes: yield each route that is not empty, with the ascending positions of its hashes."""
    order, bounds = grouped(((numbers >> FAMILY_SHIFT) % routes).astype(np.int32), routes)
    for route in np.flatnonzero(np.diff(bounds)):
        yield int(route), order[bounds[route] : bounds[route + 1]]


def scatter_pairs(pairs: Longs, routes: int) -> Iterator[tuple[int, Longs]]:
    """Route the rows of a two-column array by their first column."""
    return ((route, pairs.take(chosen, axis=0)) for route, chosen in by_route(pairs[:, 0], routes))


def rehashed(numbers: Longs) -> Longs:
    return hash_longs(frozen(numbers.view(np.uint64))).view(np.int64)
