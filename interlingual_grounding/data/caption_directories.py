"""Read a directory of images and caption files, whose names may give a split and a language, as tables by split."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path, PurePath

import pyarrow as pa

from ..errors import InputError
from ..spreadsheets import WORKBOOK_SUFFIXES, get_cell_text
from . import columns
from .caption_files import ImageFinder, NotCaptionsError, ReadOptions, read_caption_file
from .columns import LANGUAGE_ALIASES, LANGUAGE_CODES, SPLIT_ALIASES, CaptionColumns, detect_split, split_name

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", *WORKBOOK_SUFFIXES)  # of caption files
# Words in a file name that describe neither its subject nor its language.
_GENERIC_WORDS = {"caption", "captions", "metadata", "annotations", "images", "list", "set", "split", *SPLIT_ALIASES}


def _has_caption_name(path: PurePath) -> bool:
    return re.search("caption|metadata", path.name.lower()) is not None


def _has_split_name(path: PurePath) -> bool:
    """Return whether a file name consists of a split and optionally a language, as `val.csv` does."""
    words = [word for word in split_name(path.stem) if word not in LANGUAGE_ALIASES and word not in LANGUAGE_CODES]
    return detect_split(path.stem) is not None and _GENERIC_WORDS.issuperset(words)


def _split_path(path: PurePath) -> list[str]:
    """Split a path into words. A directory name is one word, and the region of `pt-BR` is dropped."""
    stem = re.sub(r"(?<![^\W_])([a-z]{2})[-_][A-Z]{2}(?![^\W_])", r"\1", path.stem)
    return [*map(str.casefold, path.parent.parts), *split_name(stem)]


def _find_language_tags(path: PurePath, requested: Collection[str]) -> Iterator[tuple[str, list[str], bool]]:
    """Yield the languages that words of `path` may denote, with the other words and whether the tag is certain."""
    words = _split_path(path)
    varieties = {language.partition("_")[0]: language for language in sorted(requested, reverse=True)}
    for index, word in reversed(list(enumerate(words))):
        is_recognized = word in LANGUAGE_ALIASES or word in varieties
        if is_recognized or word in LANGUAGE_CODES:
            language = LANGUAGE_ALIASES.get(word, word)
            ends_name = index < len(path.parent.parts) or _GENERIC_WORDS.issuperset(words[index + 1 :])
            yield varieties.get(language, language), words[:index] + words[index + 1 :], is_recognized and ends_name


def detect_languages(paths: Sequence[PurePath], requested: Collection[str]) -> list[str | None]:
    """Return, per path, the language that its name gives.

    "de" also occurs in `rio_de_janeiro`, and "my" is Burmese. So a word counts only if it ends the name and is a
    language's name or a recognized or `requested` language code, or if it is the only difference between two paths.

    >>> detect_languages(list(map(PurePath, ["captions_fr_val2017.json", "captions_my.csv", "it/a", "nl/a"])), [])
    ['fr', None, 'it', 'nl']
    """
    tags_by_path = [list(_find_language_tags(path, requested)) for path in paths]
    parses: set[tuple[str | None, ...]] = {(None, *_split_path(path)) for path in paths}
    parses |= {(language, *words) for tags in tags_by_path for language, words, _ in tags}

    def is_accepted(language: str, words: list[str], is_certain: bool) -> bool:
        return is_certain or any(other != language and other_words == words for other, *other_words in parses)

    return [next((tag[0] for tag in tags if is_accepted(*tag)), None) for tags in tags_by_path]


def list_caption_files(path: Path) -> list[Path]:
    """List the file `path`, or the tables in that directory and one level below, and split files such as `val.csv`.

    If any table has "caption" or "metadata" in its name, the other tables are ignored.
    """
    if path.is_file() and detect_split(path.stem):
        return [path]
    files = [*path.parent.glob("[!.~]*")] if path.is_file() else [*path.glob("[!.~]*"), *path.glob("[!.]*/[!.~]*")]
    tables = [file for file in files if file.suffix.lower() in _SUFFIXES or file.name.lower() == "captions.txt"]
    main_files = [path] if path.is_file() else list(filter(_has_caption_name, tables)) or tables
    directories = {path, *(file.parent for file in main_files)} if main_files else set()
    siblings = [file for file in files if file.suffix.lower() in (*_SUFFIXES, ".txt") and file.parent in directories]
    return sorted({*main_files, *filter(_has_split_name, siblings)})


@dataclass
class _CaptionFile:
    path: Path  # relative to the dataset's directory
    table: pa.Table
    split: str
    language: str | None  # from `path`

    @property
    def image_names(self) -> list[str]:
        return self.table["file_name"].to_pylist() if "file_name" in self.table.column_names else []

    @property
    def is_image_list(self) -> bool:
        """Whether the file only lists the images of its split."""
        return _has_split_name(self.path) and self.table.column_names == ["file_name", "image"]

    @property
    def needs_language(self) -> bool:
        """Whether the file has captions whose language no column gives."""
        has_language_column = columns.find_column(self.table.column_names, columns.LANGUAGE_COLUMNS)
        return bool(columns.find_untagged_columns(self.table.schema)) and not has_language_column


def _add_image_columns(table: pa.Table, path: Path, root: Path, finder: ImageFinder) -> pa.Table:
    """Add `image` in the layout of `datasets.Image`, and a `file_name` that is the same in all caption files."""
    if (column := columns.find_column(table.column_names, columns.FILE_COLUMNS)) is None:
        if columns.find_feature_columns(table.schema):
            return table
        column_names = ", ".join(table.column_names)
        raise NotCaptionsError(f"{path} has no `file_name` column, and no image features. Its columns: {column_names}.")
    files = [finder.find_image(get_cell_text(name), path) for name in table[column].to_pylist()]
    names = [file.relative_to(root) if file.is_relative_to(root) else Path(*file.parts[-2:]) for file in files]
    images = pa.StructArray.from_arrays([pa.nulls(len(files), pa.binary()), list(map(str, files))], ["bytes", "path"])
    table = table.drop_columns(list({column, "image", "file_name"}.intersection(table.column_names)))
    table = table.append_column("file_name", pa.array([name.as_posix() for name in names]))
    return table.append_column("image", images)


def _read_files(path: Path, languages: Collection[str], options: ReadOptions, skipped: list[str]) -> list[_CaptionFile]:
    """Read the caption files. Tables without images, such as a run's, are skipped unless named as caption files."""
    root = path if path.is_dir() else path.parent
    tables, errors, finder = {}, {}, ImageFinder(root)
    for file in list_caption_files(path):
        try:
            table = read_caption_file(file, options, skipped)
            tables[file.relative_to(root)] = _add_image_columns(table, file, root, finder)
        except NotCaptionsError as error:
            if _has_caption_name(file) or _has_split_name(file):
                raise
            errors[file.relative_to(root)] = error
    if not tables:
        raise next(iter(errors.values()))
    if errors:
        skipped.append(f"the files {', '.join(map(str, errors))}")
    splits = [(len(tables) > 1 and detect_split(str(name))) or "train" for name in tables]
    return list(map(_CaptionFile, tables, tables.values(), splits, detect_languages([*tables], languages), strict=True))


def _check_unambiguous(files: list[_CaptionFile]) -> None:
    """Reject two files about the same images whose names do not give their languages, which probably differ."""
    english_files = [file for file in files if file.needs_language and file.language in (None, "en")]
    for first, second in combinations(english_files, 2):
        first_words, second_words = (set(split_name(str(file.path.with_suffix("")))) for file in (first, second))
        is_one_language = (first.language and second.language) or _GENERIC_WORDS.issuperset(first_words ^ second_words)
        if not is_one_language and first.split == second.split and set(first.image_names) & set(second.image_names):
            raise InputError(
                f"{first.path} and {second.path} describe the same images. End their names with language codes, as in "
                "captions_de.json, and give the codes in `languages`."
            )


def _group_by_split(files: list[_CaptionFile]) -> dict[str, list[pa.Table]]:
    """Group the rows by split. An image that another split's file names leaves `train`, wherever its captions are."""
    caption_files = [file for file in files if not file.is_image_list]
    captioned_images = {name for file in caption_files for name in file.image_names}
    image_splits: dict[str, str] = {}
    for file in files:
        if file.is_image_list and captioned_images.isdisjoint(file.image_names):
            raise InputError(f"{file.path} lists no image that has captions. It must contain the images' file names.")
        if file.is_image_list and file.split == "train":
            image_splits |= dict.fromkeys(file.image_names, "train")
    default_split = "unlisted" if image_splits else "train"
    image_splits |= {name: file.split for file in files if file.split != "train" for name in file.image_names}
    tables = defaultdict(list)
    for file in caption_files:
        splits = [image_splits.get(name, default_split) for name in file.image_names] if file.split == "train" else []
        if not splits:
            tables[file.split].append(file.table)
        for split in dict.fromkeys(splits):
            tables[split].append(file.table.filter([row_split == split for row_split in splits]))
    return tables


def read_caption_directory(
    path: Path, languages: Collection[str], options: ReadOptions
) -> tuple[dict[str, list[pa.Table]], list[str], list[str]]:
    """Return the tables by split, the roles inferred from the file names, and descriptions of skipped content."""
    file_roles: list[str] = []
    skipped: list[str] = []
    files = _read_files(path, languages, options, skipped)
    _check_unambiguous(files)
    # COCO's English file has no language tag, whereas its translations have one.
    default_language = "en" if any(file.language and file.needs_language for file in files) else None
    for file in files:
        role = [] if file.split == "train" else [file.split]
        if (language := file.language or default_language) and file.needs_language:
            file.table = CaptionColumns(untagged_language=language).rename_columns(file.table, [language])
            role.insert(0, language)
        if role:
            file_roles.append(f"{file.path} as {' '.join(role)}")
    return _group_by_split(files), file_roles, skipped
