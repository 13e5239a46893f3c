"""The presets' English visual embeddings, which define the visual axes for all other languages."""

import numpy as np
from english_text import find_color_synsets

from interlingual_grounding.distill.config import DistillConfig, EnglishVisualConfig
from interlingual_grounding.distill.senses import SenseInventory, sum_rows
from interlingual_grounding.distill.teachers import encode_in_image_space
from interlingual_grounding.distill.text_embeddings import LemmaFeatures, equalize_variances
from interlingual_grounding.distill.visual_embeddings import average_neighbors, encode_visual_lemmas, sum_by_synset
from interlingual_grounding.distill.vocabulary import WordList
from interlingual_grounding.immutable import Array
from interlingual_grounding.vectors.linalg import compute_norms, compute_principal_axes, l2_normalize

COLORED_NOUNS = ("object", "animal", "bird", "car", "shirt", "food", "tool", "wall")  # follow a color in its prompts


def _encode_adjectives(adjectives: list[str], nouns: tuple[str, ...]) -> Array:
    """Average the adjectives' centered embeddings before `nouns`, since "a photo of a yellow" describes no image."""
    batches = [encode_in_image_space(adjectives, f"a photo of a {{word}} {noun}.", "adjectives") for noun in nouns]
    return l2_normalize(np.sum([l2_normalize(batch - batch.mean(0)) for batch in batches], axis=0))


def _encode_lemmas(
    words: WordList, senses: SenseInventory, visualness: Array, config: DistillConfig
) -> tuple[Array, Array]:
    """Return the indices and teacher embeddings of the frequent or visual lemmas, with adjectives before a noun."""
    rows, embeddings = encode_visual_lemmas(words.lemmas, "en", visualness, config.visual)
    embeddings = l2_normalize(embeddings)
    is_adjective = np.array([synset_id.endswith("a") for synset_id in senses.indices], np.float32)
    probabilities = (senses.probabilities @ is_adjective)[rows]
    selected = np.flatnonzero(probabilities > config.english_visual.min_sense_probability)
    weights = config.english_visual.adjective_probability(probabilities[selected, None])
    adjectives = _encode_adjectives([words.lemmas[row] for row in rows[selected]], ("object",))
    embeddings[selected] = l2_normalize((1 - weights) * embeddings[selected] + weights * adjectives)
    return rows, embeddings


def _propagate_through_wordnet(
    senses: SenseInventory, embeddings: Array, config: EnglishVisualConfig
) -> tuple[Array, Array]:
    """Embed every word by its senses with their hyponyms (a dog's breeds), and by their hypernyms (mammals)."""
    to_hyponyms, to_hypernyms = senses.build_relation_matrix("~"), senses.build_relation_matrix("@")
    synsets = sum_by_synset(senses.probabilities, embeddings)
    for _ in range(2):
        synsets = synsets + to_hyponyms @ l2_normalize(synsets)
    synsets = l2_normalize(synsets)
    parents = to_hypernyms @ synsets
    ancestors = l2_normalize(parents + config.grandparent_weight * (to_hypernyms @ parents))
    return senses.probabilities @ synsets, senses.probabilities @ ancestors


def _replace_colors(
    words: WordList, senses: SenseInventory, embeddings: Array, axes: Array, config: EnglishVisualConfig
) -> Array:
    """Embed a color by objects of that color, and not by its neighbors, which are other colors."""
    color_ids = find_color_synsets(senses.wordnet)
    is_color = np.array([synset_id in color_ids for synset_id in senses.indices], np.float32)
    probabilities = senses.probabilities @ is_color
    rows = np.flatnonzero((probabilities > config.min_sense_probability) & (words.zipfs > config.min_color_zipf))
    colors = l2_normalize(_encode_adjectives([words.lemmas[row] for row in rows], COLORED_NOUNS) @ axes)
    weights = config.color_probability(probabilities[rows, None])
    embeddings = embeddings.copy()
    embeddings[rows] = (1 - weights) * embeddings[rows] + weights * colors
    return embeddings


def _fit_reweighting(embeddings: Array, hypernyms: Array, config: EnglishVisualConfig) -> Array:
    """Fit a symmetric matrix that amplifies the directions in which words correlate with their hypernyms.

    The other directions largely encode spelling, because the teacher recognizes text in images.
    """
    variances, axes = compute_principal_axes(embeddings)
    whitening = axes / np.sqrt(variances)
    covariance = (embeddings @ whitening).T @ (l2_normalize(hypernyms) @ whitening) / len(embeddings)
    correlations, directions = np.linalg.eigh((covariance + covariance.T) / 2)
    factors = correlations.clip(config.min_correlation) ** config.correlation_exponent
    basis, scales, _ = np.linalg.svd(whitening @ directions * factors)
    symmetric: Array = ((basis * scales) @ basis.T).astype(np.float32)
    return symmetric


def compute_english_visual(
    words: WordList, senses: SenseInventory, features: LemmaFeatures, settings: DistillConfig
) -> tuple[Array, Array]:
    """Compute the lemmas' visual embeddings, and the axes that map them back to the image feature space."""
    config, visual_config = settings.english_visual, settings.visual
    rows, teacher_embeddings = _encode_lemmas(words, senses, features.visualness, settings)
    has_senses = sum_rows(senses.probabilities) > settings.text.min_coverage
    is_concrete = has_senses & (features.visualness > config.min_concrete_visualness)
    is_common = rows < config.common_lemma_count
    common_nouns = teacher_embeddings[is_concrete[rows] & is_common]
    _, axes = compute_principal_axes(common_nouns - common_nouns.mean(0))
    axes = equalize_variances(axes[:, config.dropped_axis_count :][:, : visual_config.dim])
    # Regress out a quadratic in visualness: what all concrete or all abstract words have in common is not appearance.
    powers, weights = np.vander(features.visualness[rows], 3), np.where(is_common, 1, config.rare_lemma_weight)[:, None]
    trend = powers @ np.linalg.lstsq(powers * weights, teacher_embeddings * weights)[0]
    direct = np.zeros((len(words.lemmas), visual_config.dim), np.float32)
    direct[rows] = l2_normalize((teacher_embeddings - trend) @ axes)

    hyponyms, hypernyms = _propagate_through_wordnet(senses, direct, config)
    neighbor_options = visual_config.neighbor_count, visual_config.neighbor_cosine_scale
    neighbors = average_neighbors(features.text, features.text[rows], direct[rows], *neighbor_options)
    relatives = config.hyponym_weight * hyponyms + config.hypernym_weight * hypernyms
    mixed = l2_normalize(direct + config.neighbor_weight * neighbors + relatives)
    mixed = _replace_colors(words, senses, mixed, axes, config)
    fit_rows = np.flatnonzero(is_concrete & (words.zipfs > config.min_correlation_zipf) & hypernyms.any(axis=1))
    reweighting = _fit_reweighting(direct[fit_rows], hypernyms[fit_rows], config)
    embeddings, visual_axes = l2_normalize(mixed @ reweighting), np.linalg.solve(reweighting, axes.T)
    return embeddings, visual_axes / compute_norms(embeddings[: config.common_lemma_count] @ visual_axes).mean()
