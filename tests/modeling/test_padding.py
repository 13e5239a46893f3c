"""Padding does not change any caption encoder's output."""

import numpy as np
import pytest

import interlingual_grounding as ig
from interlingual_grounding.modeling import GroundingModel
from interlingual_grounding.modeling.encoders import check_padding_invariance

import keras  # isort: skip
from keras import layers  # isort: skip


def build_functional_encoder():
    inputs = keras.Input((None, 6))
    return keras.Model(inputs, layers.LSTM(3)(layers.LSTM(4, return_sequences=True)(inputs)))


ENCODERS = {
    "mean": lambda: "mean",
    "lstm": lambda: "lstm",
    "stacked": lambda: keras.Sequential([layers.GRU(4, return_sequences=True), layers.GRU(3)]),
    "functional": build_functional_encoder,
    "bidirectional": lambda: keras.Sequential(
        [
            layers.Bidirectional(layers.GRU(4, return_sequences=True)),
            layers.TimeDistributed(layers.Dense(4)),
            layers.GlobalAveragePooling1D(),
        ]
    ),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_padding_does_not_change_output(name):
    encoder = ENCODERS[name]()
    model = GroundingModel({"en": (5, 6)}, grounded_width=6, image_width=4, encoder=encoder)
    model.set_text_vectors("en", np.random.default_rng(0).normal(size=(5, 6)))
    expected, actual = (model.predict_on_batch({"en": np.int32([ids])})["en"] for ids in ([1, 2], [1, 2, 0, 0, 0]))
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    if not isinstance(encoder, str):
        check_padding_invariance(encoder, 6)


@pytest.mark.parametrize("pooling", [layers.GlobalMaxPooling1D, layers.GlobalAveragePooling1D])
def test_train_rejects_encoder_that_ignores_mask(tables, tmp_path, pooling):
    encoder = keras.Sequential([layers.Conv1D(8, 3, padding="same"), pooling()])
    with pytest.raises(ig.InputError, match="must ignore padding"):
        ig.train("demo", output=tmp_path, vectors=tables, encoder=encoder)
