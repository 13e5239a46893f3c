"""Push models to the Hub. `_create_upload` alone determines what is uploaded."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..hub.uploads import RemoteRepository, Upload, publish_uploads
from ..progress import logger
from .manifest import CARD_FILE, CONFIG_FILE, Manifest, read_manifest
from .model_card import LICENSE_FILE
from .provenance import remove_local_names
from .saving import create_documents, read_user_documents, write_files
from .state import ModelState


def _read_remote_manifest(remote: RemoteRepository) -> Manifest | None:
    """Return the manifest in a repository, or None if it contains no model of this package."""
    if CONFIG_FILE in remote.files:
        config_path = remote.download_file(CONFIG_FILE)
        with suppress(InputError):
            return read_manifest(config_path, remote.download_file)
    return None


def _list_model_files(remote: RemoteRepository) -> list[str]:
    manifest = _read_remote_manifest(remote)
    return [CONFIG_FILE, *manifest.files.list_names()] if manifest else []


def _describe_lost_languages(model: ModelState, remote: RemoteRepository) -> str | None:
    manifest = _read_remote_manifest(remote)
    lost_languages = [language for language in manifest.files.text if language not in model.text] if manifest else []
    return f"contains a model with {', '.join(lost_languages)}, which this one lacks" if lost_languages else None


def list_caption_words(model: ModelState, language: str) -> list[str] | None:
    """List the words that training took from a user's captions, or return None if they cannot be determined.

    A model of release 0.4 has no such list. There they are the trailing words that have no frequency.
    """
    table = model.text[language]
    if table.origin.caption_words is not None:
        return list(table.origin.caption_words)
    has_added_words, zipfs = model.info.get("recipe", {}).get("add_words"), table.vocabulary.zipfs
    if not table.origin.release or zipfs is None:
        return None if has_added_words else []
    if not has_added_words and not model.info.get("base_model"):
        return []
    return table.words[table.vocabulary.first_appended_row :]


def _check_caption_words(model: ModelState, repo_id: str, is_allowed: bool) -> None:
    descriptions = []
    for language in model.languages:
        words = list_caption_words(model, language)
        if words is None:
            descriptions.append(f"{language}: any that training added (not recorded)")
        elif words:
            descriptions.append(f"{language}: {', '.join(words)}")
    if descriptions and not is_allowed:
        raise InputError(
            f"A public push to {repo_id} would publish words taken from your captions ({'; '.join(descriptions)}). "
            "To consent, pass `publish_caption_words=True`. To exclude them, train with `add_words=False`."
        )
    for description in descriptions:
        logger.info(f"Uploading to {repo_id} these words from your captions, in {description}.")


def _create_upload(model: ModelState, repo_id: str, license: str | None, directory: Path) -> Upload:
    """Save `model` to the empty `directory`, so that no unrelated file from its source directory is uploaded."""
    user_documents = read_user_documents(model)
    if license and CARD_FILE in user_documents:
        raise InputError(f"The model's {CARD_FILE} has been edited. Set the license there, not with `license`.")
    if user_documents:
        logger.info(f"Uploading your edited {' and '.join(user_documents)} to {repo_id}.")
    model = replace(model, info=remove_local_names(model.info))
    write_files(model, directory, create_documents(model, user_documents, repo_id, license))
    return Upload(
        repo_id,
        "model",
        files={path.name: path for path in sorted(directory.iterdir())},
        message=f"Upload grounded vectors for {', '.join(model.languages)}",
        editable=(CARD_FILE, LICENSE_FILE),
        list_owned_files=_list_model_files,
        describe_removals=partial(_describe_lost_languages, model),
    )


def push_models(
    models: Mapping[str, ModelState],
    *,
    license: str | None = None,
    private: bool = True,
    publish_caption_words: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
) -> dict[str, dict[str, int]]:
    """Push `models`, which are keyed by repository id. Returns the uploaded files' sizes, by repository."""
    for repo_id, model in models.items():
        _check_caption_words(model, repo_id, private or publish_caption_words)
    with tempfile.TemporaryDirectory() as directory:
        uploads = [
            _create_upload(model, repo_id, license, Path(directory, str(index)))
            for index, (repo_id, model) in enumerate(models.items())
        ]
        return publish_uploads(uploads, private=private, overwrite=overwrite, dry_run=dry_run)
