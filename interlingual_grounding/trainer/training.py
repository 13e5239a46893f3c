"""`train`: validate the arguments, create a job, fit the Keras model to it, and evaluate the saved model."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from ..data import DEFAULT_DATASET, CaptionSet, DataSettings
from ..errors import InputError
from ..evaluation import Row, evaluate_published_sets
from ..evaluation.retrieval import evaluate_retrieval
from ..files import StrPath, lock_directory
from ..images.encoders import get_image_encoder, is_custom_encoder
from ..pretrained import GroundedVectors, load
from ..pretrained.config import convert_numpy_scalar, select_arguments
from ..pretrained.grounded_vectors import attach_image_encoder
from ..pretrained.loading import get_public_name
from ..progress import logger, set_verbosity
from ..tokenization import split_languages
from ..vectors.linalg import l2_normalize
from .devices import join_cluster, warn_about_unused_gpu
from .initial_state import load_default_preset
from .job import Job, create_job
from .recipes import PositiveInteger, Recipe, TrainingArguments, VectorSource, resolve_recipe, validate_setting
from .run_directory import RunDirectory
from .word_learning import count_learned_words, log_word_results

_MIN_VALIDATION_IMAGES = 20  # with fewer, the run warns that its scores are unreliable
_DRIFT_WORD_COUNT = 10_000  # the most frequent words, whose change a fine-tuning run reports
_REPORTED_METRICS = ("caption to image r@1", "caption to image r@10")


def _evaluate_similarity(model: GroundedVectors, controls: bool) -> list[Row]:
    """Return the mean similarity on the sets that are available locally. None is downloaded."""
    rows = evaluate_published_sets({"model": model}, ["similarity"], controls, download=False)
    return [row for row in rows if row.name == "mean" and row.score is not None]


def _compare_scores(before: Iterable[Row], after: Iterable[Row], similarity_label: str) -> list[dict[str, Any]]:
    baselines, table = {(row.language, row.metric): row for row in before}, []
    for row in after:
        measure = row.metric.replace("spearman", similarity_label)
        entry = {"language": row.language, "measure": measure, "after": row.score}
        if baseline := baselines.get((row.language, row.metric)):
            change = row.compare_with(baseline)
            entry |= {"before": baseline.score, "low": change.difference_low, "high": change.difference_high}
        table.append(entry)
    return table


def _compare_with_base(base: GroundedVectors, tuned: GroundedVectors, images: CaptionSet) -> list[dict[str, Any]]:
    """Tabulate held-out retrieval, mean similarity, and how far the word vectors moved in fine-tuning."""

    def evaluate_model(model: GroundedVectors) -> list[Row]:
        retrieval = [row for row in evaluate_retrieval(model, images, "model") if row.metric in _REPORTED_METRICS]
        return retrieval + _evaluate_similarity(model, controls=False)

    table = _compare_scores(evaluate_model(base), evaluate_model(tuned), "mean similarity")
    for language in base.languages:
        rows = slice(min(_DRIFT_WORD_COUNT, len(base[language])))
        before, after = (l2_normalize(model[language].get_rows(rows)) for model in (base, tuned))
        score = 100 * float(np.mean(np.sum(before * after, 1)))
        table.append({"language": language, "measure": "cosine to the base's vectors", "before": 100.0, "after": score})
    return table


def _compare_with_text(model: GroundedVectors) -> list[dict[str, Any]]:
    """Tabulate mean similarity against the text vectors', and against what whitening gives without any image."""
    rows = _evaluate_similarity(model, controls=True)
    text, whitened, grounded = ([row for row in rows if row.variant == key] for key in ("text", "whitened", "grounded"))
    return [
        *_compare_scores(text, grounded, "mean similarity, from the text vectors"),
        *_compare_scores(whitened, grounded, "mean similarity, from them whitened"),
    ]


def _attach_encoders(model: GroundedVectors, arguments: TrainingArguments) -> GroundedVectors:
    """Attach the user's image encoder and caption encoders, whose code a saved model does not contain."""
    image_encoder = arguments.data.image_encoder
    model = attach_image_encoder(model, image_encoder) if is_custom_encoder(image_encoder) else copy(model)
    model.custom_encoders = {
        language: layer
        for language in model.languages
        if (layer := arguments.get_encoder(language)) is not None
        and not isinstance((model.config.encoder_layers or {}).get(language), str)
    }
    return model


def _evaluate_run(job: Job, run: RunDirectory) -> GroundedVectors:
    """Evaluate the best epoch, and save it again with its scores."""
    arguments, validation = job.arguments, job.data.validation
    model = _attach_encoders(load(run.path), arguments)
    model.info["history"] = run.progress.history
    model.info["scores"] = [row.to_record() for row in evaluate_retrieval(model, validation, run.path.name)]
    if arguments.base is not None:
        model.info["before_after"] = _compare_with_base(_attach_encoders(arguments.base, arguments), model, validation)
        model.info["learned_word_counts"] = count_learned_words(job.word_results or [])
        model.info["caption_languages"] = list(job.captions)
    elif arguments.vectors and (gain := _compare_with_text(model)):
        model.info["gain"] = gain
    model.save_pretrained(run.path, overwrite=True)
    run.finish_run()
    logger.info(f"Saved the model of epoch {model.info['best_epoch']} in {run.path}.")
    if not model.info["best_epoch"]:
        logger.warning("No epoch beat the base in validation, so only added and learned words differ from the base.")
    if job.word_results is not None:
        log_word_results(job.word_results)
    elif arguments.base is not None:
        logger.info("Only a base with visual vectors and SigLIP 2's features can learn words from a few images.")
    if len(validation.keys) < _MIN_VALIDATION_IMAGES:
        logger.warning(
            f"Validation had fewer than {_MIN_VALIDATION_IMAGES} images, so its scores and best epoch are unreliable."
        )
    return model


def _run_training(arguments: TrainingArguments, output: Path, distribute: bool, overwrite: bool) -> GroundedVectors:
    cluster = join_cluster(distribute)
    if (batch_size := arguments.recipe.batch_size) % cluster.device_count:
        raise InputError(
            f"`batch_size` must be a multiple of the {cluster.device_count} devices. Received: {batch_size}."
        )
    warn_about_unused_gpu()
    job = create_job(arguments, cluster)
    run = RunDirectory(output, job.identity, overwrite)
    if run.is_finished():
        logger.info(f"{run.path} already contains this run, finished.")
        return _attach_encoders(load(run.path), arguments)
    run.check_replaceable()
    with lock_directory(run.path, "training") if cluster.is_chief else nullcontext():
        if cluster.is_chief:
            run.begin_run()
        from .fitting import fit_job

        last_epoch = fit_job(job, run, cluster)
        with cluster.disable_distribution():
            return _evaluate_run(job, run) if cluster.is_chief else last_epoch


def _check_output(output: Path, **inputs: Any) -> None:
    """Raise an `InputError` if `output` is a file, or is one of `inputs`, which a resumed run needs unchanged."""
    if output.is_file():
        raise InputError(f"`output` must be a directory, but {output} is a file.")
    for name, source in inputs.items():
        is_path = isinstance(source, str | PathLike) and (name, source) != ("dataset", "demo")
        if is_path and Path(source).expanduser().resolve() == output.resolve():
            raise InputError(f"`output` must be another directory than `{name}`, but both are {output}.")


def _check_components(**components: Any) -> None:
    for name, component in components.items():
        if isinstance(component, type):
            raise InputError(f"`{name}` must be an instance, such as {component.__name__}(...). Received: the class.")
    if isinstance(encoder := components["encoder"], str) and encoder not in ("mean", "lstm", "own"):
        raise InputError(f'`encoder` must be "mean", "lstm" or a Keras layer. Received: {encoder!r}.')


def _split_settings(dataset: Any, settings: Mapping[str, Any]) -> tuple[DataSettings, dict[str, Any]]:
    """Split `settings` into those of the dataset and the overrides of the recipe."""
    data = {name: convert_numpy_scalar(value) for name, value in select_arguments(settings, DataSettings).items()}
    if isinstance(data.get("languages"), str):
        data["languages"] = split_languages(data["languages"])
    return DataSettings(dataset, **data), {name: value for name, value in settings.items() if name not in data}


def train(
    dataset: Any = DEFAULT_DATASET,
    *,
    output: StrPath,
    vectors: Mapping[str, VectorSource] | None = None,
    recipe: str | Recipe | None = None,
    base: StrPath | None = None,
    base_revision: str | None = None,
    initial_embeddings: StrPath | GroundedVectors | None = None,
    vector_limit: int | None = None,
    prealign: StrPath | None = None,
    encoder: Any = None,
    alignment: Any = None,
    loss: Any = None,
    optimizer: Any = None,
    callbacks: Sequence[Any] = (),
    seed: int = 0,
    precision: str = "auto",
    distribute: bool = False,
    overwrite: bool = False,
    verbose: int = 1,
    **settings: Any,
) -> GroundedVectors:
    """Train a model, or resume the run in `output`.

    Args:
        dataset: A Hub id, a directory, a caption file, a `datasets.Dataset` or `DatasetDict`, or "demo".
        output: The directory for the model and its checkpoint.
        vectors: Every language's text vectors, as `read_vectors` takes them. By default those of `initial_embeddings`.
        recipe: "contrastive" (the default), "paper", or a `Recipe`.
        base: A model to fine-tune: a preset, a Hub id or a directory.
        base_revision: Its branch, tag or commit on the Hub.
        initial_embeddings: The model whose text tables and untrained visual embeddings a new language starts from. By
            default, the preset with all languages.
        vector_limit: Read only this many words of every file in `vectors`.
        prealign: Rotate every table onto the first language's: "identical", "images", or a dictionary file.
        encoder: "mean", "lstm", a Keras layer that maps `(batch, time, dim)` and a `mask` to `(batch, any)`, or a dict
            of these by language. Every language trains a copy, which starts with the weights of a built layer.
        alignment: A Keras layer that maps `(words, dim)` text vectors to `(words, any)`, instead of the linear map.
        loss: A Keras loss, its name or a function, instead of the objective's. Its targets are the image features
            under the objective "mse", and unit vectors from the mean image under "contrastive".
        optimizer: A Keras optimizer instead of NAdam. If given by name, it gets the recipe's learning rate and decay.
        callbacks: Keras callbacks. At an epoch's end their logs have `loss`, `val_loss` and `val_loss_{language}`.
        seed: Determines the order of the captions and the random initial weights.
        precision: The dtype of the matrix products, "float32" or "bfloat16". "auto" selects the faster.
        distribute: Use all of JAX's devices and processes.
        overwrite: Start again, replacing any run or model in `output`.
        verbose: 0 hides the progress bars and all messages except warnings.
        settings: Fields of `DataSettings`, such as `languages`, and of `Recipe`, such as `epochs`.

    Returns:
        The model of the epoch that was selected by its validation loss, as it is saved in `output`.
    """
    output = Path(output).expanduser()
    _check_output(output, dataset=dataset, base=base)
    data, overrides = _split_settings(dataset, settings)
    _check_components(encoder=encoder, alignment=alignment, loss=loss, optimizer=optimizer)
    if encoder is not None:
        overrides["encoder"] = encoder if isinstance(encoder, str) else "own"
    if optimizer is not None and not isinstance(optimizer, str):
        if overrides.get("decay") or "learning_rate" in overrides:
            raise InputError(
                "An `optimizer` object has a rate or a schedule. Set that, not `learning_rate` or `decay`."
            )
        overrides["decay"] = False
    if any(type(callback).__name__ == "BackupAndRestore" for callback in callbacks):
        raise InputError("`callbacks` cannot contain BackupAndRestore. `train` resumes from `output` by itself.")
    with set_verbosity(verbose):
        base_model = None if base is None else load(base, revision=base_revision)
        if base_model is not None and base_model.config.encoder is None:
            raise InputError("The base model has no caption encoders to train further.")
        if is_custom_encoder(data.image_encoder):
            recorded_name = None if base_model is None else base_model.image_encoder
            data = replace(data, image_encoder=get_image_encoder(data.image_encoder, recorded_name))
        if not isinstance(initial_embeddings, GroundedVectors):
            initial_embeddings = load_default_preset() if initial_embeddings is None else load(initial_embeddings)
        arguments = TrainingArguments(
            data=data,
            recipe=resolve_recipe(recipe, None if base_model is None else base_model.config, overrides),
            seed=validate_setting("seed", seed, Annotated[int, msgspec.Meta(ge=0, lt=2**31)]),
            vectors=dict(vectors or {}),
            vector_limit=validate_setting("vector_limit", vector_limit, PositiveInteger | None),
            prealign=prealign,
            base=base_model,
            base_name=None if base is None else get_public_name(base),
            initial_embeddings=initial_embeddings,
            precision=validate_setting("precision", precision, Literal["auto", "float32", "bfloat16"]),
            encoder=None if isinstance(encoder, str) else encoder,
            alignment=alignment,
            loss=loss,
            optimizer=optimizer,
            callbacks=callbacks,
        )
        if arguments.recipe.encoder == "own" and arguments.encoder is None and base is None:
            raise InputError('The encoder "own" needs its Keras layer: call `ig.train` with `encoder=`.')
        return _run_training(arguments, output, distribute, overwrite)
