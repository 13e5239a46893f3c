import gc
import itertools
import weakref

import msgspec
import numpy as np
import pytest
from support.generators import create_random_table

import interlingual_grounding as ig
from interlingual_grounding import limits
from interlingual_grounding.pretrained import sentence_encoding
from interlingual_grounding.pretrained.visual_embeddings import VisualEmbeddings
from interlingual_grounding.vectors.linalg import l2_normalize
from interlingual_grounding.vectors.matrices import DenseRows

WORDS = ["a", "sea", "lion", "sea lion", "dog", "house"]
WORDS_BY_TEXT = {
    "A sea-lion, a\u00a0dog.": ["a", "sea lion", "a", "dog"],
    "xqz doghouse": ["doghouse"],
    "lion xqz sea": ["lion", "sea"],
}


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.fixture
def model():
    encoders = {
        "en.gate": sample_normal(14, 1) / 9,
        "en.kernel": sample_normal(14, 5),
        "en.bias": sample_normal(5),
        "image_mean": sample_normal(5) + 1,
    }
    looks = VisualEmbeddings(DenseRows(l2_normalize(sample_normal(3, 4))), np.array([0.1, 0.5, 1]), np.arange(6) % 3)
    config = ig.Config(encoder="mean", objective="mse", phrases=True, visual_weight=1.5)
    text = {"en": create_random_table(WORDS)}
    return ig.GroundedVectors(
        text, sample_normal(8, 10), {"en": sample_normal(8)}, encoders, config, {"en": looks}, np.eye(4, 5)
    )


def compute_expected_vector(model, words):
    vectors, weights = model.full["en"].embed(words).astype(np.float64), model.encoders
    gates = 1 / (1 + np.exp(-vectors @ weights["en.gate"]))
    mean = (gates * vectors).sum(0) / max(gates.sum(), 1e-6)
    return l2_normalize(mean @ weights["en.kernel"] + weights["en.bias"] - weights["image_mean"])


@pytest.mark.parametrize("gate_scale", [1, 60, -60])
def test_encode_matches_formula_for_any_batch_size(model, gate_scale):
    # A large scale closes every gate of some sentences.
    model.encoders = model.encoders | {"en.gate": gate_scale * model.encoders["en.gate"]}
    expected = [compute_expected_vector(model, words) for words in WORDS_BY_TEXT.values()]
    np.testing.assert_allclose([model.encode(text, "en") for text in WORDS_BY_TEXT], expected, atol=1e-4)
    for repeats in (1, 200):
        np.testing.assert_allclose(model.encode([*WORDS_BY_TEXT] * repeats, "en"), expected * repeats, atol=1e-4)


@pytest.mark.parametrize("count", [70, 400])  # fewer and more than the words
def test_encode_matches_formula_when_cache_overflows(model, monkeypatch, count):
    monkeypatch.setattr(sentence_encoding, "_CACHED_WORDS", 50)
    words = ["".join(letters) for letters in itertools.product("bdfgkl", "aeiou", "mnprt", ["al"])]
    looks = VisualEmbeddings(
        DenseRows(l2_normalize(sample_normal(3, 4))), np.array([0.1, 0.5, 1]), np.arange(len(words)) % 3
    )
    model = ig.GroundedVectors(
        **model.get_arguments() | {"text": {"en": create_random_table(words)}, "looks": {"en": looks}}
    )
    sentences = [[a, b + c, a] for a, b, c in np.random.default_rng(0).choice(words, (count, 3)).tolist()]
    expected, texts = [compute_expected_vector(model, words) for words in sentences], list(map(" ".join, sentences))
    np.testing.assert_allclose([model.encode(text, "en") for text in texts], expected, atol=1e-4)
    np.testing.assert_allclose(model.encode(texts, "en"), expected, atol=1e-4)


def test_sentence_without_known_word_gives_nan_or_error(model):
    vectors = model.encode(["", "dog", "xqz", None, "a", "..."], "en", "nan")
    assert np.isnan(vectors).all(1).tolist() == [True, False, True, True, False, True]
    assert np.isnan(model.encode("xqz", "en", "nan")).all()
    assert model.encode([], "en").shape == (0, 5)
    for texts in ("xqz", ["dog", "xqz"]):
        with pytest.raises(ig.UnknownWordError, match="'xqz'"):
            model.encode(texts, "en")


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "alignment", sample_normal(8, 10, seed=1)),
        lambda model: setattr(model, "config", msgspec.structs.replace(model.config, phrases=False)),
        lambda model: setattr(model, "text", {"en": create_random_table(WORDS, seed=1)}),
        lambda model: setattr(model, "centres", {"en": sample_normal(8, seed=1)}),
        lambda model: setattr(model, "encoders", model.encoders | {"en.bias": sample_normal(5, seed=1)}),
        lambda model: setattr(
            model,
            "looks",
            {"en": VisualEmbeddings(DenseRows(l2_normalize(sample_normal(1, 4))), np.ones(1), np.zeros(6, int))},
        ),
    ],
)
def test_replacing_field_invalidates_cache(model, change):
    before = model.encode("a sea lion", "en")
    change(model)
    after = model.encode("a sea lion", "en")
    np.testing.assert_array_equal(after, ig.GroundedVectors(**model.get_arguments()).encode("a sea lion", "en"))
    assert not np.allclose(before, after)


def test_cache_is_freed_with_its_model(model):
    copy = ig.GroundedVectors(**model.get_arguments())
    copy.encode("dog", "en")
    encoder = weakref.ref(copy.sentence_encoders["en", "image"])
    del copy
    gc.collect()
    assert encoder() is None


def test_overlong_sentence_gives_nan_or_error(model):
    texts = ["dog", "dog " * (limits.CAPTION_WORDS + 1)]
    assert np.isnan(model.encode(texts, "en", "nan")).all(1).tolist() == [False, True]
    with pytest.raises(ig.InputError, match=r"sentences\[1\]` is past the limit"):
        model.encode(texts, "en")


def test_text_space_is_weighted_mean_of_centered_text_vectors(model):
    ranks = np.array([1, 4, 1, 5])  # a, sea lion, a, dog
    vectors = model.text["en"].get_rows(ranks - 1) - model.centres["en"]
    visualness = model.looks["en"].initial_visualness[model.looks["en"].visual_row_indices[ranks - 1]]
    expected = l2_normalize(0.0015 / (0.0015 + 0.1 / ranks) * (1 + 0.7 * visualness) @ vectors)
    np.testing.assert_allclose(model.encode("A sea-lion, a dog.", "en", output_space="text"), expected, atol=1e-5)


def test_text_space_needs_no_caption_encoder():
    model = ig.GroundedVectors({"en": create_random_table(WORDS)}, np.eye(8))
    assert model.encode(["dog", "xqz"], "en", "nan", output_space="text").shape == (2, 8)
    with pytest.raises(ig.InputError, match="`output_space` must be"):
        model.encode("dog", "en", output_space="visual")


def test_preset_matches_abstract_sentences_across_languages():
    model = ig.load("en-de")
    english = ["Interest rates are rising.", "I do not believe it.", "The law was passed."]
    german = ["Die Zinsen steigen.", "Ich glaube es nicht.", "Das Gesetz wurde verabschiedet."]
    cosines = model.encode(german, "de", output_space="text") @ model.encode(english, "en", output_space="text").T
    assert cosines.argmax(1).tolist() == [0, 1, 2]


def test_mapping_of_columns_is_rejected(model):
    with pytest.raises(ig.InputError, match="not a mapping"):
        model.encode({"dog": ["a lion"]}, "en")
