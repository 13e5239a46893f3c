"""`neighbors`, `translate`, `embed` and `similarity`: spaces, inflections, corrections and the added columns."""

import csv
import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support.generators import create_random_table, create_small_model
from support.pet_model import create_pet_model

import interlingual_grounding as ig

MODEL = create_pet_model()
SPACES = ["grounded", "text", "visual"]


@pytest.fixture
def query_word(run_cli, tmp_path):
    """A function that runs `neighbors` or `translate` on a German word, and returns the ranked words or the error."""
    MODEL.save_pretrained(tmp_path / "model")

    def run_query(command, word, *options, fails=False):
        languages = ["--source", "de", "--target", "en"] if command == "translate" else ["--language", "de"]
        output = run_cli(command, word, "--model", tmp_path / "model", *languages, *options, fails=fails)
        return output if fails else [line.split("\t")[0] for line in output.splitlines()]

    return run_query


@pytest.fixture
def score_list(run_cli, tmp_path):
    """A function that runs `embed` or `similarity` on German CSV text, and returns the output's rows."""
    MODEL.save_pretrained(tmp_path / "model")

    def run_scoring(command, csv_text, *options):
        (tmp_path / "list.csv").write_text(csv_text, encoding="utf-8")
        output = run_cli(command, tmp_path / "list.csv", "--model", tmp_path / "model", "--language", "de", *options)
        return list(csv.DictReader(io.StringIO(output)))

    return run_scoring


def test_neighbors_lists_inflections_only_with_forms(query_word):
    assert "Hunde" not in query_word("neighbors", "Hund", "--topn", 20)
    assert query_word("neighbors", "Hund", "--forms")[0] == "Hunde"


def test_translate_lists_inflections_only_with_forms(query_word):
    assert len({"dog", "dogs"} & set(query_word("translate", "Hund", "--topn", 20))) == 1
    assert {"dog", "dogs"} <= set(query_word("translate", "Hund", "--topn", 20, "--forms"))


@pytest.mark.parametrize("flags", [[], ["--forms"]])
def test_density_includes_inflections_only_with_forms(score_list, flags):
    expected = np.mean([cosine for _, cosine in MODEL["de"].most_similar("Hund", forms=bool(flags), rare=True)])
    assert float(score_list("embed", "Hund", "--density", *flags)[0]["density"]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("command", ["neighbors", "translate"])
def test_typo_is_corrected_only_with_correct(query_word, command):
    assert "Katez" in query_word(command, "Katez", fails=True)
    assert query_word(command, "Katez", "--correct") == query_word(command, "Katze")


@pytest.mark.parametrize(
    ("flags", "expected"), [([], ["missing", "composed"]), (["--correct", "--no-compose"], ["corrected", "missing"])]
)
def test_status_follows_correct_and_no_compose(score_list, flags, expected):
    assert [row["status"] for row in score_list("embed", "Katez\nHundekorb", *flags)] == expected
    [row] = score_list("similarity", "Katez,Hundekorb", *flags)
    assert [row["status1"], row["status2"]] == expected


@pytest.mark.parametrize("space", SPACES)
def test_neighbors_uses_the_selected_space(query_word, space):
    expected = [word for word, _ in MODEL.space(space, "de").most_similar("Bär", forms=False)]
    assert query_word("neighbors", "Bär", "--space", space) == expected


def test_text_flag_selects_the_text_space(query_word):
    assert query_word("neighbors", "Bär", "--text") == query_word("neighbors", "Bär", "--space", "text")


@pytest.mark.parametrize("space", SPACES)
def test_similarity_uses_the_selected_space(score_list, space):
    [row] = score_list("similarity", "Bär,Katze", "--space", space)
    assert float(row["similarity"]) == pytest.approx(MODEL.space(space, "de").similarity("Bär", "Katze"), abs=1e-5)
    assert float(row["visual_similarity"]) == pytest.approx(MODEL.visual["de"].similarity("Bär", "Katze"), abs=1e-5)


@pytest.mark.parametrize("space", SPACES)
def test_embed_uses_the_selected_space(score_list, space):
    table = MODEL.space(space, "de")
    [row] = score_list("embed", "Bär", "--space", space)
    assert [float(row[f"d{index + 1}"]) for index in range(table.vector_size)] == pytest.approx(table["Bär"], abs=1e-5)


def test_embed_adds_lemma_and_frequency(score_list):
    rows = score_list("embed", "hunde\nobwohl\nHundekorb\nxqzv", "--lemma", "--frequency", "--no-vectors")
    assert [(row["lemma"], row["frequency"]) for row in rows] == [("Hund", "5.75"), ("obwohl", "2.5"), *[("", "")] * 2]


def test_embed_adds_visualness(score_list):
    assert [row["visualness"] for row in score_list("embed", "hunde\nobwohl\nxqzv")] == ["1.0", "0.0", ""]


def test_score_words_omits_visualness_without_visual_embeddings():
    assert "visualness" not in ig.score_words(create_small_model(), ["dog"], "en")


def test_score_words_rejects_frequency_without_frequencies():
    with pytest.raises(ig.InputError, match="no frequencies"):
        ig.score_words(create_small_model(), ["dog"], "en", frequency=True)


def test_shift_under_a_rotation_comes_only_from_the_visual_part():
    shifts = ig.score_words(MODEL, ["Hund", "obwohl"], "de", shift=True)["shift"]
    assert shifts == pytest.approx([1 - 0.5**0.5, 0], abs=1e-5)


def test_score_pairs_accepts_pandas_rows():
    frame = pd.DataFrame({"a": ["dog", None, "cat", 42], "b": ["cat", "dog", np.nan, "42"]})
    expected = pytest.approx([MODEL["en"].similarity("dog", "cat"), None, None, 1], abs=1e-5)
    for pairs in (zip(frame.a, frame.b, strict=True), frame.itertuples(), frame.itertuples(index=False), frame.values):
        assert ig.score_pairs(MODEL, pairs, "en")["similarity"] == expected


def test_score_words_accepts_a_pandas_series():
    assert ig.score_words(MODEL, pd.Series(["dog", None], dtype="string"), "en")["status"] == ["found", "missing"]


def test_score_pairs_names_the_index_of_an_invalid_pair():
    with pytest.raises(ig.InputError, match=r"(position|index) 1"):
        ig.score_pairs(MODEL, [("dog", "cat"), None], "en")


def test_score_pairs_allocates_no_vector_per_pair():
    model = ig.GroundedVectors({"en": create_random_table(["a", "b"], 256)}, np.eye(256))
    tracemalloc.start()
    ig.score_pairs(model, [("a", "b")] * 50_000, "en")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50_000 * 256  # a quarter of one vector per pair


@pytest.mark.parametrize("shared_word_count", [0, 100])
def test_translate_requires_aligned_tables(shared_word_count):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 32))
    english = ig.WordVectors([f"e{index}" for index in range(600)], rows)
    words = [*english.words[:shared_word_count], *(f"d{index}" for index in range(shared_word_count, 600))]

    def translate_rotated(rotation):
        german = ig.WordVectors(words, (rows + 0.7 * rng.normal(size=rows.shape)) @ rotation, "de")
        return ig.GroundedVectors({"en": english, "de": german}, np.eye(32)).translate("d500", "de", "en")[0][0]

    assert translate_rotated(np.eye(32)) == "e500"
    with pytest.raises(ig.InputError, match="prealign"):
        translate_rotated(np.linalg.qr(rng.normal(size=(32, 32)))[0])
