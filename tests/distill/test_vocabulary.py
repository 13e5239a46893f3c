"""Vocabulary selection, spelling and lemmatization, on the real frequency lists."""

import pytest
from simplemma.strategies.dictionaries import DefaultDictionaryFactory

from interlingual_grounding.distill.config import DistillConfig
from interlingual_grounding.distill.lexicon import Dictionary
from interlingual_grounding.distill.spelling import Entry, get_zipf, load_lemmas
from interlingual_grounding.distill.vocabulary import add_headwords, build_vocabulary, promote_phrases

CONFIG = DistillConfig()


@pytest.fixture(scope="module")
def german_lemmas():
    headwords = ["Essen", "essen", "Gabel", "Fuß", "Tatze", "heiße Schokolade"]
    dictionary = Dictionary({word: [f"{index:08}-n"] for index, word in enumerate(headwords)})
    return {entry.word: entry.lemma for entry in build_vocabulary("de", 6000, CONFIG, dictionary)}


@pytest.fixture(scope="module")
def english_lemmas():
    return {entry.word: entry.lemma for entry in build_vocabulary("en", 6000, CONFIG, extra_words=["good luck", "كلب"])}


def test_german_words_have_standard_spelling(german_lemmas):
    assert {"Straße", "Spaß", "Essen", "essen", "dass", "den"} <= set(german_lemmas)
    assert not {"strasse", "Spass", "daß", "Den", "hund", "fuer"} & set(german_lemmas)


def test_vocabulary_includes_headwords_and_numbers(german_lemmas):
    assert {"Tatze", "heiße Schokolade", "42"} <= set(german_lemmas)


def test_german_vocabulary_excludes_english_words(german_lemmas):
    assert not {"the", "The", "with"} & set(german_lemmas)


def test_german_inflections_are_lemmatized(german_lemmas):
    assert [german_lemmas[word] for word in ("Füße", "Kinder", "war", "Gabel")] == ["Fuß", "Kind", "sein", "Gabel"]


def test_lemmatization_is_idempotent(german_lemmas):
    assert all(german_lemmas[lemma] == lemma for lemma in german_lemmas.values())


def test_add_headwords_excludes_inflections_idioms_and_english():
    dictionary = Dictionary({"Straßen": ["00000001-n"]})
    valid_counts = {"Straße": 5, "Hund": 5, "Wollknäuel": 3, "Rote Armee": 3, "Zweck": 5, "alt": 5}
    invalid_counts = {"Zwecke": 2, "Alt": 3, "not": 3, "auf die Nerven gehen": 4}
    actual = add_headwords(dictionary, valid_counts | invalid_counts, "de", CONFIG.vocabulary)
    assert set(actual.senses) == set(valid_counts)


def test_add_headwords_keeps_existing_senses():
    actual = add_headwords(Dictionary({"Hund": ["00000002-n"]}), {"Hund": 5}, "de", CONFIG.vocabulary)
    assert actual.senses == {"Hund": ["00000002-n"]}


@pytest.mark.parametrize("language", ["en", "ar"])
def test_non_commercial_lemma_lists_are_not_read(monkeypatch, language):
    monkeypatch.setattr(DefaultDictionaryFactory, "get_dictionary", lambda *_: {"from": "simplemma"})
    assert "from" not in load_lemmas.__wrapped__(language)
    assert load_lemmas.__wrapped__("de") == {"from": "simplemma"}


def test_english_inflections_are_lemmatized(english_lemmas):
    lemmas = [english_lemmas[word] for word in ("held", "hoping", "cities", "Americans")]
    assert lemmas == ["hold", "hope", "city", "American"]


def test_english_names_are_capitalized(english_lemmas):
    assert {"Mike", "Obama"} <= set(english_lemmas)


def test_extra_words_exclude_foreign_scripts(english_lemmas):
    assert ("good luck" in english_lemmas, "كلب" in english_lemmas) == (True, False)


def test_attested_phrase_is_promoted_up_to_its_rarest_word():
    phrases = ["love apple", "ice cream", "zucchini bread"]
    entries = [Entry(phrase, phrase, 2, is_measured=False) for phrase in phrases]
    promoted = promote_phrases(entries, phrases[1:], "en", 3.3)
    expected = [("ice cream", 3.3), ("zucchini bread", get_zipf("zucchini", "en")), ("love apple", 2)]
    assert [(entry.word, entry.zipf) for entry in promoted] == expected
