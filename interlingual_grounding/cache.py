"""A persistent key-value cache in SQLite, for results that are expensive to compute."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Self

from .progress import logger

LOCK_TIMEOUT_SECONDS = 120  # how long to wait while another process writes to the same file


@cache  # once per file and reason
def warn_about_cache(path: Path, reason: str) -> None:
    logger.warning(f"Continuing without the cache {path}: {reason}. It is safe to delete.")


class BlobCache:
    """One table of an SQLite file that maps bytes to bytes. As a context manager, it closes the file on exit.

    If the file is read-only, full or damaged, a warning is logged, and new values stay in memory.
    """

    def __init__(self, path: Path, table: str) -> None:
        self._path, self._table, self._has_warned = path, table, False
        self._unsaved: dict[bytes, bytes] = {}
        self._connection = sqlite3.connect(":memory:")  # has no table, and so fails like a damaged file
        with self._warn_on_error():
            connection = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)
            self._connection.close()
            self._connection = connection
            connection.execute(f"CREATE TABLE IF NOT EXISTS {table} (key BLOB PRIMARY KEY, value BLOB)")

    @contextmanager
    def _warn_on_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if not self._has_warned:
                warn_about_cache(self._path, str(error))
            self._has_warned = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._connection.close()

    def get(self, key: bytes) -> bytes | None:
        """Return the value stored under `key`, or None if there is none."""
        if key not in self._unsaved:
            with self._warn_on_error():
                row = self._connection.execute(f"SELECT value FROM {self._table} WHERE key = ?", (key,)).fetchone()
                return None if row is None else bytes(row[0])
        return self._unsaved.get(key)

    def put_many(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        """Store pairs of a key and a value in one transaction, replacing existing values."""
        new_values = dict(items)
        with self._warn_on_error(), self._connection:
            self._connection.executemany(f"REPLACE INTO {self._table} VALUES (?, ?)", new_values.items())
        if self._has_warned:
            self._unsaved |= new_values
