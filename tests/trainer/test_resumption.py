"""Interrupting and resuming a run, and protecting the content of its directory."""

import os
from dataclasses import replace

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.training_runs import call_after_step, interrupt_after_step

import interlingual_grounding as ig
from interlingual_grounding.data.sources import create_demo_table
from interlingual_grounding.files import lock_directory
from interlingual_grounding.trainer import run_directory

import keras  # isort: skip

RESUMED_OPTIONS = {
    "paper": lambda: {"recipe": "paper"},
    "dropout": lambda: {
        "encoder": keras.Sequential([keras.layers.GRU(8, dropout=0.5), keras.layers.BatchNormalization()]),
        "alignment": keras.Sequential([keras.layers.Dropout(0.2), keras.layers.Dense(8)]),
        "concepts": 0,
    },
    "scheduler": lambda: {"callbacks": [keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)]},
}


@pytest.fixture
def interrupt_run(train_model):
    def interrupt(step, callbacks=(), **options):
        with pytest.raises(KeyboardInterrupt):
            train_model(callbacks=[*callbacks, interrupt_after_step(step)], **options)

    return interrupt


def read_files(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "step"), [("paper", 8), ("dropout", 2), ("scheduler", 8), ("scheduler", 6)])
def test_resumed_run_equals_uninterrupted_run(train_model, interrupt_run, capsys, name, step):
    expected = train_model("uninterrupted", **RESUMED_OPTIONS[name]())
    interrupt_run(step, **RESUMED_OPTIONS[name]())
    actual = train_model(**RESUMED_OPTIONS[name]())
    assert f"Resuming from step {step}" in capsys.readouterr().err
    np.testing.assert_array_equal(actual["en"].vectors, expected["en"].vectors)
    assert actual.info["history"] == expected.info["history"]


def test_callbacks_get_true_step_indices_after_resumption(train_model, interrupt_run):
    interrupt_run(4)
    begun, ended = [], []
    recorder = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda step, logs: begun.append(step),
        on_train_batch_end=lambda step, logs: ended.append(step),
    )
    train_model(callbacks=[recorder])
    assert begun == ended == [4, 5, *range(6)]


def test_interrupted_run_keeps_best_weights(interrupt_run, tmp_path, capsys):
    interrupt_run(8)
    assert f"The best weights so far are in {tmp_path / 'run'}" in capsys.readouterr().err
    assert ig.load(tmp_path / "run").info["best_epoch"] == 1


def test_interrupted_run_rejects_changed_seed(train_model, interrupt_run):
    interrupt_run(1)
    with pytest.raises(ig.InputError, match="seed was 0 and is now 1"):
        train_model(seed=1)


def test_interrupted_run_rejects_changed_method(train_model, interrupt_run, monkeypatch):
    interrupt_run(1)
    monkeypatch.setattr(run_directory, "METHOD_VERSION", run_directory.METHOD_VERSION + 1)
    with pytest.raises(ig.InputError, match="method of training differs"):
        train_model()


def test_interrupted_run_rejects_changed_base(train_model, interrupt_run, trained_directory, tmp_path):
    base, options = ig.load(trained_directory), {"base": tmp_path / "base", "vectors": None, "languages": ["en"]}
    base.save_pretrained(tmp_path / "base")
    interrupt_run(1, **options)
    centres = {language: centre + 1 for language, centre in base.centres.items()}
    replace(base, centres=centres).save_pretrained(tmp_path / "base")
    with pytest.raises(ig.InputError, match="the base model differs"):
        train_model(**options)


def test_interrupted_run_rejects_changed_dictionary(train_model, interrupt_run, tables, tmp_path):
    def write_dictionary(targets):
        pairs = zip(tables["de"], targets, strict=False)
        (tmp_path / "d.txt").write_text("".join(f"{source} {target}\n" for source, target in pairs))

    options = {"vectors": {language: tables[language] for language in ("en", "de")}, "prealign": tmp_path / "d.txt"}
    write_dictionary(tables["en"].words)
    interrupt_run(1, **options)
    write_dictionary(tables["en"].words[::-1])
    with pytest.raises(ig.InputError, match="text vectors differs"):
        train_model(**options)


def test_finished_run_is_not_modified(train_model, tmp_path):
    train_model()
    expected = read_files(tmp_path / "run")
    train_model()
    pq.write_table(create_demo_table(500), tmp_path / "other.parquet")
    for overrides, message in (
        ({"epochs": 3}, "epochs was 2"),
        ({"dataset": tmp_path / "other.parquet"}, "the data differs"),
        ({"optimizer": keras.optimizers.Adam()}, "the optimizer differs"),
        ({"loss": "mae"}, "the loss differs"),
        ({"alignment": keras.layers.Dense(4)}, "the alignment's layer differs"),
    ):
        with pytest.raises(ig.InputError, match=message):
            train_model(**overrides)
    assert read_files(tmp_path / "run") == expected


def test_overwrite_replaces_different_run(train_model):
    first = train_model().alignment.copy()
    assert not np.array_equal(train_model(seed=1, overwrite=True).alignment, first)


@pytest.mark.slow
def test_overwrite_restarts_finished_or_interrupted_run(train_model, interrupt_run, capsys):
    train_model()
    interrupt_run(9, overwrite=True)
    capsys.readouterr()
    train_model(overwrite=True)
    stderr = capsys.readouterr().err
    assert "Epoch 1/2" in stderr
    assert "Resuming" not in stderr


def test_dataset_in_memory_is_same_run_as_its_file(train_model, tmp_path, capsys):
    pq.write_table(create_demo_table(), tmp_path / "d.parquet")
    train_model(dataset=datasets.Dataset(create_demo_table()), epochs=1)
    train_model(dataset=tmp_path / "d.parquet", epochs=1)
    assert "already contains this run" in capsys.readouterr().err


def test_saved_model_is_not_overwritten(train_model, trained_directory, tmp_path):
    ig.load(trained_directory).save_pretrained(tmp_path / "run")
    with pytest.raises(ig.InputError, match="already contains a model"):
        train_model()


def test_concurrent_run_is_rejected(train_model, tmp_path):
    with lock_directory(tmp_path / "run", "training"), pytest.raises(ig.InputError, match="Another training"):
        train_model()


def test_run_repairs_directory_that_was_overwritten_between_epochs(train_model, trained_directory, tmp_path):
    def overwrite_directory(_):
        ig.load(trained_directory, languages=["de"]).save_pretrained(tmp_path / "run", overwrite=True)

    assert train_model(callbacks=[call_after_step(9, overwrite_directory)]).info["best_epoch"] == 2
    assert ig.load(tmp_path / "run").languages == ("en",)


def test_nan_loss_keeps_best_weights(train_model, tmp_path):
    callback = call_after_step(8, lambda model: model.image_mean.assign(np.full(64, np.nan, np.float32)))
    with pytest.raises(ig.TrainingStopped, match=r"became nan at step 9.*best weights so far are in"):
        train_model(callbacks=[callback])
    assert ig.load(tmp_path / "run").info["best_epoch"] == 1


def test_full_disk_keeps_best_weights(train_model, tmp_path, monkeypatch):
    def fail_fsync(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(ig.TrainingStopped, match=r"No space left.*best weights so far"):
        train_model(callbacks=[call_after_step(9, lambda _: patch.setattr(os, "fsync", fail_fsync))])
    assert ig.load(tmp_path / "run").info["best_epoch"] == 1
    assert not list((tmp_path / "run").glob(".*partial*"))
    assert train_model().info["best_epoch"] == 2
