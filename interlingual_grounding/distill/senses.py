"""Sense probabilities, synset embeddings, and word sense disambiguation for translations."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..hardware import split_range
from ..immutable import Array
from ..tokenization import split_words
from ..vectors.linalg import fit_ridge, l2_normalize
from ..vectors.matrices import BLOCK_ROWS
from .config import SenseConfig
from .lexicon import CONCRETE_CATEGORIES, LinkWeights, Synset, WordNet
from .spelling import get_zipf
from .teachers import encode_texts
from .vocabulary import WordList

GLOSS_TEACHER = "sentence-transformers/all-MiniLM-L6-v2"  # encodes WordNet's definitions

type SparseMatrix = Any  # a `csr_array`, which has no type stubs


def sum_rows(matrix: SparseMatrix) -> Array:
    return np.asarray(matrix.sum(axis=1), np.float32)


def l1_normalize(matrix: SparseMatrix) -> SparseMatrix:
    """Divide every row of a non-negative matrix by its sum."""
    return csr_array(matrix * (1 / np.maximum(sum_rows(matrix), 1e-12))[:, None])


def _build_matrix(links: Sequence[tuple[int, str, float]], row_count: int, columns: Mapping[str, int]) -> SparseMatrix:
    """Build a matrix from triples of a row index, a key of `columns` and a weight. Duplicates are summed."""
    indices = [row for row, _, _ in links], [columns[key] for _, key, _ in links]
    return csr_array(([weight for _, _, weight in links], indices), (row_count, len(columns)), np.float32)


def build_weight_matrix(weights: LinkWeights, row_keys: Sequence[str], column_keys: Sequence[str]) -> SparseMatrix:
    """Convert `weights` to a matrix, ignoring keys that are not in `row_keys` or `column_keys`."""
    columns = {key: index for index, key in enumerate(column_keys)}
    links = [(row, *link) for row, word in enumerate(row_keys) for link in weights.get(word, {}).items()]
    return _build_matrix([link for link in links if link[1] in columns], len(row_keys), columns)


def _get_salience(synset_id: str, synset: Synset, config: SenseConfig) -> float:
    if synset.category in CONCRETE_CATEGORIES and not synset.get_related_ids("@i"):
        return config.concrete_salience
    return config.noun_salience if synset_id.endswith("n") else 1.0


class SenseInventory:
    """WordNet's synsets, indexed, with their probabilities for the English `words`.

    `probabilities` has shape `(word_count, synset_count)`. A row sums to less than 1 if WordNet lacks the word's main
    use: it lists "it" only as information technology.
    """

    def __init__(self, wordnet: WordNet, words: Sequence[str], config: SenseConfig) -> None:
        self.wordnet, self.synsets, self.config = wordnet, list(wordnet.synsets.values()), config
        self.indices = {synset_id: index for index, synset_id in enumerate(wordnet.synsets)}
        self.zipfs = np.array([get_zipf(word, "en") or config.default_zipf for word in words], np.float32)
        senses_by_lowercase: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for spelling, synset_ids in wordnet.group_senses_by_word().items():
            senses_by_lowercase[spelling.lower()] += [(spelling, synset_id) for synset_id in synset_ids]
        links, tagged_counts, word_set = [], np.zeros(len(words)), set(words)
        for row, word in enumerate(words):
            for spelling, synset_id in senses_by_lowercase.get(word.lower(), ()):
                if spelling == word or spelling not in word_set:
                    rank, count = wordnet.usage[word.lower(), synset_id]
                    smoothed_count = count + config.rank_count * rank**-config.rank_exponent
                    smoothed_count *= 1 if spelling == word else config.other_case_weight
                    salience = _get_salience(synset_id, wordnet.synsets[synset_id], config)
                    links.append((row, synset_id, salience * smoothed_count**config.count_exponent))
                    tagged_counts[row] += count
        min_counts = config.min_count_fraction * config.tagged_corpus_size * 10 ** (self.zipfs - 9.0)
        coverage = np.minimum(1, (tagged_counts + config.count_smoothing) / min_counts).astype(np.float32)
        self.probabilities = csr_array(l1_normalize(_build_matrix(links, len(words), self.indices)) * coverage[:, None])

    def build_relation_matrix(self, *symbols: str) -> SparseMatrix:
        """Build the row-normalized adjacency matrix of the synsets, for WordNet's pointer `symbols`."""
        related_ids = (synset.get_related_ids(*symbols) for synset in self.synsets)
        links = [(row, synset_id, 1.0) for row, synset_ids in enumerate(related_ids) for synset_id in synset_ids]
        return l1_normalize(_build_matrix(links, len(self.synsets), self.indices))

    def count_links(self, words: Sequence[str], senses: Mapping[str, Sequence[str]]) -> SparseMatrix:
        """Count how often another language's dictionary links its `words` to every synset."""
        links = [(row, synset_id, 1.0) for row, word in enumerate(words) for synset_id in senses.get(word, ())]
        return _build_matrix(links, len(words), self.indices)

    def encode_glosses(self, indices: Array) -> Array:
        """Encode the first words and the definitions of the synsets at `indices`, as centered unit vectors."""
        texts = [f"{', '.join(self.synsets[index].words[:2])}: {self.synsets[index].definition}" for index in indices]
        glosses = encode_texts(GLOSS_TEACHER, texts, "definitions")
        return l2_normalize(glosses - glosses.mean(0))

    def embed_synsets(self, english_embeddings: Array, indices: Array) -> Array:
        """Embed the synsets at `indices` from their words, definitions and related synsets. Other rows are zero."""
        config = self.config
        reliability = np.maximum(config.member_reliability(self.zipfs), config.min_member_reliability)
        members = csr_array(self.probabilities.T * reliability)
        sums, weights = members @ english_embeddings, np.sqrt(sum_rows(members)[indices, None])
        glosses = self.encode_glosses(indices)
        projection = fit_ridge(glosses * weights, l2_normalize(sums[indices]) * weights, config.gloss_penalty)
        sums[indices] += config.gloss_weight * l2_normalize(glosses @ projection)
        base, embeddings = l2_normalize(sums), np.zeros_like(sums)
        # Hypernyms, similar adjectives, verb groups, and words of the same root in other parts of speech.
        related = self.build_relation_matrix("@", "@i", "&", "$", "+", "\\")[indices] @ base
        # Few adjectives have direct antonyms, so the others inherit those of a similar adjective.
        direct = self.build_relation_matrix("!")
        inherited = (self.build_relation_matrix("&") @ direct) * (sum_rows(direct) == 0)[:, None]
        antonyms = l1_normalize(direct + inherited)[indices] @ base
        corrections = config.related_weight * related - config.antonym_weight * antonyms
        embeddings[indices] = l2_normalize(base[indices] + corrections)
        return embeddings

    def estimate_probabilities(self, links: SparseMatrix, zipfs: Array, text: Array, synsets: Array) -> SparseMatrix:
        """Estimate `probabilities` for another language, whose dictionary `links` do not rank a word's senses.

        A sense gains weight if it is frequent in English, and if its row of `synsets` is near the word's of `text`.
        """
        config, links = self.config, links.tocoo()
        frequencies = self.probabilities.T @ 10**self.zipfs + config.synset_frequency_smoothing
        cosines = np.einsum("ij,ij->i", text[links.row], synsets[links.col])
        priors = links.data * frequencies[links.col] ** config.link_prior_exponent
        weights = priors * np.exp(config.link_cosine_scale * cosines)
        covered_frequencies = config.coverage_ratio * ((links > 0) @ frequencies)
        coverage = np.minimum(1, covered_frequencies / 10**zipfs) * np.minimum(1, sum_rows(links))
        probabilities = l1_normalize(csr_array((weights, (links.row, links.col)), links.shape))
        return csr_array(probabilities * coverage[:, None], dtype=np.float32)


def embed_definitions(words: WordList, definitions: Mapping[str, str], text: Array) -> Array:
    """Predict every lemma's row of `text` from its definition. A lemma without a definition gets zeros.

    A definition is a weighted bag of words. Its first words have the largest weights, since they name the hypernym.
    """
    config = words.config.senses
    content_weights = config.definition_content(words.zipfs)
    bags: dict[str, dict[str, float]] = {}
    for lemma in filter(definitions.__contains__, words.lemmas):
        bag = bags[lemma] = {}
        for position, token in enumerate(split_words(definitions[lemma])):
            if (row := words.vocabulary.find_row(token)) is not None:
                index = words.lemma_indices[row]
                weight = content_weights[index] / (1 + position / config.definition_half_position)
                bag.setdefault(words.lemmas[index], weight)
        bag.pop(lemma, None)
    sums = l2_normalize(build_weight_matrix(bags, words.lemmas, words.lemmas) @ text)
    is_defined = sums.any(axis=1)
    if not is_defined.any():
        return sums
    return l2_normalize(sums @ fit_ridge(sums[is_defined], text[is_defined], config.definition_penalty))


def disambiguate_translations(
    translations: SparseMatrix, contexts: Array, inventory: SenseInventory, english_text: Array, synsets: Array
) -> tuple[SparseMatrix, Array]:
    """Embed words by their English `translations`, replacing a homonym by the senses that match the word's context.

    "Feile" translates as "file", but only as the tool. So the English word's sense probabilities are reweighted by
    the cosines of `synsets` with the word's row of `contexts`. Returns the weights of the translations that were not
    replaced, and the embeddings.
    """
    links, probabilities, config = translations.tocoo(), inventory.probabilities, inventory.config
    senses = probabilities[links.col].tocoo()  # one row per link
    word_indices, cosines = links.row[senses.row], np.empty(senses.nnz, np.float32)
    for block in split_range(senses.nnz, BLOCK_ROWS):
        cosines[block] = np.einsum("ij,ij->i", contexts[word_indices[block]], synsets[senses.col[block]])
    weights = senses.data**config.translation_prior_exponent * np.exp(config.translation_cosine_scale * cosines)
    selected = l1_normalize(csr_array((weights, (senses.row, senses.col)), senses.shape))
    defaults, agreement = l2_normalize(probabilities @ synsets), np.ones(links.nnz, np.float32)
    for block in split_range(links.nnz, BLOCK_ROWS):
        agreement[block] = np.einsum("ij,ij->i", l2_normalize(selected[block] @ synsets), defaults[links.col[block]])
    divergence = config.divergence(agreement) * (sum_rows(selected) > 0)
    retained = csr_array((links.data * (1 - divergence), (links.row, links.col)), links.shape)
    replaced = csr_array((links.data * divergence, (links.row, np.arange(links.nnz))), (links.shape[0], links.nnz))
    return retained, retained @ english_text + (replaced @ selected) @ synsets
