import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rds_spark.core.similarity.characters import LAST_POINT, MOST_SYMBOLS_PER_BYTE, SymbolTable, _folded
from rds_spark.core.similarity.items import Items
from rds_spark.core.similarity.lsh import Banding, cosine_banding, hyperplane_agreement, jaccard_banding
from rds_spark.core.similarity.readers import SetReader
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.signatures import hyperplane_bands, minhash_bands, minhashes
from rds_spark.errors import ParameterError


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
            known.learn(point)
    assert known.table[:0x30000].all()
    for character in map(chr, range(0xE000, 0x20000)):
        assert len(_folded(character)) <= MOST_SYMBOLS_PER_BYTE * len(character.encode())


def pairs_of_sets(count, size, shared):
    tokens = np.arange(2 * count * size).reshape(count, 2, size)
    tokens[:, 1, :shared] = tokens[:, 0, :shared]
    return SetReader("x", Shingling()).tokens(pa.array(tokens.reshape(-1, size).tolist()))


def five_sigma(chance, trials):
    return 5 * np.sqrt(chance * (1 - chance) / trials)


@pytest.mark.parametrize(("size", "shared"), [(3, 2), (9, 8), (90, 80)])
def test_minhashes_agree_independently_with_the_jaccard_similarity(size, shared):
    count, exact = 10_000, shared / (2 * size - shared)
    sets = pairs_of_sets(count, size, shared)
    signatures = minhashes(sets, 100, seed=3)
    assert (signatures[::2] == signatures[1::2]).mean() == pytest.approx(
        exact, abs=five_sigma(exact, 100 * count)
    )
    for banding in (jaccard_banding(exact, 0.99), Banding(4, 6)):
        keys, promised = minhash_bands(sets, banding, 0), banding.recall(exact)
        found = (keys[::2] == keys[1::2]).any(axis=1).mean()
        assert found == pytest.approx(promised, abs=five_sigma(promised, count))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_hyperplanes_keep_the_promised_recall(is_sparse):
    count, width, cosine = 5000, 24, 0.8
    a, b = np.random.default_rng(0).normal(size=(2, count, width))
    a /= np.linalg.norm(a, axis=1, keepdims=True)
    b -= a * (a * b).sum(axis=1, keepdims=True)
    b = cosine * a + 0.6 * b / np.linalg.norm(b, axis=1, keepdims=True)
    banding = cosine_banding(cosine, 0.9, 10**6, width)
    second = Items.vectors(b).as_sparse() if is_sparse else Items.vectors(b)
    found = (hyperplane_bands(Items.vectors(a), banding, 0) == hyperplane_bands(second, banding, 0)).any(
        axis=1
    )
    promised = banding.recall(hyperplane_agreement(cosine))
    assert promised >= 0.9
    assert found.mean() == pytest.approx(promised, abs=five_sigma(promised, count))


@pytest.mark.parametrize("threshold", [0.01, 0.3, 0.5, 0.8, 0.999, 1.0])
@pytest.mark.parametrize("recall", [0.5, 0.99, 0.9999])
def test_bands_are_the_fewest_that_reach_the_recall(threshold, recall):
    bands, per_band = jaccard_banding(threshold, recall)
    assert 1 - (1 - threshold**per_band) ** (bands - 1) < recall <= 1 - (1 - threshold**per_band) ** bands


def test_a_hopeless_threshold_is_refused():
    with pytest.raises(ParameterError, match="1,024 bands"):
        jaccard_banding(0.001, 0.99)
