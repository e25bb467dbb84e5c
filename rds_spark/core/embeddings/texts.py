"""Tokenized texts: their term counts, TF-IDF rows and window co-occurrences."""

import math
import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core.arrays import Floats, Ints, Longs, Mask
from rds_spark.core.buffers import frozen, offsets_of
from rds_spark.core.graph.row_blocks import Entries, RowBlock
from rds_spark.core.jit import kernel

# In a script without spaces each character, with its marks, is a word.
_ALONE = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\p{M}*)"
_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}_]+"


@dataclass(frozen=True)
class Texts:
    """Text i is ``words[codes[offsets[i]:offsets[i + 1]]]``."""

    offsets: Longs
    codes: Ints
    words: pa.Array

    @classmethod
    def of(cls, column: pa.Array) -> "Texts":
        """Read arrays of tokens as they are, or split strings into lower-case words."""
        if pa.types.is_nested(column.type):
            return cls._of_lists(column)._without_empty_words()
        # Unicode rules are slow, so they see only the distinct runs between spaces.
        runs = cls._of_lists(pc.ascii_split_whitespace(column))
        parts = cls._of_lists(pc.split_pattern_regex(_lower_case(runs.words), _BETWEEN_WORDS))
        return runs._expanded(parts._without_empty_words())

    @classmethod
    def _of_lists(cls, lists: pa.Array) -> "Texts":
        """Read the tokens, with the empty string in place of a null."""
        encoded = pc.dictionary_encode(lists.flatten(), null_encoding="encode")
        offsets = offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy())
        return cls(offsets, encoded.indices.to_numpy(), encoded.dictionary.cast(pa.string()).fill_null(""))

    def _without_empty_words(self) -> "Texts":
        is_word = pc.binary_length(self.words).to_numpy() > 0
        return self._renumbered(np.arange(len(is_word)), is_word, self.words)

    def within(self, vocabulary: pa.Array) -> "Texts":
        """Return the texts numbered by `vocabulary`, without the words that it lacks."""
        codes = pc.index_in(self.words, vocabulary).fill_null(-1).to_numpy()
        return self._renumbered(codes, codes >= 0, vocabulary)

    def _renumbered(self, codes: Ints | Longs, is_kept: Mask, words: pa.Array) -> "Texts":
        return self._expanded(Texts(offsets_of(is_kept), codes[is_kept].astype(np.int32), words))

    def _expanded(self, parts: "Texts") -> "Texts":
        """Return the texts with each word i replaced by text i of `parts`."""
        texts = frozen(self.offsets), frozen(self.codes)
        return Texts(*_substitute(*texts, frozen(parts.offsets), frozen(parts.codes)), parts.words)

    def counts(self) -> RowBlock:
        """Return how often each text, a row, has each word."""
        texts = range(len(self.offsets) - 1)
        rows = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(self.offsets))
        return RowBlock.of(Entries(rows, self.codes, np.ones(len(rows))), texts, len(self.words))

    def cooccurrences(self, window: int, start: int, stop: int) -> Entries:
        """Return pairs of words in one text, once each, whose earlier word lies from `start` to `stop`.

        As in word2vec, a pair counts for less the farther apart it is: `window`, down to 1.
        """
        places = np.arange(start, min(stop, len(self.codes)))
        room = self.offsets[np.searchsorted(self.offsets, places, side="right")] - places
        parts = []
        for distance in range(1, window + 1):
            left = places[room > distance]
            a, b = self.codes[left], self.codes[left + distance]
            weights = np.full(len(left), window + 1.0 - distance)
            parts.append(Entries(np.minimum(a, b), np.maximum(a, b), weights))
        pairs = RowBlock.of(Entries.joined(parts), range(len(self.words)), len(self.words)).entries()
        return pairs._replace(weights=pairs.weights * (1.0 + (pairs.rows == pairs.columns)))


def tf_idf(counts: RowBlock, idf: Floats) -> RowBlock:
    """Return rows of (1 + log count) * idf, of length 1."""
    counts = replace(counts, columns=counts.columns.astype(np.int32, copy=False))
    return replace(counts, weights=_unit_weights(*counts.parts, frozen(idf)))


def _lower_case(runs: pa.Array) -> pa.Array:
    """NFKC and lower case. Arrow's normalization does not compose accents, and fails on invalid UTF-8."""
    is_other = pc.invert(pc.string_is_ascii(runs))
    decoded = (it.decode(errors="replace") for it in runs.filter(is_other).cast(pa.binary()).to_pylist())
    others = pa.array([unicodedata.normalize("NFKC", it).lower() for it in decoded], pa.string())
    return pc.replace_with_mask(
        pc.ascii_lower(runs), is_other, pc.replace_substring_regex(others, _ALONE, r" \1 ")
    )


@kernel
def _substitute(offsets: Longs, codes: Ints, bounds: Longs, parts: Ints) -> tuple[Longs, Ints]:
    """Replace each code c by ``parts[bounds[c]:bounds[c + 1]]``."""
    count = 0
    for code in codes:
        count += bounds[code + 1] - bounds[code]
    ends, out, count = np.zeros(len(offsets), np.int64), np.empty(count, np.int32), 0
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1]):
            part = bounds[codes[at]]
            while part < bounds[codes[at] + 1]:
                out[count] = parts[part]
                count, part = count + 1, part + 1
        ends[text + 1] = count
    return ends, out


@kernel
def _unit_weights(offsets: Longs, columns: Ints, counts: Floats, idf: Floats) -> Floats:
    weights = np.empty(len(counts))
    for row in range(len(offsets) - 1):
        squares = 0.0
        for at in range(offsets[row], offsets[row + 1]):
            weights[at] = idf[columns[at]] * (1 + math.log(counts[at]) if counts[at] > 1 else 1.0)
            squares += weights[at] ** 2
        for at in range(offsets[row], offsets[row + 1]):
            weights[at] /= math.sqrt(squares)
    return weights
