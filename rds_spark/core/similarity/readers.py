"""Readers of an Arrow column: the sets or vectors of its rows, and their LSH band keys."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Longs
from rds_spark.core.blocks import is_sparse, scale_rows, squared_row_norms
from rds_spark.core.buffers import binary_array, frozen, offsets_of, run_sums, slices, validity, values
from rds_spark.core.features.decoding import unpack
from rds_spark.core.keys import hash_keys
from rds_spark.core.similarity.items import Items
from rds_spark.core.similarity.lsh import Banding
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.signatures import hyperplane_bands, minhash_bands
from rds_spark.errors import DataError, FormatError

_LARGEST_ENTRY = 1e150  # sums of squares must not overflow


class BandKeys(NamedTuple):
    """The `rows` that can match, with about how many bytes each takes, and a row of band keys for each."""

    rows: Longs
    nbytes: Longs
    keys: Longs


@dataclass(frozen=True)
class SetReader:
    """Reads text, arrays of tokens, or ML Vectors of `width` entries, as the positions that are not zero."""

    name: str
    shingling: Shingling
    width: int = 0

    def tokens(self, column: pa.Array) -> Items:
        """Return the hashed tokens of every row, with repeats."""
        if self.width:
            vectors = Items.vectors(unpack(column, self.width, self.name)).as_sparse()
            return _hashed(vectors.offsets, pa.array(vectors.keys, mask=vectors.weights == 0))
        if hasattr(column, "value_lengths"):
            return _hashed(offsets_of(_lengths(column)), column.flatten())
        return self.shingling(column)

    def items(self, column: pa.Array) -> tuple[Longs, Items]:
        return _nonempty(self.tokens(column).distinct())

    def band_keys(self, column: pa.Array, banding: Banding, seed: int) -> BandKeys:
        rows, sets = _nonempty(self.tokens(column))
        return BandKeys(rows, 8 * sets.sizes, minhash_bands(sets, banding, seed))


@dataclass(frozen=True)
class VectorReader:
    """Reads arrays of numbers or ML Vectors. `unit` scales them to length 1, and skips zero vectors."""

    name: str
    width: int
    unit: bool

    def items(self, column: pa.Array) -> tuple[Longs, Items]:
        is_filled = column.is_valid() if pa.types.is_struct(column.type) else _lengths(column)
        rows = np.flatnonzero(np.asarray(is_filled))
        matrix = unpack(column if len(rows) == len(column) else column.take(rows), self.width, self.name)
        entries = matrix.data if is_sparse(matrix) else matrix
        if not -_LARGEST_ENTRY <= entries.min(initial=0) <= entries.max(initial=0) <= _LARGEST_ENTRY:
            value = entries[~(np.abs(entries) <= _LARGEST_ENTRY)][0]
            found = "a null or NaN" if np.isnan(value) else f"{value:g}"
            raise DataError(f"Column {self.name!r} has {found} inside a vector. Fill it, or drop the row.")
        if is_sparse(matrix) and not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        if self.unit:
            rows, matrix = _unit_rows(rows, matrix)
        return rows, Items.vectors(matrix)

    def band_keys(self, column: pa.Array, banding: Banding, seed: int) -> BandKeys:
        rows, vectors = self.items(column)
        nbytes = vectors.sizes * (8 if vectors.width else 16)
        return BandKeys(rows, nbytes, hyperplane_bands(vectors, banding, seed))


class IndexReader:
    """Reads the `index_columns`: `items` takes the sets, and `band_keys` the sizes and band keys."""

    def items(self, column: pa.Array) -> tuple[Longs, Items]:
        return _nonempty(Items.sets(*_longs(column)))

    def band_keys(self, column: pa.Array, banding: Banding, seed: int) -> BandKeys:
        offsets, words = _longs(column)
        rows = np.flatnonzero(np.diff(offsets))
        if (np.diff(offsets)[rows] != banding.bands + 1).any():
            raise FormatError(f"A row of the index lacks its {banding.bands} bands. Build the index again.")
        table = words.reshape(len(rows), banding.bands + 1)
        return BandKeys(rows, 8 * table[:, 0], table[:, 1:])


ItemReader: TypeAlias = SetReader | VectorReader | IndexReader
"""Its `items` and `band_keys` return the rows that can match anything, and leave out the others."""


def index_columns(tokens: Items, banding: Banding, seed: int) -> list[pa.Array]:
    """Return each set's digest, then as bytes of longs its size with its band keys, and the set itself."""
    sets = tokens.distinct()
    _, filled = _nonempty(sets)
    table = np.column_stack([filled.sizes, minhash_bands(filled, banding, seed)])
    return [
        pa.array(sets.digests()),
        binary_array(table.ravel().view(np.uint8), offsets_of((sets.sizes > 0) * 8 * table.shape[1])),
        binary_array(sets.keys.view(np.uint8), 8 * sets.offsets),
    ]


def _lengths(lists: pa.Array) -> Longs:
    return lists.value_lengths().fill_null(0).to_numpy()


def _longs(column: pa.Array) -> tuple[Longs, Longs]:
    data, bounds = slices(column)
    if ((bounds - bounds[0]) % 8).any():
        raise FormatError("A row of the index is not a whole number of longs. Build the index again.")
    words = np.require(data[bounds[0] : bounds[-1]].view(np.int64), requirements="A")  # aligned
    return (bounds - bounds[0]) // 8, words


def _hashed(offsets: Longs, tokens: pa.Array) -> Items:
    valid = validity(tokens)
    if valid is not None:
        offsets, tokens = offsets_of(run_sums(valid, offsets)), tokens.drop_null()
    hashes = values(hash_keys(tokens), np.uint64) if len(tokens) else np.empty(0, np.uint64)
    return Items.sets(offsets, (hashes >> np.uint64(1)).view(np.int64))


def _nonempty(sets: Items) -> tuple[Longs, Items]:
    rows = np.flatnonzero(sets.sizes)
    return rows, Items.sets(frozen(np.append(sets.offsets[rows], sets.offsets[-1])), sets.keys)


def _unit_rows(rows: Longs, matrix: Any) -> tuple[Longs, Any]:
    squares = squared_row_norms(matrix)
    if (squares < 1e-280).any():  # zero vectors, or such small ones that their squares underflow
        matrix = scale_rows(matrix, np.where(squares < 1e-280, 1e200, 1.0))
        squares = squared_row_norms(matrix)
        rows, matrix, squares = rows[squares > 0], matrix[squares > 0], squares[squares > 0]
    return rows, scale_rows(matrix, 1 / np.sqrt(squares))
