"""`config.json` with its migrations, and the content-addressed data files that it names."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from .. import limits
from ..errors import InputError
from ..files import compute_digest, get_cache_directory, read_json
from ..immutable import Array
from ..tokenization import check_language
from ..vectors.tensors import TensorFile
from .config import Config
from .provenance import validate_info

FORMAT, FORMAT_VERSION = "interlingual-grounding", 3
CONFIG_FILE, CARD_FILE, RUN_FILE = "config.json", "README.md", "run.json"
DATA_FILE_PATTERN = re.compile(r"(alignment|encoders|axes|(text|looks|changes)-\w+)-[0-9a-f]{16}\.safetensors")
PRESET_DIRECTORY = Path(__file__).parent / "presets"
# safetensors does not preserve order. These tensors are hashed first, then the centers, then the rest sorted by name.
_HASH_ORDER = ("words", "codes", "levels", "vectors", "alignment", "visualness")
_MIN_MARKED_BYTES = 1 << 20  # hashing a smaller file is faster than looking up its marker in the cache
_MIN_MARKED_AGE_SECONDS = 2  # a file that changes again within the clock's resolution keeps its timestamps

Fetch = Callable[[str], Path]  # maps a file name to its local path


class Files(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The names of a model's data files. `text`, `looks` and `changes` are keyed by language."""

    text: dict[str, str]
    alignment: str
    encoders: str
    looks: dict[str, str] = {}
    changes: dict[str, str] = {}
    axes: str | None = None

    def list_names(self) -> list[str]:
        language_files = [*self.text.values(), *self.looks.values(), *self.changes.values()]
        return [self.alignment, self.encoders, *language_files, *([self.axes] if self.axes else [])]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    config: Config
    files: Files
    info: Any  # validated as a `Provenance`, but with any keys that a user added
    has_card: bool = False  # whether the README beside it is the model's card, and not a file that predates the model


def _validate_file_names(files: Files) -> Files:
    if not files.text or not all(map(DATA_FILE_PATTERN.fullmatch, files.list_names())):
        raise ValueError("a file name does not have the form KIND-HASH.safetensors")
    for language in files.text:
        check_language(language)
    return files


def _migrate_version_1(content: dict[str, Any], fetch: Fetch) -> dict[str, Any]:
    """Build the config, which version 1 stored in `info` and, for the encoder type, in the tensors' names."""
    files = {key: content[key] for key in ("text", "alignment", "encoders")}
    recipe = content["info"].get("recipe", {})
    if (encoder := recipe.get("encoder")) is None:
        tensor_names = TensorFile(fetch(_validate_file_names(msgspec.convert(files, Files)).encoders)).header
        if tensor_names:
            encoder = "mean" if any(name.endswith(".gate") for name in tensor_names) else "lstm"
    config = {
        "encoder": encoder,
        "objective": recipe.get("objective", "mse"),
        "compose": recipe.get("compose", False),
        "image_encoder": content["info"].get("image_encoder"),
        **{key: recipe[key] for key in ("temperature", "cross_lingual", "pull") if key in recipe},
    }
    return {"format": FORMAT, "format_version": 2, "config": config, "files": files, "info": content["info"]}


# From a version to the next. Version 3 only adds optional fields to the config.
_MIGRATIONS = {1: _migrate_version_1, 2: lambda content, fetch: content | {"format_version": 3}}


def parse_manifest(content: Any, path: Path, fetch: Fetch | None = None) -> Manifest:
    """Validate and migrate the JSON `content` of `path`. By default, the files that it names are beside `path`."""
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not the config of an interlingual-grounding model.")
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, newer than this release. Upgrade {FORMAT}.")
    try:
        while content["format_version"] != FORMAT_VERSION:
            content = _MIGRATIONS[content["format_version"]](content, fetch or path.parent.joinpath)
        manifest = msgspec.convert(content | {"info": validate_info(content["info"])}, Manifest)
        _validate_file_names(manifest.files)
    except (ValueError, KeyError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return manifest


def read_manifest(path: Path, fetch: Fetch | None = None) -> Manifest:
    """Read a `config.json` of any released version."""
    return parse_manifest(read_json(path) if path.stat().st_size <= limits.CONFIG_BYTES else None, path, fetch)


def compute_file_name(prefix: str, tensors: Mapping[str, Array], metadata: Any, languages: Sequence[str]) -> str:
    """Return the name of a data file, which contains the hash of its content."""
    names = [name for name in (*_HASH_ORDER, *(f"{language}.centre" for language in languages)) if name in tensors]
    names += sorted(set(tensors) - set(names))
    return f"{prefix}-{compute_digest(names, *(tensors[name] for name in names), metadata)}.safetensors"


def _get_file_state(path: Path) -> tuple[int, ...]:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


class DataFile(TensorFile):
    """A model's data file. Opening reads only its header, so that unused files are neither copied nor hashed.

    Args:
        path: The file.
        languages: The model's languages, which determine the order in which tensors are hashed.
        is_trusted: Use the mapped tensors without copying or hashing them.
    """

    def __init__(self, path: Path, languages: Sequence[str], is_trusted: bool = False) -> None:
        self._state, self._languages = _get_file_state(path), languages
        # pip verifies the presets, and replaces them by renaming.
        self._is_trusted = is_trusted or path.parent == PRESET_DIRECTORY
        super().__init__(path)

    def is_intact(self, tensors: Mapping[str, Array] | None = None) -> bool:
        prefix = self.path.name.rpartition("-")[0]
        return compute_file_name(prefix, tensors or self.tensors, self.metadata, self._languages) == self.path.name

    def _get_marker_path(self) -> Path | None:
        """Return the path of an empty cache file which records that this file was intact and has not changed since."""
        if not self._state or self._state != _get_file_state(self.path):
            return None
        _, _, size, *timestamps = self._state
        if size >= _MIN_MARKED_BYTES and time.time() - max(timestamps) / 1e9 >= _MIN_MARKED_AGE_SECONDS:
            with suppress(OSError):  # without a cache, the file is hashed every time
                return get_cache_directory("checked") / compute_digest(self.path.name, self._state)
        return None

    def read_verified(self) -> dict[str, Array]:
        """Return the tensors, after checking them against the hash in the file's name."""
        if self._is_trusted:
            return self.tensors
        tensors, marker_path = self.copy_tensors(), self._get_marker_path()
        if marker_path and marker_path.exists():
            return tensors
        if not self.is_intact(tensors):
            raise InputError(
                f"{self.path} is damaged: its content does not match its name. Copy or download it again, "
                "or save the model over it."
            )
        if marker_path:
            with suppress(OSError):
                marker_path.touch()
        return tensors


@dataclass(frozen=True)
class InMemoryFile:
    """The content of a data file, with the interface of `DataFile`. `path` is only for error messages."""

    path: Path
    tensors: dict[str, Array]
    metadata: Any

    def read_verified(self) -> dict[str, Array]:
        return self.tensors
