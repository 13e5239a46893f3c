"""Recognize a dataset's columns by name and type. A struct's field is a column too, named as in `translation.de`."""

import ast
import json
import locale
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ..spreadsheets import get_cell_text, normalize_column_name
from ..tokenization.languages import LANGUAGE_RECORDS

# Column names, in order of preference.
CAPTION_COLUMNS = ("caption", "captions", "text", "sentences", "sentence", "description")
FILE_COLUMNS = ("file_name", "image", "file", "image_path", "path", "photo", "image_name", "filepath")
IMAGE_ID_COLUMNS = ("file_name", "image_id", "cocoid", "img_id")  # not "id", which as often identifies the caption
LANGUAGE_COLUMNS = ("language", "lang", "locale")

SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    "restval": "restval",
}
# Python's locale table has the code of most languages, and the English name of the larger ones.
_LOCALES = {name: match[1] for name, full in locale.locale_alias.items() if (match := re.match("([a-z]{2})_", full))}
_NON_LANGUAGES = ("american", "cextend", "japan", "univ", "universal")  # in that table
LANGUAGE_CODES = frozenset(_LOCALES.values())
LANGUAGE_ALIASES = {
    **{name: code for name, code in _LOCALES.items() if re.fullmatch("[a-z]{4,}", name) and name not in _NON_LANGUAGES},
    **{name: code for code, record in LANGUAGE_RECORDS.items() for name in (code, *record.names)},
    **{"cn": "zh", "jp": "ja", "jp_stair": "ja"},  # the columns of multilingual COCO
}
# Group 1 is a list element, group 2 the space that NumPy writes in place of a comma. The rest is `array(, dtype=)`.
_NUMPY_SYNTAX = re.compile(
    r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|None|[]}])(\s+(?=['"\[{N]))?|array(?=\()|,\s*dtype=[^)]*"""
)


def fold_name(name: str) -> str:
    """Apply NFKC normalization and case folding."""
    return unicodedata.normalize("NFKC", name).casefold()


def split_name(name: str) -> list[str]:
    """Split a name into case-folded words, without digits."""
    return re.findall(r"[^\W\d_]+", fold_name(name))


def detect_split(name: str) -> str | None:
    """Return the standard name of the split in a name such as "val2017"."""
    return next((SPLIT_ALIASES[word] for word in split_name(name) if word in SPLIT_ALIASES), None)


def _list_language_aliases(language: str) -> list[str]:
    base_language = language.partition("_")[0]
    return [language, *(alias for alias, target in LANGUAGE_ALIASES.items() if target == base_language)]


def _is_language_label(label: str, language: str) -> bool:
    """Return whether a cell of a `language` column denotes `language`, as "en-US" and "English" denote en."""
    text = label.casefold().replace("-", "_")
    return text == language.casefold() or text in _list_language_aliases(language) or text.partition("_")[0] == language


def find_column(columns: Collection[str], names: Iterable[str]) -> str | None:
    """Return the column that matches the earliest of `names`, ignoring case and separators."""
    normalized_columns = {normalize_column_name(column): column for column in columns}
    matches = (name if name in columns else normalized_columns.get(normalize_column_name(name)) for name in names)
    return next((column for column in matches if column is not None), None)


def find_feature_columns(schema: pa.Schema) -> list[str]:
    return [column.name for column in schema if pa.types.is_floating(getattr(column.type, "value_type", pa.null()))]


def find_image_columns(schema: pa.Schema) -> list[str]:
    """Return the columns in the layout of `datasets.Image`."""
    return [column.name for column in schema if set(getattr(column.type, "names", ())) == {"bytes", "path"}]


def find_image_column(schema: pa.Schema) -> str | None:
    image_columns = find_image_columns(schema)
    return find_column(image_columns, ["image", *image_columns])


def find_id_columns(schema: pa.Schema) -> list[str]:
    """Return the columns that identify a row's image, followed by one that identifies the row."""
    return [column for name in (*IMAGE_ID_COLUMNS, "id") if (column := find_column(schema.names, [name]))]


def _get_item_type(data_type: pa.DataType) -> pa.DataType:
    return _get_item_type(data_type.value_type) if hasattr(data_type, "value_type") else data_type


def find_text_columns(schema: pa.Schema) -> dict[str, tuple[str, str | None]]:
    """Map every column of strings or string lists to its top-level column and its struct field, if any."""
    text_types = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
    text_columns: dict[str, tuple[str, str | None]] = {}
    for column in schema:
        item_type = _get_item_type(column.type)
        if item_type in text_types:
            text_columns[column.name] = column.name, None
        elif pa.types.is_struct(item_type) and column.name not in find_image_columns(schema):
            fields = [child.name for child in item_type if _get_item_type(child.type) in text_types]
            text_columns |= {f"{column.name}.{name}": (column.name, name) for name in fields}
    return text_columns


def parse_literal(text: str) -> Any:
    """Parse a list or a dict as JSON, pandas or NumPy writes it into a CSV cell. Return other text unchanged."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(_NUMPY_SYNTAX.sub(lambda match: (match[1] or "") + ("," if match[2] else ""), text))
    return text


def _extract_texts(cell: Any, key: str | None) -> list[str]:
    if isinstance(cell, dict):
        return _extract_texts(cell[key], None)
    if isinstance(cell, list):
        return [text for item in cell for text in _extract_texts(item, key)]
    if cell and cell.startswith(("['", '["', "[]", "[None")) and isinstance(items := parse_literal(cell), list):
        return [text for text in map(get_cell_text, items) if text]
    return [cell] if cell and not cell.isspace() else []


def read_texts(table: pa.Table, names: Iterable[str]) -> list[list[str]]:
    """Return, per row, the texts in the columns `names`."""
    rows: list[list[str]] = [[] for _ in range(len(table))]
    for column, key in map(find_text_columns(table.schema).__getitem__, names):
        for row, cell in zip(rows, table[column].to_pylist(), strict=True):
            row += _extract_texts(cell, key)
    return rows


def _get_stem(name: str) -> str:
    """Return the common part of `caption_0`, `Caption 1` and `caption.raw`."""
    return normalize_column_name(re.sub(r"\d+|\.(raw|text|caption)$", "", name))


def _find_by_stem(schema: pa.Schema, names: Iterable[str]) -> list[str]:
    """Return the text columns whose stem matches the earliest of `names`."""
    columns_by_stem: dict[str, list[str]] = {}
    for column in find_text_columns(schema):
        columns_by_stem.setdefault(_get_stem(column), []).append(column)
    return next((columns_by_stem[stem] for stem in map(_get_stem, names) if stem in columns_by_stem), [])


def find_untagged_columns(schema: pa.Schema) -> list[str]:
    """Return the caption columns whose names have no language tag. open_clip's `title` is the last resort."""
    has_language_column = any(_get_stem(name) in LANGUAGE_ALIASES for name in schema.names)
    return _find_by_stem(schema, CAPTION_COLUMNS if has_language_column else (*CAPTION_COLUMNS, "title"))


@dataclass(frozen=True)
class CaptionColumns:
    """Finds and reads the captions of a language."""

    explicit: Mapping[str, str] = field(default_factory=dict)  # the user's `caption_columns`
    untagged_language: str | None = None  # of a column such as "caption", if there is no `language` column

    def find_explicit_columns(self, schema: pa.Schema, language: str) -> list[str]:
        """Return the columns that the user assigned to `language`. "Satz" also matches `Satz 1` and `Satz 2`."""
        name = self.explicit[language]
        if exact_match := find_column(find_text_columns(schema), [name]):
            return [exact_match]
        return _find_by_stem(schema, [name]) if _get_stem(name) == normalize_column_name(name) else []

    def find_columns(self, schema: pa.Schema, language: str) -> list[str]:
        """Return the text columns that contain captions in `language`."""
        if language in self.explicit:  # in a file that is tagged with the language, the column has been renamed
            return self.find_explicit_columns(schema, language) or _find_by_stem(schema, [language])
        aliases, affixes = _list_language_aliases(language), ("", *CAPTION_COLUMNS, "translation")
        names = [name for alias in aliases for affix in affixes for name in (affix + alias, alias + affix)]
        if language == "id" and self.untagged_language != "id":  # Indonesian's code also stands for "identifier"
            names = [name for name in names if "id" not in (name[:2], name[-2:])]
        if tagged_columns := _find_by_stem(schema, names):
            return tagged_columns
        if find_column(schema.names, LANGUAGE_COLUMNS):
            return find_untagged_columns(schema)
        assigned = [column for other in self.explicit for column in self.find_explicit_columns(schema, other)]
        untagged_columns = find_untagged_columns(schema) if language == self.untagged_language else []
        return [column for column in untagged_columns if column not in assigned]

    def find_top_level_columns(self, schema: pa.Schema, language: str) -> list[str]:
        """Return the columns that `read_captions` needs. There are none if `language` has no captions."""
        text_columns, language_column = find_text_columns(schema), find_column(schema.names, LANGUAGE_COLUMNS)
        names = list(dict.fromkeys(text_columns[name][0] for name in self.find_columns(schema, language)))
        return [*names, language_column] if names and language_column else names

    def read_captions(self, table: pa.Table, language: str) -> list[list[str]]:
        """Return, per row, the captions in `language`."""
        names = self.find_columns(table.schema, language)
        rows, language_column = read_texts(table, names), find_column(table.column_names, LANGUAGE_COLUMNS)
        if language_column is None or not names or names[0] not in find_untagged_columns(table.schema):
            return rows
        labels = [get_cell_text(cell) for cell in table[language_column].to_pylist()]
        matching_labels = {label for label in set(labels) if _is_language_label(label, language)}
        return [row if label in matching_labels else [] for row, label in zip(rows, labels, strict=True)]

    def rename_columns(self, table: pa.Table, languages: Iterable[str]) -> pa.Table:
        """Move the captions of `languages` into one column per language, named by its language code."""
        captions, replaced = {}, set()
        for language in languages:
            if names := self.find_columns(table.schema, language):
                captions[language] = pa.array(self.read_captions(table, language), pa.list_(pa.string()))
                replaced |= {language, *names}
        text_columns = find_text_columns(table.schema)
        replaced |= {text_columns[name][0] for name in replaced.intersection(find_untagged_columns(table.schema))}
        return pa.table({name: table[name] for name in table.column_names if name not in replaced} | captions)
