"""Select the visual embeddings that captions may train, and propagate their deltas to translations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from ..data.batching import CaptionVocabulary
from ..immutable import Array
from ..pretrained.visual_embeddings import VisualEmbeddings, apply_deltas, find_sorted_indices
from ..tokenization import FOREIGN_ROW_STRIDE, Vocabulary
from ..vectors.linalg import FREQUENT_WORD_COUNT, l2_normalize, pad_embeddings
from ..vectors.search import NormalizedRows, find_nearest
from .initial_state import InitialState

_MIN_IMAGE_COUNT = 5  # an embedding whose words describe fewer images is not trained
_MAX_TRAINABLE_ROWS = 10_000  # per language; every row adds to the cost of a step
_MAX_TRANSLATED_ROWS = 1000  # per language, the trainable rows whose translations are searched for
_MIN_TRANSLATION_COSINE = 0.5
FUNCTION_WORD_RANK, _FUNCTION_WORD_VISUALNESS = 300, 0.1  # a function word is below both


def append_visual_rows(embeddings: VisualEmbeddings, vectors: Array, visual_row_indices: Array) -> VisualEmbeddings:
    """Append `vectors`, whose norms are their visualness, and replace the row index of every word."""
    visualness = np.minimum(np.linalg.norm(vectors, axis=1), 1).astype(embeddings.initial_visualness.dtype)
    return replace(
        embeddings,
        initial_vectors=embeddings.initial_vectors.extend_with(l2_normalize(vectors).astype(np.float32)),
        initial_visualness=np.append(embeddings.initial_visualness, visualness),
        visual_row_indices=visual_row_indices.astype(np.int32),
    )


def _is_zero_row(embeddings: VisualEmbeddings, rows: Array) -> Array:
    return np.asarray(~embeddings.directions[rows].any(axis=1))


def _get_word_rows(captions: CaptionVocabulary) -> Array:
    """Return the table row of every caption word or of its lemma, or -1 for a compound or a foreign word."""
    rows = np.array([entry.rows[0] if len(entry.rows) == 1 else -1 for entry in captions.entries], np.intp)
    return np.where(rows < FOREIGN_ROW_STRIDE, rows, -1)


def split_zero_row(
    embeddings: VisualEmbeddings, vocabulary: Vocabulary, captions: CaptionVocabulary
) -> VisualEmbeddings:
    """Give the caption words that share the zero row one row per lemma, so that they can be trained separately."""
    words = _get_word_rows(captions)
    words = words[(words >= 0) & _is_zero_row(embeddings, embeddings.visual_row_indices[words])]
    if not len(words):
        return embeddings
    lemmas, lemma_indices = np.unique([vocabulary.get_lemma_row(row) for row in words.tolist()], return_inverse=True)
    new_lemmas = lemmas[_is_zero_row(embeddings, embeddings.visual_row_indices[lemmas])]
    visual_row_indices = embeddings.visual_row_indices.copy()
    visual_row_indices[new_lemmas] = len(embeddings.initial_vectors) + np.arange(len(new_lemmas))
    visual_row_indices[words] = visual_row_indices[lemmas[lemma_indices]]
    return append_visual_rows(
        embeddings, np.zeros((len(new_lemmas), embeddings.initial_vectors.shape[1])), visual_row_indices
    )


def _find_function_word_rows(embeddings: VisualEmbeddings) -> Array:
    """Return the rows of words like "the", which would learn what all captions share, and so gain visualness."""
    rows = embeddings.visual_row_indices[:FUNCTION_WORD_RANK]
    visualness = embeddings.visualness[rows]
    return np.asarray(rows[(visualness > 0) & (visualness < _FUNCTION_WORD_VISUALNESS)])


@dataclass(frozen=True)
class TrainableRows:
    """The visual embeddings of one language that training updates."""

    rows: Array  # in ascending order
    confidences: Array  # per row, from 0 to 1, rising with the number of images whose captions use it
    delta_indices: Array  # for every caption word, its index in `rows`, or -1


def select_trainable_rows(embeddings: VisualEmbeddings, captions: CaptionVocabulary, evidence: int) -> TrainableRows:
    """Select the rows whose words describe enough images. A row with `evidence` images has a confidence of 0.5."""
    word_rows, tokens = _get_word_rows(captions), captions.train
    visual_rows = np.where(word_rows < 0, -1, embeddings.visual_row_indices[word_rows]).astype(np.int64)
    token_rows, token_images = visual_rows[tokens.tokens - 1], tokens.image_indices[tokens.caption_indices]
    image_count = tokens.image_indices.max() + 1
    pairs = np.sort((token_rows * image_count + token_images)[token_rows >= 0])  # `np.unique` hashes, which is slower
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // image_count)
    counts[np.isin(np.arange(len(counts)), _find_function_word_rows(embeddings))] = 0
    ranked = np.argsort(-counts, kind="stable")[:_MAX_TRAINABLE_ROWS]
    rows = np.sort(ranked[counts[ranked] >= _MIN_IMAGE_COUNT])
    return TrainableRows(rows, counts[rows] / (counts[rows] + evidence), find_sorted_indices(rows, visual_rows))


@dataclass(frozen=True)
class TranslationPairs:
    """Trainable rows of one language, and the rows of their translations in another."""

    source_language: str
    target_language: str
    delta_indices: Array  # into the source's `TrainableRows.rows`
    target_rows: Array


def _embed_candidates(state: InitialState, language: str, trainable: TrainableRows | None) -> tuple[Array, Array]:
    """Return the trainable rows and the frequent words' rows, with the joined vector of a row's most frequent word."""
    table, embeddings = state.text[language], state.looks[language]
    rows, words = np.unique(embeddings.visual_row_indices, return_index=True)
    keep_mask = words < FREQUENT_WORD_COUNT
    keep_mask[keep_mask] = ~_is_zero_row(embeddings, rows[keep_mask])
    if trainable is not None:
        keep_mask |= np.isin(rows, trainable.rows)
    text = pad_embeddings(l2_normalize(table.get_rows(words[keep_mask]) - state.centres[language]), state.text_dim)
    return rows[keep_mask], np.hstack([text, embeddings.get_word_rows(state.config.visual_weight)[words[keep_mask]]])


def find_translation_pairs(state: InitialState, trainable: Mapping[str, TrainableRows]) -> list[TranslationPairs]:
    """Find the translations of the trainable rows, as mutual nearest neighbours before training."""
    if len(state.text) < 2 or not trainable:
        return []
    candidates = {language: _embed_candidates(state, language, trainable.get(language)) for language in state.text}
    pairs = []
    for source, target in permutations(state.text, 2):
        (source_rows, source_vectors), (target_rows, target_vectors) = candidates[source], candidates[target]
        if source not in trainable or not len(trainable[source].rows) or not len(target_rows):
            continue
        delta_indices = np.argsort(-trainable[source].confidences, kind="stable")[:_MAX_TRANSLATED_ROWS]
        queries = np.searchsorted(source_rows, trainable[source].rows[delta_indices])
        nearest, cosines = find_nearest(NormalizedRows(target_vectors), source_vectors[queries], 1)
        reverse, _ = find_nearest(NormalizedRows(source_vectors), target_vectors[nearest[:, 0]], 1)
        is_pair = (reverse[:, 0] == queries) & (cosines[:, 0] >= _MIN_TRANSLATION_COSINE)
        pairs.append(TranslationPairs(source, target, delta_indices[is_pair], target_rows[nearest[is_pair, 0]]))
    return pairs


def propagate_deltas(
    state: InitialState,
    trainable: Mapping[str, TrainableRows],
    pairs: list[TranslationPairs],
    deltas: Mapping[str, Array],
) -> dict[str, VisualEmbeddings]:
    """Add to every row its trained delta, and its translations' mean delta times one minus its confidence."""
    updated = {}
    for language, embeddings in state.looks.items():
        incoming = [pair for pair in pairs if pair.target_language == language]
        trained_rows = trainable[language].rows if language in trainable else np.empty(0, np.intp)
        rows = np.unique(np.concatenate([trained_rows, *(pair.target_rows for pair in incoming)]))
        total, source_counts = (
            np.zeros((len(rows), embeddings.initial_vectors.shape[1]), np.float32),
            np.zeros(len(rows)),
        )
        for pair in incoming:
            total[np.searchsorted(rows, pair.target_rows)] += deltas[pair.source_language][pair.delta_indices]
            source_counts[np.searchsorted(rows, pair.target_rows)] += 1
        total /= np.maximum(source_counts, 1)[:, None]
        if language in trainable:
            indices = np.searchsorted(rows, trained_rows)
            total[indices] = deltas[language] + (1 - trainable[language].confidences[:, None]) * total[indices]
        updated[language] = apply_deltas(embeddings, rows, total)
    return updated
