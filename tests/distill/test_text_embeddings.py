"""The corrections to teacher embeddings: translations, definitions and spelling bias."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array
from support.mock_teachers import install_mock_teachers, write_wordnet

import interlingual_grounding as ig
from interlingual_grounding.distill.config import DistillConfig, TextConfig
from interlingual_grounding.distill.lexicon import Dictionary, Glossary, read_wordnet
from interlingual_grounding.distill.senses import disambiguate_translations, embed_definitions
from interlingual_grounding.distill.spelling import Entry
from interlingual_grounding.distill.teachers import TeacherEnsemble
from interlingual_grounding.distill.text_embeddings import PivotLanguage, project_to_english, remove_spelling_bias
from interlingual_grounding.distill.vocabulary import WordList, build_vocabulary
from interlingual_grounding.vectors.linalg import l2_normalize

CONFIG = DistillConfig(text=TextConfig(anchor_count=2000))


def test_glossary_corrects_word_unknown_to_teachers(monkeypatch, tmp_path):
    install_mock_teachers(monkeypatch)
    words = TeacherEnsemble().create_word_list("es", build_vocabulary("es", 3000, CONFIG), CONFIG)
    pivot = PivotLanguage.from_model(ig.load("en"), read_wordnet(write_wordnet(tmp_path)), CONFIG)
    dictionary = Dictionary({"perro": ["00000002-n"]})

    def compute_cosine(glossary):
        text = project_to_english(words, dictionary, pivot, TeacherEnsemble(), glossary).text
        return text[words.lemmas.index("pan")] @ pivot.text[pivot.lemmas.index("bread")]

    assert compute_cosine(None) < 0.2
    assert compute_cosine(Glossary({"pan": {"bread": 2.0, "not a word": 1.0}})) > 0.5


def test_homonym_translation_uses_matching_sense():
    document, tool, dog = synsets = np.eye(3, dtype=np.float32)
    # The English words are "file", "dog" and a word without senses.
    probabilities = csr_array(np.array([[0.9, 0.1, 0], [0, 0, 1], [0, 0, 0]], np.float32))
    english_text = np.array([0.99 * document + 0.1 * tool, dog, dog])
    translations = csr_array(np.array([[1, 0, 0], [1, 0, 0], [0, 1, 1]], np.float32))  # Datei, Feile, Hund
    contexts = np.array([document, tool, tool])
    senses = SimpleNamespace(probabilities=probabilities, config=CONFIG.senses)
    retained, embeddings = disambiguate_translations(translations, contexts, senses, english_text, synsets)
    assert retained.toarray().tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 1]]
    assert embeddings == pytest.approx(np.array([english_text[0], tool, 2 * dog]), abs=0.001)


def test_definitions_predict_embeddings_of_defined_words_only():
    entries = [Entry("ein", "ein", 7), *(Entry(f"wort{index}", f"wort{index}", 3) for index in range(400))]
    text = l2_normalize(np.random.default_rng(0).normal(size=(401, 16))).astype(np.float32)
    text[2:201] = text[202:]  # pairs of synonyms, of which only the first pair has different embeddings
    definitions = {f"wort{index}": f"ein wort{index + 200}, wort{index}" for index in range(200)}
    predicted = embed_definitions(WordList("de", entries, text, CONFIG), definitions, text)
    assert predicted[1] @ text[201] > 0.95 > 0.6 > text[1] @ text[201]
    assert not predicted[201:].any()


def create_biased_embeddings(zipf):
    """Return 40 words and their embeddings. The first ten have a common prefix and a common component."""
    rng = np.random.default_rng(0)
    words = [f"hand{letter}" for letter in "abcdefghij"] + [f"w{index:03}" for index in range(30)]
    embeddings = l2_normalize(rng.normal(size=(40, 64)) + (np.arange(40) < 10)[:, None] * rng.normal(size=64))
    return WordList("de", [Entry(word, word, zipf) for word in words], embeddings, CONFIG), embeddings


def test_spelling_bias_is_removed_from_rare_words():
    words, embeddings = create_biased_embeddings(zipf=2)
    corrected = remove_spelling_bias(embeddings, words)
    assert corrected[0] @ corrected[1] < embeddings[0] @ embeddings[1] - 0.15


def test_spelling_bias_removal_leaves_frequent_words_unchanged():
    words, embeddings = create_biased_embeddings(zipf=5)
    np.testing.assert_allclose(remove_spelling_bias(embeddings, words), embeddings)
