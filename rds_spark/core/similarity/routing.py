"""Rows on their way between tasks. A route is a number, and one task gets all that is sent to it.

A row travels under its ref: 63 bits of its id's hash, then one bit for which of two tables it is from.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Ints, Longs, Mask
from rds_spark.core.buffers import frozen, offsets_of, values
from rds_spark.core.hashing import hash_longs
from rds_spark.core.similarity.items import Items
from rds_spark.core.sorting import order_by_code

T = TypeVar("T")

FAMILY_SHIFT = 24  # Routes ignore a number's low bits, which leaves them free for other uses.
_BUFFER_BYTES = 32 << 20


@dataclass(frozen=True)
class Block:
    """Rows with their items. `ids` is None where the refs are enough."""

    refs: Longs
    items: Items
    ids: pa.Array | None = None

    def __len__(self) -> int:
        return len(self.refs)

    @property
    def nbytes(self) -> int:
        return self.refs.nbytes + self.items.nbytes + (0 if self.ids is None else self.ids.nbytes)

    def take(self, rows: NDArray[Any]) -> "Block":
        return Block(
            self.refs[rows], self.items.take(rows), None if self.ids is None else self.ids.take(rows)
        )

    def pieces(self, size: int) -> Iterator["Block"]:
        return (self.take(np.arange(at, min(at + size, len(self)))) for at in range(0, len(self), size))

    @classmethod
    def concatenate(cls, parts: Sequence["Block"]) -> "Block":
        if len(parts) == 1:
            return parts[0]
        ids = None if parts[0].ids is None else pa.concat_arrays([part.ids for part in parts])
        return cls(
            np.concatenate([it.refs for it in parts]), Items.concatenate([it.items for it in parts]), ids
        )


@dataclass(frozen=True)
class Parcel:
    """A block whose row ``rows[i]`` belongs to the group ``groups[i]``. A row may belong to several."""

    block: Block
    rows: NDArray[Any]
    groups: Longs

    @classmethod
    def concatenate(cls, parts: Sequence["Parcel"]) -> "Parcel":
        starts = offsets_of(np.array([len(part.block) for part in parts]))
        rows = np.concatenate(
            [part.rows.astype(np.int64) + at for part, at in zip(parts, starts, strict=False)]
        )
        return cls(
            Block.concatenate([it.block for it in parts]), rows, np.concatenate([it.groups for it in parts])
        )

    def members(self) -> dict[int, Longs]:
        """Return the rows of each group."""
        groups, codes = ranked(self.groups)
        order, bounds = grouped(codes, len(groups))
        return dict(
            zip(groups.tolist(), np.split(self.rows[order].astype(np.int64), bounds[1:-1]), strict=True)
        )

    def scatter(self, routes: int) -> Iterator[tuple[int, "Parcel"]]:
        """Send each row once to each route that has a group of its. `rows` must be sorted."""
        for route, chosen in by_route(self.groups, routes):
            rows = self.rows[chosen]
            is_first = run_starts(rows)
            numbers = np.cumsum(is_first, dtype=np.int32) - 1
            yield route, Parcel(self.block.take(rows[is_first]), numbers, self.groups[chosen])


def by_route(numbers: Longs, routes: int) -> Iterator[tuple[int, Ints]]:
    """Yield each route that some of these hashes take, and their positions, in order."""
    order, bounds = grouped(((numbers >> FAMILY_SHIFT) % routes).astype(np.int32), routes)
    for route in np.flatnonzero(np.diff(bounds)):
        yield int(route), order[bounds[route] : bounds[route + 1]]


def scatter_pairs(pairs: Longs, routes: int) -> Iterator[tuple[int, Longs]]:
    """Route the rows of a two-column array by their first column."""
    return ((route, pairs.take(chosen, axis=0)) for route, chosen in by_route(pairs[:, 0], routes))


def buffered(parts: Iterable[T], weigh: Callable[[Any], int] = lambda part: part.nbytes) -> Iterator[list[T]]:
    """Gather arrays or blocks into lists of some megabytes, so that a route's share is worth sending."""
    waiting, held = [], 0
    for part in parts:
        waiting.append(part)
        held += weigh(part)
        if held >= _BUFFER_BYTES:
            yield waiting
            waiting, held = [], 0
    if waiting:
        yield waiting


def scrambled(numbers: Longs) -> Longs:
    return hash_longs(frozen(numbers.view(np.uint64))).view(np.int64)


def ranked(numbers: Longs) -> tuple[Longs, Ints]:
    """Return the distinct numbers in order, and the place of each number among them."""
    encoded = pa.array(np.ascontiguousarray(numbers)).dictionary_encode()
    distinct = values(encoded.dictionary, np.int64)
    order, places = np.argsort(distinct), np.empty(len(distinct), np.int32)
    places[order] = np.arange(len(distinct), dtype=np.int32)
    return distinct[order], places[values(encoded.indices, np.int32)]


def grouped(codes: Ints, count: int) -> tuple[Ints, Longs]:
    """Return the stable order by code, and the count + 1 bounds of the codes in it."""
    bounds = offsets_of(np.bincount(codes, minlength=count))
    return order_by_code(frozen(codes), bounds), bounds


def run_starts(numbers: NDArray[Any]) -> Mask:
    """Mark each number that differs from the one before it."""
    starts = np.ones(len(numbers), np.bool_)
    starts[1:] = numbers[1:] != numbers[:-1]
    return starts
