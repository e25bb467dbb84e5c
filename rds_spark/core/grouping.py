"""Group numbers and hashes of rows, with the equality of GROUP BY: null = null, NaN = NaN, -0.0 = 0.0."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core import hashing
from rds_spark.core.arrays import Ints, Longs, Words
from rds_spark.core.buffers import Slices, binary_array, frozen, long_array, offsets_of, validity, values
from rds_spark.core.keys import canonical, hash_keys


def group_codes(columns: Sequence[pa.Array]) -> tuple[Ints, int]:
    """Number the distinct rows from 0, exactly. Return each row's number, and how many there are."""
    codes, count = _codes(columns[0])
    for column in columns[1:]:
        more, more_count = _codes(column)
        codes, count = _codes(long_array(codes.astype(np.int64) * more_count + more))
    return codes, count


def group_hashes(columns: Sequence[pa.Array]) -> Words:
    """Hash each row, so that equal rows get equal hashes in every process."""
    states = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        if pa.types.is_struct(column.type):
            hashes = group_hashes(column.flatten())
        elif pa.types.is_nested(column.type):
            elements = group_hashes([column.flatten()])
            hashes = hashing.hash_slices(*Slices.packed(elements.view(np.uint8), 8 * _list_offsets(column)))
        else:
            hashes = values(hash_keys(_comparable(column)).fill_null(0), np.uint64)
        hashing.chain(states, frozen(hashes))
    return states


def _codes(column: pa.Array) -> tuple[Ints, int]:
    if pa.types.is_struct(column.type):
        return group_codes([column.is_valid(), *column.flatten()])
    if pa.types.is_nested(column.type):
        elements, _ = _codes(column.flatten())
        column = binary_array(elements.view(np.uint8), 4 * _list_offsets(column), validity(column))
    if (
        pa.types.is_signed_integer(column.type) or pa.types.is_date32(column.type)
    ) and column.null_count == 0:
        numbers = values(column, f"i{column.type.bit_width // 8}")
        if len(numbers) and (span := int(numbers.max()) - (low := int(numbers.min()))) < len(numbers):
            return _ranks(np.subtract(numbers, low, dtype=np.int64), span + 1)
    encoded = pc.dictionary_encode(_comparable(column), null_encoding="encode")
    return values(encoded.indices, np.int32), len(encoded.dictionary)


def _ranks(numbers: Longs, limit: int) -> tuple[Ints, int]:
    """Number small integers through a table, which is faster than hashing them."""
    is_present = np.zeros(limit, np.bool_)
    is_present[numbers] = True
    ranks = np.cumsum(is_present, dtype=np.int32) - np.int32(1)
    return frozen(ranks.take(numbers)), int(ranks[-1]) + 1


def _list_offsets(column: pa.Array) -> Longs:
    return offsets_of(pc.list_value_length(column).fill_null(0).to_numpy())


def _comparable(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return long_array(canonical(column), validity(column))  # type: ignore[arg-type]
    is_time_span = pa.types.is_duration(column.type) or pa.types.is_time64(column.type)
    return column.cast(pa.int64()) if is_time_span or pa.types.is_null(column.type) else column
