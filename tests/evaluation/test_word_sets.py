"""Published benchmarks and users' sets: downloads, parsing and language detection."""

import hashlib
import json
from dataclasses import replace

import openpyxl
import pytest
from support.environment import SHARED_DIRECTORY
from support.generators import create_random_table
from support.word_sets import WORDS, write_random_pairs

import interlingual_grounding as ig
from interlingual_grounding.evaluation import suite, word_sets


@pytest.mark.real_data
@pytest.mark.parametrize(
    "entry",
    [entry for entry in word_sets.list_benchmarks() if entry.name != "semsim-disjoint"],
    ids=lambda entry: f"{entry.language}-{entry.name}",
)
def test_published_file_parses_to_reference_rows(real_benchmarks, entry):
    path = SHARED_DIRECTORY / "benchmarks" / "report" / entry.task / entry.language / f"{entry.name}.tsv"
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()[1:]]
    word_count = 3 if entry.task == "odd-one-out" else 2
    assert entry.read_items() == [(*row[:word_count], *map(float, row[word_count:])) for row in rows]


def test_published_sets_exclude_tuning_pairs():
    names = [entry.name for entry in word_sets.list_benchmarks() if "Silberer" in entry.authors]
    assert names == ["vissim-disjoint", "semsim-disjoint"]


@pytest.fixture
def served_benchmark(mock_hub, no_retry_delays, monkeypatch, tmp_path):
    """A benchmark whose file is on the mock Hub, with an empty cache."""
    monkeypatch.delenv(word_sets.DIRECTORY_VARIABLE)
    monkeypatch.setenv("INTERLINGUAL_GROUNDING_CACHE", str(tmp_path / "cache"))
    content = write_random_pairs(tmp_path / "pairs").read_bytes()
    mock_hub.add_repository("sets/all", {"pairs": content})
    url = f"{mock_hub.url}/sets/all/resolve/main/pairs"
    return word_sets.Benchmark("similarity", "en", "valid", "", url, hashlib.sha256(content).hexdigest(), mean=True)


def test_download_is_cached(served_benchmark, mock_hub):
    assert len(served_benchmark.read_items()) == 400
    mock_hub.requests.clear()
    assert len(served_benchmark.read_items()) == 400
    assert not mock_hub.requests


def test_download_rejects_wrong_checksum(served_benchmark):
    assert "wrong checksum" in replace(served_benchmark, sha256="0" * 64).load_word_set(download=True).missing_reason


def test_truncated_download_is_reported(served_benchmark, mock_hub):
    mock_hub.faults.append(("GET .*/pairs", "cut"))
    assert "download failed" in served_benchmark.load_word_set(download=True).missing_reason


def test_mean_has_no_score_if_set_is_missing(served_benchmark, monkeypatch):
    invalid_entries = [replace(served_benchmark, name=name, sha256="0" * 64) for name in ("first", "second")]
    monkeypatch.setattr(suite, "list_benchmarks", lambda: [served_benchmark, *invalid_entries])
    rows = {row.name: row for row in ig.evaluate(create_random_table(WORDS)).rows}
    assert rows["valid"].items == 400
    assert "wrong checksum" in rows["first"].missing
    assert (rows["mean"].score, rows["mean"].missing) == (None, "needs first, second")


def write_vector_file(directory, language):
    words = {
        "de": "der die und nicht auch Hund Haus Wasser in",
        "ar": "في من على كلب بيت ماء",
        "fi": "että mutta koira talo vesi kuitenkin on",
    }[language]
    create_random_table(words.split()).export(directory / "vectors.txt")
    return directory / "vectors.txt"


@pytest.mark.parametrize("language", ["de", "ar"])
def test_language_of_vector_file_is_detected(tmp_path, language):
    assert {row.language for row in ig.evaluate(write_vector_file(tmp_path, language)).rows} == {language}


def test_language_of_loaded_vectors_is_detected(tmp_path):
    assert {row.language for row in ig.evaluate(ig.read_vectors(write_vector_file(tmp_path, "de"))).rows} == {"de"}


def test_undetected_language_is_rejected(tmp_path):
    with pytest.raises(ig.InputError, match="Set `language`"):
        ig.evaluate(write_vector_file(tmp_path, "fi"))


def test_language_argument_overrides_detection(tmp_path):
    assert {row.language for row in ig.evaluate(write_vector_file(tmp_path, "de"), language="en").rows} == {"en"}


@pytest.mark.parametrize(
    ("parameter", "lines", "expected"),
    [
        ("pairs", "Hund,Katze,3 Löwe,Tiger,2 Hand,Arm,1 Käse,Brot,4 Tür,Fenster,5", "de"),
        ("pairs", "Hund,dog,3 Löwe,kitchen,2 Käse,bread,1", "de-en"),
        ("pairs", "hand,arm,3 finger,ring,2 gold,sand,1", "en"),
        ("categories", "Hund,animal Katze,animal Käse,food Brot,food", "de"),
    ],
)
def test_language_of_user_set_is_detected(tmp_path, parameter, lines, expected):
    (tmp_path / "set.csv").write_text(lines.replace(" ", "\n"), encoding="utf-8")
    row = ig.evaluate("en-de-ar", controls=False, **{parameter: tmp_path / "set.csv"}).rows[0]
    assert (row.language, row.coverage) == (expected, 100)


def test_sheet_argument_selects_among_several_sheets(run_cli, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["word1", "word2", "score"])
    workbook.active.append(["w4", "w5", 1])
    worksheet = workbook.create_sheet("ratings")
    for row in (["word1", "word2", "score"], ["w1", "w2", 3], ["w1", "w3", 1], ["w2", "w3", 2]):
        worksheet.append(row)
    workbook.save(tmp_path / "pairs.xlsx")
    create_random_table(WORDS).export(tmp_path / "vectors.txt")
    command = ["evaluate", tmp_path / "vectors.txt", "--pairs", tmp_path / "pairs.xlsx", "--json"]
    assert "several sheets" in run_cli(*command, fails=True)
    assert json.loads(run_cli(*command, "--sheet", "ratings"))[0]["items"] == 3


@pytest.mark.parametrize(
    ("text", "message"), [("a\tb\t1\nc\td\tmuch\n", "line 2"), ("a b 1\nc d 2\ne f g 3\n", "line 3"), ("", "empty")]
)
def test_malformed_pairs_file_is_rejected(tmp_path, text, message):
    (tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(ig.InputError, match=message):
        ig.evaluate(create_random_table(WORDS), pairs=[tmp_path / "pairs.txt"])
