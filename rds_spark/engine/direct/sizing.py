"""How to read a row group in bounded memory, judged from the footer."""

from dataclasses import dataclass

import pyarrow.parquet as pq

from rds_spark.engine.direct.footers import Layout
from rds_spark.engine.source import ScanSurprise

MAX_ROWS = 1 << 16  # narrow batches stay in the processor's cache
_LEAST_BATCH_BYTES = 8 << 20
_MOST_BATCH_BYTES = 32 << 20
_BATCH_BYTES_PER_VALUE = 64 << 10  # wide rows get larger batches, since each column of a batch costs time
_PAGE_BYTES = 1 << 20  # where writers end a page, and give up on a dictionary
_MOST_PAGES_BYTES = 300 << 20
_DICTIONARY_ENCODINGS = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}


@dataclass(frozen=True)
class Sizing:
    rows: int
    batch_bytes: int
    dictionary_leaves: frozenset[int]
    may_expand: bool  # some values take more room decoded than the footer tells


def size_batches(group: pq.RowGroupMetaData, layout: Layout) -> Sizing:
    """Return the size of a row group's batches. Refuse one whose open pages alone would fill a worker."""
    decoded = values = pages = 0
    dictionaries, may_expand = set(), False
    flat = set(layout.flat_leaf.values())
    for leaf, width in zip(layout.leaves, layout.leaf_bytes, strict=True):
        chunk = group.column(leaf)
        count, stored = chunk.num_values, chunk.total_uncompressed_size
        values += count
        decoded += count * width if width else count * 4 + stored
        # A decoded page and a dictionary, and the page as it was read.
        pages += min(stored, 2 * _PAGE_BYTES) + min(chunk.total_compressed_size, _PAGE_BYTES)
        if not width and leaf in flat and _is_all_dictionary(chunk):
            dictionaries.add(leaf)
        elif not width:
            may_expand |= chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings
    if pages > _MOST_PAGES_BYTES:
        raise ScanSurprise(f"a row group is too large to read {len(layout.leaves):,} columns side by side")
    budget = min(
        max(values // group.num_rows * _BATCH_BYTES_PER_VALUE, _LEAST_BATCH_BYTES), _MOST_BATCH_BYTES
    )
    rows = min(max(budget * group.num_rows // max(decoded, 1), 1), MAX_ROWS)
    return Sizing(rows, budget, frozenset(dictionaries), may_expand)


def _is_all_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Tell whether reading as a dictionary pays. The values are right either way."""
    encodings = set(chunk.encodings) - {"RLE", "BIT_PACKED"}
    if not encodings & _DICTIONARY_ENCODINGS:
        return False
    if encodings <= _DICTIONARY_ENCODINGS:
        return True
    # Newer writers list PLAIN for the dictionary itself. Codes take under 3 bytes, and plain values over 4.
    return (
        "RLE_DICTIONARY" in encodings and chunk.total_uncompressed_size < _PAGE_BYTES + 3 * chunk.num_values
    )
