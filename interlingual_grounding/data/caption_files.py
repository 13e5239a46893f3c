"""Read one caption file (CSV, TSV, workbook, JSON Lines, COCO's or Karpathy's JSON), and find the images it names."""

import glob
import json
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from .. import limits
from ..errors import InputError
from ..images.decoding import list_images
from ..spreadsheets import check_table_extent, get_cell_text, normalize_column_name, read_table, read_text
from . import columns

type Row = dict[str, Any]
# An escaped backslash, a surrogate pair, or in group 1 a lone surrogate, which a truncated emoji leaves in JSON.
_LONE_SURROGATE = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)
STRUCT_PREFIXES = ("{'", '{"', "[{'", '[{"')  # of a struct, or a list of structs, that was written as text


class NotCaptionsError(InputError):
    """A file contains something other than captions, such as the settings of a run."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read caption files."""

    names: Collection[str] = ()  # additional column names that identify a header row
    encoding: str = "utf-8"
    sheet: str | None = None


def _normalize_image_id(value: Any) -> str:
    """Map 2, 2.0, "2" and "000002" to the same id."""
    return re.sub(r"^0*(\d+?)(\.0)?$", r"\1", get_cell_text(value))


def _convert_coco_rows(document: Row, skipped: list[str], path: Path) -> list[Row]:
    if "annotations" not in document:  # Karpathy's layout nests the sentences in the images
        return list(document["images"])
    rows: dict[str, Row] = {}
    for image in document["images"]:
        row = {"file_name": image["file_name"], "caption": []} | ({"split": image["split"]} if "split" in image else {})
        if rows.setdefault(_normalize_image_id(image["id"]), row)["file_name"] != row["file_name"]:
            raise InputError(f"{path}: two images have the id {image['id']!r}.")
    orphan_count = 0
    for annotation in document["annotations"]:
        if (image_id := _normalize_image_id(annotation["image_id"])) in rows:
            rows[image_id]["caption"].append(annotation["caption"])
        else:
            orphan_count += 1
    if orphan_count:
        skipped.append(f"{orphan_count:,} annotations of {path.name} without their image")
    return list(rows.values())


def _parse_json(text: str, path: Path, line_offset: int = 0) -> Any:
    try:
        return json.loads(_LONE_SURROGATE.sub(lambda match: "" if match[1] else match[0], text))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {line_offset + error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{path} is nested deeper than the limit of {limits.JSON_DEPTH} levels.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def _read_json_rows(path: Path, encoding: str, skipped: list[str]) -> list[Row]:
    text = read_text(path, encoding)
    if path.suffix.lower() == ".jsonl" and not text.lstrip().startswith("["):
        lines = re.split("\r\n?|\n", text)  # `splitlines` also splits at characters that JSON allows in strings
        rows = [_parse_json(line, path, offset) for offset, line in enumerate(lines) if line.strip()]
    else:
        rows = _parse_json(text, path)
    if isinstance(rows, dict) and ("annotations" in rows or isinstance(rows.get("images"), list)):
        try:
            rows = _convert_coco_rows(rows, skipped, path)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is not in COCO's layout of `images` and `annotations` ({error!r}).") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise NotCaptionsError(f"{path} must contain one JSON object per row, or be in COCO's layout.")
    return rows


def _parse_cell(cell: Any) -> str | list[float] | None:
    text = get_cell_text(cell)
    if re.fullmatch(r"\[[-+\d.eE, \n]*\d\.?\s*\]", text):  # a feature vector
        with suppress(ValueError):
            return [float(value) for value in text[1:-1].replace(",", " ").split()]
    return text or None


def _read_spreadsheet_rows(path: Path, options: ReadOptions) -> list[Row]:
    file_columns = set(map(normalize_column_name, columns.FILE_COLUMNS))
    header_names = file_columns | set(map(normalize_column_name, (*columns.CAPTION_COLUMNS, *options.names)))

    def is_header(names: set[str]) -> bool:
        return bool(names & (header_names if len(names) > 1 else file_columns))

    table = read_table(path, is_header, encoding=options.encoding, sheet=options.sheet)
    if table.header is None and table.column_count == 1:  # a list of the images in a split
        return [{"file_name": name} for name in table.get_column_texts(0)]
    if table.header is None:
        raise NotCaptionsError(f"{path} has no header with a `file_name` column and one column per language.")
    names, rows = [table.get_column_name(column) for column in range(table.column_count)], []
    header_length = 1 + max(column for column, name in enumerate(table.header) if get_cell_text(name))
    for line_number, cells in zip(table.line_numbers, table.rows, strict=True):
        if any(map(get_cell_text, cells[header_length:])):
            raise InputError(f"{path}, line {line_number}: more cells than the header. Put quotes around the captions.")
        row = defaultdict(list)  # several columns with one name are several captions
        for name, cell in zip(names, cells, strict=True):
            row[name].append(_parse_cell(cell))
        rows.append({name: values[0] if len(values) == 1 else values for name, values in row.items()})
    return rows


def _check_structure(values: list[Any], path: Path) -> None:
    """Limit the nesting depth and the cell count: Arrow gives an object every key that occurs at its depth."""
    for _ in range(limits.JSON_DEPTH):
        objects = [value for value in values if isinstance(value, dict)]
        check_table_extent(path, len(objects), len(set().union(*objects)), sum(map(len, objects)))
        containers = chain(map(dict.values, objects), (value for value in values if isinstance(value, list)))
        if not (values := [item for container in containers for item in container if isinstance(item, dict | list)]):
            return
    raise InputError(f"{path} is nested deeper than the limit of {limits.JSON_DEPTH} levels.")


def convert_column(cells: list[Any], name: str, path: Path) -> pa.Array:
    """Convert cells to Arrow. Structs that were written as text are parsed, and mixed scalars become text."""
    if str(next(filter(None, cells), "")).startswith(STRUCT_PREFIXES):
        structs = [columns.parse_literal(cell) if isinstance(cell, str) else cell for cell in cells]
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):  # inconsistent structs stay text
            _check_structure(structs, path)
            return pa.array(structs)
    if any(isinstance(cell, list) for cell in cells):
        cells = [cell if isinstance(cell, list) or cell is None else [cell] for cell in cells]
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(cells)
    if any(isinstance(cell, list | dict) for cell in cells):
        raise InputError(f"{path}: the column {name!r} mixes text with other values.")
    return pa.array([None if cell is None or cell != cell else str(cell) for cell in cells])  # NaN becomes null


def read_caption_file(path: Path, options: ReadOptions, skipped: list[str]) -> pa.Table:
    """Read the rows of a caption file, and append a description of any skipped content to `skipped`."""
    is_json = path.suffix.lower() in (".json", ".jsonl")
    rows = _read_json_rows(path, options.encoding, skipped) if is_json else _read_spreadsheet_rows(path, options)
    if not any(rows):
        raise InputError(f"{path} has no rows.")
    _check_structure(rows, path)
    names = dict.fromkeys(chain.from_iterable(rows))
    return pa.table({name: convert_column([row.get(name) for row in rows], name, path) for name in names})


def _list_coco_directories(caption_file: Path) -> list[Path]:
    """List the image directories of `annotations/captions_train2017.json`: `[images/]train2017/` and `images/`."""
    words = re.findall(r"[^\W_]+", caption_file.stem)
    names = [*words, *(f"images/{word}" for word in words), "images"]
    return [parent / name for name in names for parent in caption_file.parents[:2] if (parent / name).is_dir()]


class ImageFinder:
    """Searches beside the caption file, then in COCO's image directories, then by name anywhere under `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._contains_suffix = cache(lambda directory, suffix: any(directory.glob(f"*{glob.escape(suffix)}")))
        self._list_coco_directories = cache(_list_coco_directories)

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        paths_by_name = defaultdict(list)
        for path in list_images(self._root):
            paths_by_name[columns.fold_name(path.name)].append(path)
        return paths_by_name

    def find_image(self, name: str, caption_file: Path) -> Path:
        """Return the path of the image `name`, or its expected path if it does not exist."""
        path, parent = Path(name.replace("\\", "/")), caption_file.parent
        is_beside_images = self._contains_suffix(parent, path.suffix)
        for directory in [parent] if is_beside_images else [parent, *self._list_coco_directories(caption_file)]:
            if (directory / path).is_file():
                return directory / path
        matches = self._paths_by_name.get(columns.fold_name(path.name), [])
        if len(path.parts) > 1:  # cats/3.png must not match dogs/3.png
            directory_name = columns.fold_name(path.parent.name)
            matches = [match for match in matches if columns.fold_name(match.parent.name) == directory_name]
        elif is_beside_images:  # nor must a 3.png in cats/captions.csv
            matches = [match for match in matches if match.is_relative_to(parent)]
        if len(matches) > 1:
            raise InputError(f"{name} matches {matches[0]} and {matches[1]}. Give its directory in the caption file.")
        return matches[0] if matches else parent / path
