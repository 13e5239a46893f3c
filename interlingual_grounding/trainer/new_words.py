"""Add the captions' frequent unknown words, with estimates of their text vectors and visual embeddings.

An estimate mixes four kinds of known words: the new word's subwords, its context in the captions, the other languages'
words for the same images, and the words whose visual embeddings resemble those images. Training then refines it.
"""

import re
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from scipy.sparse import csr_array

from .. import limits
from ..data import CaptionSet
from ..data.batching import Tokens
from ..immutable import Array
from ..progress import format_word_list, logger
from ..tokenization import normalize_word
from ..tokenization.vocabulary import Vocabulary
from ..vectors import WordVectors
from ..vectors.linalg import FREQUENT_WORD_COUNT, compute_norms, l2_normalize
from ..vectors.matrices import materialize_rows
from ..vectors.search import NormalizedRows, find_nearest
from .initial_state import InitialState
from .visual_updates import append_visual_rows

_MIN_OCCURRENCES = 3
_TOKENS_PER_OCCURRENCE = 500_000  # raises that minimum in a large dataset, which repeats its typing errors too
_HALF_CONFIDENCE_IMAGES = 10  # the image count at which an estimate from images has half its weight
_MIN_CORRELATION = 0.5  # over the images, between a word and its translation
_MAX_TRANSLATION_CANDIDATES = 5000  # the other language's words that describe the most images
_VISUAL_NEIGHBOR_COUNT = 5  # the known words that an estimate from images averages
_MAX_IMAGES_PER_WORD = 200


def _create_incidence_matrix(rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    """Create a sparse matrix with 1 at these indices."""
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape).astype(np.float32)


@dataclass(frozen=True)
class _Corpus:
    """One language's captions and tables."""

    table: WordVectors
    centre: Array
    visual: WordVectors | None  # their norms are their visualness
    tokens: Tokens
    image_count: int
    required_words: Container[str]  # are added in this spelling, even if the table has another

    @cached_property
    def rows(self) -> Array:
        """Every caption word's row in the table, or -1."""
        exact_rows = self.table.key_to_index
        rows = (
            exact_rows.get(word) if word in self.required_words else self.table.find_row(word)
            for word in self.tokens.words
        )
        return np.array([-1 if row is None else row for row in rows], np.intp)

    @cached_property
    def word_images(self) -> Any:
        """The incidence matrix of caption words by images."""
        tokens, shape = self.tokens, (len(self.tokens.words), self.image_count)
        return _create_incidence_matrix(tokens.tokens, tokens.image_indices[tokens.caption_indices], shape)

    def get_unit_vectors(self, rows: Array) -> Array:
        return l2_normalize(self.table.get_rows(rows) - self.centre)


@dataclass(frozen=True)
class _Estimate:
    """For every new lemma, a weight, and a text vector, a visual embedding or both."""

    weights: Array
    text: Array | None
    visual: Array | None


def is_addable(word: str) -> bool:
    """Reject digit strings, such as phone and account numbers, but not "R2D2" or "A320"."""
    has_letter = any(map(str.isalpha, word))
    return has_letter and len(word) <= limits.COMPOSED_WORD_CHARACTERS and not re.search(r"\d{4}", word)


def _find_unknown_words(corpus: _Corpus, compose: bool) -> tuple[list[str], Array, Any]:
    """Return the words to add, their lemmas' indices among them, and an incidence matrix of those by caption words."""
    tokens, vocabulary, counts = corpus.tokens, corpus.table.vocabulary, corpus.tokens.counts
    spellings: dict[str, Counter[int]] = {}
    for index in np.flatnonzero(corpus.rows < 0).tolist():
        spellings.setdefault(normalize_word(tokens.words[index], vocabulary.language), Counter())[index] = counts[index]

    def is_known_inflection(word: str) -> bool:
        return compose and corpus.table.match(word).rows == (vocabulary.find_stem_row(word),)

    min_count, groups = max(_MIN_OCCURRENCES, len(tokens.tokens) // _TOKENS_PER_OCCURRENCE), {}
    for group in sorted(spellings.values(), key=Counter.total, reverse=True):
        word = tokens.words[group.most_common(1)[0][0]]
        is_required = any(tokens.words[index] in corpus.required_words for index in group)
        if is_required or (group.total() >= min_count and is_addable(word) and not is_known_inflection(word)):
            groups[word] = list(group)
    lemmas = np.array(
        list(map(Vocabulary(list(groups), vocabulary.language).get_lemma_row, range(len(groups)))), np.intp
    )
    lemmas = np.where(lemmas[lemmas] == lemmas, lemmas, np.arange(len(groups)))  # a lemma is never an inflection itself
    rows = lemmas.repeat([len(group) for group in groups.values()])
    columns = np.array([index for group in groups.values() for index in group], np.intp)
    return list(groups), lemmas, _create_incidence_matrix(rows, columns, (len(groups), len(tokens.words)))


def _estimate_from_subwords(corpus: _Corpus, words: list[str]) -> _Estimate:
    matches = [corpus.table.match(word) for word in words]
    text = np.nan_to_num(l2_normalize(corpus.table.embed_matches(matches) - corpus.centre))
    visual = None if corpus.visual is None else np.nan_to_num(corpus.visual.embed_matches(matches))
    return _Estimate(np.array([bool(match.rows) for match in matches], float), text, visual)


def _estimate_from_context(corpus: _Corpus, lemma_words: Any) -> _Estimate:
    """Average the words of a lemma's captions, weighted by their rarity, and subtract the average of all captions."""
    tokens, known_words = corpus.tokens, np.flatnonzero(corpus.rows >= 0)
    shape = len(tokens.words), len(tokens.lengths)
    word_captions = _create_incidence_matrix(tokens.tokens, tokens.caption_indices, shape)
    counts, vectors = tokens.counts[known_words], corpus.get_unit_vectors(corpus.rows[known_words])
    rarity = np.log(len(tokens.tokens) / counts) ** 2
    average = (counts * rarity) @ vectors / (counts @ rarity)
    cooccurrences = lemma_words @ word_captions @ word_captions[known_words].T
    text = l2_normalize(cooccurrences @ (rarity[:, None] * (vectors - average)))
    return _Estimate(np.full(len(text), 0.5), text, None)


def _estimate_from_translation(corpus: _Corpus, other: _Corpus, lemma_images: Any) -> _Estimate:
    """Take the word of another language whose occurrences over the images correlate most with the lemma's."""
    counts = other.word_images.sum(1) * (other.rows >= 0)
    candidates = np.argsort(-counts, kind="stable")[: min(_MAX_TRANSLATION_CANDIDATES, np.count_nonzero(counts))]
    lemma_rates, candidate_rates = (
        lemma_images.sum(1)[:, None] / corpus.image_count,
        counts[candidates] / corpus.image_count,
    )
    joint_counts = (lemma_images @ other.word_images[candidates].T).toarray()
    variances = lemma_rates * (1 - lemma_rates) * candidate_rates * (1 - candidate_rates)
    correlations = (joint_counts / corpus.image_count - lemma_rates * candidate_rates) / np.sqrt(variances + 1e-12)
    best = correlations.argmax(1)
    correlation, count = (values[np.arange(len(best)), best] for values in (correlations, joint_counts))
    weights = 3 * np.where(correlation >= _MIN_CORRELATION, correlation, 0) * count / (count + _HALF_CONFIDENCE_IMAGES)
    rows, space = other.rows[candidates[best]], corpus.table.origin.space
    text = other.get_unit_vectors(rows) if space is not None and space == other.table.origin.space else None
    return _Estimate(weights, text, None if other.visual is None else other.visual.get_rows(rows))


def _estimate_from_images(corpus: _Corpus, lemma_images: Any, images: CaptionSet, state: InitialState) -> _Estimate:
    """Average the frequent words nearest to a lemma's mean image. The weight rises with those images' similarity."""
    assert corpus.visual is not None and state.feature_axes is not None
    weights = np.zeros(lemma_images.shape[0])
    means = np.zeros((len(weights), corpus.visual.vector_size), np.float32)
    for lemma, indices in enumerate(np.split(lemma_images.indices, lemma_images.indptr[1:-1])):
        if (count := min(len(indices), _MAX_IMAGES_PER_WORD)) > 1:
            features = images.get_features(indices[:count]) - state.weights["image_mean"]
            means[lemma] = l2_normalize(features @ state.feature_axes.T).mean(0)
            mean_cosine = (count * means[lemma] @ means[lemma] - 1) / (count - 1)  # between two of the images
            weights[lemma] = 3 * np.clip(mean_cosine / 0.1, 0, 1) * count / (count + _HALF_CONFIDENCE_IMAGES)
    frequent_rows = NormalizedRows(corpus.visual.get_rows(slice(FREQUENT_WORD_COUNT)))
    rows, _ = find_nearest(frequent_rows, means + 1e-9, _VISUAL_NEIGHBOR_COUNT)
    return _Estimate(weights, l2_normalize(corpus.get_unit_vectors(rows).mean(1)), corpus.visual.get_rows(rows).mean(1))


def append_words(table: WordVectors, words: list[str], lemmas: Array, vectors: Array) -> WordVectors:
    rows = materialize_rows(table.storage).extend_with(vectors)
    return WordVectors(table.vocabulary.extend_with(words, lemmas), rows, origin=table.origin)


def record_caption_words(table: WordVectors, words: list[str]) -> WordVectors:
    """Add `words` to those that a public push needs consent to."""
    caption_words = tuple(dict.fromkeys([*(table.origin.caption_words or ()), *words]))
    origin = msgspec.structs.replace(table.origin, caption_words=caption_words) if words else table.origin
    return WordVectors(table.vocabulary, table.storage, origin=origin)


def _extend_table(corpus: _Corpus, words: list[str], lemmas: Array, estimates: list[_Estimate]) -> WordVectors:
    """Append `words`, in the estimates' mean direction and with the median norm of the frequent words."""
    table = corpus.table
    total = np.sum([item.weights[:, None] * item.text for item in estimates if item.text is not None], axis=0)
    norm = np.median(compute_norms(table.get_rows(slice(5000)) - corpus.centre))
    vectors = (corpus.centre + norm * l2_normalize(total)[lemmas]).astype(np.float32)
    return record_caption_words(append_words(table, words, lemmas, vectors), words)


def add_new_words(
    state: InitialState, tokens: Mapping[str, Tokens], images: CaptionSet, required_words: Mapping[str, Container[str]]
) -> InitialState:
    """Return `state` with those unknown words of `tokens` in its tables that are frequent, or in `required_words`."""
    corpora, text, looks = {}, dict(state.text), dict(state.looks)
    for language in tokens:
        visual = WordVectors(text[language].vocabulary, looks[language].get_word_rows(1)) if looks else None
        corpora[language] = _Corpus(
            text[language],
            state.centres[language],
            visual,
            tokens[language],
            len(images),
            required_words.get(language, ()),
        )
    for language, corpus in corpora.items():
        words, lemmas, lemma_words = _find_unknown_words(corpus, state.config.compose)
        if not words:
            continue
        lemma_images = (lemma_words @ corpus.word_images > 0).astype(np.float32)
        estimates = [_estimate_from_subwords(corpus, words), _estimate_from_context(corpus, lemma_words)]
        estimates += [
            _estimate_from_translation(corpus, corpora[key], lemma_images) for key in corpora if key != language
        ]
        if looks and state.feature_axes is not None:
            estimates.append(_estimate_from_images(corpus, lemma_images, images, state))
        text[language] = _extend_table(corpus, words, lemmas, estimates)
        if looks:
            total = np.sum([item.weights[:, None] * item.visual for item in estimates if item.visual is not None], 0)
            total /= np.maximum(np.sum([item.weights for item in estimates if item.visual is not None], 0), 1)[:, None]
            unique_lemmas, indices = np.unique(lemmas, return_inverse=True)
            visual_row_indices = np.append(
                looks[language].visual_row_indices, len(looks[language].initial_vectors) + indices
            )
            looks[language] = append_visual_rows(looks[language], total[unique_lemmas], visual_row_indices)
        logger.info(f"{language}: added the unknown words {format_word_list(words)}")
    return replace(state, text=text, looks=looks)
