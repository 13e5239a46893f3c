import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

from interlingual_grounding import InputError, read_vectors

MATRIX = np.float32([[1, 2], [3, 4], [10, 20]])  # two words and one n-gram bucket


def write_model(path, is_quantized=False):
    """Write a supervised model with the words "ab" and "</s>", one label, and n-grams of 3 characters."""
    header = struct.pack("<2i12id", 793712314, 12, 2, 5, 5, 1, 5, 1, 3, 3, 1, 3, 3, 100, 1e-4)
    entries = [word + struct.pack("<xqb", 1, word.startswith(b"__")) for word in (b"ab", b"</s>", b"__label__x")]
    dictionary = struct.pack("<3i2q", 3, 2, 1, 3, -1) + b"".join(entries)
    path.write_bytes(header + dictionary + struct.pack("<?2q", is_quantized, *MATRIX.shape) + MATRIX.tobytes())
    return path


def test_supervised_model_gives_words_without_labels(tmp_path):
    actual = read_vectors(write_model(tmp_path / "model.bin"))
    assert actual.words == ["ab", "</s>"]
    np.testing.assert_allclose(actual.vectors, [[7, 14], [3, 4]])  # "ab" has the n-grams "<ab" and "ab>"


def test_quantized_model_is_rejected(tmp_path):
    with pytest.raises(InputError, match="quantized"):
        read_vectors(write_model(tmp_path / "model.ftz", is_quantized=True))


@pytest.mark.parametrize("byte_count", [20, 95, 130, 160])
def test_truncated_model_is_rejected(tmp_path, byte_count):
    path = write_model(tmp_path / "model.bin")
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match="truncated"):
        read_vectors(path)


@pytest.mark.parametrize(("min_n", "max_n"), [(3, 6), (1, 2), (5, 5)])
def test_vectors_match_gensim(gensim, tmp_path, min_n, max_n):
    sentences = [["hund", "Straßenbär", "كلب", "犬", "a", "😍x"]] * 5
    model = gensim.models.FastText(sentences, vector_size=4, min_count=1, bucket=50, epochs=1, min_n=min_n, max_n=max_n)
    gensim.models.fasttext.save_facebook_model(model, str(tmp_path / "model.bin"))
    actual = read_vectors(tmp_path / "model.bin", limit=5)
    assert actual.words == model.wv.index_to_key[:5]
    np.testing.assert_allclose(actual.vectors, model.wv.vectors[:5], atol=1e-6)


@pytest.mark.parametrize("name", ["lee_fasttext", "toy-model", "crime-and-punishment"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_vectors_match_fasttext_vec_file(gensim, tmp_path, name, compress):
    directory = Path(gensim.__file__).parent / "test" / "test_data"
    (tmp_path / "model").write_bytes(compress((directory / f"{name}.bin").read_bytes()))
    actual, expected = read_vectors(tmp_path / "model"), read_vectors(directory / f"{name}.vec")
    assert actual.words == expected.words
    np.testing.assert_allclose(actual.vectors, expected.vectors, rtol=1e-4, atol=1e-5)
