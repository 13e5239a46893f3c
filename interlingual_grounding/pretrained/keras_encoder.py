"""Build the Keras model of `GroundedVectors.to_keras_encoder` from a model's tables and weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ..errors import InputError
from ..immutable import Array
from ..modeling import TextVectorizer
from ..modeling.text_encoder import SharedEmbedding, TextEncoder
from ..vectors.matrices import DenseRows, materialize_rows
from .sentence_encoding import (
    TEXT_SPACE_CONFIG,
    check_output_space,
    compute_word_weights,
    get_output_offset,
    load_encoder_layer,
)
from .state import ModelState

import keras  # isort: skip


def _create_text_embedding(model: ModelState, language: str, weights: Array) -> dict[str, SharedEmbedding]:
    table, center = materialize_rows(model.text[language].storage), model.centres[language]
    return {f"{language}_text": SharedEmbedding.from_rows(table, np.arange(len(table)), weights, center)}


def _create_visual_embeddings(model: ModelState, language: str) -> dict[str, SharedEmbedding]:
    """Embed the initial and the trained visual vectors separately, so that the former can stay quantized."""
    if not model.visual_width:
        return {}
    embeddings = model.looks[language]
    indices, trained_rows = embeddings.visual_row_indices, embeddings.delta_rows
    scales, is_trained = model.config.visual_weight * embeddings.visualness[indices], np.isin(indices, trained_rows)
    initial_layer = SharedEmbedding.from_rows(embeddings.initial_vectors, indices, scales * ~is_trained)
    layers = {f"{language}_visual": initial_layer}
    if is_trained.any():
        table = DenseRows(embeddings.directions[trained_rows])
        trained_indices = np.searchsorted(trained_rows, indices) * is_trained
        layers[f"{language}_trained"] = SharedEmbedding.from_rows(table, trained_indices, scales * is_trained)
    return layers


def _create_dense_layer(kernel: Array) -> keras.layers.Dense:
    layer = keras.layers.Dense(kernel.shape[1], use_bias=False, kernel_initializer="zeros", name="alignment")
    layer.build((None, len(kernel)))
    layer.set_weights([kernel])
    return layer


def _create_image_space_layers(model: ModelState, languages: Sequence[str]) -> dict[str, Any]:
    """Create the layers of the caption encoders. A custom alignment is represented by its saved outputs."""
    offset, is_custom, embeddings = get_output_offset(model), model.config.alignment_layer is not None, {}
    for language in languages:
        weights = np.ones(len(model.text[language]))
        if is_custom:
            table = DenseRows(model.encoders[f"aligned.{language}"])
            embeddings[f"{language}_text"] = SharedEmbedding.from_rows(table, np.arange(len(table)), weights)
        else:
            embeddings |= _create_text_embedding(model, language, weights)
        embeddings |= _create_visual_embeddings(model, language)
    matrix = np.eye(model.alignment.shape[1]) if is_custom else model.alignment
    return {
        "embeddings": embeddings,
        "alignment": _create_dense_layer(block_diag(matrix, np.eye(model.visual_width))),
        "encoders": {language: load_encoder_layer(model, language) for language in languages},
        "offset": offset.tolist(),
    }


def _create_text_space_layers(model: ModelState, languages: Sequence[str]) -> dict[str, Any]:
    """Create the layers of the weighted mean of text vectors. The shared layer starts as the identity."""
    text_dim, embeddings = model.text[languages[0]].vector_size, dict[str, SharedEmbedding]()
    for language in languages:
        if model.text[language].vector_size != text_dim:
            raise InputError("The languages' text vectors differ in dimension. Pass one of them as `language`.")
        embeddings |= _create_text_embedding(model, language, compute_word_weights(model, language))
    return {
        "embeddings": embeddings,
        "alignment": _create_dense_layer(np.eye(text_dim)),
        "encoders": {language: keras.layers.GlobalAveragePooling1D() for language in languages},
        "offset": [0.0] * text_dim,
    }


def create_text_encoder(model: ModelState, language: str | None, output_space: str, trainable: bool) -> TextEncoder:
    """Implement `GroundedVectors.to_keras_encoder`."""
    check_output_space(output_space)
    languages = model.languages if language is None else [model.text[language].language]
    layers = (_create_text_space_layers if output_space == "text" else _create_image_space_layers)(model, languages)
    config, vectorizers, foreign_languages = TEXT_SPACE_CONFIG if output_space == "text" else model.config, {}, {}
    for key in languages:
        text = model.text[key]
        lemmas = text.vocabulary.lemmas
        vectorizers[key] = TextVectorizer(text.words, key, None, model.license_terms, config.phrases, lemmas)
        others = [foreign.tokenizer.vocabulary.language for foreign in text.tokenizer.foreign_vocabularies]
        foreign_languages[key] = [other for other in others if other in languages]
    encoder = TextEncoder(vectorizers, **layers, compose=config.compose, foreign_languages=foreign_languages)
    encoder.trainable = trainable
    return encoder
