"""Score a spreadsheet of words or pairs, and write it back with the results. The commands and the explorer use it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

from . import limits
from .errors import InputError
from .files import StrPath
from .pretrained import GroundedVectors
from .progress import format_word_list, logger
from .spreadsheets import WORKBOOK_SUFFIXES, Table, read_words, write_table
from .stimuli import Columns, list_neighbors, list_translations, score_pairs, score_words
from .tokenization import split_languages

# By task: the number of word columns in the file, the allowed numbers of languages, and the function that scores.
_TASKS: dict[str, tuple[int, tuple[int, ...], Callable[..., Columns]]] = {
    "embed": (1, (1,), score_words),
    "neighbors": (1, (1,), list_neighbors),
    "translate": (1, (2,), list_translations),
    "similarity": (2, (1, 2), score_pairs),
    "all-pairs": (1, (1,), score_pairs),
}


@dataclass(frozen=True)
class ScoredTable:
    """A user's table with result columns, as `score_file` returns it."""

    table: Table
    word_columns: Sequence[int]
    results: Columns

    def __len__(self) -> int:
        return len(self.table.rows)

    @property
    def header(self) -> list[Any]:
        """The table's column names, then those of the results. A name that the table has already gets "_new"."""
        table, word_names = self.table, ["word"] if len(self.word_columns) == 1 else ["word1", "word2"]
        names = dict(zip(self.word_columns, word_names, strict=True))
        header = list(table.header or [names.get(index, f"column{index + 1}") for index in range(table.column_count)])
        for name in self.results:
            while name in header:
                name += "_new"
            header.append(name)
        return header

    def get_row(self, index: int) -> list[Any]:
        """Return a data row's cells, followed by its results."""
        return [*self.table.rows[index], *(values[index] for values in self.results.values())]

    @cached_property
    def _statuses(self) -> dict[str, str]:
        """The status of every distinct word. One that is missing in either column of pairs is missing."""
        statuses: dict[str, str] = {}
        status_columns = [values for name, values in self.results.items() if name.startswith("status")]
        for index, column in zip(self.word_columns, status_columns, strict=True):
            column_statuses = dict(zip(self.table.get_column_texts(index), column, strict=True))
            statuses |= {word: status for word, status in column_statuses.items() if statuses.get(word) != "missing"}
        statuses.pop("", None)
        return statuses

    def count_statuses(self) -> dict[str, int]:
        """Count the distinct words by their status, most frequent first."""
        return dict(Counter(self._statuses.values()).most_common())

    def list_missing_words(self) -> list[str]:
        """List the distinct words that have no vector."""
        return [word for word, status in self._statuses.items() if status == "missing"]

    def log_summary(self) -> None:
        logger.info(", ".join(f"{count:,} {status}" for status, count in self.count_statuses().items()))
        if words := self.list_missing_words():
            logger.info(f"Missing: {format_word_list(words)}")

    def _generate_rows(self, table: Table) -> Iterator[list[Any]]:
        padding = [None] * len(self.results)
        yield self.header
        yield from [[*table.units, *padding]] if table.units else ()
        yield from ([*row, *values] for row, *values in zip(table.rows, *self.results.values(), strict=True))
        yield from [[*table.total, *padding]] if table.total else ()

    def write_file(self, output: StrPath | None) -> None:
        """Write .xlsx, .tsv or CSV according to the suffix, or with None CSV to standard output."""
        is_workbook = str(output).lower().endswith(WORKBOOK_SUFFIXES)
        table = self.table.convert_numbers(text_columns=self.word_columns) if is_workbook else self.table
        write_table(output, self._generate_rows(table))


def read_word_columns(
    file: StrPath, count: int | None, languages: Sequence[str], options: dict[str, Any]
) -> tuple[Table, Sequence[int]]:
    """Return the table in `file` and the indices of its word columns. Removes the reader's options from `options`."""
    settings = {name: options.pop(name) for name in ("header", "encoding", "sheet") if name in options}
    table, word_columns = read_words(file, count, options.pop("columns", ()), languages, **settings)
    table.log_selection(word_columns)
    return table, word_columns


def read_word_list(file: StrPath, **options: Any) -> list[str]:
    """Read the words of a list, without its empty cells."""
    table, [column] = read_word_columns(file, 1, (), options)
    return list(filter(None, table.get_column_texts(column)))


def _create_pair_table(table: Table, column: int) -> Table:
    words = list(dict.fromkeys(filter(None, table.get_column_texts(column))))
    if not 2 <= len(words) <= limits.ALL_PAIRS_WORDS:
        raise InputError(f"All pairs need 2 to {limits.ALL_PAIRS_WORDS:,} distinct words. Received: {len(words):,}.")
    rows: list[Any] = list(combinations(words, 2))
    return replace(table, rows=rows, file_columns=[0, 1], header=None, units=None, total=None)


def score_file(model: GroundedVectors, file: StrPath, task: str, language: str, **options: Any) -> ScoredTable:
    """Read words from a spreadsheet, and compute what the command of that name writes.

    Args:
        model: The model to query.
        file: A CSV, TSV or text file, or a workbook.
        task: "embed", "neighbors" or "translate" for a list of words, "similarity" for a list of pairs, or
            "all-pairs" for the similarity of every two words of a list.
        language: The words' language code. Two, as in "de-en", for translations or for pairs across languages.
        options: `columns`, `header`, `sheet` and `encoding` for reading, and the command's other options, such as
            `space`, `topn` or `frequency`.

    Returns:
        An object with `header`, `get_row(index)`, `count_statuses()`, `list_missing_words()` and `write_file(path)`.
    """
    if task not in _TASKS:
        raise InputError(f"`task` must be one of {', '.join(_TASKS)}. Received: {task!r}.")
    (column_count, language_counts, score), languages = _TASKS[task], split_languages(language)
    if len(languages) not in language_counts:
        expected = " or ".join(map(str, language_counts))
        raise InputError(f"`language` has the wrong number of languages. Expected: {expected}. Received: {language}.")
    table, word_columns = read_word_columns(file, column_count, languages[:column_count], options)
    if task == "all-pairs":
        table, word_columns = _create_pair_table(table, word_columns[0]), [0, 1]
    columns = [table.get_column_texts(index) for index in word_columns]
    words = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
    scored = ScoredTable(table, word_columns, score(model, words, *languages, **options))
    scored.log_summary()
    return scored
