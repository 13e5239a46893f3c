import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.generators import create_random_table

from interlingual_grounding.tokenization import normalize_word, normalize_words, split_words

LETTERS = st.text("aäÄbßẞIİ éو\u0627\u0623\u0644\u0649\u0629\u064e\u0651\u0640\ufefb\u200f\u0308-،", max_size=12)
LANGUAGES = st.sampled_from(["en", "de", "ar", "tr"])


@pytest.mark.parametrize(
    ("language", "spellings"),
    [
        ("de", ["Straße", "STRASSE", "STRAẞE", "Stra\u00adße", " strasse "]),
        ("de", ["Bär", "Ba\u0308r", "BÄR"]),
        ("ar", ["كتاب", "كِتَابٌ", "كتـــاب", "\ufedb\ufe98\ufe8e\ufe8f", "\u200fكتاب\u200e", "کتاب"]),
        ("ar", ["أسد", "اسد", "ا\u0654سد"]),
        ("de", ["Auflage", "Auf\u200clage"]),
        ("ar", ["الكتاب", "ٱلْكِتَٰبُ"]),
        ("ar", ["هذا", "هَٰذَا"]),
        ("ar", ["الرحمن", "ٱلرَّحْمَٰنِ"]),
        ("tr", ["ışık", "IŞIK"]),
    ],
)
def test_spellings_of_a_word_find_its_row(language, spellings):
    table = create_random_table(["other", spellings[0]], language=language)
    assert [table.find_row(word) for word in spellings] == [1] * len(spellings)


def test_different_words_stay_different():
    assert normalize_word("schön", "de") != normalize_word("schon", "de")
    assert normalize_word("سؤال", "ar") != normalize_word("سوال", "ar")


def test_exact_spelling_takes_precedence():
    table = create_random_table(["essen", "Essen", "Maße", "Masse"], language="de")
    assert [table.find_row(word) for word in ("Essen", "essen", "ESSEN", "Masse", "Maße")] == [1, 0, 0, 3, 2]
    arabic = create_random_table(["على", "علي"], language="ar")
    assert [arabic.find_row(word) for word in ("عَلِيّ", "عَلَى")] == [1, 0]


def test_punctuation_splits_and_marks_do_not():
    assert split_words("كلبٌ، يركض؟") == ["كلب", "يركض"]
    assert split_words("„Zwei“ Ma\u0308nner, 2 T-Shirts.") == ["Zwei", "Männer", "2", "T", "Shirts"]
    assert split_words("हिन्दी भाषा") == ["हिन्दी", "भाषा"]


@given(LETTERS, LANGUAGES, st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]))
def test_the_normal_form_is_stable_and_ignores_unicode_forms(word, language, form):
    normal = normalize_word(word, language)
    assert normalize_word(normal, language) == normal == normalize_word(unicodedata.normalize(form, word), language)


@given(st.lists(LETTERS), LANGUAGES)
def test_normalize_words_matches_normalize_word(words, language):
    assert normalize_words(words, language) == [normalize_word(word, language) for word in words]


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_fast_path_gives_same_words(text):
    assert [*split_words(text), "é"] == split_words(text + " é")


def test_capitals_get_most_frequent_spelling():
    table = create_random_table(["Ei", "los", "ei", "Los"], language="de")
    assert [table.find_row(word) for word in ("EI", "LOS", "ei", "Los")] == [0, 1, 2, 3]
