"""Text embeddings: project teacher embeddings to the English space, correct them with senses, and quantize them."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import dct
from scipy.sparse import csr_array

from ..immutable import Array
from ..pretrained.state import ModelState, get_visual_embeddings
from ..tokenization import Vocabulary, normalize_words
from ..vectors import EmbeddingMetadata, WordVectors
from ..vectors.linalg import (
    FREQUENT_WORD_COUNT,
    compute_principal_axes,
    fit_ridge,
    fit_whitening,
    l2_normalize,
    predict_by_ridge,
)
from ..vectors.matrices import QuantizedRows
from .config import DistillConfig, TextConfig
from .lexicon import Dictionary, Glossary, WordNet
from .senses import (
    SenseInventory,
    SparseMatrix,
    build_weight_matrix,
    disambiguate_translations,
    embed_definitions,
    sum_rows,
)
from .spelling import Entry
from .teachers import TeacherEnsemble
from .vocabulary import WordList


@dataclass(frozen=True)
class LemmaFeatures:
    """The results of text distillation, with one row per lemma."""

    text: Array
    sense_probabilities: SparseMatrix | None
    visualness: Array
    listed_fractions: Array  # of a lemma's use that dictionaries explain, from 0 to 1
    translations: SparseMatrix  # a glossary's weights of the English lemmas


@dataclass(frozen=True)
class PivotLanguage:
    """English, which defines the spaces of all other languages. One row per lemma, the most frequent first."""

    lemmas: list[str]
    text: Array
    visual: Array
    visualness: Array
    visual_axes: Array
    senses: SenseInventory | None  # None disables dictionaries

    @classmethod
    def from_model(cls, model: ModelState, wordnet: WordNet | None, config: DistillConfig) -> PivotLanguage:
        """Extract a model's English embeddings as they were before training on captions."""
        text, visual = model.text["en"], get_visual_embeddings(model, "en")
        rows = np.unique(np.asarray(text.vocabulary.lemmas))
        lemmas, visual_rows = [text.words[row] for row in rows], visual.visual_row_indices[rows]
        return cls(
            lemmas,
            l2_normalize(text.get_rows(rows)),
            l2_normalize(visual.initial_vectors[visual_rows]),
            visual.initial_visualness[visual_rows].astype(np.float32),
            np.asarray(model.visual_axes, np.float32),
            None if wordnet is None else SenseInventory(wordnet, lemmas, config.senses),
        )


def remove_spelling_bias(embeddings: Array, words: WordList) -> Array:
    """Subtract part of the mean of the lemmas with the same prefix, and more of it from rarer ones.

    A teacher embeds an unknown word by its first letters, so that "Handke" is near "Hand".
    """
    config, keys = words.config.text, normalize_words(words.lemmas, words.language)
    weights = config.spelling_bias_weight * config.spelling_bias_rarity(words.zipfs)[:, None]
    for prefix_length in config.prefix_lengths:
        groups = np.unique([key[:prefix_length] for key in keys], return_inverse=True)[1]
        members = csr_array((np.ones(len(keys), np.float32), (groups, np.arange(len(keys)))))
        smoothed_counts = (np.bincount(groups)[groups, None] + config.prefix_group_smoothing).astype(np.float32)
        group_means = ((members @ embeddings)[groups] - embeddings) / smoothed_counts
        embeddings = embeddings - weights * group_means
    return l2_normalize(embeddings)


def reduce_dimensions(embeddings: Array, output_dim: int, whitening_strength: float) -> Array:
    """Project `embeddings` on their principal axes, partially whiten them, and L2-normalize."""
    mean = embeddings[:FREQUENT_WORD_COUNT].mean(0)
    variances, axes = compute_principal_axes(embeddings[:FREQUENT_WORD_COUNT] - mean)
    scales = np.maximum(variances[:output_dim], 1e-6 * variances[0]) ** (-whitening_strength / 2)
    projection = axes[:, :output_dim] * scales
    return l2_normalize(embeddings @ projection - mean @ projection)


def equalize_variances(vectors: Array) -> Array:
    """Rotate coordinates on principal axes to columns of similar variance, which can share quantization levels."""
    return np.asarray(dct(vectors, type=4, norm="ortho"), np.float32)


def add_sense_embeddings(
    text: Array, probabilities: SparseMatrix, synsets: Array, zipfs: Array, config: TextConfig
) -> Array:
    """Add every word's senses to `text`, with more weight if the word is rare or its row disagrees with them."""
    senses = l2_normalize(probabilities @ synsets)
    disagreement = config.sense_disagreement(np.einsum("ij,ij->i", text, senses))
    weights = 1 + config.sense_rarity(zipfs) + config.sense_disagreement_weight * disagreement
    return l2_normalize(text + (sum_rows(probabilities) * weights)[:, None] * senses)


def suppress_function_words(visualness: Array, sense_coverage: Array, zipfs: Array, config: DistillConfig) -> Array:
    """Lower the visualness of very frequent words that the dictionary does not cover, which are function words."""
    is_function_word = (1 - sense_coverage) * config.visualness.function_word_zipf(zipfs)
    return np.asarray(np.clip(visualness * (1 - is_function_word), config.visualness.minimum, 1), np.float32)


def _predict_visualness(text: Array, translations: SparseMatrix, pivot: PivotLanguage, config: DistillConfig) -> Array:
    """Regress visualness on the text embedding, and mix in the visualness of the English translations."""
    inputs, targets = pivot.text[:FREQUENT_WORD_COUNT], pivot.visualness[:FREQUENT_WORD_COUNT]
    predicted = predict_by_ridge(inputs, targets, config.visualness.penalty, text)
    translations = config.visualness.translation_weight * translations
    mixed: Array = (predicted + translations @ pivot.visualness) / (1 + sum_rows(translations))
    return mixed


def create_anchors(english_lemmas: list[str], teachers: TeacherEnsemble, config: DistillConfig) -> WordList:
    """Encode the most frequent English lemmas, on which regressions from teacher embeddings are fitted."""
    entries = [Entry(lemma, lemma) for lemma in english_lemmas[: config.text.anchor_count]]
    return teachers.create_word_list("en", entries, config)


def _embed_glossary(
    words: WordList, glossary: Glossary, text: Array, links: SparseMatrix, pivot: PivotLanguage
) -> tuple[SparseMatrix, Array, Array]:
    """Return the lemmas' translation weights, their glossary embeddings, and the synset embeddings that they need."""
    assert pivot.senses is not None
    config, translations = words.config.text, build_weight_matrix(glossary.translations, words.lemmas, pivot.lemmas)
    used_synsets = np.unique((links + translations @ pivot.senses.probabilities).indices)
    synsets = pivot.senses.embed_synsets(pivot.text, used_synsets)
    definitions = embed_definitions(words, glossary.definitions, l2_normalize(text + translations @ pivot.text))
    contexts = l2_normalize(config.context_teacher_weight * text + definitions + l2_normalize(links @ synsets))
    translations, embeddings = disambiguate_translations(translations, contexts, pivot.senses, pivot.text, synsets)
    embeddings += config.definition_weight * definitions
    embeddings *= 1 - config.glossary_discount * config.glossary_frequency(words.zipfs)[:, None]
    return translations, embeddings, synsets


def project_to_english(
    words: WordList,
    dictionary: Dictionary,
    pivot: PivotLanguage,
    teachers: TeacherEnsemble,
    glossary: Glossary | None = None,
) -> LemmaFeatures:
    """Project teacher embeddings to the English space by ridge regression, fitted on frequent English lemmas.

    With a dictionary, the regression is refitted on its headwords too, which also improves the words that it lacks.
    `glossary` requires the dictionary, whose synsets disambiguate the English translations.
    """
    config, glossary = words.config, glossary or Glossary()
    english_teachers = TeacherEnsemble(teachers.names)  # the user's templates are in the other language
    inputs = english_teachers.encode_lemmas(create_anchors(pivot.lemmas, english_teachers, config))
    targets, teacher_embeddings = pivot.text[: len(inputs)], teachers.encode_lemmas(words)
    text = l2_normalize(teacher_embeddings @ fit_ridge(inputs, targets, config.text.projection_penalty))
    translations, probabilities = csr_array((len(text), len(pivot.lemmas)), dtype=np.float32), None
    coverage = listed_fractions = np.zeros(len(text), np.float32)
    if (senses := pivot.senses) is not None and (links := senses.count_links(words.lemmas, dictionary.senses)).nnz:
        indirect_links = build_weight_matrix(glossary.senses, words.lemmas, list(senses.indices))
        links = links + config.text.indirect_link_weight * indirect_links
        translations, glossary_text, synsets = _embed_glossary(words, glossary, text, links, pivot)
        text = l2_normalize(text + glossary_text)
        probabilities = senses.estimate_probabilities(links, words.zipfs, text, synsets)
        coverage = sum_rows(probabilities)
        listed_fractions = np.minimum(1, sum_rows(links) + sum_rows(translations))

        rows = np.flatnonzero(np.maximum(coverage, sum_rows(translations)) > config.text.min_coverage)
        corrected = add_sense_embeddings(text[rows], probabilities[rows], synsets, words.zipfs[rows], config.text)
        inputs, targets = np.vstack([inputs, teacher_embeddings[rows]]), np.vstack([targets, corrected])
        text = l2_normalize(teacher_embeddings @ fit_ridge(inputs, targets, config.text.projection_penalty))
        text = l2_normalize(text + glossary_text)
    text = l2_normalize(text @ fit_whitening(text[:FREQUENT_WORD_COUNT], config.text.whitening_strength))
    text = remove_spelling_bias(text, words)
    zipf_shift = config.visualness.unlinked_zipf_shift
    if probabilities is not None:
        zipf_shift = config.visualness.foreign_zipf_shift
        sense_weights = config.text.foreign_sense_weight * probabilities
        text = add_sense_embeddings(text, sense_weights, synsets, words.zipfs, config.text)
    visualness = _predict_visualness(text, translations, pivot, config)
    visualness = suppress_function_words(visualness, coverage, words.zipfs - zipf_shift, config)
    return LemmaFeatures(text, probabilities, visualness, listed_fractions, translations)


def build_text_table(
    words: WordList, features: LemmaFeatures, entry_vectors: Array, metadata: EmbeddingMetadata
) -> WordVectors:
    """Quantize the vectors of all entries to four bits per value, and record which words a dictionary has."""
    source, listed_mask = words.vocabulary, features.listed_fractions[words.lemma_indices] > 0
    optional_mask = listed_mask if listed_mask.any() else None
    vocabulary = Vocabulary(source.words, words.language, source.lemmas, source.zipfs, optional_mask)
    return WordVectors(vocabulary, QuantizedRows.fit(entry_vectors), origin=metadata)
