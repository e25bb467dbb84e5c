import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rds_spark.core.similarity.characters import LAST_POINT, MOST_SYMBOLS_PER_BYTE, SymbolTable, _folded
from rds_spark.core.similarity.readers import SetReader
from rds_spark.core.similarity.shingles import Shingling


def sets_of(values, **options):
    offsets, keys, *_ = SetReader("x", Shingling(**options)).tokens(pa.array(values))
    return [set(keys[offsets[row] : offsets[row + 1]].tolist()) for row in range(len(values))]


def similarity(one, other, **options):
    a, b = sets_of([one, other], **options)
    return len(a & b) / len(a | b)


def runs(tokens, n):
    return {tuple(tokens[at : at + n]) for at in range(max(len(tokens) - n + 1, 1))} if tokens else set()


@settings(deadline=None, max_examples=150, derandomize=True)
@given(st.lists(st.text("abAB_1 ,\nжЖ", max_size=30), min_size=2, max_size=2), st.integers(1, 4))
def test_shingles_are_those_of_a_regular_expression(texts, n):
    characters = [list(" ".join(text.lower().split())) for text in texts]
    words = [re.findall(r"\w+", text.lower()) or own for text, own in zip(texts, characters, strict=True)]
    for unit, tokens in (("word", words), ("char", characters)):
        (a, b), (c, d) = sets_of(texts, unit=unit, ngram=n), (runs(it, n) for it in tokens)
        assert (len(a), len(b), len(a & b)) == (len(c), len(d), len(c & d))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Straße", "STRASSE"),
        ("ὈΔΥΣΣΕΎΣ", "ὀδυσσεύς"),
        ("caf\u00e9", "cafe\u0301"),
        ("q\u0307\u0323", "q\u0323\u0307"),
        ("\ufb01ne \uff21\uff22", "fine ab"),
        ("한국어 문장", unicodedata.normalize("NFD", "한국어 문장")),
        ("\uff76\uff9e", "\u30ac"),
        ("soft\u00adhyphen", "softhyphen"),
        ("\u2764\ufe0f", "\u2764"),
        ("\ufdfa" * 9, unicodedata.normalize("NFKC", "\ufdfa" * 9)),
    ],
)
@pytest.mark.parametrize("unit", ["word", "char"])
def test_case_and_unicode_form_are_ignored_unless_asked(one, other, unit):
    assert similarity(one, other, unit=unit) == 1
    if sorted(one) != sorted(other):
        assert similarity(one, other, unit=unit, normalize=False) < 1


@pytest.mark.parametrize(("one", "other"), [("côte", "cote"), ("कल", "काल"), ("😀", "😡"), ("ab c", "a bc")])
def test_short_texts_that_differ_share_nothing(one, other):
    assert similarity(one, other) == 0


@pytest.mark.parametrize("first", [0x4E00, 0x0E01, 0x3041])
def test_a_script_without_spaces_is_cut_into_characters(first):
    text = "".join(map(chr, first + np.random.default_rng(0).integers(0, 10, 300) * 2))
    assert 0.95 < similarity(text, text[:150] + chr(first + 40) + text[151:]) < 1


def test_unrelated_arabic_sentences_share_nothing():
    assert similarity("ذهب الولد إلى المدرسة صباحا", "تقع مدينة القاهرة على النيل") == 0


def test_empty_rows_have_no_shingles():
    assert sets_of(["", None, " \t"]) == [set()] * 3
    assert [len(it) for it in sets_of([[], None, [None], ["a", None, "a", "A"]])] == [0, 0, 0, 2]


def test_slices_and_invalid_utf8_are_read_within_their_bounds():
    raw = pa.array([b"skipped", b"ab\xf0", b"\x80\x80 cd", b"\xff\xff\xff\xff", b"ab"]).view(pa.string())
    cut, stray, _, plain = sets_of(raw[1:])
    assert cut == plain
    assert stray == sets_of(["cd"])[0]


def test_every_character_fits_the_tables():
    known = SymbolTable(normalize=True)
    for point in range(0, LAST_POINT, 256):
        if point < 0x30000 or 0xE0000 <= point < 0xE0200:  # no other plane has a character that folds
            known.fill(point)
    assert known.table[:0x30000].all()
    for character in map(chr, range(0xE000, 0x20000)):
        assert len(_folded(character)) <= MOST_SYMBOLS_PER_BYTE * len(character.encode())
