"""The image tasks: retrieval between captions and images, and naming, which retrieves a label for each image."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError
from ..files import StrPath, compute_digest
from ..images.decoding import list_images
from ..images.features import extract_features
from ..immutable import Array
from ..pretrained import GroundedVectors
from ..pretrained.image_search import get_model_image_encoder
from ..pretrained.provenance import LOCAL_DATASET
from ..pretrained.visual_embeddings import VisualEmbeddings
from ..progress import logger
from ..spreadsheets import WORKBOOK_SUFFIXES
from ..tokenization import check_language, get_language_record, split_words
from ..vectors.linalg import FREQUENT_WORD_COUNT, fit_ridge, l2_normalize
from ..vectors.matrices import DenseRows, ProjectedRows
from ..vectors.search import NormalizedRows, find_nearest
from .metrics import Measurement, measure_accuracy
from .report import Row
from .statistics import bootstrap_ratio
from .word_sets import UserFileOptions, split_language_prefix

if TYPE_CHECKING:
    from ..data import CaptionSet

type Labels = dict[str, list[list[str]]]  # by language, a list of labels for each image path
_RECALL_CUTOFFS, _NAMING_CUTOFFS = (1, 5, 10), (1, 5)  # the k of r@k and of p@k
_LABEL_COLUMNS = ("label", "name", "word", "class", "category")
_TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
_UNSPECIFIED = ""  # the key of labels whose language is not specified
_CONTROL_PENALTY = 0.01  # of the ridge regression in the text control


def _measure_recall(captions: Array, image_indices: Array, images: Array) -> Iterator[Measurement]:
    """Measure recall in both directions. Images are resampled, since the captions of one image are dependent."""
    is_covered = ~np.isnan(captions[:, 0])
    vectors, targets, max_cutoff = captions[is_covered], image_indices[is_covered], max(_RECALL_CUTOFFS)
    image_hits = find_nearest(NormalizedRows(images), vectors, max_cutoff)[0] == targets[:, None]
    nearest_captions = find_nearest(NormalizedRows(vectors), images, max_cutoff)[0]
    caption_hits = targets[nearest_captions] == np.arange(len(images))[:, None]
    counts, covered_counts = (np.bincount(indices, minlength=len(images)) for indices in (image_indices, targets))
    masks = is_covered, np.zeros_like(is_covered)  # no caption counts as composed
    for k in _RECALL_CUTOFFS:
        hits = np.bincount(targets, image_hits[:, :k].any(1), len(images))
        statistics = bootstrap_ratio(hits, counts), bootstrap_ratio(hits, covered_counts)
        yield Measurement(f"caption to image r@{k}", *statistics, *masks, len(images))
    for k in _RECALL_CUTOFFS:
        hits = caption_hits[:, :k].any(1)
        statistics = bootstrap_ratio(hits, counts > 0), bootstrap_ratio(hits, covered_counts > 0)
        yield Measurement(f"image to caption r@{k}", *statistics, *masks, len(captions))


def evaluate_retrieval(model: GroundedVectors, images: CaptionSet, label: str, name: str = "validation") -> list[Row]:
    """Score retrieval in each language of `model` that has captions. `label` names the model, and `name` the set."""
    image_vectors, rows = model.encode_images(images.get_features()), []
    for language in filter(images.captions.__contains__, model.languages):
        texts, image_indices = images.flatten_captions(language)
        if texts:
            set_key = "retrieval", language, name
            results = _measure_recall(model.encode(texts, language, missing="nan"), image_indices, image_vectors)
            rows += [Row.from_measurement(label, "grounded", set_key, result) for result in results]
    return rows


def _format_set_name(dataset_name: str, split: str, images: CaptionSet) -> str:
    """Name a retrieval set. Local datasets are anonymous, so a digest of images and captions distinguishes them."""
    if dataset_name == LOCAL_DATASET:  # no space precedes the digest, since `remove_local_names` keeps the last word
        rows = sorted(zip(map(bytes.hex, images.keys), *images.captions.values(), strict=True))
        return f"{dataset_name} {split}-{compute_digest(rows)[:8]}"
    return f"{dataset_name} {split}"


def evaluate_dataset(models: Mapping[str, GroundedVectors], dataset: Any, options: Mapping[str, Any]) -> Iterator[Row]:
    """Score retrieval on a dataset's validation images. All models get one set name, so that they are compared."""
    from ..data import DataSettings, load_captions

    name, split = "", options.get("validation_split") or "validation"
    for label, model in models.items():
        settings = DataSettings(dataset, **{"image_encoder": model.custom_image_encoder, **options})
        data = load_captions(settings, str(model.image_encoder), model.languages, validation_only=True)
        if data.image_encoder != model.image_encoder:
            raise InputError(f"{label} predicts features from {model.image_encoder}, not from {data.image_encoder}.")
        name = name or _format_set_name(data.description["name"], split, data.validation)
        yield from evaluate_retrieval(model, data.validation, label, name)


@dataclass(frozen=True)
class LabeledImages:
    name: str
    paths: list[Path]
    labels: Labels


def _read_label_table(path: Path, languages: Collection[str], options: UserFileOptions) -> tuple[list[Path], Labels]:
    from ..data.caption_files import ReadOptions, read_caption_file
    from ..data.columns import FILE_COLUMNS, find_column, find_text_columns, read_texts

    table = read_caption_file(path, ReadOptions(_LABEL_COLUMNS, options.encoding, options.sheet), [])
    names = find_text_columns(table.schema)
    aliases = {language: [language, *get_language_record(language).names] for language in sorted(languages)}
    label_columns = {language: column for language in aliases if (column := find_column(names, aliases[language]))}
    if not label_columns and (column := find_column(names, _LABEL_COLUMNS)):
        label_columns = {_UNSPECIFIED: column}
    if not (file_column := find_column(names, FILE_COLUMNS)) or not label_columns:
        raise InputError(f"{path} requires the column file_name, and labels under {' or '.join([*aliases, 'label'])}.")
    if [] in (file_names := read_texts(table, [file_column])):
        raise InputError(f"{path}, data row {file_names.index([]) + 1}: the image's file name is missing.")
    logger.info(f"{path.name}: took {len(table):,} rows of columns {file_column}, {', '.join(label_columns.values())}.")
    labels = {language: read_texts(table, [column]) for language, column in label_columns.items()}
    return [path.parent / file_name for file_name, *_ in file_names], labels


def _read_label_directories(directory: Path) -> tuple[list[Path], Labels]:
    all_paths = list_images(directory)
    if not (paths := [path for path in all_paths if path.parent != directory]):
        raise InputError(f"{directory} requires a table of file_name and label, or a subdirectory for each label.")
    if len(paths) < len(all_paths):
        logger.warning(f"{directory}: skipped {len(all_paths) - len(paths):,} images outside the labels' directories.")
    return paths, {_UNSPECIFIED: [[path.relative_to(directory).parts[0].replace("_", " ")] for path in paths]}


def read_labeled_images(source: StrPath, options: UserFileOptions) -> LabeledImages:
    """Read a table of images and labels, a directory with one such table, or one with a subdirectory per label."""
    prefix, name = split_language_prefix(source)
    path = Path(name).expanduser()
    table_paths = [path]
    if path.is_dir():
        table_paths = sorted(file for file in path.glob("[!.~]*") if file.suffix.lower() in _TABLE_SUFFIXES)
    if len(table_paths) > 1:
        raise InputError(f"{path} contains several tables. Pass the one with the labels, such as {table_paths[0]}.")
    if table_paths:
        languages = [check_language(prefix)] if prefix else options.tables
        paths, labels = _read_label_table(table_paths[0], languages, options)
    else:
        paths, labels = _read_label_directories(path)
    if _UNSPECIFIED in labels:
        words = [label for row in labels[_UNSPECIFIED] for label in row]
        labels = {check_language(prefix or options.resolve_language(name, words)): labels[_UNSPECIFIED]}
    if unsupported := set(labels) - set(options.tables):
        raise InputError(f"The labels of {path} are read as {min(unsupported)}, which no model has. Set `language`.")
    if not (labels := {language: rows for language, rows in labels.items() if len(set().union(*rows)) > 1}):
        raise InputError(f"{path} requires at least two distinct labels.")
    return LabeledImages(Path(os.path.abspath(path)).stem, paths, labels)


def _create_text_control(model: GroundedVectors, language: str) -> GroundedVectors:
    """Replace each word's visual vector by its best linear prediction from the word's text vector.

    Zeroing the visual vectors would overstate their effect, since the caption encoder was trained to rely on them.
    """
    text, visual = model.text[language], model.looks[language]
    frequent_vectors = text.get_rows(slice(FREQUENT_WORD_COUNT))
    center = frequent_vectors.mean(0)
    matrix = fit_ridge(frequent_vectors - center, visual.get_word_rows(1.0)[:FREQUENT_WORD_COUNT], _CONTROL_PENALTY)
    predictions = DenseRows(l2_normalize(ProjectedRows(text.storage, matrix, center).to_array()))
    visualness = visual.visualness[visual.visual_row_indices]
    embeddings = VisualEmbeddings(predictions, visualness, np.arange(len(text), dtype=np.int32))
    return replace(model, text={language: text}, looks={language: embeddings})


def _measure_naming(
    model: GroundedVectors, language: str, images: LabeledImages, image_vectors: Array
) -> Iterator[Measurement]:
    """Measure precision. Any label of an image is correct, and a label without a vector is never predicted."""
    labels = images.labels[language]
    rows = np.arange(len(labels)).repeat(list(map(len, labels)))  # one entry per pair of an image and a label
    names, label_ids = np.unique([label for row in labels for label in row], return_inverse=True)
    paths = [str(images.paths[row]) for row in rows]
    _, first_pairs, image_ids = np.unique(paths, return_index=True, return_inverse=True)
    vectors = model.encode(names.tolist(), language, missing="nan")
    has_vector, text = ~np.isnan(vectors[:, 0]), model.text[language]
    in_vocabulary = has_vector & [all(word in text for word in split_words(name)) for name in names.tolist()]
    queries = image_vectors[rows[first_pairs]]
    nearest = find_nearest(NormalizedRows(vectors[has_vector]), queries, max(_NAMING_CUTOFFS))[0]
    predicted_pairs = np.arange(len(first_pairs))[:, None] * len(names) + np.flatnonzero(has_vector)[nearest]
    hits = np.isin(predicted_pairs, image_ids * len(names) + label_ids)
    is_covered = np.bincount(image_ids, in_vocabulary[label_ids]) > 0
    is_composed = (np.bincount(image_ids, has_vector[label_ids]) > 0) & ~is_covered
    for k in _NAMING_CUTOFFS:
        yield measure_accuracy(f"p@{k}", hits[:, :k].any(1), is_covered, is_composed, len(names))


def evaluate_naming(model: GroundedVectors, images: LabeledImages, label: str, controls: bool) -> Iterator[Row]:
    if not (languages := [language for language in model.languages if language in images.labels]):
        return
    image_vectors = model.encode_images(extract_features(images.paths, get_model_image_encoder(model), strict=True))
    # A custom encoder has its word vectors inside the Keras model, where the control cannot replace them.
    has_control = controls and model.visual_width and model.config.encoder != "own"
    for language in languages:
        variants = {"text": _create_text_control(model, language)} if has_control else {}
        for variant, variant_model in (variants | {"grounded": model}).items():
            for measurement in _measure_naming(variant_model, language, images, image_vectors):
                yield Row.from_measurement(label, variant, ("naming", language, images.name), measurement)
