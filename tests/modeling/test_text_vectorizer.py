import numpy as np
import pyarrow.dataset
import pytest
from support.environment import SHARED_DIRECTORY
from support.generators import create_random_table

import interlingual_grounding as ig
from interlingual_grounding.modeling import TextVectorizer

import keras  # isort: skip
import tensorflow as tf  # isort: skip

requires_string_tensors = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="only TensorFlow has strings"
)

WORDS = ["ein", "Straße", "Bär", "Essen", "essen", "Maedchen", "fine", "2", "Hund", "Korb"]
TEXTS = ["Ein BA\u0308R, xyz Strasse!", "Mädchen", "…"]
IDS = [[1, 3, 11, 2], [6, 0, 0, 0], [11, 0, 0, 0]]


@pytest.fixture(scope="module")
def table():
    return create_random_table(WORDS, language="de")


@pytest.fixture(scope="module")
def vectorizer(table):
    return table.to_keras()[0]


def test_any_container_gives_same_ids(vectorizer):
    encoded_texts = [text.encode() for text in TEXTS]
    column = np.array(TEXTS, object)[:, None]
    for texts in (TEXTS, encoded_texts, iter(TEXTS), np.array(TEXTS), column, tf.constant(TEXTS), tf.constant(column)):
        assert np.asarray(vectorizer(texts)).tolist() == IDS
    assert vectorizer("Bär").tolist() == vectorizer("Bär".encode()).tolist() == [[3]]
    assert np.asarray(tf.numpy_function(vectorizer, [tf.constant(TEXTS)], tf.int32)).tolist() == IDS


@pytest.mark.parametrize(
    ("language", "words", "text", "ids"),
    [
        ("de", WORDS, "Essen essen ESSEN STRAẞE Hu\u00adnd\nKorb-ein_ein", [4, 5, 4, 2, 9, 10, 1, 1]),
        ("de", WORDS, "\u0301ein \u00a0ﬁne ２ Ｈｕｎｄ🐕Korb’ein", [1, 7, 8, 9, 11, 10, 1]),
        ("ar", ["كلب", "أسد", "كرة", "رئيس", "3"], "كَلْـب، اسد كره ري\u0654يس ﻛﻠﺐ ٣ کلب", [1, 2, 3, 4, 1, 5, 1]),
        ("tr", ["ılık", "ilik"], "ILIK İLİK", [1, 2]),
        ("el", ["οδός"], "ΟΔΌΣ οδόσ", [1, 1]),
        ("hi", ["कुत्ता"], "कुत्ता।", [1]),
    ],
)
def test_graph_matches_python(language, words, text, ids):
    vectorizer = TextVectorizer(words, language)
    assert np.asarray(vectorizer(tf.constant([text]))).tolist() == vectorizer([text]).tolist() == [ids]


@pytest.mark.real_data
@pytest.mark.slow
@pytest.mark.parametrize("language", ["en", "de", "ar"])
def test_graph_matches_python_on_real_captions(language):
    column = pyarrow.dataset.dataset(SHARED_DIRECTORY / "flickr8k").to_table([language])[language]
    captions = [caption for row in column.to_pylist()[::5] for caption in row]
    vectorizer = ig.load(language)[language].to_keras(limit=60_000, sequence_length=60)[0]
    expected = vectorizer(captions)
    assert np.mean((vectorizer(tf.constant(captions)).numpy() == expected)[expected > 0]) > 0.999


@pytest.mark.parametrize("container", [list, lambda texts: tf.constant(texts, tf.string)], ids=["list", "tensor"])
def test_length_arguments_pad_and_truncate(vectorizer, container):
    assert np.asarray(TextVectorizer(WORDS, "de", 2)(container(TEXTS))).tolist() == [row[:2] for row in IDS]
    assert [vectorizer(container(TEXTS), length).shape for length in (2, 6)] == [(3, 4), (3, 6)]
    assert np.asarray(vectorizer(container(["", ""]))).tolist() == [[11], [11]]
    assert vectorizer(container([])).shape == (0, 1)


def test_invalid_texts_are_refused(table, vectorizer):
    with pytest.raises(ig.InputError, match=r"texts\[1\]"):
        vectorizer(["ein", None])
    for pairs in (np.array([["ein", "Hund"]]), tf.constant([["ein", "Hund"]])):
        with pytest.raises(ValueError, match=r"Received: \(1, 2\)"):
            vectorizer(pairs)
    with pytest.raises(ig.InputError, match="without labels"):
        table.to_keras(corpus=tf.data.Dataset.from_tensor_slices((TEXTS, [0, 1, 2])).map(lambda *pair: pair[::-1]))
    with pytest.raises(ig.InputError, match="limit"):
        table.to_keras(limit=0)


def test_layer_maps_dataset_before_and_after_batching(table):
    vectorizer, texts = table.to_keras()[0], tf.data.Dataset.from_tensor_slices(TEXTS)
    for batches in (texts.batch(3).map(vectorizer), texts.map(vectorizer).padded_batch(3)):
        assert [ids.tolist() for ids in batches.as_numpy_iterator()] == [IDS]


def test_unknown_words_have_finite_mean(table):
    vectorizer, embedding = table.to_keras(limit=2)
    model = keras.Sequential([embedding, keras.layers.GlobalAveragePooling1D()])
    means = model.predict(vectorizer(["Hund Korb", "", "ein Straße"]), verbose=0)
    np.testing.assert_allclose(means, [np.zeros(8), np.zeros(8), table.vectors[:2].mean(0)], atol=1e-6)


def test_corpus_adds_rare_and_composed_words(table):
    corpus = ["ein Hundekorb, HUNDEKORB", "essen Essen xyz"]
    for source in (corpus, tf.data.Dataset.from_tensor_slices(corpus).batch(2)):
        vectorizer, embedding = table.to_keras(limit=2, corpus=source)
        assert vectorizer.get_vocabulary() == ["", "ein", "Straße", "Essen", "essen", "Hundekorb", "[UNK]"]
    words = ["hundekorb", "essen", "Essen", "ein"]
    np.testing.assert_allclose(embedding(vectorizer(words))[:, 0], table.embed(words), atol=1e-6)


@requires_string_tensors
@pytest.mark.parametrize("shape", [(), (1,), None])
def test_string_model_fits_saves_and_exports(table, tmp_path, shape):
    vectorizer, embedding = table.to_keras(trainable=True)
    inputs = [] if shape is None else [keras.Input(shape, dtype="string")]
    model = keras.Sequential([*inputs, vectorizer, embedding, keras.layers.GlobalAveragePooling1D()])
    texts = tf.reshape(TEXTS, (3, *(shape or ())))
    model.compile("sgd", "mse")
    model.fit(texts, np.ones((3, 8)), verbose=0)
    expected = model.predict(texts, verbose=0)
    assert expected[2].min() > 0  # the unknown word has learned

    model.save(tmp_path / "model.keras")
    reopened = keras.saving.load_model(tmp_path / "model.keras")
    reopened.export(tmp_path / "exported", verbose=False)
    served = tf.saved_model.load(tmp_path / "exported")
    np.testing.assert_allclose(served.serve(texts), expected, atol=1e-6)


def test_latin_1_bytes_are_one_unknown_word(vectorizer):
    assert np.asarray(vectorizer(tf.constant(["ein HundäKorb".encode("latin-1")]))).tolist() == [[1, 11]]
    with pytest.raises(ig.InputError, match="not UTF-8"):
        vectorizer(["Bär".encode("latin-1")])


def test_trainable_embedding_has_row_for_each_unknown_corpus_word(table):
    vectorizer, embedding = table.to_keras(corpus=["Kubernetes PyTorch pytorch"], trainable=True)
    assert vectorizer(["Kubernetes PyTorch xyz"]).tolist() == [[11, 12, 13]]
    assert embedding.input_dim == 14


def test_limit_keeps_everyday_nouns():
    vectorizer, _ = ig.load("de")["de"].to_keras(limit=20_000)
    assert len(vectorizer.get_vocabulary()) == 20_002
    assert vectorizer.unknown_id not in vectorizer(["Tomate Welpe Zitrone obwohl"])
