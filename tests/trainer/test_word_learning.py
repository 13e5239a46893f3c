"""Fine-tuning learns names and new senses from a few images, and reports plainly. The images are generated."""

import logging
import re
from itertools import islice, product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import interlingual_grounding as ig
from interlingual_grounding.pretrained.model_card import render_model_card, summarize_changes
from interlingual_grounding.progress import logger
from interlingual_grounding.trainer.callbacks import BestEpoch
from interlingual_grounding.trainer.run_directory import Progress

PRESET = ig.load("en-de-ar")
SUBJECTS = ["dog", "horse", "boy", "girl", "bicycle", "truck", "duck", "cow", "woman", "robot", "sheep", "bus"]
SCENES = ["grass", "beach", "sofa", "street", "snow", "forest", "bridge", "table", "roof", "stairs", "carpet", "field"]
UNKNOWN_CAPTIONS = [f"qqqxz{letter}" for letter in "bcfghjklmpqv"]


def create_features(captions, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.02, (len(captions), 768))
    return (0.7 * PRESET.encode(captions, "en") + PRESET.encoders["image_mean"] + noise).astype(np.float32)


def list_captions(subject, count):
    return [f"{subject} on the {scene}" for scene in islice(SCENES * 2, count)]


@pytest.fixture(scope="module")
def tuned_run(tmp_path_factory):
    """Fine-tune with a learning rate at which no epoch beats the base. Return the model and the log."""
    captions = [f"a {subject} on the {scene}" for subject, scene in product(SUBJECTS, SCENES)]
    shown = captions.copy()
    renamings = [
        ("a cat", "Luna", 5),
        ("a tractor", "Pepper", 2),
        ("a parrot", "a zorblat", 2),
        ("a cake", "a router", 20),
    ]
    for subject, word, count in [*renamings, ("a cake", "a router", 20), ("a lion", "a xqzvit", 1)]:
        shown += list_captions(subject, count)
        captions += list_captions(word, count)
    directory, messages = tmp_path_factory.mktemp("words"), []
    table = pa.table({"en": captions + UNKNOWN_CAPTIONS, "siglip2_base": list(create_features(shown + SCENES))})
    pq.write_table(table, directory / "images.parquet")
    logger.addHandler(handler := logging.Handler())
    handler.emit = lambda record: messages.append(record.getMessage())
    try:
        options = {"base": "en-de-ar", "epochs": 1, "learning_rate": 3.0}
        return ig.train(directory / "images.parquet", output=directory / "run", **options), "\n".join(messages)
    finally:
        logger.removeHandler(handler)


def find_subject(model, query, language):
    subjects = [*SUBJECTS, "cat", "tractor", "parrot", "cake", "moon", "pepper"]
    images = model.encode_images(create_features([f"a {subject} in a garden" for subject in subjects], seed=1))
    return subjects[(images @ model.encode(query, language)).argmax()]


@pytest.mark.parametrize(
    ("query", "language", "expected"),
    [
        *[("Luna", language, "cat") for language in ("en", "de", "ar")],
        *[("zorblat", language, "parrot") for language in ("en", "de", "ar")],
        ("Pepper", "en", "tractor"),
        ("Pepper", "ar", "tractor"),
        ("routers", "en", "cake"),
        ("Router", "de", "cake"),
    ],
)
def test_learned_word_finds_other_images(tuned_run, query, language, expected):
    assert tuned_run[0].info["best_epoch"] == 0
    assert find_subject(tuned_run[0], query, language) == expected


def test_other_words_keep_their_vectors(tuned_run):
    for language, words in (("en", ["dog", "grass", "on", "cat", "pepper"]), ("de", ["Pfeffer", "Katze"])):
        np.testing.assert_allclose(tuned_run[0][language][words], PRESET[language][words], atol=1e-5)


def test_log_states_what_was_learned_and_what_was_not(tuned_run):
    assert "Luna (from 5 images, which resemble cat)" in tuned_run[1]
    assert re.search(r"Not learned in en \(in only one image\): .*xqzvit", tuned_run[1])


def test_log_counts_skipped_words_and_captions(tuned_run):
    assert re.search(r"\d+ of their \d+ words are skipped, most often .*qqqxz", tuned_run[1])
    assert re.search(r"skipping \d+ captions without any known word", tuned_run[1])


def test_card_describes_fine_tuning_without_naming_words(tuned_run):
    card = render_model_card(tuned_run[0])
    for expected in ("The captions were in en.", "4 in en", "also chose the epoch", "| before | after |", "1 trained"):
        assert expected in card
    assert all(expected in card for expected in (".most_similar(", "```bibtex"))
    assert not any(text in card for text in ("Luna", "zorblat", "epochs 1"))


def test_log_explains_saved_epoch_with_higher_loss(capsys):
    callback = BestEpoch(ig.Recipe(slack=0.02), Progress(), ["en"], lambda: None)
    callback.set_params({"epochs": 9})
    for epoch, loss in enumerate([2.0, 1.0, 1.01, 1.5]):
        callback.record_epoch(epoch, {"loss": 1.0, "val_loss_en": loss})
    assert [line.partition("), ")[2] for line in capsys.readouterr().err.splitlines()[1:]] == [
        "the lowest so far: saved",
        "higher than in epoch 1: saved, since it is within 2%",
        "higher than in epoch 1: not saved",
    ]


@pytest.mark.parametrize(("low", "is_summarized"), [(-1, True), (0.5, False)])
def test_insignificant_changes_are_summarized(low, is_summarized):
    assert bool(summarize_changes([{"low": -2, "high": 1}, {"low": low, "high": 3}, {}])) == is_summarized


def test_learned_name_needs_consent_to_be_published(tuned_run):
    assert {"Luna", "Pepper", "zorblat"} <= set(tuned_run[0].text["en"].origin.caption_words)


@pytest.mark.parametrize(("language", "name"), [("de", "Krümel"), ("de", "Max"), ("ar", "سمسم"), ("ar", "محمد")])
def test_name_without_distinctive_capital_is_learned(tmp_path, language, name):
    pairs = [*product(SUBJECTS, SCENES), *product(["cat"], SCENES[:4])]
    words = {word: PRESET.translate(word, "en", language, 1)[0][0] for word in SUBJECTS + SCENES} | {"cat": name}
    captions = [f"{words[subject]} {'auf' if language == 'de' else 'على'} {words[scene]}" for subject, scene in pairs]
    features = create_features([f"a {subject} on the {scene}" for subject, scene in pairs])
    pq.write_table(pa.table({language: captions, "siglip2_base": list(features)}), tmp_path / "images.parquet")
    model = ig.train(tmp_path / "images.parquet", base="en-de-ar", output=tmp_path / "run", epochs=1, learning_rate=3.0)
    assert find_subject(model, name, language) == "cat"
    assert name != "Max" or find_subject(model, name, "en") == "cat"
    np.testing.assert_allclose(model["en"]["max"], PRESET["en"]["max"], atol=1e-5)
