"""Read the saved format. Shapes are validated on opening, and a language's arrays are read on first use."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .. import hub, limits
from ..errors import InputError
from ..files import StrPath
from ..immutable import Array, freeze_arrays
from ..tokenization import PRESETS
from ..vectors import WordVectors
from ..vectors.tables import deserialize_rows, deserialize_table
from .config import Config
from .manifest import (
    CONFIG_FILE,
    PRESET_DIRECTORY,
    DataFile,
    Fetch,
    InMemoryFile,
    Manifest,
    parse_manifest,
    read_manifest,
)
from .provenance import LOCAL_MODEL
from .state import ByLanguage, LazyMapping, ModelState, get_visual_embeddings
from .visual_embeddings import VisualEmbeddings

PRESET_PREFIX = "preset:"
DEFAULT_MODEL = PRESET_PREFIX + PRESETS[-1]
_MISSING = np.empty(0)  # substitutes for an absent tensor, and fails every check of shapes
_OPEN_ATTEMPTS = 20  # while concurrent saves delete the files
_File = DataFile | InMemoryFile


def _read_alignment(file: _File) -> dict[str, Array]:
    alignment = file.tensors.get("alignment", _MISSING)
    if alignment.ndim != 2 or not 0 < min(alignment.shape) <= max(alignment.shape) <= limits.EMBEDDING_DIM:
        raise InputError(f"{file.path} is damaged: it contains no alignment matrix of a valid shape.")
    tensors = file.read_verified()
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise InputError(f"{file.path} is damaged: the alignment or a center has values that are not finite.")
    return tensors


def _open_text_tables(files: Mapping[str, _File], weights: Mapping[str, Array]) -> Mapping[str, WordVectors]:
    for language, file in files.items():
        dim = deserialize_rows(file.tensors, file.path).shape[1]
        if dim > len(weights["alignment"]) or weights.get(f"{language}.centre", _MISSING).shape != (dim,):
            raise InputError(f"{file.path} is damaged: its {dim} dimensions do not fit the alignment.")

    def read_table(language: str) -> WordVectors:
        file = files[language]
        return WordVectors.from_table(deserialize_table(file.read_verified(), file.metadata, file.path, language))

    return ByLanguage(files, read_table)


def _read_axes(file: _File) -> Array:
    if file.tensors.get("axes", _MISSING).ndim != 2:
        raise InputError(f"{file.path} is damaged: it contains no visual axes.")
    return file.read_verified()["axes"]


def _read_visual_embeddings(file: _File, delta_file: _File | None, visual_dim: int) -> VisualEmbeddings:
    tensors = file.read_verified()
    rows, delta_indices, deltas = deserialize_rows(tensors, file.path), np.empty(0, np.int32), None
    if delta_file:
        delta_tensors = delta_file.read_verified()
        delta_indices, deltas = delta_tensors.get("changed", _MISSING), deserialize_rows(delta_tensors, delta_file.path)
    if rows.shape[1] != visual_dim:
        raise InputError(f"{file.path} is damaged: its {rows.shape[1]} dimensions do not fit the visual axes.")
    visualness, row_indices = tensors.get("visualness", _MISSING), tensors.get("look_of", _MISSING)
    try:
        return VisualEmbeddings(rows, visualness, row_indices, delta_indices, deltas)
    except InputError as error:
        raise InputError(f"{file.path} is damaged: {error}") from None


def _read_encoders(file: _File, config: Config, languages: Sequence[str], input_dim: int) -> Mapping[str, Array]:
    """Read the caption encoders of `languages`, whose inputs are grounded vectors of `input_dim` dimensions."""
    prefixes = (*languages, "image_mean", "alignment", "aligned")  # the last two belong to a custom alignment
    names = [name for name in file.tensors if name.split(".")[0] in prefixes]
    units = file.tensors.get("image_mean", _MISSING).size
    expected_shapes = {
        "mean": {"gate": (input_dim, 1), "kernel": (input_dim, units), "bias": (units,)},
        "lstm": {"kernel": (input_dim, 4 * units), "recurrent_kernel": (units, 4 * units), "bias": (4 * units,)},
    }.get(str(config.encoder))
    for language in languages:
        shapes = {name.split(".")[1]: file.tensors[name].shape for name in names if name.startswith(f"{language}.")}
        if expected_shapes and shapes != expected_shapes:
            raise InputError(f"{file.path} is damaged: the {language} encoder does not fit the alignment.")
    tensors = file.read_verified()
    return freeze_arrays({name: tensors[name] for name in names})


def _deserialize_model(
    manifest: Manifest, open_file: Callable[[str], _File], languages: Sequence[str] | None, is_remote: bool = False
) -> ModelState:
    """Build a model from its files. With `is_remote`, the encoders' file is not even opened until it is used."""
    config, files = manifest.config, manifest.files
    languages = list(languages or files.text)
    if missing_languages := [language for language in languages if language not in files.text]:
        raise InputError(f"The model has no language {missing_languages[0]!r}. It has: {', '.join(files.text)}.")
    weights = _read_alignment(open_file(files.alignment))
    axes = _read_axes(open_file(files.axes)) if files.axes else None
    visual_dim = 0 if axes is None else len(axes)
    grounded_dim = weights["alignment"].shape[1] + (visual_dim if config.visual_weight else 0)
    text_files, visual_files, delta_files = (
        {language: open_file(names[language]) for language in languages if language in names}
        for names in (files.text, files.looks, files.changes)
    )
    encoders = LazyMapping(lambda: _read_encoders(open_file(files.encoders), config, languages, grounded_dim))

    def read_visual_embeddings(language: str) -> VisualEmbeddings:
        return _read_visual_embeddings(visual_files[language], delta_files.get(language), visual_dim)

    return ModelState(
        _open_text_tables(text_files, weights),
        weights["alignment"],
        {language: weights[f"{language}.centre"] for language in languages},
        encoders if is_remote else dict(encoders),
        config,
        ByLanguage(visual_files, read_visual_embeddings),
        axes,
        manifest.info,
    )


def open_in_memory(manifest_content: Any, file_contents: Mapping[str, tuple[dict[str, Array], Any]]) -> ModelState:
    """Open the result of `save_in_memory`."""
    manifest = parse_manifest(manifest_content, path := Path("the pickle"))
    return _deserialize_model(manifest, lambda name: InMemoryFile(path, *file_contents[name]), None)


def _open_model(
    config_path: Path, fetch: Fetch, languages: Sequence[str] | None, is_remote: bool = False, is_trusted: bool = False
) -> ModelState:
    manifest = read_manifest(config_path, fetch)
    saved_languages = list(manifest.files.text)

    def open_file(name: str) -> DataFile:
        return DataFile(fetch(name), saved_languages, is_trusted)

    return _deserialize_model(manifest, open_file, languages, is_remote)


def _open_local_model(config_path: Path, languages: Sequence[str] | None) -> ModelState:
    """Open the model of `config_path`. Retry if a concurrent save deletes a file that the config named."""
    for _ in range(_OPEN_ATTEMPTS - 1):
        with suppress(FileNotFoundError):
            return _open_model(config_path, config_path.parent.joinpath, languages)
    return _open_model(config_path, config_path.parent.joinpath, languages)


def verify_model(config_path: Path, fetch: Fetch) -> None:
    """Raise an `InputError` unless every part of a model that was just written can be opened."""
    model = _open_model(config_path, fetch, None, is_trusted=True)
    for language in model.text:
        _ = get_visual_embeddings(model, language) if model.looks else model.text[language]


def get_repo_id(namespace: str, combination: str) -> str:
    """Return the repository in `namespace` of the model for a `combination` of languages, such as "en-de"."""
    return f"{namespace}/interlingual-grounding-{combination}"


def find_preset(source: StrPath) -> str | None:
    """Return the name of the preset that `source` refers to. A name that is also a model's directory is ambiguous."""
    if not isinstance(source, str) or (name := source.removeprefix(PRESET_PREFIX)) not in PRESETS:
        return None
    if name == source and Path(name, CONFIG_FILE).is_file():
        raise InputError(
            f"{name} is both a preset and a model directory here. Write ./{name} for the directory, or "
            f"{PRESET_PREFIX}{name} for the preset."
        )
    return name


def is_model_source(source: StrPath) -> bool:
    """Return whether `source` is for `load`, and not for `read_vectors`."""
    path = Path(source).expanduser()
    return bool(find_preset(source)) or path.is_dir() or (hub.is_repo_id(os.fspath(source)) and not path.exists())


def get_public_name(source: StrPath) -> str:
    """Return the name of a preset or a Hub repository. Even the last part of a local path may be private."""
    return find_preset(source) or (LOCAL_MODEL if Path(source).expanduser().exists() else os.fspath(source))


def open_source(
    source: StrPath, revision: str | None = None, namespace: str | None = None, languages: Sequence[str] | None = None
) -> ModelState:
    """Open a preset, a directory or a Hub repository. The arguments are those of `load`."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"`source` must be a preset's name, a path or a Hub id. Received: {type(source).__name__}.")
    preset = None if namespace else find_preset(source)
    name = get_repo_id(namespace, os.fspath(source).removeprefix(PRESET_PREFIX)) if namespace else os.fspath(source)
    path = Path(name).expanduser()
    if preset or (path.is_dir() and not namespace):
        config_path = PRESET_DIRECTORY / f"{preset}.json" if preset else path / CONFIG_FILE
        if revision is not None:
            raise InputError(f"{name} is not on the Hub, so it has no revision {revision!r}.")
        if not config_path.is_file():
            raise InputError(f"{path} has no {CONFIG_FILE}, so it is no model. Training writes one after an epoch.")
        model = _open_local_model(config_path, languages)
        model.source_directory = None if preset else path.resolve()
        return model
    if path.is_file():
        raise InputError(f"{name} is a file, not a model. `read_vectors` opens vector files.")
    if not hub.is_repo_id(name):
        raise InputError(f"{name} is not a directory, a Hub id (owner/name) or a preset ({', '.join(PRESETS)}).")
    try:
        config_path = hub.download_file(name, CONFIG_FILE, revision)
    except InputError as error:
        if namespace or revision:
            raise
        raise InputError(f"There is no directory {path.absolute()}, and on the Hub: {error}") from None
    commit = config_path.parent.name  # all files then come from one commit, and a cached file needs no request
    return _open_model(config_path, lambda file: hub.download_file(name, file, commit), languages, is_remote=True)
