"""Sentence vectors: a weighted mean of text vectors, or a caption encoder's output in the image space."""

import threading
from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from .. import limits
from ..arguments import convert_texts, is_scalar
from ..errors import InputError, UnknownWordError
from ..hardware import split_range
from ..immutable import Array
from ..tokenization.tokenizer import END_OF_TEXT
from ..vectors import WordVectors
from ..vectors.linalg import compute_norms, l2_normalize
from ..vectors.matrices import CenteredRows, Rows, SharedRows
from .config import Config
from .state import ModelState, build_grounded_rows, get_visual_embeddings, link_rows

TEXT_SPACE_CONFIG = Config(compose=True, phrases=True)  # no training restricts how the text space reads words
# These two were tuned on STS and on Arabic-English sentence retrieval.
_HALF_WEIGHT_FREQUENCY = 0.0015  # per token
_VISUALNESS_GAIN = 0.7  # a concrete word says more about a sentence's topic than an equally frequent abstract one
_FIRST_WORD_FREQUENCY = 0.1  # by Zipf's law, the word of rank n has 1 / n of this
_CACHED_WORDS = 1 << 15  # 100 MB at 768 features
_BATCH_SIZE = 512  # sentences, whose new words are encoded together
_ONES = np.ones(limits.CAPTION_WORDS, np.float32)
_UNKNOWN_ROW, _END_ROW = 0, -1
_MIN_GATE_SUM = 1e-6  # as in `MeanCaptionEncoder`


class SentenceEncoder:
    """Sums the vectors of a sentence's words. Subclasses transform the words first, or pool them differently.

    Every word is encoded once, into a row of a cache. Row 0 is unused, and marks an unknown word.
    """

    def __init__(self, inputs: WordVectors, config: Config, output_dim: int) -> None:
        self._inputs, self._config, self.output_dim = inputs, config, output_dim
        column_count = self._transform_words(inputs.get_rows([0])).shape[1]
        self._cache, self._row_count = np.empty((0, column_count), np.float32), 0
        self._cache_rows = {END_OF_TEXT: _END_ROW}
        self._lock = threading.Lock()

    def _transform_words(self, vectors: Array) -> Array:
        return vectors

    def _pool_words(self, cache: Array, sentences: list[list[int]]) -> Array:
        """Reduce every sentence's rows of `cache` to one vector."""
        sums = np.empty((len(sentences), cache.shape[1]), np.float32)
        for rows, row_sum in zip(sentences, sums, strict=True):
            _ONES[: len(rows)].dot(cache.take(rows, 0), row_sum)  # BLAS sums faster than NumPy
        return sums

    def _cache_words(self, words: set[str]) -> None:
        """Encode the words that the cache lacks. A full cache is replaced, since other threads may be reading it."""
        new_words = sorted(words.difference(self._cache_rows))
        if len(self._cache_rows) + len(new_words) >= len(self._cache):
            self._cache_rows, self._row_count, new_words = {END_OF_TEXT: _END_ROW}, 1, sorted(words - {END_OF_TEXT})
            self._cache = np.zeros((max(_CACHED_WORDS, len(words) + 1), self._cache.shape[1]), np.float32)
        matches = {word: self._inputs.tokenizer.match_word(word, self._config.compose) for word in new_words}
        known = {word: match for word, match in matches.items() if match.rows}
        start, stop = self._row_count, self._row_count + len(known)
        self._cache[start:stop] = self._transform_words(self._inputs.embed_matches(list(known.values())))
        self._cache_rows |= dict.fromkeys(new_words, _UNKNOWN_ROW) | dict(zip(known, range(start, stop), strict=True))
        self._row_count = stop

    def _find_rows(self, words: list[str]) -> tuple[Array, list[list[int]]]:
        """Return the cache, and for every text of `Tokenizer.split_texts` the rows of its words."""
        with self._lock:
            if not self._cache_rows.keys() >= (distinct_words := set(words)):
                self._cache_words(distinct_words)
            cache, rows = self._cache, list(map(self._cache_rows.__getitem__, words))
        sentences, start = [], 0
        while start < len(rows):
            end = rows.index(_END_ROW, start)
            sentences.append(rows[start:end])
            start = end + 1
        return cache, sentences

    def encode_batch(self, texts: list[str], is_strict: bool, first_index: int, out: Array) -> None:
        """Write unit vectors. A text that is too long or has no known word gives NaN or, if `is_strict`, an error."""
        cache, sentences = self._find_rows(self._inputs.tokenizer.split_texts(texts, self._config.phrases))
        empty_indices = []
        for index, rows in enumerate(sentences):
            if len(rows) > limits.CAPTION_WORDS:
                if is_strict:
                    raise InputError(
                        f"`sentences[{first_index + index}]` is past the limit of {limits.CAPTION_WORDS} words."
                    )
                rows.clear()
            elif _UNKNOWN_ROW in rows:
                rows[:] = filter(None, rows)
            if not rows:
                if is_strict:
                    raise UnknownWordError(f"No word of {texts[index]!r} is known in {self._inputs.language}.")
                empty_indices.append(index)
        outputs = self._pool_words(cache, sentences)
        np.multiply(outputs, 1 / compute_norms(outputs)[:, None], out=out)
        if empty_indices:
            out[empty_indices] = np.nan


class _CaptionEncoder(SentenceEncoder):
    """One language's caption encoder. The alignment is folded into a built-in one, so no word has to be aligned."""

    def __init__(self, model: ModelState, language: str) -> None:
        def create_inputs(language: str) -> Rows:
            rows = build_grounded_rows(model, language, model.alignment)
            return rows if model.config.encoder == "own" else rows.get_unprojected_rows()

        self._offset, self._weights = get_output_offset(model), {}
        self._layer = load_encoder_layer(model, language) if model.config.encoder == "own" else None
        grounded_rows = build_grounded_rows(model, language, model.alignment)
        for name in ("gate", "kernel", "recurrent_kernel", "bias"):
            if (weight := model.encoders.get(f"{language}.{name}")) is not None:
                weight, is_folded = weight.astype(np.float32), name in ("gate", "kernel")
                self._weights[name] = grounded_rows.fold_queries(weight.T).T.copy() if is_folded else weight
        super().__init__(link_rows(model.text, create_inputs)[language], model.config, len(self._offset))


class _GatedMeanEncoder(_CaptionEncoder):
    """`MeanCaptionEncoder` in NumPy, up to a positive factor. The cache has each word's gated output, then its gate."""

    @cached_property
    def _bias(self) -> Array:
        return np.asarray(self._weights["bias"] - self._offset)

    def _transform_words(self, vectors: Array) -> Array:
        gates = np.exp(-np.logaddexp(0, -vectors @ self._weights["gate"]))  # a sigmoid that cannot overflow
        return np.concatenate([gates * (vectors @ self._weights["kernel"] + self._bias), gates], axis=1)

    def _pool_words(self, cache: Array, sentences: list[list[int]]) -> Array:
        sums = super()._pool_words(cache, sentences)
        if sums[:, -1].min() < _MIN_GATE_SUM:  # the layer clips its divisor, which leaves mostly the bias
            sums[:, :-1] += np.maximum(_MIN_GATE_SUM - sums[:, -1:], 0) * self._bias
        return sums[:, :-1]


class _KerasEncoder(_CaptionEncoder):
    """The LSTM, or a user's layer."""

    def _pool_words(self, cache: Array, sentences: list[list[int]]) -> Array:
        from ..modeling.packed_lstm import run_packed_lstm

        from keras import ops  # isort: skip

        lengths, rows = np.array(list(map(len, sentences))), list(chain.from_iterable(sentences))
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        ids, inputs = np.zeros(mask.shape, np.int32), np.zeros((*mask.shape, cache.shape[1]), np.float32)
        ids[mask], inputs[mask] = rows, cache[rows]
        tensors = list(map(ops.convert_to_tensor, (inputs, mask, ids, *self._weights.values())))
        outputs = run_packed_lstm(*tensors) if self._layer is None else self._layer(tensors[0], mask=tensors[1])
        return np.asarray(ops.convert_to_numpy(outputs) - self._offset)


def compute_word_weights(model: ModelState, language: str) -> Array:
    """Weight words by their smooth inverse frequency (Arora et al. 2017), and by their visualness before training.

    A table without frequencies uses its ranks.
    """
    table = model.text[language]
    frequencies = 10 ** (table.vocabulary.lemma_zipfs - 9)
    estimates = _FIRST_WORD_FREQUENCY / np.arange(1, len(table) + 1)
    frequencies = np.where(np.isnan(frequencies), estimates, frequencies)
    weights = _HALF_WEIGHT_FREQUENCY / (_HALF_WEIGHT_FREQUENCY + frequencies)
    if model.looks:
        embeddings = get_visual_embeddings(model, language)
        visualness = embeddings.initial_visualness[embeddings.visual_row_indices].astype(np.float32)
        weights *= 1 + _VISUALNESS_GAIN * visualness
    return weights.astype(np.float32)


def check_output_space(output_space: str) -> None:
    if output_space not in ("image", "text"):
        raise InputError(f"`output_space` must be 'image' or 'text'. Received: {output_space!r}.")


def _create_encoder(model: ModelState, language: str, output_space: str) -> SentenceEncoder:
    def create_weighted_rows(language: str) -> Rows:
        text = model.text[language]
        centered_rows = CenteredRows(text.storage, model.centres[language])
        return SharedRows(centered_rows, np.arange(len(text)), compute_word_weights(model, language))

    if output_space == "text":
        inputs = link_rows(model.text, create_weighted_rows)[language]
        return SentenceEncoder(inputs, TEXT_SPACE_CONFIG, inputs.vector_size)
    return (_GatedMeanEncoder if model.config.encoder == "mean" else _KerasEncoder)(model, language)


def get_image_mean(model: ModelState) -> Array:
    if model.config.encoder is None:
        raise InputError("This model has no caption encoders.")
    return model.encoders["image_mean"]


def get_output_offset(model: ModelState) -> Array:
    """Return the vector that centers an encoder's output. A contrastive encoder's output is centered already."""
    return get_image_mean(model).astype(np.float32) * (model.config.objective == "mse")


def load_encoder_layer(model: ModelState, language: str) -> Any:
    """Create a language's caption encoder as a Keras layer that takes grounded vectors."""
    from ..modeling.encoders import load_encoder

    recorded = (
        (model.config.encoder_layers or {}).get(language) if model.config.encoder == "own" else model.config.encoder
    )
    input_dim = model.alignment.shape[1] + model.visual_width
    return load_encoder(model.custom_encoders.get(language, recorded), language, model.encoders, input_dim)


def encode_sentences(
    model: ModelState, sentences: Any, language: str, missing: str, output_space: str = "image"
) -> Array:
    """Implement `GroundedVectors.encode`."""
    if missing not in ("error", "nan"):
        raise InputError(f"`missing` must be 'error' or 'nan'. Received: {missing!r}.")
    if isinstance(sentences, Mapping):
        raise InputError(f"`sentences` must be texts, not a mapping. Pass one of its columns: {list(sentences)[:5]}.")
    check_output_space(output_space)
    if (key := (model.text[language].language, output_space)) not in model.sentence_encoders:
        model.sentence_encoders[key] = _create_encoder(model, *key)
    encoder, texts = model.sentence_encoders[key], convert_texts(sentences, "sentences", allow_null=missing == "nan")
    vectors = np.empty((len(texts), encoder.output_dim), np.float32)
    for batch in split_range(len(texts), _BATCH_SIZE):
        encoder.encode_batch(texts[batch], missing == "error", batch.start, vectors[batch])
    return vectors[0] if is_scalar(sentences) else vectors


def encode_features(model: ModelState, features: Array) -> Array:
    """Centre image features on the mean training image, and scale them to unit length."""
    mean = get_image_mean(model)
    if features.dtype.kind not in "fiu" or not features.ndim:
        raise InputError(f"`images` must be paths, PIL images or numeric features. Received: dtype {features.dtype}.")
    if features.shape[-1] != len(mean):
        raise InputError(f"The model needs {len(mean)} features from {model.image_encoder}, not {features.shape[-1]}.")
    if not np.isfinite(features).all():
        raise InputError("`images` contains features that are NaN or infinite.")
    return l2_normalize(np.asarray(features, np.float32) - mean)
