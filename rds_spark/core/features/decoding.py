"""From Arrow columns to matrices, and back. A null becomes NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.blocks import csr, numbers
from rds_spark.core.buffers import offsets_of, validity, values
from rds_spark.errors import DataError


def python_values(array: pa.Array, owner: str) -> list[Any]:
    """Return levels or classes as Python values. Spark lets a string hold any bytes, and Python does not."""
    try:
        return list(array.to_pylist())
    except UnicodeDecodeError as error:
        raise DataError(
            f"{owner} has a value that is not UTF-8: {error.object[:40]!r}. "
            "Convert the column, as with decode(binary(column), 'ISO-8859-1')."
        ) from None


def side_by_side(columns: Sequence[Floats]) -> Floats:
    """Return the matrix of these columns, in the memory order that makes each a plain copy."""
    return np.concatenate(columns).reshape(len(columns), -1).T


def unpack(array: pa.Array, width: int, name: str) -> Any:
    """Return a column of arrays or ML Vectors as a matrix, CSR if any row is sparse. A null row is zeros."""
    valid = validity(array)
    if not pa.types.is_struct(array.type):
        return _unpack_lists(array, valid, width, name)
    kinds, sizes, indices, entries = array.flatten()
    is_sparse = numbers(kinds) == 0
    if not is_sparse.any():
        return _unpack_lists(entries, valid, width, name)

    lengths = _lengths(entries)
    _require_width(np.where(is_sparse, numbers(sizes), lengths), valid, width, name)
    offsets = offsets_of(lengths)
    positions = values(indices.flatten(), np.int32)
    if len(positions) != lengths[is_sparse].sum() or (positions.view(np.uint32) >= width).any():
        raise DataError(f"Column {name!r} has a sparse vector whose indices do not fit its size, {width:,}.")
    if len(positions) < offsets[-1]:
        given, positions = positions, np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        positions[np.repeat(is_sparse, lengths)] = given
    return csr(numbers(entries.flatten()), positions, offsets, width)


def first_length(array: pa.Array) -> int | None:
    """Return the length of the first array or ML Vector that is not null."""
    if array.null_count == len(array):
        return None
    row = (array.drop_null() if array.null_count else array)[0]
    if not pa.types.is_struct(array.type):
        return len(row)
    return row[1].as_py() if row[0].as_py() == 0 else len(row[3])


def _unpack_lists(array: pa.Array, valid: Mask | None, width: int, name: str) -> Any:
    _require_width(_lengths(array), valid, width, name)
    present = numbers(array.flatten()).reshape(-1, width)
    if valid is None:
        return present
    matrix = np.zeros((len(array), width))
    matrix[valid] = present
    return matrix


def _lengths(lists: pa.Array) -> Longs:
    return np.nan_to_num(numbers(lists.value_lengths())).astype(np.int64)


def _require_width(lengths: NDArray[Any], valid: Mask | None, width: int, name: str) -> None:
    wrong = (lengths != width) if valid is None else (lengths != width) & valid
    if wrong.any():
        raise DataError(wrong_length(name, f"{int(lengths[wrong][0]):,}", width))


def wrong_length(name: str, found: str, width: int) -> str:
    return (
        f"Column {name!r} has a row of length {found} where {width:,} is expected. "
        "Pad or filter the rows to one length."
    )


def to_arrow(result: Floats, valid: Mask | None = None) -> pa.Array:
    """Return a vector as a column of doubles, or a matrix as a column of arrays. Invalid rows are null."""
    mask = None if valid is None else ~valid
    if result.ndim == 1:
        return pa.array(result, mask=mask)
    offsets = pa.array(np.arange(len(result) + 1) * result.shape[1], pa.int32())
    return pa.ListArray.from_arrays(offsets, result.ravel(), mask=None if mask is None else pa.array(mask))
