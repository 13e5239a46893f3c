"""Write the saved format: `config.json`, content-addressed safetensors files, the card and the license.

A save stages its files and opens them as a model. It then moves them beside the old ones and replaces the config, which
is the only file that names them. So whatever saves also loads, and a crash leaves the old model or the new.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..errors import InputError
from ..files import commit_file, create_staging_directory, format_json, lock_directory, read_user_document
from ..immutable import Array
from ..progress import logger
from ..vectors.tables import serialize_rows, serialize_table
from ..vectors.tensors import TensorFile, save_tensors
from .loading import verify_model
from .manifest import CARD_FILE, CONFIG_FILE, RUN_FILE, DataFile, Files, Manifest, compute_file_name, read_manifest
from .model_card import LICENSE_FILE, NOTICE_FILE, render_license, render_model_card
from .provenance import validate_info
from .state import ModelState


def _serialize_model(
    model: ModelState, store_file: Callable[..., str], reused_files: Files | None = None, has_card: bool = False
) -> Manifest:
    """Call `store_file(prefix, tensors, metadata=None)`, which returns a file name, for every data file of `model`."""
    info = validate_info(model.info)
    text_files, visual_files, delta_files = {}, {}, {}
    if reused_files:
        text_files, visual_files = reused_files.text, reused_files.looks
    else:
        for language, vectors in model.text.items():
            text_files[language] = store_file(f"text-{language}", *serialize_table(vectors.table))
    for language, embeddings in model.looks.items():
        if not reused_files:
            tensors = serialize_rows(embeddings.initial_vectors) | {"visualness": embeddings.initial_visualness}
            tensors["look_of"] = embeddings.visual_row_indices.astype("i4")
            visual_files[language] = store_file(f"looks-{language}", tensors)
        if embeddings.deltas is not None and len(embeddings.delta_rows):
            tensors = serialize_rows(embeddings.deltas) | {"changed": embeddings.delta_rows.astype("i4")}
            delta_files[language] = store_file(f"changes-{language}", tensors)
    centers = {f"{language}.centre": model.centres[language] for language in model.languages}
    files = Files(
        text=text_files,
        alignment=store_file("alignment", {"alignment": model.alignment, **centers}),
        encoders=store_file("encoders", dict(model.encoders)),
        looks=visual_files,
        changes=delta_files,
        axes=None if model.visual_axes is None else store_file("axes", {"axes": model.visual_axes}),
    )
    return Manifest(config=model.config, files=files, info=info, has_card=has_card)


def save_in_memory(model: ModelState) -> tuple[Any, dict[str, tuple[dict[str, Array], Any]]]:
    """Return the saved format as plain values: the manifest, and the tensors and metadata by file name."""
    file_contents = {}

    def store_file(prefix: str, tensors: dict[str, Array], metadata: Any = None) -> str:
        name = f"{prefix}-{0:016}.safetensors"  # hashing would make pickling slower
        file_contents[name] = tensors, metadata
        return name

    return msgspec.to_builtins(_serialize_model(model, store_file)), file_contents


def write_files(
    model: ModelState,
    directory: Path,
    documents: Mapping[str, bytes],
    config_name: str = CONFIG_FILE,
    reused_files: Files | None = None,
    has_card: bool = True,
) -> Files:
    """Validate a model, and write it to `directory`.

    Args:
        model: The model to write.
        directory: The target directory.
        documents: The content of the card and the license, by file name.
        config_name: The file name of the manifest.
        reused_files: Files in `directory` with this model's text and visual tables, which are slow to hash.
        has_card: Whether the README in `directory` is the model's card.
    """

    def stage_file(prefix: str, tensors: Mapping[str, Array], metadata: Any = None) -> str:
        name = compute_file_name(prefix, tensors, metadata, model.languages)
        with suppress(InputError, FileNotFoundError):
            if DataFile(directory / name, model.languages).is_intact():
                return name
        save_tensors(staging / name, tensors, metadata)
        return name

    def locate_file(name: str) -> Path:
        return staging / name if (staging / name).exists() else directory / name

    with create_staging_directory(directory) as staging:
        manifest = _serialize_model(model, stage_file, reused_files, has_card)
        # A lone surrogate becomes its JSON escape.
        config = format_json(msgspec.to_builtins(manifest)).encode(errors="backslashreplace")
        for name, content in {**documents, config_name: config}.items():
            (staging / name).write_bytes(content)
        try:
            verify_model(staging / config_name, locate_file)
        except InputError as error:
            reason = str(error).partition(" is damaged: ")[2] or str(error).replace(str(staging), "")
            raise InputError(f"The model would not load, so it was not saved: {reason}") from None
        for name in [*manifest.files.list_names(), config_name, *documents]:
            if (staging / name).exists():
                commit_file(staging / name, directory / name)
    return manifest.files


def _has_equal_alignment(model: ModelState, manifest: Manifest, directory: Path) -> bool:
    with suppress(InputError, FileNotFoundError):
        tensors = TensorFile(directory / manifest.files.alignment).tensors
        return np.array_equal(tensors.get("alignment", ()), model.alignment)
    return False


def _read_user_card(directory: Path, manifest: Manifest | None) -> bytes | None:
    """Return the user's card. A README that predates the model may be private, so it needs a YAML header to count."""
    card = read_user_document(directory / CARD_FILE)
    has_header = card is not None and card.removeprefix(b"\xef\xbb\xbf").startswith(b"---")
    return card if has_header or (manifest is not None and manifest.has_card) else None


def read_user_documents(model: ModelState) -> dict[str, bytes]:
    """Return the card and the license that a user edited in the directory that `model` was loaded from or saved to."""
    directory = model.source_directory
    if directory is None or not (directory / CONFIG_FILE).is_file():
        return {}
    manifest = read_manifest(directory / CONFIG_FILE)
    if not _has_equal_alignment(model, manifest, directory):  # another model has been saved there since
        return {}
    documents = {
        CARD_FILE: _read_user_card(directory, manifest),
        LICENSE_FILE: read_user_document(directory / LICENSE_FILE),
    }
    return {name: content for name, content in documents.items() if content is not None}


def create_documents(
    model: ModelState, user_documents: Mapping[str, bytes], repo_id: str | None = None, license: str | None = None
) -> dict[str, bytes]:
    """Return the card and the license. Beside a user's license file, the inherited terms go to a notice file."""
    terms_name = NOTICE_FILE if LICENSE_FILE in user_documents else LICENSE_FILE
    generated = {CARD_FILE: render_model_card(model, repo_id, license), terms_name: render_license(model, license)}
    return {name: text.encode() for name, text in generated.items()} | dict(user_documents)


def _check_replaceable(model: ModelState, previous: Manifest | None, directory: Path) -> None:
    """Refuse to replace another model's training run, or a model by a subset of its languages."""
    is_same_run = previous is not None and "run" in model.info and model.info["run"] == previous.info.get("run")
    is_same_model = previous is not None and _has_equal_alignment(model, previous, directory)
    lost_languages = [language for language in previous.files.text if language not in model.text] if previous else []
    advice = "Choose another directory, or pass `overwrite=True`."
    if lost_languages and (is_same_run or is_same_model):
        raise InputError(
            f"Saving this part of the model in {directory} would delete its other languages "
            f"({', '.join(lost_languages)}). {advice}"
        )
    if (directory / RUN_FILE).exists() and not (is_same_run and is_same_model):
        raise InputError(f"{directory} contains the training run of another model, which saving would delete. {advice}")


def save_model(
    model: ModelState, directory: Path, overwrite: bool = False, previous_files: Files | None = None
) -> Files:
    """Save a model with its documents. `previous_files` is the result of saving an earlier epoch of the same run."""
    model.info = validate_info(model.info)
    with lock_directory(directory, "save"):
        previous = read_manifest(directory / CONFIG_FILE) if (directory / CONFIG_FILE).exists() else None
        if not overwrite:
            _check_replaceable(model, previous, directory)
        names = CARD_FILE, LICENSE_FILE, NOTICE_FILE
        edited = {name: content for name in names if (content := read_user_document(directory / name)) is not None}
        documents = create_documents(model, read_user_documents(model) | edited)
        if CARD_FILE in edited and previous_files is None:
            logger.info(f"Kept {directory / CARD_FILE}, which was edited. Delete it to have the card generated again.")
        files = write_files(
            model,
            directory,
            {name: content for name, content in documents.items() if name not in edited},
            reused_files=previous_files if previous and previous.files == previous_files else None,
            has_card=CARD_FILE not in edited or _read_user_card(directory, previous) is not None,
        )
        for name in set(previous.files.list_names() if previous else ()) - set(files.list_names()):
            with suppress(OSError):  # Windows cannot delete a mapped file
                (directory / name).unlink()
    return files
