"""Read files of words, rated pairs, categories, translations and rating norms."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, permutations, product
from typing import Any

from ..errors import InputError
from ..files import StrPath
from ..tokenization import get_language_record
from ..tokenization.languages import LANGUAGE_RECORDS
from .cells import find_grouped_number, get_cell_text, is_missing_value, normalize_column_name, parse_number
from .tables import Table, read_table

type Headers = Sequence[Sequence[str]]  # alternative names for the columns that a reader needs, in order of preference

_LITERAL_WORD_NAMES = ("word", "words", "wort", "wörter", "كلمة", "الكلمة")
_WORD_NAMES = (*_LITERAL_WORD_NAMES, "stimulus", "stimuli", "term", "lemma", "target", "targetword", "zielwort")
_WORD_HEADERS = [(name,) for name in _WORD_NAMES]
_MONOLINGUAL_PAIR_HEADERS = (
    ("word1", "word2"),
    ("wort1", "wort2"),
    ("w1", "w2"),
    ("worda", "wordb"),
    ("prime", "target"),
    ("cue", "target"),
)
_PAIR_HEADERS = (*_MONOLINGUAL_PAIR_HEADERS, ("source", "target"), ("word", "translation"), ("wort", "übersetzung"))
_SCORE_NAMES = ("score", "rating", "similarity", "sim", "simlex999", "human(mean)", "relatedness", "mean")
_CATEGORY_NAMES = ("category", "kategorie", "class", "label", "type", "group")
_ID_NAME = re.compile(r"(pair|item|trial|row|word)?(id|nr|no|number|index)?|unnamed:0")  # normalized; may be empty
_ID_SUFFIX = re.compile(r".*([\W_](id|ID)|[a-z]I[dD])")  # as typed: "concept_id" and "ConceptID", but not "vivid"
_MIN_ROWS_FOR_PATTERN = 4  # in fewer rows, consecutive integers or a total may be a coincidence
_TOTAL_TOLERANCE = 1e-3  # relative; a total may have been computed before the values were rounded


def _read_word_table(path: StrPath, headers: Headers, **options: Any) -> Table:
    options.setdefault("split_at_spaces", True)
    name_sets = [set(map(normalize_column_name, names)) for names in headers]

    def is_header(cells: set[str]) -> bool:
        return any(names <= cells for names in name_sets)

    table = read_table(path, is_header, **options)
    if not table.rows:
        raise InputError(f"{path} has no data rows.")
    return table


def _find_columns(table: Table, headers: Headers) -> list[int]:
    """Return the column indices of the first of `headers` that the table has, or an empty list."""
    for names in headers:
        columns = [column for name in names if (column := table.find_column([name])) is not None]
        if len(set(columns)) == len(names):
            return columns
    return []


def _list_language_headers(language_pairs: Iterable[Sequence[str]]) -> Headers:
    """List the headers that name two languages, such as `de, en` and `Deutsch, English`."""
    pairs = [pair for pair in language_pairs if len(set(pair)) == 2]
    aliases = [[(language, *get_language_record(language).names) for language in pair] for pair in pairs]
    return [names for first, second in aliases for names in product(first, second)]


def _list_pair_headers(languages: Sequence[str]) -> Headers:
    return [*_PAIR_HEADERS, *_list_language_headers([languages, *permutations(LANGUAGE_RECORDS, 2)])]


def _find_pair_columns(table: Table, languages: Sequence[str]) -> list[int]:
    """Return two column indices: in the order of `languages` if the header names those, otherwise in file order."""
    columns = _find_columns(table, [*_PAIR_HEADERS, *_list_language_headers([languages])])
    return columns or sorted(_find_columns(table, _list_pair_headers(languages)))


def _get_positional_columns(table: Table, *names: str) -> list[int]:
    """Return all columns in order, for a table with unrecognized names and exactly as many columns as `names`."""
    if table.column_count != len(names):
        raise InputError(
            f"{table.path}, line {table.line_numbers[0]}: {table.column_count} columns, where {len(names)} are "
            f"expected. Name them in a header: {', '.join(names)}."
        )
    return list(range(len(names)))


def _detect_word_columns(table: Table, count: int, languages: Sequence[str]) -> list[int]:
    """Return the columns with recognized names, or else all. Return [] if one is numeric and a text column exists."""
    if count == 1:
        columns = _find_columns(table, _WORD_HEADERS)
    else:  # `languages` apply from left to right
        columns = sorted(_find_columns(table, _PAIR_HEADERS)) or _find_pair_columns(table, languages)
    columns = columns or list(range(table.column_count))
    has_text_column = not all(map(table.is_numeric_column, range(table.column_count)))
    has_numeric_selection = any(map(table.is_numeric_column, columns))
    return [] if has_text_column and has_numeric_selection else columns


def read_words(
    path: StrPath, count: int | None = 1, columns: Sequence[str] = (), languages: Sequence[str] = (), **options: Any
) -> tuple[Table, list[int]]:
    """Read a table, and return it with the indices of its `count` word columns.

    `columns` selects them by name or 1-based position. The names of `languages` are accepted as headers.
    `options` are passed to `read_table`. A `count` of None takes two columns if their names mark a pair, or else one.
    """
    if count is None and not columns:
        table = _read_word_table(path, [*_WORD_HEADERS, *_MONOLINGUAL_PAIR_HEADERS], split_at_spaces=False, **options)
        count = 2 if _find_columns(table, _MONOLINGUAL_PAIR_HEADERS) else 1
    count = count or min(len(columns), 2)
    if columns and len(columns) != count:
        raise InputError(f"`columns` must name {count} of the columns. Received: {', '.join(columns)}.")
    is_positional = bool(columns) and all(map(str.isdecimal, columns))
    headers = _WORD_HEADERS if count == 1 else _list_pair_headers(languages)
    if columns and not is_positional:
        headers = [columns]
        options["header"] = options.get("header") is not False
    table = _read_word_table(path, headers, split_at_spaces=count > 1, **options)
    if is_positional:
        file_columns = [int(position) - 1 for position in columns]
        indices = [table.file_columns.index(column) for column in file_columns if column in table.file_columns]
    else:
        indices = _find_columns(table, headers) if columns else _detect_word_columns(table, count, languages)
    if count == 2 and table.column_count == 1:
        raise InputError(f"{path} has one word on each line. Give two, or compare every two words with `all_pairs`.")
    if len(indices) != count:
        raise InputError(
            f"{path}, line {table.line_numbers[0]}: cannot identify the word columns among "
            f"{', '.join(map(get_cell_text, table.header or table.rows[0]))}. Select {count} with `columns`."
        )
    return table.split_total(indices) if count == 2 else table, indices


def _is_id_column(table: Table, column: int) -> bool:
    """Return whether a column has the name of an id, or consists of consecutive integers."""
    name = table.get_column_name(column)
    if table.header and (_ID_NAME.fullmatch(normalize_column_name(table.header[column])) or _ID_SUFFIX.fullmatch(name)):
        return True
    values = (parse_number(text) or 0 for text in table.get_column_texts(column))
    is_consecutive = all(value == previous + 1 for previous, value in pairwise(values))
    return len(table.rows) >= _MIN_ROWS_FOR_PATTERN and is_consecutive


def _find_score_column(table: Table, word_columns: list[int], name: str | None) -> int:
    """Find the column with `name` or a recognized name, or else the only one after the words, unless it is an id."""
    if (column := table.find_column([name] if name else _SCORE_NAMES)) is not None:
        return column
    if not table.header and not name:
        return _get_positional_columns(table, "word1", "word2", "score")[2]
    later_columns = range(max(word_columns) + 1, table.column_count)
    if len(later_columns) == 1 and not name and not _is_id_column(table, later_columns[0]):
        return later_columns[0]
    raise InputError(f"{table.path} has no column of ratings named {name or 'score'!r}.")


def _check_separators(table: Table, column: int) -> None:
    if example := find_grouped_number(table.get_column_texts(column)):
        raise InputError(f"{table.path}: {example} seems to have a thousands separator. Save the numbers without one.")


def read_pairs(
    path: StrPath, score_column: str | None = None, languages: Sequence[str] = (), quiet: bool = False, **options: Any
) -> list[tuple[str, str, float]]:
    """Read rows of two words and a rating. Incomplete rows are skipped, and counted in the log unless `quiet`."""
    table = _read_word_table(path, _list_pair_headers(languages), **options)
    columns = _find_pair_columns(table, languages) or _get_positional_columns(table, "word1", "word2", "score")[:2]
    table = table.split_total(columns)
    columns.append(_find_score_column(table, columns, score_column))
    _check_separators(table, columns[-1])
    pairs, skipped_counts = [], {"without a rating": 0, "without two words": 0}
    column_texts = map(table.get_column_texts, columns)
    for line_number, first, second, text in zip(table.line_numbers, *column_texts, strict=True):
        if not first or not second:
            skipped_counts["without two words"] += 1
        elif (rating := parse_number(text)) is not None:
            pairs.append((first, second, rating))
        elif is_missing_value(text):
            skipped_counts["without a rating"] += 1
        else:
            raise InputError(
                f"{path}, line {line_number}: expected two words and a number, not {[first, second, text]}."
            )
    if not pairs:
        raise InputError(f"{path} has no row with two words and a rating.")
    check_ratings(path, [(first, rating) for first, _, rating in pairs])
    if not quiet:
        table.log_selection(columns, skipped_counts)
    return pairs


def _get_complete_rows(table: Table, columns: list[int], value_name: str, quiet: bool) -> list[tuple[str, str]]:
    rows = [(word, value) for word, value in zip(*map(table.get_column_texts, columns), strict=True) if word and value]
    if not rows:
        raise InputError(f"{table.path} has no row with a word and its {value_name}.")
    if not quiet:
        no_word_count = table.get_column_texts(columns[0]).count("")
        no_value_count = len(table.rows) - len(rows) - no_word_count
        table.log_selection(columns, {"without a word": no_word_count, f"without a {value_name}": no_value_count})
    return rows


def read_categories(
    path: StrPath, languages: Sequence[str] = (), quiet: bool = False, **options: Any
) -> list[tuple[str, str]]:
    """Read rows of a word and its category. Incomplete rows are skipped, and counted in the log unless `quiet`."""
    headers = list(product([*_WORD_NAMES, *languages], _CATEGORY_NAMES))
    sufficient_names = [(name,) for name in (*_LITERAL_WORD_NAMES, "category", "kategorie")]  # one identifies a header
    table = _read_word_table(path, [*headers, *sufficient_names], **options)
    is_category_first = table.find_column(_WORD_NAMES) == 1 or table.find_column(_CATEGORY_NAMES) == 0
    if table.column_count == 2 and is_category_first:
        columns = [1, 0]
    else:
        columns = _find_columns(table, headers) or _get_positional_columns(table, "word", "category")
    rows = _get_complete_rows(table, columns, "category", quiet)
    spellings: dict[str, str] = {}  # "Animal" and "animal" are one category
    return [(word, spellings.setdefault(normalize_column_name(category), category)) for word, category in rows]


def read_dictionary(
    path: StrPath, languages: Sequence[str] = (), quiet: bool = False, **options: Any
) -> list[tuple[str, str]]:
    """Read rows of a word and one translation. Columns named after the two `languages` are read in that order."""
    table = _read_word_table(path, _list_pair_headers(languages), **options)
    columns = _find_pair_columns(table, languages) or _get_positional_columns(table, "source", "target")
    return _get_complete_rows(table, columns, "translation", quiet)


def _find_norm_columns(table: Table, word_name: str | None, rating_names: Sequence[str]) -> tuple[int, list[int]]:
    """Return the index of the word column and the indices of the rating columns."""
    text_columns = [column for column in range(table.column_count) if not table.is_numeric_column(column)]
    word_column = table.find_column([word_name] if word_name else _WORD_NAMES)
    if word_column is None and not word_name and len(text_columns) == 1:
        word_column = text_columns[0]
    if word_column is None or word_column not in text_columns:
        raise InputError(f"{table.path}: cannot identify the word column. Name it with `word_column`.")
    candidates = [i for i in range(table.column_count) if i not in text_columns and not _is_id_column(table, i)]
    columns = _find_columns(table, [rating_names]) if rating_names else candidates
    expected_count = len(rating_names) or 1
    if len(columns) != expected_count:
        choices = ", ".join(map(table.get_column_name, candidates)) or "there are none"
        if candidates and not rating_names:
            raise InputError(f"{table.path} has several ratings ({choices}). Select one or more with `ratings`.")
        raise InputError(
            f"{table.path}: `ratings` must name numeric columns ({choices}). Received: {list(rating_names)}."
        )
    return word_column, columns


def check_ratings(source: StrPath, rows: list[tuple[str, float]]) -> None:
    """Reject a total in the last row, which would outweigh all ratings, and a missing-value code such as -99."""
    values = [rating for _, rating in rows]
    is_last_largest = len(values) >= _MIN_ROWS_FOR_PATTERN and abs(values[-1]) > max(map(abs, values[:-1]))
    if is_last_largest and math.isclose(values[-1], sum(values[:-1]), rel_tol=_TOTAL_TOLERANCE):
        raise InputError(f"{source}: the last row, {rows[-1][0]!r}, is the sum of the others. Delete it.")
    # A value such as -99 or 999 is a sentinel if its distance from the other values exceeds their range.
    sentinels = {value for value in set(values) if re.fullmatch("-9|-?99+", f"{value:g}")}
    low, high = min(set(values) - sentinels, default=0), max(set(values) - sentinels, default=0)
    for value in sorted(sentinels):
        distance = max(low - value, value - high)
        if high > low and distance > high - low:
            raise InputError(f"{source}: {value:g} lies far from all other ratings. If it means missing, delete it.")


def read_norms(
    path: StrPath, ratings: Sequence[str], word_column: str | None, encoding: str, sheet: str | None
) -> dict[str, list[tuple[str, float]]]:
    """Read the words and values of each column in `ratings`, or of the only rating column. Skip unrated rows."""
    headers = [(name,) for name in (*_WORD_NAMES, *ratings, word_column) if name]
    table = _read_word_table(path, headers, encoding=encoding, sheet=sheet)
    word_index, rating_indices = _find_norm_columns(table, word_column, ratings)
    norms = {}
    for column in rating_indices:
        _check_separators(table, column)
        rows, words, texts = [], table.get_column_texts(word_index), table.get_column_texts(column)
        for line_number, word, text in zip(table.line_numbers, words, texts, strict=True):
            if (rating := parse_number(text)) is None and not is_missing_value(text):
                raise InputError(f"{path}, line {line_number}: the rating {text!r} is not a number.")
            if word and rating is not None:
                rows.append((word, rating))
        check_ratings(path, rows)
        table.log_selection([word_index, column], {"without a word or a rating": len(table.rows) - len(rows)})
        norms[table.get_column_name(column) if table.header else "rating"] = rows
    return norms
