"""Split a query into what it asks for and what it excludes: "a kitchen without people" excludes "people"."""

import re

from .languages import Negation, get_language_record
from .normalization import normalize_word, split_tokens

_LIST_ITEM_TOKENS = 3  # a comma continues a negated list if a conjunction or a comma follows within this many tokens


def _find_phrase_end(tokens: list[str], forms: list[str], start: int, rules: Negation) -> int:
    """Return the end of the phrase at `start`: after its head, or before punctuation or the next phrase."""
    has_content = False
    for index in range(start, len(tokens)):
        is_function_word = forms[index] in rules.function_words.split()
        is_verb = bool(tokens[index + 1 :] and tokens[index + 1] and re.fullmatch(rules.verb, forms[index]))
        if not tokens[index] or forms[index] in rules.conjunctions.split():
            return index
        if has_content and (is_function_word or is_verb):
            return index
        if not is_function_word and re.fullmatch(rules.head, tokens[index]):
            return index + 1
        has_content |= not is_function_word
    return len(tokens)


def _continues_list(tokens: list[str], forms: list[str], index: int, rules: Negation) -> bool:
    """Return whether the token at `index` joins another item, as in "people, dogs or cars", and not a new phrase."""
    conjunctions = rules.conjunctions.split()
    if index + 1 >= len(tokens) or forms[index + 1] in rules.function_words.split():
        return index < len(tokens) and forms[index] in conjunctions[1:]  # "or a dog", but not "and a dog"
    following = range(index + 1, min(index + 1 + _LIST_ITEM_TOKENS, len(tokens) - 1))
    has_further_item = any(forms[other] in conjunctions or not tokens[other] for other in following)
    return forms[index] in conjunctions or (not tokens[index] and has_further_item)


def split_negations(text: str, language: str) -> tuple[str, list[str]]:
    """Return the affirmed part of `text`, and every negated phrase. A text without a negation is returned unchanged.

    A hyphenated word, as in "no-parking sign", is no negation.
    """
    rules = get_language_record(language).negation
    pairs = [(token, "-" in chunk) for chunk in text.split() for token in split_tokens(chunk, language)]
    tokens = [token for token, _ in pairs]
    forms = ["-" if is_hyphenated else normalize_word(token, language) for token, is_hyphenated in pairs]
    affirmed, negated, index = list[str](), list[str](), 0
    while index < len(tokens):
        if not re.match(rules.negator, " ".join([*forms[index : index + 2], ""])):
            affirmed.append(tokens[index] or ",")
            index += 1
            continue
        if forms[index] == rules.final_negator and affirmed and not any(tokens[index + 1 : index + 2]):
            negated.append(affirmed.pop())
        while True:  # `index` is at the negator, or at the token that joins the next item
            start, index = index + 1, _find_phrase_end(tokens, forms, index + 1, rules)
            if index == start:
                break
            negated.append(" ".join(tokens[start:index]))
            if not _continues_list(tokens, forms, index, rules):
                break
    return " ".join(affirmed) if negated else text, negated
