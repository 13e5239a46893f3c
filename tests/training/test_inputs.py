"""The corpus vectors, the core glossary and the simulated image features of the presets' build."""

import numpy as np
import pytest
from caption_dataset import simulate_features
from core_words import anchor_core_words, read_core_words
from corpus_vectors import hash_word, read_corpus_vectors
from support.miniature_inputs import write_spacy_package

from interlingual_grounding.distill.config import DistillConfig
from interlingual_grounding.distill.spelling import Entry
from interlingual_grounding.distill.vocabulary import WordList


def test_word_hash_equals_the_value_in_spacy_documentation():
    assert hash_word("coffee") == 3197928453018144401


def test_case_folded_vector_goes_to_commonest_spelling(tmp_path):
    path = write_spacy_package(tmp_path / "en.conda", {"china": 0, "China": 0, "tea": 1}, np.eye(2, dtype=np.float32))
    vectors = read_corpus_vectors(path, ["china", "China", "tea", "unknown"], "en")
    assert vectors.tolist() == [[0, 0], [1, 0], [0, 1], [0, 0]]


@pytest.fixture
def core(tmp_path):
    content = "# A comment\nclass\ten\tde\nn\tstreet\tStraße,Gasse\nn\troad\tStraße\n"
    (tmp_path / "core.tsv").write_text(content, "utf-8")
    return read_core_words(tmp_path / "core.tsv", rank_exponent=1)["de"]


def test_core_word_favors_its_first_meaning(core):
    assert core.translations["Straße"] == pytest.approx({"street": 2 / 3, "road": 1 / 3})


def test_core_words_move_toward_translation_with_their_inflections(core):
    def create_word_list(language, pairs):
        return WordList(language, [Entry(word, lemma) for word, lemma in pairs], np.empty(0), DistillConfig())

    english = create_word_list("en", [("street", "street"), ("road", "road")])
    german = create_word_list("de", [("Straße", "Straße"), ("Straßen", "Straße"), ("Gasse", "Gasse"), ("Hund", "Hund")])
    vectors = anchor_core_words(german, np.tile([0.0, 1.0], (4, 1)), core, english, np.tile([1.0, 0.0], (2, 1)))
    usual, inflection, alternative, other = vectors[:, 0]
    assert usual == inflection > alternative > other == 0


def test_simulated_features_have_mean_of_images_and_differences_of_texts():
    bank = np.array([[5.0, 0, 2], [5, 0, -2]])
    assert simulate_features(np.array([[0.0, 9, 1], [0, 7, 1]]), bank).tolist() == [[5, 2, 0], [5, -2, 0]]
