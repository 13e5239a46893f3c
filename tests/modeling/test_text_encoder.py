"""`to_keras_encoder`: strings in any of a model's languages go in, and the vectors of `encode` come out."""

from dataclasses import replace

import numpy as np
import pytest
from support.environment import run_python
from support.pet_model import TERMS, create_pet_model

import interlingual_grounding as ig
from interlingual_grounding.modeling import TextEncoder
from interlingual_grounding.pretrained.visual_embeddings import apply_deltas

import keras  # isort: skip
import tensorflow as tf  # isort: skip

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow has string tensors")

LANGUAGES_BY_TEXT = {
    "Dogs eat a sea lion.": "en",
    "Ein HUND, rot": "de",
    "كلب في شارع": "ar",
    "ein Hund im basket": "de",  # with an unknown word and an English one
}
TEXTS, LABELS = list(LANGUAGES_BY_TEXT), np.array([0, 1, 0, 1])


@pytest.fixture(scope="module")
def model():
    model = create_pet_model()
    deltas = np.ones((1, 4), np.float32)
    return replace(model, looks={key: apply_deltas(value, np.array([0]), deltas) for key, value in model.looks.items()})


def encode_texts(model):
    return np.stack([model.encode(text, language) for text, language in LANGUAGES_BY_TEXT.items()])


def build_classifier(encoder):
    classifier = keras.Sequential([keras.Input((), dtype="string"), encoder, keras.layers.Dense(2, "softmax")])
    classifier.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    return classifier


def test_mixed_batch_agrees_with_encode(model):
    encoder = model.to_keras_encoder()
    assert isinstance(encoder, TextEncoder)
    for texts in (TEXTS, tf.constant(TEXTS), np.array(TEXTS, object)[:, None]):
        np.testing.assert_allclose(encoder(texts), encode_texts(model), atol=1e-5)


def test_text_space_agrees_with_encode_and_trains(model):
    encoder = model.to_keras_encoder(output_space="text", trainable=True)
    expected = [model.encode(text, language, output_space="text") for text, language in LANGUAGES_BY_TEXT.items()]
    np.testing.assert_allclose(encoder(TEXTS), expected, atol=1e-5)
    build_classifier(encoder).fit(tf.constant([*TEXTS[:3], ""]), LABELS, verbose=0)
    assert np.isfinite(encoder(TEXTS)).all()


def test_text_without_known_word_gives_zeros(model):
    encoder = model.to_keras_encoder()
    assert not np.any(encoder(["", "xqzv !"]))
    assert encoder([]).shape == (0, 10)


def test_language_argument_disables_detection(model):
    np.testing.assert_allclose(model.to_keras_encoder("de")(["42"])[0], model.encode("42", "de"), atol=1e-5)
    with pytest.raises(ig.InputError, match="no language 'fr'"):
        model.to_keras_encoder("fr")


def test_unknown_compound_is_read_as_its_known_prefix_and_suffix(model):
    encoder = model.to_keras_encoder("de")
    np.testing.assert_allclose(encoder(["Wildkatze", "Katzenxyz"]), model.encode(2 * ["Katze"], "de"), atol=1e-5)
    assert not np.allclose(encoder(["Straßenkatze"]), encoder(["Katze"]), atol=0.01)


def test_language_of_lone_compound_is_detected_from_its_parts(model):
    np.testing.assert_allclose(model.to_keras_encoder()(["Wildkatze"])[0], model.encode("Katze", "de"), atol=1e-5)


@pytest.mark.parametrize("trainable", [False, True])
def test_fit_changes_only_trainable_encoder(model, trainable):
    encoder = model.to_keras_encoder(trainable=trainable)
    losses = build_classifier(encoder).fit(tf.constant(TEXTS), LABELS, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert np.allclose(encoder(TEXTS), encode_texts(model), atol=1e-5) != trainable


def test_fit_does_not_change_encoder_of_absent_language(model):
    encoder = model.to_keras_encoder(trainable=True)
    expected = encoder.encoders["de"].get_weights()
    build_classifier(encoder).fit(tf.constant(4 * TEXTS[:1]), LABELS, epochs=5, verbose=0)
    np.testing.assert_equal(encoder.encoders["de"].get_weights(), expected)


def test_keras_file_restores_trained_weights_and_license_terms(model, tmp_path):
    classifier = build_classifier(model.to_keras_encoder(trainable=True))
    classifier.fit(tf.constant(TEXTS), LABELS, verbose=0)
    classifier.save(tmp_path / "classifier.keras")
    restored = keras.saving.load_model(tmp_path / "classifier.keras")
    np.testing.assert_array_equal(restored(tf.constant(TEXTS)), classifier(tf.constant(TEXTS)))
    assert restored.layers[0].vectorizers["de"].license_terms == (TERMS,)


@pytest.mark.slow
def test_saved_model_serves_without_this_package(model, tmp_path):
    model.to_keras_encoder().export(tmp_path, verbose=False)
    script = (
        f"import sys, tensorflow as tf; served = tf.saved_model.load({str(tmp_path)!r});"
        f"outputs = served.serve(tf.constant({TEXTS!a}));"
        "assert 'interlingual_grounding' not in sys.modules; print(*outputs.numpy().ravel())"
    )
    outputs = np.array(run_python("-c", script).stdout.split(), float)
    np.testing.assert_allclose(outputs, encode_texts(model).ravel(), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*do not support quantization")
def test_quantized_encoder_saves_and_agrees_with_encode(model, tmp_path):
    encoder = model.to_keras_encoder()
    encoder.quantize("int8")
    encoder.save(tmp_path / "encoder.keras")
    restored = keras.saving.load_model(tmp_path / "encoder.keras")
    assert restored.embeddings["de_text"].embedding.quantization_mode == "int8"
    assert np.sum(restored(TEXTS) * encode_texts(model), axis=1).min() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    "create_options",
    [
        lambda: {"recipe": "paper"},
        lambda: {"encoder": keras.layers.GRU(4)},
        lambda: {"alignment": keras.layers.Dense(5, "tanh")},
    ],
    ids=["lstm", "custom encoder", "custom alignment"],
)
def test_trained_models_agree_with_encode(create_options, tables, tmp_path):
    ig.train("demo", output=tmp_path, vectors={"en": tables["en"]}, epochs=1, verbose=0, **create_options())
    model = ig.load(tmp_path)
    texts = [" ".join(model["en"].words[:count]) for count in (1, 5)]
    np.testing.assert_allclose(model.to_keras_encoder()(texts), model.encode(texts, "en"), atol=1e-4)


@pytest.mark.slow
def test_preset_keeps_quantized_tables(tmp_path):
    model, text = ig.load("de"), "Zwei Hunde spielen im Schnee."
    encoder = model.to_keras_encoder()
    encoder.save(tmp_path / "encoder.keras")
    assert (tmp_path / "encoder.keras").stat().st_size < 50e6
    np.testing.assert_allclose(encoder([text])[0], model.encode(text, "de"), atol=1e-5)
