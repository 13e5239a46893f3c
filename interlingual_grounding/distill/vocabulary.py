"""Select a language's vocabulary, and group its entries by lemma."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, eye_array

from ..errors import InputError
from ..immutable import Array
from ..tokenization import normalize_word, split_words
from ..tokenization.vocabulary import Vocabulary
from ..vectors import WordVectors
from ..vectors.linalg import fit_ridge, l2_normalize
from .config import DistillConfig, VocabularyConfig
from .lexicon import CONCRETE_CATEGORIES, Dictionary, WordNet
from .spelling import PHRASE_PATTERN, Entry, Speller, get_zipf, load_lemmas

# In every vocabulary: small numbers, years, and round numbers.
NUMBERS = sorted(
    {*range(101), *range(1900, 2031), *(n * 10**power for n in range(10, 100, 5) for power in range(1, 6))}
)


def add_headwords(
    dictionary: Dictionary, headword_counts: Mapping[str, int], language: str, config: VocabularyConfig
) -> Dictionary:
    """Add the headwords of further dictionaries. `headword_counts` gives the number of those that list a word."""
    lemmas = load_lemmas(language)

    def is_valid_headword(word: str) -> bool:
        # A variant is more often an inflection of a better-attested word, or that word at the start of a sentence.
        base_words = lemmas.get(word, word), word.lower()
        is_variant = any(headword_counts.get(base, 0) > headword_counts[word] for base in base_words)
        is_idiom = " " in word and not word.split()[-1].istitle()
        is_english = word.islower() and get_zipf(word, "en") > get_zipf(word, language) + config.english_zipf_gap
        return not (is_variant or is_idiom or is_english)

    def is_plural(word: str) -> bool:  # the WordNet links contain many plurals that have one unusual sense
        lemma = lemmas.get(word, "")
        return word[0].isupper() and word not in headword_counts and lemma.istitle() and lemma in headword_counts

    added: dict[str, list[str]] = {word: [] for word in filter(is_valid_headword, headword_counts)}
    retained = {word: senses for word, senses in dictionary.senses.items() if not is_plural(word)}
    return Dictionary(added | retained, dictionary.inflections)


def add_spellings(dictionary: Dictionary, words: Iterable[str], language: str) -> Dictionary:
    """Accept `words` and their plurals as correctly spelled if they are frequent, without adding the rare ones."""
    lemmas = load_lemmas(language)
    singulars = {word: word for word in words if word.isalpha() and word not in lemmas}
    plurals = {f"{word}s": word for word in singulars if f"{word}s" not in lemmas}
    return replace(dictionary, inflections=plurals | singulars | dictionary.inflections)


def remove_inflected_headwords(dictionary: Dictionary, wordnet: WordNet, config: DistillConfig) -> Dictionary:
    """Drop the English headwords that are mostly another word's inflection: "days" and "going", but not "glasses"."""
    lemmas, senses_by_word = load_lemmas("en"), wordnet.group_senses_by_word()

    def is_inflection(word: str) -> bool:
        lemma, senses = lemmas.get(word, word), senses_by_word.get(word, [])
        expected_count = config.senses.tagged_corpus_size * 10 ** (get_zipf(word, "en") - 9)
        tagged_count = 1 + sum(wordnet.usage[word.lower(), sense][1] for sense in senses)
        categories = {wordnet.synsets[sense].category for sense in (*senses, *dictionary.senses[word])}
        is_concrete = not categories.isdisjoint(CONCRETE_CATEGORIES)  # a saw, or pants
        is_explained = tagged_count >= config.vocabulary.min_tagged_fraction * expected_count
        return lemma in dictionary.senses and lemma != word and not (is_explained or is_concrete)

    retained = {word: senses for word, senses in dictionary.senses.items() if not is_inflection(word)}
    return Dictionary(retained, dictionary.inflections)


def _is_common_wordnet_word(
    word: str, zipfs: list[float], senses: list[str], wordnet: WordNet, config: VocabularyConfig
) -> bool:
    """Return whether a word or phrase of WordNet is in use, as most are not. `zipfs` has one value per token."""
    if any(wordnet.usage[word.lower(), sense][1] for sense in senses):
        return True
    if len(zipfs) == 1:
        return zipfs[0] >= (config.min_wordnet_zipf if word.islower() else config.min_wordnet_name_zipf)
    is_concrete = any(wordnet.synsets[sense].category in CONCRETE_CATEGORIES for sense in senses)
    is_taxon = word.startswith(("genus ", "family ", "order ", "class "))
    is_preferred_name = any(word in wordnet.synsets[sense].words[:2] for sense in senses)
    return is_concrete and not is_taxon and is_preferred_name and min(zipfs) >= config.min_wordnet_phrase_zipf


def create_entry(word: str, language: str, config: VocabularyConfig, phrase_discount: float = 0) -> Entry:
    """Create the entry of a lemma. The frequency of a phrase is estimated from its words, minus `phrase_discount`."""
    zipfs = [get_zipf(token, language) for token in split_words(word)] or [0]
    phrase_zipf = min(config.max_phrase_zipf, min(zipfs) - config.phrase_zipf_gap) - phrase_discount
    zipf = zipfs[0] if len(zipfs) == 1 else phrase_zipf
    return Entry(word, word, max(zipf, config.min_zipf), is_measured=len(zipfs) == 1 and zipf > 0)


def _create_dictionary_entries(speller: Speller, wordnet: WordNet | None, config: VocabularyConfig) -> Iterator[Entry]:
    """Yield the dictionary's words and phrases, with estimated frequencies."""
    for word in dict.fromkeys([*speller.headwords, *speller.wordnet_senses]):
        if not PHRASE_PATTERN.fullmatch(word) or not speller.has_native_letters(word):
            continue
        zipfs = [get_zipf(token, speller.language) for token in split_words(word)]
        is_headword = word in speller.headwords
        senses = speller.wordnet_senses.get(word, [])
        if is_headword or (wordnet and _is_common_wordnet_word(word, zipfs, senses, wordnet, config)):
            yield create_entry(word, speller.language, config, phrase_discount=0 if is_headword else 1)


def _create_extra_entries(speller: Speller, words: Sequence[str], config: VocabularyConfig) -> Iterator[Entry]:
    """Yield entries for the `words` that do not normalize like an existing entry."""
    for word in words:
        normalized = normalize_word(word, speller.language)
        if PHRASE_PATTERN.fullmatch(word) and speller.has_native_letters(word) and not speller.seen_lemmas[normalized]:
            speller.seen_lemmas[normalized].add(lemma := speller.find_lemma(word) or word)
            yield replace(create_entry(word, speller.language, config), lemma=lemma)


def _resolve_lemmas(entries: dict[str, Entry], speller: Speller) -> list[Entry]:
    """Ensure that every lemma has an entry, and that this entry is its own lemma."""
    words_by_key = {speller.to_key(word): word for word in reversed(entries)}
    for entry in list(entries.values()):
        if entry.lemma in entries:
            continue
        variant = words_by_key.get(speller.to_key(entry.lemma))
        if variant is None or (speller.record.capitalizes_nouns and entry.lemma.islower() and not variant.islower()):
            entries[entry.lemma] = Entry(entry.lemma, entry.lemma, entry.zipf - 1, is_measured=False)
        else:
            lemma = entries[variant].lemma
            entries[entry.word] = replace(entry, lemma=lemma if lemma in entries else variant)
    for word, entry in entries.items():
        # The lists give some words an inflection as their lemma. Only a German participle should stay one.
        if entry.lemma[0].isupper() or not speller.record.capitalizes_nouns:
            entries[word] = replace(entry, lemma=entries[entry.lemma].lemma)
    lemmas = {entry.lemma for entry in entries.values()}
    return [replace(entry, lemma=word) if word in lemmas else entry for word, entry in entries.items()]


def promote_phrases(entries: Sequence[Entry], phrases: Container[str], language: str, zipf: float) -> list[Entry]:
    """Raise the estimated frequency of the lowercased `phrases` to `zipf`, or to that of their rarest word."""

    def promote_entry(entry: Entry) -> Entry:
        if entry.is_measured or entry.word.isalpha() or entry.word.lower() not in phrases:
            return entry
        word_zipfs = (get_zipf(word, language) for word in split_words(entry.word))
        return replace(entry, zipf=max(entry.zipf, min(zipf, *word_zipfs)))

    return sorted(map(promote_entry, entries), key=lambda entry: -entry.zipf)


def create_number_entries(language: str) -> list[Entry]:
    import wordfreq

    return [Entry(digits, digits, wordfreq.zipf_frequency(digits, language)) for digits in map(str, NUMBERS)]


def build_vocabulary(
    language: str,
    size: int,
    config: DistillConfig,
    dictionary: Dictionary | None = None,
    wordnet: WordNet | None = None,
    extra_words: Sequence[str] = (),
) -> list[Entry]:
    """Select the `size` most frequent words, the dictionary's words and `extra_words`, sorted by frequency.

    `wordnet` is for English, and adds WordNet's attested words and concrete nouns.
    """
    import wordfreq

    if language not in wordfreq.available_languages():
        raise InputError(f"wordfreq has no word list for {language!r}. Pass 2,500 words or more as `words`.")
    speller = Speller(language, dictionary or Dictionary(), wordnet, config.spelling)
    entries: dict[str, Entry] = {}
    for key, zipf in speller.zipfs.items():
        if len(entries) >= size:
            break
        for entry in speller.create_entries(key, zipf):
            entries.setdefault(entry.word, entry)
    keys = {speller.to_key(word) for word in entries}
    listed = _create_dictionary_entries(speller, wordnet, config.vocabulary)
    added = [entry for entry in listed if speller.to_key(entry.word) not in keys]
    extra = _create_extra_entries(speller, extra_words, config.vocabulary)
    for entry in (*added, *extra, *create_number_entries(language)):
        entries.setdefault(entry.word, entry)
    return sorted(_resolve_lemmas(entries, speller), key=lambda entry: -entry.zipf)


def list_spellings(table: WordVectors, word: str) -> set[str]:
    """List `word` as given and as `table` spells it, and its lemma. A translation is correct in any of them."""
    parts = table.match(word, compose=False).parts
    return {word, *parts, *map(table.lemma, parts)}


class WordList:
    """Vocabulary entries, grouped by lemma. Distillation embeds the lemmas, and derives the inflections from them."""

    def __init__(
        self, language: str, entries: Sequence[Entry], teacher_embeddings: Array, config: DistillConfig
    ) -> None:
        self.language, self.entries, self.config = language, entries, config
        self.teacher_embeddings = teacher_embeddings  # the first teacher's centered unit vector for every entry
        rows = {entry.word: row for row, entry in enumerate(entries)}
        lemma_rows = np.array([rows[entry.lemma] for entry in entries], np.int32)
        zipfs = np.array([entry.zipf if entry.is_measured else np.nan for entry in entries], np.float16)
        self.vocabulary = Vocabulary(list(rows), language, lemma_rows, zipfs)
        self.lemma_rows, lemma_indices = np.unique(lemma_rows, return_inverse=True)  # lemma -> index in `entries`
        self.lemma_indices = lemma_indices.astype(np.int32)  # entry -> index in `lemmas`
        # Every entry's probability of being a form of every lemma. A morphological analysis may replace it.
        self.lemma_probabilities = eye_array(len(self.lemma_rows), dtype=np.float32, format="csr")[lemma_indices]
        self.lemmas = [entries[row].word for row in self.lemma_rows]
        frequencies = np.bincount(lemma_indices, [10**entry.zipf for entry in entries])
        self.zipfs = np.log10(frequencies).astype(np.float32)  # per lemma, summed over its inflections

    @cached_property
    def lemma_embeddings(self) -> Array:
        """The lemmas' teacher embeddings, mixed with their inflections', which reduce noise as extra prompts do."""
        inflection_rows = np.setdiff1d(np.arange(len(self.entries)), self.lemma_rows)
        lemma_indices = self.lemma_indices[inflection_rows]
        entry_counts = np.bincount(lemma_indices)[lemma_indices] + 1  # of an inflection's lemma, including itself
        weights = (self.config.text.inflections_weight / entry_counts).astype(np.float32)
        mixing = csr_array((weights, (lemma_indices, inflection_rows)), shape=(len(self.lemmas), len(self.entries)))
        return l2_normalize(self.teacher_embeddings[self.lemma_rows] + mixing @ self.teacher_embeddings)

    def expand_to_inflections(self, lemma_vectors: Array) -> Array:
        """Return one vector per entry: its lemma's, offset by the difference between their teacher embeddings."""
        config, embeddings = self.config.text, self.teacher_embeddings
        projected = embeddings @ fit_ridge(embeddings[self.lemma_rows], lemma_vectors, config.inflection_penalty)
        offsets = projected - projected[self.lemma_rows][self.lemma_indices]
        return l2_normalize(self.lemma_probabilities @ lemma_vectors + config.inflection_offset_weight * offsets)
