"""Write CSV, TSV and workbooks in which text is never evaluated as a formula."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

from ..errors import InputError
from ..files import RESULTS_SHEET, StrPath, write_output
from ..progress import escape_control_characters
from .cells import is_formula
from .reading import WORKBOOK_SUFFIXES

_XLSX_MAX_ROWS, _XLSX_MAX_COLUMNS, _XLSX_MAX_CELL_LENGTH = 1 << 20, 1 << 14, 32_767
# XML cannot contain these control characters, and changes a carriage return. The format writes them as _xHHHH_.
_XLSX_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f]|_(?=x[0-9A-Fa-f]{4})")
_NONCHARACTERS = re.compile("[\ud800-\udfff\ufffe\uffff]")


@lru_cache(1 << 16)  # words and statuses recur
def _format_csv_text(cell: str, delimiter: str) -> str:
    if delimiter == "\t" and "\t" in cell and ("\n" in cell or "\r" in cell):  # it would be read as two rows
        raise InputError(f"A TSV cell cannot contain both a tab and a line break, as {cell[:30]!r} does. Use .csv.")
    return "'" + cell if is_formula(cell) else cell


def _format_csv_row(row: Sequence[Any], delimiter: str) -> list[Any]:
    """Escape the texts, and replace NaN, the only value that is unequal to itself, with an empty cell."""
    return [
        _format_csv_text(cell, delimiter) if isinstance(cell, str) else cell if cell == cell else "" for cell in row
    ]


def write_csv(file: TextIO, rows: Iterable[Sequence[Any]], delimiter: str = ",") -> None:
    """Write rows so that no cell runs as a formula in a spreadsheet or as a command in a terminal."""
    if file.isatty():
        rows = ([escape_control_characters(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerows(_format_csv_row(row, delimiter) for row in rows)


def _escape_workbook_text(text: str, row_number: int) -> str:
    if match := _NONCHARACTERS.search(text):
        raise InputError(
            f"Row {row_number} contains {escape_control_characters(match[0])}, which a workbook cannot store. Use .csv."
        )
    escaped = _XLSX_ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(escaped.encode("utf-16-le")) > 2 * _XLSX_MAX_CELL_LENGTH:
        raise InputError(f"Row {row_number} has a cell over a workbook's limit of 32,767 characters. Use .csv.")
    return escaped


def _write_workbook(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet(RESULTS_SHEET)

    def create_cell(value: Any, row_number: int) -> Any:
        if not isinstance(value, str):
            return value if value == value else None
        cell = WriteOnlyCell(sheet, _escape_workbook_text(value, row_number) or None)
        cell.data_type = "s"  # never a formula
        return cell

    try:
        for row_number, row in enumerate(rows, 1):
            if row_number > _XLSX_MAX_ROWS or len(row) > _XLSX_MAX_COLUMNS:
                raise InputError("A workbook is limited to 1,048,576 rows and 16,384 columns. Use .csv.")
            sheet.append([create_cell(value, row_number) for value in row])
    finally:
        workbook.save(path)  # also deletes openpyxl's temporary file


def write_table(path: StrPath | None, rows: Iterable[Sequence[Any]]) -> None:
    """Write .xlsx, .tsv or CSV according to the suffix, or CSV to standard output. NaN and None are empty cells."""
    if path is None:
        return write_csv(sys.stdout, rows)
    suffix = Path(path).suffix.lower()
    if suffix in WORKBOOK_SUFFIXES[1:]:
        raise InputError(f"Cannot write {suffix} files. Use .xlsx, .csv or .tsv.")
    with write_output(path) as temporary_path:
        if suffix == ".xlsx":
            return _write_workbook(temporary_path, rows)
        with temporary_path.open("w", encoding="utf-8", newline="") as file:
            write_csv(file, rows, "\t" if suffix in (".tsv", ".txt") else ",")
