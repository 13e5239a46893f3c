"""Load a dataset's training and validation images into memory, in one process or sharded over several."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..images import DEFAULT_ENCODER
from ..images.encoders import BUILTIN_ENCODERS, get_image_encoder, is_custom_encoder
from ..pretrained.provenance import DEMO_DATASET, LOCAL_DATASET
from ..progress import logger
from ..tokenization import BUNDLED_LANGUAGES
from . import columns
from .caption_files import ReadOptions
from .captions import CaptionSet, CaptionSetBuilder
from .feature_tables import FeatureReader, ProgressCallback
from .planning import DataSettings, Plan, Planner, SplitRows
from .row_groups import slice_row_groups
from .sources import Source, open_source

_CHECKED_CAPTION_COUNT = 2000  # per language, passed to `check`
_END, _TABLE, _ERROR = range(3)  # the types of the messages between processes


def _exchange_messages(message_type: int, payload: bytes) -> list[tuple[int, bytes]]:
    """Return the message that every process passes to this call, in process order."""
    from jax.experimental.multihost_utils import process_allgather

    headers = process_allgather(np.array([message_type, len(payload)], np.int32)).tolist()
    padded_size = 1 << max(size for _, size in headers).bit_length()  # few distinct shapes, since JAX compiles for all
    payloads = process_allgather(np.frombuffer(payload.ljust(padded_size, b"\0"), np.uint8))
    return [(sent_type, row[:size].tobytes()) for (sent_type, size), row in zip(headers, payloads, strict=True)]


def _serialize_next_table(tables: Iterator[pa.Table]) -> tuple[int, bytes]:
    try:
        if (table := next(tables, None)) is None:
            return _END, b""
    except Exception as error:  # otherwise the other processes would block, and never receive the error
        _exchange_messages(_ERROR, str(error).encode(errors="replace"))
        raise
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return _TABLE, sink.getvalue().to_pybytes()


@dataclass(frozen=True)
class Shard:
    """The part of a split, or of a batch, that one of `count` processes handles."""

    index: int = 0
    count: int = 1

    def get_row_range(self, size: int) -> range:
        """Return this shard's range among `size` rows."""
        return range(size * self.index // self.count, size * (self.index + 1) // self.count)

    def wait_for_all(self) -> None:
        """Block until every process has called this."""
        if self.count > 1:
            _exchange_messages(_END, b"")

    def gather_tables(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Yield the tables of all shards, in the split's order. Every process must call this with its `tables`."""
        if self.count == 1:
            yield from tables
            return
        queues, is_finished = [deque[bytes]() for _ in range(self.count)], False
        while not is_finished:
            messages = _exchange_messages(*_serialize_next_table(tables))
            is_finished = all(message_type == _END for message_type, _ in messages)
            for queue, (message_type, payload) in zip(queues, messages, strict=True):
                if message_type == _ERROR:
                    raise InputError(f"Another process failed: {payload.decode()}")
                if message_type == _TABLE:
                    queue.append(payload)
        for queue in queues:
            while queue:
                yield pa.ipc.open_stream(queue.popleft()).read_all()


SINGLE_SHARD = Shard()


@dataclass(frozen=True)
class Dataset:
    """A dataset in memory."""

    train: CaptionSet
    validation: CaptionSet
    image_encoder: str
    description: dict[str, Any]  # what a model records of it


def _create_reader(
    source: Source, schema: pa.Schema, settings: DataSettings, preferred_encoder: str
) -> tuple[FeatureReader, str]:
    """Return the reader of the stored or computed image features, and the name of their encoder."""
    feature_columns, has_images = columns.find_feature_columns(schema), columns.find_image_column(schema) is not None
    column, encoder = settings.image_features, settings.image_encoder
    custom_encoder = get_image_encoder(encoder) if is_custom_encoder(encoder) else None
    encoder = custom_encoder.name if custom_encoder else encoder
    if column is None and len(feature_columns) == 1 and not has_images:  # beside images, it could be a bounding box
        column = feature_columns[0]
    name = column or encoder or preferred_encoder
    if (stored_column := columns.find_column(feature_columns, [name])) is not None:
        if encoder not in (None, stored_column) and stored_column in BUILTIN_ENCODERS:
            raise InputError(f"The features in {source.name} come from {stored_column}, but {encoder} is needed.")
        return FeatureReader(source, stored_column), encoder or stored_column
    if has_images and (name in BUILTIN_ENCODERS or column is None) and encoder in (None, name):
        return FeatureReader(source, name, custom_encoder or get_image_encoder(name)), name
    note = "" if has_images else ", and no images (`file_name` in a caption file, or a column of `datasets.Image`)"
    raise InputError(
        f"{source.name} has no column of image features called {name!r}{note}. "
        f"Name one with `image_features`. Its columns: {', '.join(schema.names)}."
    )


def _read_images(planner: Planner, plan: Plan, reader: FeatureReader, shard: Shard) -> tuple[CaptionSet, CaptionSet]:
    """Read disjoint training and validation images. A plan without training rows returns the latter twice."""

    def select_shard_rows(rows: SplitRows) -> SplitRows:
        row_ranges = {split: shard.get_row_range(sum(map(len, row_groups))) for split, row_groups in rows.items()}
        return {split: slice_row_groups(rows[split], row_range) for split, row_range in row_ranges.items()}

    def read_images(rows: SplitRows, add_progress: ProgressCallback) -> CaptionSet:
        builder = CaptionSetBuilder(planner.source.name, [*plan.languages, *planner.settings.require])
        for split, row_groups in rows.items():
            for table in shard.gather_tables(reader.read_tables(row_groups, add_progress)):
                builder.add_rows(table, reader.column, planner.get_caption_columns(split))
        pa.default_memory_pool().release_unused()  # otherwise Arrow keeps its buffers throughout training
        return builder.build_caption_set(plan.languages, planner.settings.require)

    train_rows, validation_rows = select_shard_rows(plan.train), select_shard_rows(plan.validation)
    advice = " For a quick run, set `max_images` to 2000." if plan.train else ""
    with reader.report_progress(chain(*train_rows.values(), *validation_rows.values()), advice) as add_progress:
        if not validation_rows:
            return read_images(train_rows, add_progress).split_validation(plan.held_out_languages)
        if not train_rows:
            validation = read_images(validation_rows, add_progress)
            return validation, validation
        candidates, validation = read_images(train_rows, add_progress), read_images(validation_rows, add_progress)
    train = candidates.remove_images(validation)
    if overlap_count := len(candidates) - len(train):
        logger.warning(f"Skipping {overlap_count:,} training images that are in the validation split too.")
    return train, validation


def load_captions(
    settings: DataSettings,
    preferred_encoder: str = DEFAULT_ENCODER,
    default_languages: Sequence[str] = BUNDLED_LANGUAGES,
    validation_only: bool = False,
    shard: Shard = SINGLE_SHARD,
    check: Callable[[str, list[str]], None] | None = None,
) -> Dataset:
    """Read a dataset's captions and image features into memory, encoding its images if it has no features.

    Args:
        settings: Which dataset to read, and which part of it.
        preferred_encoder: The image encoder, or the feature column, if `settings` names neither.
        default_languages: The languages to read, if they have captions and `settings.languages` is None.
        validation_only: If there is a validation split, read only that, and return it as `train` too.
        shard: The shard that this process reads, if several processes read together.
        check: Called with every language and its first training captions, before any image is encoded.

    Returns:
        The training images and the validation images.

    >>> data = load_captions(DataSettings("demo", languages=["de"], max_images=50))
    >>> len(data.train), len(data.validation), list(data.train.captions)
    (40, 10, ['de'])
    """
    requested_languages = list(settings.languages or dict.fromkeys([*default_languages, *settings.caption_columns]))
    languages = [*requested_languages, *settings.require]
    options = ReadOptions([*languages, *settings.caption_columns.values()], settings.encoding, settings.sheet)
    source = open_source(settings.dataset, settings.dataset_revision, settings.dataset_config, languages, options)
    planner = Planner(source, settings, requested_languages)
    plan = planner.plan_evaluation() if validation_only else planner.plan_training()
    schema = next(iter((plan.train or plan.validation).values()))[0].schema
    reader, encoder_name = _create_reader(source, schema, settings, preferred_encoder)
    planner.log_plan(plan)
    if check is not None and reader.encoder is not None:
        for language in plan.languages:
            check(language, list(islice(planner.iterate_captions(plan.train, language), _CHECKED_CAPTION_COUNT)))

    train, validation = _read_images(planner, plan, reader, shard)
    if not len(train) or not len(validation):
        raise InputError(f"{source.name} has too few images: {len(train)} to train on, {len(validation)} to validate.")
    for language, captions in train.captions.items():
        if not any(captions):
            raise InputError(
                f"{source.name} has too few images with captions in {language!r}: none remains to train on. "
                "Select other `languages`."
            )
    name = source.name if source.commit or source.name == DEMO_DATASET else LOCAL_DATASET
    description = {"name": name, "commit": source.commit, "images": len(train), "validation": len(validation)}
    return Dataset(train, validation, encoder_name, description)
