"""A checksum of rows that depends on neither their order nor their batches: the sum of their hashes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Words
from rds_spark.core.buffers import Slices, frozen, slices, validity, values
from rds_spark.core.hashing import GOLDEN_GAMMA, chain, hash_slices

_BYTE_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def fingerprint(batch: pa.RecordBatch) -> int:
    """Return the sum of the rows' hashes, modulo 2^64."""
    return int(_row_hashes(batch.columns, len(batch)).sum())


def _row_hashes(columns: Sequence[pa.Array], rows: int) -> Words:
    hashes = np.zeros(rows, np.uint64)
    for column in columns:
        chain(hashes, frozen(_words(column)))
    return hashes


def _words(array: pa.Array) -> Words:
    """Return 64 bits for each value: its own where they fit, and otherwise a hash."""
    if array.null_count == len(array):
        return np.full(len(array), GOLDEN_GAMMA)
    if pa.types.is_struct(array.type):
        words = _row_hashes(array.flatten(), len(array))
    elif isinstance(array, pa.ListArray | pa.LargeListArray):
        offsets = array.offsets.to_numpy().astype(np.int64)
        elements = frozen(_words(array.values[offsets[0] : offsets[-1]]))
        words = hash_slices(*Slices.packed(elements.view(np.uint8), 8 * (offsets - offsets[0])))
    elif array.type in _BYTE_STRINGS:
        words = hash_slices(*Slices.packed(*slices(array)))
    elif pa.types.is_boolean(array.type):
        words = values(array.cast(pa.uint64()), np.uint64)
    elif (size := array.type.bit_width // 8) > 8:
        words = hash_slices(*Slices.packed(values(array, np.uint8), size * np.arange(len(array) + 1)))
    else:
        words = values(array, f"u{size}").astype(np.uint64, copy=False)
    valid = validity(array)
    return words if valid is None else np.where(valid, words, GOLDEN_GAMMA)
