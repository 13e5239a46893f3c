"""Keras's callbacks and the learning-rate schedule in `train`."""

import numpy as np
import pytest
from support import synthetic_world

import interlingual_grounding as ig

import keras  # isort: skip


def test_callbacks_see_every_step_and_epoch_and_can_stop_run(train_model):
    steps, history = [], keras.callbacks.History()
    callbacks = [
        keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: steps.append(step)),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.0 if epoch else 0.1),
        keras.callbacks.EarlyStopping(patience=1),
        history,
    ]
    model = train_model(callbacks=callbacks, optimizer="sgd", epochs=9)
    losses = [entry["validation_loss"] for entry in model.info["history"]]
    assert history.history["val_loss"] == history.history["val_loss_en"] == losses == [losses[0]] * 2
    assert steps == 2 * list(range(6))
    assert isinstance(history.model.optimizer, keras.optimizers.SGD)


def test_early_stopping_minimizes_language_loss(train_model):
    callback = keras.callbacks.EarlyStopping(monitor="val_loss_en")
    history = train_model(callbacks=[callback], epochs=3).info["history"]
    assert len(history) == 3
    assert callback.best == min(entry["languages"]["en"] for entry in history)


def test_learning_rate_decays_linearly_after_first_third(train_model):
    rates = []
    recorder = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda step, logs: rates.append(float(recorder.model.optimizer.learning_rate.numpy()))
    )
    train_model(epochs=1, learning_rate=0.04, callbacks=[recorder])
    assert rates == pytest.approx([0.04, 0.04, 0.04, 0.03, 0.02, 0.01])


def test_backup_and_restore_is_rejected(train_model, tmp_path):
    with pytest.raises(ig.InputError, match="BackupAndRestore"):
        train_model(callbacks=[keras.callbacks.BackupAndRestore(tmp_path / "backup")])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["weights.h5", "keras"])
def test_model_checkpoint_loads_and_can_be_published(train_model, tmp_path, mock_hub, suffix):
    dataset = synthetic_world.write_dataset(tmp_path / "images.parquet")
    options = {"vectors": None, "initial_embeddings": synthetic_world.create_untrained_model(), "decay": False}
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / f"{{epoch}}.{suffix}", save_weights_only=suffix != "keras")
    assert train_model("run", dataset, callbacks=[checkpoint], **options).info["best_epoch"] == 2
    if suffix == "keras":
        model = keras.saving.load_model(tmp_path / "1.keras")
    else:
        model = ig.load_model(tmp_path / "run")
        model.load_weights(tmp_path / "1.weights.h5")
    model.push_to_hub(repo_id := f"me/checkpoint-{suffix[:5]}")
    actual, expected = ig.load(repo_id), train_model("first-epoch", dataset, epochs=1, **options)
    np.testing.assert_allclose(actual["de"].vectors, expected["de"].vectors, atol=1e-4)
    np.testing.assert_allclose(actual.encode("ein Hund", "de"), expected.encode("ein Hund", "de"), atol=1e-4)
