"""Read the raw rows of CSV, TSV, plain text and workbooks, within the size limits."""

import csv
import io
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any
from xml.etree import ElementTree

from .. import limits
from ..errors import InputError
from ..files import StrPath
from ..progress import logger
from .cells import is_formula, normalize_column_names

type HeaderPredicate = Callable[[set[str]], bool]  # takes the normalized cells of a row
type Extent = tuple[int, int, int]  # the last row, the last column, and the number of filled cells

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
HEADER_SEARCH_ROWS = 20  # a header must be among this many first rows
# Quoted text and a number with a decimal comma may be one cell, so they are no evidence for a delimiter.
_SINGLE_CELL = re.compile(r'"[^"\r\n]*"|(?<![^\s;])[-+]?[\d.]+,\d+(?![^\s;])')
_NO_DELIMITER = "\0"  # never splits a line, since `read_text` rejects this character
_XLSX_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br=["\']([A-Z]{1,7})(\d{1,10})["\'][^>]*(?<!/)>(?!</)')
_ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(\s[^>]*)?>")
_ODS_REPETITIONS = re.compile(rb'number-(?:rows|columns)-repeated="(\d{1,10})"')
_XML_CHUNK_BYTES = 1 << 22


@dataclass
class RawTable:
    """A file's non-empty rows, unpadded and with any title and header, and the line on which each starts."""

    delimiter: str | None = None  # None for a workbook
    has_quoted_row_numbers: bool = False  # R writes row names as "1", "2" and so on
    rows: list[list[Any]] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)


def _check_byte_count(path: Path, byte_count: int) -> None:
    if byte_count > limits.TABLE_BYTES:
        raise InputError(f"{path} exceeds the limit of {limits.TABLE_BYTES >> 20} MB for a table.")


def check_table_extent(path: Path, row_count: int, column_count: int, filled_count: int) -> None:
    """Raise an `InputError` if a table spans too many cells, or is large and almost empty."""
    limit = min(limits.TABLE_CELLS, max(limits.SPARSE_TABLE_CELLS, limits.CELLS_PER_FILLED_CELL * filled_count))
    if row_count * column_count > limit:
        raise InputError(
            f"{path} spans {row_count * column_count:,} cells, of which {filled_count:,} are filled. The limit is "
            f"{limit:,}. Delete any stray cell far from the table."
        )


def read_text(path: StrPath, encoding: str = "utf-8") -> str:
    """Read and decode a text file. A byte-order mark overrides `encoding`."""
    import webencodings

    path = Path(path).expanduser()
    _check_byte_count(path, path.stat().st_size)
    advice = "Save it as UTF-8 (in Excel: CSV UTF-8), or set `encoding`, for example to windows-1252."
    try:
        text: str = webencodings.decode(path.read_bytes(), encoding, errors="strict")[0]
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line_number}: not {encoding} text. {advice}") from None
    except LookupError:
        raise InputError(f"{encoding!r} is not an encoding. Try utf-8, windows-1252 or windows-1256.") from None
    if "\0" in text:
        raise InputError(f"{path} is not {encoding} text: it contains null bytes. {advice}")
    return text


def _detect_delimiter(path: Path, text: str, is_header: HeaderPredicate, split_at_spaces: bool) -> str:
    """Return the character that splits a recognized header or, failing that, the most lines of `text`."""
    lines = [line for line in _SINGLE_CELL.sub('"', text).splitlines() if line.strip()]
    first_lines = [line for line in text[: 1 << 16].splitlines() if line.strip()][:HEADER_SEARCH_ROWS]

    def splits_header(delimiter: str) -> bool:
        rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in first_lines)
        return any(len(row) > 1 and is_header(normalize_column_names(row)) for row in rows)

    line_counts = {delimiter: sum(delimiter in line for line in lines) for delimiter in "\t;,"}
    in_header = list(filter(splits_header, line_counts))
    in_most_lines = [delimiter for delimiter, count in line_counts.items() if count > len(lines) / 2]
    # The last line contains the delimiter too, unless that row is incomplete. A tab is never part of a word.
    candidates = [delimiter for delimiter in in_header if delimiter in lines[-1]] or in_most_lines or in_header
    if "\t" in candidates or (line_counts["\t"] and not candidates):
        return "\t"
    if len(candidates) == 2 and line_counts[";"] == line_counts[","]:
        raise InputError(f"{path} can be split at commas or at semicolons. Add a first line: sep=, or sep=;")
    if candidates:
        return max(candidates, key=line_counts.__getitem__)
    is_written_by_r = all(line.startswith('" ') for line in lines[1:] or lines)
    return " " if split_at_spaces or is_written_by_r else _NO_DELIMITER


def _parse_delimited_text(text: str, delimiter: str, quoting: Any) -> RawTable:
    table = RawTable(delimiter, has_quoted_row_numbers=re.search(r'^"\d+"', text, re.MULTILINE) is not None)
    file = io.StringIO(text, newline="")
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting)
    line_number, has_escapes = 1, "'" in text
    try:
        for row in reader:
            # Two unrelated quotation marks would join the rows between them into one cell.
            if reader.line_num > line_number and delimiter not in ",;":
                multiline_cells = (cell for cell in row if "\n" in cell or "\r" in cell)
                if delimiter != "\t" or any("\t" in cell for cell in multiline_cells):
                    raise csv.Error("a quotation mark is never closed")
            if delimiter == " " and row[:1] == ["#"] and len(table.rows) < HEADER_SEARCH_ROWS:  # a comment is one cell
                row = [" ".join(row)]
            if "".join(row).strip():
                if has_escapes:
                    row = [cell[1:] if cell.startswith("'") and is_formula(cell) else cell for cell in row]
                table.rows.append(list(map(sys.intern, row)))  # saves memory, since a long list repeats its words
                table.line_numbers.append(line_number)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line_number}: {error}") from None
    return table


def read_text_table(path: Path, encoding: str, is_header: HeaderPredicate, split_at_spaces: bool) -> RawTable:
    text = re.sub(r"^```\w*(?=\r?$)", "", read_text(path, encoding), flags=re.MULTILINE)  # Markdown's code fences
    if directive := re.match(r'"?sep=(.)"?(?=[\r\n])', text):  # Excel's syntax for the delimiter
        text, delimiter = text[directive.end() :], directive[1]
    else:
        delimiter = _detect_delimiter(path, text, is_header, split_at_spaces)
    # Outside CSV, quotation marks are ordinary characters, unless the entire file follows CSV's quoting rules.
    is_csv = delimiter in ",;" or (delimiter != "\t" and path.suffix.lower() == ".csv")
    for quoting in [csv.QUOTE_MINIMAL] if is_csv else [csv.QUOTE_MINIMAL, csv.QUOTE_NONE]:
        try:
            return _parse_delimited_text(text, delimiter, quoting)
        except csv.Error as error:
            message = str(error)
    raise InputError(f"{path}, {message}. Check the quotation marks in this row.")


def _read_xml_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield chunks of XML that end before a tag."""
    remainder = b""
    while chunk := file.read(_XML_CHUNK_BYTES):
        data = remainder + chunk
        end = data.rfind(b"<") if b"<" in chunk else len(data)
        remainder = data[end:]
        yield data[:end]
    yield remainder


def _measure_xlsx_sheets(archive: zipfile.ZipFile, sheet: str | None) -> Iterator[Extent]:
    from openpyxl.utils import column_index_from_string

    members = {PurePosixPath(name).name: name for name in archive.namelist()}
    relationships = ElementTree.fromstring(archive.read(members["workbook.xml.rels"]))
    targets = {element.get("Id"): PurePosixPath(element.get("Target", "")).name for element in relationships}
    for element in ElementTree.fromstring(archive.read(members["workbook.xml"])).iterfind(".//{*}sheet"):
        if sheet in (None, element.get("name")):
            [relationship_id] = [value for key, value in element.items() if key.endswith("}id")]
            row_count = column_count = filled_count = 0
            for chunk in _read_xml_chunks(archive.open(members[targets[relationship_id]])):
                if cells := _XLSX_FILLED_CELL.findall(chunk):
                    columns, rows = (set(values) for values in zip(*cells, strict=True))
                    row_count = max(row_count, *map(int, rows))
                    column_count = max(column_count, *(column_index_from_string(name.decode()) for name in columns))
                    filled_count += len(cells)
            yield row_count, column_count, filled_count


def _measure_ods_sheets(archive: zipfile.ZipFile) -> Iterator[Extent]:
    """Measure all sheets, since calamine loads them all. A repeated cell counts as one filled cell."""
    extent, row, column = (0, 0, 0), 0, 0
    for chunk in _read_xml_chunks(archive.open("content.xml")):
        for tag, attributes in _ODS_TAG.findall(chunk):
            repetitions = int(match[1]) if (match := _ODS_REPETITIONS.search(attributes)) else 1
            if tag == b"table":
                yield extent
                extent, row = (0, 0, 0), 0
            elif tag == b"table-row":
                row, column = row + repetitions, 0
            else:
                column += repetitions
                if b"value-type" in attributes:
                    extent = row, max(extent[1], column), extent[2] + 1
    yield extent


def _check_workbook_extent(path: Path, sheet: str | None) -> None:
    """Check a zipped workbook's size before calamine reads it, since calamine allocates every cell up to the last."""
    with zipfile.ZipFile(path) as archive:
        _check_byte_count(path, sum(member.file_size for member in archive.infolist()))
        is_ods = "content.xml" in archive.namelist()
        try:
            extents = list(_measure_ods_sheets(archive) if is_ods else _measure_xlsx_sheets(archive, sheet))
        except (KeyError, ValueError, ElementTree.ParseError) as error:
            raise zipfile.BadZipFile(str(error)) from None
    cell_count = sum(row_count * column_count for row_count, column_count, _ in extents)
    check_table_extent(path, cell_count, 1, sum(filled_count for *_, filled_count in extents))


def read_workbook_table(path: Path, sheet: str | None, is_header: HeaderPredicate) -> RawTable:
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    def has_header(worksheet: Any) -> bool:
        return any(is_header(normalize_column_names(row)) for row in worksheet.to_python(nrows=HEADER_SEARCH_ROWS))

    def convert_cell(cell: Any) -> Any:
        if isinstance(cell, CellError):
            return cell.value
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    _check_byte_count(path, path.stat().st_size)
    try:
        if zipfile.is_zipfile(path):
            _check_workbook_extent(path, sheet)
        workbook = CalamineWorkbook.from_path(str(path))
        if sheet is not None and sheet not in workbook.sheet_names:
            raise InputError(f"{path} has no sheet {sheet!r}. It has: {', '.join(workbook.sheet_names)}.")
        worksheets: list[Any] = list(map(workbook.get_sheet_by_name, [sheet] if sheet else workbook.sheet_names))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None
    worksheets = [worksheet for worksheet in worksheets if worksheet.start]  # an empty sheet has no start
    if len(worksheets) > 1:
        sheet_names = ", ".join(worksheet.name for worksheet in worksheets)
        if len(worksheets := list(filter(has_header, worksheets))) != 1:
            raise InputError(f"{path} has several sheets ({sheet_names}). Select one with `sheet`.")
        logger.info(f"{path.name}: took the sheet {worksheets[0].name}, the only one with a recognized header.")
    table = RawTable()
    for worksheet in worksheets:
        for line_number, cells in enumerate(worksheet.to_python(skip_empty_area=False, preserve_errors=True), 1):
            row = [convert_cell(cell) for cell in cells]
            if "".join(map(str, row)).strip():
                table.rows.append(row)
                table.line_numbers.append(line_number)
    return table
