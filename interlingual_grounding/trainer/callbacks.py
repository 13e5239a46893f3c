"""The callbacks of `train`: selecting the best epoch, and interrupting and resuming `fit` exactly."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .. import modeling  # noqa: F401  (imports Keras quietly)
from ..progress import logger, track_progress
from .devices import configure_allocator
from .recipes import Recipe
from .run_directory import Progress, RunDirectory

import keras  # isort: skip

CHECKPOINT_INTERVAL_SECONDS = 30
_CHECKPOINT_TIME_FACTOR = 50  # the interval is at least this many times the duration of a write
_LOSS_CHECK_DELAY = 2  # a loss is read this many steps later, so that the device always has work queued


def _check_finite(loss: Any, step: int) -> None:
    if not math.isfinite(loss := float(loss)):
        raise FloatingPointError(f"the loss became {loss} at step {step}. Try a lower `learning_rate`")


def _get_validation_losses(logs: dict[str, float]) -> dict[str, float]:
    """Return every language's validation loss, which is a mean over its captions."""
    return {name.removeprefix("val_loss_"): loss for name, loss in logs.items() if name.startswith("val_loss_")}


class BestEpoch(keras.callbacks.Callback):
    """Records every epoch, saves the best, and stops early.

    `ModelCheckpoint` and `EarlyStopping` have no relative thresholds, and would lose their state in a resumption.
    """

    def __init__(self, recipe: Recipe, progress: Progress, languages: Sequence[str], save: Callable[[], None]) -> None:
        super().__init__()
        self._recipe, self._progress, self._languages, self._save = recipe, progress, languages, save

    def _is_best(self, loss: float) -> bool:
        history = self._progress.history
        # The shuffled control cannot improve on validation, and must train for as long as the run that it controls.
        if not history or self._recipe.shuffle_images:
            return True
        best_loss = min(entry["validation_loss"] for entry in history)
        base_loss = history[0]["validation_loss"] if history[0]["epoch"] == 0 else math.inf
        return loss < min(best_loss + self._recipe.slack * abs(best_loss), base_loss)

    def _get_lowest_epoch(self) -> int:
        return min(self._progress.history, key=lambda entry: entry["validation_loss"])["epoch"]

    def _describe_epoch(self) -> str:
        """State how the last epoch compares with the others, and whether it is saved."""
        epoch, lowest_epoch = self._progress.history[-1]["epoch"], self._get_lowest_epoch()
        if epoch == lowest_epoch:
            return ", the lowest so far: saved"
        comparison = f", higher than {f'in epoch {lowest_epoch}' if lowest_epoch else 'before training'}"
        if epoch != self._progress.best_epoch:
            return f"{comparison}: not saved"
        reason = "this is a control" if self._recipe.shuffle_images else f"it is within {100 * self._recipe.slack:g}%"
        return f"{comparison}: saved, since {reason}"

    def has_stalled(self) -> bool:
        losses, patience = [entry["validation_loss"] for entry in self._progress.history], self._recipe.patience
        if len(losses) <= patience or self._recipe.shuffle_images:
            return False
        best_loss = min(losses[:-patience])
        return min(losses[-patience:]) >= best_loss - self._recipe.least_gain * abs(best_loss)

    def record_epoch(self, epoch: int, logs: dict[str, float]) -> None:
        """Record an epoch, counted from 1. Epoch 0 is the base model, which competes with all the others."""
        unordered = _get_validation_losses(logs)
        losses = {language: unordered[language] for language in self._languages if language in unordered}
        total = logs["val_loss"] = sum(losses.values())  # without the penalties and the cross-lingual loss
        _check_finite(total, self._progress.step)
        is_best, loss = self._is_best(total), logs.get("loss")
        self._progress.history.append({"epoch": epoch, "loss": loss, "validation_loss": total, "languages": losses})
        if is_best:
            self._progress.best_epoch = epoch
            self._save()
        details = ", ".join(f"{language} {value:.4f}" for language, value in losses.items())
        prefix = f"Epoch {epoch}/{self.params['epochs']}: loss {loss:.4f}," if epoch else "Before training:"
        logger.info(f"{prefix} validation loss {total:.4f} ({details}){self._describe_epoch() if epoch else ''}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.record_epoch(epoch + 1, logs)
        if self.has_stalled() and epoch + 1 < self.params["epochs"]:
            self.model.stop_training = True


class ResumableCallbacks(keras.callbacks.CallbackList):
    """Runs `callbacks`, and around them writes and restores checkpoints, at any step of an epoch.

    It is a `CallbackList` because a plain callback could neither renumber the steps of a resumed epoch for the others,
    nor see a step's loss without waiting for the device.
    """

    def __init__(
        self, callbacks: list[Any], model: Any, dataset: Any, run: RunDirectory, is_chief: bool, **params: Any
    ) -> None:
        super().__init__(callbacks, add_history=True, model=model, **params)
        self._dataset, self._run, self._is_chief = dataset, run, is_chief
        self._is_interrupted, self._pending_losses = False, deque[tuple[Any, int]]()
        self._next_checkpoint_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS

    def _list_variables(self) -> list[Any]:
        """List what training changes. A user's layer may have other state than weights, such as a dropout seed."""
        model = self.model  # on JAX, this property also attaches the current values
        state = [
            item for layer in (model.alignment, *model.encoders.values()) for item in layer.non_trainable_variables
        ]
        return [*model.trainable_variables, *state, *model.optimizer.variables, *model.metrics_variables]

    def restore_variables(self) -> None:
        if checkpoint := self._run.load_checkpoint():
            for variable, value in zip(self._list_variables(), checkpoint[0], strict=True):
                variable.assign(value)

    def _check_losses(self, pending_count: int = 0) -> None:
        while len(self._pending_losses) > pending_count:
            _check_finite(*self._pending_losses.popleft())

    def save_checkpoint(self) -> None:
        """Write a checkpoint, and then act on a pending Ctrl-C."""
        self._check_losses()
        start_time = time.monotonic()
        if self._is_chief:
            self._run.save_checkpoint(self._list_variables(), self._run.progress)
        interval = max(CHECKPOINT_INTERVAL_SECONDS, _CHECKPOINT_TIME_FACTOR * (time.monotonic() - start_time))
        self._next_checkpoint_time = time.monotonic() + interval
        if self._is_interrupted:
            raise KeyboardInterrupt

    @contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        """Delay the first Ctrl-C until the step ends, when the weights are consistent. A second one acts at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def handle_interrupt(*_: Any) -> None:
            if self._is_interrupted:
                raise KeyboardInterrupt
            self._is_interrupted = True

        previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous_handler)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._first_step = self._run.progress.step % len(self._dataset)
        self._dataset.set_epoch(epoch + 1, self._first_step)
        super().on_epoch_begin(epoch, logs)
        if self._first_step:  # `fit` has reset the metrics, and a callback may have scaled the learning rate again
            self.restore_variables()
        steps = range(self._first_step, len(self._dataset))
        self._progress_bar = iter(track_progress(steps, f"Epoch {epoch + 1}/{self.params['epochs']}"))
        next(self._progress_bar)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        super().on_train_batch_begin(self._first_step + batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not batch:
            configure_allocator()
        self._run.progress.step += 1
        self._pending_losses.append((logs["loss"], self._run.progress.step))
        super().on_train_batch_end(self._first_step + batch, logs)
        next(self._progress_bar, None)
        # As in any `fit`, an epoch that a callback stops is still validated. The checkpoint follows that.
        is_last_step = self._first_step + batch + 1 == len(self._dataset) or self._model.stop_training
        self._check_losses(0 if is_last_step else _LOSS_CHECK_DELAY)
        if is_last_step and self._first_step:
            raise StopIteration  # `fit` ends the epoch, as if the dataset were exhausted
        if not is_last_step and (self._is_interrupted or time.monotonic() > self._next_checkpoint_time):
            self.save_checkpoint()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._progress_bar = iter(())  # closes the bar of an epoch that was stopped
        super().on_epoch_end(epoch, logs)
        self.save_checkpoint()  # after the callbacks, so that it has any learning rate that they set
