"""The layers that produce grounded word vectors: the alignment of text vectors, and the visual embedding table."""

from typing import Any

import keras
import numpy as np
from keras import ops

from ..errors import InputError
from ..immutable import Array
from .serialization import clone_layer, copy_weights


def create_text_embedding(word_count: int, embedding_dim: int, name: str | None = None) -> Any:
    """Create a frozen `Embedding` with a padding row. It is float32, or every step would cast the whole table."""
    layer = keras.layers.Embedding(word_count + 1, embedding_dim, "zeros", mask_zero=True, name=name, dtype="float32")
    layer.build()
    layer.trainable = False
    return layer


@keras.saving.register_keras_serializable("interlingual_grounding")
class Alignment(keras.layers.Layer):
    """The linear map from text vectors to grounded vectors that all languages share. It has no bias.

    `(..., input_dim)` -> `(..., units)`. Once built, it also takes fewer dimensions, as if they were zero-padded.

    >>> Alignment(1024)(ops.ones((2, 5, 300))).shape == (2, 5, 1024)
    True
    """

    def __init__(self, units: int, kernel_initializer: Any = "glorot_uniform", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        self.kernel = self.add_weight((input_shape[-1], self.units), self.kernel_initializer, name="kernel")

    def get_matrix(self, input_dim: int) -> Any:
        """Return the rows of the kernel that apply to text vectors with `input_dim` dimensions."""
        return ops.convert_to_tensor(self.kernel)[:input_dim]

    def call(self, inputs: Any) -> Any:
        return ops.matmul(inputs, self.get_matrix(inputs.shape[-1]))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        initializer = keras.initializers.serialize(self.kernel_initializer)
        return {**super().get_config(), "units": self.units, "kernel_initializer": initializer}


def build_custom_alignment(layer: Any, input_dim: int) -> tuple[Any, int]:
    """Return a built copy of a user's alignment layer, with any weights that it has, and its output dimension."""
    clone, expected = clone_layer(layer, "alignment"), f"`alignment` must map (words, {input_dim}) to (words, any)"
    try:
        output = clone(keras.Input((input_dim,)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}: {error}") from None
    if len(getattr(output, "shape", ())) != 2:
        raise InputError(f"{expected}. Received: {output}.")
    copy_weights(layer, clone, "alignment")
    return clone, output.shape[1]


@keras.saving.register_keras_serializable("interlingual_grounding")
class LookTable(keras.layers.Layer):
    """The visual embeddings of one language's words: token ids `(...)` -> `(..., width)`. Id 0 is padding.

    An output is the word's fixed initial embedding plus a trainable delta, clipped to norm 1, times `weight`. Words can
    share a delta, as a lemma's inflections do, and most have none, so a step costs no more for a large vocabulary.

    Args:
        words: The vocabulary size.
        width: The embedding dimension.
        learned: The number of deltas.
        weight: The norm of the output for a word with a visualness of 1.
        kwargs: As for any `keras.layers.Layer`.

    >>> table = LookTable(words=2, width=2, learned=1, weight=3.0)
    >>> table.set_initial_embeddings(np.eye(2), delta_indices=np.array([0, -1]), confidences=np.ones(1))
    >>> ops.convert_to_numpy(table(np.array([2, 0]))).tolist()
    [[0.0, 3.0], [0.0, 0.0]]
    """

    def __init__(self, words: int, width: int, learned: int, weight: float, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # otherwise every step would cast the whole table
        self.words, self.width, self.learned, self.weight = words, width, learned, weight
        self.initial_embeddings = self.add_weight((words + 1, width), "zeros", trainable=False, name="start")
        # Floats, because TensorFlow keeps int32 variables off the GPU. Index 0 has a scale of 0, and means no delta.
        self.delta_indices = self.add_weight((words + 1,), "zeros", trainable=False, name="slots")
        self.delta_scales = self.add_weight((learned + 1,), "zeros", trainable=False, name="reach")
        self.speed = self.add_weight((), "zeros", trainable=False, name="speed")
        self.unscaled_deltas = self.add_weight((learned + 1, width), "zeros", name="changes")
        self.built = True

    def set_initial_embeddings(
        self, embeddings: Array, delta_indices: Array, confidences: Array, speed: float = 1.0
    ) -> None:
        """Assign an initial embedding and a delta to every word. Row `i` belongs to id `i + 1`.

        Args:
            embeddings: Every word's visual vector times its visualness.
            delta_indices: The index of every word's delta, or -1 for none.
            confidences: One per delta, from 0 to 1. With a lower one, the delta moves slower and is penalized more.
            speed: With Adam-like optimizers, the learning-rate multiplier of a delta whose confidence is 1.
        """
        self.initial_embeddings.assign(np.pad(embeddings.astype(np.float32, copy=False), [(1, 0), (0, 0)]))
        self.delta_indices.assign(np.append(0, delta_indices + 1).astype(np.float32))
        self.delta_scales.assign(np.append(0, speed * confidences).astype(np.float32))
        self.speed.assign(np.float32(speed))

    def compute_deltas(self) -> Array:
        """Return the `(learned, width)` deltas that training has added to the initial embeddings."""
        return np.asarray(self.unscaled_deltas.numpy() * self.delta_scales.numpy()[:, None])[1:]

    def call(self, ids: Any) -> Any:
        indices = ops.cast(ops.take(self.delta_indices, ids, axis=0), "int32")
        scales = ops.take(self.delta_scales, indices, axis=0)
        deltas = ops.take(self.unscaled_deltas, indices, axis=0) * scales[..., None]
        embeddings = ops.take(self.initial_embeddings, ids, axis=0) + deltas
        clip_factors = ops.rsqrt(ops.maximum(ops.sum(embeddings * embeddings, axis=-1, keepdims=True), 1.0))
        # Rounding leaves some stored norms slightly above 1, and an embedding without a delta must stay as stored.
        has_delta = ops.any(ops.not_equal(deltas, 0), axis=-1, keepdims=True)
        return embeddings * (self.weight * ops.where(has_delta, clip_factors, 1.0))

    def compute_output_shape(self, ids_shape: Any) -> Any:
        return (*ids_shape, self.width)

    def get_config(self) -> dict[str, Any]:
        sizes = {"words": self.words, "width": self.width, "learned": self.learned}
        return {**super().get_config(), **sizes, "weight": self.weight}
