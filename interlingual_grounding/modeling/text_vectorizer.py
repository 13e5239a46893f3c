"""The Keras layer that turns strings into token ids, and the embedding for those ids."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from ..arguments import check_integer, convert_texts
from ..errors import InputError
from ..immutable import Array
from ..tokenization import Tokenizer, Vocabulary
from .embeddings import create_text_embedding


def iterate_texts(texts: Any) -> Iterator[str]:
    """Yield the texts of a `tf.data.Dataset`, or of anything that `convert_texts` takes."""
    for batch in texts.as_numpy_iterator() if hasattr(texts, "as_numpy_iterator") else [texts]:
        if isinstance(batch, tuple) and batch is not texts:
            raise InputError("A dataset of texts must yield strings, without labels. Received: a tuple.")
        yield from convert_texts(batch, "texts")


def check_text_shape(shape: Any) -> None:
    if tuple(shape[1:]) not in ((), (1,)):
        raise InputError(f"`texts` must have shape (batch,) or (batch, 1). Received: {tuple(shape)}.")


class StringInputMixin:
    """Lets a Keras layer take strings, which are not tensors of every back end, and which XLA lacks."""

    def allow_strings(self) -> None:
        self._convert_input_args, self._allow_non_tensor_positional_args, self.supports_jit = False, True, False

    @property
    def compute_dtype(self) -> str:
        """`keras.Sequential` gives its input this type."""
        return "string"

    variable_dtype = compute_dtype  # or Keras would take the layer for one of mixed precision


@keras.saving.register_keras_serializable("interlingual_grounding")
class TextVectorizer(StringInputMixin, keras.layers.Layer):
    """Turns texts into token ids with the package's tokenizer.

    0 pads, the first word has the id 1, and unknown words have the id after the last word's. A text without any word
    counts as one unknown word, so that a mean over its tokens is defined.

    A string tensor is split by TensorFlow's core operations: in a model on the TensorFlow back end, in an exported
    SavedModel, and in `tf.data` on any back end. Python strings, bytes and arrays give a NumPy array on any back end.

    Args:
        words: The vocabulary, most frequent first.
        language: The language code.
        sequence_length: Pad or truncate every text to this many ids. By default a batch is padded to its longest text.
        license_terms: The terms of use of the vocabulary and its vectors, which a saved model then contains.
        join_phrases: Give a phrase of `words`, such as "ice cream", one id.
        lemmas: The index of each word's lemma, so that "ice creams" is joined too.
        kwargs: The arguments of any Keras layer, such as `name`.

    Call arguments:
        texts: Strings, of shape `(batch,)` or `(batch, 1)`. The result is `(batch, time)` int32. A scalar tensor, as
            in a dataset that is not yet batched, gives `(time,)`.
        length: Without a `sequence_length`, pad to at least this many ids.

    >>> TextVectorizer(["ein", "hund"], "de")(["Ein Hund bellt!", "HUND"]).tolist()
    [[1, 2, 3], [2, 0, 0]]
    """

    def __init__(
        self,
        words: Sequence[str],
        language: str,
        sequence_length: int | None = None,
        license_terms: Sequence[str] = (),
        join_phrases: bool = False,
        lemmas: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not len(words):
            raise InputError("`words` must contain at least one word.")
        check_integer(sequence_length, "sequence_length")
        self.sequence_length, self.join_phrases = sequence_length, join_phrases
        self.license_terms = tuple(license_terms)
        self.unknown_id = len(words) + 1
        self._tokenizer = Tokenizer(Vocabulary(words, language, None if lemmas is None else np.array(lemmas, np.int32)))
        self._graph_tokenizer: Any = None
        self.allow_strings()
        self.built = True

    def get_vocabulary(self) -> list[str]:
        """List the words by id.

        Returns:
            "" for padding, then the words, and last "[UNK]".
        """
        return ["", *self._tokenizer.vocabulary.words, "[UNK]"]

    def get_graph_tokenizer(self) -> Any:
        """Return the `GraphTokenizer`, whose lookup tables are built on first use."""
        from .graph_tokenizer import GraphTokenizer

        if self._graph_tokenizer is None:
            self._graph_tokenizer = GraphTokenizer(self._tokenizer.vocabulary)
        return self._graph_tokenizer

    def __call__(self, texts: Any, length: int | None = None, **kwargs: Any) -> Any:
        import tensorflow as tf

        if isinstance(texts, keras.KerasTensor) or tf.is_tensor(texts):
            return super().__call__(texts, length=length, **kwargs)
        return self._vectorize_strings(texts, length)

    def _vectorize_strings(self, texts: Any, length: int | None) -> Array:
        sequences = []
        for text in iterate_texts(texts):
            words = self._tokenizer.split_text(text, self.join_phrases)[: self.sequence_length]
            rows = map(self._tokenizer.vocabulary.find_row, words)
            sequences.append([self.unknown_id if row is None else row + 1 for row in rows] or [self.unknown_id])
        ids = np.zeros((len(sequences), self.sequence_length or max([length or 1, *map(len, sequences)])), np.int32)
        for padded, sequence in zip(ids, sequences, strict=True):
            padded[: len(sequence)] = sequence
        return ids

    def call(self, texts: Any, length: int | None = None) -> Any:
        import tensorflow as tf

        # A tensor of unknown rank, as from `tf.numpy_function`, is taken for a batch.
        shape = self.compute_output_shape((None,) if texts.shape.rank is None else texts.shape)
        words = self.get_graph_tokenizer().split_texts(tf.reshape(texts, [-1]), self.join_phrases)
        ids = tf.where(words.rows < 0, self.unknown_id, words.rows + 1)
        ids = tf.RaggedTensor.from_value_rowids(ids, words.text_indices, tf.size(texts), validate=False)
        time = self.sequence_length or tf.maximum(ids.bounding_shape(axis=1, out_type=tf.int32), length or 1)
        ids = ids.to_tensor(shape=tf.stack([tf.size(texts), time]))
        ids = tf.concat([tf.where(tf.equal(ids[:, :1], 0), self.unknown_id, ids[:, :1]), ids[:, 1:]], axis=1)
        return tf.ensure_shape(ids if len(shape) == 2 else ids[0], shape)

    def compute_output_shape(self, input_shape: Any) -> Any:
        check_text_shape(input_shape)
        return (*input_shape[:1], self.sequence_length)

    def compute_output_spec(self, texts: Any, length: int | None = None) -> Any:
        return keras.KerasTensor(self.compute_output_shape(texts.shape), "int32")

    def get_config(self) -> dict[str, Any]:
        vocabulary = self._tokenizer.vocabulary
        return super().get_config() | {
            "words": list(vocabulary.words),
            "language": vocabulary.language,
            "sequence_length": self.sequence_length,
            "license_terms": list(self.license_terms),
            "join_phrases": self.join_phrases,
            "lemmas": None if vocabulary.lemmas is None else vocabulary.lemmas.tolist(),
        }


def create_frozen_embedding(table: Array) -> Any:
    """Create an embedding that masks the id 0.

    Args:
        table: The vectors of the ids from 1 on.

    Returns:
        A `keras.layers.Embedding` that is not trainable.
    """
    embedding = create_text_embedding(len(table), table.shape[1])
    embedding.set_weights([np.pad(table, [(1, 0), (0, 0)])])
    return embedding
