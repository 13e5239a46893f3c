"""The packed LSTM against `keras.layers.LSTM`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlingual_grounding.modeling import GroundingModel, LSTMCaptionEncoder
from interlingual_grounding.modeling.packing import pack_batch

import keras  # isort: skip
from keras import ops  # isort: skip

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")


def compute_output_and_gradients(layer, function, arrays):
    """Return `function(call, *arrays)`, and the gradients of a weighted sum of it for the arrays and the weights."""

    def sum_weighted(output):
        return ops.sum(output * np.cos(np.arange(np.prod(output.shape), dtype="float32")).reshape(output.shape))

    if keras.backend.backend() == "jax":
        import jax

        def run_layer(arrays, weights):
            output = function(
                lambda *a, **k: layer.stateless_call(weights, layer.non_trainable_variables, *a, **k)[0], *arrays
            )
            return sum_weighted(output), output

        weights = [weight.value for weight in layer.trainable_weights]
        gradients, output = jax.jit(jax.grad(run_layer, (0, 1), has_aux=True))(list(arrays), weights)
        return [output, *gradients[0], *gradients[1]]
    import tensorflow as tf

    tensors = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        output = function(layer, *tensors)
        total = sum_weighted(output)
    gradients = tape.gradient(total, tensors + layer.trainable_weights, unconnected_gradients="zero")
    return [output, *map(tf.convert_to_tensor, gradients)]


def assert_matches_keras_lstm(ids, share_prefixes):
    ids = np.asarray(ids, "int32")
    rng = np.random.default_rng(0)
    table, alignment = rng.normal(size=(10, 5)).astype("float32"), rng.normal(size=(5, 7)).astype("float32")
    keras_lstm, packed_lstm = keras.layers.LSTM(6), LSTMCaptionEncoder(6)
    keras_lstm.build((None, None, 7))
    packed_lstm.build((None, None, 7))
    packed_lstm.set_weights(keras_lstm.get_weights())

    def call_padded(call, table, alignment):
        return call(ops.take(table, ids, axis=0) @ alignment, mask=ops.convert_to_tensor(ids > 0))

    def call_packed(call, table, alignment):
        return call(
            ops.take(table, ids, axis=0), alignment=alignment, token_ids=ids if share_prefixes else None, mask=ids > 0
        )

    expected = compute_output_and_gradients(keras_lstm, call_padded, (table, alignment))
    actual = compute_output_and_gradients(packed_lstm, call_packed, (table, alignment))
    assert len(actual) == 6
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert np.abs(np.asarray(actual_array) - expected_array).max() <= 1e-4 * np.abs(expected_array).max() + 1e-9


BATCHES = {
    "ragged, with one word and none": [[1, 2, 3, 4, 5], [7, 0, 0, 0, 0], [0] * 5, [1, 2, 9, 0, 0], [1, 2, 0, 0, 0]],
    "short last batch": [[3, 1, 4]],
    "gaps and left padding": [[0, 0, 2, 3], [2, 0, 3, 0], [2, 3, 4, 5]],
    "more rows than a tile": np.random.default_rng(0).integers(0, 10, (700, 4)),
}


@pytest.mark.parametrize("share_prefixes", [False, True])
@pytest.mark.parametrize("name", BATCHES)
def test_outputs_and_all_gradients_match(name, share_prefixes):
    assert_matches_keras_lstm(BATCHES[name], share_prefixes)


@settings(max_examples=6 if keras.backend.backend() == "jax" else 25)
@given(st.lists(st.lists(st.integers(0, 3), min_size=5, max_size=5), min_size=1, max_size=9))
def test_random_batches_match(ids):
    assert_matches_keras_lstm(ids, share_prefixes=True)


def test_bfloat16_stays_close_to_float32():
    ids, results = np.asarray(BATCHES["more rows than a tile"][:40], "int32"), []
    table = np.random.default_rng(0).normal(size=(10, 5)).astype("float32")
    for policy in ("float32", "mixed_bfloat16"):
        keras.utils.set_random_seed(0)
        layer = LSTMCaptionEncoder(6, dtype=policy)
        layer.build((None, None, 5))

        def run_layer(call, table):
            return ops.cast(call(ops.take(table, ids, axis=0), token_ids=ids, mask=ids > 0), "float32")

        results.append(compute_output_and_gradients(layer, run_layer, (table,)))
    for exact, rounded in zip(*results, strict=True):
        assert np.abs(np.asarray(rounded) - exact).max() < 0.03 * np.abs(exact).max()


def test_shared_prefix_is_computed_once():
    ids = ops.convert_to_tensor([[1, 2, 3], [1, 2, 4], [1, 0, 0], [5, 2, 0]])
    assert int(pack_batch(ids > 0).node_count) == 9
    assert int(pack_batch(ids > 0, ids).node_count) == 6


def test_initial_weights_match_keras_lstm():
    keras_lstm, packed_lstm = keras.layers.LSTM(8), LSTMCaptionEncoder(8)
    for layer in (keras_lstm, packed_lstm):
        layer.build((None, None, 4))
    _, recurrent, bias = packed_lstm.get_weights()
    np.testing.assert_array_equal(bias, keras_lstm.get_weights()[2])
    np.testing.assert_allclose(recurrent @ recurrent.T, np.eye(8), atol=1e-5)


def test_batches_of_other_lengths_do_not_recompile():
    traces, counts = [], []

    class TraceCountingModel(GroundingModel):
        def call(self, inputs):
            traces.append(1)
            return super().call(inputs)

    model = TraceCountingModel({"en": (9, 4)}, 6, 8)
    model.compile("sgd")
    rng = np.random.default_rng(0)
    for step in range(6):
        ids = rng.integers(1, 10, (8, 7)) * (np.arange(7) < rng.integers(0, step + 2, (8, 1)))
        model.train_on_batch({"en": ids.astype("int32")}, np.ones((8, 8), "float32"))
        counts.append(len(traces))
    assert counts == counts[:1] * 6
