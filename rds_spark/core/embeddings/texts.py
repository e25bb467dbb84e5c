"""Tokenized texts: their term counts, TF-IDF rows and window co-occurrences."""

import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.buffers import offsets_of, rows_of, run_sums
from rds_spark.core.graph.row_blocks import Entries, RowBlock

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
            return cls._of_lists(column)
        # Unicode rules are slow, so they see only the distinct runs between spaces.
        runs = cls._of_lists(pc.ascii_split_whitespace(column))
        parts = cls._of_lists(pc.split_pattern_regex(_lower_case(runs.words), _BETWEEN_WORDS))
        places, ends = rows_of(parts.offsets, runs.codes)
        return cls(ends[runs.offsets], parts.codes[places], parts.words)

    @classmethod
    def _of_lists(cls, lists: pa.Array) -> "Texts":
        encoded = pc.dictionary_encode(lists.flatten())
        offsets = offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy())
        is_word = np.append(pc.binary_length(encoded.dictionary).to_numpy() > 0, False)
        codes = encoded.indices.fill_null(-1).to_numpy()
        return cls._kept(offsets, codes, is_word[codes], encoded.dictionary.cast(pa.string()))

    @classmethod
    def _kept(cls, offsets: Longs, codes: Ints, is_kept: Any, words: pa.Array) -> "Texts":
        return cls(offsets_of(run_sums(is_kept, offsets)), codes[is_kept], words)

    def within(self, vocabulary: pa.Array) -> "Texts":
        """Return the texts numbered by `vocabulary`, without the words that it lacks."""
        codes = pc.index_in(self.words, vocabulary).fill_null(-1).to_numpy()[self.codes]
        return self._kept(self.offsets, codes, codes >= 0, vocabulary)

    def counts(self) -> RowBlock:
        """Return how often each text, a row, has each word."""
        texts = range(len(self.offsets) - 1)
        rows = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(self.offsets))
        return RowBlock.of(Entries(rows, self.codes, np.ones(len(rows))), texts, len(self.words))

    def tf_idf(self, idf: Floats) -> RowBlock:
        """Return rows of (1 + log count) * idf, of length 1."""
        counts = self.counts()
        weights = (1 + np.log(counts.weights, dtype=np.float64)) * idf[counts.columns]
        norms = np.sqrt(run_sums(weights**2, counts.offsets, np.float64))
        return replace(counts, weights=weights / np.repeat(norms, np.diff(counts.offsets)))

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


def _lower_case(runs: pa.Array) -> pa.Array:
    """NFKC and lower case. Arrow's normalization does not compose accents, and fails on invalid UTF-8."""
    is_other = pc.invert(pc.string_is_ascii(runs))
    decoded = (it.decode(errors="replace") for it in runs.filter(is_other).cast(pa.binary()).to_pylist())
    others = pa.array([unicodedata.normalize("NFKC", it).lower() for it in decoded], pa.string())
    return pc.replace_with_mask(
        pc.ascii_lower(runs), is_other, pc.replace_substring_regex(others, _ALONE, r" \1 ")
    )
