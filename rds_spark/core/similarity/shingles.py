"""Shingling: from UTF-8 text to the hashes of its n-grams of words or characters, in one compiled loop."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Longs, Words
from rds_spark.core.buffers import frozen, slices
from rds_spark.core.hashing import GOLDEN_GAMMA, mix
from rds_spark.core.intrinsics import load8, load64
from rds_spark.core.jit import kernel
from rds_spark.core.parameters import one_of, whole_number
from rds_spark.core.similarity.characters import (
    ALONE,
    CLASS_SHIFT,
    KIND_SHIFT,
    LAST_POINT,
    LETTER,
    MARK,
    MOST_SYMBOLS_PER_BYTE,
    POINT_MASK,
    SEVERAL,
    SPACE,
    UNKNOWN,
    symbol_table,
)
from rds_spark.core.similarity.items import Items

_DEFAULT_NGRAM = {"word": 3, "char": 5}
_HIGH_BITS = u64(0x8080808080808080)
_REPLACEMENT = 0xFFFD
_MOST_REORDERED = 30  # marks on one letter, as in Unicode's stream-safe format


@dataclass(frozen=True)
class Shingling:
    """How a text becomes a set: its runs of `ngram` words or characters. A shorter text is one shingle."""

    unit: str = "word"
    ngram: int = 3
    normalize: bool = True

    @classmethod
    def of(cls, unit: str, ngram: int | None, normalize: bool) -> "Shingling":
        default = _DEFAULT_NGRAM[one_of("unit", unit, _DEFAULT_NGRAM)]
        return cls(unit, default if ngram is None else whole_number("ngram", ngram, 1, 256), bool(normalize))

    def __call__(self, texts: pa.Array) -> Items:
        """Return the 63-bit hashes of each text's shingles, in the text's order and with repeats."""
        data, bounds = slices(texts.fill_null("") if texts.null_count else texts)
        known = symbol_table(self.normalize)
        room = MOST_SYMBOLS_PER_BYTE * int(np.diff(bounds).max(initial=0)) + 8
        scratch = np.empty(room, np.uint32), np.empty(room, u64)
        settings = known.table, known.expansions, self.unit == "word", self.ngram
        hashes = np.empty(int(bounds[-1] - bounds[0]) // (3 if self.unit == "word" else 1) + 8, u64)
        offsets, row = np.zeros(len(texts) + 1, np.int64), 0
        while True:
            row, unknown = _shingle(data, bounds, row, *settings, *scratch, hashes, offsets)
            if row == len(texts):
                return Items.sets(offsets, hashes[: offsets[-1]].view(np.int64))
            if unknown:
                known.fill(unknown)
            else:
                hashes = np.concatenate([frozen(hashes), np.empty(len(hashes), u64)])


@kernel
def _shingle(
    data: Bytes,
    bounds: Longs,
    first: int,
    table: NDArray[np.uint32],
    expansions: NDArray[np.uint32],
    by_word: bool,
    ngram: int,
    symbols: NDArray[np.uint32],
    tokens: Words,
    hashes: Words,
    offsets: Longs,
) -> tuple[int, int]:
    """Return the row at which it stopped, and the code point that the table lacks, or 0 if out of room."""
    for row in range(first, len(bounds) - 1):
        length = _decode(data, bounds[row], bounds[row + 1], table, expansions, symbols)
        if length < 0:
            return row, -length
        count = _words(symbols[:length], tokens) if by_word else 0
        if count == 0:  # A text of only emoji or punctuation still equals its copies.
            count = _characters(symbols[:length], tokens)
        span = min(ngram, count)
        end = offsets[row] + (count - span + 1 if count else 0)
        if end > len(hashes):
            return row, 0
        _join(tokens[1 : count + 1], span, hashes[offsets[row] : end])
        offsets[row + 1] = end
    return len(bounds) - 1, 0


@kernel
def _decode(
    data: Bytes,
    at: int,
    end: int,
    table: NDArray[np.uint32],
    expansions: NDArray[np.uint32],
    symbols: NDArray[np.uint32],
) -> int:
    """Write a text's symbols and return their number, or minus a code point that the table lacks."""
    count = 0
    while at < end:
        if at + 8 <= end and not load64(data, at) & _HIGH_BITS:
            for step in range(8):
                symbols[u64(count + step)] = table[load8(data, at + step)]
            at, count = at + 8, count + 8
            continue
        point: Any = np.int64(load8(data, at))
        at += 1
        if point < 0xE0 and at < end:  # Spaces and letters of two bytes alternate, so this has no branch.
            wide = -(point >> 7)
            point ^= wide & (point ^ ((point & 0x1F) << 6 | np.int64(load8(data, at)) & 0x3F))
            at -= wide
        elif point >= 0x80:
            more = 2 + (point >= 0xF0)
            if at + more > end:  # Spark's strings need not be valid UTF-8.
                point, more = np.int64(_REPLACEMENT), 0
            else:
                point &= 0x3F >> more
            for step in range(more):
                point = point << 6 | np.int64(load8(data, at + step)) & 0x3F
            at, point = at + more, min(point, np.int64(LAST_POINT))
        symbol = table[u64(point)]
        if symbol == UNKNOWN:
            return -int(point)
        if symbol >> KIND_SHIFT < MARK:
            symbols[u64(count)] = symbol
            count += 1
            continue
        is_several = symbol >> KIND_SHIFT == SEVERAL
        for part in range(_class_of(symbol) if is_several else 1):
            added, place = expansions[(symbol & POINT_MASK) + part] if is_several else symbol, count
            first = max(count - _MOST_REORDERED, 0)  # canonical ordering: an insertion sort of the marks
            while place > first and 0 < _class_of(added) < _class_of(symbols[place - 1]):
                symbols[place] = symbols[place - 1]
                place -= 1
            symbols[place] = added
            count += 1
    return count


@kernel
def _class_of(symbol: np.uint32) -> int:
    return int(symbol >> CLASS_SHIFT & 0xFF)


@kernel
def _words(symbols: NDArray[np.uint32], tokens: Words) -> int:
    """Hash the words into `tokens[1:]`. It is branch-free, since the processor mispredicts their ends."""
    count, state, in_word, after_letter = u64(0), u64(0), u64(0), u64(0)
    for at in range(len(symbols)):
        symbol = u64(symbols[at])
        kind = symbol >> u64(KIND_SHIFT)
        if kind != MARK:
            is_letter = u64(kind == LETTER)
            in_word, goes_on = is_letter | u64(kind == ALONE), is_letter & after_letter
            count += in_word ^ goes_on
            state &= u64(0) - goes_on
            after_letter = is_letter
        state = (state ^ symbol & u64(POINT_MASK)) * GOLDEN_GAMMA
        tokens[count + u64(1) - in_word] = state
    return int(np.int64(count))


@kernel
def _characters(symbols: NDArray[np.uint32], tokens: Words) -> int:
    """Hash each character with its marks into `tokens[1:]`. White space between two counts as one space."""
    count, after_space = 0, False
    for symbol in symbols:
        kind = symbol >> KIND_SHIFT
        if kind == SPACE:
            after_space = count > 0
            continue
        if after_space:
            count += 1
            tokens[count] = u64(ord(" ")) * GOLDEN_GAMMA
        if kind != MARK or after_space or count == 0:
            count += 1
            tokens[count] = 0
        tokens[count] = (tokens[count] ^ u64(symbol & POINT_MASK)) * GOLDEN_GAMMA
        after_space = False
    return count


@kernel
def _join(tokens: Words, span: int, hashes: Words) -> None:
    """Hash each run of `span` tokens."""
    for at in range(len(tokens)):
        tokens[at] = mix(tokens[at])
    hashes[:] = 0
    for step in range(span):
        shifted = tokens[step:]
        for at in range(len(hashes)):
            hashes[at] = hashes[at] * GOLDEN_GAMMA + shifted[at]
    for at in range(len(hashes)):
        hashes[at] = mix(hashes[at]) >> u64(1)
