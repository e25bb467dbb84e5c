"""A sparse symmetric matrix in CSR blocks of whole rows (1D partitioning): a product needs no reduction."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.batching import buffered
from rds_spark.core.buffers import frozen, offsets_of, run_sums
from rds_spark.core.codes import grouped
from rds_spark.core.intrinsics import prefetch
from rds_spark.core.jit import kernel

R = TypeVar("R")

_AHEAD = 32  # entries between a prefetch and its use
_BUFFER_BYTES = 160 << 20  # of entries before duplicates are summed: a block without duplicates fits


class Entries(NamedTuple):
    """COO triplets, in any order. Duplicates add up."""

    rows: Ints
    columns: Ints
    weights: NDArray[Any]

    @classmethod
    def joined(cls, parts: Iterable["Entries"]) -> "Entries":
        return cls(*map(np.concatenate, zip(_NO_ENTRIES, *parts, strict=True)))

    @property
    def nbytes(self) -> int:
        return 16 * len(self.rows)

    def take(self, chosen: Any) -> "Entries":
        return Entries(*(part[chosen] for part in self))

    def mirrored(self) -> "Entries":
        """Return these and their transpose. An entry on the diagonal stays single."""
        is_off = self.rows != self.columns
        transposed = Entries(self.columns, self.rows, self.weights)
        return Entries.joined([self, transposed if is_off.all() else transposed.take(is_off)])


_NO_ENTRIES = Entries(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.uint8))


@dataclass(frozen=True)
class RowBlock:
    """The rows from `first` on, in CSR form. Weights have the narrowest type that holds them exactly."""

    first: int
    offsets: Longs
    columns: Ints
    weights: NDArray[Any]
    payload: Any = None
    """What an algorithm stores with the block between passes."""

    @classmethod
    def of(cls, entries: Entries, rows: range, width: int) -> "RowBlock":
        offsets = offsets_of(np.bincount(entries.rows - rows.start, minlength=len(rows)))
        places = frozen(entries.rows), frozen(entries.columns)
        weights = frozen(entries.weights.astype(np.float64, copy=False))
        offsets, columns, weights = _sum_duplicates(rows.start, offsets, *places, weights, width)
        return cls(rows.start, offsets, columns, _narrowed(weights))

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.offsets) - 1)

    @property
    def parts(self) -> tuple[Longs, Ints, Floats]:
        """Offsets, columns and weights, in the one signature that kernels compile."""
        return frozen(self.offsets), frozen(self.columns), frozen(self.weights.astype(np.float64, copy=False))

    def entries(self) -> Entries:
        rows = np.arange(self.span.start, self.span.stop, dtype=np.int32)
        return Entries(np.repeat(rows, np.diff(self.offsets)), self.columns, self.weights)

    def edges(self) -> Entries:
        """Return the entries above the diagonal: over all blocks, each edge once."""
        entries = self.entries()
        return entries.take(np.flatnonzero(entries.rows < entries.columns))

    def sums(self) -> Floats:
        return run_sums(self.weights, self.offsets, np.float64)

    def reduced(self, operation: np.ufunc, empty: float) -> Floats:
        """Return the reduction of each row's weights, such as their maximum."""
        has_entries, out = np.diff(self.offsets) > 0, np.full(len(self.offsets) - 1, float(empty))
        out[has_entries] = operation.reduceat(self.weights, self.offsets[:-1][has_entries])
        return out

    def times(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Return these rows of the product, in the precision of `vectors`."""
        return _product(*self.parts, frozen(vectors))


@dataclass(frozen=True)
class RowPartitioner:
    """Splits `size` rows into ranges of one `height`. Rows are in hash order, so the blocks are balanced."""

    size: int
    height: int

    @classmethod
    def into(cls, size: int, blocks: int) -> "RowPartitioner":
        return cls(size, -(-size // max(blocks, 1)))

    def __len__(self) -> int:
        return -(-self.size // self.height)

    def route(self, rows: Ints) -> Iterator[tuple[int, Any]]:
        """Yield every block's number, and the positions of the `rows` that lie in it."""
        if len(self) == 1:
            return iter([(0, slice(None))])
        order, bounds = grouped(rows // self.height, len(self))
        return ((block, order[bounds[block] : bounds[block + 1]]) for block in range(len(self)))

    def scatter(self, stream: Iterable[Entries]) -> Iterator[tuple[int, Entries]]:
        """Yield messages to the blocks. Each gets at least one, so that a block of empty rows exists too."""
        for parts in buffered(itertools.chain([_NO_ENTRIES], stream)):
            entries = Entries.joined(parts)
            entries = entries._replace(weights=_narrowed(entries.weights))
            yield from ((block, entries.take(chosen)) for block, chosen in self.route(entries.rows))

    def collect(self, number: int, inbox: Iterable[Entries]) -> RowBlock:
        """Return the block of these messages. Duplicates are summed whenever the buffer fills."""
        rows = range(number * self.height, min((number + 1) * self.height, self.size))
        waiting: list[Entries] = []
        held, room = 0, _BUFFER_BYTES
        for entries in inbox:
            waiting.append(entries)
            held += entries.nbytes
            if held > room:
                waiting = [RowBlock.of(Entries.joined(waiting), rows, self.size).entries()]
                held, room = waiting[0].nbytes, max(room, 2 * waiting[0].nbytes)
        return RowBlock.of(Entries.joined(waiting), rows, self.size)


class RowBlockMatrix(Protocol):
    """The passes that an algorithm can make over the blocks, be they local or distributed."""

    size: int
    passes: int
    is_distributed: bool
    """Whether a pass is a Spark job, whose input and output cross the network."""

    def gather(self, function: Callable[[RowBlock, Any], R], state: Any, *, size: int) -> list[R]:
        """Return `function(block, state)` of each block, in order. `size` bounds the bytes in, and out."""

    def fold(self, zero: Callable[[int], R], *, size: int) -> R:
        """Return the merged summaries, whose `update` takes a block."""

    def rewrite(self, function: Callable[[RowBlock, Any], RowBlock], state: Any) -> None:
        """Replace each block by `function(block, state)`."""

    def report(self, state: str) -> None:
        """Show the state of the iteration in the progress bar."""


class LocalMatrix:
    """A `RowBlockMatrix` in the memory of one process."""

    is_distributed = False

    def __init__(self, blocks: list[RowBlock]) -> None:
        self.blocks, self.size, self.passes = blocks, blocks[-1].span.stop, 0

    def gather(self, function: Callable[[RowBlock, Any], R], state: Any, *, size: int) -> list[R]:
        self.passes += 1
        return [function(block, state) for block in self.blocks]

    def fold(self, zero: Callable[[int], Any], *, size: int) -> Any:
        summary = zero(0)
        self.gather(lambda block, _: summary.update(block), None, size=size)
        return summary

    def rewrite(self, function: Callable[[RowBlock, Any], RowBlock], state: Any) -> None:
        self.blocks = [function(block, state) for block in self.blocks]

    def report(self, state: str) -> None:
        """A task has no progress bar."""


def multiply(matrix: RowBlockMatrix, vectors: NDArray[Any]) -> Floats:
    """Return the matrix times `vectors`: one pass, in which each block returns its own rows alone."""
    return np.concatenate(matrix.gather(RowBlock.times, vectors, size=vectors.nbytes), dtype=np.float64)


def pass_limit(matrix: RowBlockMatrix, max_passes: int | None) -> int:
    """Return `max_passes` or its default, which is higher for a local matrix, whose pass is no Spark job."""
    return max_passes or (2_000 if matrix.is_distributed else 100_000)


def _narrowed(weights: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        for dtype in (np.uint8, np.float32):
            if weights.dtype == dtype or np.array_equal(weights[:64].astype(dtype), weights[:64]):
                narrow = weights.astype(dtype, copy=False)
                if narrow is weights or np.array_equal(narrow, weights):
                    return narrow
    return weights


@kernel
def _sum_duplicates(
    first: int, bounds: Longs, rows: Ints, columns: Ints, weights: Floats, width: int
) -> tuple[Longs, Ints, Floats]:
    """COO to CSR by counting sort, in linear time. SciPy would also sort each row, at thrice the cost."""
    offsets = bounds.copy()
    kept, sums = np.empty(len(rows), np.int32), np.empty(len(rows))
    for at in range(len(rows)):
        place = offsets[rows[at] - first]
        kept[place], sums[place] = columns[at], weights[at]
        offsets[rows[at] - first] += 1
    last_place, count = np.full(width, -1, np.int32), 0
    for row in range(len(bounds) - 1):
        offsets[row] = count
        for at in range(bounds[row], bounds[row + 1]):
            column = kept[at]
            if last_place[column] >= offsets[row]:
                sums[last_place[column]] += sums[at]
            elif sums[at] > 0:
                kept[count], sums[count], last_place[column] = column, sums[at], count
                count += 1
    offsets[-1] = count
    return offsets, kept[:count], sums[:count]


@kernel(fastmath={"contract"})
def _product(offsets: Longs, columns: Ints, weights: Floats, vectors: NDArray[Any]) -> NDArray[Any]:
    """CSR times dense. Sums are double, since a hub's row is long, and unrolled by four to save stores."""
    width, line = vectors.shape[1], 64 // vectors.itemsize
    out, sums, fetched = np.empty((len(offsets) - 1, width), vectors.dtype), np.empty(width), 0
    for row in range(len(out)):
        sums[:] = 0
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            while fetched < min(at + _AHEAD, len(columns)):
                start, fetched = np.int64(columns[fetched]) * width, fetched + 1
                prefetch(vectors, start)
                prefetch(vectors, start + min(line, width - 1))
                prefetch(vectors, start + width - 1)
            a, of_a = np.uint32(columns[at]), weights[at]
            if at + 4 > end:
                for place in range(width):
                    sums[place] += of_a * vectors[a, place]
                at += 1
                continue
            b, c, d = np.uint32(columns[at + 1]), np.uint32(columns[at + 2]), np.uint32(columns[at + 3])
            of_b, of_c, of_d = weights[at + 1], weights[at + 2], weights[at + 3]
            for place in range(width):
                pair = of_a * vectors[a, place] + of_b * vectors[b, place]
                sums[place] += pair + of_c * vectors[c, place] + of_d * vectors[d, place]
            at += 4
        for place in range(width):
            out[row, place] = sums[place]
    return out
