"""A run's state on disk, beside its best model: the fingerprints that identify the run, and its checkpoint."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..data import Dataset
from ..data.batching import CaptionVocabulary
from ..errors import InputError
from ..files import compute_digest, read_json, write_atomically, write_json
from ..immutable import Array
from ..pretrained import GroundedVectors
from ..pretrained.config import convert_numpy_scalar
from ..pretrained.manifest import CONFIG_FILE, RUN_FILE, read_manifest
from ..pretrained.provenance import Epoch
from ..pretrained.visual_embeddings import VisualEmbeddings
from ..vectors import WordVectors
from ..vectors.tables import serialize_rows, serialize_table
from .initial_state import InitialState
from .recipes import TrainingArguments

METHOD_VERSION = 4  # raise this with any change to the code that would make an interrupted run end differently
CHECKPOINT_FILE = "checkpoint.npz"
_RUN_KIND = "interlingual-grounding run"  # marks a run.json as this package's


def _hash_tables(tables: Mapping[str, WordVectors]) -> str:
    return compute_digest([compute_digest(*serialize_table(table.table)[0].values()) for table in tables.values()])


def _hash_visual_embeddings(looks: Mapping[str, VisualEmbeddings]) -> str:
    arrays = []
    for table in looks.values():
        arrays += [*serialize_rows(table.initial_vectors).values(), table.initial_visualness, table.visual_row_indices]
        arrays += [table.delta_rows, *(() if table.deltas is None else serialize_rows(table.deltas).values())]
    return compute_digest(*arrays)


def hash_model(model: GroundedVectors) -> str:
    weights = [model.alignment, *model.centres.values(), *(model.encoders[name] for name in sorted(model.encoders))]
    config = msgspec.to_builtins(model.config)
    return compute_digest(config, _hash_tables(model.text), _hash_visual_embeddings(model.looks), *weights)


def hash_argument(value: Any) -> Any:
    """Convert an argument of `train` to JSON values. A Keras object becomes a digest of its config and weights."""
    if isinstance(value, Mapping):
        return {key: hash_argument(item) for key, item in value.items()}
    if not callable(value) and not hasattr(value, "get_config"):
        return os.fspath(value) if isinstance(value, Path) else convert_numpy_scalar(value)
    from ..modeling.serialization import flatten_config, serialize_object

    weights = value.get_weights() if hasattr(value, "get_weights") and value.built else []
    return compute_digest(flatten_config(serialize_object(value)), *weights)


def compute_run_identity(
    arguments: TrainingArguments, data: Dataset, state: InitialState, captions: Mapping[str, CaptionVocabulary]
) -> dict[str, Any]:
    """Collect everything that a run's result depends on. Paths are excluded, so inputs may move before a resumption.

    `state` is the one before any word was added. The values of keys that begin with "the" are not shown to users.
    """
    splits = [split for vocabulary in captions.values() for split in (vocabulary.train, vocabulary.validation)]
    image_keys = [np.frombuffer(b"".join(images.keys), np.uint8) for images in (data.train, data.validation)]
    return {
        **vars(arguments.recipe),
        "seed": arguments.seed,
        "precision": arguments.precision,
        "languages": list(state.text),
        "the package's method of training": METHOD_VERSION,
        "the data": compute_digest(
            *image_keys,
            [[entry.rows for entry in vocabulary.entries] for vocabulary in captions.values()],
            *(array for split in splits for array in (split.tokens, split.lengths, split.image_indices)),
        ),
        "the table of text vectors": _hash_tables(state.text),
        "the table of looks": _hash_visual_embeddings(state.looks),
        "the base model": None if arguments.base is None else hash_model(arguments.base),
        "the encoder's layer": hash_argument(arguments.encoder),
        "the alignment's layer": hash_argument(arguments.alignment),
        "the loss": hash_argument(arguments.loss),
        "the optimizer": hash_argument(arguments.optimizer),
    }


@dataclass
class Progress:
    """The part of a checkpoint that is not a Keras variable."""

    step: int = 0
    best_epoch: int | None = None
    history: list[Epoch] = field(default_factory=list)


class RunDirectory:
    """The output directory of a run with this `identity`. With `overwrite`, its present content is ignored."""

    def __init__(self, path: Path, identity: dict[str, Any], overwrite: bool) -> None:
        self.path, self._identity, self._overwrite = path, identity, overwrite
        self.fingerprint, self._checkpoint_path = compute_digest(identity), path / CHECKPOINT_FILE
        self.progress = Progress()

    def _read_record(self) -> dict[str, Any]:
        """Return the content of run.json, or an empty dict if there is no run."""
        path = self.path / RUN_FILE
        if not path.exists() and not self._checkpoint_path.exists():
            return {}
        record = read_json(path) if path.exists() else None
        if not isinstance(record, dict) or record.get("kind") != _RUN_KIND:
            foreign_path = path if path.exists() else self._checkpoint_path
            raise InputError(f"{foreign_path} is not from a run of this package. Choose another `output`.")
        return record

    def _write_record(self, **state: Any) -> None:
        write_json(self.path / RUN_FILE, {"kind": _RUN_KIND, "identity": self._identity, **state})

    def _read_model_fingerprint(self) -> str | None:
        """Return the fingerprint of the run that wrote the model: "" if it is unknown, None if there is no model."""
        path = self.path / CONFIG_FILE
        return read_manifest(path).info.get("run", "") if path.exists() else None

    def _is_resumable(self) -> bool:
        return self._read_record().get("identity") == self._identity and not self._overwrite

    def is_finished(self) -> bool:
        is_recorded = self._is_resumable() and self._read_record()["finished"]
        return bool(is_recorded) and self._read_model_fingerprint() == self.fingerprint

    def check_replaceable(self) -> None:
        """Raise an `InputError` if the directory contains another run or model, unless `overwrite` is set."""
        record, model_fingerprint = self._read_record(), self._read_model_fingerprint()
        if self._overwrite:
            return
        advice = "Choose another `output`, or pass `overwrite=True` to start again."
        has_results = model_fingerprint is not None or self._checkpoint_path.exists()
        if record and record["identity"] != self._identity and has_results:
            old, new = record["identity"], self._identity
            differences = [
                f"{key} differs" if key.startswith("the ") else f"{key} was {old.get(key)} and is now {new[key]}"
                for key in new
                if old.get(key) != new[key] and (key in old or key.startswith("the "))
            ]
            raise InputError(f"{self.path} contains a different run: {'; '.join(differences)}. {advice}")
        if model_fingerprint not in (None, self.fingerprint, record.get("replaces")):
            raise InputError(f"{self.path} already contains a model that this run did not write. {advice}")

    def begin_run(self) -> None:
        # A checkpoint belongs to the best model so far. If that has been replaced, the run starts again.
        checkpoint, model_fingerprint = self.load_checkpoint(), self._read_model_fingerprint()
        if checkpoint is None or (checkpoint[1].best_epoch is not None and model_fingerprint != self.fingerprint):
            self._checkpoint_path.unlink(missing_ok=True)
        self._write_record(finished=False, replaces=model_fingerprint)

    def finish_run(self) -> None:
        self._write_record(finished=True)
        self._checkpoint_path.unlink(missing_ok=True)

    def save_checkpoint(self, variables: list[Any], progress: Progress) -> None:
        # NumPy fetches and writes one variable at a time, whereas safetensors needs a copy of all of them at once.
        with write_atomically(self._checkpoint_path) as temporary_path:
            np.savez(temporary_path, *variables, progress=json.dumps(vars(progress)), allow_pickle=False)

    def load_checkpoint(self) -> tuple[Iterator[Array], Progress] | None:
        if not self._is_resumable() or not self._checkpoint_path.exists():
            return None
        try:
            archive = np.load(self._checkpoint_path, allow_pickle=False)
            progress = Progress(**json.loads(str(archive["progress"])))
        except zipfile.BadZipFile, ValueError, KeyError, EOFError:
            raise InputError(f"{self._checkpoint_path} is damaged. Delete it to start the run again.") from None
        return (archive[f"arr_{index}"] for index in range(len(archive) - 1)), progress

    def describe_saved_model(self) -> str:
        if self._read_model_fingerprint() == self.fingerprint:
            return f"The best weights so far are in {self.path}."
        return "No epoch had ended, so there is no model yet."
