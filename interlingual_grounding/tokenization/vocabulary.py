"""A language's word list, and the indexes that find a word's row in any spelling."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .. import limits
from ..errors import InputError
from ..immutable import Array, ReadOnlyDict, ReadOnlyList, freeze_array
from .languages import check_language, get_language_record
from .morphology import strip_prefixes, strip_suffixes
from .normalization import generate_spellings, normalize_word, normalize_words, replace_strings, split_words

MAX_PHRASE_TOKENS = 4
_MIN_STEM_LENGTH = 3
_DOMINANT_FORM_ZIPF_GAP = 0.7  # five times as frequent
DEFAULT_ZIPF = 1.5  # assumed for the words after the last one that has a frequency


def _index_first_rows(keys: list[str]) -> zip[tuple[str, int]]:
    """Pair each key with its row, in reverse, so that a dictionary keeps the first row of a repeated key."""
    return zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True)


def check_word_lengths(words: Sequence[str]) -> None:
    if len(longest := max(words, key=len, default="")) > limits.WORD_CHARACTERS:
        raise InputError(f"The word {longest[:30]!r}... is past the limit of {limits.WORD_CHARACTERS:,} characters.")


class Vocabulary:
    """A word list, most frequent first. Its indexes are built on first use, and shared by all vectors over it.

    Args:
        words: The words and phrases.
        language: The language code.
        lemmas: The row of each word's lemma.
        zipfs: The log10 of each word's frequency per billion words, or NaN.
        listed_mask: Whether a dictionary gave each word's meaning. The other words have less reliable vectors.
    """

    def __init__(
        self,
        words: Sequence[str],
        language: str,
        lemmas: Array | None = None,
        zipfs: Array | None = None,
        listed_mask: Array | None = None,
    ) -> None:
        self.words = ReadOnlyList(words)
        self.language = check_language(language)
        self.lemmas = None if lemmas is None else freeze_array(lemmas)
        self.zipfs = None if zipfs is None else freeze_array(zipfs)
        self.listed_mask = None if listed_mask is None else freeze_array(listed_mask)
        if "\n" in "".join(self.words):
            raise InputError("A word cannot contain a line break.")
        if any(column is not None and column.shape != (len(self.words),) for column in (lemmas, zipfs, listed_mask)):
            raise InputError(
                f"`lemmas`, `zipfs` and `listed_mask` need one value for each of {len(self.words):,} words."
            )
        if lemmas is not None and ((lemmas < 0) | (lemmas >= len(lemmas))).any():
            raise InputError(f"`lemmas` must contain row indices from 0 to {len(lemmas) - 1}.")

    def __len__(self) -> int:
        return len(self.words)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.words, self.language, self.lemmas, self.zipfs, self.listed_mask)

    def select_rows(self, rows: Array) -> Vocabulary:
        """Keep the words in `rows`, which are sorted. A word whose lemma is dropped becomes its own lemma."""
        lemmas = None
        if self.lemmas is not None:
            is_retained = np.isin(self.lemmas[rows], rows)
            lemmas = np.searchsorted(rows, np.where(is_retained, self.lemmas[rows], rows)).astype(np.int32)
        words = [self.words[row] for row in rows.tolist()]
        columns = (None if column is None else column[rows] for column in (self.zipfs, self.listed_mask))
        return Vocabulary(words, self.language, lemmas, *columns)

    def truncate(self, limit: int) -> Vocabulary:
        """Keep the `limit` most frequent words."""
        return self.select_rows(np.arange(min(limit, len(self))))

    def extend_with(self, words: Sequence[str], lemma_indices: Array) -> Vocabulary:
        """Append `words`, of unknown frequency. `lemma_indices` gives each one's lemma among them."""
        lemmas = None if self.lemmas is None else np.append(self.lemmas, len(self) + lemma_indices).astype(np.int32)
        zipfs = None if self.zipfs is None else np.append(self.zipfs, np.full(len(words), np.nan, self.zipfs.dtype))
        listed_mask = None if self.listed_mask is None else np.append(self.listed_mask, np.ones(len(words), bool))
        return Vocabulary([*self.words, *words], self.language, lemmas, zipfs, listed_mask)

    @cached_property
    def rows_by_word(self) -> dict[str, int]:
        """Each word's row, by its exact spelling."""
        return ReadOnlyDict(_index_first_rows(self.words))

    @cached_property
    def normal_forms(self) -> list[str]:
        return normalize_words(self.words, self.language)

    def _transliterate_text(self, text: str) -> str:
        return replace_strings(text, get_language_record(self.language).transliterations)

    @cached_property
    def rows_by_normal_form(self) -> dict[str, int]:
        """Maps a normal form to the row of its most frequent word. A transliteration such as "kaese" is a key too."""
        rows = dict(_index_first_rows(self.normal_forms))
        joined_forms = "\n".join(self.normal_forms)
        if (transliterated := self._transliterate_text(joined_forms)) != joined_forms:
            for row, form in enumerate(transliterated.split("\n")):
                rows.setdefault(form, row)
        return rows

    @cached_property
    def phrase_rows(self) -> dict[tuple[str, ...], int]:
        """The rows of the entries that have several tokens, by the normal forms of those tokens."""
        rows: dict[tuple[str, ...], int] = {}
        for row, form in enumerate(self.normal_forms):
            if not form.isalnum():
                is_plain = form.replace(" ", "").isalpha()
                tokens = form.split() if is_plain else split_words(form, self.language)
                if 1 < len(tokens) <= MAX_PHRASE_TOKENS:
                    rows.setdefault(tuple(tokens), row)
        return rows

    def find_row(self, word: str) -> int | None:
        """Find `word` as typed, then cleaned, then in lower case, and last by its normal form.

        A word in capitals says nothing about its case, so it gets its most frequent spelling: EI is Ei, not ei.
        """
        if (row := self.rows_by_word.get(word)) is not None:
            return row
        _, cleaned, lower_case = generate_spellings(word, self.language)
        if (row := self.rows_by_word.get(cleaned)) is None and not cleaned.isupper():
            row = self.rows_by_word.get(lower_case)
        if row is None:
            form = normalize_word(word, self.language)
            row = self.rows_by_normal_form.get(
                form if form in self.rows_by_normal_form else self._transliterate_text(form)
            )
        return row

    def find_stem_row(self, word: str) -> int | None:
        """Find the row of the shortest known stem that remains without the inflections and clitics of `word`."""
        morphology, stems = get_language_record(self.language).morphology, [normalize_word(word, self.language)]
        stems += strip_prefixes(stems, morphology.clitics)
        stems += strip_suffixes(stems, f"{morphology.inflections} {morphology.enclitics}")
        known_stems = [stem for stem in stems if len(stem) >= _MIN_STEM_LENGTH and stem in self.rows_by_normal_form]
        return self.rows_by_normal_form[min(known_stems, key=len)] if known_stems else None

    def get_lemma_row(self, row: int) -> int:
        """Return the row of a word's lemma. A table that lists none gets it from the rules of inflection."""
        if self.lemmas is not None:
            return int(self.lemmas[row])
        return row if (stem_row := self.find_stem_row(self.words[row])) is None else stem_row

    def get_lemma_rows(self, rows: Array) -> Array:
        """Apply `get_lemma_row` to an array of any shape."""
        distinct_rows, indices = np.unique(rows, return_inverse=True)
        return np.fromiter(map(self.get_lemma_row, distinct_rows.tolist()), np.intp)[indices]

    @cached_property
    def first_appended_row(self) -> int:
        """The row after the last word with a frequency. In a distilled table, training appended all further words."""
        return len(self) if self.zipfs is None else int(np.flatnonzero(~np.isnan(self.zipfs)).max(initial=-1)) + 1

    @cached_property
    def form_zipfs(self) -> Array:
        """Every word's Zipf frequency, or else an estimate from its rank. All NaN in a table without frequencies."""
        if self.zipfs is None or np.isnan(self.zipfs).all():
            return np.full(len(self), np.nan, np.float32)
        rows = np.flatnonzero(~np.isnan(self.zipfs))
        return np.interp(np.arange(len(self)), rows, self.zipfs[rows], right=DEFAULT_ZIPF).astype(np.float32)

    @cached_property
    def lemma_zipfs(self) -> Array:
        """The `form_zipfs`, summed over the inflections of every word's lemma."""
        lemmas = np.arange(len(self)) if self.lemmas is None else self.lemmas
        return np.log10(np.bincount(lemmas, 10**self.form_zipfs)[lemmas], dtype=np.float32)

    @cached_property
    def citation_mask(self) -> Array:
        """Whether a word is a lemma, or an inflection that is far more frequent than its lemma, as "pants" is."""
        if self.lemmas is None:
            return np.ones(len(self), bool)
        is_dominant = self.form_zipfs > self.form_zipfs[self.lemmas] + _DOMINANT_FORM_ZIPF_GAP
        return np.asarray((self.lemmas == np.arange(len(self))) | is_dominant)

    def are_lemmas(self, words: Sequence[str]) -> Array:
        """Return whether the table lists every word as a lemma. A table without lemmas lists none."""
        rows = map(self.find_row, words)
        return np.array([self.lemmas is not None and row is not None and self.lemmas[row] == row for row in rows], bool)

    def get_lemma_zipfs(self, words: Sequence[str]) -> Array:
        """Return the `lemma_zipfs` of `words`, with NaN for those that the table lacks."""
        rows = map(self.find_row, words)
        return np.array([np.nan if row is None else self.lemma_zipfs[row] for row in rows], np.float32)
