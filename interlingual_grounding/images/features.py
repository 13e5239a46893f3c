"""Image features, cached by content hash, so that no image is encoded twice and an interrupted run resumes."""

import hashlib
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..cache import BlobCache, warn_about_cache
from ..errors import InputError
from ..files import compute_digest, get_cache_directory
from ..hardware import split_range
from ..immutable import Array
from ..progress import logger, track_progress
from ..vectors.tensors import map_tensors, save_tensors
from .decoding import decode_image, scan_images
from .encoders import ImageEncoder

ImageSource = bytes | Path
_CHUNK_SIZE = 64  # images per cache transaction, and so the most that an interruption loses
_index_locks = defaultdict[Path, threading.Lock](threading.Lock)  # so that threads encode a directory only once
type ProgressCallback = Callable[[int, int], None]  # gets the number of finished images, and the total


def _get_fingerprint(name: str, stat_result: os.stat_result) -> str:
    return f"{name}:{stat_result.st_size}:{stat_result.st_mtime_ns}:{stat_result.st_ctime_ns}"


@dataclass
class FeatureExtractor:
    """Encodes images through the cache."""

    encoder: ImageEncoder
    feature_cache: BlobCache  # content hash -> features
    hash_cache: BlobCache  # file fingerprint -> content hash
    pool: ThreadPoolExecutor
    strict: bool  # whether an unreadable image is an error, and not skipped with a warning
    unreadable_names: set[str] = field(default_factory=set)
    encoded_count: int = 0

    def _hash_image(self, image: ImageSource, new_hashes: dict[bytes, bytes]) -> bytes:
        """Return the content hash. A file is read only if its fingerprint has changed, and added to `new_hashes`."""
        if isinstance(image, bytes):
            return hashlib.sha256(image).digest()
        fingerprint = os.fsencode(_get_fingerprint(str(image.resolve()), image.stat()))
        if (key := new_hashes.get(fingerprint) or self.hash_cache.get(fingerprint)) is None:
            key = new_hashes[fingerprint] = hashlib.sha256(image.read_bytes()).digest()
        return key

    def _report_unreadable(self, name: str, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or error
        if self.strict:
            raise InputError(f"Cannot read {name}: {reason}.") from None
        if name not in self.unreadable_names:
            logger.warning(f"Skipping {name}: {reason}.")
        self.unreadable_names.add(name)

    def _load_pixels(self, image: ImageSource) -> Array:
        data = image if isinstance(image, bytes) else image.read_bytes()
        return decode_image(data, self.encoder.size, self.encoder.resample)

    def _extract_chunk(self, images: Sequence[ImageSource], names: Sequence[str]) -> list[Array | None]:
        keys, futures, pixels, new_hashes = [], {}, {}, dict[bytes, bytes]()
        for image, name in zip(images, names, strict=True):
            try:
                key = self._hash_image(image, new_hashes)
                if key not in futures and self.feature_cache.get(key) is None:
                    futures[key] = self.pool.submit(self._load_pixels, image)
            except OSError as error:
                key = b""
                self._report_unreadable(name, error)
            keys.append(key)
        self.hash_cache.put_many(new_hashes.items())
        for key, name in zip(keys, names, strict=True):
            try:
                if key in futures:
                    pixels[key] = futures[key].result()
            except (InputError, OSError) as error:
                self._report_unreadable(name, error)
        if pixels:
            features = self.encoder(list(pixels.values()))
            self.feature_cache.put_many((key, row.tobytes()) for key, row in zip(pixels, features, strict=True))
            self.encoded_count += len(pixels)
        return [np.frombuffer(data, np.float16) if data else None for data in map(self.feature_cache.get, keys)]

    def __call__(self, images: Sequence[ImageSource], names: Sequence[str]) -> list[Array | None]:
        """Return the features per image, or None for an unreadable one. `names` identify the images in messages."""
        chunks = split_range(len(images), _CHUNK_SIZE)
        return [features for chunk in chunks for features in self._extract_chunk(images[chunk], names[chunk])]


@contextmanager
def open_feature_extractor(encoder: ImageEncoder, strict: bool = False) -> Iterator[FeatureExtractor]:
    path = get_cache_directory("features") / f"{compute_digest(repr(encoder))}.sqlite"
    with BlobCache(path, "features") as features, BlobCache(path, "files") as hashes, ThreadPoolExecutor() as pool:
        yield (extractor := FeatureExtractor(encoder, features, hashes, pool, strict))
    encoded_count, skipped_count = extractor.encoded_count, len(extractor.unreadable_names)
    if encoded_count or skipped_count:
        logger.info(f"{encoder.name}: encoded {encoded_count:,} images, and skipped {skipped_count:,} unreadable ones.")


def extract_features(
    images: Sequence[ImageSource], encoder: ImageEncoder, strict: bool = False, progress: ProgressCallback | None = None
) -> list[Array | None]:
    """Return the features per image, or None for an unreadable one, and show a progress bar."""
    names = [str(image) if isinstance(image, Path) else f"the image at position {i}" for i, image in enumerate(images)]
    features: list[Array | None] = []
    with open_feature_extractor(encoder, strict) as extractor:
        for chunk in track_progress(split_range(len(images), _CHUNK_SIZE), f"Encoding, {_CHUNK_SIZE} images per step"):
            if progress:
                progress(len(features), len(images))
            features += extractor(images[chunk], names[chunk])
    return features


def _list_fingerprints(directory: Path) -> dict[str, str]:
    """Return the paths of the images under `directory` by their fingerprints, and log the number of other files."""
    prefix_length, other_suffixes = len(os.path.join(directory, "")), Counter[str]()
    paths = scan_images(directory, other_suffixes)
    fingerprints = {_get_fingerprint(path[prefix_length:], os.stat(path)): path for path in paths}
    if other_suffixes:
        counts = ", ".join(f"{count:,} {suffix}" for suffix, count in other_suffixes.most_common())
        logger.info(f"Skipping the files in {directory} that have no supported image format: {counts}.")
    if not fingerprints:
        raise InputError(f"There are no images in {directory}.")
    return fingerprints


def _save_index(path: Path, fingerprints: list[str], features: Array) -> None:
    states = np.frombuffer(os.fsencode("\0".join(fingerprints)), np.uint8)
    try:
        save_tensors(path, {"states": states, "features": features})
    except OSError as error:
        warn_about_cache(path.parent, error.strerror or str(error))


def extract_directory_features(
    directory: Path, encoder: ImageEncoder, progress: ProgressCallback | None = None
) -> tuple[list[str], Array]:
    """Return the paths of the readable images under `directory`, and their features, which are cached as one index."""
    paths = _list_fingerprints(directory)
    index = get_cache_directory("folders") / f"{compute_digest(repr(encoder), str(directory.resolve()))}.safetensors"
    with _index_locks[index]:
        indexed, features = list[str](), np.empty((0, 0), np.float16)
        with suppress(InputError, OSError, KeyError):  # a missing or corrupt index is rebuilt from the feature cache
            arrays, _ = map_tensors(index)
            indexed, features = os.fsdecode(arrays.pop("states").tobytes()).split("\0"), arrays.pop("features")
        if indexed == list(paths):
            return list(paths.values()), features

        rows = dict(zip(indexed, features, strict=False))
        unindexed = [fingerprint for fingerprint in paths if fingerprint not in rows]
        new_rows = extract_features([Path(paths[fingerprint]) for fingerprint in unindexed], encoder, False, progress)
        rows |= {fingerprint: row for fingerprint, row in zip(unindexed, new_rows, strict=True) if row is not None}
        if not (readable := [fingerprint for fingerprint in paths if fingerprint in rows]):
            raise InputError(f"None of the images in {directory} can be read.")
        if readable != indexed:  # they are equal if only unreadable files are new
            features = np.array([rows[fingerprint] for fingerprint in readable])
            del rows  # Windows cannot replace a file that is memory-mapped
            _save_index(index, readable, features)
    return [paths[fingerprint] for fingerprint in readable], features
