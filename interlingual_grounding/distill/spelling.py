"""Restore the spelling of the words in a frequency list, and lemmatize them.

wordfreq's keys are case-folded, with ss for ß, and include names, noise and foreign words. Lemma lists and the
dictionary give the valid words and their spellings. spaCy's cased frequencies select the dominant spelling.
"""

import gzip
import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import orjson
import regex

from ..tokenization import get_language_record, normalize_word
from .config import SpellingConfig
from .lexicon import Dictionary, WordNet

WORD_PATTERN = regex.compile(r"\p{L}[\p{L}\p{M}]*\d?|\p{L}+\d\p{L}+")
PHRASE_PATTERN = regex.compile(r"[\p{L}\p{M}]+(?:(?:[ -]|'s? ?)[\p{L}\p{M}]+){0,2}")  # up to three words
# simplemma's lists for these languages take corrections from treebanks that are under CC BY-NC-SA: GUM and PADT.
NON_COMMERCIAL_LEMMA_LISTS = ("en", "ar")


@dataclass(frozen=True)
class Entry:
    """A vocabulary entry. `zipf` is the log10 of its frequency per billion words, estimated unless `is_measured`."""

    word: str
    lemma: str
    zipf: float = 0
    is_measured: bool = True


@cache
def load_zipfs(language: str) -> dict[str, float]:
    import wordfreq

    return {key: 9 + math.log10(frequency) for key, frequency in wordfreq.get_frequency_dict(language).items()}


def get_zipf(word: str, language: str) -> float:
    """Return the Zipf frequency of `word` over all its spellings, or 0 if it is not in the frequency list."""
    return load_zipfs(language).get(word.casefold(), 0.0)


def _load_lookup_table(name: str) -> Any:
    """Load a table of spacy-lookups-data, or an empty one if the language has none."""
    path = files("spacy_lookups_data") / "data" / f"{name}.json.gz"
    return orjson.loads(gzip.decompress(path.read_bytes())) if path.is_file() else {}


def _derive_lemmas(language: str) -> dict[str, str]:
    """Lemmatize the frequency list by WordNet's suffix rules and exceptions. The most frequent stem is used."""
    index, exceptions, rules = (_load_lookup_table(f"{language}_lemma_{name}") for name in ("index", "exc", "rules"))
    stems: dict[str, list[str]] = defaultdict(list)
    nouns = set(index.get("noun", ()))
    for word_class, words in index.items():
        lemma_set = set(words)
        for key in load_zipfs(language).keys() - (nouns if word_class == "adj" else set()):  # "cooler" is a noun
            suffixes = [(suffix, ending) for suffix, ending in rules.get(word_class, ()) if key.endswith(suffix)]
            regular = [key.removesuffix(suffix) + ending for suffix, ending in suffixes]
            candidates = [stem for stem in regular if stem in lemma_set and len(stem) > 1 and key != stem + stem[-1]]
            stems[key] += exceptions.get(word_class, {}).get(key, candidates)
    # Of "hope" and "hop", "hoping" derives from the longer one, since the other would double its consonant.
    stems = {key: [stem for stem in options if f"{stem}e" not in options] for key, options in stems.items()}
    lemmas = {key: max(options, key=lambda stem: get_zipf(stem, language)) for key, options in stems.items() if options}
    plurals = [key for key, lemma in lemmas.items() if key == f"{lemma}s" and key not in nouns]  # not "Adams"
    return lemmas | {key.title(): lemmas[key].title() for key in plurals}


@lru_cache(maxsize=1)
def load_lemmas(language: str) -> Mapping[str, str]:
    """Map a language's word forms to their lemmas."""
    from simplemma.strategies.dictionaries import DefaultDictionaryFactory

    if language in NON_COMMERCIAL_LEMMA_LISTS:
        return _derive_lemmas(language)
    try:
        return dict(DefaultDictionaryFactory().get_dictionary(language))
    except ValueError:  # simplemma does not support the language
        return {}


def load_cased_frequencies(language: str) -> dict[str, dict[str, float]]:
    """Map every case-folded word to the relative frequencies of its spellings. Few languages have this data."""
    frequencies: dict[str, dict[str, float]] = defaultdict(dict)
    for word, log_probability in _load_lookup_table(f"{language}_lexeme_prob").items():
        if word.casefold() in load_zipfs(language):
            frequencies[word.casefold()][word] = math.exp(log_probability)
    return frequencies


def _get_script(character: str) -> str:
    return unicodedata.name(character, "?").split()[0]


class Speller:
    """Converts the keys of a frequency list to vocabulary entries. It records them, to reject later misspellings."""

    def __init__(self, language: str, dictionary: Dictionary, wordnet: WordNet | None, config: SpellingConfig) -> None:
        self.language, self.record, self.zipfs = language, get_language_record(language), load_zipfs(language)
        self.config, self.headwords = config, dictionary.senses
        self.wordnet_senses, self.usage = (wordnet.group_senses_by_word(), wordnet.usage) if wordnet else ({}, {})
        self.lemmas = {**load_lemmas(language), **dictionary.inflections}
        self.cased_frequencies = load_cased_frequencies(language)
        self.spellings = defaultdict(list)
        for word in {*self.lemmas, *self.headwords, *self.wordnet_senses}:
            self.spellings[self.to_key(word)].append(word)
        self.seen_lemmas: dict[str, set[str]] = defaultdict(set)  # of the entries so far, by normalized word
        script_counts = Counter(_get_script(key[0]) for key in list(self.zipfs)[:2000])
        self.scripts = {script for script, count in script_counts.items() if count > 100}

    def to_key(self, word: str) -> str:
        """Convert `word` to wordfreq's spelling."""
        return normalize_word(word, self.language) if self.record.before_case else word.casefold()

    def has_native_letters(self, word: str) -> bool:
        letters = set(filter(str.isalpha, word))
        return letters.isdisjoint(self.record.foreign_letters) and set(map(_get_script, letters)) <= self.scripts

    def is_foreign(self, key: str) -> bool:
        donor_zipf = max(load_zipfs(donor).get(key, 0) for donor in self.record.donor_languages)
        is_common = self.zipfs[key] > self.config.common_zipf and not self.record.foreign_letters
        max_gap = self.config.common_foreign_zipf_gap if is_common else self.config.foreign_zipf_gap
        return donor_zipf - self.zipfs[key] > max_gap

    def _is_name(self, key: str) -> bool:
        """Return whether `key` is nearly always capitalized, in a language that capitalizes only names."""
        frequencies = self.cased_frequencies.get(key, {})
        min_frequency = self.config.min_name_capitalization * sum(frequencies.values())
        return frequencies.get(key.title(), 0) > min_frequency and not self.record.capitalizes_nouns

    def _is_transliterated(self, key: str) -> bool:
        """Return whether `key` transliterates a more frequent word, as "fuer" does "für"."""
        original = key
        for letter, transliteration in self.record.transliterations.items():
            original = original.replace(transliteration, letter)
        return self.zipfs.get(original, 0) > self.zipfs[key] + self.config.transliteration_zipf_gap

    def _get_listed_lemma(self, word: str) -> str:
        lemma = self.lemmas.get(word, word)
        # The lemma lists mistake some nouns for capitalized verbs, such as "Gabel" for "gabeln".
        is_noun = word[0].isupper() and lemma[:1].islower() and word.lower() not in self.lemmas
        return word if word in self.headwords or is_noun or not PHRASE_PATTERN.fullmatch(lemma) else lemma

    def find_lemma(self, word: str) -> str | None:
        """Lemmatize `word`. Return None if no list contains it."""
        is_listed = word in self.headwords or word in self.lemmas or word in self.wordnet_senses
        return self._get_listed_lemma(word) if is_listed else None

    def _rank_spellings(self, key: str, words: list[str]) -> list[tuple[str, float]]:
        """Pair the spellings of `key` with their fractions of its occurrences, the preferred spelling first."""
        defaults = {word: 1.0 if word.islower() else self.config.default_capitalized_frequency for word in words}
        frequencies = self.cased_frequencies.get(key) or defaults
        fractions = {word: frequencies.get(word, 0) / sum(frequencies.values()) for word in words}

        def score_spelling(word: str) -> float:
            is_common_word = word.islower() and len(word) > 1 and word in self.headwords
            is_preferred = is_common_word and not self.record.capitalizes_nouns
            return fractions[word] * (self.config.common_noun_preference if is_preferred else 1)

        return [(word, fractions[word]) for word in sorted(words, key=score_spelling, reverse=True)]

    def _count_tagged_uses(self, word: str) -> int:
        return sum(self.usage[word.lower(), sense][1] for sense in self.wordnet_senses.get(word, ()))

    def _is_distinct_word(self, word: str, fraction: float, preferred: str, zipf: float) -> bool:
        """Return whether `word` is a different word from the `preferred` spelling: essen and Essen, Maße and Masse."""
        lemma, preferred_lemma = self._get_listed_lemma(word), self._get_listed_lemma(preferred)
        if lemma == preferred_lemma or len(word) == 1:
            return False
        senses = set(self.headwords.get(lemma) or self.wordnet_senses.get(lemma, []))
        is_unlinked_headword = lemma in self.headwords and not senses
        has_new_senses = is_unlinked_headword or not senses <= set(self.headwords.get(preferred_lemma, ()))
        config = self.config
        if word.lower() != preferred.lower():  # it may be an obsolete spelling, such as "daß"
            return has_new_senses and fraction > (config.eszett_fraction if "ß" in word else config.variant_fraction)
        if word.islower() and not self.record.capitalizes_nouns and word not in self.headwords:
            return fraction > config.name_fraction  # a rarer lowercase spelling, as in "french", is an error
        if word.islower():
            return fraction > config.lowercase_fractions[word == lemma and has_new_senses]
        if self.record.capitalizes_nouns:
            is_noun = lemma[0].isupper() and zipf < config.max_capitalized_zipf
            return is_noun and fraction > config.noun_fractions[has_new_senses]
        is_attested = self._count_tagged_uses(word) >= max(config.min_name_uses, self._count_tagged_uses(preferred) / 2)
        return word == lemma and has_new_senses and (fraction > config.name_fraction or is_attested)

    def create_entries(self, key: str, zipf: float) -> list[Entry]:
        """Create one entry per distinct word that is spelled `key` in the frequency list."""
        if not WORD_PATTERN.fullmatch(key) or not self.has_native_letters(key):
            return []
        words = sorted(self.spellings.get(key, ()))
        if self.is_foreign(key) and not self._is_name(key):
            is_english = bool(self.wordnet_senses) and zipf > self.config.min_english_homograph_zipf
            words = [word for word in words if word in self.headwords or "ß" in word or is_english]
            if not words and not is_english:
                return []
        if self._is_transliterated(key) and not any(word in self.headwords for word in words):
            return []
        if not words:
            return self._create_unlisted_entries(key, zipf)
        frequencies = self.cased_frequencies.get(key, {})
        dominant = max(frequencies, key=frequencies.__getitem__, default="")
        # The lists may contain a function word only as a name, such as "Bin", or a name only as a word, such as "Mike".
        if dominant not in words and (dominant.islower() or self._is_name(key)):
            words.append(dominant)
        elif dominant.istitle() and all(map(str.isupper, words)) and not self.record.capitalizes_nouns:
            words.append(key)  # "Oh" mostly starts a sentence, and the lists have only "OH"
        entries: list[Entry] = []
        for word, fraction in self._rank_spellings(key, words):
            if not all(self._is_distinct_word(word, fraction, entry.word, zipf) for entry in entries):
                continue
            lemma, normalized = self.find_lemma(word) or word, normalize_word(word, self.language)
            if normalize_word(lemma, self.language) == normalized and not lemma[0].isupper():  # a misspelled lemma
                word = lemma
            if lemma not in self.seen_lemmas[normalized]:
                self.seen_lemmas[normalized].add(lemma)
                low, high = self.config.second_spelling_range
                word_zipf = zipf + math.log10(min(max(fraction, low), high)) if entries else zipf
                entries.append(Entry(word, lemma, word_zipf))
        return entries

    def is_frequent(self, key: str, zipf: float) -> bool:
        """Return whether `key` is frequent enough to be a word without being listed. A stretched "sooo" never is."""
        min_zipf = self.config.min_unlisted_short_zipf if len(key) <= 3 else self.config.min_unlisted_zipf
        return zipf >= min_zipf and not regex.search(r"(\D)\1\1", key)

    def _create_unlisted_entries(self, key: str, zipf: float) -> list[Entry]:
        word, _ = self._rank_spellings(key, list(self.cased_frequencies.get(key) or [key]))[0]
        lemma, normalized = self.find_lemma(word), normalize_word(key, self.language)
        # A word that normalizes like a more frequent one is a misspelling of it.
        if self.seen_lemmas[normalized] or (lemma is None and not self.is_frequent(key, zipf) and self.lemmas):
            return []
        self.seen_lemmas[normalized].add(lemma or word)
        return [Entry(word, lemma or word, zipf)]
