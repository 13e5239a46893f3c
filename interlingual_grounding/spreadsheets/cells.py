"""Parse the cells of a table: text, column names, numbers and missing values."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..tokenization import clean_text

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_CANONICAL_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,11})([.,][0-9]+)?")  # excludes 007 and long ids
_GROUPED_NUMBER = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # the separator may mark thousands
# Nothing or punctuation; NA, n/a and the German k. A.; the nulls of pandas and databases; errors such as #DIV/0!
_MISSING_VALUE = re.compile(r"\W*|n[./]?a\.?|k\. ?a\.|nan|null|none|<na>|#[\w/]+[!?]?", re.IGNORECASE)
# =1+1, -ung or @name, but no lone sign. The apostrophes make escaping reversible: each escape adds one.
_FORMULA = re.compile(r"'*\s*[-+=@][-\s]*[^-\s]")


def get_cell_text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def normalize_column_name(cell: Any) -> str:
    """Remove case, spaces and separators, so that "Word 1" and "word_1" name the same column."""
    return re.sub(r"[\s_.#-]+", "", clean_text(get_cell_text(cell))).casefold()


def normalize_column_names(cells: Iterable[Any]) -> set[str]:
    return set(map(normalize_column_name, cells)) - {""}


def parse_number(cell: Any) -> float | None:
    """Parse a number with a decimal point or a decimal comma. Return None for any other cell."""
    text = clean_text(get_cell_text(cell)).replace("\u2212", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def parse_numeric_column(texts: Iterable[str]) -> dict[str, float | None]:
    """Map a column's texts to numbers, or return {} if that could lose information.

    That is so for a leading zero (007), for two texts of one value (1.10 and 1.1), and for a separator that may mark
    either thousands or decimals (1,234).
    """
    values = {text: parse_number(text) for text in set(texts) if not is_missing_value(text)}
    decimals = [text for text in values if "." in text or "," in text]
    is_reversible = all(map(_CANONICAL_NUMBER.fullmatch, values)) and len(set(values.values())) == len(values)
    is_ambiguous = decimals and (all(map(_GROUPED_NUMBER.fullmatch, decimals)) or {".", ","} <= set("".join(decimals)))
    return values if is_reversible and not is_ambiguous else {}


def find_grouped_number(texts: Sequence[str]) -> str | None:
    """Return a text such as 1,234 if every separator is followed by three digits, and others such as 987 have none."""
    separated = [text for text in texts if parse_number(text) is not None and not text.lstrip("-").isdecimal()]
    has_hundreds = any(re.fullmatch(r"[1-9]\d\d", text) for text in texts)
    is_grouped = separated and all(map(_GROUPED_NUMBER.fullmatch, separated))
    # Beside 987, 986.125 may be a decimal. A single leading digit makes that unlikely.
    return next((text for text in separated if text[1] in ".,"), None) if has_hundreds and is_grouped else None


def is_missing_value(cell: Any) -> bool:
    """Return whether a cell of a numeric column is empty or a placeholder, such as NA, a dash or #DIV/0!."""
    return _MISSING_VALUE.fullmatch(get_cell_text(cell)) is not None


def is_formula(text: str) -> bool:
    """Return whether a CSV cell needs a leading apostrophe, without which a spreadsheet would evaluate it."""
    return _FORMULA.match(text) is not None and parse_number(text.lstrip("'")) is None
