"""`evaluate`: score models and vector files side by side, with their controls."""

import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import StrPath
from ..images.encoders import is_custom_encoder
from ..pretrained import GroundedVectors, load
from ..pretrained.grounded_vectors import attach_image_encoder
from ..pretrained.loading import is_model_source
from ..progress import logger, set_verbosity, track_progress
from ..tokenization import detect_language, split_languages
from ..vectors import WordVectors, read_vectors
from .metrics import MAIN_METRICS, WORD_TASKS
from .report import Report, Row, compare_with_baselines, compute_mean_row, format_model_label, label_sources
from .retrieval import evaluate_dataset, evaluate_naming, read_labeled_images
from .word_sets import (
    UserFileOptions,
    WordSet,
    list_benchmarks,
    make_names_unique,
    read_user_set,
    split_language_prefix,
)

type LoadedModel = GroundedVectors | WordVectors
type Model = StrPath | LoadedModel
type Models = Mapping[str, LoadedModel]  # by label
type Tables = Mapping[str, WordVectors]  # by language
_DETECTION_WORD_COUNT = 2000  # a vector file's language is detected from this many first words


def _to_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(values)


def _label_models(models: Model | Sequence[Model] | Mapping[str, Model]) -> dict[str, Model]:
    if isinstance(models, Mapping):
        return dict(models)
    if isinstance(models, str) or not isinstance(models, Sequence):
        models = [models]
    labels = iter(label_sources([model for model in models if isinstance(model, str | os.PathLike)]))
    return {
        next(labels) if isinstance(model, str | os.PathLike) else f"model {position}": model
        for position, model in enumerate(models, 1)
    }


def _apply_detected_language(table: WordVectors, label: str, is_required: bool) -> WordVectors:
    """Detect the language of a table marked as English, which is also the default for a table that declares none."""
    if table.language != "en":
        return table
    language = detect_language(table.words[:_DETECTION_WORD_COUNT], load().text, None)
    if language is None and is_required:
        raise InputError(
            f"Cannot detect the language of {label} from its first words. Set `language`, or write en=PATH."
        )
    if language is None or language == table.language:
        return table
    logger.info(f"{label} is scored as {language}, which was detected from its first words.")
    return WordVectors(table.words, table.storage, language, table.origin)


def _load_model(
    label: str, model: Model, language: str | None, requires_language: bool, limit: int | None, revision: str | None
) -> LoadedModel:
    if isinstance(model, GroundedVectors):
        return model
    if isinstance(model, WordVectors):
        return model if language else _apply_detected_language(model, label, is_required=False)
    if is_model_source(model):
        return load(model, revision=revision)
    prefix, path = split_language_prefix(model)
    table = read_vectors(path, language=prefix or language, limit=limit, revision=revision)
    return table if prefix or language else _apply_detected_language(table, label, requires_language)


def _get_text_tables(model: LoadedModel) -> Any:
    return {model.language: model} if isinstance(model, WordVectors) else model.text


def _is_supported(language: str, *models: LoadedModel) -> bool:
    """Return whether one of `models` has `language`, or both languages of a pair such as de-en."""
    return any(set(split_languages(language)) <= set(_get_text_tables(model)) for model in models)


def _load_published_sets(models: Models, tasks: Sequence[str], download: bool) -> list[WordSet]:
    entries = [entry for entry in list_benchmarks() if entry.task in tasks]
    return [entry.load_word_set(download) for entry in entries if _is_supported(entry.language, *models.values())]


def _generate_variants(model: LoadedModel, controls: bool) -> Iterator[tuple[str, Tables]]:
    """Yield new views of one variant at a time, so that their search indexes are freed after use."""
    if isinstance(model, WordVectors):
        yield "plain", {model.language: model}
        return
    if controls:
        yield "text", {language: WordVectors.from_table(text.table) for language, text in model.text.items()}
        yield "whitened", model.whitened()
    yield "grounded", {language: WordVectors.from_table(model[language].table) for language in model.languages}


def _pad_table(table: WordVectors, target_dim: int) -> WordVectors:
    """Zero-pad text vectors to at least `target_dim`, which is how languages of different dimension share a model."""
    return table if table.vector_size >= target_dim else table.project_rows(np.eye(table.vector_size, target_dim))


def _score_set(label: str, variant: str, tables: Tables, word_set: WordSet, compose: bool) -> list[Row]:
    if word_set.missing_reason:
        model_label, metric = format_model_label(label, variant), MAIN_METRICS[word_set.task]
        return [Row(model_label, variant, *word_set.key, metric, missing=word_set.missing_reason)]
    languages = split_languages(word_set.language)
    first, second = tables[languages[0]], tables[languages[-1]]
    first, second = _pad_table(first, second.vector_size), _pad_table(second, first.vector_size)
    measurements = WORD_TASKS[word_set.task](first, second, word_set.items, compose)
    return [Row.from_measurement(label, variant, word_set.key, measurement) for measurement in measurements]


def _score_sets(models: Models, sets: Sequence[WordSet], controls: bool, compose: bool) -> Iterator[Row]:
    """Score each model on the sets in its languages, and add the means."""
    for label, model in models.items():
        if not (supported_sets := [word_set for word_set in sets if _is_supported(word_set.language, model)]):
            continue
        for variant, tables in _generate_variants(model, controls):
            mean_terms: dict[tuple[str, str], list[Row]] = {}
            for word_set in track_progress(supported_sets, format_model_label(label, variant)):
                rows = _score_set(label, variant, tables, word_set, compose)
                yield from rows
                if word_set.in_mean:
                    mean_terms.setdefault((word_set.task, word_set.language), []).append(rows[0])
            yield from map(compute_mean_row, mean_terms.values())


def _validate_tasks(tasks: Sequence[str], has_dataset: bool = False, has_images: bool = False) -> list[str]:
    task_names = _to_list(tasks)
    for task in task_names:
        if not (task in WORD_TASKS or (task == "retrieval" and has_dataset) or (task == "naming" and has_images)):
            raise InputError(
                f"Cannot run {task!r}. Choose from {', '.join(WORD_TASKS)}; with `dataset`, retrieval; "
                "and with `photos`, naming."
            )
    return task_names


def evaluate_published_sets(
    models: Models, tasks: Sequence[str], controls: bool = True, download: bool = True
) -> list[Row]:
    """Score `models` on the published sets. The result is empty if no set is in their languages."""
    sets = _load_published_sets(models, _validate_tasks(tasks), download)
    return compare_with_baselines(_score_sets(models, sets, controls, compose=True))


def evaluate(
    models: Model | Sequence[Model] | Mapping[str, Model],
    *,
    language: str | None = None,
    tasks: Sequence[str] | None = None,
    pairs: StrPath | Sequence[StrPath] = (),
    categories: StrPath | Sequence[StrPath] = (),
    dictionaries: StrPath | Sequence[StrPath] = (),
    photos: StrPath | Sequence[StrPath] = (),
    dataset: StrPath | None = None,
    controls: bool = True,
    compose: bool = True,
    download: bool = True,
    limit: int | None = None,
    revision: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    verbose: int = 1,
    **data_options: Any,
) -> Report:
    """Score models on benchmarks and on your own sets, with coverage, intervals and controls.

    Args:
        models: One or several presets, Hub ids, directories, vector files or loaded vectors. A mapping labels them.
        language: The language of vector files and of your sets; `de=path` sets it for one file. By default it is
            detected from the words, and an ambiguous set is read as English.
        tasks: The published sets to run, from "similarity", "odd-one-out", "categorization" and "translation".
            Defaults to all, or to none if you pass sets or `photos`.
        pairs: Your files of two words and a rating.
        categories: Your files of a word and its category.
        dictionaries: Your files of translations, each as `de-en=path`.
        photos: Directories of labeled images for the naming task. Each has a table with the column `file_name` and
            one column per language, or a subdirectory per label.
        dataset: Also measure retrieval on this dataset's validation images.
        controls: Also score the text vectors of a grounded model.
        compose: Compose out-of-vocabulary words, instead of giving all of them the mean vector.
        download: Download the published sets that are not cached, instead of reporting them as missing.
        limit: Read only this many words of a vector file.
        revision: The models' branch, tag or commit on the Hub.
        encoding: The encoding of your text files, if they have no byte-order mark.
        sheet: The sheet to read, in workbooks that have several.
        verbose: 0 hides progress bars and all messages except warnings.
        data_options: How to read `dataset`, as for `train`. A Keras model as `image_encoder` also encodes `photos`.

    Returns:
        A report with one row per set, metric and model or control.

    >>> from pathlib import Path
    >>> vectors = WordVectors(["cat", "dog", "car"], [[1, 0], [1, 0.2], [0, 1]])
    >>> _ = Path("mine.csv").write_text("cat,dog,9\\ndog,car,3\\ncat,car,2")
    >>> evaluate(vectors, pairs="mine.csv").score("similarity", "en", "mine").score
    100.0
    """
    paths_by_task = {"similarity": pairs, "categorization": categories, "translation": dictionaries}
    user_files = [(task, path) for task, paths in paths_by_task.items() for path in _to_list(paths)]
    photos = _to_list(photos)
    if tasks is None:
        tasks = [] if photos or user_files else list(WORD_TASKS)
    tasks = _validate_tasks(tasks, dataset is not None, bool(photos))
    image_encoder = None
    if is_custom_encoder(data_options.get("image_encoder")):
        image_encoder = data_options.pop("image_encoder")
    if data_options and dataset is None:
        raise InputError(f"`{next(iter(data_options))}` is not an argument of `evaluate`, or requires `dataset`.")

    with set_verbosity(verbose):
        requires_language = any(task in WORD_TASKS for task in tasks)  # the language selects the published sets
        loaded_models = {
            label: _load_model(label, model, language, requires_language, limit, revision)
            for label, model in _label_models(models).items()
        }
        options = UserFileOptions(language, encoding, sheet, ChainMap(*map(_get_text_tables, loaded_models.values())))
        user_sets = [read_user_set(task, path, options) for task, path in user_files]
        for word_set in user_sets:
            if not _is_supported(word_set.language, *loaded_models.values()):
                raise InputError(f"{word_set.name} is read as {word_set.language}, which no model has. Set `language`.")
        image_sets = [read_labeled_images(source, options) for source in photos]
        if len({images.name for images in image_sets}) < len(image_sets):
            raise InputError("The directories in `photos` must have distinct names, since these identify the scores.")
        sets = [*_load_published_sets(loaded_models, tasks, download), *make_names_unique(user_sets, list_benchmarks())]

        grounded_models = {
            label: attach_image_encoder(model, image_encoder)
            for label, model in loaded_models.items()
            if isinstance(model, GroundedVectors)
        }
        if not grounded_models and (image_sets or dataset is not None):
            raise InputError("Scoring images requires a model with caption encoders, not plain vectors.")
        rows = list(_score_sets(loaded_models, sets, controls, compose))
        for label, model in grounded_models.items():
            rows += [row for images in image_sets for row in evaluate_naming(model, images, label, controls)]
        if dataset is not None:
            rows += evaluate_dataset(grounded_models, dataset, {"encoding": encoding, "sheet": sheet, **data_options})
    if not rows:
        raise InputError("No published set is in these languages. Pass your own data with `pairs` or `dataset`.")
    return Report(compare_with_baselines(rows))
