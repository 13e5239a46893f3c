"""The Keras model that turns strings in any of a model's languages into sentence vectors."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from .. import limits
from ..immutable import Array
from ..tokenization.language_detection import score_ranks
from ..vectors.matrices import QuantizedRows, StoredRows
from .encoders import MeanCaptionEncoder
from .text_vectorizer import StringInputMixin, check_text_shape, iterate_texts

_CODES_BY_BYTE = np.stack([np.arange(256) % 16, np.arange(256) // 16], axis=1)


@keras.saving.register_keras_serializable("interlingual_grounding")
class SharedEmbedding(keras.layers.Layer):
    """Embeds rows `(...)` as `(table[indices[rows]] - center) * scales[rows]`, so that words can share a vector.

    Args:
        word_count: The number of words.
        table_shape: The number of vectors, and their dimension.
        table_dtype: The dtype policy of the table's `Embedding`, or None for the presets' frozen 4-bit codes.
        kwargs: The arguments of any Keras layer.
    """

    def __init__(self, word_count: int, table_shape: Sequence[int], table_dtype: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # or each step would cast the whole table
        self.word_count, self.table_shape, self.has_codes = word_count, tuple(table_shape), table_dtype is None

        def add_constant(name: str, *shape: int, dtype: str = "float32") -> Any:
            return self.add_weight(shape=shape, dtype=dtype, initializer="zeros", trainable=False, name=name)

        # The indices are floats, because TensorFlow keeps int32 variables off the GPU.
        self.indices, self.scales = add_constant("indices", word_count), add_constant("scales", word_count)
        self.center = add_constant("center", table_shape[1])
        if self.has_codes:
            self.codes = add_constant("codes", table_shape[0], table_shape[1] // 2, dtype="uint8")
            self.levels = add_constant("levels", 16)
        else:
            self.embedding = keras.layers.Embedding(*table_shape, "zeros", dtype=table_dtype)
            self.embedding.build()
        self.built = True

    @classmethod
    def from_rows(cls, table: StoredRows, indices: Array, scales: Array, center: Array | float = 0) -> SharedEmbedding:
        layer = cls(len(indices), table.shape, None if isinstance(table, QuantizedRows) else "float32")
        values = [table.codes, table.levels] if isinstance(table, QuantizedRows) else [table.to_array()]
        constants = [np.float32(array) for array in (indices, scales, center + np.zeros(table.shape[1]))]
        layer.set_weights([*constants, *map(np.array, values)])
        return layer

    def call(self, rows: Any) -> Any:
        indices = ops.cast(ops.take(self.indices, rows), "int32")
        if self.has_codes:
            levels_by_byte = ops.take(self.levels, _CODES_BY_BYTE)
            vectors = ops.take(levels_by_byte, ops.cast(ops.take(self.codes, indices, axis=0), "int32"), axis=0)
            vectors = ops.reshape(vectors, (*ops.shape(rows), self.table_shape[1]))
        else:
            vectors = self.embedding(indices)
        return (vectors - self.center) * ops.take(self.scales, rows)[..., None]

    def get_config(self) -> dict[str, Any]:
        table_dtype = None if self.has_codes else self.embedding.dtype_policy.name  # `quantize` changes it
        arguments = {"word_count": self.word_count, "table_shape": self.table_shape, "table_dtype": table_dtype}
        return super().get_config() | arguments


@keras.saving.register_keras_serializable("interlingual_grounding")
class TextEncoder(StringInputMixin, keras.Model):
    """Turns `(batch,)` or `(batch, 1)` strings into `(batch, feature_dim)` unit vectors, on the TensorFlow back end.

    Each text is read in the language in which its words are most frequent. A text without a known word gives zeros.
    `GroundedVectors.to_keras_encoder` creates this model.

    Args:
        vectorizers: Each language's `TextVectorizer`.
        embeddings: `SharedEmbedding` layers. "de_text" gives a German word's text part, and the sum of "de_visual" and
            "de_trained", if they exist, its visual part.
        alignment: The `Dense` layer, shared by all languages, that maps both parts to a grounded vector.
        encoders: Each language's caption encoder.
        offset: What is subtracted from an encoder's output before it is normalized.
        compose: Read an unknown word as the mean of its longest known prefix and suffix.
        foreign_languages: For each language, those in which its unknown words are looked up first.
        kwargs: The arguments of any Keras model.
    """

    def __init__(
        self,
        vectorizers: Mapping[str, Any],
        embeddings: Mapping[str, Any],
        alignment: Any,
        encoders: Mapping[str, Any],
        offset: Sequence[float],
        compose: bool,
        foreign_languages: Mapping[str, Sequence[str]],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vectorizers, self.embeddings = dict(vectorizers), dict(embeddings)
        self.alignment, self.encoders = alignment, dict(encoders)
        self.offset, self.compose, self.foreign_languages = list(offset), compose, dict(foreign_languages)
        self.allow_strings()
        self.built = True

    def __call__(self, texts: Any, **kwargs: Any) -> Any:
        import tensorflow as tf

        if not isinstance(texts, keras.KerasTensor) and not tf.is_tensor(texts):
            texts = tf.constant(list(iterate_texts(texts)), tf.string)
        return super().__call__(texts, **kwargs)

    def _embed_rows(self, language: str, rows: Any) -> Any:
        """Return the alignment's inputs for `(words,)` rows."""
        names = (f"{language}_{part}" for part in ("text", "visual", "trained"))
        text, *visual_parts = (self.embeddings[name](rows) for name in names if name in self.embeddings)
        visual = [sum(visual_parts[1:], visual_parts[0])] if visual_parts else []
        # A table of a lower dimension uses the alignment's first rows.
        padding = self.alignment.kernel.shape[0] - sum(part.shape[1] for part in (text, *visual))
        return ops.concatenate([ops.pad(text, [(0, 0), (0, padding)]) if padding else text, *visual], axis=1)

    def _embed_unknown(self, language: str, tokens: Any) -> tuple[Any, Any]:
        """Return vectors for unknown `tokens`, from another language or from their parts, and which ones have one."""
        import tensorflow as tf

        vectors, has_vector = 0.0, tf.zeros_like(tokens, tf.bool)
        for source in (*self.foreign_languages[language], language):
            tokenizer = self.vectorizers[source].get_graph_tokenizer()
            rows = tokenizer.find_part_rows(tokens) if source == language else tokenizer.find_rows(tokens)[0][None]
            weights = tf.cast((rows >= 0) & ~has_vector, tf.float32)
            parts = self._embed_rows(source, tf.reshape(tf.maximum(rows, 0), [-1]))
            parts = tf.reshape(parts, [tf.shape(rows)[0], tf.size(tokens), parts.shape[1]])
            vectors += tf.reduce_sum(parts * tf.math.divide_no_nan(weights, tf.reduce_sum(weights, 0))[..., None], 0)
            has_vector |= tf.reduce_any(rows >= 0, axis=0)
        return vectors, has_vector

    def _embed_words(self, language: str, words: Any) -> tuple[Any, Any]:
        """Return the vectors of the distinct words, and the words that have one, whose `rows` then index those."""
        import tensorflow as tf

        # Each list of distinct values begins with 0, since a quantized layer cannot run on an empty input.
        rows, indices = tf.unique(tf.pad(tf.maximum(words.rows, 0), [[1, 0]]))
        vectors, indices, has_vector = self._embed_rows(language, rows), indices[1:], words.rows >= 0
        if self.compose:
            token_ids, unknown_indices = tf.unique(tf.pad(tf.where(has_vector, 0, words.token_indices + 1), [[1, 0]]))
            tokens = tf.gather(tf.concat([[""], words.distinct_tokens], axis=0), token_ids)
            unknown_vectors, is_composed = self._embed_unknown(language, tokens)
            indices = tf.where(has_vector, indices, tf.size(rows) + unknown_indices[1:])
            has_vector |= tf.gather(is_composed, unknown_indices[1:])
            vectors = tf.concat([vectors, unknown_vectors], axis=0)
        return vectors, words._replace(rows=indices).select_words(has_vector)

    def _encode_words(self, language: str, words: Any, text_count: Any, training: bool | None) -> Any:
        """Encode the `GraphWords` of `text_count` texts in one language."""
        import tensorflow as tf

        (vectors, words), encoder = self._embed_words(language, words), self.encoders[language]
        text_count += 1  # an encoder cannot run on an empty batch
        lengths = tf.math.unsorted_segment_sum(tf.ones_like(words.rows), words.text_indices, text_count)

        def sum_by_text(values: Any) -> Any:
            # The extra text gets row 0, because without any index TensorFlow leaves this op's gradient uninitialized.
            rows, text_indices = tf.pad(words.rows, [[0, 1]]), tf.concat([words.text_indices, [text_count - 1]], 0)
            return tf.sparse.segment_sum(values, rows, text_indices, text_count)

        # A mean commutes with the alignment, which then has to run only once per text.
        if isinstance(encoder, keras.layers.GlobalAveragePooling1D):
            outputs = self.alignment(sum_by_text(vectors))
        elif isinstance(encoder, MeanCaptionEncoder) and not self.alignment.quantization_mode:
            outputs = encoder.encode_words(vectors, self.alignment.kernel, sum_by_text)
        else:
            mask = tf.sequence_mask(tf.maximum(lengths, 1))  # a mean over no words would make the gradients NaN
            positions = tf.stack([words.text_indices, words.compute_positions()], axis=1)
            vectors = self.alignment(vectors)
            padded_shape = [*tf.unstack(tf.shape(mask)), vectors.shape[1]]
            padded = tf.scatter_nd(positions, tf.gather(vectors, words.rows), padded_shape)
            outputs = encoder(tf.ensure_shape(padded, (None, None, vectors.shape[1])), mask=mask, training=training)
        outputs = tf.math.l2_normalize(ops.cast(outputs, "float32") - list(self.offset), axis=1)
        return (outputs * tf.cast(lengths > 0, tf.float32)[:, None])[:-1]

    def _detect_languages(self, tokenized: Mapping[str, Any], text_count: Any) -> Any:
        """Return every text's language index, from the ranks of its words or, if none is known, of their parts."""
        import tensorflow as tf

        def score_rows(language: str, rows: Any, text_indices: Any) -> Any:
            evidence = np.append(np.float32(0), score_ranks(self.vectorizers[language].unknown_id))
            return tf.math.unsorted_segment_sum(tf.gather(evidence, rows + 1), text_indices, text_count)

        scores = [score_rows(language, words.rows, words.text_indices) for language, words in tokenized.items()]
        is_undecided = tf.reduce_max(scores, axis=0) == 0
        for index, (language, words) in enumerate(tokenized.items() if self.compose else ()):
            words = words.select_words(tf.gather(is_undecided, words.text_indices))
            tokens = tf.gather(words.distinct_tokens, words.token_indices)
            rows = self.vectorizers[language].get_graph_tokenizer().find_part_rows(tokens)
            scores[index] += score_rows(language, rows, tf.stack([words.text_indices] * 2))
        return tf.argmax(scores, output_type=tf.int32)

    def call(self, texts: Any, training: bool | None = None) -> Any:
        import tensorflow as tf

        check_text_shape(() if texts.shape.rank is None else texts.shape)
        texts, tokenized = tf.reshape(texts, [-1]), {}
        for language, vectorizer in self.vectorizers.items():
            words = vectorizer.get_graph_tokenizer().split_texts(texts, vectorizer.join_phrases)
            tokenized[language] = words.select_words(words.compute_positions() < limits.CAPTION_WORDS)
        if len(tokenized) == 1:
            vectors = self._encode_words(language, tokenized[language], tf.size(texts), training)
            return tf.ensure_shape(vectors, (None, len(self.offset)))
        language_indices = self._detect_languages(tokenized, tf.size(texts))
        text_indices, outputs = tf.dynamic_partition(tf.range(tf.size(texts)), language_indices, len(tokenized)), []
        for index, (language, words) in enumerate(tokenized.items()):
            words = words.select_words(tf.gather(language_indices, words.text_indices) == index)
            words = words._replace(text_indices=tf.searchsorted(text_indices[index], words.text_indices))
            outputs.append(self._encode_words(language, words, tf.size(text_indices[index]), training))
        return tf.ensure_shape(tf.dynamic_stitch(text_indices, outputs), (None, len(self.offset)))

    def compute_output_shape(self, input_shape: Any) -> Any:
        check_text_shape(input_shape)
        return input_shape[0], len(self.offset)

    def compute_output_spec(self, texts: Any, training: bool | None = None) -> Any:
        return keras.KerasTensor(self.compute_output_shape(texts.shape), "float32")

    def export(self, filepath: Any, *args: Any, input_signature: Any = None, **kwargs: Any) -> Any:
        """Export as any Keras model does. By default the export takes `(batch,)` strings."""
        signature = input_signature or [keras.InputSpec(dtype="string", shape=(None,))]
        return super().export(filepath, *args, input_signature=signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        names = list(inspect.signature(TextEncoder.__init__).parameters)[1:-1]
        arguments = keras.saving.serialize_keras_object({name: getattr(self, name) for name in names})
        return {"name": self.name, "trainable": self.trainable, **arguments}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> TextEncoder:
        return cls(**keras.saving.deserialize_keras_object(config))
