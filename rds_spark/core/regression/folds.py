"""A summary for each fold of a cross-validation. A row's fold follows from its values, not from its position.

Equal rows would then share a fold, which inflates the held-out error. So the pass also estimates how many
rows are distinct, and a row with a frequency draws a fold for each of its copies.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Floats, Ints, Longs, Words
from rds_spark.core.blocks import Block, csr_parts, is_sparse
from rds_spark.core.buffers import frozen
from rds_spark.core.hashing import mix
from rds_spark.core.jit import kernel
from rds_spark.core.randomness import draw

_SAMPLE = 1 << 14  # hashes, which count the distinct rows within 0.8%
_DISTINCT = 0.95
_MOST_DRAWS = 1 << 16


class Folds:
    """With keys, the rows of one cluster share a fold."""

    def __init__(self, count: int, seed: int, zero: Callable[[], Any]) -> None:
        self.summaries, self.seed = [zero() for _ in range(count)], seed
        self.rows, self.lowest = 0, np.empty(0, np.uint64)

    @property
    def has_repeats(self) -> bool:
        """Whether over 5% of the rows repeat another, by a bottom-k estimate."""
        is_exact = len(self.lowest) < _SAMPLE
        distinct = len(self.lowest) if is_exact else (_SAMPLE - 1) * 2.0**64 / float(self.lowest[-1])
        return distinct < _DISTINCT * self.rows

    def update(self, block: Block) -> None:
        count = len(self.summaries)
        hashes = _hashes(block, self.seed)
        if block.keys is None:
            self.rows += len(block)
            self._sample(hashes)
        if block.frequencies is None or block.keys is not None:
            folds = hashes % u64(count)
            parts = (_taken(block, np.flatnonzero(folds == fold)) for fold in range(count))
        else:
            parts = (_repeated(block, it) for it in _spread(hashes, frozen(block.frequencies), count))
        for summary, part in zip(self.summaries, parts, strict=True):
            if len(part):
                summary.update(part)

    def merge(self, other: "Folds") -> "Folds":
        self.summaries = [one.merge(two) for one, two in zip(self.summaries, other.summaries, strict=True)]
        self.rows += other.rows
        self._sample(other.lowest)
        return self

    def _sample(self, hashes: Words) -> None:
        low = hashes if len(self.lowest) < _SAMPLE else hashes[hashes < self.lowest[-1]]
        both = np.sort(np.append(self.lowest, low))
        self.lowest = np.append(both[:1], both[1:][both[1:] != both[:-1]])[:_SAMPLE]


def _hashes(block: Block, seed: int) -> Words:
    """Sum a hash of each nonzero and its column, which gives the same for dense and sparse rows."""
    x, hashes, key = block.x, np.zeros(len(block), np.uint64), u64(seed << 32)
    if block.keys is not None:
        keys = block.keys[:, 0].view(np.uint64)
        halves = np.stack([keys >> u64(32), keys & u64(2**32 - 1)]).astype(np.float64)
        _add_dense(hashes, frozen(halves), True, key)
        return hashes
    if is_sparse(x):
        _add_sparse(hashes, *csr_parts(x), key + u64(2))
    else:
        by_column = not x.flags.c_contiguous
        _add_dense(hashes, frozen(x.T if by_column else x), by_column, key + u64(2))
    weights = np.ones(len(block)) if block.weights is None else block.weights
    weights = weights if block.frequencies is None else weights / block.frequencies
    _add_dense(hashes, frozen(np.stack([block.y, weights])), True, key)
    return hashes


def _taken(block: Block, rows: Longs) -> Block:
    by_column = not is_sparse(block.x) and not block.x.flags.c_contiguous
    x = block.x.T.take(rows, axis=1).T if by_column else block.x[rows]
    weights, frequencies = (None if it is None else it[rows] for it in (block.weights, block.frequencies))
    assert block.label is not None
    return Block(x, block.label.take(rows), weights, frequencies=frequencies)


def _repeated(block: Block, copies: Floats) -> Block:
    rows = np.flatnonzero(copies)
    part = _taken(block, rows)
    weights = part.weights / part.frequencies * copies[rows]  # type: ignore[operator]
    return Block(part.x, part.label, weights, frequencies=copies[rows])


@kernel(inline="always")
def _entry_hash(bits: u64, column_key: u64) -> u64:
    """Round to 32 bits of mantissa first: the last bits of an imputed mean depend on the partitions."""
    return mix(((bits + u64(1 << 19)) >> u64(20)) ^ column_key) if bits << u64(1) else u64(0)


@kernel
def _add_dense(hashes: Words, stored: Floats, by_column: bool, key: u64) -> None:
    words = stored.view(np.uint64)
    for outer in range(len(words)):
        line = words[outer]
        if by_column:
            column_key = mix(key + u64(outer))
            for row in range(len(line)):
                hashes[row] += _entry_hash(line[row], column_key)
        else:
            for column in range(len(line)):
                hashes[outer] += _entry_hash(line[column], mix(key + u64(column)))


@kernel
def _add_sparse(hashes: Words, offsets: Longs, columns: Ints, entries: Floats, key: u64) -> None:
    words = entries.view(np.uint64)
    for row in range(len(hashes)):
        for at in range(offsets[row], offsets[row + 1]):
            hashes[row] += _entry_hash(words[at], mix(key + u64(columns[at])))


@kernel
def _spread(hashes: Words, frequencies: Floats, folds: int) -> Floats:
    """Return how many copies of each row go to each fold: a multinomial draw, of bundles if they are many."""
    copies = np.zeros((folds, len(hashes)))
    for row in range(len(hashes)):
        draws = int(min(frequencies[row], _MOST_DRAWS))
        bundle, larger = divmod(frequencies[row], float(draws))
        for at in range(draws):
            word = draw(hashes[row], at) if at else hashes[row]
            copies[word % u64(folds), row] += bundle + (at < larger)
    return copies
