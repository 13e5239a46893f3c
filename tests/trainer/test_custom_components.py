"""Users' encoders, alignments, losses and optimizers in `train`, and reloading the result."""

import json

import numpy as np
import pytest
from support.environment import PROJECT_DIRECTORY
from support.training_runs import get_recalls

import interlingual_grounding as ig
from interlingual_grounding.modeling import GroundingModel
from interlingual_grounding.vectors.linalg import l2_normalize

import keras  # isort: skip
from keras import layers  # isort: skip

CAPTIONS = {"en": ["A dog in the snow.", "the bear"], "de": ["Ein Hund läuft im Schneegarten.", "der Bär"]}


class UnregisteredPooling(layers.GlobalAveragePooling1D):
    """A user's class, which Keras cannot create from a config."""


def create_mlp():
    return keras.Sequential([layers.Dense(16, "tanh"), layers.Dense(10)])


def assert_keras_model_matches(model, vectors, language):
    outputs = model.predict_on_batch({language: model.tokenize(CAPTIONS[language], language)})[language]
    np.testing.assert_allclose(l2_normalize(outputs), vectors.encode(CAPTIONS[language], language), atol=1e-5)


@pytest.fixture(scope="module")
def train_mixed_model(tmp_path_factory, tables):
    """Train, once, a model with a non-linear alignment, a GRU for German, the mean for English, and a cosine loss."""
    output = tmp_path_factory.mktemp("custom")
    return lambda: ig.train(
        "demo",
        output=output,
        vectors={language: tables[language] for language in CAPTIONS},
        encoder={"en": "mean", "de": layers.GRU(32)},
        alignment=create_mlp(),
        loss=keras.losses.CosineSimilarity(),
        optimizer=keras.optimizers.Adam(0.02),
        epochs=5,
        concepts=0,
    )


@pytest.fixture(scope="module")
def mixed_directory(train_mixed_model):
    return train_mixed_model().source_directory


def test_custom_components_learn_retrieval(mixed_directory):
    assert min(get_recalls(ig.load(mixed_directory))) > 60


def test_equal_components_are_same_run(train_mixed_model, mixed_directory, capsys):
    actual = train_mixed_model().encode(CAPTIONS["de"], "de")
    assert "already contains this run" in capsys.readouterr().err
    np.testing.assert_array_equal(actual, ig.load(mixed_directory).encode(CAPTIONS["de"], "de"))


def test_config_and_card_record_components(mixed_directory):
    model, card = ig.load(mixed_directory), (mixed_directory / "README.md").read_text(encoding="utf-8")
    config = model.config
    assert (config.encoder_layers["en"], config.encoder_layers["de"]["config"]["units"]) == ("mean", 32)
    assert (config.alignment_layer["class_name"], config.loss["class_name"]) == ("Sequential", "CosineSimilarity")
    assert config.optimizer["config"]["learning_rate"] == pytest.approx(0.02)
    recipe = model.info["recipe"]
    assert (recipe["optimizer"], recipe["learning_rate"]) == ("Adam(learning_rate=0.02)", None)
    assert all(name in card for name in ("GRU", "Dense", "CosineSimilarity", "Adam"))


@pytest.mark.parametrize("language", CAPTIONS)
def test_standard_layers_reload_without_arguments(mixed_directory, language):
    assert_keras_model_matches(ig.load_model(mixed_directory), ig.load(mixed_directory), language)


def test_word_vectors_are_outputs_of_custom_alignment(mixed_directory):
    vectors = ig.load(mixed_directory, languages=["de"])
    expected = ig.load_model(mixed_directory).alignment(vectors.text["de"].vectors - vectors.centres["de"])
    np.testing.assert_allclose(vectors["de"].vectors, expected, atol=1e-5)


def test_custom_layers_survive_keras_file(mixed_directory, tmp_path):
    ig.load_model(mixed_directory).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert_keras_model_matches(model, ig.load(mixed_directory), "de")
    assert model.to_vectors().info["scores"]


@pytest.mark.slow
def test_fine_tuning_restores_custom_layers(mixed_directory, tmp_path):
    tuned = ig.train("demo", base=mixed_directory, output=tmp_path, epochs=1, loss="cosine_similarity")
    base = ig.load(mixed_directory)
    assert tuned.info["history"][0]["languages"] == pytest.approx(base.info["history"][-1]["languages"], rel=1e-4)
    assert tuned.config.encoder_layers == base.config.encoder_layers
    assert tuned.info["before_after"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"encoder": layers.GRU(32, activation="relu")}, "activation.*Expected: 'tanh'. Received: 'relu'"),
        ({"encoder": layers.GRU(8)}, "units.*Expected: 32"),
        ({"alignment": keras.Sequential([layers.Dense(16), layers.Dense(10)])}, "`alignment` differs.*activation"),
    ],
)
def test_load_model_rejects_different_layer(mixed_directory, arguments, message):
    with pytest.raises(ig.InputError, match=message):
        ig.load_model(mixed_directory, **arguments)


def test_load_model_rejects_layer_for_built_in_encoder(trained_directory):
    with pytest.raises(ig.InputError, match="cannot replace"):
        ig.load_model(trained_directory, encoder=layers.GRU(8))


def test_recorded_lambda_layer_is_not_run(mixed_directory, tmp_path):
    ig.load(mixed_directory).save_pretrained(tmp_path)
    manifest = json.loads((tmp_path / "config.json").read_bytes())
    manifest["config"]["encoder_layers"]["de"] = keras.saving.serialize_keras_object(layers.Lambda(keras.ops.tanh))
    (tmp_path / "config.json").write_text(json.dumps(manifest))
    with pytest.raises(ig.InputError, match="needs the Keras layer"):
        ig.load(tmp_path).encode("Hund", "de")


@pytest.mark.slow
def test_unregistered_class_must_be_passed_again(train_model, tmp_path):
    def create_encoder():
        inputs = keras.Input((None, 12))
        return keras.Model(inputs, UnregisteredPooling()(layers.Dense(8)(inputs)))

    trained, loaded = train_model(encoder=create_encoder(), concepts=0, epochs=1), ig.load(tmp_path / "run")
    np.testing.assert_array_equal(loaded["en"].vectors, trained["en"].vectors)
    for use_encoder in (lambda: loaded.encode("dog", "en"), lambda: ig.load_model(tmp_path / "run")):
        with pytest.raises(ig.InputError, match="encoder="):
            use_encoder()
    actual = ig.load_model(tmp_path / "run", encoder=create_encoder()).to_vectors().encode(CAPTIONS["en"], "en")
    np.testing.assert_allclose(actual, trained.encode(CAPTIONS["en"], "en"), atol=1e-6)


def test_saved_sample_with_custom_layers_gives_saved_outputs():
    directory = PROJECT_DIRECTORY / "tests" / "saved" / "version-3"
    model, expected = ig.load(directory), json.loads((directory / "expected.json").read_bytes())
    for language, captions in CAPTIONS.items():
        np.testing.assert_allclose(model[language].vectors[:3], expected[language]["words"], atol=2e-5)
        np.testing.assert_allclose(model.encode(captions[1], language), expected[language]["sentence"], atol=2e-5)


def test_built_layers_keep_their_weights(train_model):
    encoder, alignment = layers.GRU(4), layers.Dense(6)
    encoder.build((None, None, 6))
    alignment.build((None, 12))
    arrays = train_model(encoder=encoder, alignment=alignment, optimizer=keras.optimizers.SGD(0.0), concepts=0).encoders
    np.testing.assert_array_equal(arrays["en.0"], encoder.get_weights()[0])
    np.testing.assert_array_equal(arrays["alignment.0"], alignment.get_weights()[0])


@pytest.mark.slow
def test_dropout_is_active_in_training(train_model):
    first, second = (
        train_model(f"{rate}", encoder=layers.GRU(16, dropout=rate, seed=1), concepts=0, epochs=1).info["history"][0]
        for rate in (0.0, 0.9)
    )
    assert first["loss"] != second["loss"]


def test_batch_normalization_updates_statistics(train_model):
    encoder = keras.Sequential([layers.GlobalAveragePooling1D(), layers.BatchNormalization()])
    moving_mean = train_model(encoder=encoder, concepts=0, epochs=1).encoders["en.2"]
    assert moving_mean.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"encoder": {"de": "mean"}}, "It lacks 'en'"),
        ({"encoder": {"en": "mean", "fr": "mean"}}, "entry for 'fr'"),
        ({"encoder": {"en": "gru"}}, "Received: 'gru'"),
        ({"alignment": layers.GRU(3)}, "`alignment` must map"),
        ({"loss": "nearness"}, "`loss` must be"),
        ({"optimizer": "fastest"}, "`optimizer` must be"),
    ],
)
def test_train_rejects_invalid_component(train_model, arguments, message):
    with pytest.raises(ig.InputError, match=message):
        train_model(**arguments)


def build_for_other_input():
    layer = layers.GRU(3)
    layer.build((None, None, 5))
    return layer


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (layers.GRU, "must be a Keras layer"),
        (layers.Dense(3), "a `mask`"),
        (layers.GRU(3, return_sequences=True), "one vector per caption"),
        (build_for_other_input(), "built for another input"),
    ],
)
def test_model_rejects_invalid_encoder(layer, message):
    with pytest.raises(ig.InputError, match=message):
        GroundingModel({"en": (3, 2)}, 2, 2, layer)


@pytest.mark.parametrize("options", [{"encoder": layers.GRU}, {"loss": keras.losses.Huber}, {"encoder": "gru"}])
def test_train_rejects_class_or_unknown_name(train_model, options):
    with pytest.raises(ig.InputError, match=f"`{next(iter(options))}` must be"):
        train_model(**options)
