"""Caption encoders: the gated mean, the LSTM, and the wrapper of a user's layer."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from ..errors import InputError
from ..immutable import Array
from .packed_lstm import run_packed_lstm
from .packing import FIXED_SHAPES
from .serialization import clone_layer, copy_weights, deserialize_layer

_MIN_GATE_SUM = 1e-6  # the smallest divisor of the gated mean, reached for an empty caption
_PROBE_LENGTH = 8  # words per caption in the padding check
_PADDING_TOLERANCE = 0.01  # relative; above the rounding error of bfloat16


def _multiply(left: Any, right: Any) -> Any:
    """Return `left @ right`, where None stands for the identity matrix."""
    return right if left is None else left if right is None else ops.matmul(left, right)


class CaptionEncoder(keras.layers.Layer):
    """The base class of caption encoders: `(batch, time, input_dim)` and a mask -> `(batch, units)`.

    Call arguments:
        inputs: Grounded vectors or, with `alignment`, text vectors.
        alignment: An `(input_dim, grounded_dim)` matrix. The result is that for `inputs @ alignment`, at less cost.
        token_ids: `(batch, time)` integers that are equal only where `inputs` are, so that work can be shared.
        mask: `(batch, time)`, false at padding.
        training: As for any `keras.layers.Layer`.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.supports_masking = True

    def build(self, inputs_shape: Any, alignment_shape: Any = None) -> None:
        self.create_weights((alignment_shape or inputs_shape)[-1])

    def call(
        self, inputs: Any, alignment: Any = None, token_ids: Any = None, mask: Any = None, training: bool | None = None
    ) -> Any:
        mask = ops.ones_like(inputs[:, :, 0], dtype="bool") if mask is None else ops.cast(mask, "bool")
        alignment = None if alignment is None else ops.cast(alignment, self.compute_dtype)
        return self.encode_batch(ops.cast(inputs, self.compute_dtype), mask, token_ids, alignment, training)

    def create_weights(self, grounded_dim: int) -> None:
        raise NotImplementedError

    def encode_batch(self, inputs: Any, mask: Any, token_ids: Any, alignment: Any, training: bool | None) -> Any:
        raise NotImplementedError

    def get_named_weights(self) -> dict[str, Any]:
        """Return the weights by their names in the saved format."""
        return {weight.name: weight for weight in self.weights}

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        return None

    def compute_output_shape(self, inputs_shape: Any) -> Any:
        return (inputs_shape[0], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}


@keras.saving.register_keras_serializable("interlingual_grounding")
class MeanCaptionEncoder(CaptionEncoder):
    """A mean in which a learned gate weights every word, followed by a linear map. See `CaptionEncoder`.

    >>> MeanCaptionEncoder(16)(ops.ones((2, 5, 8))).shape == (2, 16)
    True
    """

    def create_weights(self, grounded_dim: int) -> None:
        self.gate = self.add_weight((grounded_dim, 1), "zeros", name="gate")
        initializer = keras.initializers.VarianceScaling(0.01)
        self.kernel = self.add_weight((grounded_dim, self.units), initializer, name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def encode_batch(self, inputs: Any, mask: Any, token_ids: Any, alignment: Any, training: bool | None) -> Any:
        word_weights = ops.cast(mask[..., None], inputs.dtype)
        return self.encode_words(inputs, alignment, lambda values: ops.sum(values * word_weights, axis=1))

    def encode_words(self, words: Any, alignment: Any, sum_by_caption: Callable[[Any], Any]) -> Any:
        """Encode word vectors in any layout, padded or packed. `sum_by_caption` reduces that layout to captions."""
        gate, kernel, bias, words, alignment = (
            None if tensor is None else ops.cast(tensor, self.compute_dtype)
            for tensor in (self.gate, self.kernel, self.bias, words, alignment)
        )
        gates = ops.sigmoid(ops.matmul(words, _multiply(alignment, gate)))
        means = sum_by_caption(words * gates) / ops.maximum(sum_by_caption(gates), _MIN_GATE_SUM)
        return ops.matmul(_multiply(means, alignment), kernel) + bias


@keras.saving.register_keras_serializable("interlingual_grounding")
class LSTMCaptionEncoder(CaptionEncoder):
    """The paper's encoder: `keras.layers.LSTM(units)`, with the same weights, but no computation on padding.

    An empty caption gives zeros. See `CaptionEncoder` for the call arguments.

    >>> LSTMCaptionEncoder(16)(ops.ones((2, 5, 8))).shape == (2, 16)
    True
    """

    def __init__(self, units: int, recurrent_initializer: str = "orthogonal", **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.recurrent_initializer = recurrent_initializer
        self.supports_jit = FIXED_SHAPES  # TensorFlow's XLA would recompile for every row count

    def create_weights(self, grounded_dim: int) -> None:
        def create_unit_forget_bias(shape: Any, dtype: Any = None) -> Any:
            return ops.cast(ops.equal(ops.arange(shape[0]) // self.units, 1), dtype)

        gate_dim = 4 * self.units
        self.kernel = self.add_weight((grounded_dim, gate_dim), "glorot_uniform", name="kernel")
        self.recurrent_kernel = self.add_weight(
            (self.units, gate_dim), self.recurrent_initializer, name="recurrent_kernel"
        )
        self.bias = self.add_weight((gate_dim,), create_unit_forget_bias, name="bias")

    def encode_batch(self, inputs: Any, mask: Any, token_ids: Any, alignment: Any, training: bool | None) -> Any:
        kernel = _multiply(alignment, self.kernel)
        return run_packed_lstm(inputs, mask, token_ids, kernel, self.recurrent_kernel, self.bias)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "recurrent_initializer": self.recurrent_initializer}


def _call_time_distributed(layer: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    """Replace `TimeDistributed.call`, which takes the batch size for the length when the time axis is dynamic."""
    outputs = layer.layer(ops.reshape(inputs, (-1, *inputs.shape[2:])), training=training)
    return ops.reshape(outputs, (*ops.shape(inputs)[:2], *outputs.shape[1:]))


def _restore_masking(encoder: Any) -> None:
    """Make the recurrent layers inside `encoder` pass their mask on. Keras 3.16 clears their `supports_masking`."""
    encoder.supports_masking = True  # otherwise Keras warns that the pooled output has no mask
    encoder.compute_mask = lambda *_, **__: None  # otherwise that output would inherit the mask over time
    for layer in encoder._flatten_layers():
        if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional | keras.layers.TimeDistributed):
            layer.supports_masking = True
        if type(layer) is keras.layers.TimeDistributed:
            layer.call = partial(_call_time_distributed, layer)


@keras.saving.register_keras_serializable("interlingual_grounding")
class OwnCaptionEncoder(CaptionEncoder):
    """A copy of a user's layer, and a linear map from its output to the image features. See `CaptionEncoder`.

    Args:
        units: The dimension of the image features.
        layer: It is called on `(batch, time, dim)` grounded vectors with a `mask`, and returns `(batch, any)`. If it is
            built, the copy starts with its weights.
        kwargs: As for any `keras.layers.Layer`.

    >>> OwnCaptionEncoder(16, keras.layers.GRU(4))(ops.ones((2, 5, 8))).shape == (2, 16)
    True
    """

    def __init__(self, units: int, layer: Any, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.layer = clone_layer(layer, "encoder")
        _restore_masking(self.layer)
        self.projection = keras.layers.Dense(units, dtype=self.dtype_policy, name="projection")
        self._copy_weights = partial(copy_weights, layer)  # inside a function, the source is not tracked as a sublayer

    def create_weights(self, grounded_dim: int) -> None:
        try:
            output = self.layer(keras.Input((None, grounded_dim)), mask=keras.Input((None,), dtype="bool"))
        except (TypeError, ValueError) as error:
            raise InputError(f"`encoder` must take (batch, time, {grounded_dim}) and a `mask`: {error}") from None
        if len(getattr(output, "shape", ())) != 2:
            raise InputError(f"`encoder` must return one vector per caption, as (batch, any). Received: {output}.")
        self._copy_weights(self.layer, "encoder")
        self.projection.build(output.shape)

    def get_named_weights(self) -> dict[str, Any]:
        return {str(index): weight for index, weight in enumerate([*self.layer.weights, *self.projection.weights])}

    def encode_batch(self, inputs: Any, mask: Any, token_ids: Any, alignment: Any, training: bool | None) -> Any:
        # An empty caption has a sample weight of 0, but a mean over no words would still make the loss NaN.
        mask = ops.logical_or(mask, ops.equal(ops.arange(ops.shape(mask)[1]), 0))
        return self.projection(self.layer(_multiply(inputs, alignment), mask=mask, training=training))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layer": keras.saving.serialize_keras_object(self.layer)}


BUILTIN_ENCODERS = {"lstm": LSTMCaptionEncoder, "mean": MeanCaptionEncoder}


def build_encoder(encoder: Any, grounded_dim: int, units: int, **kwargs: Any) -> CaptionEncoder:
    """Build the caption encoder for `encoder`, which is the name of a built-in one or a user's layer."""
    if isinstance(encoder, str) and encoder not in BUILTIN_ENCODERS:
        raise InputError(f'`encoder` must be "mean", "lstm" or a Keras layer. Received: {encoder!r}.')
    create = BUILTIN_ENCODERS[encoder] if isinstance(encoder, str) else partial(OwnCaptionEncoder, layer=encoder)
    layer: CaptionEncoder = create(units, **kwargs)
    layer.build((None, None, grounded_dim))
    return layer


def assign_weights(weights: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Assign `arrays` to the `weights` of the same names. The part of a name before its dot selects a whole layer."""
    prefixes = {name.partition(".")[0] for name in arrays}
    expected = {name: tuple(array.shape) for name, array in sorted(arrays.items())}
    received = {name: tuple(weights[name].shape) for name in sorted(weights) if name.partition(".")[0] in prefixes}
    if expected != received:
        raise InputError(f"The layers must have the saved weights' shapes. Expected: {expected}. Received: {received}.")
    for name, array in arrays.items():
        weights[name].assign(np.asarray(array, weights[name].dtype))


def load_encoder(encoder: Any, language: str, arrays: Mapping[str, Array], grounded_dim: int) -> CaptionEncoder:
    """Restore one language's encoder from a saved model's `arrays`, and from its name, its layer or its config."""
    if encoder is None or isinstance(encoder, dict):
        encoder = deserialize_layer(encoder, "encoder")
    layer = build_encoder(encoder, grounded_dim, len(arrays["image_mean"]), dtype="float32")
    weights = {f"{language}.{name}": weight for name, weight in layer.get_named_weights().items()}
    assign_weights(weights, {name: array for name, array in arrays.items() if name.startswith(f"{language}.")})
    return layer


def check_padding_invariance(layer: Any, embedding_dim: int) -> None:
    """Raise an `InputError` if padding changes the output of a copy of `layer` with perturbed weights."""
    encoder, rng = build_encoder(layer, embedding_dim, 1, dtype="float32"), np.random.default_rng(0)
    for weight in encoder.layer.trainable_weights:  # zero biases would hide the effect of the zero padding vectors
        weight.assign(weight + ops.cast(rng.normal(0, 0.1, weight.shape), weight.dtype))
    embeddings = rng.normal(0, embedding_dim**-0.5, (8, _PROBE_LENGTH, embedding_dim)).astype(np.float32)
    padded = np.pad(embeddings, [(0, 0), (0, _PROBE_LENGTH // 2), (0, 0)])
    expected, actual = (
        ops.convert_to_numpy(encoder(inputs, mask=ops.any(inputs != 0, axis=-1))) for inputs in (embeddings, padded)
    )
    if np.abs(actual - expected).max() > _PADDING_TOLERANCE * np.abs(expected).max():
        raise InputError(
            "`encoder` must ignore padding, but its output changes when a caption is padded. Apply `mask` when "
            "pooling over time. Layers such as Conv1D and GlobalMaxPooling1D drop or ignore the mask."
        )
