import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.environment import run_python
from support.generators import create_random_table

from interlingual_grounding import InputError, WordVectors, read_vectors
from interlingual_grounding.vectors import reading

WORDS = ["2020", '"', "#", "null", "nan", ". . .", "a\u00a0b", "Bär", "كلب"]
TABLE = np.arange(27, dtype=np.float32).reshape(9, 3) / 4 - 2
LINES = [f"{word} {' '.join(map(str, row))}" for word, row in zip(WORDS, TABLE, strict=True)]
CLEAN = "\n".join(LINES) + "\n"


def create_zip(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


@pytest.fixture
def read_content(tmp_path):
    """A function that writes text or bytes to a file, and reads it with `read_vectors`."""

    def write_and_read(content, suffix="", **options):
        (tmp_path / "vectors").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_vectors(f"{tmp_path / 'vectors'}{suffix}", **options)

    return write_and_read


VALID_FILES = {
    "clean": CLEAN,
    "byte-order mark and header": "\ufeff9 3\n" + CLEAN,
    "CR": CLEAN.replace("\n", "\r"),
    "CRLF": ("9 3\n" + CLEAN).replace("\n", "\r\n"),
    "trailing spaces": CLEAN.replace("\n", " \n"),
    "blank last lines": CLEAN + "\n \n",
    "no last line break": CLEAN.rstrip(),
    "exponents": CLEAN.replace("0.25", "2.5E-1").replace("-2.0", "-2e+00"),
    "a count that is too low": "4 3\n" + CLEAN,
    "a repeated word": CLEAN + "null 9 9 9\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": create_zip(README="x", table=CLEAN),
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_file_variants_give_equal_vectors(read_content, name):
    vectors = read_content(VALID_FILES[name])
    assert vectors.words == WORDS
    np.testing.assert_array_equal(vectors.vectors, TABLE)


BINARY = b"2 3\na " + TABLE[0].tobytes() + b"\nb " + TABLE[1].tobytes()
INVALID_FILES = {
    "line 9: .*truncated": CLEAN[:-6],
    "declares 12 words, but only 9": "12 3\n" + CLEAN,
    "line 10: more than the 3": CLEAN + "x 0.5 0.5 0.5 0.5\n",
    "line 11: .*not a finite": "10 3\n" + CLEAN + "x 1 nan 1\n",
    "line 8: .*not UTF-8": "\n".join(LINES[:6] + LINES[:1] + LINES[7:8]).encode("cp1252"),
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "is empty": "\n",
    "bare carriage return": CLEAN.replace("\n", "\r", 2),
    "no GloVe": "<html>\n<body>Not found</body>\n",
    "::NAME.*small, large": create_zip(small=CLEAN, large=CLEAN),
    "damaged or truncated": gzip.compress(CLEAN.encode())[:-9],
    "archive is damaged": bz2.compress(CLEAN.encode())[:30] + bytes(40),
    "damaged or": lzma.compress(CLEAN.encode())[:40] + bytes(40),
    "line 2: .*not UTF-8": "tea 1 2\ncafé 3 4\n".encode("cp1252"),
    "numbers but no words": "0.5\t1.0\t2.0\n1e-7\t3.5\t1.0\n",
    "arrays are invalid": create_zip(**{"words.npy": "x", "vectors.npy": "y"}),
    "middle of a vector": BINARY[:-2],
    "outside the limit": "1 99999999\n",
    "longer than the limit": CLEAN + "x" * (2 << 20),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_is_rejected_with_cause(read_content, message):
    with pytest.raises(InputError, match=message):
        read_content(INVALID_FILES[message])


def test_zip_member_is_selected_by_name(read_content):
    assert read_content(create_zip(a="x 1 2\n", b=CLEAN), "::b", limit=2).words == WORDS[:2]


@pytest.mark.parametrize("content", [CLEAN, CLEAN[:-6], CLEAN.replace("null", "null x\nnull")])
def test_text_after_limit_is_ignored(read_content, content):
    assert read_content(content, limit=3).words == WORDS[:3]


def test_limit_applies_to_binary_file(read_content):
    assert read_content(BINARY, limit=1).words == ["a"]


@pytest.fixture
def multi_chunk_table(monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 1000)
    return create_random_table([f"wört{index}" for index in range(900)])


@pytest.mark.parametrize("format", ["word2vec", "word2vec-binary", "glove"])
def test_file_of_many_chunks_round_trips(tmp_path, multi_chunk_table, format):
    multi_chunk_table.export(tmp_path / "v", format)
    actual = read_vectors(tmp_path / "v")
    assert actual.words == multi_chunk_table.words
    np.testing.assert_array_equal(actual.vectors, multi_chunk_table.vectors)


def test_error_has_line_number_across_chunks(tmp_path, multi_chunk_table):
    multi_chunk_table.export(tmp_path / "v", "glove")
    (tmp_path / "v").write_text((tmp_path / "v").read_text().replace("wört700 ", "wört700 x\n"))
    with pytest.raises(InputError, match="line 701:"):
        read_vectors(tmp_path / "v")


@settings(max_examples=40)
@given(
    st.lists(st.text(st.characters(exclude_categories=("C", "Z")), min_size=1), min_size=4, max_size=4, unique=True),
    arrays(np.float32, (4, 5), elements=st.floats(allow_nan=False, allow_infinity=False, width=32)),
    st.sampled_from(["word2vec", "word2vec-binary", "glove", "safetensors", "numpy"]),
)
def test_every_format_round_trips(tmp_path_factory, words, table, format):
    path = tmp_path_factory.mktemp("v") / "v"
    WordVectors(words, table).export(path, format)
    actual = read_vectors(path)
    assert actual.words == words
    np.testing.assert_array_equal(actual.vectors, table)


@pytest.mark.parametrize("format", ["word2vec", "word2vec-binary", "glove"])
def test_gensim_finds_equal_neighbors_in_export(gensim, tmp_path, capsys, format):
    table = create_random_table(["new york", "new_york", "كلب صغير", "كلب", *map(str, range(50))])
    table.export(tmp_path / "v", format)
    assert "'new york' is 'new_york_2'" in capsys.readouterr().err
    baseline = gensim.models.KeyedVectors.load_word2vec_format(
        tmp_path / "v", binary="binary" in format, no_header=format == "glove"
    )
    assert baseline.index_to_key[:4] == ["new_york_2", "new_york", "كلب_صغير", "كلب"]
    actual = [table.find_row(word) for word, _ in table.most_similar("كلب")]
    assert [baseline.key_to_index[word] for word, _ in baseline.most_similar("كلب")] == actual


SPECIAL_TABLE = create_random_table(["a,b", "=1+1", "t\tab"], 2)


def test_numpy_reads_npz_export(tmp_path):
    SPECIAL_TABLE.export(tmp_path / "v.npz", "numpy")
    archive = np.load(tmp_path / "v.npz")
    assert archive["words"].tolist() == SPECIAL_TABLE.words
    np.testing.assert_array_equal(archive["vectors"], SPECIAL_TABLE.vectors)


def test_csv_export_escapes_words(tmp_path):
    SPECIAL_TABLE.export(tmp_path / "v.csv", "csv")
    _, *rows = csv.reader((tmp_path / "v.csv").read_text().splitlines())
    assert [row[0] for row in rows] == ["a,b", "'=1+1", "t\tab"]
    np.testing.assert_array_equal(np.array([row[1:] for row in rows], np.float32), SPECIAL_TABLE.vectors)


def test_projector_export_escapes_tabs(tmp_path):
    SPECIAL_TABLE.export(tmp_path / "v.tsv", "projector")
    assert (tmp_path / "v.words.tsv").read_text() == "a,b\n=1+1\nt_ab\n"
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "v.tsv", np.float32), SPECIAL_TABLE.vectors)


@pytest.mark.parametrize("phrase", ["ice cream", "ice tea", "New York City", "vitamin C", "كلب صغير"])
@pytest.mark.parametrize("dim", [2, 50])
def test_phrase_in_binary_file_is_rejected(gensim, tmp_path, phrase, dim):
    baseline = gensim.models.KeyedVectors(dim)
    baseline.add_vectors(["red", phrase, "blue"], create_random_table("abc", dim).vectors)
    baseline.save_word2vec_format(tmp_path / "v", binary=True)
    with pytest.raises(InputError, match="contains a space"):
        read_vectors(tmp_path / "v")


@pytest.mark.parametrize("word", [b" ", "\u00a0".encode(), "Straßenbä".encode()[:-1], "犬犬".encode()[:-1]])
def test_text_and_binary_agree_on_spaces_and_truncated_words(read_content, word):
    text = read_content(b"2 3\nred 1 2 3\n" + word + b" 4 5 6\n")
    rows = [row.tobytes() for row in text.vectors]
    assert text.words == read_content(b"2 3\nred %b\n%b %b\n" % (rows[0], word, rows[1])).words
    assert (text.words[1], text.vectors[1].tolist()) == (word.decode(errors="replace"), [4, 5, 6])


def test_decompression_bombs_are_rejected_within_resource_limits(tmp_path):
    pytest.importorskip("resource")
    (tmp_path / "line.gz").write_bytes(gzip.compress(b"a" * (1 << 24)) * 300)
    (tmp_path / "rows.gz").write_bytes(gzip.compress((b"a" + b" 1" * 200 + b"\n") * 40_000) * 300)
    script = """if True:
        import resource, sys, interlingual_grounding as ig
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        for path in sys.argv[1:]:
            try:
                ig.read_vectors(path)
            except ig.InputError as error:
                print(error)
    """
    assert run_python("-c", script, tmp_path / "line.gz", tmp_path / "rows.gz").stdout.count("the limit of") == 2
