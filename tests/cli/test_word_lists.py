"""The word commands take a word or a list, and a model or a vector file."""

import csv

import openpyxl
import pytest
from support.pet_model import create_pet_model

import interlingual_grounding as ig

MODEL = create_pet_model()


@pytest.fixture
def run_command(run_cli, tmp_path, monkeypatch):
    """Run a command on the pet model, in a directory with `words.csv`, and return its output as rows."""
    monkeypatch.chdir(tmp_path)
    MODEL.save_pretrained("pets")
    (tmp_path / "words.csv").write_text("id,word\n1,Hund\n2,xqzv\n3,Katze\n4,Hund\n", encoding="utf-8")

    def run_on_model(command, fails=False):
        output = run_cli(*command.split(), "--model", "pets", fails=fails)
        return output if fails else list(csv.reader(output.splitlines()))

    return run_on_model


def test_neighbors_of_list_match_single_queries(run_command):
    header, dog, missing, *_ = run_command("neighbors words.csv --language de --topn 2")
    assert header == ["id", "word", "status", "parts", "neighbor1", "cosine1", "neighbor2", "cosine2"]
    expected = MODEL["de"].most_similar("Hund", topn=2)
    assert dog[4:] == [str(cell) for word, cosine in expected for cell in (word, round(cosine, 3))]
    assert missing == ["2", "xqzv", "missing", "", "", "", "", ""]


def test_translate_writes_workbook(run_command):
    run_command("translate words.csv --source de --target en --topn 1 --output translated.xlsx")
    [(word, score)] = MODEL.translate("Katze", "de", "en", 1)
    assert list(openpyxl.load_workbook("translated.xlsx").active.values)[3] == (
        3,
        "Katze",
        "found",
        "Katze",
        word,
        round(score, 3),
    )


def test_similarity_of_two_words_is_one_number(run_command):
    assert run_command("similarity Hund Katze --language de") == [[f"{MODEL['de'].similarity('Hund', 'Katze'):.3f}"]]


def test_all_pairs_lists_each_pair_once(run_command):
    rows = run_command("similarity words.csv --all-pairs --language de")
    assert [row[:2] for row in rows] == [["word1", "word2"], ["Hund", "xqzv"], ["Hund", "Katze"], ["xqzv", "Katze"]]
    assert float(rows[2][2]) == pytest.approx(MODEL["de"].similarity("Hund", "Katze"), abs=1e-5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("similarity Hund xqzv --language de", "xqzv"),
        ("similarity Hund Katze Korb --language de", "two words or one file"),
        ("neighbors Hund --language de --output out.csv", "--output needs a word list"),
        ("neighbors lost.csv --language de", "lost.csv"),
        ("similarity many.txt --all-pairs --language de", "2,000 distinct words"),
    ],
)
def test_invalid_input_is_named(run_command, tmp_path, command, message):
    (tmp_path / "many.txt").write_text("\n".join(f"w{index}" for index in range(2001)))
    assert message in run_command(command, fails=True)


def test_model_option_takes_vector_file(run_cli, tmp_path):
    (tmp_path / "glove.txt").write_text("hund 1 0\nkatze 3 4\nkorb 0 1\n")
    options = "--language", "de", "--model", tmp_path / "glove.txt"
    assert run_cli("similarity", "Hund", "Katze", *options) == "0.600\n"
    assert run_cli("neighbors", "Korb", "--topn", 1, *options) == "katze\t0.800\n"


def test_candidates_restrict_neighbors(run_command, capsys):
    ranking = MODEL["de"].most_similar("Hund", candidates=["KATZE", "hund", "Hundekorb", "xqzv", None, "KATZE"])
    expected = {word: MODEL["de"].similarity("Hund", word) for word in ("KATZE", "Hundekorb")}
    assert dict(ranking) == pytest.approx(expected, abs=1e-5)
    assert "without a vector: xqzv" in capsys.readouterr().err
    assert [row[0].split()[0] for row in run_command("neighbors Hund --language de --candidates words.csv")] == [
        "Katze"
    ]


def test_candidates_without_any_vector_are_rejected():
    with pytest.raises(ig.UnknownWordError, match="candidates"):
        MODEL["de"].most_similar("Hund", candidates=["xqzv"])


@pytest.mark.parametrize("last_row", ["Total,,9", "Summe:,2,9"])
def test_total_and_units_rows_of_pairs_get_no_results(run_command, tmp_path, last_row):
    (tmp_path / "pairs.csv").write_text(f"word1,word2,score\n-,-,-\nHund,Katze,4\nKorb,total,5\n{last_row}\n")
    rows = run_command("similarity pairs.csv --language de")
    assert [row[rows[0].index("status1")] for row in rows[1:]] == ["", "found", "found", ""]
    assert rows[-1][:3] == last_row.split(",")
