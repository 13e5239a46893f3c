"""Strip the affixes that a language's `Morphology` lists, and infer the word classes that they attach to."""

import re
from collections.abc import Iterable, Mapping
from enum import IntFlag, auto
from functools import cache


@cache
def parse_affixes(affixes: str) -> tuple[tuple[str, str], ...]:
    """Parse a field of `Morphology` into pairs of an affix and the letters that it replaced."""
    return tuple((affix, replaced) for affix, _, replaced in (item.partition(">") for item in affixes.split()))


def strip_prefixes(words: Iterable[str], prefixes: str) -> list[str]:
    """List every stem that remains when one of `prefixes`, a field of `Morphology`, is removed from one of `words`."""
    rules = parse_affixes(prefixes)
    return [replaced + word[len(prefix) :] for word in words for prefix, replaced in rules if word.startswith(prefix)]


def strip_suffixes(words: Iterable[str], suffixes: str) -> list[str]:
    """List every stem that remains when one of `suffixes`, a field of `Morphology`, is removed from one of `words`."""
    rules = parse_affixes(suffixes)
    return [word[: -len(suffix)] + replaced for word in words for suffix, replaced in rules if word.endswith(suffix)]


class WordClass(IntFlag):
    """The word classes that decide which affixes and compounds are possible. A spelling may have several."""

    NOUN = auto()
    NOUN_FORM = auto()
    ADJECTIVE = auto()  # including participles
    ADJECTIVE_FORM = auto()
    INFINITIVE = auto()
    VERB_STEM = auto()
    FINITE_VERB = auto()
    PARTICLE = auto()


_PARTICLE_RANK = 5000  # particles are a closed class of frequent words, and a rare adjective's forms may be missing
_PARTICIPLE = re.compile(r"(.*nd|(?:.*ge|be|ver|er|ent|zer|über|unter|miss).+?(?:t|en)|.+iert)(e[nrsm]?)?")
ANY_CLASS = ~WordClass(0)
NOUNS, ADJECTIVES = WordClass.NOUN | WordClass.NOUN_FORM, WordClass.ADJECTIVE | WordClass.ADJECTIVE_FORM


def classify_german_word(word: str, lemma: str, rows: Mapping[str, int]) -> WordClass:
    """Infer the classes of a word of a cased German table from its lemma, and from the other forms in `rows`."""
    if word[0].isupper():
        return WordClass.NOUN if word == lemma else WordClass.NOUN_FORM
    stem, is_rare = lemma.removesuffix("n").removesuffix("e"), rows[lemma] > _PARTICLE_RANK
    if lemma.endswith("n") and any(stem + ending in rows for ending in ("t", "et", "te")):
        word_class = WordClass.INFINITIVE if word == lemma else WordClass.FINITE_VERB
    elif word != lemma:
        word_class = WordClass.ADJECTIVE_FORM | (WordClass.INFINITIVE if is_rare else 0)
    elif is_rare or any(lemma.removesuffix("e") + ending in rows for ending in ("en", "er", "es")):
        word_class = WordClass.ADJECTIVE | (WordClass.INFINITIVE if lemma.endswith("n") else 0)
    else:
        return WordClass.PARTICLE
    if lemma.endswith("n") and word in (stem, f"{stem}e"):
        word_class |= WordClass.VERB_STEM
    if (participle := _PARTICIPLE.fullmatch(word)) and (word != lemma or f"{word}e" in rows):
        word_class |= WordClass.ADJECTIVE_FORM if participle[2] else WordClass.ADJECTIVE
    return word_class
