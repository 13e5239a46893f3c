"""Recipes, the choice of the best epoch, fine-tuning, and the checks that precede training."""

import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.generators import create_caption_table, create_random_table, write_image_directory
from support.training_runs import get_recalls

import interlingual_grounding as ig
from interlingual_grounding.data.sources import create_demo_table
from interlingual_grounding.trainer import RECIPES, callbacks, devices, job
from interlingual_grounding.trainer.run_directory import RunDirectory

import keras  # isort: skip


@pytest.fixture
def mock_validation_losses(monkeypatch):
    def set_losses(losses):
        remaining = iter(losses)
        monkeypatch.setattr(callbacks, "_get_validation_losses", lambda _: {"en": next(remaining)})

    return set_losses


@pytest.fixture
def fine_tune(train_model, trained_directory):
    return lambda **options: train_model(base=trained_directory, vectors=None, languages=["en"], **options)


def test_paper_recipe_has_published_hyperparameters():
    paper = RECIPES["paper"]
    assert (paper.encoder, paper.objective, paper.grounded_width, paper.identity_start) == ("lstm", "mse", 1024, False)
    assert (paper.learning_rate, paper.batch_size, paper.epochs, paper.patience) == (0.001, 256, 20, 5)
    assert (paper.english_vocabulary, paper.other_vocabulary) == (10_000, 30_000)


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [(replace(RECIPES["paper"], name="mine"), "inception_v3"), (ig.Recipe(name="paper"), "siglip2_base")],
)
def test_recipe_name_does_not_select_image_encoder(train_model, monkeypatch, recipe, expected):
    def report_encoder(settings, image_encoder, *args, **kwargs):
        raise LookupError(image_encoder)

    monkeypatch.setattr(job, "load_captions", report_encoder)
    with pytest.raises(LookupError, match=expected):
        train_model(recipe=recipe)


def test_pickled_paper_recipe_without_image_encoder_keeps_inception():
    recipe = replace(RECIPES["paper"])
    del vars(recipe)["default_image_encoder"]
    assert pickle.loads(pickle.dumps(recipe)) == RECIPES["paper"]


@pytest.mark.slow
def test_paper_recipe_beats_mean_image_with_different_embedding_dims(train_model, tables):
    model = train_model(vectors=tables | {"ar": create_caption_table("ar", width=9)}, recipe="paper", epochs=4)
    losses, baseline = model.info["history"][-1]["languages"], model.info["mean_image_loss"]
    assert all(losses[language] < 0.8 * baseline[language] for language in ("en", "de", "ar"))
    np.testing.assert_allclose(model.full["ar"].vectors, model.text["ar"].vectors @ model.alignment[:9], atol=1e-5)
    assert model.full["ar"].vector_size == 1024
    assert min(get_recalls(model)) > 40


def test_default_recipe_learns_retrieval(trained_directory):
    assert get_recalls(ig.load(trained_directory))[0] > 70


@pytest.mark.slow
def test_shuffled_control_does_not_learn_retrieval(train_model, tables):
    options = {"vectors": tables, "epochs": 6, "learning_rate": 0.02}  # those of `trained_directory`
    assert get_recalls(train_model(shuffle_images=True, **options))[0] < 30


@pytest.mark.slow
def test_pull_keeps_alignment_near_initial_value(train_model):
    initial = train_model("frozen", freeze_alignment=True, epochs=1).alignment
    penalized, free = (train_model(f"{pull}", pull=pull, learning_rate=0.02).alignment for pull in (500, 0))
    assert np.linalg.norm(penalized - initial) < np.linalg.norm(free - initial) / 3


def test_numpy_scalars_are_accepted_as_settings(train_model):
    settings = {"learning_rate": np.float64(0.01), "epochs": np.int32(1), "decay": np.False_}
    info = train_model(seed=np.int64(1), max_images=np.int64(200), vector_limit=np.int64(999), **settings).info
    assert (info["seed"], info["recipe"]["learning_rate"], info["recipe"]["epochs"]) == (1, 0.01, 1)


def test_verbose_zero_prints_nothing(train_model, capsys):
    train_model(epochs=1, verbose=0)
    assert capsys.readouterr() == ("", "")


def test_early_stopping_keeps_best_epoch(train_model, mock_validation_losses):
    mock_validation_losses([3.0, 1.0, 2.0, 1.5])
    arrays = []
    recorder = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: arrays.append(recorder.model.get_arrays()))
    model = train_model(epochs=9, patience=2, callbacks=[recorder])
    assert (len(model.info["history"]), model.info["best_epoch"]) == (4, 2)
    np.testing.assert_array_equal(model.alignment, arrays[1]["alignment"])


@pytest.mark.parametrize(
    ("losses", "expected_epoch"), [([3.0, 1.0, 1.05, 1.2], 2), ([1.02, 1.0, 1.05, 1.2], 1), ([0, -1, -0.95, -0.8], 2)]
)
def test_slack_keeps_later_epoch_that_beats_base(fine_tune, mock_validation_losses, losses, expected_epoch):
    mock_validation_losses(losses)
    assert fine_tune(epochs=3, slack=0.1).info["best_epoch"] == expected_epoch


def test_run_warns_when_no_epoch_beats_base(fine_tune, mock_validation_losses, capsys):
    mock_validation_losses([1.0, 1.0])
    assert fine_tune(epochs=1).info["best_epoch"] == 0
    assert "No epoch beat the base" in capsys.readouterr().err


def test_run_warns_about_few_validation_images(train_model, capsys):
    train_model(epochs=1, max_images=15)
    assert "fewer than 20 images" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--vectors fr=en.txt", "no captions in 'fr'"),
        ("--vectors en=en.txt --image-features nope", "'nope'"),
        ("--vectors en=en.txt --languages en de", "no text vectors for 'de'"),
        ("--vectors en=de.txt", "cover only"),
        ("--vectors en=truncated.txt", "truncated"),
        ("--vectors en=absent.txt", "absent.txt: No such file"),
        ("--vectors en=en.txt --dataset infinite.parquet", "of row 8 are not finite"),
        ("--vectors en=en.txt --set pul=3", "Unknown setting 'pul'"),
        ("--vectors en=en.txt --learning-rate -1", "learning_rate cannot be -1.0"),
        ("--vectors en=en.txt --set seed=abc", "seed cannot be 'abc'"),
        ("--vectors en=en.txt --set vector_limit=few", "vector_limit cannot be 'few'"),
        ("--vectors en=en.txt --set whitening=5", "whitening cannot be 5"),
        ("--vectors en=en.txt --set pull=NaN", "pull cannot be nan"),
        ("--vectors en=en.txt --set encoder=own", "needs its Keras layer"),
    ],
)
def test_invalid_input_is_rejected_before_training(run_cli, tmp_path, tables, monkeypatch, arguments, message):
    monkeypatch.setattr(RunDirectory, "begin_run", lambda _: pytest.fail("training began"))
    monkeypatch.chdir(tmp_path)
    tables["en"].export("en.txt")
    tables["de"].export("de.txt")
    (tmp_path / "truncated.txt").write_bytes((tmp_path / "en.txt").read_bytes()[:-60])
    features = np.ones((600, 4), np.float32).cumsum(0)
    features[7, 1] = np.inf
    pq.write_table(create_demo_table().set_column(3, "features", pa.array(list(features))), "infinite.parquet")
    assert message in run_cli("train", "--dataset", "demo", "--output", "run", *arguments.split(), fails=True)
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def tuned_directory(trained_directory, tmp_path_factory):
    """A model that was fine-tuned with a frozen alignment, the new word "doggo" and the new language French."""
    directory, data = tmp_path_factory.mktemp("tuned"), create_demo_table()
    english = [[caption.replace("dog", "doggo") for caption in captions] for captions in data["en"].to_pylist()]
    pq.write_table(pa.table({"en": english, "fr": data["de"], "generated": data["generated"]}), directory / "d.parquet")
    french = create_random_table(ig.load(trained_directory)["de"].words, 12, "fr", seed=5)
    options = {"vectors": {"fr": french}, "freeze_alignment": True, "epochs": 2}
    ig.train(directory / "d.parquet", base=trained_directory, output=directory / "model", **options)
    return directory / "model"


def test_fine_tuning_adds_language_and_words(trained_directory, tuned_directory):
    tuned = ig.load(tuned_directory)
    assert tuned.languages == ("en", "de", "ar", "fr")
    assert tuned["en"].words == [*ig.load(trained_directory)["en"].words, "doggo"]


def test_fine_tuning_changes_only_unfrozen_weights(trained_directory, tuned_directory):
    base, tuned = ig.load(trained_directory), ig.load(tuned_directory)
    np.testing.assert_array_equal(tuned.alignment, base.alignment)
    np.testing.assert_array_equal(tuned.encoders["ar.kernel"], base.encoders["ar.kernel"])
    assert not np.array_equal(tuned.encoders["en.kernel"], base.encoders["en.kernel"])


def test_fine_tuned_model_contains_no_local_path(tuned_directory):
    card = (tuned_directory / "README.md").read_text()
    assert "| Base model | a local model |" in card
    assert str(tuned_directory.parents[1]) not in card + (tuned_directory / "config.json").read_text()


def test_fine_tuning_command_prints_before_and_after(run_cli, trained_directory, tmp_path):
    options = ["--dataset", "demo", "--languages", "en", "--epochs", 1, "--output", tmp_path]
    assert "before" in run_cli("train", "--from", trained_directory, *options)


def test_features_of_another_encoder_are_rejected(trained_directory, tmp_path):
    pq.write_table(create_demo_table().rename_columns({"generated": "inception_v3"}), tmp_path / "d.parquet")
    with pytest.raises(ig.InputError, match="from generated, but the dataset has 64 from inception_v3"):
        ig.train(tmp_path / "d.parquet", base=trained_directory, output=tmp_path / "model")
    with pytest.raises(ig.InputError, match="inception_v3"):
        ig.evaluate(trained_directory, tasks=["retrieval"], dataset=tmp_path / "d.parquet")


ENGLISH, GERMAN = "A man and his child play in the water", "Ein Mann und eine Frau in der Stadt"


@pytest.mark.parametrize(
    ("caption", "message"), [(GERMAN, "en captions look like de"), (ENGLISH, "de captions look like en")]
)
def test_captions_in_another_language_are_rejected(tmp_path, caption, message):
    rows = [{"en": caption, "de": caption, "f": [index / 2, 1.0]} for index in range(9)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "d.parquet")
    with pytest.raises(ig.InputError, match=message):
        ig.train(tmp_path / "d.parquet", output=tmp_path / "run")


def test_captions_in_another_language_are_rejected_despite_coverage(tmp_path):
    rows = [{"caption": GERMAN, "f": [index / 2]} for index in range(9)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "d.parquet")
    vectors = {"en": create_random_table(GERMAN.lower().split())}
    with pytest.raises(ig.InputError, match="en captions look like de"):
        ig.train(tmp_path / "d.parquet", output=tmp_path / "run", languages=["en"], vectors=vectors)


def test_captions_are_checked_before_images_are_encoded(tables, tmp_path, encoded_images):
    images = write_image_directory(tmp_path / "images")
    with pytest.raises(ig.InputError, match="ar vectors cover only"):
        ig.train(images, output=tmp_path / "run", vectors={"en": tables["en"], "ar": tables["de"]})
    assert not encoded_images


@pytest.mark.parametrize(
    ("has_driver", "gpu_names", "expects_warning"), [(True, [], True), (True, ["H100"], False), (False, [], False)]
)
def test_train_warns_about_unusable_gpu(tmp_path, monkeypatch, capsys, has_driver, gpu_names, expects_warning):
    for name in ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(devices, "NVIDIA_DEVICES", [tmp_path if has_driver else tmp_path / "absent"])
    monkeypatch.setattr(devices, "_list_devices", lambda: ("tensorflow", gpu_names))
    with pytest.raises(ig.InputError, match="no captions in 'fr'"):
        ig.train("demo", output=tmp_path, vectors={"fr": create_random_table("ab", language="fr")})
    assert ("[gpu]" in capsys.readouterr().err) == expects_warning
    assert devices.describe_device().startswith("H100" if gpu_names else "the CPU")
