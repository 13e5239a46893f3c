"""Compose a word that a table lacks from known subwords: affixes, clitics, compounds, numbers and abbreviations."""

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache

from .. import limits
from .languages import get_language_record
from .morphology import ADJECTIVES, ANY_CLASS, NOUNS, WordClass, parse_affixes
from .normalization import normalize_word, replace_strings
from .vocabulary import Vocabulary

type Subwords = list[tuple[int, float]]  # rows of the table, with their weights
type _Analysis = tuple[float, Subwords]  # with its cost
type _Stem = tuple[float, int]  # a cost and a row
type _Rule = tuple[str, str, int]  # an affix, the letters that it replaced, and the stem's minimum length
_NO_STEM: _Stem = (math.inf, -1)
_NO_ANALYSIS: _Analysis = (math.inf, [])

_MAX_RANK_BY_LENGTH = {3: 5000, 4: 30_000}  # a short string is a rare word by chance too often
_PREFIX_COST, _SUFFIX_COST, _DOUBLED_LETTER_COST, _LINK_COST, _MODIFIER_COST = 0.9, 0.6, 0.7, 0.2, 0.6
_LONG_HEAD_LETTERS = 7  # a known ending of this length is no accident, even after an unknown beginning
_NEGATION_WEIGHT = 0.6  # against 1 for the negated stem
_MIN_CORRECTION_LETTERS = 4
# Word classes as plain integers, whose operators are many times faster than a flag's.
_ANY, _NOUNS, _NOMINALS = int(ANY_CLASS), int(NOUNS), int(NOUNS | ADJECTIVES)
_HEADS, _VERB_MODIFIERS = _NOMINALS | int(WordClass.INFINITIVE), int(WordClass.PARTICLE | WordClass.ADJECTIVE)
_MODIFIERS = _NOUNS | _VERB_MODIFIERS | int(WordClass.VERB_STEM)  # Kommshow, but not Kommenshow
_LOST_ENDINGS = ("e", _NOUNS), ("en", int(NOUNS | WordClass.INFINITIVE))  # Schulhof, Schwimmbad
_NUMBER = re.compile(r"(\d{1,12})(?:([.,٫/⁄])(\d{1,12}))?")


def _compute_cost(row: int, letter_count: float) -> float:
    """Return the cost of a subword, which is higher for a rare or short one."""
    return 0.05 * math.log(row + 100) + 1.5 / letter_count


def _index_rules(rules: list[_Rule], matches: Callable[[str, str], bool]) -> Callable[[str], list[_Rule]]:
    """Return a cached lookup of the few rules that can apply to a word, by its first or last two letters."""
    return cache(lambda letters: [rule for rule in rules if matches(letters, rule[0])])


class Composer:
    """Explains a word by its cheapest analysis, in which every step costs, and rare subwords cost more."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._rows = vocabulary, vocabulary.rows_by_normal_form
        self._record = get_language_record(vocabulary.language)
        morphology = self._morphology = self._record.morphology
        self.negation_row = vocabulary.find_row(morphology.not_word) if morphology.not_word else None
        prefixes = [(*rule, 3) for rule in parse_affixes(morphology.clitics)]
        prefixes += [(*rule, 3 if morphology.clitics else 5) for rule in parse_affixes(morphology.prefixes)]
        suffixes = [(*rule, 3) for rule in parse_affixes(f"{morphology.inflections} {morphology.enclitics}")]
        suffixes += [(*rule, 4) for rule in parse_affixes(morphology.derivations)]
        self._get_prefixes = _index_rules(prefixes, lambda start, prefix: start.startswith(prefix[:2]))
        self._get_suffixes = _index_rules(suffixes, lambda end, suffix: end.endswith(suffix[-2:]))
        self._find_head = lru_cache(1 << 16)(
            lambda ending, classes: self._find_stem(ending, 1, classes)
        )  # many compounds share one
        self._unwritten_vowel_count = int(bool(morphology.clitics))  # three Arabic letters are a stem of usual length
        self._links = morphology.links.split()
        self._function_words = frozenset(morphology.function_words.split())
        self._suffix_classes: dict[tuple[str, str], list[tuple[int, int]]] = {}
        self._classify = morphology.classify_word if vocabulary.lemmas is not None else None
        for affixes, stem_class, word_class in morphology.suffix_classes if self._classify else ():
            for rule in parse_affixes(affixes):
                self._suffix_classes.setdefault(rule, []).append((int(stem_class), int(word_class)))
        self._list_spellings = lru_cache(1 << 16)(self._classify_spellings)

    def is_negation_prefix(self, word: str) -> bool:
        return word.lower() in self._morphology.negations.split()

    def compose_word(self, token: str) -> Subwords:
        """Return the subwords of one unknown token, with relative weights, or none if no analysis is sound."""
        word = normalize_word(token, self._vocabulary.language)
        if len(word) > limits.COMPOSED_WORD_CHARACTERS:
            return []
        if word.endswith("."):  # "U.K." is UK, but "A.M." is not "am"
            row = self._vocabulary.rows_by_word.get(token.replace(".", "").upper())
            return [] if row is None else [(row, 1.0)]
        if any(map(str.isdecimal, word)):
            return self._compose_digits(word)
        if (respelled := replace_strings(word, dict(parse_affixes(self._morphology.respellings)))) in self._rows:
            return [(self._rows[respelled], 1.0)]
        is_noun = self._record.capitalizes_nouns and token.istitle()
        if (negated := self._find_negated_stem(word, is_noun)) < _NO_STEM:
            return [] if self.negation_row is None else [(self.negation_row, _NEGATION_WEIGHT), (negated[1], 1.0)]
        cost, row = self._find_stem(word, 3 if self._morphology.clitics else 2)
        best = (cost, [(row, 1.0)]) if row >= 0 else _NO_ANALYSIS
        if not self._morphology.compounds:
            return best[1]
        return self._split_compound(word, best, is_noun)[1] or self._find_long_head(word)

    @cached_property
    def _numerals(self) -> list[tuple[float, int]]:
        words = [word for word in filter(str.isdecimal, self._rows) if len(word) <= 12 and word == str(int(word))]
        return sorted((int(word), self._rows[word]) for word in words)

    def _compose_digits(self, word: str) -> Subwords:
        """Interpolate a number between the table's two nearest, on a log scale. "40km" is a number and a word."""
        if match := re.fullmatch(r"(\d+)([^\W\d]+)|([^\W\d]+)(\d+)", word):
            runs = [
                [(self._rows[run], 1.0)] if run in self._rows else self.compose_word(run)
                for run in match.groups()
                if run
            ]
            return runs[0] + runs[1] if all(runs) else []
        group_mark = "," if self._record.decimal_mark == "." else "."
        word = re.sub(rf"(?<=\d)[{group_mark}٬](?=\d{{3}}(\D|$))", "", word)
        if not (match := _NUMBER.fullmatch(word)):  # a negative number, a date or a code
            return []
        integer, mark, digits = match.groups("0")
        value = int(integer) / (int(digits) or math.nan) if mark in "/⁄" else float(f"{integer}.{digits}")
        index = bisect(self._numerals, (value, math.inf))
        if not 0 < index < len(self._numerals):
            return []
        (low, low_row), (high, high_row) = self._numerals[index - 1 : index + 1]
        fraction = math.log((value + 1) / (low + 1)) / math.log((high + 1) / (low + 1))
        return [(row, weight) for row, weight in ((low_row, 1 - fraction), (high_row, fraction)) if weight > 0]

    def _classify_spellings(self, stem: str) -> list[tuple[int, int]]:
        """List the rows of a known normal form, with and without a capital, each with its word classes."""
        row, vocabulary = self._rows[stem], self._vocabulary
        if not self._classify:
            return [(row, _ANY)]
        word = vocabulary.words[row]
        twin = word.lower() if word[0].isupper() else word.title()
        rows = [row, *([vocabulary.rows_by_word[twin]] if twin in vocabulary.rows_by_word else [])]
        lemmas = [vocabulary.words[vocabulary.get_lemma_row(row)] for row in rows]
        return [
            (
                row,
                0
                if lemma in self._function_words
                else int(self._classify(vocabulary.words[row], lemma, vocabulary.rows_by_word)),
            )
            for row, lemma in zip(rows, lemmas, strict=True)
        ]

    def _find_stem_substring(self, stem: str, classes: int = _ANY, min_letters: int = 3) -> _Stem:
        """Find `stem` as a word of one of `classes`."""
        if stem not in self._rows or len(stem) < min_letters or stem in self._function_words:
            return _NO_STEM
        row = next((row for row, word_class in self._list_spellings(stem) if word_class & classes), None)
        if row is None or row >= _MAX_RANK_BY_LENGTH.get(len(stem) + self._unwritten_vowel_count, math.inf):
            return _NO_STEM
        return _compute_cost(row, len(stem)), row

    def _strip_affixes(self, word: str, classes: int) -> Iterator[tuple[float, str, int, int]]:
        """For each affix that a word of `classes` may have, yield its cost and the stem's text, classes and length."""
        for prefix, replaced, min_letters in self._get_prefixes(word[:2]):
            if word.startswith(prefix):
                yield _PREFIX_COST, replaced + word[len(prefix) :], classes, min_letters
        for suffix, replaced, min_letters in self._get_suffixes(word[-2:]):
            if word.endswith(suffix):
                stem = word[: -len(suffix)]
                for stem_classes, word_class in self._suffix_classes.get((suffix, replaced), [(_ANY, _ANY)]):
                    if word_class & classes:
                        yield _SUFFIX_COST, stem + replaced, stem_classes, min_letters
                if not replaced and self._morphology.doubles_consonants and stem[-2:] == 2 * stem[-1:]:
                    yield _DOUBLED_LETTER_COST, stem[:-1], classes, min_letters

    def _find_stem(
        self, word: str, depth: int, classes: int = _ANY, min_letters: int = 3, is_stacked: bool = False
    ) -> _Stem:
        """Find the cheapest known stem of a word of `classes` that remains when up to `depth` affixes are removed."""
        best = self._find_stem_substring(word, classes, min_letters)
        if len(word) <= min_letters or not depth:
            return best
        if word[-1] == "s" and word[:-1].upper() in self._vocabulary.rows_by_word:  # GPUs
            best = min(best, (1.0, self._vocabulary.rows_by_word[word[:-1].upper()]))
        # Each further affix fits more strings by chance, unless the language stacks them as a rule.
        min_letters += is_stacked and not self._morphology.clitics
        for affix_cost, stem, stem_classes, stem_letters in self._strip_affixes(word, classes):
            cost, row = self._find_stem(stem, depth - 1, stem_classes, max(stem_letters, min_letters), True)
            best = min(best, (cost + affix_cost, row)) if row >= 0 else best
        return best

    def _find_negated_stem(self, word: str, is_noun: bool) -> _Stem:
        """Find the stem under a negating affix, unless `word` is a form of a known word."""
        best, morphology = _NO_STEM, self._morphology
        for prefix, replaced in parse_affixes(morphology.negations):
            is_restricted = prefix in morphology.adjective_negations.split()  # "inedible", but not "inpainting"
            if word.startswith(prefix) and (
                not is_restricted or word.endswith(tuple(morphology.adjective_endings.split()))
            ):
                stem = replaced + word[len(prefix) :]
                best = min(best, self._find_stem(stem, 2, _NOMINALS, 4 if len(prefix) > 2 or prefix == "un" else 6))
        for privative in filter(word.__contains__, morphology.privatives.split()):
            stem, _, rest = word.rpartition(privative)
            # A privative makes an adjective, so the capitalized Lotterielos is a compound of Los.
            is_compound = is_noun and privative.title() in self._vocabulary.rows_by_word
            if not is_compound and (not rest or any(rest == rule[0] for rule in self._get_suffixes(rest[-2:]))):
                best = min(best, self._find_stem(stem, 1))
        return best if best < _NO_STEM and self._find_stem(word, 1, _ANY, len(word) - 3) == _NO_STEM else _NO_STEM

    def _list_modifiers(self, word: str, start: int) -> Iterator[tuple[int, float, int]]:
        """Yield the end, the cost and the row of each known word at `start` that leaves room for a head."""
        last_end = len(word) - 3
        for end in range(start + 3, last_end + 1):
            substring = word[start:end]
            if substring in self._rows:
                yield end, *self._find_stem_substring(substring, _MODIFIERS)
                for link in self._links:
                    if end + len(link) <= last_end and word.startswith(link, end):
                        cost, row = self._find_stem_substring(substring, _NOUNS)
                        yield end + len(link), cost + _LINK_COST, row
            for lost_ending, classes in _LOST_ENDINGS if self._links and len(substring) > 3 else ():
                if substring + lost_ending in self._rows:
                    cost, row = self._find_stem_substring(substring + lost_ending, classes)
                    yield end, cost + _LINK_COST, row

    def _split_compound(self, word: str, best: _Analysis, is_noun: bool) -> _Analysis:
        """Find a split into modifiers and a head that is cheaper than `best`. Each iteration adds one modifier."""
        prefixes: dict[int, _Analysis] = {0: (0.0, [])}  # the cheapest modifiers that cover each prefix of `word`
        starts = [0]
        while starts:
            ends = set()
            for start in starts:
                cost, subwords = prefixes[start]
                cost += _MODIFIER_COST if subwords else 0.0
                # No two further subwords cost less than the most frequent word would, at half of the rest each.
                if cost + 2 * _compute_cost(0, (len(word) - start) / 2 + 2) + _LINK_COST > best[0]:
                    continue
                for end, modifier_cost, row in self._list_modifiers(word, start):
                    if row >= 0 and (analysis := (cost + modifier_cost, [*subwords, (row, 1.0)])) < prefixes.get(
                        end, _NO_ANALYSIS
                    ):
                        prefixes[end] = analysis
                        ends.add(end)
            starts = sorted(ends)
            for end in starts:
                cost, subwords = prefixes[end]
                # A finite verb or a particle ends a compound only after a particle or an adjective: hochhält.
                modifier = self._vocabulary.normal_forms[subwords[-1][0]]
                is_particle = self._find_stem_substring(modifier, _VERB_MODIFIERS) < _NO_STEM
                # A table may list a mere suffix, such as "chen". A capitalized compound is most likely a noun.
                is_suffix = self._classify and any(word[end:] == rule[0] for rule in self._get_suffixes(word[-2:]))
                head_cost, head = self._find_head(word[end:], _NOUNS) if is_noun or is_suffix else _NO_STEM
                if head < 0 and not is_suffix:
                    head_cost, head = self._find_head(word[end:], _ANY if is_particle or is_noun else _HEADS)
                if head >= 0 and len(word) >= 4 * len(subwords) + 3:  # a chain of short words fits any string
                    best = min(best, (cost + head_cost + _LINK_COST, [*subwords, (head, self._morphology.head_weight)]))
        return best

    def _find_long_head(self, word: str) -> Subwords:
        """Find a long known ending, as in a technical term whose first part is no word by itself."""
        if word.startswith(tuple(prefix for prefix, _ in parse_affixes(self._morphology.negations))):
            return []
        best = _NO_STEM
        for start in range(3, min(len(word) - _LONG_HEAD_LETTERS, len(word) // 2) + 1):
            cost, row = self._find_stem(word[start:], 1, _NOUNS, _LONG_HEAD_LETTERS)
            best = min(best, (start + cost, row))
        return [(best[1], 1.0)] if best < _NO_STEM else []

    @cached_property
    def _alphabet(self) -> list[str]:
        letter_counts = Counter("".join(self._vocabulary.normal_forms[:5000]))
        return [letter for letter, _ in letter_counts.most_common(60) if letter.isalpha()]

    def find_correction(self, word: str) -> int | None:
        """Find the row of the most frequent word that is one edit away from `word`."""
        word = normalize_word(word, self._vocabulary.language)
        if not _MIN_CORRECTION_LETTERS <= len(word) <= limits.COMPOSED_WORD_CHARACTERS or not word.isalpha():
            return None
        edits = []
        for index in range(len(word) + 1):
            left, right = word[:index], word[index:]
            edits += [left + right[1:], left + right[1:2] + right[:1] + right[2:]]
            edits += [left + letter + rest for rest in (right, right[1:]) for letter in self._alphabet]
        return min((self._rows[edit] for edit in self._rows.keys() & edits), default=None)
