"""Build a job's Keras model, and run `fit` on it."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from ..data.batching import Batches
from ..errors import InputError, TrainingStopped
from ..modeling import FusedNadam, GroundingModel, select_precision
from ..modeling.encoders import check_padding_invariance
from ..modeling.model import IMAGE_INDICES
from ..modeling.serialization import serialize_object
from ..pretrained import Config, GroundedVectors
from ..pretrained.keras_model import PretrainedModel, build_keras_model, create_vectors, summarize_components
from ..pretrained.provenance import LOCAL_MODEL
from ..pretrained.saving import save_model
from ..pretrained.state import link_rows
from ..progress import logger
from ..vectors.linalg import l2_normalize
from .callbacks import BestEpoch, ResumableCallbacks
from .devices import Cluster, describe_device
from .job import Job
from .run_directory import RunDirectory
from .visual_updates import find_translation_pairs, propagate_deltas

import keras  # isort: skip


class CaptionDataset(keras.utils.PyDataset):
    """The `rows` of the batches of one epoch at a time. With `image_mean`, the targets are unit vectors from it."""

    def __init__(self, batches: Batches, rows: slice, image_mean: Any = None) -> None:
        super().__init__()
        self._batches, self._rows, self._image_mean = batches, rows, image_mean
        self.set_epoch(0)

    def set_epoch(self, epoch: int, first_step: int = 0) -> None:
        """Select an epoch. Index 0 becomes `first_step`, and the indices past the epoch's end wrap around."""
        self._epoch = *self._batches.shuffle_epoch(epoch), first_step  # one assignment, since a thread prefetches

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> tuple[dict[str, Any], Any]:
        caption_indices, image_indices, first_step = self._epoch
        selection = (first_step + index) % len(self), self._rows
        inputs = {key: self._batches.gather_ids(key, indices[selection]) for key, indices in caption_indices.items()}
        features = self._batches.images.get_features(image_indices[selection])
        targets = features if self._image_mean is None else l2_normalize(features - self._image_mean)
        return inputs | {IMAGE_INDICES: image_indices[selection].astype(np.int32)}, targets


class TrainingModel(GroundingModel):
    """Contains only the captions' words. It saves the whole model, so that `ModelCheckpoint` writes usable files."""

    create_full_model: Callable[[], PretrainedModel]

    def save(self, *args: Any, **kwargs: Any) -> Any:
        return self.create_full_model().save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> Any:
        return self.create_full_model().save_weights(*args, **kwargs)


def _apply_schedule(optimizer: Any, step_count: int) -> None:
    """Decay the learning rate linearly to 0 over the last two thirds of the steps.

    A schedule as the optimizer's `learning_rate` would make that read-only for callbacks. So the compiled step
    multiplies the rate by the schedule's ratio between two steps, which also scales a rate that a callback has set.
    """
    constant_steps, apply_gradients = step_count // 3, optimizer.apply
    schedule = keras.optimizers.schedules.PolynomialDecay(1.0, step_count - constant_steps, end_learning_rate=0.0)

    def apply_and_decay(*args: Any, **kwargs: Any) -> None:
        apply_gradients(*args, **kwargs)
        step = keras.ops.cast(optimizer.iterations, "float32") - constant_steps
        current, previous = (schedule(keras.ops.maximum(step - lag, 0)) for lag in (0, 1))
        optimizer.learning_rate.assign(optimizer.learning_rate * keras.ops.divide_no_nan(current, previous))

    optimizer.apply = apply_and_decay


def _create_optimizer(identifier: Any, learning_rate: float) -> Any:
    if identifier is None:
        return FusedNadam(learning_rate)
    try:
        optimizer = keras.optimizers.get(identifier)
    except ValueError as error:
        raise InputError(f"`optimizer` must be a Keras optimizer or its name: {error}") from None
    if isinstance(identifier, str):
        optimizer.learning_rate = learning_rate
    # A copy, because a built optimizer cannot serve a second model, as it would have to in a resumed run.
    return type(optimizer).from_config(optimizer.get_config())


def _compile_model(model: GroundingModel, config: Config, job: Job) -> Config:
    """Compile `model`, and return `config` with a record of the user's loss and optimizer."""
    loss, optimizer = job.arguments.loss, _create_optimizer(job.arguments.optimizer, job.arguments.recipe.learning_rate)
    try:
        keras.tree.map_structure(keras.losses.get, loss)
    except ValueError as error:
        raise InputError(f"`loss` must be a Keras loss, its name or a function: {error}") from None
    model.compile(optimizer, loss)
    optimizer.build(model.trainable_variables)
    optimizer_config = None if job.arguments.optimizer is None else serialize_object(optimizer)
    return msgspec.structs.replace(
        config, loss=None if loss is None else serialize_object(loss), optimizer=optimizer_config
    )


def _build_model(job: Job) -> tuple[TrainingModel, Config]:
    state, arguments, recipe = job.state, job.arguments, job.arguments.recipe
    precision = arguments.precision
    if precision == "auto":
        precision = select_precision() if recipe.encoder == "lstm" else "float32"
    for layer in {id(layer): layer for layer in map(arguments.get_encoder, state.text)}.values():
        if not isinstance(layer, str | None):
            check_padding_invariance(layer, state.grounded_dim + state.visual_dim)
    keras.utils.set_random_seed(arguments.seed)
    sizes = {language: len(vocabulary.table) for language, vocabulary in job.captions.items()}
    model, config = build_keras_model(
        TrainingModel,
        state.config,
        state.weights,
        arguments.encoder,
        arguments.alignment,
        tables={language: (sizes.get(language, 1), table.vector_size) for language, table in state.text.items()},
        text_width=state.text_dim,
        grounded_width=state.grounded_dim,
        image_width=len(state.weights["image_mean"]),
        encoder_pulls=dict.fromkeys(state.regularized_languages, state.config.encoder_pull),
        visual_width=state.visual_dim,
        learned_looks={language: len(trainable.rows) for language, trainable in job.trainable_rows.items()},
        dtype="mixed_bfloat16" if precision == "bfloat16" else "float32",
    )
    for language, vocabulary in job.captions.items():
        model.set_text_vectors(language, vocabulary.table)
    visual_tables = link_rows(state.text, lambda language: state.looks[language].get_word_rows(1))
    for language, trainable in job.trainable_rows.items():
        embeddings = visual_tables[language].embed_matches(job.captions[language].entries)
        model.looks[language].set_initial_embeddings(
            embeddings, trainable.delta_indices, trainable.confidences, recipe.look_speed
        )
    for language, layer in (*model.encoders.items(), *model.looks.items()):
        if language not in job.captions:
            layer.trainable = False
    if recipe.freeze_alignment:
        model.alignment.trainable = False
    config = _compile_model(model, config, job)
    logger.info(f"Training the recipe {recipe.name} in {precision} on {describe_device()}.")
    return model, config


def _create_datasets(job: Job, cluster: Cluster) -> tuple[CaptionDataset, CaptionDataset]:
    """Create the training and the validation dataset."""
    arguments, size = job.arguments, job.arguments.recipe.batch_size
    train = {language: vocabulary.train for language, vocabulary in job.captions.items()}
    validation = {key: value.validation for key, value in job.captions.items() if len(value.validation.tokens)}
    # A contrastive encoder predicts the direction from the mean image, so a user's loss must get that as its target.
    is_centred = arguments.loss is not None and arguments.recipe.objective == "contrastive"
    options = cluster.get_batch_rows(size), job.state.weights["image_mean"] if is_centred else None
    return (
        CaptionDataset(Batches(job.data.train, train, size, arguments.seed), *options),
        CaptionDataset(Batches(job.data.validation, validation, size, 0), *options),
    )


def _compute_baseline_losses(job: Job) -> dict[str, float]:
    """Compute the validation loss of always predicting the mean image, which a model has to beat."""
    errors = np.square(job.data.validation.get_features() - job.data.train.mean_features).mean(1)
    indices = {language: vocabulary.validation.image_indices for language, vocabulary in job.captions.items()}
    losses = {language: float(errors[rows].mean()) for language, rows in indices.items() if len(rows)}
    details = ", ".join(f"{language} {loss:.4f}" for language, loss in losses.items())
    logger.info(f"Validation loss of the mean image: {details}")
    return losses


def _run_fit(model: GroundingModel, job: Job, run: RunDirectory, cluster: Cluster, save: Callable[[], None]) -> None:
    """Fit from the start or from the checkpoint, and call `save` after every epoch that is the best so far."""
    recipe, base, (train, validation) = job.arguments.recipe, job.arguments.base, _create_datasets(job, cluster)
    epochs = max(recipe.epochs, -(-recipe.min_steps // len(train)))
    if recipe.decay:
        _apply_schedule(model.optimizer, epochs * len(train))
    if checkpoint := run.load_checkpoint():
        run.progress = checkpoint[1]
        logger.info(f"Resuming from step {run.progress.step}")
    best_epoch = BestEpoch(recipe, run.progress, model.languages, save)
    params = {"epochs": epochs, "steps": len(train), "verbose": 0}
    callbacks = ResumableCallbacks(
        [best_epoch, *job.arguments.callbacks], model, train, run, cluster.is_chief, **params
    )
    callbacks.restore_variables()
    with callbacks.defer_interrupt():
        if base is not None and set(job.captions) <= set(base.languages) and not run.progress.history:
            logs = model.evaluate(validation, verbose=0, return_dict=True)
            best_epoch.record_epoch(0, {f"val_{name}": value for name, value in logs.items()})
            callbacks.save_checkpoint()
        if not best_epoch.has_stalled():
            options = {"initial_epoch": run.progress.step // len(train), "validation_data": validation}
            model.fit(train, epochs=epochs, callbacks=callbacks, shuffle=False, **options)
    if run.progress.step < epochs * len(train):
        stalled = f"{recipe.patience} epochs lowered the validation loss by at most {100 * recipe.least_gain:g}%"
        logger.info(f"Stopping early: {stalled if best_epoch.has_stalled() else 'a callback asked for it'}.")


def fit_job(job: Job, run: RunDirectory, cluster: Cluster) -> GroundedVectors:
    """Train, and keep the best epoch in the run's directory. Return the last epoch, with the whole history."""
    (model, config), state, info = _build_model(job), job.state, job.create_provenance()
    pairs, saved_files = find_translation_pairs(state, job.trainable_rows), None
    info["run"], info["recipe"] = run.fingerprint, info["recipe"] | summarize_components(config)
    if config.objective == "mse" and config.loss is None:
        info["mean_image_loss"] = _compute_baseline_losses(job)

    def get_vectors() -> GroundedVectors:
        deltas = {language: model.looks[language].compute_deltas() for language in job.trainable_rows}
        with cluster.disable_distribution():
            return create_vectors(
                model,
                text=state.text,
                centres=state.centres,
                config=config,
                looks=propagate_deltas(state, job.trainable_rows, pairs, deltas),
                visual_axes=state.visual_axes,
                info=info | {"best_epoch": run.progress.best_epoch, "history": run.progress.history},
            )

    def save_best() -> None:
        nonlocal saved_files
        if cluster.is_chief:
            saved_files = save_model(get_vectors(), run.path, overwrite=True, previous_files=saved_files)

    layers = job.arguments.encoder, job.arguments.alignment
    model.create_full_model = lambda: PretrainedModel.from_vectors(get_vectors(), LOCAL_MODEL, *layers)
    advice = "Run the same command to resume."
    try:
        _run_fit(model, job, run, cluster, save_best)
    except KeyboardInterrupt:
        logger.warning(f"Interrupted at step {run.progress.step}. {run.describe_saved_model()} {advice}")
        raise
    except OSError as error:
        raise TrainingStopped(f"Saving failed: {error}. {run.describe_saved_model()} {advice}") from None
    except FloatingPointError as error:
        raise TrainingStopped(f"Training stopped: {error}. {run.describe_saved_model()}") from None
    return get_vectors()
