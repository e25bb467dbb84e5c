"""A sparse symmetric matrix as bands of whole rows, so that a product with it needs no sum across tasks."""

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
_WAITING_BYTES = 160 << 20  # of unsummed entries: a whole band, unless they repeat


class Entries(NamedTuple):
    """Entries of a matrix, in any order. Those at one place add up."""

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
class Band:
    """The rows from `first` on, in CSR form. Weights have the narrowest type that holds them exactly."""

    first: int
    offsets: Longs
    columns: Ints
    weights: NDArray[Any]
    note: Any = None
    """What an algorithm keeps with the band between passes."""

    @classmethod
    def of(cls, entries: Entries, rows: range, width: int) -> "Band":
        offsets = offsets_of(np.bincount(entries.rows - rows.start, minlength=len(rows)))
        places = frozen(entries.rows), frozen(entries.columns)
        weights = frozen(entries.weights.astype(np.float64, copy=False))
        offsets, columns, weights = _summed(rows.start, offsets, *places, weights, width)
        return cls(rows.start, offsets, columns, narrowed(weights))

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
        """Return the entries above the diagonal: over all bands, each edge once."""
        entries = self.entries()
        return entries.take(np.flatnonzero(entries.rows < entries.columns))

    def sums(self) -> Floats:
        return run_sums(self.weights, self.offsets, np.float64)

    def times(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Return these rows of the product, in the precision of `vectors`."""
        return _product(*self.parts, frozen(vectors))


@dataclass(frozen=True)
class Cut:
    """`size` rows in bands of one `height`. Rows are in random order, so the bands weigh about the same."""

    size: int
    height: int

    @classmethod
    def into(cls, size: int, bands: int) -> "Cut":
        return cls(size, -(-size // max(bands, 1)))

    def __len__(self) -> int:
        return -(-self.size // self.height)

    def route(self, rows: Ints) -> Iterator[tuple[int, Any]]:
        """Yield every band's number, and which of `rows` lie in it."""
        if len(self) == 1:
            return iter([(0, slice(None))])
        order, bounds = grouped(rows // self.height, len(self))
        return ((band, order[bounds[band] : bounds[band + 1]]) for band in range(len(self)))

    def scatter(self, stream: Iterable[Entries]) -> Iterator[tuple[int, Entries]]:
        """Yield messages to the bands. Each gets at least one, so that a band of empty rows exists too."""
        for parts in buffered(itertools.chain([_NO_ENTRIES], stream)):
            entries = Entries.joined(parts)
            entries = entries._replace(weights=narrowed(entries.weights))
            yield from ((band, entries.take(chosen)) for band, chosen in self.route(entries.rows))

    def collect(self, number: int, inbox: Iterable[Entries]) -> Band:
        """Return the band of these messages. Repeats are summed as they come, so they take no room."""
        rows = range(number * self.height, min((number + 1) * self.height, self.size))
        waiting: list[Entries] = []
        held, room = 0, _WAITING_BYTES
        for entries in inbox:
            waiting.append(entries)
            held += entries.nbytes
            if held > room:
                waiting = [Band.of(Entries.joined(waiting), rows, self.size).entries()]
                held, room = waiting[0].nbytes, max(room, 2 * waiting[0].nbytes)
        return Band.of(Entries.joined(waiting), rows, self.size)


class Passes(Protocol):
    """What an algorithm needs of the bands, so that it runs alike across tasks and within one."""

    size: int
    passes: int
    is_spread: bool
    """Whether a pass is a Spark job, whose input and output cross the network."""

    def gather(self, function: Callable[[Band, Any], R], state: Any, *, size: int) -> list[R]:
        """Return `function(band, state)` of each band, in order. `size` bounds the bytes in, and out."""

    def fold(self, zero: Callable[[int], R], *, size: int) -> R:
        """Return the merged summaries, whose `update` takes a band."""

    def rewrite(self, function: Callable[[Band, Any], Band], state: Any) -> None:
        """Replace each band by `function(band, state)`."""

    def report(self, state: str) -> None:
        """Say how far the algorithm has come."""


class InMemory:
    """The passes over bands that are at hand."""

    is_spread = False

    def __init__(self, bands: list[Band]) -> None:
        self.bands, self.size, self.passes = bands, bands[-1].span.stop, 0

    def gather(self, function: Callable[[Band, Any], R], state: Any, *, size: int) -> list[R]:
        self.passes += 1
        return [function(band, state) for band in self.bands]

    def fold(self, zero: Callable[[int], Any], *, size: int) -> Any:
        summary = zero(0)
        self.gather(lambda band, _: summary.update(band), None, size=size)
        return summary

    def rewrite(self, function: Callable[[Band, Any], Band], state: Any) -> None:
        self.bands = [function(band, state) for band in self.bands]

    def report(self, state: str) -> None:
        """Nobody is listening inside a task."""


def multiply(matrix: Passes, vectors: NDArray[Any]) -> Floats:
    """Return the matrix times `vectors`: one pass, in which each band returns its own rows alone."""
    parts = matrix.gather(Band.times, vectors, size=vectors.nbytes)
    return np.concatenate(parts, dtype=np.float64)


def pass_limit(matrix: Passes, max_passes: int | None) -> int:
    """Return where to give up. Within one task a pass takes milliseconds, so by default much later."""
    return max_passes or (2_000 if matrix.is_spread else 100_000)


def narrowed(weights: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        for dtype in (np.uint8, np.float32):
            if weights.dtype == dtype or np.array_equal(weights[:64].astype(dtype), weights[:64]):
                narrow = weights.astype(dtype, copy=False)
                if narrow is weights or np.array_equal(narrow, weights):
                    return narrow
    return weights


@kernel
def _summed(
    first: int, bounds: Longs, rows: Ints, columns: Ints, weights: Floats, width: int
) -> tuple[Longs, Ints, Floats]:
    """Sort by row and add up repeats, in linear time. SciPy would also sort each row, at thrice the cost."""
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
    """Sum in double precision, which a hub's row needs, and four entries at a time, which spares stores."""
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
