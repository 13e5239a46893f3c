"""The package's logger and progress bars. Both write to standard error, so standard output contains only results."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

LOG_INTERVAL_SECONDS = 60  # between two progress lines, when standard error is not a terminal
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_is_verbose = ContextVar("is_verbose", default=True)


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a word or a file name cannot control the terminal or break XML."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _StandardErrorHandler(logging.Handler):
    """Prints messages, unless the application has configured logging to the console and would print them twice."""

    def emit(self, record: logging.LogRecord) -> None:
        streams = [getattr(handler, "stream", None) for handler in logging.root.handlers]
        if sys.stderr not in streams and sys.stdout not in streams:
            print(self.format(record), file=sys.stderr, flush=True)


def _prepare_record(record: logging.LogRecord) -> bool:
    """Escape the message for every handler, and return whether the verbosity admits it."""
    record.msg, record.args = escape_control_characters(record.getMessage()), ()
    return record.levelno >= logging.WARNING or _is_verbose.get()


logger = logging.getLogger("interlingual_grounding")
logger.addHandler(_StandardErrorHandler())
logger.addFilter(_prepare_record)
logger.setLevel(logger.level or logging.INFO)


@contextmanager
def set_verbosity(verbose: int) -> Iterator[None]:
    """Apply a `verbose` argument within a block: 0 hides progress bars and all messages below the warning level."""
    token = _is_verbose.set(bool(verbose) and _is_verbose.get())
    try:
        yield
    finally:
        _is_verbose.reset(token)


def is_verbose() -> bool:
    return _is_verbose.get() and logger.isEnabledFor(logging.INFO)


def track_progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Show a progress bar while iterating, if standard error is a terminal."""
    if not (is_verbose() and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    return tqdm(items, desc=description, total=total, leave=False)


@contextmanager
def count_progress(total: int, description: str) -> Iterator[Callable[[int], None]]:
    """Yield a function that adds to the count of finished rows. Without a terminal, the remaining time is logged."""
    from tqdm import tqdm

    finished_count = 0
    start_time = last_log_time = time.monotonic()

    def add_rows(row_count: int) -> None:
        nonlocal finished_count, last_log_time
        bar.update(row_count)
        finished_count, now = finished_count + row_count, time.monotonic()
        if bar.disable and 0 < finished_count < total and now - last_log_time >= LOG_INTERVAL_SECONDS:
            remaining_time = tqdm.format_interval((now - start_time) * (total - finished_count) / finished_count)
            logger.info(f"{description}: {finished_count:,} of {total:,} rows, {remaining_time} left.")
            last_log_time = now

    disable = None if total and is_verbose() else True
    with tqdm(desc=description, total=total, unit=" rows", leave=False, disable=disable) as bar:
        yield add_rows


def format_word_list(words: Sequence[str], max_count: int = 20) -> str:
    """Join the first words of a list for a message, and count the rest."""
    remainder = f" and {len(words) - max_count:,} more" if len(words) > max_count else ""
    return ", ".join(words[:max_count]) + remainder


def format_size(byte_count: int) -> str:
    """Format a number of bytes, as in "18.9 GB"."""
    from tqdm import tqdm

    return re.sub("(?=[kMGT]?B)", " ", tqdm.format_sizeof(byte_count, "B"), count=1)
