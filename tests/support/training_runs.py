"""Callbacks and accessors for tests of `train`."""

import itertools
import os
import signal

import interlingual_grounding.modeling  # noqa: F401  (imports Keras quietly)

import keras  # isort: skip


def call_after_step(step, action):
    """Create a callback that calls `action(model)` after the run's `step`, counted from 1."""
    steps = itertools.count(1)

    def count_step(batch, logs):
        if next(steps) == step:
            action(callback.model)

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=count_step)
    return callback


def interrupt_after_step(step):
    """Create a callback that sends Ctrl-C to this process."""
    return call_after_step(step, lambda _: os.kill(os.getpid(), signal.SIGINT))


def get_recalls(model):
    """Return every language's caption-to-image R@10 on the validation images."""
    return [row["score"] for row in model.info["scores"] if row["metric"] == "caption to image r@10"]


def to_numpy(tensor):
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))
