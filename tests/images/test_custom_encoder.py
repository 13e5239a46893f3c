"""A user's Keras model as the image encoder."""

from dataclasses import replace

import msgspec
import pytest
from support.generators import write_image_directory

import interlingual_grounding as ig
import interlingual_grounding.modeling

import keras  # isort: skip

COLOURS = ["rot", "grün", "blau", "gelb"]


def build_image_model(seed=0):
    initializer = keras.initializers.GlorotUniform(seed)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(8, 1, kernel_initializer=initializer)]
    return keras.Sequential([keras.Input((16, 16, 3)), *layers])


@pytest.fixture(scope="module")
def directory(tables, tmp_path_factory):
    """Contains `images`, `encoder.keras`, the `model` trained on both, and a copy that records a Hub address."""
    directory = tmp_path_factory.mktemp("custom_encoder")
    build_image_model().save(directory / "encoder.keras")
    options = {"vectors": tables, "epochs": 15, "learning_rate": 0.01, "image_encoder": build_image_model()}
    model = ig.train(write_image_directory(directory / "images"), output=directory / "model", **options)
    assert model.label(directory / "images" / "2.jpg", COLOURS, "de")[0][0] == "blau"
    config = msgspec.structs.replace(model.config, image_encoder="hf://owner/backbone")
    replace(model, config=config).save_pretrained(directory / "hub-model")
    return directory


@pytest.mark.parametrize("name", ["model", "hub-model"])
def test_label_command_uses_custom_encoder(directory, run_cli, name):
    options = ["--model", directory / name, "--language", "de", "--image-encoder", directory / "encoder.keras"]
    assert run_cli("label", directory / "images" / "3.jpg", "--labels", *COLOURS, *options).split("\t")[1] == "gelb"


@pytest.mark.parametrize("name", ["model", "hub-model"])
def test_search_uses_custom_encoder(directory, name):
    model = ig.load(directory / name, image_encoder=build_image_model())
    assert {int(path.stem) % 4 for path, _ in model.search("blau", directory / "images", "de")} == {2}


def test_search_without_encoder_names_the_parameter(directory):
    with pytest.raises(ig.InputError, match=r"hf://owner/backbone.*`image_encoder`"):
        ig.load(directory / "hub-model").search("blau", directory / "images", "de")


@pytest.mark.parametrize("name", ["model", "hub-model"])
@pytest.mark.slow
def test_fine_tuning_keeps_custom_encoder_name(directory, tmp_path, name):
    base, encoder = directory / name, directory / "encoder.keras"
    tuned = ig.train(directory / "images", base=base, image_encoder=encoder, output=tmp_path, epochs=1)
    assert tuned.image_encoder == ig.load(base).image_encoder


@pytest.mark.parametrize("name", ["model", "hub-model"])
def test_evaluate_uses_custom_encoder(directory, name):
    base, encoder = directory / name, directory / "encoder.keras"
    assert ig.evaluate(base, dataset=directory / "images", tasks=["retrieval"], image_encoder=encoder).rows


def test_prepared_features_match_encoder_name(directory, tmp_path):
    features = ig.prepare(directory / "images", tmp_path / "features", image_encoder=build_image_model())
    assert ig.evaluate(directory / "model", dataset=features, tasks=["retrieval"]).rows


def test_load_rejects_encoder_with_other_weights(directory):
    for source in (directory / "model", "en"):
        with pytest.raises(ig.InputError, match="trained with"):
            ig.load(source, image_encoder=build_image_model(seed=1))


def test_load_rejects_model_that_takes_no_images(directory):
    with pytest.raises(ig.InputError, match="must take pixels"):
        ig.load(directory / "model", image_encoder=keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]))
