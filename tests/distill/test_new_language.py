"""`add_language` and `distill_vectors`, with mock teachers that know a few Spanish words."""

import re
import runpy
import sys

import numpy as np
import pytest
from support.environment import PROJECT_DIRECTORY
from support.mock_teachers import install_mock_teachers, write_wordnet

import interlingual_grounding as ig
from interlingual_grounding.cli import main
from interlingual_grounding.distill import teachers
from interlingual_grounding.distill.config import VocabularyConfig
from interlingual_grounding.progress import logger

ADD_SPANISH_COMMAND = ["distill", "--language", "es", "--size", "3000", "--add-to", "en"]


@pytest.fixture
def mock_teachers(monkeypatch):
    install_mock_teachers(monkeypatch)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """The English preset with Spanish added through the command line."""
    directory = tmp_path_factory.mktemp("spanish")
    (directory / "links.tab").write_text("# A comment\n00000001-n\tspa:lemma\tpan\n00000002-n\tspa:lemma\tperro\n")
    lexicon_options = ["--senses", directory / "links.tab", "--wordnet", write_wordnet(directory)]
    options = [*lexicon_options, "--output", directory / "model"]
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_mock_teachers(monkeypatch)
        assert main([*ADD_SPANISH_COMMAND, *map(str, options)]) == 0
    return directory / "model"


@pytest.fixture(scope="module")
def model(model_directory):
    return ig.load(model_directory)


@pytest.mark.slow
def test_add_language_leaves_other_languages_unchanged(model):
    expected = ig.load("en")
    np.testing.assert_array_equal(model["en"].get_rows(slice(2000)), expected["en"].get_rows(slice(2000)))
    np.testing.assert_array_equal(model.encode("a dog", "en"), expected.encode("a dog", "en"))


@pytest.mark.slow
def test_added_language_translates_word_known_to_teachers(model):
    assert model.translate("agua", "es", "en")[0][0] == "water"


@pytest.mark.slow
def test_added_language_translates_word_known_only_to_dictionary(model):
    assert model.translate("pan", "es", "en")[0][0] == "bread"


@pytest.mark.slow
def test_added_language_encodes_into_shared_image_space(model):
    labels = model.encode(["bread", "dog", "house"], "en")
    assert (model.encode(["pan", "perro", "casa"], "es") @ labels.T).argmax(1).tolist() == [0, 1, 2]


@pytest.mark.slow
def test_added_language_has_lemmas(model):
    assert model["es"].lemma("años") == "año"


@pytest.mark.slow
def test_added_language_includes_rare_nouns_only_if_concrete(model):
    assert "martillo" in model["es"]
    assert "nostalgia" not in model["es"]


@pytest.mark.slow
def test_distill_command_rejects_existing_model_as_output(model_directory, run_cli):
    assert str(model_directory) in run_cli(*ADD_SPANISH_COMMAND, "--output", model_directory, fails=True)


@pytest.mark.slow
def test_add_spanish_example_translates_to_german(mock_teachers, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["add_spanish", "2000"])
    runpy.run_path(str(PROJECT_DIRECTORY / "examples" / "add_spanish.py"), run_name="__main__")
    assert re.match(r"\[\('Wasser', ", capsys.readouterr().out)


@pytest.mark.slow
def test_distill_vectors_uses_preset_space_by_default(mock_teachers):
    english = ig.load("en").text["en"]
    table = ig.distill_vectors("es", words=["perro", "agua"], teachers=["mock/teacher"])
    assert (table.words, table.origin.space) == (["perro", "agua"], english.origin.space)
    assert english.most_similar(table["perro"], topn=1)[0][0] == "dog"


@pytest.mark.slow
def test_distill_vectors_with_width_uses_independent_space(mock_teachers):
    table = ig.distill_vectors("es", words=["perro", "agua"], width=16)
    assert (table.vector_size, table.origin.space) == (16, None)


@pytest.mark.parametrize("verbose", [0, 1])
@pytest.mark.parametrize(("function_name", "arguments"), [("distill_vectors", ["es"]), ("add_language", ["en", "es"])])
def test_verbose_controls_teacher_messages(monkeypatch, caplog, function_name, arguments, verbose):
    def log_and_interrupt(*_):
        logger.info("Encoding.")
        raise KeyboardInterrupt

    monkeypatch.setattr(teachers, "encode_texts", log_and_interrupt)
    words = [f"palabra{index}" for index in range(VocabularyConfig().background_word_count)]  # needs no padding
    with pytest.raises(KeyboardInterrupt):
        getattr(ig, function_name)(*arguments, words=words, verbose=verbose)
    assert ("Encoding." in caplog.messages) == bool(verbose)


def test_distill_vectors_rejects_template_without_placeholder():
    with pytest.raises(ig.InputError, match=r"`templates`.*'le mot'"):
        ig.distill_vectors("fr", templates=["le mot"])


def test_add_language_rejects_existing_language():
    with pytest.raises(ig.InputError, match="already has the language 'de'"):
        ig.add_language("de", "de")


def test_add_language_rejects_model_with_other_tables():
    with pytest.raises(ig.InputError, match="this release's"):
        ig.add_language(PROJECT_DIRECTORY / "tests" / "saved" / "version-1", "es")
