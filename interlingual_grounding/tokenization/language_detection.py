"""Detect the language of words from their ranks in each language's vocabulary."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ..immutable import Array
from .normalization import split_words

if TYPE_CHECKING:
    from .vocabulary import Vocabulary

_MAX_RANK = 200_000  # a rarer word is no evidence for a language
_SAMPLE_SIZE = 2000
_MARGIN = 1.5  # by which another language must outscore the default, since names and loanwords occur in several
_MIN_COVERAGE = 0.5


class _Table(Protocol):
    vocabulary: Vocabulary


def score_ranks(row_count: int) -> Array:
    """Return the evidence that each row gives for its language. Large tables have foreign words, as rare ones."""
    evidence: Array = np.log(_MAX_RANK / np.arange(1, row_count + 1)).clip(0).astype(np.float32)
    return evidence


def detect_language[T](texts: Iterable[str], tables: Mapping[str, _Table], default: T) -> str | T:
    """Return the language of `tables` in which the words of `texts` are most frequent.

    The result is `default` unless that language clearly outscores it, and has at least half of the words.
    """
    texts = list(texts)
    words = split_words(" ".join(texts[:: len(texts) // _SAMPLE_SIZE + 1]))
    counts = Counter(word for word in words if word[0].isalpha())
    scores, coverages = {}, {}
    for language, table in tables.items():
        evidence, rows = score_ranks(len(table.vocabulary)), map(table.vocabulary.find_row, counts)
        known = [(row, count) for row, count in zip(rows, counts.values(), strict=True) if row is not None]
        scores[language] = sum(count * float(evidence[row]) for row, count in known)
        coverages[language] = sum(count for _, count in known) / max(counts.total(), 1)
    best = max(scores, key=scores.__getitem__, default=None)
    is_clear = best and coverages[best] >= _MIN_COVERAGE and scores[best] > _MARGIN * scores.get(str(default), 0)
    return best if best and is_clear else default
