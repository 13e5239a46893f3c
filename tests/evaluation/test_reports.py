"""Reports: controls, output formats, stored scores and plots."""

import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.generators import create_random_table, create_small_model
from support.word_sets import WORDS, write_random_pairs

import interlingual_grounding as ig
from interlingual_grounding.data.sources import create_demo_table
from interlingual_grounding.evaluation import Report, Row, evaluate_published_sets, word_sets
from interlingual_grounding.pretrained.provenance import remove_local_names


def test_whitened_control_removes_offset_and_dominant_direction(tmp_path):
    rng = np.random.default_rng(0)
    original = ig.WordVectors(WORDS, rng.normal(size=(300, 12)))
    pairs = [(WORDS[a], WORDS[b]) for a, b in rng.integers(300, size=(200, 2))]
    (tmp_path / "pairs.csv").write_text("".join(f"{a},{b},{original.similarity(a, b):.4f}\n" for a, b in pairs))
    model = ig.GroundedVectors({"en": ig.WordVectors(WORDS, original.vectors * [30, *[1] * 11] + 10)}, np.eye(12))
    text, whitened, grounded = ig.evaluate(model, pairs=tmp_path / "pairs.csv").rows
    assert text.score < 50 < 95 < whitened.score
    assert (whitened.baseline, grounded.baseline) == (text.model, whitened.model)
    assert grounded.difference == pytest.approx(text.score - whitened.score, abs=1e-3)


@pytest.fixture
def mixed_dimension_model():
    """English has 100 dimensions, and German 256, of which the first 100 are the English vectors."""
    english = create_random_table(WORDS, 100)
    german_vectors = np.hstack([english.vectors, 0.1 * create_random_table(WORDS, 156, seed=1).vectors])
    return ig.GroundedVectors({"en": english, "de": ig.WordVectors(WORDS, german_vectors, "de")}, np.eye(256))


@pytest.mark.parametrize("language", ["en-de", "de-en"])
def test_evaluate_accepts_languages_of_different_dimension(mixed_dimension_model, tmp_path, language):
    (tmp_path / "dictionary.txt").write_text("".join(f"{word} {word}\n" for word in WORDS[:50]))
    pairs = f"{language}={write_random_pairs(tmp_path / 'pairs.tsv')}"
    report = ig.evaluate(mixed_dimension_model, pairs=pairs, dictionaries=f"{language}={tmp_path / 'dictionary.txt'}")
    text, whitened, grounded = (row.score for row in report.rows if row.task == "similarity")
    assert text == pytest.approx(grounded, abs=0.01)  # the alignment is the identity
    assert whitened is not None
    assert [row.score for row in report.rows if row.metric == "p@1 csls"] == [100, 100, 100]


def test_published_sets_accept_languages_of_different_dimension(mixed_dimension_model, monkeypatch):
    monkeypatch.setattr(word_sets.Benchmark, "read_items", lambda *_: [(word, word) for word in WORDS[:50]])
    rows = evaluate_published_sets({"run": mixed_dimension_model}, ["translation"])
    assert [row.score for row in rows if row.metric == "p@1 csls"] == [100] * 6


@pytest.mark.parametrize("verbose", [0, 1])
def test_verbose_controls_info_messages(tmp_path, capsys, verbose):
    ig.evaluate(create_random_table(WORDS), pairs=write_random_pairs(tmp_path / "pairs.tsv"), verbose=verbose)
    assert bool(capsys.readouterr().err) == bool(verbose)


def test_skipped_rows_are_reported_without_verbose(tmp_path, capsys):
    (tmp_path / "pairs.csv").write_text("w1,w2x,1\nw1,w3,2\nw2,w3,NA\n")
    ig.evaluate(create_random_table(WORDS), pairs=tmp_path / "pairs.csv", verbose=0)
    assert "1 without a rating" in capsys.readouterr().err


def test_report_marks_sets_that_mean_excludes():
    rows = [Row("model", "plain", "similarity", "en", name, "spearman") for name in ("men", "vispa", "mean")]
    rows.append(Row("model", "plain", "odd-one-out", "en", "things", "agreement"))
    assert re.findall(r"\| en (.*?) \|", Report(rows).to_markdown()) == ["men", "vispa (not in mean)", "mean", "things"]


@pytest.fixture
def run_evaluate(run_cli, trained_directory, tmp_path):
    """Run the command on rated pairs, a dictionary and the demo dataset."""
    (tmp_path / "pairs.csv").write_text("Rated pairs\n\nWord 1;Word 2;Score\nHund;Bär;7,5\nHund;Haus;1\nLöwe;Affe;6\n")
    (tmp_path / "words.txt").write_text("dog Hund\nbear Bär\n")
    command = ["evaluate", trained_directory, "--pairs", f"de={tmp_path / 'pairs.csv'}", "--dataset", "demo"]
    return lambda *options: run_cli(*command, "--dictionaries", f"en-de={tmp_path / 'words.txt'}", *options)


def test_json_report_has_controls_and_all_tasks(run_evaluate):
    rows = json.loads(run_evaluate("--json"))
    assert [row["model"] for row in rows[:3]] == ["demo (text)", "demo (whitened)", "demo"]
    assert {row["task"] for row in rows} == {"similarity", "translation", "retrieval"}
    assert {row["coverage"] for row in rows} == {100}


def test_retrieval_scores_equal_those_stored_by_training(run_evaluate, trained_directory):
    expected = [row["score"] for row in ig.load(trained_directory).info["scores"]]
    assert [row["score"] for row in json.loads(run_evaluate("--json")) if row["task"] == "retrieval"] == expected


def test_csv_report_has_one_line_per_row(run_evaluate):
    assert len(run_evaluate("--csv").splitlines()) == len(json.loads(run_evaluate("--json"))) + 1


@pytest.mark.parametrize(("options", "expected"), [(["--markdown"], "| de pairs | spearman |"), ([], "p@1 csls of")])
def test_text_report_names_sets_and_metrics(run_evaluate, options, expected):
    assert expected in run_evaluate(*options)


def test_save_adds_scores_to_card(run_cli, trained_directory, tmp_path):
    ig.load(trained_directory).save_pretrained(tmp_path / "model")
    (tmp_path / "mine.txt").write_text("dog bear 3\nsource target 1\ndog lion 2\n")
    run_cli("evaluate", tmp_path / "model", "--pairs", tmp_path / "mine.txt", "--save")
    card = (tmp_path / "model" / "README.md").read_text()
    assert "| similarity | en | mine | spearman | 67% |" in card
    assert "| retrieval | ar |" in card


def test_save_keeps_published_score_with_name_of_user_set(run_cli, tmp_path):
    published = Row("", "grounded", "similarity", "en", "men", "spearman", 77.0, 76.0, 78.0, coverage=100.0)
    create_small_model(scores=[published.to_record()]).save_pretrained(tmp_path / "model")
    for name in ("men.csv", "men.txt", "mean.csv"):
        (tmp_path / name).write_text("dog,bear,3\ndog,lion,1\nbear,lion,2\n")
    run_cli("evaluate", tmp_path / "model", "--save", "--pairs", *tmp_path.glob("me*.*"))
    scores = {row["name"]: row["score"] for row in ig.load(tmp_path / "model").info["scores"]}
    assert (set(scores), scores["men"]) == ({"men", "men (own)", "men (own 2)", "mean (own)"}, 77)


def test_save_keeps_scores_of_each_local_dataset(run_cli, trained_directory, tmp_path):
    ig.load(trained_directory).save_pretrained(tmp_path / "model")
    first, second = create_demo_table().slice(0, 100), create_demo_table().slice(100, 100)
    for name, table in {"secret": first, "other": second, "reordered": first.take(np.arange(100)[::-1])}.items():
        (tmp_path / name).mkdir()
        pq.write_table(table, tmp_path / name / "train.parquet")
        run_cli("evaluate", tmp_path / "model", "--tasks", "retrieval", "--dataset", tmp_path / name, "--save")
    info = remove_local_names(ig.load(tmp_path / "model").info)
    *local_names, training_name = sorted({row["name"] for row in info["scores"]})
    assert training_name == "validation"
    assert len(local_names) == 2
    assert all(re.fullmatch("a local dataset validation-[0-9a-f]{8}", name) for name in local_names)


@pytest.mark.filterwarnings("error:Glyph")
def test_word_plot_does_not_parse_math(run_cli, trained_directory, tmp_path):
    words = [r"en=dog,$\bad{ bear$", "ar=كلب،دب"]
    run_cli("plot", "words", trained_directory, "--words", *words, "--output", tmp_path / "words.svg")
    assert r"<!-- $\bad{ bear$ -->" in (tmp_path / "words.svg").read_text()


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize(("plot_type", "label"), [("curves", "validation"), ("scores", "en men (spearman), missing")])
def test_plot_contains_label(run_cli, trained_directory, tmp_path, plot_type, label):
    run_cli("plot", plot_type, trained_directory, "--output", tmp_path / "plot.svg")
    assert label in (tmp_path / "plot.svg").read_text()
