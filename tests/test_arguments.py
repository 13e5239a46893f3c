"""Arguments are converted or refused by name, and returned values cannot corrupt a model."""

import json
import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.generators import create_random_table
from support.pet_model import create_pet_model

import interlingual_grounding as ig

WORDS = ["Bär", "Hund"]
CALLS = {
    "encode": lambda model, words: model.encode(words, "de", missing="nan"),
    "embed": lambda model, words: model["de"].embed(words, "mean"),
    "visualness": lambda model, words: model.visualness(words, "de"),
    "score_words": lambda model, words: np.array(ig.score_words(model, words, "de")["d1"]),
}
CONTAINERS = {
    "bytes": [word.encode() for word in WORDS],
    "bytes array": np.array([word.encode() for word in WORDS]),
    "object array": np.array([word.encode() for word in WORDS], object),
    "data frame": pd.DataFrame({"Katze": WORDS}),
    "column vector": pd.DataFrame({"Katze": WORDS}).values,
    "arrow": pa.array(WORDS),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_container_gives_result_of_list(call, container):
    np.testing.assert_array_equal(
        CALLS[call](create_pet_model(), CONTAINERS[container]), CALLS[call](create_pet_model(), WORDS)
    )


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("value", "text"), [("Bär".encode(), "Bär"), (np.array(b"Hund"), "Hund"), (42, "42")])
def test_scalar_gives_result_of_string(call, value, text):
    np.testing.assert_array_equal(CALLS[call](create_pet_model(), value), CALLS[call](create_pet_model(), text))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("words", [["Bär".encode("latin-1")], [["Hund", "Korb"]], [{}], np.array([WORDS, WORDS])])
def test_other_types_are_refused_by_name(call, words):
    with pytest.raises(ig.InputError, match=r"`(words|sentences)"):
        CALLS[call](create_pet_model(), words)


def test_queries_take_bytes():
    table = create_pet_model()["de"]
    assert table.most_similar(b"Hund") == table.most_similar("Hund")
    assert (b"Hund" in table, table[b"Hund"].tolist()) == (True, table["Hund"].tolist())


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda model: model["de"].most_similar("Hund", topn=2.5), "topn"),
        (lambda model: model["de"].most_similar("Hund", restrict_vocab=-1), "restrict_vocab"),
        (lambda model: model["de"].most_similar([("Hund", float("nan"))]), "positive"),
        (lambda model: model.translate("Hund", "de", "en", topn="3"), "topn"),
        (lambda model: model.encode_images(np.full((1, 10), np.nan)), "images"),
        (lambda model: ig.WordVectors(["a"], [[np.nan]]), "table"),
    ],
)
def test_invalid_number_is_refused_by_name(call, name):
    with pytest.raises(ig.InputError, match=f"`{name}`"):
        call(create_pet_model())


@pytest.mark.parametrize(
    "mutate",
    [
        lambda model: random.shuffle(model["de"].words),
        lambda model: model["de"].index_to_key.sort(),
        lambda model: model["de"].key_to_index.pop("Hund"),
        lambda model: model["de"].vectors.fill(0),
        lambda model: model.text["de"].vectors.fill(0),
        lambda model: model.text["de"].get_rows(slice(2)).fill(0),
        lambda model: model["de"].mean.fill(0),
        lambda model: setattr(model["de"], "vectors", None),
        lambda model: model.alignment.fill(0),
        lambda model: model.centres["de"].fill(1),
        lambda model: model.encoders["de.kernel"].fill(0),
        lambda model: model.encoders.clear(),
        lambda model: model.looks["de"].visualness.fill(0),
        lambda model: model.visual_axes.fill(0),
    ],
)
def test_returned_value_is_read_only(mutate):
    for model in (create_pet_model(), pickle.loads(pickle.dumps(create_pet_model()))):
        with pytest.raises((TypeError, ValueError, AttributeError), match=r"read-only|no setter"):
            mutate(model)


def test_read_only_containers_serialize_as_plain_ones():
    table = create_random_table("ab")
    assert json.dumps([table.words, table.key_to_index], sort_keys=True) == '[["a", "b"], {"a": 0, "b": 1}]'


def test_table_is_independent_of_callers_array():
    array = np.eye(2, dtype=np.float32)
    table = ig.WordVectors(["a", "b"], array)
    array[1] = array[0]
    assert table.similarity("a", "b") == 0


def test_replaced_field_reaches_all_results():
    model = create_pet_model()
    model["de"].most_similar("Hund"), model.encode("Hund", "de")
    model.alignment = np.eye(6)
    expected = ig.GroundedVectors(**model.get_arguments())
    assert model["de"].most_similar("Hund") == expected["de"].most_similar("Hund")
    np.testing.assert_array_equal(model.encode("Hund", "de"), expected.encode("Hund", "de"))
