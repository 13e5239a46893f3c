"""Convert the arguments of public functions, or reject them by name."""

import reprlib
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from .errors import InputError


def check_integer(value: Any, name: str, minimum: int = 1) -> None:
    """Raise an `InputError` unless `value` is None or an integer of at least `minimum`."""
    if value is not None and (not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum):
        raise InputError(f"`{name}` must be an integer of at least {minimum}. Received: {value!r}.")


def _is_null(value: Any) -> bool:
    return (
        value is None or type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, Real) and value != value)
    )


def convert_text(value: Any, name: str) -> str | None:
    """Convert one word or sentence to `str`.

    Bytes are decoded as UTF-8. A number becomes its digits, since spreadsheets and pandas store the word "42" as one.
    None, NaN and pandas' NA become None.
    """
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "__array__") and np.ndim(value) == 0:  # a NumPy scalar or a scalar tensor
        return convert_text(np.asarray(value).item(), name)
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise InputError(f"`{name}` contains bytes that are not UTF-8: {reprlib.repr(value)}.") from None
    if _is_null(value):
        return None
    if isinstance(value, Real):
        return str(value).removesuffix(".0")
    raise InputError(f"`{name}` must be text. Received: {reprlib.repr(value)}, of type {type(value).__name__}.")


def require_text(value: Any, name: str) -> str:
    """Convert as `convert_text` does, but reject a null value."""
    if (text := convert_text(value, name)) is None:
        raise InputError(f"`{name}` must be text. Received: {value!r}.")
    return text


def is_scalar(value: Any) -> bool:
    """Return whether an argument is one text, and not a collection of texts."""
    if isinstance(value, str | bytes | bytearray) or not isinstance(value, Iterable):
        return True
    return hasattr(value, "shape") and len(value.shape) == 0


def convert_texts(values: Any, name: str, allow_null: bool = False) -> list[str]:
    """Convert one text, an iterable, or an array, tensor or data frame with one column, to a list of strings.

    With `allow_null`, a null value becomes "", which has no tokens. Without it, the error names the value's index.
    """
    if is_scalar(values):
        values = [values]
    elif hasattr(values, "__array__"):
        array = np.asarray(values)
        if array.shape[1:] not in ((), (1,)):
            raise InputError(f"`{name}` must have shape (count,) or (count, 1). Received: {array.shape}.")
        values = array.ravel().tolist()
    texts = list(values)
    for index in [index for index, text in enumerate(texts) if type(text) is not str]:
        label = f"{name}[{index}]"
        texts[index] = (convert_text(texts[index], label) or "") if allow_null else require_text(texts[index], label)
    return texts
