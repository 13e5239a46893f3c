"""Every released format version loads. The trained samples and their results were written by that release."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.environment import PROJECT_DIRECTORY

import interlingual_grounding as ig
from interlingual_grounding.vectors.tensors import map_tensors

SAVED = PROJECT_DIRECTORY / "tests" / "saved"
RECIPES = ["contrastive", "paper"]


def compute_results(model):
    results = {}
    for language in model:
        words = model[language].words
        sentences = [" ".join(words[start : start + 4]) for start in range(8)]
        results[f"{language}.words"] = model[language].vectors
        results[f"{language}.full"] = model.full[language].vectors
        results[f"{language}.sentences"] = model.encode(sentences, language)
    return results


def assert_results(model, expected):
    actual = compute_results(model)
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=2e-5, err_msg=name)


def read_expected_results(recipe):
    return map_tensors(SAVED / f"version-1-{recipe}" / "expected.safetensors")[0]


def test_version_1_gives_known_values():
    model = ig.load(SAVED / "version-1")
    assert (model.languages, model["de"].words, model.image_encoder) == (("en", "de"), ["Hund", "Straße"], "example")
    assert model.text["en"]["cat"].tolist() == [3, 4]
    assert model.full["en"]["cat"].tolist() == [2, 6, 5]
    assert model.text["de"]["strasse"].tolist() == [-6, 7]
    assert model.full["de"]["Hund"].tolist() == [-8, -14, -15]
    np.testing.assert_allclose(model.encode("cat", "en"), np.array([3, 8]) / 73**0.5, atol=1e-6)


def test_version_2_gives_known_values():
    model = ig.load(SAVED / "version-2")
    german = model["de"]
    assert (german.words, german.lemma("Hunde"), model.info) == (["Hund", "Hunde", "Rote Bete"], "Hund", {"seed": 7})
    assert (german.origin.release, german.origin.terms, german.vocabulary.zipfs[1]) == ("0.3", ("Free.",), 4.5)
    # The first visual vector is (1, 0) with a visualness of 0.5, and its delta is (-0.125, 0.5).
    np.testing.assert_allclose(model.visualness(["Hunde", "Rote Bete"], "de"), [0.625, 1])
    np.testing.assert_allclose(model.visual["de"]["Hunde"], [0, 0.6, 0.8], atol=1e-6)
    np.testing.assert_allclose(german.vectors, [[3, 6, 0.75, 1], [3, 8, 0.75, 1], [0, 0, 0, 2]], atol=1e-6)
    np.testing.assert_allclose(model.encode("Hund, rote Bete", "de"), np.array([1, 4, 4]) / 33**0.5, atol=1e-6)


@pytest.mark.parametrize("recipe", RECIPES)
def test_version_1_gives_saved_results(recipe):
    model = ig.load(SAVED / f"version-1-{recipe}")
    assert_results(model, read_expected_results(recipe))
    assert len(model.info["history"]) == 2


@pytest.mark.parametrize("recipe", RECIPES)
def test_save_upgrades_version_1_in_place(recipe, tmp_path):
    directory = shutil.copytree(SAVED / f"version-1-{recipe}", tmp_path / "model")
    model = ig.load(directory)
    model.save_pretrained(directory)
    assert '"format_version": 3' in (directory / "config.json").read_text(encoding="utf-8")
    assert len(list(directory.glob("text-en-*"))) == 1
    assert_results(ig.load(directory), read_expected_results(recipe))
    assert ig.load(directory).info == model.info


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_version_1_can_be_fine_tuned(recipe, tmp_path):
    base = SAVED / f"version-1-{recipe}"
    tuned = ig.train("demo", base=base, languages=["en", "de"], output=tmp_path, epochs=1, learning_rate=0.01)
    before, after = (entry["validation_loss"] for entry in tuned.info["history"])
    assert before == pytest.approx(ig.load(base).info["history"][-1]["validation_loss"], rel=0.02)
    assert after < before


@pytest.mark.parametrize("recipe", RECIPES)
def test_results_depend_only_on_arrays_and_config(recipe):
    model = ig.load(SAVED / f"version-1-{recipe}")
    text = {language: ig.WordVectors(table.words, table.vectors, language) for language, table in model.text.items()}
    rebuilt = ig.GroundedVectors(text, model.alignment, model.centres, model.encoders, model.config)
    assert_results(rebuilt, compute_results(model))
    assert_results(replace(model, info={"recipe": {"objective": "other"}}), compute_results(model))


def test_encoders_require_config():
    model = ig.load(SAVED / "version-1")
    with pytest.raises(ig.InputError, match="Config"):
        ig.GroundedVectors(model.text, model.alignment, model.centres, model.encoders)


def test_constructor_validates_config():
    text = ig.load(SAVED / "version-1").text
    with pytest.raises(ig.InputError, match="objective"):
        ig.GroundedVectors(text, np.eye(2), config=ig.Config(objective="other"))
