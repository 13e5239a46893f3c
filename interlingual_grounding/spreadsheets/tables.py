"""Detect a table's title, header, units row and columns. All readers of tables share these rules."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import StrPath
from ..progress import logger
from . import reading
from .cells import (
    get_cell_text,
    is_missing_value,
    normalize_column_name,
    normalize_column_names,
    parse_number,
    parse_numeric_column,
)
from .reading import HeaderPredicate, RawTable

_SAMPLE_ROWS = 200  # this many evenly spaced rows decide whether a column is numeric
_TOTAL_LABELS = ("total", "sum", "mean", "average", "summe", "gesamt", "mittelwert", "المجموع", "المتوسط")
_UNITS_CELL = re.compile(r"[-–—]*|\(.+\)|\[.+\]")  # empty, dashes, (text) or [text]


@dataclass(frozen=True)
class Table:
    """Data rows of equal length, without the columns that are entirely empty."""

    path: Path
    rows: list[list[Any]]
    line_numbers: list[int]  # in the file, one per row
    file_columns: list[int]  # each column's index in the file
    header: list[Any] | None
    title_row_count: int
    units: list[Any] | None  # the row of units under the header
    total: list[Any] | None = None  # a last row such as "Total,,4.5"

    @property
    def column_count(self) -> int:
        return len(self.file_columns)

    def find_column(self, names: Collection[str]) -> int | None:
        """Return the index of the first of `names` that occurs in the header."""
        header = [normalize_column_name(cell) for cell in self.header or ()]
        return next((header.index(name) for name in map(normalize_column_name, names) if name in header), None)

    def get_column_texts(self, column: int) -> list[str]:
        return [get_cell_text(row[column]) for row in self.rows]

    def is_numeric_column(self, column: int) -> bool:
        return _is_numeric_column(self.rows, column)

    def get_column_name(self, column: int) -> str:
        """Return a column's header cell or, if it has none, its 1-based position in the file."""
        return get_cell_text(self.header and self.header[column]) or str(self.file_columns[column] + 1)

    def split_total(self, pair_columns: Sequence[int]) -> Table:
        """Separate a last row that is labeled as a total, and lacks a pair of words. In a pair, "total" is a word."""
        cells = {normalize_column_name(cell).rstrip(":") for cell in self.rows[-1]}
        words = [self.rows[-1][column] for column in pair_columns]
        has_pair = all(re.search(r"[^\W\d]", get_cell_text(word)) for word in words)
        if len(self.rows) < 2 or has_pair or cells.isdisjoint(_TOTAL_LABELS):
            return self
        return replace(self, rows=self.rows[:-1], line_numbers=self.line_numbers[:-1], total=self.rows[-1])

    def convert_numbers(self, text_columns: Collection[int]) -> Table:
        """Convert a text file's numeric columns, except `text_columns`, to floats. A workbook's cells are typed."""
        if self.path.suffix.lower() in reading.WORKBOOK_SUFFIXES:
            return self
        columns = range(self.column_count)
        values = [{} if i in text_columns else parse_numeric_column(self.get_column_texts(i)) for i in columns]
        rows = [[values[i].get(get_cell_text(cell), cell) for i, cell in enumerate(row)] for row in self.rows]
        return replace(self, rows=rows)

    def log_selection(self, columns: Sequence[int], skipped_counts: Mapping[str, int] | None = None) -> None:
        """Log the rows and columns that were read. `skipped_counts` is keyed by reason, as in "without a rating"."""
        skipped_count = sum((skipped_counts or {}).values())
        message = f"{self.path.name}: took {len(self.rows) - skipped_count:,} rows of column{'s' * (len(columns) > 1)} "
        message += ", ".join(map(self.get_column_name, columns)) + ("." if self.header else ", with no header.")
        counts = {**(skipped_counts or {}), "as a title": self.title_row_count, "of units": int(bool(self.units))}
        counts["of totals"] = int(bool(self.total))
        if any(counts.values()):
            message += f" Left out {', '.join(f'{count:,} {reason}' for reason, count in counts.items() if count)}."
        (logger.warning if skipped_count else logger.info)(message)


def _get_filled_cells(row: list[Any]) -> list[str]:
    return [text for text in map(get_cell_text, row) if text]


def _is_comment(row: list[Any]) -> bool:
    return get_cell_text(row[0]).startswith("# ")


def _is_numeric_column(rows: list[list[Any]], column: int) -> bool:
    cells = [row[column] for row in rows[:: len(rows) // _SAMPLE_ROWS + 1] if column < len(row)]
    values = [parse_number(cell) for cell in cells if not is_missing_value(cell)]
    return values.count(None) < len(values) / 2


def _has_text_above_numbers(rows: list[list[Any]], index: int) -> bool:
    """Return whether row `index` has text at the top of a numeric column, which no data row has."""
    for column, cell in enumerate(rows[index]):
        is_at_top = all(parse_number(row[column]) is None for row in rows[: index + 1] if column < len(row))
        if is_at_top and not is_missing_value(cell) and _is_numeric_column(rows[index + 1 :], column):
            return True
    return False


def _find_table_header(rows: list[list[Any]], is_header: HeaderPredicate, header: bool | None) -> int | None:
    """Find the header of several columns. Recognized names are not enough, since "target" is also a word."""
    recognized_cell_counts, unrecognized_indices, max_cell_count = {}, [], 0
    for index, row in enumerate(rows[: reading.HEADER_SEARCH_ROWS]):
        cells = _get_filled_cells(row)
        is_longest, is_above_numbers = len(cells) > max_cell_count, _has_text_above_numbers(rows, index)
        is_text = all(parse_number(cell) is None for cell in cells)
        if is_header(set(map(normalize_column_name, cells))):
            if (is_longest and (is_text or not max_cell_count)) or is_above_numbers:
                recognized_cell_counts[index] = len(cells)
        elif is_longest and len(cells) > 1 and not _is_comment(row) and (header or (is_text and is_above_numbers)):
            unrecognized_indices.append(index)
        if not _is_comment(row):
            max_cell_count = max(max_cell_count, len(cells))
    if recognized_cell_counts:  # the longest row wins, since a title such as "Stimuli" is recognized too
        return max(recognized_cell_counts, key=recognized_cell_counts.__getitem__)
    return next(iter(unrecognized_indices), None)


def _find_list_header(path: Path, raw: RawTable, is_header: HeaderPredicate, header: bool | None) -> int | None:
    """Find the header of a single column, where only an empty row or a # distinguishes a title from a phrase."""
    first_index = next((index for index, row in enumerate(raw.rows) if not _is_comment(row)), 0)
    for index, row in enumerate(raw.rows[first_index : first_index + 3], first_index):
        [text] = _get_filled_cells(row)
        if is_header({normalize_column_name(text)}):
            if index == first_index or header or raw.line_numbers[index] > raw.line_numbers[index - 1] + 1:
                return index
            raise InputError(
                f"{path}, line {raw.line_numbers[index]}: {text!r} may be a header under a title, or a word. "
                "Pass `header=True` or `header=False`."
            )
        if " " not in text:
            break
    return first_index if header else None


def _is_title(row: list[Any], is_list: bool) -> bool:
    """Return whether a row of a table without a header is a comment or, above several columns, a single phrase."""
    cells = _get_filled_cells(row)
    return _is_comment(row) or (not is_list and len(cells) == 1 and " " in cells[0])


def _has_row_names(raw: RawTable, header: list[Any], rows: list[list[Any]], is_header: HeaderPredicate) -> bool:
    """Detect R's row numbers, which have no header cell. They are quoted, or would fall under the word column."""
    if not rows or not all(len(row) == len(header) + 1 and get_cell_text(row[0]).isdecimal() for row in rows):
        return False
    needs_first_name = is_header(normalize_column_names(header)) and not is_header(normalize_column_names(header[1:]))
    return raw.has_quoted_row_numbers or needs_first_name


def _starts_with_units_row(rows: list[list[Any]]) -> bool:
    """Detect a first row without numbers or words, such as `,per million,(ms)` or `-,,-`."""
    if len(rows) < 2 or len(rows[0]) < 2 or any(parse_number(cell) is not None for cell in rows[0]):
        return False
    texts = [get_cell_text(cell) for column, cell in enumerate(rows[0]) if not _is_numeric_column(rows[1:], column)]
    has_only_dashes = not "".join(_get_filled_cells(rows[0])).strip("-–—")
    return has_only_dashes or (_has_text_above_numbers(rows, 0) and all(map(_UNITS_CELL.fullmatch, texts)))


def _check_row_lengths(path: Path, raw: RawTable, data_start: int, header: list[Any] | None) -> None:
    """Reject a row with too many cells, since an unquoted delimiter shifts all later cells."""
    length_counts = Counter(map(len, raw.rows[data_start:]))
    common_length = max(length_counts, key=length_counts.__getitem__, default=0)
    max_length = named_length = len(header) if header else common_length
    while header and not get_cell_text(header[named_length - 1]):
        named_length -= 1
    for line_number, row in zip(raw.line_numbers[data_start:], raw.rows[data_start:], strict=True):
        is_longer_csv_row = raw.delimiter == "," and len(row) > common_length
        if len(row) > max_length and (is_longer_csv_row or _get_filled_cells(row[named_length:])):
            raise InputError(
                f"{path}, line {line_number}: {len(row)} cells, where at most {max_length} are expected. "
                f"Quote any cell that contains {raw.delimiter!r}, and give every column a name."
            )


def read_table(
    path: StrPath,
    is_header: HeaderPredicate = lambda names: False,
    *,
    header: bool | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    split_at_spaces: bool = False,
) -> Table:
    """Read a table without interpreting its cells. The error for a malformed row gives its line number.

    Args:
        path: A CSV, TSV or text file, or a workbook.
        is_header: Returns whether a row's normalized cells are column names that the caller recognizes. Any other
            row is a header only at the top of a numeric column.
        header: Whether the table has a header. By default this is detected, and a one-column .txt file has none.
        encoding: The encoding of a text file without a byte-order mark.
        sheet: The sheet to read, if a workbook has several.
        split_at_spaces: Use the space as the delimiter if no other one is detected.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() in reading.WORKBOOK_SUFFIXES:
        raw = reading.read_workbook_table(path, sheet, is_header)
    else:
        raw = reading.read_text_table(path, encoding, is_header, split_at_spaces)
    if not raw.rows:
        raise InputError(f"{path} is empty.")
    is_list = all(len(_get_filled_cells(row)) == 1 for row in raw.rows)
    if header is False or (header is None and is_list and path.suffix.lower() == ".txt"):
        header_index = None
    elif is_list:
        header_index = _find_list_header(path, raw, is_header, header)
    else:
        header_index = _find_table_header(raw.rows, is_header, header)
    if header_index is None:
        title_end = next((index for index, row in enumerate(raw.rows) if not _is_title(row, is_list)), 0)
        header_row, data_start = None, title_end
    else:
        title_end, header_row, data_start = header_index, raw.rows[header_index], header_index + 1
        if _has_row_names(raw, header_row, raw.rows[data_start:], is_header):
            header_row.insert(0, "")
    _check_row_lengths(path, raw, data_start, header_row)

    rows = raw.rows[title_end:]
    column_count = max(map(len, rows))
    reading.check_table_extent(path, len(rows), column_count, sum(map(len, rows)))
    for row in rows:
        row.extend([""] * (column_count - len(row)))
    columns = [column for column in range(column_count) if any(get_cell_text(row[column]) for row in rows)]
    if len(columns) < column_count:
        for row in rows:
            row[:] = [row[column] for column in columns]
    units = None
    if header_row and _starts_with_units_row(raw.rows[data_start:]):
        units, data_start = raw.rows[data_start], data_start + 1
    return Table(path, raw.rows[data_start:], raw.line_numbers[data_start:], columns, header_row, title_end, units)
