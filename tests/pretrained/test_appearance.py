"""Appearance vectors name the colors, shapes and surfaces of things."""

import pickle

import numpy as np
import pytest
from support.generators import create_small_model
from support.pet_model import create_pet_model

import interlingual_grounding as ig


@pytest.fixture(scope="module")
def preset():
    return ig.load()


@pytest.mark.parametrize(
    ("language", "word", "attribute"),
    [("en", "lemon", "yellow"), ("en", "zebra", "striped"), ("de", "Teller", "ceramic"), ("ar", "موز", "yellow")],
)
def test_top_attributes_describe_object(preset, language, word, attribute):
    assert attribute in dict(preset.get_top_attributes(word, language, topn=3))


def test_columns_match_attribute_names(preset):
    vector = preset.appearance["en"]["carrot"]
    assert vector.shape == (len(preset.attribute_names),)
    assert vector.min() == 0
    assert preset.get_top_attributes("carrot", "en", 1) == [(preset.attribute_names[vector.argmax()], vector.max())]


def test_abstract_word_has_no_attributes(preset):
    assert preset.get_top_attributes("although", "en") == []


def test_appearance_outweighs_category(preset):
    table = preset.appearance["en"]
    assert table.similarity("coin", "pie") > table.similarity("coin", "banknote")
    assert preset["en"].similarity("coin", "pie") < preset["en"].similarity("coin", "banknote")


def test_neighbors_command_takes_appearance_space(preset, run_cli):
    [(expected, _)] = preset.appearance["de"].most_similar("Schlange", topn=1, forms=False)
    assert run_cli("neighbors", "Schlange", "--language", "de", "--space", "appearance").split("\t")[0] == expected


def test_view_can_be_pickled():
    table = create_pet_model(feature_dim=768).appearance["de"]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(table)).vectors, table.vectors)


@pytest.mark.parametrize(("create_model", "message"), [(create_small_model, "no visual"), (create_pet_model, "768")])
def test_model_outside_teacher_space_is_rejected(create_model, message):
    with pytest.raises(ig.InputError, match=message):
        create_model().appearance["en"]


def test_neighbors_command_rejects_word_without_attributes(run_cli):
    arguments = "neighbors", "although", "--language", "en", "--space", "appearance"
    assert "has no appearance vector" in run_cli(*arguments, fails=True)


def test_score_words_names_columns_by_attribute(preset):
    assert ig.score_words(preset, ["lemon"], "en", space="appearance")["yellow"][0] > 2
