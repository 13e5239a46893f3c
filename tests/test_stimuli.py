"""`score_words`, `score_pairs` and their commands."""

import csv
import io

import numpy as np
import openpyxl
import pytest
from support.generators import create_small_model

import interlingual_grounding as ig

PAIRS_CSV = "word1,word2\nBär,Hund\nLöwe,Haus\n"
WORDS = ["hund", "BÄR", "Hundegarten", "xqzv", "", "null", "NA", "nan", "hund"]
WORDS_CSV = "id,Word,status\n" + "".join(f"00{index},{word},x\n" for index, word in enumerate(WORDS))


@pytest.fixture
def model(tmp_path):
    """A saved model whose German vocabulary includes null, NA and nan."""
    base = create_small_model()
    german = ig.WordVectors([*base["de"].words[:-3], "null", "NA", "nan"], base.text["de"].vectors, "de")
    ig.GroundedVectors({**base.text, "de": german}, base.alignment).save_pretrained(tmp_path / "model")
    return ig.load(tmp_path / "model")


@pytest.fixture
def score_file(model, run_cli, tmp_path):
    """Run a command on a file with `content`. Return the output rows or, with `fails`, the error message."""

    def run_command(command, content, *options, name="list.csv", fails=False):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        arguments = [tmp_path / name, "--model", tmp_path / "model", "--language", "de", *options]
        output = run_cli(command, *arguments, fails=fails)
        return output if fails else list(csv.DictReader(io.StringIO(output)))

    return run_command


def test_embed_preserves_input_rows(score_file):
    actual = [(row["id"], row["Word"], row["status"]) for row in score_file("embed", WORDS_CSV)]
    assert actual == [(f"00{index}", word, "x") for index, word in enumerate(WORDS)]


def test_embed_reports_status_and_parts(score_file):
    rows = score_file("embed", WORDS_CSV)
    assert [row["status_new"] for row in rows] == ["found", "normalised", "composed", *["missing"] * 2, *["found"] * 4]
    assert rows[2]["parts"] == "hund + garten"


def test_missing_word_has_empty_cells(score_file):
    row = score_file("embed", WORDS_CSV, "--density")[3]
    assert (row["d1"], row["density"]) == ("", "")


def test_embed_writes_vectors(score_file, model):
    row = score_file("embed", WORDS_CSV)[1]
    np.testing.assert_allclose([float(row[f"d{i + 1}"]) for i in range(12)], model["de"]["bär"], atol=1e-6)


def test_density_is_mean_cosine_to_neighbors(score_file, model):
    expected = np.mean([cosine for _, cosine in model["de"].most_similar("hund", forms=False, rare=True)])
    assert float(score_file("embed", WORDS_CSV, "--density")[0]["density"]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("word_unit", "time_unit"), [("(text)", "ms"), ("-", "-")])
def test_units_row_gets_no_results(score_file, run_cli, word_unit, time_unit):
    units, row = score_file("embed", f"word,rt\n{word_unit},{time_unit}\nHund,510\n")
    assert (units["rt"], units["status"], row["status"]) == (time_unit, "", "normalised")
    assert "missing" not in run_cli.err


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffMy study;\r\n;\r\nWORD1;Word2\r\nBa\u0308r;Hund\r\n\r\nLöwe ; Haus\r\n",
        PAIRS_CSV.replace(",", "\t").encode("utf-16"),
        'sep=;\n"word1";"word2";\n"Bär";"Hund";\n"Löwe";"Haus";\n',
        "Bär Hund\nLöwe Haus",
    ],
)
def test_similarity_reads_common_file_dialects(score_file, model, content):
    expected = [model["de"].similarity(*pair) for pair in (("bär", "hund"), ("löwe", "haus"))]
    assert [float(row["similarity"]) for row in score_file("similarity", content)] == pytest.approx(expected, abs=1e-5)


def test_legacy_encoding_must_be_specified(score_file):
    content = PAIRS_CSV.encode("cp1252")
    assert "line 2: not utf-8" in score_file("similarity", content, fails=True)
    assert score_file("similarity", content, "--encoding", "windows-1252")[0]["word1"] == "Bär"


def test_ambiguous_word_column_must_be_selected(score_file):
    content = "Nomen,Verb\nHund,läuft\n"
    assert "cannot identify the word columns" in score_file("embed", content, fails=True)
    assert score_file("embed", content, "--columns", "verb")[0]["parts"] == "läuft"


def test_unclosed_quotation_mark_is_rejected(score_file):
    assert "line 2" in score_file("embed", 'word,n\n"Hund,1\nBär,2\n', fails=True)


def test_every_line_of_text_file_is_a_word(score_file):
    assert [row["word"] for row in score_file("embed", 'Hund\nWort\n"\n', name="list.txt")] == ["Hund", "Wort", '"']


def test_column_name_below_header_is_a_word(score_file):
    rows = score_file("embed", "id,,noun\n1,,Hund\n2,,target\n3,,Wort\n", "--columns", 3, "--header")
    expected = [("Hund", "normalised"), ("target", "missing"), ("Wort", "missing")]
    assert [(row["noun"], row["status"]) for row in rows] == expected


def test_column_name_below_word_is_a_word(score_file):
    assert len(score_file("embed", "Hund\nWort\nBär\n")) == 3


def test_similarity_scores_cross_lingual_pairs(score_file, model):
    [row] = score_file("similarity", "word1,word2\nHund,كَلْب\n", "--language", "de-ar", "--text", "--shift")
    for column, tables in (("similarity", model), ("text_similarity", model.text)):
        first, second = tables["de"].get_vector("hund", norm=True), tables["ar"].get_vector("كلب", norm=True)
        assert float(row[column]) == pytest.approx(first @ second, abs=1e-5)
    assert float(row["shift1"]) > 0.001


def test_shift_is_zero_under_rotation():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0]
    rotated_model = ig.GroundedVectors(create_small_model().text, rotation)
    assert ig.score_words(rotated_model, ["dog"], "en", shift=True)["shift"] == [pytest.approx(0, abs=1e-5)]


@pytest.fixture
def workbook_content():
    """A workbook with a title, and with words that resemble formulas."""
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["Stimuli, list A"], [], ["Nr", "Wort"], [1, "Bär"], [2.5, "=1+1"], [3, "-ung"]):
        workbook.active.append(row)
    workbook.active["B5"].data_type = "s"
    workbook.save(file)
    return file.getvalue()


def test_csv_output_escapes_formulas(score_file, workbook_content):
    assert [row["Wort"] for row in score_file("embed", workbook_content, name="list.xlsx")] == ["Bär", "'=1+1", "'-ung"]


def test_workbook_output_stores_formula_as_text(score_file, workbook_content, tmp_path):
    score_file("embed", workbook_content, "--output", tmp_path / "output.xlsx", name="list.xlsx")
    worksheet = openpyxl.load_workbook(tmp_path / "output.xlsx").active
    assert [cell.value for cell in worksheet[3][:5]] == [2.5, "=1+1", "missing", None, None]
    assert worksheet["B3"].data_type == "s"


def test_output_cannot_replace_input(score_file, workbook_content, tmp_path):
    message = score_file("embed", workbook_content, "--output", tmp_path / "list.xlsx", name="list.xlsx", fails=True)
    assert "is the input" in message


def test_workbook_output_converts_only_unambiguous_numbers(score_file, tmp_path):
    content = "word;rt;soa;id;item;count\nHund;512,5;-50;007;1.1;1.234\n42;400;NA;12;1.10;15\n"
    score_file("embed", content, "--output", tmp_path / "output.xlsx")
    _, *rows = openpyxl.load_workbook(tmp_path / "output.xlsx").active.iter_rows(max_col=6, values_only=True)
    assert rows == [("Hund", 512.5, -50, "007", "1.1", "1.234"), ("42", 400, "NA", "12", "1.10", "15")]


def test_neighbors_escapes_terminal_control_sequences(run_cli, tmp_path):
    ig.GroundedVectors({"en": ig.WordVectors(["a", "\x1b[2J"], np.ones((2, 2)))}, np.eye(2)).save_pretrained(tmp_path)
    assert run_cli("neighbors", "a", "--model", tmp_path) == "\\x1b[2J\t1.000\n"
