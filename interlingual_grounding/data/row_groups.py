"""Row groups: the units in which a split is read, column by column, from memory, a Parquet file or the Hub."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import hub
from ..errors import InputError
from ..files import compute_digest, write_atomically
from ..hardware import split_range
from ..immutable import Array
from . import columns

ROW_GROUP_SIZE = 1024  # rows, in a `datasets.Dataset` and in the Parquet files that `prepare` writes
_CHUNK_SIZE = 256  # rows that are converted to Python objects, or sent to other processes, at a time


def read_arrow(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def write_arrow(path: Path, table: pa.Table) -> None:
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with write_atomically(path) as staged, pa.ipc.new_file(str(staged), table.schema, options=options) as writer:
        writer.write_table(table)


def split_table(table: pa.Table) -> Iterator[pa.Table]:
    return (table[rows] for rows in split_range(len(table), _CHUNK_SIZE))


@dataclass(frozen=True)
class RowGroup:
    """Rows that are stored together, and a selection of them."""

    schema: pa.Schema
    fetch_columns: Callable[[list[str]], pa.Table]  # of all stored rows
    stored_row_count: int
    selected_rows: Array | None = None  # None selects all
    cache_path: Path | None = None  # on the Hub: the file with the downloaded columns, except images
    column_sizes: Mapping[str, int] = field(default_factory=dict)  # on the Hub, in bytes

    @classmethod
    def from_table(cls, table: pa.Table) -> RowGroup:
        return cls(table.schema, table.select, len(table))

    def __len__(self) -> int:
        return self.stored_row_count if self.selected_rows is None else len(self.selected_rows)

    def filter_rows(self, mask: Sequence[bool] | Array) -> RowGroup:
        if np.all(mask):
            return self
        indices = np.flatnonzero(mask)
        return replace(self, selected_rows=indices if self.selected_rows is None else self.selected_rows[indices])

    def take_selected_rows(self, table: pa.Table) -> pa.Table:
        """Apply the selection to a `table` of all stored rows."""
        return table if self.selected_rows is None else table.take(self.selected_rows)

    def compute_download_size(self, names: Sequence[str]) -> int:
        """Return the bytes of those of the columns `names` that are not cached."""
        cached_names = []
        if self.cache_path and self.cache_path.exists():
            with pa.OSFile(str(self.cache_path)) as file:
                cached_names = pa.ipc.open_file(file).schema.names
        return sum(self.column_sizes.get(name, 0) for name in names if name not in cached_names)

    def read(self, names: Sequence[str]) -> pa.Table:
        """Read the selected rows of the columns `names`, through the cache."""
        cached = read_arrow(self.cache_path) if self.cache_path and self.cache_path.exists() else pa.table({})
        arrays = {name: cached[name] for name in cached.column_names}
        if missing_names := [name for name in names if name not in arrays]:
            fetched = self.fetch_columns(missing_names)
            arrays |= {name: fetched[name] for name in missing_names}
        image_columns = columns.find_image_columns(self.schema)
        if self.cache_path and set(missing_names).difference(image_columns):
            write_arrow(self.cache_path, pa.table({name: arrays[name] for name in arrays if name not in image_columns}))
        return self.take_selected_rows(pa.table({name: arrays[name] for name in names}))


def slice_row_groups(row_groups: Sequence[RowGroup], rows: range) -> list[RowGroup]:
    """Restrict `row_groups` to a range of their concatenated rows."""
    restricted, start = [], 0
    for row_group in row_groups:
        indices = np.arange(start, start + len(row_group))
        restricted.append(row_group.filter_rows((indices >= rows.start) & (indices < rows.stop)))
        start += len(row_group)
    return list(filter(len, restricted))


def open_dataset_row_groups(dataset: Any) -> list[RowGroup]:
    """Divide a `datasets.Dataset` into row groups."""
    tables, schema = dataset.with_format("arrow"), dataset.features.arrow_schema

    def fetch_columns(rows: slice, names: list[str]) -> pa.Table:
        return tables[rows].select(names)

    row_slices = split_range(len(dataset), ROW_GROUP_SIZE)
    return [RowGroup(schema, partial(fetch_columns, rows), rows.stop - rows.start) for rows in row_slices]


@contextmanager
def _report_read_errors(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Reading the dataset's file {Path(location).name} failed: {error}") from None


def _read_file[T](location: str, read: Callable[[Any], T]) -> T:
    """Call `read` on a local path, or with retries on the open file at an `hf://` address."""

    def read_remote_file() -> T:
        from huggingface_hub import HfFileSystem

        with HfFileSystem().open(location, cache_type="none") as file:  # Arrow requests only the ranges it needs
            return read(file)

    with _report_read_errors(location):
        return hub.call_with_retries(location, read_remote_file) if location.startswith("hf://") else read(location)


def _sum_column_sizes(metadata: pq.RowGroupMetaData, names: Sequence[str]) -> Counter[str]:
    sizes = Counter[str]()
    for chunk in map(metadata.column, range(metadata.num_columns)):
        path = chunk.path_in_schema
        sizes[path if path in names else path.partition(".")[0]] += chunk.total_compressed_size
    return sizes


def _open_parquet_file(location: str, cache_directory: Path | None) -> list[RowGroup]:
    footer_path = cache_directory / f"{compute_digest(location)}.footer" if cache_directory else Path(location)
    if cache_directory and not footer_path.exists():
        with write_atomically(footer_path) as staged:
            _read_file(location, pq.read_metadata).write_metadata_file(str(staged))
    with _report_read_errors(location):
        metadata, schema = pq.read_metadata(footer_path), pq.read_schema(footer_path)

    def read_row_group(index: int, names: list[str], source: Any) -> pa.Table:
        with pq.ParquetFile(source, metadata=metadata, pre_buffer=bool(cache_directory)) as file:
            return file.read_row_group(index, names)

    def open_row_group(index: int) -> RowGroup:
        return RowGroup(
            schema,
            lambda names: _read_file(location, partial(read_row_group, index, names)),
            metadata.row_group(index).num_rows,
            cache_path=footer_path.with_suffix(f".{index}.arrow") if cache_directory else None,
            column_sizes=_sum_column_sizes(metadata.row_group(index), schema.names) if cache_directory else {},
        )

    return list(map(open_row_group, range(metadata.num_row_groups)))


def open_parquet_row_groups(locations: Sequence[str], cache_directory: Path | None = None) -> list[RowGroup]:
    """Read the footers of local Parquet files, or of files on the Hub, which need a `cache_directory`."""
    with ThreadPoolExecutor(8) as pool:
        open_file = partial(_open_parquet_file, cache_directory=cache_directory)
        return list(chain.from_iterable(pool.map(open_file, locations)))
