"""gensim's `evaluate_word_pairs`, with its rules for parsing the file and for looking up words."""

from typing import Any

import numpy as np

from ..errors import InputError
from ..files import StrPath
from ..progress import logger
from ..spreadsheets import parse_number, read_text
from .linalg import compute_paired_cosines
from .tables import WordTable


def _read_pairs(path: StrPath, delimiter: str, encoding: str) -> list[tuple[str, str, float]]:
    lines = [line for line in read_text(path, encoding).splitlines() if line.strip() and line[0] != "#"]
    rows = [line.split(delimiter) for line in lines]
    pairs = [(row[0], row[1], rating) for row in rows if len(row) == 3 and (rating := parse_number(row[2])) is not None]
    if len(pairs) < len(rows):
        logger.warning(f"{path}: skipped {len(rows) - len(pairs):,} lines that are not two words and a number.")
    return pairs


def evaluate_word_pairs(
    table: WordTable,
    path: StrPath,
    delimiter: str,
    encoding: str,
    restrict_vocab: int | None,
    case_insensitive: bool,
    dummy4unknown: bool,
) -> tuple[Any, Any, float]:
    """Implement `WordVectors.evaluate_word_pairs`."""
    from scipy import stats

    pairs, to_key = _read_pairs(path, delimiter, encoding), str.upper if case_insensitive else str
    row_by_key: dict[str, int] = {}
    for row, word in enumerate(table.vocabulary.words[:restrict_vocab]):
        row_by_key.setdefault(to_key(word), row)
    rows = np.array([row_by_key.get(to_key(word), -1) for pair in pairs for word in pair[:2]], np.intp).reshape(-1, 2)
    in_vocabulary = (rows >= 0).all(1)
    if in_vocabulary.sum() < 2:
        raise InputError(f"{path} has fewer than two pairs of in-vocabulary words with the `delimiter` {delimiter!r}.")
    unique_rows, indices = np.unique(rows[in_vocabulary], return_inverse=True)
    vectors, cosines = table.rows[unique_rows], np.zeros(len(pairs))
    cosines[in_vocabulary] = compute_paired_cosines(vectors, indices[:, 0], vectors, indices[:, 1])
    is_scored = in_vocabulary | dummy4unknown
    ratings, cosines = np.array([pair[2] for pair in pairs])[is_scored], cosines[is_scored]
    return stats.pearsonr(ratings, cosines), stats.spearmanr(ratings, cosines), 100 * float(np.mean(~in_vocabulary))
