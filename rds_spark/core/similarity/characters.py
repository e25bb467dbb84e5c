"""Unicode normalization and character classes as a lookup table for kernels, filled a page at a time.

A symbol is 32 bits: a code point (21), its combining class (8) and its kind (3). A letter of a script without
spaces is of kind ALONE, a word by itself.
"""

import functools
import threading
import unicodedata

import numpy as np

UNKNOWN, SPACE, PUNCTUATION, LETTER, ALONE, MARK, SEVERAL = range(7)
CLASS_SHIFT, KIND_SHIFT = 21, 29
POINT_MASK = (1 << CLASS_SHIFT) - 1
LAST_POINT = 0x10FFFF
MOST_SYMBOLS_PER_BYTE = 6  # U+FDFA takes 3 bytes and stands for 18 characters

_PAGE = 256
_ZERO_WIDTH_SPACE = 0x200B
_WITHOUT_SPACES = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x19DF),  # Tai Le, New Tai Lue
    (0x1A20, 0x1AAF),  # Tai Tham
    (0x1B00, 0x1B7F),  # Balinese
    (0x3005, 0x312F),  # kana, Bopomofo
    (0x31A0, 0xA4CF),  # Han, Yi
    (0xA980, 0xA9FF),  # Javanese
    (0xAA60, 0xAADF),  # Tai Viet
    (0xF900, 0xFAFF),  # Han
    (0xFF66, 0xFF9F),  # half-width kana
    (0x20000, 0x3FFFF),  # Han
)


class SymbolTable:
    """`table[point]` is a symbol. One of kind SEVERAL holds a start and a count in `expansions`."""

    def __init__(self, normalize: bool) -> None:
        self.table = np.zeros(LAST_POINT + 1, np.uint32)
        self.expansions = np.zeros(1 << 16, np.uint32)  # all of Unicode needs about 37,000
        self._normalize, self._used, self._lock = normalize, 0, threading.Lock()
        self.fill(0)

    def fill(self, point: int) -> None:
        """Fill in the page that holds this code point."""
        first = point - point % _PAGE
        with self._lock:
            if self.table[point] == UNKNOWN:
                self.table[first : first + _PAGE] = [self._entry(chr(first + at)) for at in range(_PAGE)]

    def _entry(self, character: str) -> int:
        symbols = [_symbol(part) for part in (_folded(character) if self._normalize else character)]
        if len(symbols) == 1:
            return symbols[0]
        start, self._used = self._used, self._used + len(symbols)
        self.expansions[start : self._used] = symbols
        return SEVERAL << KIND_SHIFT | len(symbols) << CLASS_SHIFT | start


@functools.cache
def symbol_table(normalize: bool) -> SymbolTable:
    return SymbolTable(normalize)


def _folded(character: str) -> str:
    """Return the case-folded NFKD form. It equates the same texts as NFKC, one character at a time."""
    is_invisible = unicodedata.category(character) == "Cf" and ord(character) != _ZERO_WIDTH_SPACE
    if is_invisible or "VARIATION SELECTOR" in unicodedata.name(character, ""):
        return ""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())


def _symbol(character: str) -> int:
    return _kind(character) << KIND_SHIFT | unicodedata.combining(character) << CLASS_SHIFT | ord(character)


def _kind(character: str) -> int:
    point, category = ord(character), unicodedata.category(character)
    if character.isspace() or point == _ZERO_WIDTH_SPACE:
        return SPACE
    if category[0] == "M" or category == "Cf" or 0x1160 <= point <= 0x11FF:  # the rest of a Hangul syllable
        return MARK
    is_letter = category[0] in "LN" or character == "_"
    if (is_letter or category == "Cn") and any(low <= point <= high for low, high in _WITHOUT_SPACES):
        return ALONE
    return LETTER if is_letter else PUNCTUATION
