"""The schema of a model's `info`, its validation, and the removal of private names from it."""

from collections.abc import Mapping
from typing import Any, Required, TypedDict, cast

import msgspec
import numpy as np

from .. import hub
from ..errors import InputError
from ..tokenization import PRESETS

LOCAL_DATASET, LOCAL_MODEL = "a local dataset", "a local model"
DEMO_DATASET = "demo (generated)"


class DatasetRecord(TypedDict, total=False):
    name: str
    commit: str | None
    is_public: bool  # for a published dataset that was read from local files
    images: int
    validation: int


class Epoch(TypedDict):
    epoch: int
    loss: float | None
    validation_loss: float
    languages: dict[str, float]


class Provenance(TypedDict, total=False):
    """A model's training record and scores. The card is rendered from it, and no result depends on it."""

    recipe: dict[str, Any]  # its fields as they were named in the release that trained it
    seed: int
    dataset: DatasetRecord
    image_encoder: str | None
    base_model: str | None
    run: str  # the hash of the training run
    best_epoch: int | None
    history: list[Epoch]
    mean_image_loss: dict[str, float]
    scores: list[dict[str, Any]]
    before_after: list[dict[str, Any]]
    caption_languages: list[str]  # those that a fine-tuning run had captions in
    learned_word_counts: dict[str, int]  # by language, the words that it learned directly from their images
    gain: list[dict[str, Any]]  # over the user's text vectors, in the format of `before_after`
    terms: list[str]
    notes: list[str]
    license: str


class _ScoreRecord(TypedDict, total=False):
    """The keys of a score that the card reads."""

    task: Required[str]
    language: Required[str]
    name: Required[str]
    metric: Required[str]
    variant: Required[str]
    score: Required[float | None]
    low: Required[float | None]
    high: Required[float | None]
    coverage: Required[float | None]


class _ChangeRecord(TypedDict, total=False):
    """An entry of `before_after`."""

    language: Required[str]
    measure: Required[str]
    before: float | None
    after: Required[float]
    low: float | None
    high: float | None


_RECORD_TYPES = {"scores": list[_ScoreRecord], "before_after": list[_ChangeRecord]}


def _convert_numpy(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"JSON cannot store a {type(value).__name__}")


def validate_info(info: Any) -> Provenance:
    """Return a copy of `info` as JSON values, with any keys that a user added. Saving and loading both apply this.

    A single string of `notes` or `terms` becomes a list, and an invalid None is dropped.
    """
    if not isinstance(info, Mapping) or not all(isinstance(key, str) for key in info):
        raise InputError(f"`info` must be a dictionary with string keys. Received: {type(info).__name__}.")
    validated_info = {}
    for key, value in info.items():
        expected_type = (Provenance.__annotations__ | _RECORD_TYPES).get(key, Any)
        try:
            value = [value] if key in ("notes", "terms") and isinstance(value, str) else value
            value = msgspec.to_builtins(value, enc_hook=_convert_numpy, str_keys=True)
            msgspec.convert(value, expected_type)
        except (msgspec.ValidationError, TypeError, RecursionError) as error:
            if value is None:
                continue
            raise InputError(f"`info[{key!r}]` is not valid: {error}.") from None
        validated_info[key] = value
    return cast(Provenance, validated_info)


def format_dataset_terms(dataset_name: str) -> str:
    subject = dataset_name if dataset_name == LOCAL_DATASET else f"the dataset {dataset_name}"
    return f"The terms of {subject} and of the text vectors apply."


def remove_local_names(info: Provenance) -> Provenance:
    """Return `info` without the names of local datasets and base models, which models of release 0.4 contain."""
    info = validate_info(info)
    base_model, dataset = info.get("base_model"), info.get("dataset", {})
    if base_model and base_model not in PRESETS and not hub.is_repo_id(base_model):
        info["base_model"] = LOCAL_MODEL
    is_public = dataset.get("commit") or dataset.get("is_public") or dataset.get("name") == DEMO_DATASET
    if "name" in dataset and not is_public:
        dataset["name"] = LOCAL_DATASET
    for index, term in enumerate(info.get("terms", ())):
        name = term.removeprefix("The terms of the dataset ").removesuffix(" and of the text vectors apply.")
        if term == format_dataset_terms(name) and name != DEMO_DATASET and not hub.is_repo_id(name):
            info["terms"][index] = format_dataset_terms(LOCAL_DATASET)
    for row in info.get("scores", ()):
        name, _, split = row["name"].rpartition(" ")
        has_public_name = hub.is_repo_id(name) or name in ("", DEMO_DATASET, dataset.get("name"))
        if row["task"] == "retrieval" and not has_public_name:
            row["name"] = f"{LOCAL_DATASET} {split}"
    return info
