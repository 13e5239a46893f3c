import pickle

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support.generators import create_random_table, create_small_model

from interlingual_grounding import GroundedVectors, WordVectors, load
from interlingual_grounding.tokenization.vocabulary import Vocabulary
from interlingual_grounding.vectors import EmbeddingMetadata, search
from interlingual_grounding.vectors.linalg import l2_normalize
from interlingual_grounding.vectors.matrices import QuantizedRows

WORDS = [f"w{i}" for i in range(400)]


def test_queries_agree_with_gensim(gensim):
    table, reference = create_random_table(WORDS), gensim.models.KeyedVectors(8)
    reference.add_vectors(WORDS, table.vectors)
    np.testing.assert_allclose(table.most_similar("w3", topn=None), reference.most_similar("w3", topn=None), atol=1e-6)
    np.testing.assert_array_equal(table[3], reference[3])
    for query in (
        {"positive": "w3"},
        {"positive": [("w1", 2.0), ("w2", -0.5)]},
        {"positive": ["w1", "w2"], "negative": ["w9"], "restrict_vocab": 99},
    ):
        (words, scores), (expected_words, expected_scores) = (
            zip(*v.most_similar(**query), strict=True) for v in (table, reference)
        )
        assert words == expected_words
        np.testing.assert_allclose(scores, expected_scores, atol=1e-6)
    assert table.n_similarity(WORDS[:3], WORDS[5:7]) == pytest.approx(
        reference.n_similarity(WORDS[:3], WORDS[5:7]), abs=1e-6
    )
    assert table.doesnt_match(WORDS[:6]) == reference.doesnt_match(WORDS[:6])


def test_methods_take_gensim_keywords(gensim):
    table, reference = create_random_table(WORDS), gensim.models.KeyedVectors(8)
    reference.add_vectors(WORDS, table.vectors)
    for name, keywords in {
        "similarity": {"w1": "w1", "w2": "w2"},
        "distance": {"w1": "w1", "w2": "w2"},
        "n_similarity": {"ws1": ["w1"], "ws2": ["w2", "w3"]},
        "rank": {"key1": "w1", "key2": "w2"},
        "get_vector": {"key": "w1"},
        "get_index": {"key": "w1"},
    }.items():
        np.testing.assert_allclose(getattr(table, name)(**keywords), getattr(reference, name)(**keywords), atol=1e-6)
    assert table.similar_by_vector(vector=table["w1"])[1][0] == reference.similar_by_vector(vector=table["w1"])[1][0]


def test_cosmul_and_rank_agree_with_gensim(gensim):
    table, reference = create_random_table(WORDS), gensim.models.KeyedVectors(8)
    reference.add_vectors(WORDS, table.vectors)
    for query in ((["w1", "w2"], ["w9"]), (["w3"], None)):
        actual, expected = dict(table.most_similar_cosmul(*query)), dict(reference.most_similar_cosmul(*query))
        assert list(actual) == list(expected)
        assert actual == pytest.approx(expected, rel=1e-4)
    assert len(table.most_similar_cosmul("w1", topn=None, restrict_vocab=99)) == 99
    assert [table.rank("w3", word) for word in WORDS[:40]] == [reference.rank("w3", word) for word in WORDS[:40]]


def test_model_works_in_a_scikit_learn_pipeline_with_several_workers(trained_directory):
    model = load(trained_directory)
    words = [word for word in model["en"].words if word.isalpha()][:12]
    texts, labels = [f"{words[i % 2]} {words[i % 2]} {word}" for word in words[2:] for i in (0, 1)], [0, 1] * 10
    model.encode(texts[0], "en"), model["en"].most_similar(words[0])  # builds caches, which are not pickled
    for step in (FunctionTransformer(model.encode, kw_args={"language": "en"}), FunctionTransformer(model["en"].embed)):
        pipeline = make_pipeline(step, LogisticRegression())
        serial, parallel = (
            cross_val_predict(pipeline, np.array(texts), labels, cv=2, n_jobs=n, method="predict_proba") for n in (1, 2)
        )
        np.testing.assert_allclose(parallel, serial, atol=1e-5)
        assert np.mean(parallel.argmax(1) == labels) > 0.7


@pytest.mark.parametrize("k", [1, 7, 500])
def test_search_in_blocks_is_exact(monkeypatch, k):
    monkeypatch.setattr(search, "_SCORES_PER_BLOCK", 900)
    monkeypatch.setattr(search, "_QUERIES_PER_BLOCK", 30)
    table, queries = create_random_table(WORDS), np.random.default_rng(1).normal(size=(50, 8))
    expected = np.sort(l2_normalize(queries) @ l2_normalize(table.vectors).T)[:, ::-1][:, :k]
    rows, scores = search.find_nearest(table.index, queries, k)
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    np.testing.assert_allclose(
        np.einsum("qd,qkd->qk", l2_normalize(queries), l2_normalize(table.get_rows(rows))), expected, atol=1e-6
    )


def test_zero_vector_has_cosine_zero():
    table = WordVectors(["a", "zero", "b"], np.array([[1, 0], [0, 0], [-1, 0]]))
    assert table.most_similar("a") == [("zero", 0), ("b", -1)]
    assert table.most_similar_batch(["zero"]) == [[("a", 0), ("b", 0)]]


def test_translations_have_order_of_csls_and_range_of_cosine():
    source, target = create_random_table(WORDS), create_random_table(WORDS, language="de", seed=1)
    source.origin = target.origin = EmbeddingMetadata(space="shared")
    cosines = l2_normalize(source.vectors) @ l2_normalize(target.vectors).T
    csls = 2 * cosines - np.sort(cosines)[:, -10:].mean(1)[:, None] - np.sort(cosines, axis=0)[-10:].mean(0)
    model = GroundedVectors({"en": source, "de": target}, np.eye(8))
    scores = np.minimum(csls / 2 + np.sort(cosines)[:, -10:].mean(1)[:, None], 1)
    for row, score, actual in zip(csls, scores, model.translate_batch(WORDS, "en", "de", forms=True), strict=True):
        assert [word for word, _ in actual] == [WORDS[i] for i in np.argsort(-row)[:5]]
        assert actual[0][1] == pytest.approx(score.max(), abs=1e-5)
    assert (csls.argmax(1) != cosines.argmax(1)).any()


def test_translate_penalizes_rarer_words():
    def create_table(words, zipfs, language, lemmas=None):
        vocabulary = Vocabulary(words, language, lemmas, np.array(zipfs, np.float16))
        return WordVectors(vocabulary, np.ones((len(words), 2)), origin=EmbeddingMetadata(space="shared"))

    english = create_table(["really", "verily"], [6, 2], "en")
    german = create_table(["wahrlich", "echt", "echte", "fürwahr"], [4, 5, 5, np.nan], "de", np.array([0, 1, 1, 3]))
    model = GroundedVectors({"en": english, "de": german}, np.eye(2))
    words, scores = zip(*model.translate("really", "en", "de"), strict=True)
    assert words == ("echt", "wahrlich", "fürwahr")
    zipf_gaps = 0.7, 2, 4.5  # the frequencies of "echt" and "echte" are summed
    assert scores == pytest.approx([1 - 0.09 * gap for gap in zipf_gaps], abs=1e-3)
    for rare_or_composed in ("verily", "really really"):
        assert model.translate(rare_or_composed, "en", "de")[0][1] == pytest.approx(1, abs=1e-5)


def test_translate_prefers_lemma_unless_inflection_is_far_nearer():
    def create_table(words, angles, lemmas, language):
        rows = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return WordVectors(
            Vocabulary(words, language, np.array(lemmas)), rows, origin=EmbeddingMetadata(space="shared")
        )

    german = create_table(["Regel", "Regeln", "Brille"], [0, 0, 2], [0, 0, 2], "de")
    english = create_table(["rule", "rules", "glass", "glasses"], [0.1, 0, 1.3, 2], [0, 0, 2, 2], "en")
    rankings = GroundedVectors({"en": english, "de": german}, np.eye(2)).translate_batch(german.words, "de", "en")
    assert [ranking[0][0] for ranking in rankings] == ["rule", "rules", "glasses"]


def test_compact_vectors_have_cosines_of_full_vectors():
    model = create_small_model()
    assert (model["de"].vector_size, model.full["de"].vector_size) == (12, 40)
    np.testing.assert_allclose(model.full["de"].vectors, model.text["de"].vectors @ model.alignment, atol=1e-5)
    compact, full = (
        l2_normalize(views["en"].vectors) @ l2_normalize(views["ar"].vectors).T for views in (model, model.full)
    )
    np.testing.assert_allclose(compact, full, atol=1e-5)


def test_quantization_preserves_direction():
    table = create_random_table(WORDS, width=64).vectors
    assert np.sum(l2_normalize(QuantizedRows.fit(table)[:]) * l2_normalize(table), axis=1).mean() > 0.994


def create_inflection_table(language="en", has_lemmas=True):
    """Create vectors on an arc, so that each word is nearest to the adjacent words."""
    words = ["cat", "cats", "kitten", "kittens", "mice", "mouse", "car"]
    angles = np.arange(7) ** 1.2 / 10
    lemmas = np.array([0, 0, 2, 2, 5, 5, 6]) if has_lemmas else None
    return WordVectors(Vocabulary(words, language, lemmas), np.stack([np.cos(angles), np.sin(angles)], axis=1))


def test_neighbors_exclude_inflections():
    def list_words(ranking):
        return [word for word, _ in ranking]

    table = create_inflection_table()
    assert list_words(table.most_similar("cat", topn=3, forms=True)) == ["cats", "kitten", "kittens"]
    assert list_words(table.most_similar("cat")) == ["kitten", "mouse", "car"]
    assert list_words(table.most_similar(["cat", "cats", "kitten"], "cat", 1)) == ["kittens"]  # an analogy needs forms
    assert list_words(table.most_similar_batch(["cats"], 2, forms=False)[0]) == ["kitten", "mice"]
    assert "cat" not in list_words(table.most_similar("catting", forms=False))
    ranking_without_lemmas = create_inflection_table(has_lemmas=False).most_similar("cat", forms=False)
    assert list_words(ranking_without_lemmas) == ["kitten", "mice", "mouse", "car"]
    model = GroundedVectors({"en": table, "de": create_inflection_table("de")}, np.eye(2))
    assert list_words(model.translate("cat", "en", "de", 3)) == ["cat", "kitten", "mice"]
    assert list_words(model.translate("cat", "en", "de", 2, forms=True)) == ["cat", "cats"]


def create_frequency_table():
    """Create vectors on an arc, on which the rare phrase is nearest to "apple"."""
    words, angles = ["apple", "pear", "quince", "love apple", "medlar"], np.array([0, 0.4, 0.3, 0.1, 0.2])
    vocabulary = Vocabulary(words, "en", np.arange(5), np.array([4.8, 3.6, 2.0, np.nan, 1.0], np.float16))
    rows = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return WordVectors(vocabulary, rows)


def test_neighbors_of_common_word_exclude_rare_words_and_keep_their_cosines():
    table = create_frequency_table()
    assert table.most_similar("apple") == [("pear", pytest.approx(table.similarity("apple", "pear")))]
    assert table.most_similar_batch(["apple", "quince"], 1) == [
        table.most_similar(word, topn=1) for word in ("apple", "quince")
    ]
    assert [len(table.most_similar("quince")), len(table.most_similar("apple", rare=True))] == [3, 4]
    assert dict(table.most_similar("quince apple")).keys() == {"apple", "pear"}
    assert table.most_similar(table["love apple"], topn=1)[0][0] == "love apple"


def test_words_from_captions_are_never_too_rare():
    table = create_frequency_table()
    extended = WordVectors(table.vocabulary.extend_with(["Luna"], np.zeros(1)), table.storage.extend_with([[1, 0.1]]))
    assert extended.most_similar("apple")[0][0] == "Luna"


def test_missing_frequency_is_estimated_from_rank():
    vocabulary = Vocabulary(["a", "b c", "d", "e"], "en", zipfs=np.array([4, np.nan, 3, np.nan], np.float16))
    assert vocabulary.form_zipfs.tolist() == [4, 3.5, 3, 1.5]


def test_many_inflections_do_not_exhaust_candidates():
    vectors = create_random_table(WORDS).vectors.copy()
    vectors[:300] += 9
    table = WordVectors(Vocabulary(WORDS, "en", np.where(np.arange(400) < 300, 0, np.arange(400))), vectors)
    assert [table.find_row(word) >= 300 for word, _ in table.most_similar("w0", topn=5, forms=False)] == [True] * 5


def test_translate_penalizes_unlisted_words_after_pickling():
    vocabulary = Vocabulary(["Zufall", "Hund"], "de", listed_mask=np.array([False, True]))
    tables = {"en": (["dog"], np.ones((1, 2))), "de": (vocabulary, np.ones((2, 2)))}
    tables = {key: WordVectors(*table, origin=EmbeddingMetadata(space="shared")) for key, table in tables.items()}
    model = pickle.loads(pickle.dumps(GroundedVectors(tables, np.eye(2))))
    assert model.translate("dog", "en", "de") == [("Hund", pytest.approx(1)), ("Zufall", pytest.approx(0.93))]
