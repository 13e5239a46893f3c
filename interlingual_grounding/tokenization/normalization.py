"""Normalize text and split it into tokens.

The patterns are valid both for the `regex` module and for RE2, so that the TensorFlow graph applies the same ones.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from .languages import get_language_record, parse_short_forms

# Soft hyphen, zero-width and direction marks, Arabic vowel marks and tatweel: none of them changes the word.
IGNORED_CHARACTERS = re.compile(
    "[\u00ad\u061c\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe0f\ufeff"
    "\u0610-\u061a\u0640\u064b-\u065f\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed]"
)
DAGGER_ALEF = "\u0670"
# A dagger alef is a long vowel, which modern spelling writes as an alef, except after ى and in a closed class of
# words: the demonstratives, لكن, the name of God and الرحمن.
DAGGER_ALEF_REWRITES = (
    ("(ى)\u0670|(ه)\u0670([ذؤ])|(ذ)\u0670(ل)|(رحم)\u0670", r"\1\2\3\4\5\6"),
    ("([لاإ]ل)\u0670(ه)|(ل)\u0670(ئ|كن)", r"\1\2\3\4"),
    ("و\u0670(ة)|\u0670", r"ا\1"),
)
_APOSTROPHES = dict.fromkeys("’‘´ʼ", "'")
EMOJI = "[\u2600-\u27bf\u2b50\U0001f300-\U0001f3fa\U0001f400-\U0001faff]"  # without the skin tone modifiers
# A dotted abbreviation, a number with a sign or separators, a word, or an emoji. U+FFFD marks an undecodable byte,
# which must not split its word into fragments.
TOKEN = (
    rf"(?:\pL\.){{2,}}|−?\p{{Nd}}+(?:[.,/⁄٫٬]\p{{Nd}}+)+|−\p{{Nd}}+|[\pL\pN{'\ufffd'}][\pL\pM\pN{'\ufffd'}]*|{EMOJI}"
)
PUNCTUATION = r"[^\pL\pM\pN\pZ\s'_-]"  # ends a phrase, whereas a hyphen, an apostrophe or an underscore is part of one
_COMMON_REWRITES = ((r"(^|[\s(\[])-(\p{Nd})", r"\1−\2"), (r"(^|\s)-+(\s|$)", " . "))  # a minus sign, and a dash


def clean_text(text: str) -> str:
    """Remove the differences that only the encoding or the typesetting makes. Case is kept."""
    if text.isascii():
        return text
    # NFKC comes first, so that a hamza above is composed with its letter before the vowel marks are removed.
    text = IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKC", replace_strings(text, _APOSTROPHES)))
    for pattern, replacement in DAGGER_ALEF_REWRITES if DAGGER_ALEF in text else ():
        text = re.sub(pattern, replacement, text)
    return unicodedata.normalize("NFC", text)


def replace_strings(text: str, replacements: Mapping[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _fold_case(text: str, language: str) -> str:
    record = get_language_record(language)
    if text.isascii() and not record.before_case and not record.same_letters:
        return text.lower()
    text = replace_strings(clean_text(text), record.before_case).casefold()  # which also turns ß into ss
    return replace_strings(clean_text(text), record.same_letters)


def normalize_word(word: str, language: str) -> str:
    """Return the normal form, which all spellings of a word share.

    >>> normalize_word("Straße", "de")
    'strasse'
    """
    return _fold_case(word, language).strip()


def normalize_words(words: Sequence[str], language: str) -> list[str]:
    """Normalize a whole vocabulary, whose words contain no line break, in a few passes over one string."""
    return list(map(str.strip, _fold_case("\n".join(words), language).split("\n"))) if words else []


def generate_spellings(word: str, language: str) -> Iterator[str]:
    """Yield `word` as typed, then cleaned, then in lower case."""
    yield word
    yield (cleaned := clean_text(word).strip())
    yield replace_strings(cleaned, get_language_record(language).before_case).lower()


def get_rewrites(language: str) -> tuple[tuple[str, str], ...]:
    """Return the substitutions that precede splitting, as patterns with their replacements."""
    record = get_language_record(language)
    expansions = [
        (rf"(?i)({r'\pL' if is_suffix else r'^|\PL'}){pattern}($|\PL)", rf"\1{expansion}\2")
        for is_suffix, pattern, expansion in parse_short_forms(record.short_forms)
    ]
    return *expansions, *record.rewrites, *_COMMON_REWRITES


@cache
def _compile_patterns(language: str) -> tuple[Any, list[tuple[Any, str]]]:
    import regex  # unlike `re`, it knows Unicode's character classes

    rewrites = [(regex.compile(pattern), replacement) for pattern, replacement in get_rewrites(language)]
    return regex.compile(f"({TOKEN})|{PUNCTUATION}"), rewrites


def split_tokens(text: str, language: str = "") -> list[str]:
    """Split `text` into tokens, with "" for each punctuation mark. Case is kept, for cased tables to use.

    >>> split_tokens("I don't, U.S. 2.5", "en")
    ['I', 'do', 'not', '', 'USA', '2.5']
    """
    text = clean_text(text)
    if text.isalpha():  # as most whitespace-separated pieces are
        return [text]
    if text.endswith((".", ",")) and text[:-1].isalpha():
        return [text[:-1], ""]
    pattern, rewrites = _compile_patterns(language)
    for rewrite, replacement in rewrites if not text[:-1].isalpha() else ():
        text = rewrite.sub(replacement, text)
    tokens: list[str] = pattern.findall(text)
    return tokens


def split_words(text: str, language: str = "") -> list[str]:
    """Split `text` into tokens, without the punctuation.

    >>> split_words("Ein T-Shirt, rot.")
    ['Ein', 'T', 'Shirt', 'rot']
    """
    return list(filter(None, split_tokens(text, language)))
