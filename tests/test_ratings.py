"""`extend_ratings` and its command."""

import csv

import numpy as np
import pytest
from support.environment import SHARED_DIRECTORY
from support.generators import create_random_table

import interlingual_grounding as ig
from interlingual_grounding.spreadsheets import read_norms
from interlingual_grounding.tokenization.vocabulary import Vocabulary
from interlingual_grounding.vectors.linalg import l2_normalize

ENGLISH, GERMAN = ([f"{letter}{i}" for i in range(200)] for letter in "ed")
VECTORS = create_random_table(ENGLISH).vectors
SIZES = 3 + 2 * l2_normalize(VECTORS)[:, 0]


def create_bilingual_model():
    """Create a model in which each German word is near the English word with the same index."""
    german = ig.WordVectors(GERMAN, VECTORS + 0.1 * create_random_table(GERMAN, seed=1).vectors, "de")
    return ig.GroundedVectors({"en": ig.WordVectors(ENGLISH, VECTORS), "de": german}, np.eye(8))


@pytest.fixture
def size_norm():
    ratings = dict(zip(ENGLISH[:100], SIZES, strict=False)) | {"xqzv": 3, "e100": None, "e101": float("nan")}
    return ig.extend_ratings(create_bilingual_model(), ratings, "en")


def test_estimates_transfer_to_other_words_and_languages(size_norm):
    assert size_norm.correlation > 0.99
    assert np.abs(size_norm.predict(GERMAN[100:], "de") - SIZES[100:]).mean() < 0.1


def test_estimates_stay_in_range_of_ratings(size_norm):
    estimates = size_norm.predict(GERMAN[100:], "de")
    assert SIZES[:100].min() - 1e-6 <= estimates.min() <= estimates.max() <= SIZES[:100].max() + 1e-6


def test_left_out_lists_rated_words_without_vector(size_norm):
    assert size_norm.left_out == ["xqzv"]


def test_missing_word_gets_nan(size_norm):
    assert np.isnan(size_norm.predict(["xqzv", None], "de")).all()


def test_cross_validation_keeps_inflections_in_one_fold():
    rng, lemmas = np.random.default_rng(0), np.arange(200, dtype=np.int32) // 2 * 2
    table = ig.WordVectors(Vocabulary(ENGLISH, "en", lemmas), rng.normal(size=(200, 150))[lemmas])
    noise = zip(ENGLISH, rng.normal(size=200)[lemmas], strict=True)
    assert ig.extend_ratings(ig.GroundedVectors({"en": table}, np.eye(150)), noise, "en").correlation < 0.3


@pytest.mark.parametrize(
    ("ratings", "message"),
    [
        ({"e1": 1, "e2": 2}, "At least 20"),
        ({"e1": "high"}, "must be a number"),
        (dict.fromkeys(ENGLISH, 1), "same value"),
        (dict(zip(ENGLISH[:40] + GERMAN[:160], SIZES, strict=True)), "appear to be in de"),
    ],
)
def test_invalid_ratings_are_rejected(ratings, message):
    with pytest.raises(ig.InputError, match=message):
        ig.extend_ratings(create_bilingual_model(), ratings, "en")


def test_rated_column_matches_spellings_but_not_other_words():
    words = ["Abend", "Essen", "essen", *GERMAN[3:]]
    model = ig.GroundedVectors({"de": ig.WordVectors(words, VECTORS, "de")}, np.eye(8))
    norm = ig.extend_ratings(model, {"ABEND": 1, "essen": 2, "XQZV": 3} | dict.fromkeys(words[3:], 4), "de")
    assert norm.columns(["Abend", "essen", "Essen", "xqzv", None])["rating_rated"] == [1, 2, None, 3, None]


@pytest.fixture
def run_extend_ratings(run_cli, tmp_path):
    """Run the command on norms with the columns size and sd, whose `last_line` is on line 103."""
    create_bilingual_model().save_pretrained(tmp_path / "model")
    lines = [f"{i};{ENGLISH[i]};{SIZES[i]:.3f};{i % 7}".replace(".", ",") for i in range(100)]
    (tmp_path / "words.csv").write_text("item,word\n1,e5\n2,e150\n3,xqzv\n")

    def run_command(*options, last_line="100;e100;NA;", fails=False):
        (tmp_path / "norms.csv").write_text("\n".join(["My norms", "id;Word;size;sd", *lines, last_line]))
        command = ["extend-ratings", tmp_path / "norms.csv", tmp_path / "words.csv", "--model", tmp_path / "model"]
        return run_cli(*command, "--source", "en", *options, fails=fails)

    return run_command


def test_command_separates_estimates_from_ratings(run_extend_ratings):
    rated, unrated, missing = csv.DictReader(run_extend_ratings("--ratings", "size").splitlines())
    assert (float(rated["size_rated"]), unrated["size_rated"]) == (pytest.approx(SIZES[5], abs=1e-3), "")
    assert float(unrated["size_estimated"]) == pytest.approx(SIZES[150], abs=0.02)
    assert (missing["status"], missing["size_estimated"]) == ("missing", "")


def test_command_logs_accuracy_and_skipped_rows(run_extend_ratings, run_cli):
    run_extend_ratings("--ratings", "size")
    assert "rho = 1.000" in run_cli.err
    assert "1 without a word or a rating" in run_cli.err


def test_command_omits_ratings_in_other_language(run_extend_ratings):
    assert "size_rated" not in run_extend_ratings("--ratings", "size", "--target", "de")


def test_command_requires_choice_among_rating_columns(run_extend_ratings):
    assert "(size, sd)" in run_extend_ratings(fails=True)


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("100;e100;big;1", "line 103"),
        (f";Total;{SIZES[:100].sum():.1f};", "sum of the others"),
        ("100;e100;-99;1", "-99 lies far"),
    ],
)
def test_command_rejects_value_that_is_no_rating(run_extend_ratings, last_line, message):
    assert message in run_extend_ratings("--ratings", "size", last_line=last_line, fails=True)


@pytest.mark.slow
@pytest.mark.real_data
def test_english_concreteness_predicts_german_ratings():
    english, german = (
        dict(*read_norms(SHARED_DIRECTORY / "benchmarks" / "tune" / "ratings" / name, (), None, "utf-8", None).values())
        for name in ("en/brysbaert.tsv", "de/kanske.tsv")
    )
    correlations = {}
    for space in ("text", "grounded"):
        estimates = ig.extend_ratings(ig.load("en-de-ar"), english, "en", space=space).predict(german, "de")
        mask = ~np.isnan(estimates)
        correlations[space] = np.corrcoef(estimates[mask], np.array(list(german.values()))[mask])[0, 1]
    assert correlations["grounded"] >= max(0.78, correlations["text"])


def test_function_rejects_sentinel_as_command_does():
    with pytest.raises(ig.InputError, match="-99 lies far"):
        ig.extend_ratings(create_bilingual_model(), dict(zip(ENGLISH, [*SIZES[:-1], -99], strict=True)), "en")


def test_column_named_vivid_is_second_rating(run_extend_ratings, run_cli, tmp_path):
    rows = [f"{word},{size:.2f},{9 - size:.2f}" for word, size in zip(ENGLISH, SIZES, strict=True)]
    (tmp_path / "norms.csv").write_text("\n".join(["word,concrete,vivid", *rows]))
    command = "extend-ratings", tmp_path / "norms.csv", tmp_path / "words.csv", "--model", tmp_path / "model"
    assert "(concrete, vivid)" in run_cli(*command, "--source", "en", fails=True)
    assert "vivid_estimated" in run_cli(*command, "--source", "en", "--ratings", "concrete", "vivid")


def test_command_rates_both_words_of_pairs(run_extend_ratings, run_cli, tmp_path):
    (tmp_path / "words.csv").write_text("prime,target\ne150,e160\nxqzv,e5\n")
    first, _ = csv.DictReader(run_extend_ratings("--ratings", "size", last_line="100;qqqxz;3;1").splitlines())
    assert [float(first[f"size_estimated{index}"]) for index in "12"] == pytest.approx(SIZES[[150, 160]], abs=0.02)
    assert all(text in run_cli.err for text in ("3 found, 1 missing", "Missing: xqzv", "vocabulary lacks: qqqxz"))


def test_norm_that_depends_on_frequency_is_learned_and_transferred():
    zipfs = np.linspace(6, 2, 200).astype(np.float16)
    tables = {
        language: ig.WordVectors(Vocabulary(table.words, language, zipfs=zipfs), table.vectors)
        for language, table in create_bilingual_model().text.items()
    }
    ages = 15 - 2 * zipfs.astype(float) + SIZES
    norm = ig.extend_ratings(ig.GroundedVectors(tables, np.eye(8)), zip(ENGLISH[::2], ages[::2], strict=True), "en")
    assert np.corrcoef(norm.predict(GERMAN[1::2], "de"), ages[1::2])[0, 1] > 0.99


def test_composed_words_are_not_learned_from():
    ratings = dict(zip(ENGLISH[:100], SIZES, strict=False))
    norm = ig.extend_ratings(create_bilingual_model(), ratings | {"e1 e2": 5}, "en")
    assert norm.left_out == ["e1 e2"]
    assert norm.predict("e150") == ig.extend_ratings(create_bilingual_model(), ratings, "en").predict("e150")
