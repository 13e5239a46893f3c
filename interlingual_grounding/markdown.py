"""Markdown formatting that escapes users' text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from .progress import escape_control_characters

_INLINE_MARKUP = re.compile(r"[\\`*|~$]|\](?=[(:\[])|(?<!\w)_|_(?!\w)")
# Matches up to the character that would start a list, a heading or a horizontal rule.
_BLOCK_MARKER = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=#+(?: |$)|[-+](?: |$)|-[- ]*-$))")


def escape_markdown(value: Any) -> str:
    """Convert `value` to one line that Markdown renders literally."""
    text = escape_control_characters(" ".join(str(value).split()))
    text = _BLOCK_MARKER.sub(r"\g<0>\\", _INLINE_MARKUP.sub(r"\\\g<0>", text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def format_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    """Format a Markdown table with escaped cells."""
    lines = [" | ".join(map(escape_markdown, row)) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "\n".join(f"| {line} |" for line in lines)


def format_interval(
    value: float | None, low: float | None, high: float | None, sign: str = "", decimals: int = 1
) -> str:
    style = f"{sign}z.{decimals}f"
    return "" if value is None else f"{value:{style}} [{low:{style}}, {high:{style}}]"
