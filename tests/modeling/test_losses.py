"""The contrastive loss, and the masks and penalties under built-in and compiled losses."""

import numpy as np
import pytest
from support.training_runs import to_numpy

from interlingual_grounding.modeling import ContrastiveLoss, GroundingModel

import keras  # isort: skip

IDS = np.array([[1, 2, 3, 0], [4, 0, 0, 0], [5, 6, 7, 8]], "int32")
INPUTS = {"en": IDS, "ar": IDS * np.array([[1], [0], [1]], "int32")}  # the second Arabic caption is empty
TARGETS = np.random.default_rng(0).random((3, 5), "float32")


def create_model(**options):
    model = GroundingModel({"en": (8, 4), "ar": (8, 3)}, 6, 5, "mean", **options)
    for language, embedding_dim in (("en", 4), ("ar", 3)):
        model.set_text_vectors(language, np.random.default_rng(0).normal(size=(8, embedding_dim)))
    return model


def compute_errors(model):
    return {language: np.square(to_numpy(outputs) - TARGETS).mean(1) for language, outputs in model(INPUTS).items()}


def test_contrastive_loss_matches_worked_example():
    vectors = np.array([[1, 0], [0, 1], [1, 0], [0, 1]], "float32")
    loss = ContrastiveLoss(temperature=1)(vectors, vectors, np.array([1, 1, 1, 0], "float32"))
    # Rows 0 and 2 show one image and have one negative; row 1 has two; row 3 is padding.
    assert float(loss) == pytest.approx((2 * np.log(1 + 1 / np.e) + np.log(1 + 2 / np.e)) / 3)


@pytest.mark.parametrize("image_indices", [None, np.array([7, 7], "int32")])
def test_captions_of_one_image_are_not_negatives_in_reduced_precision(monkeypatch, image_indices):
    matmul = keras.ops.matmul
    monkeypatch.setattr(keras.ops, "matmul", lambda *operands: matmul(*operands) * 0.998)  # as bfloat16 can round
    images = np.ones((2, 4), "float32")
    assert float(ContrastiveLoss(temperature=1)(images, images, image_indices=image_indices)) < 0.01


def test_image_indices_override_equal_targets():
    images = np.ones((2, 4), "float32")
    assert float(ContrastiveLoss()(images, images, image_indices=np.arange(2))) == pytest.approx(np.log(2), abs=1e-4)


def test_cross_lingual_loss_compares_languages():
    images, ids = np.eye(2, 4, dtype="float32"), np.ones((2, 1), "int32")
    english = np.float32([[0, 0, 1, 0], [0, 0, 0, 1]])  # equally far from both images

    def compute_loss(weight, german):
        model = GroundingModel({"en": (1, 2), "de": (1, 2)}, 2, 4, "mean", "contrastive", 1.0, cross_lingual=weight)
        model.compile()
        return float(model.compute_loss({"en": ids, "de": ids}, images, {"en": english, "de": german}))

    assert compute_loss(0, english) == pytest.approx(compute_loss(0, english[::-1].copy()))
    assert compute_loss(0.5, english[::-1].copy()) - compute_loss(0.5, english) == pytest.approx(0.5)


@pytest.mark.parametrize("loss", [None, "mse", keras.losses.MeanSquaredError(), {"en": "mse", "ar": "mse"}])
def test_loss_sums_languages_and_ignores_empty_captions(loss):
    model = create_model()
    model.compile("sgd", loss)
    errors, logs = compute_errors(model), model.evaluate(INPUTS, TARGETS, verbose=0, return_dict=True)
    assert logs["loss_ar"] == pytest.approx(errors["ar"][[0, 2]].mean(), rel=1e-5)
    assert logs["loss"] == pytest.approx(errors["en"].mean() + logs["loss_ar"], rel=1e-5)


def test_sample_weights_and_loss_weights_multiply_mask():
    model, weights = create_model(), np.float32([2, 5, 0])
    model.compile("sgd", {"ar": "mse"}, loss_weights={"ar": 3.0})
    logs = model.evaluate(INPUTS, {"ar": TARGETS}, sample_weight=weights, verbose=0, return_dict=True)
    assert logs.keys() == {"loss", "loss_ar"}
    assert logs["loss"] == pytest.approx(3 * 2 * compute_errors(model)["ar"][0] / 2, rel=1e-5)


@pytest.mark.parametrize("loss", [None, "mse"])
def test_penalties_apply_under_any_loss(loss):
    options = {"visual_width": 2, "learned_looks": {"en": 1}, "look_pull": 0.25}
    model = create_model(pull=3.0, encoder_pulls={"en": 0.5}, **options)
    model.looks["en"].set_initial_embeddings(np.zeros((8, 2)), np.full(8, -1), np.ones(1), speed=2.0)
    model.alignment.kernel.assign(2 * model.alignment.kernel.numpy())
    model.encoders["en"].bias.assign(np.ones(5, "float32"))
    model.looks["en"].unscaled_deltas.assign(np.float32([[0, 0], [1, 2]]))
    model.compile(keras.optimizers.SGD(0.0), loss)
    logs = model.train_on_batch(INPUTS, TARGETS, return_dict=True)
    expected = 3.0 * 2 + 0.5 * 5 + 0.25 * 4 * 5  # the alignment's for two languages, the encoder's, the deltas'
    assert logs["loss"] - logs["loss_en"] - logs["loss_ar"] == pytest.approx(expected, rel=1e-5)
