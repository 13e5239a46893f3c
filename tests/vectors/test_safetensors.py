"""A valid safetensors file of another program is read, or rejected with the true cause."""

import json

import numpy as np
import pytest

from interlingual_grounding import InputError, read_vectors
from interlingual_grounding.vectors.tensors import map_tensors

VECTORS = np.float32([[1.5, -2], [0.25, 3]])
WORDS = "U8", np.frombuffer(b"dog\ncat", np.uint8)
ENCODED_VECTORS = {
    "BF16": (VECTORS.view(np.uint32) >> 16).astype(np.uint16),
    "F16": VECTORS.astype(np.float16),
    "F32": VECTORS,
    "F64": VECTORS.astype(np.float64),
    "I8": VECTORS.astype(np.int8),
    "BOOL": VECTORS > 0,
    "F8_E4M3": np.zeros((2, 2), np.uint8),
}


def write_safetensors(path, tensors, metadata=None):
    """Write pairs of a dtype name and its raw array. `safetensors.numpy` cannot write BF16 or F8."""
    header, body = {"__metadata__": metadata}, b""
    for name, (dtype, values) in tensors.items():
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(body), len(body) + values.nbytes]}
        body += values.tobytes()
    encoded_header = json.dumps(header).encode()
    path.write_bytes(len(encoded_header).to_bytes(8, "little") + encoded_header + body)
    return path


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32", "F64"])
@pytest.mark.parametrize("metadata", [None, {"format": "pt"}, {"json": "not JSON"}])
def test_table_with_any_float_dtype_is_read(tmp_path, dtype, metadata):
    tensors = {"vectors": (dtype, ENCODED_VECTORS[dtype]), "words": WORDS}
    actual = read_vectors(write_safetensors(tmp_path / "cast.safetensors", tensors, metadata))
    assert (actual.words, actual.language, actual.origin.name) == (["dog", "cat"], "en", "cast.safetensors")
    np.testing.assert_array_equal(actual.vectors, VECTORS, strict=True)


@pytest.mark.parametrize("dtype", ENCODED_VECTORS)
def test_file_without_words_is_rejected_with_its_tensor_names(tmp_path, dtype):
    path = write_safetensors(tmp_path / "model.safetensors", {"embeddings": (dtype, ENCODED_VECTORS[dtype])})
    with pytest.raises(InputError, match=r"valid safetensors file, but not a word table.*'embeddings'"):
        read_vectors(path)


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [("vectors", "F8_E4M3", "dtype F8_E4M3"), ("vectors", "I8", "no float matrix"), ("other", "F32", "`vectors`")],
)
def test_table_without_readable_vectors_is_rejected(tmp_path, name, dtype, message):
    path = write_safetensors(tmp_path / "table.safetensors", {name: (dtype, ENCODED_VECTORS[dtype]), "words": WORDS})
    with pytest.raises(InputError, match=message):
        read_vectors(path)


def test_bfloat16_weights_are_mapped_as_float32(tmp_path):
    path = write_safetensors(tmp_path / "model.safetensors", {"kernel": ("BF16", ENCODED_VECTORS["BF16"])})
    np.testing.assert_array_equal(map_tensors(path)[0]["kernel"], VECTORS, strict=True)
