"""Images with their features and captions in memory, and the builder that groups a dataset's rows by image."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..hardware import split_range
from ..immutable import Array
from . import columns

_MEAN_BLOCK_ROWS = 1024  # bounds the memory of `CaptionSet.mean_features`


def _is_same_image(first: Array, second: Array) -> bool:
    """Return whether two feature vectors differ no more than two computations for one image do."""
    first, second = first.astype(np.float32), second.astype(np.float32)
    return bool(np.linalg.norm(first - second) <= 0.01 * np.linalg.norm(first))


def compute_validation_size(image_count: int) -> int:
    """Return 5% of `image_count`, but at least the smaller of 100 and 20%, and at most 5,000."""
    return min(5000, max(image_count // 20, min(image_count // 5, 100), 1))


@dataclass(frozen=True)
class CaptionSet:
    """The images of one split."""

    ids: list[str]
    keys: list[bytes]  # hashes of the features, which identify an image whatever its id
    captions: dict[str, list[list[str]]]  # by language, then by image
    store: Array  # the features are `store[rows]`, so a subset copies none
    rows: Array

    def __len__(self) -> int:
        return len(self.ids)

    def get_features(self, images: Array | slice = slice(None)) -> Array:
        return self.store[self.rows[images]].astype(np.float32, copy=False)

    @cached_property
    def mean_features(self) -> Array:
        sums = [self.get_features(block).sum(0, np.float64) for block in split_range(len(self), _MEAN_BLOCK_ROWS)]
        return (np.sum(sums, 0) / len(self)).astype(np.float32)

    def select_images(self, images: list[int]) -> CaptionSet:
        captions = {language: [lists[i] for i in images] for language, lists in self.captions.items()}
        ids, keys = [self.ids[i] for i in images], [self.keys[i] for i in images]
        return CaptionSet(ids, keys, captions, self.store, self.rows[images])

    def join_images(self, other: CaptionSet) -> CaptionSet:
        """Append the images of `other`, which must have the same `store`."""
        captions = {language: lists + other.captions[language] for language, lists in self.captions.items()}
        rows = np.append(self.rows, other.rows)
        return CaptionSet(self.ids + other.ids, self.keys + other.keys, captions, self.store, rows)

    def flatten_captions(self, language: str) -> tuple[list[str], Array]:
        """Return all captions in `language`, and the image index of every caption."""
        lists = self.captions[language]
        return [text for texts in lists for text in texts], np.arange(len(self)).repeat([len(texts) for texts in lists])

    def split_validation(self, languages: Sequence[str] = ()) -> tuple[CaptionSet, CaptionSet]:
        """Split into training and validation images by hash, so that neither the seed nor the row order matters.

        With `languages`, validation images come from the rarest language, and from any other that those images lack.
        """
        groups = [set(compress(self.keys, self.captions[language])) for language in languages] or [set(self.keys)]
        validation_keys: set[bytes] = set()
        for keys in sorted(groups, key=len):
            if validation_keys.isdisjoint(keys):
                validation_keys.update(sorted(keys)[: compute_validation_size(len(keys))])
        train = self.select_images([i for i, key in enumerate(self.keys) if key not in validation_keys])
        return train, self.select_images([i for i, key in enumerate(self.keys) if key in validation_keys])

    def remove_images(self, other: CaptionSet) -> CaptionSet:
        """Return the images that `other` lacks. A match has equal features, or the same id and nearly equal ones."""
        other_keys, other_rows = set(other.keys), dict(zip(other.ids, other.rows, strict=True))

        def is_in_other(index: int) -> bool:
            row = other_rows.get(self.ids[index])
            has_same_id = row is not None and _is_same_image(self.store[self.rows[index]], other.store[row])
            return has_same_id or self.keys[index] in other_keys

        return self.select_images([index for index in range(len(self)) if not is_in_other(index)])


class CaptionSetBuilder:
    """Groups rows by image. A dataset may have one row per image, per caption, or per image and language."""

    def __init__(self, dataset_name: str, languages: Sequence[str]) -> None:
        self._dataset_name = dataset_name
        self._image_indices: dict[Any, int] = {}  # by key and by id
        self._ids: list[str] = []
        self._keys: list[bytes] = []
        self._captions: dict[str, list[list[str]]] = {language: [] for language in languages}
        self._store: Array = np.empty((0, 0))
        self._row_count = 0

    def _read_features(self, table: pa.Table, column: str, labels: list[str]) -> Array:
        lengths = pc.list_value_length(table[column]).fill_null(0).to_numpy()
        feature_dim = self._store.shape[1] or max(lengths.max(), 1)
        if (invalid := np.flatnonzero(lengths != feature_dim)).size:
            label, length = labels[invalid[0]], lengths[invalid[0]]
            raise InputError(f"{self._dataset_name}: {label} has {length} features. Expected: {feature_dim}.")
        features = pc.list_flatten(table[column]).to_numpy().reshape(len(table), feature_dim)
        with np.errstate(over="ignore"):
            features = features if features.dtype == np.float16 else features.astype(np.float32, copy=False)
        if (invalid := np.flatnonzero(~np.isfinite(features).all(1))).size:
            raise InputError(f"{self._dataset_name}: the features {column!r} of {labels[invalid[0]]} are not finite.")
        return features

    def _add_image(self, image_id: Any, label: str, features: Array) -> int:
        """Return the index of a row's image, after appending the image if it is new."""
        key = hashlib.sha256(features.astype(np.float32).tobytes()).digest()[:16]
        index = self._image_indices.get(image_id)
        if index is None or not _is_same_image(self._store[index], features):  # ids may restart in every file
            index = len(self._ids)
        index = self._image_indices.setdefault(key, index)
        if index == len(self._ids):
            self._store[index] = features
            self._ids.append(label)
            self._keys.append(key)
            for lists in self._captions.values():
                lists.append([])
        if image_id is not None:
            self._image_indices[image_id] = index
        return index

    def add_rows(self, table: pa.Table, feature_column: str, caption_columns: columns.CaptionColumns) -> None:
        """Add the rows of `table`, omitting the captions that an earlier row gave the same image."""
        nulls, id_columns = [None] * len(table), columns.find_id_columns(table.schema)
        names = table[id_columns[0]].to_pylist() if id_columns else nulls
        image_ids = names if columns.find_column(table.column_names, columns.IMAGE_ID_COLUMNS) else nulls
        labels = [f"row {i}" if name is None else str(name) for i, name in enumerate(names, self._row_count + 1)]
        features = self._read_features(table, feature_column, labels)
        self._row_count += len(table)
        if not self._ids:
            self._store = features[:0].copy()
        self._store.resize((len(self._ids) + len(table), features.shape[1]), refcheck=False)  # in place: no copy
        indices = list(map(self._add_image, image_ids, labels, features, strict=True))
        for language, lists in self._captions.items():
            for index, texts in zip(indices, caption_columns.read_captions(table, language), strict=True):
                lists[index] += [text for text in texts if text not in lists[index]]

    def build_caption_set(self, languages: Sequence[str], required_languages: Sequence[str]) -> CaptionSet:
        """Return the images that have captions in all `required_languages`, with their captions in `languages`."""
        if not self._ids:
            raise InputError(f"{self._dataset_name} has no row with a readable image.")
        captions = {language: self._captions[language] for language in languages}
        images = CaptionSet(self._ids, self._keys, captions, self._store, np.arange(len(self._ids)))
        required_captions = [self._captions[language] for language in required_languages]
        return images.select_images([i for i in range(len(images)) if all(lists[i] for lists in required_captions)])
