"""How to read a row group in bounded memory, judged from the footer."""

from dataclasses import dataclass

import pyarrow.parquet as pq

from rds_spark.engine.scan.footers import LeafLayout

_CACHED_ROWS = 1 << 16  # narrow batches stay in the processor's cache
_MOST_ROWS = 1 << 19
_LEAST_BATCH_BYTES = 8 << 20
_MOST_BATCH_BYTES = 32 << 20
_BATCH_BYTES_PER_VALUE = 64 << 10  # wide rows get larger batches, since each column of a batch costs time
_PAGE_BYTES = 1 << 20  # where writers end a page, and give up on a dictionary
_READER_BYTES = 32 << 10  # the buffers of one leaf, apart from its pages
_OPEN_PAGES_BYTES = 290 << 20  # enough for 1,000 columns in a row group of Spark's default 128 MB
_DICTIONARY_ENCODINGS = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}


@dataclass(frozen=True)
class Sizing:
    rows: int
    batch_bytes: int
    sweeps: list[list[int]]  # the leaves, in sets whose open pages fit in memory together; nearly always one
    dictionary_leaves: frozenset[int]
    may_expand: bool  # some values take more room decoded than the footer tells


def size_batches(group: pq.RowGroupMetaData, layout: LeafLayout) -> Sizing:
    """Return the size of a row group's batches."""
    decoded = values = 0
    most_rows, may_expand = _CACHED_ROWS, False
    dictionaries, pages = set(), []
    for leaves in layout.leaves.values():
        pages.append(_READER_BYTES * len(leaves))
        for leaf, width in leaves.items():
            chunk = group.column(leaf)
            count, stored = chunk.num_values, chunk.total_uncompressed_size
            values += count
            decoded += count * width if width else count * 4 + stored
            # A decoded page, a dictionary, and the page as it was read.
            pages[-1] += min(stored, 2 * _PAGE_BYTES) + min(chunk.total_compressed_size, _PAGE_BYTES)
            if leaf in layout.flat_bytes and _is_all_dictionary(chunk):
                dictionaries.add(leaf)
                # Each batch comes with the whole dictionary, so it should have many more rows than that.
                most_rows = max(most_rows, min(2 * _dictionary_bytes(chunk), _MOST_ROWS))
            elif not width:
                may_expand |= chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings
    wanted = values // group.num_rows * _BATCH_BYTES_PER_VALUE
    budget = min(max(wanted, _LEAST_BATCH_BYTES), _MOST_BATCH_BYTES)
    rows = min(max(budget * group.num_rows // max(decoded, 1), 1), most_rows)
    sweeps = _sweeps(layout, pages)
    return Sizing(rows, budget, sweeps, frozenset(dictionaries if len(sweeps) == 1 else ()), may_expand)


def _sweeps(layout: LeafLayout, pages: list[int]) -> list[list[int]]:
    room = _OPEN_PAGES_BYTES if sum(pages) <= _OPEN_PAGES_BYTES else _OPEN_PAGES_BYTES // 4
    sweeps: list[list[int]] = [[]]
    used = 0
    for leaves, size in zip(layout.leaves.values(), pages, strict=True):
        if used and used + size > room:
            sweeps.append([])
            used = 0
        sweeps[-1].extend(leaves)
        used += size
    return sweeps


def _is_all_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Tell whether reading as a dictionary pays. The values are right either way."""
    encodings = set(chunk.encodings) - {"RLE", "BIT_PACKED"}
    if not encodings & _DICTIONARY_ENCODINGS:
        return False
    if encodings <= _DICTIONARY_ENCODINGS:
        return True
    # Newer writers list PLAIN for the dictionary itself. Codes take under 3 bytes, and plain values over 4.
    fits = chunk.total_uncompressed_size < _PAGE_BYTES + 3 * chunk.num_values
    return fits and "RLE_DICTIONARY" in encodings


def _dictionary_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    return chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
