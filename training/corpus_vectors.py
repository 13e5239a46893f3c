"""Read spaCy's corpus vectors, and join them to the text embeddings. They encode names and associations."""

import io
import struct
import tarfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from scipy.sparse import csr_array

from interlingual_grounding.distill.config import CorpusConfig
from interlingual_grounding.distill.spelling import Entry, load_cased_frequencies
from interlingual_grounding.distill.text_embeddings import LemmaFeatures, equalize_variances
from interlingual_grounding.distill.vocabulary import WordList
from interlingual_grounding.immutable import Array
from interlingual_grounding.tokenization import get_language_record
from interlingual_grounding.vectors.linalg import (
    FREQUENT_WORD_COUNT,
    compute_principal_axes,
    fit_procrustes,
    fit_ridge,
    fit_whitening,
    l2_normalize,
)
from interlingual_grounding.vectors.neighbors import find_mutual_translations

_HASH_MULTIPLIER, _HASH_SHIFT, _HASH_MASK = 0xC6A4A7935BD1E995, 47, 2**64 - 1


def hash_word(word: str) -> int:
    """Compute spaCy's key of `word`: MurmurHash64A of its UTF-8 bytes, with the seed 1."""

    def multiply_bits(value: int) -> int:
        return value * _HASH_MULTIPLIER & _HASH_MASK

    def mix_bits(value: int) -> int:
        return value ^ value >> _HASH_SHIFT

    data = word.encode()
    tail_start, state = len(data) // 8 * 8, 1 ^ multiply_bits(len(data))
    for (block,) in struct.iter_unpack("<Q", data[:tail_start]):
        state = multiply_bits(state ^ multiply_bits(mix_bits(multiply_bits(block))))
    if tail := data[tail_start:]:
        state = multiply_bits(state ^ int.from_bytes(tail, "little"))
    return mix_bits(multiply_bits(mix_bits(state)))


def read_corpus_vectors(path: Path, words: Sequence[str], language: str) -> Array:
    """Read the vectors of `words` from a conda package of a spaCy model. A word that it lacks gets zeros.

    If the table folds case, only the commonest of the spellings that share a vector gets it: "China", not "china".
    """
    with zipfile.ZipFile(path) as package:
        payload = package.open(next(name for name in package.namelist() if name.startswith("pkg-")))
        with tarfile.open(fileobj=payload, mode="r|zst") as archive:
            members = (member for member in archive if Path(member.name).parent.name == "vocab")
            files = {Path(member.name).name: file.read() for member in members if (file := archive.extractfile(member))}
    table, rows_by_key = np.load(io.BytesIO(files["vectors"])), msgspec.msgpack.decode(files["key2row"])
    frequencies = load_cased_frequencies(language)
    order = np.argsort([-frequencies.get(word.casefold(), {}).get(word, 0) for word in words], kind="stable")
    # The names of spaCy's own symbols, such as "number", have other keys than their hashes.
    word_rows = [rows_by_key.get(hash_word(word), rows_by_key.get(hash_word(word.upper()), -1)) for word in words]
    rows, indices = np.unique(np.array(word_rows)[order], return_index=True)
    vectors = np.zeros((len(words), table.shape[1]), np.float32)
    vectors[order[indices[rows >= 0]]] = table[rows[rows >= 0]]
    return vectors


def condition_vectors(vectors: Array, whitening_strength: float) -> Array:
    """Center, partly whiten and normalize the nonzero rows, of which the first are the most frequent words'."""
    vectors, in_corpus = l2_normalize(vectors), vectors.any(axis=1)
    sample = vectors[in_corpus][:FREQUENT_WORD_COUNT]
    whitening = fit_whitening(sample - sample.mean(0), whitening_strength)
    return np.asarray(l2_normalize((vectors - sample.mean(0)) @ whitening) * in_corpus[:, None])


def detach_false_inflections(
    entries: Sequence[Entry], vectors: Array, language: str, config: CorpusConfig
) -> list[Entry]:
    """Make an entry its own lemma if the corpus uses it unlike its lemma: "Holmes" is no form of "Holm".

    In German, this applies only to nouns and names, since an adjective's forms differ in use by their position alone.
    """
    rows = {entry.word: row for row, entry in enumerate(entries)}
    is_candidate = str.istitle if get_language_record(language).capitalizes_nouns else str.isalpha

    def is_unrelated(entry: Entry) -> bool:
        if not is_candidate(entry.word):
            return False
        vector, lemma_row = vectors[rows[entry.word]], rows[entry.lemma]
        is_frequent = entry.zipf > entries[lemma_row].zipf - config.inflection_zipf_gap
        in_corpus = vector.any() and vectors[lemma_row].any()
        return bool(is_frequent and in_corpus and vector @ vectors[lemma_row] < config.min_inflection_cosine)

    return [replace(entry, lemma=entry.word) if is_unrelated(entry) else entry for entry in entries]


@dataclass(frozen=True)
class CorpusVectors:
    """One language's conditioned corpus vectors, with zeros for the words that the corpus lacks."""

    lemmas: Array  # unit vectors
    offsets: Array  # for every entry, the difference from its lemma

    @classmethod
    def from_entries(cls, words: WordList, vectors: Array) -> CorpusVectors:
        """Give a lemma the mean of its entries' `vectors`, weighted by their frequencies."""
        frequencies = np.array([10**entry.zipf for entry in words.entries], np.float32)
        lemmas = l2_normalize(csr_array((frequencies, (words.lemma_indices, np.arange(len(vectors))))) @ vectors)
        return cls(lemmas, (vectors - lemmas[words.lemma_indices]) * vectors.any(axis=1, keepdims=True))

    @property
    def in_corpus(self) -> Array:
        return np.asarray(self.lemmas.any(axis=1))


@dataclass(frozen=True)
class JoinedEmbeddings:
    lemmas: Array  # unit vectors
    offsets: Array  # what the corpus adds to every entry
    corpus_projection: Array  # from the language's corpus vectors to the joined space


def _compute_weights(words: WordList, corpus: CorpusVectors, weight: float, listed_fractions: Array) -> Array:
    unlisted_fractions = (1 - listed_fractions) * corpus.in_corpus
    return np.asarray(weight + (words.config.corpus.unlisted_weight - weight) * unlisted_fractions, np.float32)[:, None]


def join_english(words: WordList, semantic: Array, corpus: CorpusVectors, listed_fractions: Array) -> JoinedEmbeddings:
    """Concatenate and reduce `semantic` and `corpus`. `listed_fractions` is the use that a dictionary explains."""
    config, in_corpus = words.config.corpus, corpus.in_corpus
    estimates = semantic @ fit_ridge(semantic[in_corpus], corpus.lemmas[in_corpus], config.estimate_penalty)
    weights = _compute_weights(words, corpus, config.english_weight, listed_fractions)
    joined = l2_normalize(np.hstack([semantic, weights * np.where(in_corpus[:, None], corpus.lemmas, estimates)]))
    mean = joined[:FREQUENT_WORD_COUNT].mean(0)
    _, axes = compute_principal_axes(joined[:FREQUENT_WORD_COUNT] - mean)
    projection = equalize_variances(axes[:, : config.output_dim])
    corpus_projection = projection[semantic.shape[1] :]
    offsets = config.inflection_weight * corpus.offsets @ corpus_projection
    return JoinedEmbeddings(l2_normalize((joined - mean) @ projection), offsets, corpus_projection)


def join_foreign(
    words: WordList,
    features: LemmaFeatures,
    corpus: CorpusVectors,
    english: JoinedEmbeddings,
    english_corpus: CorpusVectors,
) -> JoinedEmbeddings:
    """Rotate the corpus vectors onto the English ones, and add them to the text embeddings, in the joined space."""
    config, text = words.config.corpus, features.text
    pairs = find_mutual_translations(text[: config.alignment_word_count], english.lemmas[: config.alignment_word_count])
    rotation = fit_procrustes(corpus.lemmas[pairs[:, 0]], english_corpus.lemmas[pairs[:, 1]])
    projection = rotation @ english.corpus_projection
    weights = _compute_weights(words, corpus, config.foreign_weight, features.listed_fractions)
    lemmas = l2_normalize(text + weights * (corpus.lemmas @ projection))
    return JoinedEmbeddings(lemmas, config.inflection_weight * corpus.offsets @ projection, projection)
