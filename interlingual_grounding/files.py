"""Atomic writes, the rules for users' output paths, the cache directory and content hashes.

Every file and directory is written in a staging directory beside its target, and then renamed into place. A crash or a
full disk therefore leaves the old content, and a reader sees the old content or the new.
"""

import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import InputError

StrPath = str | os.PathLike[str]
STAGING_PREFIX = ".interlingual-grounding-partial-"
RESULTS_SHEET = "results"  # the name of the only sheet in a workbook that this package wrote
_DATA_FILE = re.compile(r"[\w-]+-[0-9a-f]{16}\.safetensors")
_MODEL_FILES = ("config.json", "readme.md", "license", "notice", "run.json", "checkpoint.npz")
_CHECKSUM_LINE = re.compile(r"\n<!-- Generated \(checksum (\w+)\)\. .* -->")


def get_cache_directory(name: str) -> Path:
    """Return the cache subdirectory `name`, under `INTERLINGUAL_GROUNDING_CACHE` if that is set."""
    import platformdirs

    root = os.environ.get("INTERLINGUAL_GROUNDING_CACHE") or platformdirs.user_cache_dir("interlingual-grounding")
    directory = Path(root) / name
    with suppress(OSError):  # the first write reports it, and some callers can continue without the cache
        directory.mkdir(parents=True, exist_ok=True)
    return directory


def _remove_staging_directory(staging: Path) -> None:
    """Delete `staging`, after restoring a directory that an interrupted swap had moved into it."""
    for backup in staging.glob("old/*"):
        if not (staging.parent / backup.name).exists():
            backup.rename(staging.parent / backup.name)
    shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty directory on the file system of `parent`, and remove those that killed processes left there.

    A lock marks a staging directory as in use. The operating system releases it when its process dies.
    """
    from filelock import FileLock

    parent.mkdir(parents=True, exist_ok=True)
    # "new" is created under the lock, so a directory that is still being set up does not match.
    stale_directories = {path.parent for name in ("new", "old") for path in parent.glob(f"{STAGING_PREFIX}*/{name}")}
    for stale_directory in stale_directories:
        with suppress(OSError), FileLock(stale_directory / "lock", blocking=False):  # `Timeout` is an OSError
            _remove_staging_directory(stale_directory)
    staging = parent / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    try:
        with FileLock(staging / "lock"):
            (staging / "new").mkdir(parents=True)
            yield staging / "new"
    finally:
        _remove_staging_directory(staging)


def _flush_file(path: Path, mode: int) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    path.chmod(mode)


def commit_file(staged_path: Path, target: Path) -> None:
    """Rename `staged_path` to `target`, with the mode of the file that it replaces or else that of a new file."""
    # A staging directory has the default mode, whereas safetensors writes files that only their owner can read.
    _flush_file(staged_path, target.stat().st_mode if target.exists() else staged_path.parent.stat().st_mode & 0o666)
    staged_path.replace(target)


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path that replaces the file `path` when the block ends without an error."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a directory. Expected the path of a file to write.")
    with create_staging_directory(target.parent) as staging:
        yield staging / target.name
        commit_file(staging / target.name, target)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that replaces `path`. Entries that the block does not write are kept."""
    target = path.resolve()
    if Path.cwd().is_relative_to(target):
        raise InputError(f"{path} is replaced as a whole, so it cannot contain the working directory.")
    with create_staging_directory(target.parent) as staging:
        yield staging
        for file in staging.iterdir():
            _flush_file(file, staging.stat().st_mode & 0o666)
        if target.exists():
            written_paths = {target / file.name for file in staging.iterdir()}

            def list_written_names(directory: str, names: list[str]) -> list[str]:
                return [name for name in names if Path(directory, name) in written_paths]

            shutil.copytree(target, staging, symlinks=True, ignore=list_written_names, dirs_exist_ok=True)
            (staging.parent / "old").mkdir()
            target.rename(staging.parent / "old" / target.name)
        staging.rename(target)


def _is_model_file(path: Path) -> bool:
    if path.is_relative_to(Path(__file__).resolve().parent):  # the presets
        return True
    has_model_name = path.name.lower() in _MODEL_FILES or (_DATA_FILE.fullmatch(path.name) and path.exists())
    return bool(has_model_name) and any(_DATA_FILE.fullmatch(file.name) for file in path.parent.glob("*.safetensors"))


def _list_other_sheets(path: Path) -> list[str]:
    from python_calamine import CalamineError, CalamineWorkbook

    with suppress(CalamineError), CalamineWorkbook.from_path(path) as workbook:
        return [name for name in workbook.sheet_names if name != RESULTS_SHEET]
    return []


def check_output(output: StrPath, *inputs: StrPath) -> None:
    """Raise an `InputError` if writing the file `output` would destroy an input, a model or a user's sheets."""
    path = Path(output).expanduser()
    if _is_model_file(path.absolute()) or _is_model_file(path.resolve()):
        raise InputError(f"{output} is a file of a saved model. Choose another output.")
    if not path.is_file():
        return
    for source in map(os.path.expanduser, inputs):
        if os.path.isfile(source) and path.samefile(source):
            raise InputError(f"{output} is the input {source}. Choose another output, so that it is not overwritten.")
    if not path.stat().st_mode & stat.S_IWUSR:
        raise InputError(f"{output} is read-only. Choose another output.")
    if path.suffix.lower() == ".xlsx" and zipfile.is_zipfile(path) and (sheets := _list_other_sheets(path)):
        raise InputError(f"Writing {output} would delete its sheets {', '.join(sheets)}. Choose another output.")


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a device, or the file that standard output or standard error goes to."""
    if not path.exists() or path.is_dir():
        return False
    with suppress(OSError):  # the standard streams may be closed
        return not path.is_file() or any(os.path.samestat(path.stat(), os.fstat(fd)) for fd in (1, 2))
    return False


@contextmanager
def write_output(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path whose content goes to a user's output: a file, a symbolic link or a stream."""
    check_output(path)
    path = Path(path).expanduser()
    if not _is_stream(path):
        with write_atomically(path.resolve()) as temporary_path:
            yield temporary_path
        return
    with tempfile.TemporaryDirectory() as directory:
        yield (temporary_path := Path(directory) / path.name)
        with temporary_path.open("rb") as source, path.open("ab") as stream:
            shutil.copyfileobj(source, stream)


def write_text(path: StrPath, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())


def format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1) + "\n"


def write_json(path: StrPath, value: Any) -> None:
    write_text(path, format_json(value))


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


@contextmanager
def lock_directory(directory: Path, operation: str) -> Iterator[None]:
    """Lock `directory` against the same `operation` in other processes. The lock is released if its process dies."""
    import filelock

    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / f".{operation}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another {operation} is writing to {directory}. Wait for it, or choose another directory."
        ) from None
    try:
        yield
    finally:
        lock.release()


def compute_digest(*values: Any) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of arrays and JSON values."""
    import numpy as np

    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hasher.update(f"{value.dtype}{value.shape}".encode())
            hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(json.dumps(value, sort_keys=True).encode())
    return hasher.hexdigest()[:16]


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def add_checksum(text: str) -> str:
    """Append a checksum comment to a generated document, so that `read_user_document` can detect edits."""
    text = text.strip()
    return f"{text}\n\n<!-- Generated (checksum {compute_digest(text)}). Once edited, this file is kept. -->\n"


def read_user_document(path: Path) -> bytes | None:
    """Return the content of `path` if a user edited or wrote it, and None if it is absent or as it was generated."""
    if not path.is_file():
        return None
    content = path.read_bytes()
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")  # Git may convert line endings
    match = _CHECKSUM_LINE.search(text)
    return None if match and match[1] == compute_digest(_CHECKSUM_LINE.sub("", text).strip()) else content
