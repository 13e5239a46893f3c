"""`.keras` files and pickles that release 0.4.0 wrote, on Keras 3.15, give the outputs that they gave then."""

import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.environment import PROJECT_DIRECTORY

import interlingual_grounding as ig
import interlingual_grounding.modeling

import keras  # isort: skip
import tensorflow as tf  # isort: skip

DIRECTORY = PROJECT_DIRECTORY / "tests" / "saved" / "release-0.4.0"
EXPECTED = load_file(DIRECTORY / "expected.safetensors")
SENTENCES = json.loads((DIRECTORY / "sentences.json").read_bytes())


def assert_expected(actual, name):
    np.testing.assert_allclose(actual, EXPECTED[name], atol=2e-5, err_msg=name)


def list_native_sentences(vectors, language):
    """List the indices of the sentences without a word of another language, which release 0.4.0 skipped."""
    statuses = [{vectors[language].match(word).status for word in text.split()} for text in SENTENCES[language]]
    indices = [index for index, word_statuses in enumerate(statuses) if "foreign" not in word_statuses]
    assert len(indices) >= 2
    return indices


def assert_expected_vectors(vectors, name):
    for language, sentences in SENTENCES.items():
        assert_expected(vectors[language].vectors, f"{name}.{language}.vectors")
        indices = list_native_sentences(vectors, language)
        expected = EXPECTED[f"{name}.{language}.sentences"][indices]
        np.testing.assert_allclose(vectors.encode(sentences, language)[indices], expected, atol=2e-5)


@pytest.mark.parametrize("name", ["whole-model", "paper-model", "custom-encoder"])
def test_keras_model_gives_saved_outputs(name):
    model = keras.saving.load_model(DIRECTORY / f"{name}.keras")
    tokens = {language: EXPECTED[f"{name}.{language}.tokens"] for language in SENTENCES}
    for language, outputs in model.predict(tokens, verbose=0).items():
        indices = list_native_sentences(model.to_vectors(), language)
        np.testing.assert_array_equal(model.tokenize(SENTENCES[language], language)[indices], tokens[language][indices])
        assert_expected(outputs, f"{name}.{language}.outputs")
    assert_expected_vectors(model.to_vectors(), name)
    assert model.optimizer.iterations.numpy() == 1


def test_string_classifier_gives_saved_outputs():
    classifier = keras.saving.load_model(DIRECTORY / "classifier.keras")
    assert_expected(classifier.predict(tf.constant(SENTENCES["de"]), verbose=0), "classifier.outputs")


@pytest.fixture(scope="module")
def objects():
    return pickle.loads((DIRECTORY / "objects.pickle").read_bytes())


@pytest.mark.parametrize("name", ["model", "loaded"])
def test_pickled_model_gives_saved_outputs(objects, name):
    assert isinstance(objects[name], ig.GroundedVectors)
    assert_expected_vectors(objects[name], "pickle")
    assert (objects[name].config, objects[name].info) == (objects["config"], {"terms": ["Only for pets."]})


def test_pickled_model_can_be_pickled_again(objects):
    assert_expected_vectors(pickle.loads(pickle.dumps(objects["model"])), "pickle")


def test_pickled_word_vectors_give_saved_outputs(objects):
    assert_expected(objects["grounded"].vectors, "pickle.de.vectors")
    assert_expected(objects["visual"].vectors, "pickle.de.visual")
    assert_expected(objects["text"].vectors, "pickle.de.text")
    assert (objects["text"].lemma("Hunde"), objects["text"].origin.release) == ("Hund", "9.9")


def test_pickled_method_gives_saved_outputs(objects):
    assert_expected(objects["encode"](SENTENCES["de"], "de"), "pickle.de.sentences")


def test_pickled_ratings_give_saved_outputs(objects):
    assert_expected(objects["ratings"].predict([f"w{index}" for index in range(30)]), "pickle.ratings")


def test_pickled_values_equal_current_ones(objects):
    assert objects["match"] == objects["grounded"].match("Hundekorb")
    assert objects["recipe"] == ig.Recipe(epochs=3)
