"""Captions train visual embeddings, on generated data whose true embeddings are known."""

from dataclasses import replace

import numpy as np
import pytest
from support.generators import create_random_table
from support.synthetic_world import (
    AXES,
    EMBEDDING_DIM,
    NAMES,
    SEEN_COUNT,
    TRUE_EMBEDDINGS,
    create_features,
    create_untrained_model,
    write_dataset,
)
from support.training_runs import interrupt_after_step

import interlingual_grounding as ig
from interlingual_grounding.pretrained.visual_embeddings import apply_deltas
from interlingual_grounding.trainer import training
from interlingual_grounding.trainer.devices import Cluster
from interlingual_grounding.vectors.linalg import l2_normalize

import keras  # isort: skip

UNTRAINED = create_untrained_model()


def train_model(dataset, output, **options):
    return ig.train(dataset, output=output, **{"initial_embeddings": UNTRAINED} | options)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    directory = tmp_path_factory.mktemp("visual")
    train_model(write_dataset(directory / "images.parquet"), directory / "base", batch_size=64)
    return directory / "base"


@pytest.fixture
def create_job(tmp_path, monkeypatch):
    """Create a run's job without fitting it."""
    monkeypatch.setattr(training, "_run_training", lambda arguments, *_: training.create_job(arguments, Cluster()))
    return lambda dataset=None, **options: train_model(
        dataset or write_dataset(tmp_path / "images.parquet"), tmp_path / "run", **options
    )


def compute_true_cosines(model, language):
    """Return the cosine of every object's visual vector and its true one."""
    return np.sum(model.visual[language][NAMES[language]] * (TRUE_EMBEDDINGS @ AXES), axis=1)


def test_captions_train_only_their_words(base):
    model = ig.load(base)
    assert (model.config.visual_weight, model.config.phrases) == (1.3, True)
    for language in model:
        gains = compute_true_cosines(model, language) - compute_true_cosines(UNTRAINED, language)
        assert gains[:SEEN_COUNT].mean() > 0.02
        assert not gains[SEEN_COUNT:].any()


def test_inflections_share_trained_embedding(base):
    visual = ig.load(base).visual["en"]
    np.testing.assert_array_equal(visual["dogs"], visual["dog"])


def test_unseen_objects_are_still_labelled(base):
    model = ig.load(base)
    images = model.encode_images(create_features(TRUE_EMBEDDINGS[SEEN_COUNT + 2 :]))
    names = model.encode(NAMES["de"][SEEN_COUNT + 2 :], "de")
    assert (images @ names.T).argmax(1).tolist() == list(range(len(names)))


@pytest.mark.slow
def test_new_word_gets_embedding_from_its_images(base, tmp_path, capsys):
    dataset = write_dataset(tmp_path / "images.parquet", 240, seed=1, dog="wug")
    before, tuned = ig.load(base)["en"].vectors, train_model(dataset, tmp_path / "tuned", base=base)
    assert "en: added the unknown words wug" in capsys.readouterr().err
    assert {word for word, _ in tuned["en"].most_similar("wug", topn=3, forms=False)} == {"dog", "puppy", "terrier"}
    assert tuned.translate("wug", "en", "de")[0][0] == "Hund"
    assert np.sum(l2_normalize(before) * l2_normalize(tuned["en"].vectors[: len(before)]), axis=1).min() > 0.95


def test_images_alone_estimate_text_vector_of_new_word(create_job, base, tmp_path):
    dataset = write_dataset(tmp_path / "english.parquet", 240, dog="wug", languages=["en"])
    [(word, cosine)] = create_job(dataset, base=base).state.text["en"].most_similar("wug", topn=1)
    assert word.removesuffix("s") in ("dog", "puppy", "terrier")
    assert cosine > 0.7


def test_add_words_false_keeps_vocabulary(create_job, base, tmp_path):
    dataset = write_dataset(tmp_path / "english.parquet", 240, dog="wug", languages=["en"])
    assert "wug" not in create_job(dataset, base=base, add_words=False).state.text["en"]


@pytest.mark.slow
def test_new_sense_propagates_to_translation(base, tmp_path):
    dataset = write_dataset(tmp_path / "images.parquet", 240, seed=1, dog="server", languages=["en"])
    before, tuned = ig.load(base), train_model(dataset, tmp_path / "tuned", base=base)
    for language, pair in (("en", ("server", "dog")), ("en", ("servers", "dog")), ("de", ("Rechner", "Hund"))):
        assert tuned[language].similarity(*pair) > before[language].similarity(*pair) + 0.25
    np.testing.assert_array_equal(tuned.visual["de"]["Zitrone"], before.visual["de"]["Zitrone"])
    np.testing.assert_array_equal(tuned.encoders["de.kernel"], before.encoders["de.kernel"])


def test_function_words_are_not_trainable(create_job):
    assert create_job().trainable_rows["en"].rows.tolist() == list(range(SEEN_COUNT))


def test_words_with_few_images_are_not_trainable(create_job, tmp_path):
    assert not len(create_job(write_dataset(tmp_path / "few.parquet", 5)).trainable_rows["en"].rows)


def test_fresh_run_ignores_trained_part_of_initial_embeddings(create_job, base):
    expected = create_job()
    actual = create_job(initial_embeddings=replace(ig.load(base), info={"terms": ["Not for sale."]}))
    assert actual.identity == expected.identity == create_job(initial_embeddings=base).identity
    assert not len(actual.state.looks["en"].delta_rows)
    np.testing.assert_array_equal(actual.state.weights["en.kernel"], expected.state.weights["en.kernel"])
    assert actual.create_provenance()["terms"] == expected.create_provenance()["terms"]


@pytest.mark.parametrize(
    "options",
    [
        {"concepts": 0},
        {"recipe": "paper"},
        {"initial_embeddings": ig.GroundedVectors(UNTRAINED.text, UNTRAINED.alignment)},
    ],
)
def test_visual_part_needs_weight_and_embeddings(create_job, options):
    state = create_job(**options).state
    assert (state.looks, state.config.visual_weight) == ({}, 0)


def test_summing_encoder_needs_features_in_visual_space(create_job, tmp_path):
    assert create_job().state.regularized_languages == ("en", "de")
    state = create_job(write_dataset(tmp_path / "other.parquet", column="inception_v3")).state
    assert (state.regularized_languages, state.visual_dim, "en.kernel" in state.weights) == ((), EMBEDDING_DIM, False)


@pytest.mark.slow
def test_user_vectors_get_visual_embeddings_by_word_or_from_captions(tmp_path):
    words = ["one", "and", "near", "Lemon", "wug", "wugs", "zorp", *NAMES["en"][1:SEEN_COUNT]]
    dataset = write_dataset(tmp_path / "images.parquet", dog="wug", languages=["en"])
    model = train_model(dataset, tmp_path / "run", vectors={"en": create_random_table(words, 8)})
    assert model["en"].vector_size == 8 + EMBEDDING_DIM
    np.testing.assert_allclose(model.visual["en"]["Lemon"], UNTRAINED.visual["en"]["lemon"], atol=1e-6)
    assert model.visualness("zorp", "en") == 0
    assert model.visual["en"]["wug"] @ (TRUE_EMBEDDINGS[0] @ AXES) > 0.7
    assert "Generated." in model.info["terms"]


def test_shuffled_control_permutes_directions_but_not_visualness(create_job):
    shuffled, original = create_job(shuffle_images=True).state.looks["en"], UNTRAINED.looks["en"]
    first, second = (table.directions[table.visual_row_indices] for table in (shuffled, original))
    assert np.sum(first * second, axis=1).mean() < 0.3
    np.testing.assert_array_equal(*(table.visualness[table.visual_row_indices] for table in (shuffled, original)))


def test_captions_are_tokenized_with_phrases(create_job, tmp_path):
    words = [*UNTRAINED.text["en"].words, "sea lion", "sea", "lion"]
    dataset = write_dataset(tmp_path / "lions.parquet", dog="sea lion", languages=["en"])
    entries = create_job(dataset, vectors={"en": create_random_table(words)}).captions["en"].entries
    assert {"sea lion", "sea"} & {words[entry.rows[0]] for entry in entries} == {"sea lion"}


@pytest.fixture
def rerun_interrupted(tmp_path):
    """Interrupt a run in its second epoch, and return a function that repeats its call."""
    dataset = write_dataset(tmp_path / "images.parquet")

    def train(name="run", **options):
        return train_model(dataset, tmp_path / name, languages=["en"], epochs=2, **options)

    with pytest.raises(KeyboardInterrupt):
        train(callbacks=[interrupt_after_step(3)])
    return train


@pytest.mark.slow
def test_resumed_run_restores_visual_deltas(rerun_interrupted):
    actual, expected = (rerun_interrupted(name).looks["en"].deltas.to_array() for name in ("run", "uninterrupted"))
    np.testing.assert_array_equal(actual, expected)


def test_interrupted_run_rejects_changed_visual_embeddings(rerun_interrupted):
    modified = {}
    for language, table in UNTRAINED.looks.items():
        modified[language] = replace(table, visual_row_indices=table.visual_row_indices[::-1])
    with pytest.raises(ig.InputError, match="the table of looks differs"):
        rerun_interrupted(initial_embeddings=replace(UNTRAINED, looks=modified))


def test_deltas_accumulate_after_clipping():
    delta = 3 * TRUE_EMBEDDINGS[5:6]
    once = apply_deltas(UNTRAINED.looks["en"], np.array([2]), delta)
    twice = apply_deltas(once, np.array([1, 2, 3]), np.vstack([delta, -0.5 * once.directions[[2]], 0 * delta]))
    assert twice.delta_rows.tolist() == [1, 2]
    assert (once.visualness[2], twice.visualness[2]) == pytest.approx((1, 0.5), abs=1e-5)


def test_loaded_model_trains_and_saves_text_and_visual_embeddings(base, tmp_path):
    def assert_predicts_like(vectors):
        actual = l2_normalize(model.predict(inputs, verbose=0)["de"])
        np.testing.assert_allclose(actual, vectors.encode(captions, "de"), atol=1e-5)

    before, model, captions = ig.load(base), ig.load_model(base), ["Hunden neben ein Katzenbaum xq", "Zitrone"]
    assert before["de"].match("Katzenbaum").status == "composed"
    inputs = {"de": model.tokenize(captions, "de")}
    assert_predicts_like(before)
    model.embeddings["de"].trainable = True
    model.compile(keras.optimizers.Adam(0.05))
    model.fit(inputs, create_features(TRUE_EMBEDDINGS[3:5]), epochs=3, verbose=0)
    model.save_pretrained(tmp_path)
    assert_predicts_like(tuned := ig.load(tmp_path))
    for space in ("text", "visual"):
        assert np.abs(tuned.space(space, "de")["Zitrone"] - before.space(space, "de")["Zitrone"]).max() > 0.01
