"""Read row groups as tables of captions and image features, encoding the images if necessary."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from .. import hub
from ..errors import InputError
from ..files import compute_digest
from ..images.encoders import ImageEncoder
from ..images.features import FeatureExtractor, ImageSource, open_feature_extractor
from ..progress import count_progress, format_size, logger
from . import columns
from .row_groups import RowGroup, read_arrow, split_table, write_arrow
from .sources import Source

_SLOW_IMAGE_COUNT = 10_000  # from this count on, the log says that encoding can take hours
_FEATURE_TYPE = pa.list_(pa.float16())  # null for an unreadable image
type ProgressCallback = Callable[[int], None]


def _resolve_image(image: dict[str, Any] | None, source: Source) -> ImageSource:
    """Return an image cell's bytes or path. A URL, or a local file that a Hub dataset names, gives no bytes."""
    if not image or image["bytes"] is not None or not image["path"]:
        return bytes((image or {}).get("bytes") or b"")
    path, container = image["path"], image["path"].rpartition("::")[2]
    if source.commit is None and "://" not in path:
        return Path(path)
    import datasets

    caches = (datasets.config.HF_DATASETS_CACHE, datasets.config.constants.HF_HUB_CACHE)
    is_downloaded = any(Path(os.path.normpath(container)).is_relative_to(os.path.abspath(cache)) for cache in caches)
    is_local = "://" not in container and (source.commit is None or is_downloaded)
    if is_local and "://" not in path:
        return Path(path)
    if not is_local and not container.startswith("hf://"):
        return b""

    def read_bytes() -> bytes:
        with datasets.utils.file_utils.xopen(path, "rb") as file:  # on the Hub, or in an archive
            return bytes(file.read())

    return hub.call_with_retries(source.name, read_bytes)


def _append_features(table: pa.Table, column: str, features: pa.Array | pa.ChunkedArray) -> Iterator[pa.Table]:
    """Replace the image columns with `features`, and drop the rows of unreadable images."""
    image_columns = columns.find_image_columns(table.schema)
    arrays = {name: table[name] for name in table.column_names if name not in image_columns}
    return split_table(pa.table(arrays | {column: features}).filter(features.is_valid()))


@dataclass(frozen=True)
class FeatureReader:
    """Reads row groups with their image features in `column`. A Hub dataset's features are cached per row group."""

    source: Source
    column: str
    encoder: ImageEncoder | None = None  # None if the dataset has the column
    keep_all_columns: bool = False  # and not only ids and text

    def _get_cache_path(self, row_group: RowGroup, selected_rows: Any) -> Path | None:
        key = compute_digest(repr(self.encoder), selected_rows)
        return row_group.cache_path and row_group.cache_path.with_suffix(f".{key}.arrow")

    def _find_cached_features(self, row_group: RowGroup) -> Path | None:
        """Return the file with the features of all stored rows, or else of exactly the selected rows."""
        paths = (self._get_cache_path(row_group, rows) for rows in (None, row_group.selected_rows))
        return next((path for path in paths if path and path.exists()), None)

    def _select_columns(self, row_group: RowGroup) -> list[str]:
        schema = row_group.schema
        text_columns = [column for column, _ in columns.find_text_columns(schema).values()]
        names = [*(schema.names if self.keep_all_columns else ()), *columns.find_id_columns(schema), *text_columns]
        excluded_names = (self.column, *columns.find_image_columns(schema))
        names = [name for name in dict.fromkeys(names) if name not in excluded_names]
        if self.encoder is None:
            if self.column not in columns.find_feature_columns(schema):
                raise InputError(f"{self.source.name}: {self.column!r} is not a column of float lists in every file.")
            return [*names, self.column]
        if (image_column := columns.find_image_column(schema)) is None:
            raise InputError(f"{self.source.name} has rows without images. Their columns: {', '.join(schema.names)}.")
        return names if self._find_cached_features(row_group) else [*names, image_column]

    def _is_pending(self, row_group: RowGroup) -> bool:
        """Return whether `row_group` still has to be downloaded or encoded."""
        if self.encoder is None:
            return row_group.compute_download_size(self._select_columns(row_group)) > 0
        return not self._find_cached_features(row_group)

    def report_progress(self, groups: Iterable[RowGroup], advice: str = "") -> AbstractContextManager[ProgressCallback]:
        """Log how much there is to download and encode, and return the progress bar for it."""
        pending = list(filter(self._is_pending, groups))
        row_count = sum(map(len, pending))
        size = sum(row_group.compute_download_size(self._select_columns(row_group)) for row_group in pending)
        tasks = [f"{format_size(size)} to download"] if size else []
        if self.encoder is not None:
            tasks.append(f"their images to encode with {self.column}")
        if row_count:
            is_slow = row_count >= _SLOW_IMAGE_COUNT and self.encoder is not None
            note = f" On a CPU that can take hours. An interrupted run resumes.{advice}" if is_slow else ""
            logger.info(f"Preparing {row_count:,} rows of {self.source.name}: {', and '.join(tasks)}.{note}")
        return count_progress(row_count, self.source.name)

    def _encode_images(self, table: pa.Table, extractor: FeatureExtractor, row_offset: int) -> pa.Array:
        images = table[columns.find_image_column(table.schema)].to_pylist()
        id_column = columns.find_column(table.column_names, columns.IMAGE_ID_COLUMNS)
        labels = table[id_column].to_pylist() if id_column else [(image or {}).get("path") for image in images]
        names = [str(label or f"row {row}") for row, label in enumerate(labels, row_offset + 1)]
        return pa.array(extractor([_resolve_image(image, self.source) for image in images], names), _FEATURE_TYPE)

    def read_tables(self, row_groups: Sequence[RowGroup], add_progress: ProgressCallback) -> Iterator[pa.Table]:
        """Yield the rows whose images are readable, in chunks."""
        if self.encoder is None:
            for row_group in row_groups:
                row_count = len(row_group) if self._is_pending(row_group) else 0
                yield from split_table(row_group.read(self._select_columns(row_group)))
                add_progress(row_count)
            return
        row_offset = 0
        with open_feature_extractor(self.encoder) as extractor, ThreadPoolExecutor(1) as pool:
            # The next row group is downloaded while this one is encoded.
            tables = pool.map(lambda group: group.read(self._select_columns(group)), row_groups, buffersize=1)
            for row_group, table in zip(row_groups, tables, strict=True):
                if path := self._find_cached_features(row_group):
                    cached = read_arrow(path)
                    features = (cached if len(cached) == len(table) else row_group.take_selected_rows(cached))[0]
                    yield from _append_features(table, self.column, features)
                    continue
                arrays = []
                for chunk in split_table(table):
                    arrays.append(self._encode_images(chunk, extractor, row_offset))
                    row_offset += len(chunk)
                    add_progress(len(chunk))
                    yield from _append_features(chunk, self.column, arrays[-1])  # now, since other processes wait
                if path := self._get_cache_path(row_group, row_group.selected_rows):
                    write_arrow(path, pa.table({"features": pa.chunked_array(arrays, _FEATURE_TYPE)}))
