"""Safetensors files, written atomically and opened memory-mapped."""

import json
import mmap
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import write_atomically
from ..hardware import split_range
from ..immutable import Array, freeze_array

_WRITABLE_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "U8": "u1", "U32": "<u4", "I32": "<i4", "I64": "<i8"}
_READABLE_DTYPES = _WRITABLE_DTYPES | {"BF16": "<u2", "BOOL": "?", "I8": "i1", "I16": "<i2", "U16": "<u2", "U64": "<u8"}
_COPY_BYTES = 1 << 24  # copied at once; a multiple of the page size


def save_tensors(path: Path, tensors: Mapping[str, Array], metadata: Any = None) -> None:
    """Write `tensors` to `path`, with `metadata` as JSON."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    for name, tensor in tensors.items():
        if tensor.dtype not in map(np.dtype, _WRITABLE_DTYPES.values()):
            raise InputError(f"The array {name} has the dtype {tensor.dtype}, which cannot be saved.")
    # safetensors ignores strides when it writes a buffer, which would corrupt a transposed array.
    contiguous_tensors = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        try:
            save_file(contiguous_tensors, temporary_path, metadata={"json": json.dumps(metadata)})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


class TensorFile:
    """A memory-mapped safetensors file. `header` has the dtype, shape and offsets of every tensor, by name."""

    def __init__(self, path: Path) -> None:
        from safetensors import SafetensorError, safe_open

        self.path = path
        try:
            with safe_open(path, "numpy"), path.open("rb") as file:  # `safe_open` validates the header
                self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._data_offset = 8 + int.from_bytes(self._mapping[:8], "little")
            self.header = json.loads(self._mapping[8 : self._data_offset])
        except (SafetensorError, ValueError) as error:
            raise InputError(f"{path} is damaged or truncated: {error}") from None
        self.metadata: Any = None
        with suppress(KeyError, TypeError, ValueError):  # other programs write other metadata, or none
            self.metadata = json.loads(self.header.pop("__metadata__")["json"])

    def _split_tensors(self, data: Array) -> dict[str, Array]:
        body, tensors = data[self._data_offset :], {}
        for name, entry in self.header.items():
            if (dtype := entry["dtype"]) not in _READABLE_DTYPES:
                raise InputError(f"{self.path}: the tensor {name} has the dtype {dtype}, which is not supported.")
            values = body[slice(*entry["data_offsets"])].view(_READABLE_DTYPES[dtype])
            if dtype == "BF16":  # NumPy lacks bfloat16, which is the upper half of a float32
                values = (values.astype(np.uint32) << 16).view(np.float32)
            tensors[name] = freeze_array(values.reshape(entry["shape"]))
        return tensors

    @cached_property
    def tensors(self) -> dict[str, Array]:
        """Read-only views of the mapping. bfloat16 tensors are converted to float32."""
        return self._split_tensors(np.frombuffer(self._mapping, np.uint8))

    def copy_tensors(self) -> dict[str, Array]:
        """Copy the tensors into memory. Mapped ones change, or crash the process, if the file is overwritten."""
        if self._mapping.size() != len(self._mapping):
            raise InputError(f"{self.path} was overwritten after it was opened. Load it again.")
        mapped_data, data = np.frombuffer(self._mapping, np.uint8), np.empty(len(self._mapping), np.uint8)
        for block in split_range(len(data), _COPY_BYTES):
            data[block] = mapped_data[block]
            if hasattr(mmap, "MADV_DONTNEED"):  # otherwise the copied pages count twice toward the resident memory
                self._mapping.madvise(mmap.MADV_DONTNEED, block.start, _COPY_BYTES)
        return self._split_tensors(data)


def map_tensors(path: Path) -> tuple[dict[str, Array], Any]:
    """Return the memory-mapped tensors of a file that is never overwritten in place, and its metadata."""
    file = TensorFile(path)
    return file.tensors, file.metadata
