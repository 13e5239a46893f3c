"""The tokenizer, which turns text into table rows for training, `encode`, `match`, search and the Keras layers."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain, pairwise, repeat
from operator import add
from typing import Any, Literal, NamedTuple

from .. import limits
from ..progress import format_word_list, logger
from .composition import Composer, Subwords
from .languages import get_language_record
from .normalization import EMOJI, normalize_word, split_tokens
from .vocabulary import Vocabulary

# A row of the model's language number n, counted from 1, is `n * FOREIGN_ROW_STRIDE + row` in another language.
FOREIGN_ROW_STRIDE = 1 << 24
END_OF_TEXT = "\n"  # no word contains a line break
_CACHE_SIZE = 1 << 16
_EMOJI = re.compile(EMOJI)
_INSIDE_WORD = re.compile(r"(?<=[^\W\d])[^\w\s\x00-\x7f]+(?=[^\W\d])")

# A node of the phrase trie maps the next token's normal form to a node, and `_ENTRY` to the phrase that ends there.
type _Node = dict[str, Any]
type _Token = tuple[str, str, str, _Node]  # the token, its normal form, its lemma's, and its phrase node
_ENTRY = " "
_LEAF: _Node = {}
_PUNCTUATION: _Token = ("", "", "", _LEAF)


class Match(NamedTuple):
    """How a word gets its vector.

    Attributes:
        status: `found` as typed, `normalised` in another spelling, `composed` from parts, `foreign` from another of
            the model's languages, `corrected` as a typing error, or `missing`.
        parts: The table entries that the vector is made of.
        rows: Their rows.
        weights: Their weights in the vector, which sum to 1.
    """

    status: Literal["found", "normalised", "composed", "foreign", "corrected", "missing"]
    parts: tuple[str, ...] = ()
    rows: tuple[int, ...] = ()
    weights: tuple[float, ...] = ()


class ForeignVocabulary(NamedTuple):
    """Another language of a model, whose vectors lie in the same space."""

    row_offset: int
    tokenizer: Tokenizer
    caption_forms: frozenset[str]  # the words that training added, normalized in the asking language


_MISSING = Match("missing")


def _create_match(status: Any, parts: Iterable[tuple[str, int, float]]) -> Match:
    if not (parts := list(parts)):
        return _MISSING
    words, rows, weights = zip(*parts, strict=True)
    return Match(status, words, rows, tuple(weight / sum(weights) for weight in weights))


def _find_phrase_starts(tokens: list[_Token]) -> list[int]:
    """List the tokens that begin a phrase together with the next token, in its form or as its lemma."""
    pairs = enumerate(pairwise(tokens))
    return [index for index, (first, second) in pairs if second[1] in first[3] or second[2] in first[3]]


class Tokenizer:
    """Splits text into a vocabulary's words and phrases, and matches each to rows.

    Args:
        vocabulary: The table's words.
        list_foreign: Lists the vocabularies to ask for a word that `vocabulary` lacks. It is called on first need.
    """

    def __init__(self, vocabulary: Vocabulary, list_foreign: Callable[[], Iterable[ForeignVocabulary]] = list) -> None:
        self.vocabulary, self._list_foreign = vocabulary, list_foreign
        # No token spans white space, and the chunks between it recur, so each is parsed once.
        self._split_chunk = lru_cache(_CACHE_SIZE)(self._parse_chunk)
        self._get_token = lru_cache(_CACHE_SIZE)(self._parse_token)
        self._match_unknown = lru_cache(_CACHE_SIZE)(self._explain_unknown)

    @cached_property
    def _composer(self) -> Composer:
        return Composer(self.vocabulary)

    @cached_property
    def foreign_vocabularies(self) -> list[ForeignVocabulary]:
        return list(self._list_foreign())

    @cached_property
    def _phrase_trie(self) -> _Node:
        trie: _Node = {}
        for forms, row in self.vocabulary.phrase_rows.items():
            node = trie
            for form in forms:
                node = node.setdefault(form, {})
            node[_ENTRY] = self.vocabulary.words[row]
        return trie

    def _parse_token(self, token: str) -> _Token:
        vocabulary = self.vocabulary
        if (row := vocabulary.rows_by_word.get(token)) is not None:
            form = vocabulary.normal_forms[row]
        else:
            row, form = vocabulary.find_row(token), normalize_word(token, vocabulary.language)
        has_lemma = row is not None and vocabulary.lemmas is not None
        lemma = vocabulary.normal_forms[vocabulary.get_lemma_row(row or 0)] if has_lemma else form
        return token, form, lemma, self._phrase_trie.get(form, _LEAF)

    def _parse_chunk(self, chunk: str) -> list[_Token]:
        if chunk == END_OF_TEXT:
            return [(END_OF_TEXT, "", "", _LEAF)]
        tokens = split_tokens(chunk, self.vocabulary.language)
        return [self._get_token(token) if token else _PUNCTUATION for token in tokens]

    def split_texts(self, texts: Iterable[str], join_phrases: bool = True) -> list[str]:
        """Split `texts` into one list of words, in which `END_OF_TEXT` follows every text.

        The longest run that is a phrase of the table, such as "sea lions", is one word. A phrase's last token may be
        any form of its lemma, and punctuation ends a phrase.
        """
        chunks = chain.from_iterable(map(add, map(str.split, texts), repeat([END_OF_TEXT])))
        tokens = list(chain.from_iterable(map(self._split_chunk, chunks)))
        words, phrase_end = [token[0] for token in tokens], 0
        for start in _find_phrase_starts(tokens) if join_phrases else ():
            if start < phrase_end:
                continue
            node, index = tokens[start][3], start + 1
            while node:
                _, form, lemma, _ = tokens[index]
                next_node, index = node.get(form, _LEAF), index + 1
                if entry := next_node.get(_ENTRY) or node.get(lemma, _LEAF).get(_ENTRY):
                    words[start:index], phrase_end = [entry, *[""] * (index - start - 1)], index
                node = next_node
        return list(filter(None, words))

    def split_text(self, text: str, join_phrases: bool = True) -> list[str]:
        """Split one text into words and phrases."""
        return self.split_texts([text], join_phrases)[:-1]

    def restore_case(self, words: Sequence[str]) -> list[str]:
        """Give the words of a list their most frequent spelling, if the list's case says nothing: ei becomes Ei.

        That holds for a list in capitals, and for one in lower case unless none of its unambiguous words is a noun.
        """
        vocabulary, distinct_words = self.vocabulary, [word for word in dict.fromkeys(words) if word]
        text = "".join(distinct_words)
        is_caseless = len(distinct_words) > 1 and (text.islower() or text.isupper())
        if not is_caseless or not get_language_record(vocabulary.language).capitalizes_nouns:
            return list(words)
        rows_by_word = vocabulary.rows_by_word
        spellings = {
            word: [form for form in (word.lower(), word.title()) if form in rows_by_word] for word in distinct_words
        }
        twins = {word: min(forms, key=rows_by_word.__getitem__) for word, forms in spellings.items() if len(forms) == 2}
        unambiguous = [forms[0] for forms in spellings.values() if len(forms) == 1]
        if text.islower() and unambiguous and not any(map(str.istitle, unambiguous)):
            twins = {word: word for word in twins}
        if twins:
            logger.warning(
                f"These words exist with and without a capital, and are read as: {format_word_list([*twins.values()])}."
            )
        return [twins.get(word, word) if text.islower() else word for word in words]

    def _match_rows(self, status: str, subwords: Subwords) -> Match:
        return _create_match(status, [(self.vocabulary.words[row], row, weight) for row, weight in subwords])

    def match_word(self, word: str, compose: bool = True) -> Match:
        """Match one result of `split_text`. `compose` also allows composition and the other languages."""
        if (row := self.vocabulary.find_row(word)) is not None:
            entry = self.vocabulary.words[row]
            return Match("found" if entry == word else "normalised", (entry,), (row,), (1.0,))
        return self._match_unknown(word) if compose else _MISSING

    def _find_foreign(self, word: str, vocabularies: Iterable[ForeignVocabulary]) -> Match:
        """Return the most frequent match in other languages. An emoji matches in English."""
        matches = []
        for row_offset, tokenizer, _ in vocabularies:
            match = tokenizer._match_emoji(word) if _EMOJI.fullmatch(word) else tokenizer.match_word(word, False)
            if match.rows:
                matches.append(match._replace(status="foreign", rows=tuple(row_offset + row for row in match.rows)))
        return min(matches, key=lambda match: match.rows[0] % FOREIGN_ROW_STRIDE, default=_MISSING)

    def _match_emoji(self, emoji: str) -> Match:
        is_english = self.vocabulary.language.partition("_")[0] == "en"
        name = unicodedata.name(emoji, "").lower()
        if ord(emoji) <= 0xFFFF:  # an older symbol's name describes its glyph in print: ❤ is a "heavy black heart"
            name = re.sub(r"\b(heavy|medium|black|white) ", "", name)
        return self._match_phrase(name) if is_english else _MISSING

    def _explain_unknown(self, word: str) -> Match:
        """Prefer a word that training added in another language, then a composition, then any foreign word."""
        form = normalize_word(word, self.vocabulary.language)
        match = self._find_foreign(word, (other for other in self.foreign_vocabularies if form in other.caption_forms))
        if not match.rows and _EMOJI.fullmatch(word):
            match = self._match_emoji(word)
        elif not match.rows:
            match = self._match_rows("composed", self._composer.compose_word(word))
        return match if match.rows else self._find_foreign(word, self.foreign_vocabularies)

    def _match_phrase(self, text: str) -> Match:
        """Average the words of `text`, if the matched ones have most of its letters."""
        words = self.split_text(text)
        # A symbol inside a word, as in Br¸cke, is a letter that was decoded with the wrong encoding.
        symbols = [run for run in _INSIDE_WORD.findall(text) if run[0] not in "´’" and not _EMOJI.match(run)]
        if len(words) > limits.CAPTION_WORDS or any(unicodedata.category(run[0])[0] == "S" for run in symbols):
            return _MISSING
        parts, letter_balance, status = [], 0, "composed"
        for word in words:
            match = self.match_word(word)
            if not match.rows and self._composer.is_negation_prefix(word):
                return _MISSING
            letter_balance += len(word) if match.rows else -len(word)
            status = "foreign" if match.status == "foreign" else status
            for part, row, weight in zip(*match[1:], strict=True):
                rank = row % FOREIGN_ROW_STRIDE + 1  # frequent words, such as articles, say little about a phrase
                is_discounted = len(words) > 1 and row != self._composer.negation_row
                parts.append((part, row, weight * (rank / (rank + 100) if is_discounted else 1)))
        return _create_match(status, parts) if letter_balance > 0 else _MISSING

    def _find_solid_spelling(self, text: str) -> int | None:
        """Find "e-mail" and "sea gull" as one word, but neither "he'll" as "hell" nor "the rapist" as "therapist"."""
        tokens = split_tokens(text, self.vocabulary.language)
        if not all(map(str.isalpha, tokens)) or "".join(tokens) != re.sub(r"[-'’_\s]", "", text):
            return None
        function_words = get_language_record(self.vocabulary.language).morphology.function_words.split()
        is_phrase = any(word in function_words or len(word) < 3 for word in text.lower().split())
        return None if is_phrase or len(self.split_text(text)) < 2 else self.vocabulary.find_row("".join(tokens))

    def match_text(self, text: str, compose: bool = True, correct: bool = False) -> Match:
        """Match a word or a phrase as a user typed it. With `correct`, an unknown word may be a typing error."""
        match = self.match_word(text, compose=False)
        if not match.rows and compose:
            row = self._find_solid_spelling(text)
            match = self._match_phrase(text) if row is None else self._match_rows("composed", [(row, 1.0)])
        # A mistyped word often splits into two by chance, and is seldom one stem with an affix.
        is_doubtful = match.status == "foreign" or len(match.rows) != 1
        if correct and is_doubtful and self._composer.negation_row not in match.rows:
            row = self._composer.find_correction(text)
            return match if row is None else self._match_rows("corrected", [(row, 1.0)])
        return match
