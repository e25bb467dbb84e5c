"""Arrow buffers seen as NumPy arrays, and back, without copying."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from rds_spark.core.arrays import Bytes, Longs, Mask

T = TypeVar("T", bound=np.generic)


def frozen(array: NDArray[T]) -> NDArray[T]:
    """Return a read-only contiguous view. Numba would compile again for a writable argument."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one array."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """View the values of a fixed-width array. Those under a null are arbitrary."""
    width = array.type.bit_width // 8
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    return frozen(data[array.offset * width : (array.offset + len(array)) * width].view(dtype))


def validity(array: pa.Array) -> Mask | None:
    """Return which rows are not null, or None if none is null."""
    return array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None


def slices(array: pa.Array) -> tuple[Bytes, Longs]:
    """Return the bytes of a string or binary array, and the len + 1 offsets into them."""
    if len(array) == 0:
        return frozen(np.empty(0, np.uint8)), frozen(np.zeros(1, np.int64))
    _, offsets, data = array.buffers()
    is_large = pa.types.is_large_binary(array.type) or pa.types.is_large_string(array.type)
    bounds = np.frombuffer(offsets, np.int64 if is_large else np.int32, array.offset + len(array) + 1)
    data = np.frombuffer(data or b"", np.uint8)
    return frozen(data), frozen(bounds[array.offset :].astype(np.int64, copy=False))


def binary_array(data: Bytes, offsets: Longs, valid: Mask | None = None) -> pa.Array:
    """Return the large binary array whose row i is ``data[offsets[i]:offsets[i + 1]]``."""
    buffers = [bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def long_array(words: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    """Return 64-bit words as longs, null where `valid` is false."""
    return pa.Array.from_buffers(pa.int64(), len(words), [bitmap(valid), pa.py_buffer(words)])


def bitmap(valid: Mask | None) -> pa.Buffer | None:
    """Return Arrow's validity buffer."""
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))


def offsets_of(lengths: NDArray[Any]) -> Longs:
    """Return the len + 1 offsets of consecutive runs of these lengths."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return frozen(offsets)


class Slices(NamedTuple):
    """Byte strings, the i-th being ``data[starts[i]:ends[i]]``. Kernels take the three unpacked."""

    data: Bytes
    starts: Longs
    ends: Longs

    @classmethod
    def of(cls, data: Bytes, starts: Longs, ends: Longs) -> "Slices":
        return cls(frozen(data), frozen(starts), frozen(ends))

    @classmethod
    def packed(cls, data: Bytes, offsets: Longs) -> "Slices":
        return cls.of(data, offsets[:-1], offsets[1:])

    @classmethod
    def single(cls, data: Any) -> "Slices":
        whole = np.frombuffer(data, np.uint8)
        return cls.packed(whole, one_run(len(whole)))

    @property
    def lengths(self) -> Longs:
        return self.ends - self.starts

    def take(self, rows: NDArray[Any]) -> "Slices":
        return Slices(self.data, frozen(self.starts[rows]), frozen(self.ends[rows]))

    def at(self, row: int) -> Bytes:
        return self.data[self.starts[row] : self.ends[row]]


def one_run(length: int) -> Longs:
    """Return the offsets of a single run."""
    return frozen(np.array([0, length], np.int64))


def rows_of(offsets: Longs, runs: NDArray[Any]) -> tuple[Longs, Longs]:
    """Return the rows of the chosen runs, one run after another, and their new offsets."""
    lengths = offsets[runs + 1] - offsets[runs]
    packed = offsets_of(lengths)
    return np.arange(packed[-1]) + np.repeat(offsets[runs] - packed[:-1], lengths), packed


def run_sums(numbers: NDArray[Any], offsets: Longs, dtype: DTypeLike = np.int64) -> NDArray[Any]:
    """Sum each run. The runs cover `numbers`, and may be empty."""
    sums = np.zeros(len(offsets) - 1, dtype)
    filled = offsets[1:] > offsets[:-1]
    sums[filled] = np.add.reduceat(numbers, offsets[:-1][filled], dtype=dtype)
    return sums
