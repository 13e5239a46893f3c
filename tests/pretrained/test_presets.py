"""The bundled presets: their cards, their scores, and their results for common words."""

from functools import partial
from itertools import combinations

import numpy as np
import pytest
from support.environment import PROJECT_DIRECTORY, SHARED_DIRECTORY

import interlingual_grounding as ig
from interlingual_grounding.pretrained.model_card import render_model_card


@pytest.fixture(scope="module")
def model():
    return ig.load("en-de-ar")


def list_words(ranking):
    return [word for word, _ in ranking]


@pytest.mark.parametrize("name", ig.PRESETS)
def test_preset_loads_offline(mock_hub, name):
    mock_hub.requests.clear()
    model = ig.load(name)
    assert model.languages == tuple(name.split("-"))
    assert all(len(model[language]) >= 95_000 for language in model)
    assert set(model.info["history"][0]["languages"]) == set(model.languages)
    assert not mock_hub.requests


@pytest.mark.parametrize("name", ig.PRESETS)
def test_committed_card_is_current(name):
    model = ig.load(name)
    card = (PROJECT_DIRECTORY / "hub_cards" / f"{name}.md").read_text(encoding="utf-8")
    assert card == render_model_card(model, name)
    assert ("German learned from" in card) == ("de" in model)
    assert "license: cc-by-sa-4.0" in card


def test_saved_copy_has_license_and_credits(tmp_path):
    ig.load("ar").save_pretrained(tmp_path)
    text = (tmp_path / "LICENSE").read_text(encoding="utf-8")
    assert all(credit in text for credit in ("by-sa/4.0", "SUBTLEX", "Camel Morph", "COCO", "Princeton University"))
    assert "non-commercial" not in text


def test_vectors_record_release(model):
    assert model["de"].origin.release == "0.5"


def test_presets_have_different_alignments():
    for first, second in combinations(map(ig.load, ig.PRESETS), 2):
        assert not np.allclose(first.alignment, second.alignment)


@pytest.mark.parametrize(("word", "expected"), [("strasse", "Straße"), ("GROSSMUTTER", "Großmutter"), ("hund", "Hund")])
def test_vocabulary_has_standard_spelling(model, word, expected):
    assert model["de"].match(word).parts[0] == expected


def test_similar_spellings_have_distinct_vectors(model):
    german = model["de"]
    assert german.similarity("Buße", "Bus") < 0.3 < 0.7 < german.similarity("Busse", "Bus")
    assert german.similarity("Maße", "Abmessungen") > german.similarity("Masse", "Abmessungen") + 0.1
    assert all(german.similarity(word, word.lower()) < 0.9 for word in ("Essen", "Weg", "Arm"))
    assert german.similarity("Tatze", "Katze") < 0.9
    assert model["en"].similarity("10", "5000") < 0.9


@pytest.mark.parametrize("word", ["ice cream", "New York", "42", "mp3"])
def test_vocabulary_has_phrases_and_numbers(model, word):
    assert model["en"].match(word).status == "found"


@pytest.mark.parametrize(
    ("language", "word", "expected"), [("de", "Füße", "Fuß"), ("ar", "الكتاب", "كتاب"), ("en", "dogs", "dog")]
)
def test_inflections_have_lemmas(model, language, word, expected):
    assert model[language].lemma(word) == expected


@pytest.mark.parametrize(
    ("source", "target", "pairs"),
    [
        ("de", "en", "Fuß:foot Spaß:fun heiß:hot Schweiß:sweat fast:almost Rat:advice Hut:hat bald:soon Gabel:fork"),
        ("en", "de", "cat:Katze apple:Apfel knife:Messer king:König"),
        ("de", "ar", "Mond:قمر Morgen:صباح Tag:يوم"),
    ],
)
def test_common_words_translate(model, source, target, pairs):
    expected = dict(pair.split(":") for pair in pairs.split())
    for word, ranking in zip(expected, model.translate_batch(list(expected), source, target, 3), strict=True):
        assert expected[word] in map(model[target].lemma, list_words(ranking))


@pytest.mark.parametrize(
    ("source", "target", "pairs"),
    [
        ("de", "en", "Eltern:parents,Art:kind,Glatze:baldness"),
        ("en", "de", "girls:Mädchen,good morning:guten Morgen"),
        ("ar", "en", "سنذهب:go,يبني:build,يطير:fly,أتحبني:love,بؤس:misery,شنطة:bag,شو:what,وقطتها:cat"),
        ("ar", "en", "نعم:yes,أهلا:hello,ألف:thousand,مع السلامة:goodbye"),
        ("en", "ar", "yes:نعم,today:اليوم"),
        ("de", "ar", "Pullover:كنزة"),
    ],
)
def test_first_translation_is_right(model, source, target, pairs):
    expected = dict(pair.split(":") for pair in pairs.split(","))
    rankings = model.translate_batch(list(expected), source, target, 1)
    assert [ranking[0][0] for ranking in rankings] == list(expected.values())


def test_translations_have_readable_scores_and_distinct_lemmas(model):
    words, scores = zip(*model.translate("Hund", "de", "ar"), strict=True)
    assert len(set(map(model["ar"].lemma, words))) == 5
    assert 1 >= scores[0] > 0.8 > scores[-1] > 0


@pytest.mark.parametrize(
    ("language", "word", "expected"),
    [
        ("de", "Merkel", "Kanzlerin"),
        ("de", "SPD", "CDU"),
        ("de", "Igel", "Maulwurf"),
        ("en", "apple", "pear"),
        ("en", "pizza", "pasta"),
        ("en", "run", "jog"),
    ],
)
def test_first_neighbors_are_common_and_fitting(model, language, word, expected):
    assert expected in list_words(model[language].most_similar(word, topn=3))


def test_rare_synonyms_are_not_pushed_apart(model):
    assert model.text["en"].similarity("courgette", "zucchini") > 0.8


@pytest.mark.parametrize(("word", "antonym", "synonym"), [("groß", "klein", "riesig"), ("alt", "jung", "uralt")])
def test_antonyms_are_related_but_less_than_synonyms(model, word, antonym, synonym):
    german = model["de"]
    unrelated = np.quantile(german.most_similar(word, topn=None), 0.95)
    assert unrelated < german.similarity(word, antonym) < german.similarity(word, synonym)


@pytest.mark.parametrize("word", ["Glatze", "Hund"])
def test_first_translations_do_not_depend_on_topn(word):
    model = ig.load("en-de")
    ranking = model.translate(word, "de", "en", topn=300)
    assert len(set(list_words(ranking))) == 300
    assert [score for _, score in ranking] == sorted((score for _, score in ranking), reverse=True)
    for topn in (1, 5, 10):
        assert list_words(model.translate(word, "de", "en", topn)) == list_words(ranking[:topn])


def test_visual_vectors_encode_typical_colors(model):
    colors = {"lemon": "yellow", "strawberry": "red", "broccoli": "green", "snow": "white"}
    for noun, expected in colors.items():
        assert max(colors.values(), key=partial(model.visual["en"].similarity, noun)) == expected


def test_inflection_shares_visual_vector_of_lemma(model):
    np.testing.assert_array_equal(model.visual["de"]["Hunde"], model.visual["de"]["Hund"])


def test_visualness_measures_imageability(model):
    banana, although, missing = model.visualness(["Banane", "obwohl", "xqzvwk"], "de")
    assert (banana > 0.8, although < 0.4, np.isnan(missing)) == (True, True, True)
    assert model.visualness(["Münze", "Mond", "Sonne"], "de").min() > 0.65


@pytest.mark.parametrize(
    ("command", "expected"),
    [("neighbors Hund --language de", "Hündin\t"), ("translate Hund --source de --target ar --topn 1", "كلب")],
)
def test_query_command_uses_default_preset(run_cli, command, expected):
    assert expected in run_cli(*command.split())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("Hund", "--language"), ("chien --language fr", "no language 'fr'"), ("xqzvwk --model de", "'xqzvwk'")],
)
def test_neighbors_command_reports_invalid_query(run_cli, arguments, expected):
    assert expected in run_cli("neighbors", *arguments.split(), fails=True)


def test_export_command_writes_preset(run_cli, tmp_path):
    run_cli("export", "en-de", "--language", "de", "--limit", 50, "--output", tmp_path / "de.txt.gz")
    expected = ig.load("en-de")["de"].get_rows(slice(50))
    np.testing.assert_allclose(ig.read_vectors(tmp_path / "de.txt.gz").vectors, expected, atol=1e-6)


@pytest.mark.slow
def test_push_to_namespace_covers_all_presets(run_cli):
    output = run_cli("push", "--namespace", "me", "--dry-run")
    assert len({line.split("\t")[0] for line in output.splitlines()}) == 7


@pytest.mark.slow
@pytest.mark.real_data
def test_stored_scores_match_evaluation(real_benchmarks, model):
    stored_scores = {
        (row["task"], row["language"], row["name"], row["metric"]): row["score"]
        for row in model.info["scores"]
        if row["variant"] == "grounded"
    }
    report = ig.evaluate(
        model, tasks=["similarity"], controls=False, dataset=SHARED_DIRECTORY / "flickr8k", validation_split="test"
    )
    actual = {
        (row.task, row.language, "flickr8k test" if row.task == "retrieval" else row.name, row.metric): row.score
        for row in report.rows
    }
    assert len(actual) > 30
    assert actual == pytest.approx({key: stored_scores[key] for key in actual}, abs=0.5)
