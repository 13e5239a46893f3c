"""A pickle of a model contains the saved format, and no internal name or local path."""

import copy
import pickle
import pickletools

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image
from support.pet_model import create_pet_model

import interlingual_grounding as ig
from interlingual_grounding.pretrained.visual_embeddings import apply_deltas

INTERNAL_NAMES = {
    *("Config", "Manifest", "ModelState", "VisualEmbeddings", "DenseRows", "QuantizedRows", "ImageEncoder"),
    *("centres", "visual_axes", "initial_visualness", "visual_row_indices", "custom_image_encoder", "custom_model"),
}


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


def assert_no_internal_names(data):
    strings = {argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)}
    assert not strings & INTERNAL_NAMES
    assert {string for string in strings if "interlingual_grounding" in string} <= {
        "interlingual_grounding:GroundedVectors._from_saved_format",
        "interlingual_grounding:GroundedVectors._get_view",
    }


@pytest.fixture
def model_directory(tmp_path):
    model = create_pet_model()
    model.looks = {**model.looks, "de": apply_deltas(model.looks["de"], np.array([2]), np.ones((1, 4), np.float32))}
    model.config = replace(model.config, image_encoder="features")
    model.save_pretrained(tmp_path / "alice")
    return tmp_path / "alice"


@pytest.mark.parametrize("select", [lambda model: model, lambda model: model["de"], lambda model: model.encode])
def test_pickle_contains_no_internal_name(model_directory, select):
    assert_no_internal_names(pickle.dumps(select(ig.load(model_directory))))


def test_pickle_contains_no_local_path(model_directory):
    assert b"alice" not in pickle.dumps(ig.load(model_directory))


@pytest.mark.parametrize("copy_model", [copy_by_pickle, copy.deepcopy])
@pytest.mark.parametrize("languages", [None, ["de"], ["ar", "de"]])
def test_copy_gives_equal_results(model_directory, copy_model, languages):
    expected = ig.load(model_directory, languages=languages)
    actual = copy_model(copy_model(expected))
    assert (actual.languages, actual.config, actual.info) == (expected.languages, expected.config, expected.info)
    assert actual["de"].origin == expected["de"].origin
    np.testing.assert_array_equal(actual["de"].vectors, expected["de"].vectors)
    np.testing.assert_array_equal(actual.encode("ein Hund", "de"), expected.encode("ein Hund", "de"))


def test_unpickled_model_saves_identical_files(model_directory, tmp_path):
    copy_by_pickle(ig.load(model_directory)).save_pretrained(tmp_path / "copy")
    assert (tmp_path / "copy" / "config.json").read_bytes() == (model_directory / "config.json").read_bytes()


def test_deep_copy_has_independent_info():
    model = create_pet_model()
    copy.deepcopy(model).info["terms"].clear()
    assert model.info["terms"]


def test_pickle_of_preset_omits_search_index():
    model = ig.load("en")
    expected = model["en"].most_similar("dog"), model.encode("a dog", "en").tolist()
    data = pickle.dumps(model)
    assert len(data) < 50e6
    actual = pickle.loads(data)
    assert (actual["en"].most_similar("dog"), actual.encode("a dog", "en").tolist()) == expected
    assert copy_by_pickle(model["en"]).most_similar("dog") == expected[0]


def test_pickle_keeps_name_of_builtin_image_encoder(model_directory):
    model = ig.load(model_directory, image_encoder="dinov2_small")
    assert copy_by_pickle(model).custom_image_encoder == model.custom_image_encoder


@pytest.mark.slow
def test_pickle_keeps_custom_image_encoder(model_directory):
    import interlingual_grounding.modeling  # noqa: F401

    import keras  # isort: skip

    layers = [keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10)]
    keras.Sequential(layers).save(encoder_path := model_directory.parent / "alice.keras")
    model, image = ig.load(model_directory, image_encoder=encoder_path), Image.new("RGB", (8, 8), "red")
    data = pickle.dumps(model)
    assert_no_internal_names(data)
    assert b"alice" not in data
    encoder_path.unlink()
    for actual in (pickle.loads(data), copy.deepcopy(model)):
        assert actual.custom_image_encoder == model.custom_image_encoder
        np.testing.assert_array_equal(actual.encode_images(image), model.encode_images(image))
