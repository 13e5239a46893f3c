"""One tokenizer serves training, `encode`, `match` and the Keras layers."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pet_model import create_pet_model

import interlingual_grounding as ig
from interlingual_grounding.data.batching import Tokens
from interlingual_grounding.tokenization import Tokenizer, Vocabulary, detect_language

WORDS = [
    "a",
    "b",
    "c",
    "cs",
    "a b",
    "b-c",
    "a b c a",
    "c c",
    "do",
    "not",
    "will",
    "USA",
    "UK",
    "Ei",
    "ei",
    "Kundinnen",
    "2",
    "3",
    "هذا",
    "كتاب",
]
TOKENS = [
    *WORDS,
    "A",
    "EI",
    "x",
    "don't",
    "won’t",
    "b's",
    "U.S.",
    "U.K.",
    "Kund:innen",
    "2,5",
    "-2",
    "كِتَٰب",
    "هَٰذَا",
    "😍",
]
SEPARATORS = [" ", " ", " ", "-", ", ", ". ", " - ", "\n", "\u00a0", "_", "/"]
TEXTS = st.lists(st.tuples(st.sampled_from(TOKENS), st.sampled_from(SEPARATORS)).map("".join), max_size=8).map("".join)


def create_vocabulary(language):
    return Vocabulary(WORDS, language, np.array([0, 1, 2, 2, *range(4, len(WORDS))], np.int32))


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "A b cs, a B", ["a b", "cs", "a b"]),
        ("en", "a b c a b cs", ["a b c a", "b-c"]),
        ("en", "a. b, c - c", ["a", "b", "c", "c"]),
        ("en", "don't like, won’t work", ["do", "not", "like", "will", "not", "work"]),
        ("en", "19.99 -5 T-5", ["19.99", "−5", "T", "5"]),
        ("de", "Ärzt*innen Kund:innen Lehrer/-in", ["Ärztinnen", "Kundinnen", "Lehrerin"]),
    ],
)
def test_split_text(language, text, expected):
    assert Tokenizer(create_vocabulary(language)).split_text(text) == expected


@cache
def create_paths(language):
    """Return a model whose sentence vector counts each row, its Keras model, and its vectorizer."""
    table, identity = ig.WordVectors(create_vocabulary(language), np.eye(len(WORDS))), np.eye(len(WORDS), dtype="f4")
    weights = {"gate": 0 * identity[:, :1], "kernel": identity, "bias": 0 * identity[0]}
    encoders = {"image_mean": 0 * identity[0]} | {f"{language}.{name}": weight for name, weight in weights.items()}
    model = ig.GroundedVectors(
        {language: table}, identity, encoders=encoders, config=ig.Config(encoder="mean", phrases=True)
    )
    from interlingual_grounding.pretrained.keras_model import PretrainedModel

    return model, PretrainedModel.from_vectors(model, "test"), model[language].to_keras()[0]


@pytest.mark.slow
@pytest.mark.parametrize("language", ["en", "de", "ar"])
@settings(max_examples=150)
@given(text=TEXTS)
def test_every_path_gives_same_rows(language, text):
    model, keras_model, vectorizer = create_paths(language)
    import tensorflow as tf

    tokenizer = model.text[language].tokenizer
    matches = list(map(tokenizer.match_word, tokenizer.split_text(text)))
    expected = [row for match in matches for row in match.rows]

    images = SimpleNamespace(flatten_captions=lambda language: ([text], np.zeros(1, int)))
    captions = Tokens.from_captions(images, tokenizer, join_phrases=True)
    assert [row for index in captions.tokens for row in tokenizer.match_word(captions.words[index]).rows] == expected
    assert [row - 1 for row in keras_model.tokenize(text, language)[..., 0].ravel() if row] == expected
    assert set(np.flatnonzero(model.encode(text, language, "nan") > 0)) == set(expected)
    if (match := model[language].match(text)).rows:
        assert list(match.rows) == expected
    # The string layer has a fixed vocabulary, so a word that must be composed is unknown to it.
    ids = [match.rows[0] + 1 if match.status in ("found", "normalised") else vectorizer.unknown_id for match in matches]
    for texts in ([text], tf.constant([text])):
        assert np.asarray(vectorizer(texts))[0].tolist() == (ids or [vectorizer.unknown_id])


@pytest.fixture(scope="module")
def preset():
    return ig.load()


@pytest.mark.parametrize(("text", "equivalent"), [("don't like", "do not like"), ("fire, truck", "truck fire")])
def test_encode_reads_text_as_its_equivalent(preset, text, equivalent):
    np.testing.assert_allclose(preset.encode(text, "en"), preset.encode(equivalent, "en"), atol=1e-6)


@pytest.mark.parametrize("language", ["en", "de", "ar"])
def test_emoji_count_as_their_names(preset, language):
    first, second = preset.encode(["great 😍", "great 😡"], language)
    assert first @ second < 0.95
    assert "dog" in preset[language].match("🐕").parts


@pytest.mark.parametrize(("language", "word"), [("ar", "iPhone"), ("de", "Surfboard")])
def test_missing_word_is_found_in_other_language(preset, language, word):
    assert preset[language].match(word).status == "foreign"
    assert preset[language].match(word, compose=False).status == "missing"
    assert preset.visualness(word, language) == pytest.approx(preset.visualness(word, "en"))
    assert ig.score_words(preset, [word], language, vectors=False, lemma=True)["status"] == ["foreign"]
    np.testing.assert_allclose(preset[language].embed(word), preset["en"][word], atol=1e-6)


def test_keras_model_reads_foreign_word_as_encode_does(tmp_path):
    model = create_pet_model()
    model.save_pretrained(tmp_path)
    keras_model = ig.load_model(tmp_path)
    [actual] = keras_model.predict_on_batch({"de": keras_model.tokenize("ein basket", "de")})["de"]
    np.testing.assert_allclose(actual / np.linalg.norm(actual), model.encode("ein basket", "de"), atol=1e-5)


def test_word_from_captions_precedes_composition_in_other_language():
    tables = dict(create_pet_model().text)
    origin = ig.vectors.EmbeddingMetadata(space="pets", caption_words=("Hundekorb",))
    tables["en"] = ig.WordVectors(["dog", "Hundekorb"], np.eye(2, 6), origin=origin)
    model = ig.GroundedVectors(tables, np.eye(6))
    assert [model["de"].match(word).status for word in ("Hundekorb", "Katzenkorb")] == ["foreign", "composed"]


def test_unaligned_tables_share_no_words():
    tables = {
        language: ig.WordVectors([word], np.eye(1), language) for language, word in (("en", "dog"), ("de", "Hund"))
    }
    assert ig.GroundedVectors(tables, np.eye(1))["de"].match("dog").status == "missing"


def test_label_names_omitted_and_foreign_words(capsys):
    create_pet_model().label(np.ones((1, 10)), ["Hund xqzv", "basket"], "de")
    stderr = capsys.readouterr().err
    assert "xqzv is not in the de vocabulary, and is skipped" in stderr
    assert "It is foreign: basket" in stderr


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["huhn", "ehe", "ei", "arm"], ["Huhn", "Ehe", "Ei", "Arm"]), (["schnell", "arm"], ["schnell", "arm"])],
)
def test_lower_case_list_gets_frequent_spellings_unless_it_has_no_nouns(preset, capsys, words, expected):
    assert ig.score_words(preset, words, "de", vectors=False)["parts"] == expected
    assert "arm" in capsys.readouterr().err.lower()


@pytest.mark.parametrize(
    ("texts", "default", "expected"),
    [
        (["Ein Hund im Schnee"], "en", "de"),
        (["Hand", "Arm"], "en", "en"),
        (["كلب"], None, "ar"),
        (["xqzv"], None, None),
    ],
)
def test_detect_language(preset, texts, default, expected):
    assert detect_language(texts, preset.text, default) == expected


def test_emoji_name_omits_glyph_style(preset):
    assert [preset["en"].match(emoji).parts for emoji in ("❤️", "⭐")] == [("heart",), ("star",)]
