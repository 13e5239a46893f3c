"""The presets' English text embeddings, which define the text space and visualness for all other languages."""

from collections.abc import Mapping

import numpy as np

from interlingual_grounding.distill.config import DistillConfig
from interlingual_grounding.distill.lexicon import WordNet
from interlingual_grounding.distill.senses import SenseInventory, SparseMatrix, sum_rows
from interlingual_grounding.distill.teachers import TeacherEnsemble, center_embeddings, encode_texts
from interlingual_grounding.distill.text_embeddings import (
    add_sense_embeddings,
    reduce_dimensions,
    remove_spelling_bias,
    suppress_function_words,
)
from interlingual_grounding.distill.vocabulary import WordList
from interlingual_grounding.immutable import Array
from interlingual_grounding.vectors.linalg import fit_ridge, l2_normalize, predict_by_ridge

ENGLISH_TEACHER = "sentence-transformers/all-mpnet-base-v2"  # monolingual, and the best of the three on English
# Color; chromatic and achromatic; and the adjectives black and white, which WordNet does not link to those.
COLOR_ROOT_SYNSETS = ("04956594-n", "00366691-a", "00386392-a", "00392812-a", "00393105-a")


def _encode_lemmas(words: WordList) -> Array:
    """Concatenate the three teachers' embeddings. For rare lemmas, the third adds little, so it is predicted."""
    english = center_embeddings(encode_texts(ENGLISH_TEACHER, [f'"{lemma}"' for lemma in words.lemmas], "en"))
    config, anchor_count = words.config.english_text, words.config.text.anchor_count
    first_two = np.hstack([config.teacher_weight * english, words.lemma_embeddings])
    third = TeacherEnsemble().encode_lemmas(words, anchor_count)[:, words.teacher_embeddings.shape[1] :]
    projection = fit_ridge(first_two[:anchor_count], third, config.third_teacher_penalty)
    return np.hstack([first_two, np.vstack([third, l2_normalize(first_two[anchor_count:] @ projection)])])


def find_color_synsets(wordnet: WordNet) -> set[str]:
    """Collect the IDs of all hyponyms and similar adjectives below `COLOR_ROOT_SYNSETS`."""
    visited = wordnet.synsets.keys() & COLOR_ROOT_SYNSETS
    stack = list(visited)
    while stack:
        unvisited = set(wordnet.synsets[stack.pop()].get_related_ids("~", "&")) - visited
        visited |= unvisited
        stack += unvisited
    return visited


def compute_listed_fractions(words: WordList, senses: SenseInventory, synonyms: SparseMatrix) -> Array:
    """Return 1 for the lemmas that a dictionary has or that are frequent enough for the teachers, and otherwise 0."""
    is_frequent = words.zipfs > words.config.spelling.common_zipf
    return np.asarray((sum_rows(senses.probabilities) + sum_rows(synonyms) > 0) | is_frequent, np.float32)


def _estimate_sense_visualness(senses: SenseInventory, config: DistillConfig) -> Array:
    """Estimate every synset's visualness from its lexicographer file, and from its definition if that file is mixed."""
    settings, categories = config.english_text, np.array([synset.category for synset in senses.synsets])
    by_category = {category: value for value, group in settings.category_visualness for category in group}
    values = np.array([by_category.get(category, settings.default_visualness) for category in categories], np.float32)
    # An instance that is also written in lowercase, as the moon is, is no name.
    is_instance = np.array([bool(synset.get_related_ids("@i")) for synset in senses.synsets])
    is_name = is_instance & np.array([not any(map(str.islower, synset.words[:2])) for synset in senses.synsets])
    indices = np.unique(senses.probabilities.indices)
    glosses, is_mixed = senses.encode_glosses(indices), np.isin(categories[indices], settings.mixed_categories)
    is_example = ~is_mixed & ~is_name[indices]
    targets = values[indices[is_example]]
    predicted = predict_by_ridge(glosses[is_example], targets, config.visualness.penalty, glosses[is_mixed])
    values[indices[is_mixed]] = np.clip(settings.gloss_visualness_scale * predicted, values[indices[is_mixed]], 1)
    values[is_name] = settings.name_visualness
    values[[senses.indices[synset_id] for synset_id in find_color_synsets(senses.wordnet)]] = settings.color_visualness
    return values


def _compute_caption_preferences(words: WordList, caption_counts: Mapping[str, int]) -> Array:
    """Return the log10 of the ratio of every lemma's count in captions to its expected count, from 0 to 1."""
    counts = np.bincount(words.lemma_indices, [caption_counts.get(entry.word.lower(), 0) for entry in words.entries])
    is_word = np.array(list(map(str.isalpha, words.lemmas)))  # the frequency of a phrase is only an estimate
    expected_counts = counts[is_word].sum() * 10 ** (words.zipfs - 9)
    return np.asarray(is_word * np.log10((counts + 1) / (expected_counts + 1)).clip(0, 1))


def estimate_visualness(
    words: WordList, senses: SenseInventory, text: Array, caption_counts: Mapping[str, int]
) -> Array:
    """Mix the visualness of a word's senses with a regression on it, which smooths WordNet's coarse categories."""
    config, settings = words.config, words.config.english_text
    by_word = senses.probabilities @ _estimate_sense_visualness(senses, config)
    coverage = sum_rows(senses.probabilities)
    covered = np.flatnonzero(coverage[: settings.visualness_fit_count] > config.text.min_coverage)
    predicted = predict_by_ridge(text[covered], by_word[covered] / coverage[covered], config.visualness.penalty, text)
    mixed = predicted + settings.sense_visualness_weight * (by_word - coverage * predicted)
    mixed += settings.caption_visualness * _compute_caption_preferences(words, caption_counts)
    return suppress_function_words(settings.visualness_range(mixed), coverage, words.zipfs, config)


def compute_semantic_embeddings(words: WordList, senses: SenseInventory, synonyms: SparseMatrix) -> Array:
    """Compute the lemmas' embeddings from the teachers, their senses and their synonyms."""
    config = words.config
    text = reduce_dimensions(_encode_lemmas(words), config.english_text.teacher_dim, whitening_strength=0)
    text = remove_spelling_bias(text, words)
    text = reduce_dimensions(text, config.english_text.semantic_dim, config.text.reduction_whitening_strength)
    synsets = senses.embed_synsets(text, np.unique(senses.probabilities.indices))
    text = add_sense_embeddings(text, senses.probabilities, synsets, words.zipfs, config.text)
    return l2_normalize(text + config.english_text.synonym_weight * (synonyms @ text))
