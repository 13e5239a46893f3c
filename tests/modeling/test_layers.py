"""The layers in a user's model, the joint model, and the result of `load_model`."""

import numpy as np
import pytest
from support.environment import run_python
from support.training_runs import to_numpy

import interlingual_grounding as ig
from interlingual_grounding.modeling import (
    Alignment,
    FusedNadam,
    GroundingModel,
    LSTMCaptionEncoder,
    MeanCaptionEncoder,
)
from interlingual_grounding.vectors.linalg import l2_normalize

import keras  # isort: skip

IDS = np.array([[1, 2, 3, 0], [4, 0, 0, 0], [5, 6, 7, 8]], "int32")
CAPTIONS = ["Ein Hund läuft im Schneegarten.", "der Bär"]


@pytest.fixture(params=["float32", "mixed_bfloat16"])
def policy(request):
    return request.param


@pytest.fixture(params=[LSTMCaptionEncoder, MeanCaptionEncoder])
def sequential_model(request, policy):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Embedding(9, 5, mask_zero=True), Alignment(7, dtype=policy), request.param(6, dtype=policy)]
    return keras.Sequential([keras.Input((None,), dtype="int32"), *layers])


def test_layers_train_in_sequential_model(sequential_model):
    assert sequential_model.output_shape == (None, 6)
    sequential_model.compile(keras.optimizers.Adam(0.01), "mse")
    losses = sequential_model.fit(IDS, np.full((3, 6), 0.5), epochs=5, batch_size=2, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_layers_follow_dtype_policy(sequential_model, policy):
    assert keras.backend.standardize_dtype(sequential_model(IDS).dtype) == policy.removeprefix("mixed_")
    assert {weight.dtype for weight in sequential_model.weights} == {"float32"}


def test_layers_follow_embedding_mask(sequential_model):
    actual = sequential_model(np.pad(IDS, [(0, 0), (0, 3)]))
    np.testing.assert_allclose(to_numpy(actual), to_numpy(sequential_model(IDS)), atol=1e-6)


def test_layers_survive_keras_file(sequential_model, tmp_path):
    sequential_model.save(tmp_path / "model.keras")
    actual = keras.saving.load_model(tmp_path / "model.keras")(IDS)
    np.testing.assert_array_equal(to_numpy(actual), to_numpy(sequential_model(IDS)))


def test_joint_model_survives_keras_file(tmp_path):
    model = GroundingModel({"en": (8, 4), "ar": (8, 3)}, 6, 5, pull=2.0)
    model.set_text_vectors("ar", np.random.default_rng(0).normal(size=(8, 3)))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (len(loaded.trainable_weights), loaded.get_config()) == (7, model.get_config())
    np.testing.assert_array_equal(loaded({"ar": IDS})["ar"], model({"ar": IDS})["ar"])


def test_fused_optimizer_equals_nadam():
    kernels = []
    for optimizer in (keras.optimizers.Nadam(), FusedNadam()):
        model = keras.Sequential([keras.Input((512,)), Alignment(512, "ones")])
        model.compile(optimizer, "mse")
        for seed in range(3):
            model.train_on_batch(np.random.default_rng(seed).random((4, 512)), np.zeros((4, 512)))
        kernels.append(model.get_weights()[0])
    np.testing.assert_allclose(*kernels, atol=1e-6)


def test_loaded_model_predicts_like_encode(trained_directory):
    vectors, model = ig.load(trained_directory), ig.load_model(trained_directory)
    actual = to_numpy(model({"de": model.tokenize(CAPTIONS, "de")})["de"])
    np.testing.assert_allclose(l2_normalize(actual), vectors.encode(CAPTIONS, "de"), atol=1e-5)


def test_unchanged_loaded_model_keeps_scores(trained_directory):
    assert ig.load_model(trained_directory).to_vectors().info["scores"]


def test_loaded_model_can_be_fitted_and_saved(trained_directory, tmp_path):
    base, model = ig.load(trained_directory), ig.load_model(trained_directory)
    model.compile("adam")
    model.fit({"de": model.tokenize(CAPTIONS, "de")}, np.eye(2, 64), verbose=0)
    model.save(tmp_path / "model.keras")
    keras.saving.load_model(tmp_path / "model.keras").save_pretrained(tmp_path / "tuned")
    tuned = ig.load(tmp_path / "tuned")
    assert 0 < np.abs(tuned.alignment - base.alignment).max() < 0.01
    assert tuned["ar"].words == base["ar"].words
    assert (tuned.info["base_model"], tuned.info.get("scores")) == ("a local model", None)
    assert tuned.info["recipe"]["optimizer"] == "Adam(learning_rate=0.001)"


@pytest.mark.parametrize("loss", [None, "mse"])
def test_loaded_model_logs_only_its_input_languages_and_adds_penalties(trained_directory, loss):
    model = ig.load_model(trained_directory)
    model.compile(keras.optimizers.Adam(0.01), loss)
    callback = keras.callbacks.EarlyStopping(monitor="loss_de", patience=5)
    inputs, targets = {"de": model.tokenize(CAPTIONS, "de")}, np.eye(2, 64, dtype="float32")
    history = model.fit(inputs, targets, epochs=2, callbacks=[callback], verbose=0).history
    assert set(history) == {"loss", "loss_de"}
    assert history["loss"][1] > history["loss_de"][1] + 1e-3


@pytest.mark.slow
@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="the export is checked with TensorFlow's graph")
def test_exported_and_saved_model_open_in_new_process(trained_directory, tmp_path):
    model = ig.load_model(trained_directory, languages=["de"])
    model.export(tmp_path / "exported", verbose=False)
    model.save(tmp_path / "model.keras")
    script = f"""if True:
        import interlingual_grounding.modeling, keras, numpy, tensorflow
        model = keras.saving.load_model("model.keras")
        x = {{"de": model.tokenize({CAPTIONS!r}, "de")}}
        exported = tensorflow.saved_model.load("exported")
        numpy.save("outputs", [model(x)["de"], exported.serve(x)["de"]])
    """
    run_python("-c", script, cwd=tmp_path)
    expected = ig.load(trained_directory).encode(CAPTIONS, "de")
    np.testing.assert_allclose(l2_normalize(np.load(tmp_path / "outputs.npy")), [expected] * 2, atol=1e-5)
