"""Convert a dataset of images to a dataset of image features, and push that to the Hub."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from ..files import StrPath, compute_digest, lock_directory, read_json, write_atomically, write_json
from ..hub.uploads import Upload, publish_uploads
from ..images import DEFAULT_ENCODER
from ..images.encoders import get_image_encoder
from ..progress import logger, set_verbosity
from ..tokenization import BUNDLED_LANGUAGES, check_language
from . import columns
from .caption_files import ReadOptions
from .columns import LANGUAGE_CODES, CaptionColumns
from .feature_tables import FeatureReader
from .planning import DataSettings, Planner
from .row_groups import ROW_GROUP_SIZE
from .sources import has_caption_files, open_source

PREPARED_RECORD_FILE = ".prepared.json"  # hidden, or `datasets` would read it as data
_SPLIT_FILE = "data/{}-00000-of-00001.parquet"  # the Hub's naming convention
_ABSOLUTE_PATH = re.compile(r"[/\\~]|[A-Za-z]:[/\\]|file:")


def _check_output_directory(dataset: Path, output: Path) -> None:
    """Reject an `output` that would later be read instead of the dataset's files, or as additional rows."""
    root = dataset if dataset.is_dir() else dataset.parent
    is_read_recursively = dataset.is_dir() and not has_caption_files(dataset)
    is_beside_files = root in (output, output / "data") and (dataset.is_dir() or has_caption_files(dataset))
    if is_beside_files or (is_read_recursively and output.is_relative_to(root)):
        raise InputError(f"{output} would put the features among the dataset's own files. Choose another `output`.")


def _make_paths_relative(table: pa.Table) -> pa.Table:
    """Strip the common directory from the absolute paths in the columns that name images."""
    names = {columns.find_column(table.column_names, [name]) for name in columns.FILE_COLUMNS}
    for name in names.union(columns.find_id_columns(table.schema)) & columns.find_text_columns(table.schema).keys():
        cells = table[name].to_pylist()
        paths = {cell: PureWindowsPath(cell) for cell in cells if isinstance(cell, str) and _ABSOLUTE_PATH.match(cell)}
        if paths:
            levels = zip(*(path.parent.parts for path in paths.values()), strict=False)
            depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
            # With several home directories or drives, stripping the common directory would leave user names.
            relative = {cell: "/".join(path.parts[depth if depth > 2 else -1 :]) for cell, path in paths.items()}
            array = pa.array([relative.get(cell, cell) for cell in cells])
            table = table.set_column(table.column_names.index(name), name, array)
    return table


def _write_split(path: Path, tables: list[pa.Table], column: str) -> None:
    """Write a split from memory: features are a hundredth the size of their images."""
    if not tables:
        raise InputError(f"No image for {path.name} could be read.")
    try:  # the files of different languages have different columns
        table = _make_paths_relative(pa.concat_tables(tables, promote_options="permissive"))
    except pa.ArrowException as error:
        raise InputError(f"The files of one split must agree on the type of a column: {error}") from None
    features = table[column].cast(pa.list_(pa.float16(), len(table[column][0])))
    with write_atomically(path) as staged:
        pq.write_table(table.drop_columns(column).append_column(column, features), staged, ROW_GROUP_SIZE)


def _update_record(directory: Path, record: dict[str, Any], splits: Iterable[str], all_splits: Iterable[str]) -> None:
    """Record that `prepare` owns the files of `splits`, unless `directory` contains another dataset.

    The file of a split that is not in `all_splits` is deleted, or its rows would still be trained on and pushed.
    """
    record_path = directory / PREPARED_RECORD_FILE
    previous = read_json(record_path) if record_path.exists() else record | {"files": []}
    owned_files = set(previous.pop("files"))
    existing_files = {f"data/{path.name}" for path in directory.glob("data/*.parquet")}
    if previous | {"languages": record["languages"]} != record or existing_files - owned_files:
        raise InputError(f"{directory} contains another dataset. Choose another `output`.")
    retained_files = owned_files.intersection(map(_SPLIT_FILE.format, all_splits))
    for name in existing_files - retained_files:
        (directory / name).unlink()
    write_json(record_path, record | {"files": sorted(retained_files.union(map(_SPLIT_FILE.format, splits)))})


def prepare(
    dataset: Any,
    output: StrPath,
    *,
    image_encoder: Any = DEFAULT_ENCODER,
    splits: Sequence[str] | None = None,
    caption_columns: Mapping[str, str] | None = None,
    revision: str | None = None,
    config: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    verbose: int = 1,
) -> Path:
    """Encode a dataset's images, and write its rows with their features as Parquet files, which `train` reads.

    Repeating the call rewrites the files, with any edited captions, and encodes only new images.

    Args:
        dataset: A Hub id, a directory of images, a caption file, or a `datasets.Dataset` or `DatasetDict`.
        output: The directory to write. It must not be the dataset's directory, nor contain another dataset.
        image_encoder: The network that computes the features: a name, a `keras.Model` or the path of a `.keras`
            file. The feature column gets its name.
        splits: The splits to prepare. By default all.
        caption_columns: The column by language, for columns that are not named after their language. They are
            renamed to the language code.
        revision: The dataset's branch, tag or commit on the Hub.
        config: The dataset's configuration.
        encoding: The encoding of caption files without a byte-order mark.
        sheet: The sheet with the captions, if a workbook has several.
        verbose: 0 hides progress bars and all messages except warnings.

    Returns:
        The output directory, which has one file `data/SPLIT-00000-of-00001.parquet` per split.
    """
    directory = Path(output).expanduser()
    dataset_path = Path(dataset).expanduser().resolve() if isinstance(dataset, str | os.PathLike) else None
    if dataset_path and dataset_path.exists():
        _check_output_directory(dataset_path, directory.resolve())
    settings = DataSettings(dataset, caption_columns=caption_columns or {})
    languages, renamer = list(settings.caption_columns), CaptionColumns(settings.caption_columns)
    options = ReadOptions([*BUNDLED_LANGUAGES, *settings.caption_columns.values()], encoding, sheet)
    with set_verbosity(verbose):
        source = open_source(dataset, revision, config, languages, options)
        rows = {split: source.splits[split]() for split in source.resolve_splits(splits or list(source.splits))}
        planner = Planner(source, settings, languages)
        planner.check_has_text("train" if "train" in rows else next(iter(rows)))
        planner.check_explicit_columns(rows)
        if source.file_roles:
            logger.info(f"{source.name}: read {', '.join(source.file_roles)}.")
        if source.skipped:
            logger.warning(f"{source.name}: skipped {', '.join(source.skipped)}.")

        encoder = get_image_encoder(image_encoder)
        record = {
            "dataset": source.name,
            "commit": source.commit,
            "config": config,
            "image_encoder": encoder.name,
            "languages": languages,
            "place": None if source.commit else compute_digest(str(dataset_path)),
        }
        reader = FeatureReader(source, encoder.name, encoder, keep_all_columns=True)
        with lock_directory(directory, "prepare"), reader.report_progress(chain(*rows.values())) as add_progress:
            _update_record(directory, record, rows, source.splits)
            for split, row_groups in rows.items():
                tables = reader.read_tables(row_groups, add_progress)
                renamed_tables = [renamer.rename_columns(table, languages) for table in tables]
                _write_split(directory / _SPLIT_FILE.format(split), renamed_tables, encoder.name)
    return directory


def _select_public_columns(table: pa.Table, feature_column: str, split: str, languages: Sequence[str]) -> pa.Table:
    """Select the ids, the features, and the captions in `languages`."""
    table, schema = _make_paths_relative(table), table.schema
    languages = [split, *languages] if split in LANGUAGE_CODES else languages
    # Beside columns that are named by language, one called "description" or "text" may contain anything.
    for finder in (CaptionColumns(), CaptionColumns(untagged_language=languages[0])):
        if captions := {name for language in languages for name in finder.find_columns(schema, language)}:
            break
    public_names = {*captions, *columns.find_id_columns(schema), feature_column}
    language_column = columns.find_column(schema.names, columns.LANGUAGE_COLUMNS)
    if language_column and captions.intersection(columns.find_untagged_columns(schema)):
        public_names.add(language_column)
    struct_fields = sorted(captions.difference(schema.names))
    arrays = {name: pa.array(columns.read_texts(table, [name]), pa.list_(pa.string())) for name in struct_fields}
    return pa.table(arrays | {name: table[name] for name in schema.names if name in public_names})


def push_prepared(
    directory: Path,
    repo_id: str,
    languages: Sequence[str] = (),
    private: bool = True,
    overwrite: bool = False,
    dry_run: bool = False,
) -> dict[str, dict[str, int]]:
    """Upload the ids, captions and features that `prepare` wrote, and return the result of `publish_uploads`.

    The default `languages` are the bundled ones and those in `prepare`'s `caption_columns`.
    """
    record = read_json(directory / PREPARED_RECORD_FILE)
    languages = list(map(check_language, languages)) or [*BUNDLED_LANGUAGES, *record.get("languages", ())]
    names = [name for name in record["files"] if Path(name).parent == Path("data")]
    with tempfile.TemporaryDirectory() as temporary_directory:
        files = {name: Path(temporary_directory, Path(name).name) for name in names}
        for name, path in files.items():
            table = pq.read_table(directory / name)
            public = _select_public_columns(table, record["image_encoder"], path.name.partition("-")[0], languages)
            pq.write_table(public, path, ROW_GROUP_SIZE)
            omitted = ", ".join(column for column in table.column_names if column not in public.column_names)
            logger.info(f"{name}: {', '.join(public.column_names)}." + (f" Omitted: {omitted}." if omitted else ""))
        upload = Upload(repo_id, "dataset", files, "Add image features", lambda name: name.endswith(".parquet"))
        return publish_uploads([upload], private=private, overwrite=overwrite, dry_run=dry_run)
