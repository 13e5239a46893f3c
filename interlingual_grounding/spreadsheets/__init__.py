"""Read and write users' spreadsheets and word lists."""

from .cells import get_cell_text, normalize_column_name, parse_number
from .reading import WORKBOOK_SUFFIXES, check_table_extent, read_text
from .tables import Table, read_table
from .word_lists import check_ratings, read_norms, read_words
from .writing import write_csv, write_table

__all__ = [
    "WORKBOOK_SUFFIXES",
    "Table",
    "check_ratings",
    "check_table_extent",
    "get_cell_text",
    "normalize_column_name",
    "parse_number",
    "read_norms",
    "read_table",
    "read_text",
    "read_words",
    "write_csv",
    "write_table",
]
