"""Push files in one commit that replaces only what an earlier push wrote."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import compute_file_checksum, read_json
from ..progress import logger
from . import LOGIN_ADVICE, call_with_retries, download_file, is_repo_id

CHECKSUM_FILE = ".pushed.json"  # the SHA-256 of every pushed file; hidden, or `datasets` would read it as data


@dataclass(frozen=True)
class RemoteRepository:
    """A repository at one commit."""

    repo_id: str
    repo_type: str
    is_public: bool | None = None  # None if the repository does not exist
    commit: str | None = None
    files: Mapping[str, str | None] = field(default_factory=dict)  # with the SHA-256, which the Hub lists for LFS files

    def download_file(self, name: str) -> Path:
        return download_file(self.repo_id, name, self.commit, self.repo_type)

    def get_checksum(self, name: str) -> str:
        return self.files[name] or compute_file_checksum(self.download_file(name))


@dataclass(frozen=True)
class Upload:
    """The intended content of a repository."""

    repo_id: str
    repo_type: str
    files: Mapping[str, Path]  # by name in the repository
    message: str
    is_conflicting: Callable[[str], bool] = lambda name: False  # whether a remote file would be read as this content
    editable: Collection[str] = ()  # files whose edits on the Hub are preserved
    list_owned_files: Callable[[RemoteRepository], Collection[str]] = lambda remote: ()  # replaced despite any checksum
    # Describes any other remote content that the push would remove.
    describe_removals: Callable[[RemoteRepository], str | None] = lambda remote: None

    def inspect_repository(self) -> RemoteRepository:
        from huggingface_hub import HfApi, RepoFile, errors

        try:
            info = HfApi().repo_info(self.repo_id, repo_type=self.repo_type)
        except errors.RepositoryNotFoundError:
            return RemoteRepository(self.repo_id, self.repo_type)
        tree = HfApi().list_repo_tree(self.repo_id, recursive=True, revision=info.sha, repo_type=self.repo_type)
        files = {entry.path: entry.lfs.sha256 if entry.lfs else None for entry in tree if isinstance(entry, RepoFile)}
        return RemoteRepository(self.repo_id, self.repo_type, not info.private, info.sha, files)


@dataclass(frozen=True)
class _CommitPlan:
    remote: RemoteRepository
    added: dict[str, Path]
    deleted: list[str]
    checksums: dict[str, str]
    description: str


def _plan_commit(upload: Upload, private: bool, overwrite: bool) -> _CommitPlan:
    repo_id, remote = upload.repo_id, call_with_retries(upload.repo_id, upload.inspect_repository)
    if private and remote.is_public:
        raise InputError(f"{repo_id} is public. Pass `private=False` to publish there, or choose another repository.")
    if not overwrite and (removals := upload.describe_removals(remote)):
        raise InputError(f"{repo_id} {removals}. Choose another repository, or pass `overwrite=True`.")
    old = read_json(remote.download_file(CHECKSUM_FILE)) if CHECKSUM_FILE in remote.files else {}
    old = old if isinstance(old, dict) else {}
    new = {name: compute_file_checksum(path) for name, path in upload.files.items()}
    owned = upload.list_owned_files(remote)
    affected = [name for name in remote.files if name in (*new, *old, *owned) or upload.is_conflicting(name)]
    unowned = [name for name in affected if name not in owned]
    foreign = [name for name in unowned if remote.get_checksum(name) not in (old.get(name), new.get(name))]
    edited = [name for name in foreign if name in upload.editable and (old or owned) and not overwrite]
    overwritten = [name for name in foreign if name not in edited]
    if overwritten and not overwrite:
        raise InputError(
            f"{repo_id} contains files that no push wrote, which this one would replace: {', '.join(overwritten)}. "
            "Choose another repository, or pass `overwrite=True`."
        )
    added = {name: path for name, path in upload.files.items() if name not in edited}
    preserved = upload.editable if edited else ()  # an edited card may still refer to the license file
    deleted = [name for name in affected if name not in new and name not in preserved]
    checksums = {name: old[name] for name in preserved if name in old} | {name: new[name] for name in added}

    clauses = [f"a {'public' if remote.is_public else 'private'} repository"]
    if remote.is_public is None:
        clauses = [f"a new {'private' if private else 'public'} repository"]
    elif not remote.is_public and not private:
        clauses = ["a private repository, which stays private until you change it there"]
    effects = {
        "replaces": [name for name in overwritten if name in added],
        "deletes": deleted,
        "keeps the edited": edited,
    }
    clauses += [f"the push {verb} {', '.join(names)}" for verb, names in effects.items() if names]
    return _CommitPlan(remote, added, deleted, checksums, f"{repo_id}: {'; '.join(clauses)}.")


def _check_upload(upload: Upload, private: bool, overwrite: bool) -> _CommitPlan:
    """Plan the commit, and have the Hub validate the card. `RepoCard.validate` would give its reason as raw JSON."""
    from huggingface_hub import constants, get_session
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

    if not is_repo_id(upload.repo_id):
        raise InputError(f"{upload.repo_id!r} is not a repository name of the form owner/name.")
    plan = _plan_commit(upload, private, overwrite)
    if card := plan.added.get("README.md"):
        url = f"{constants.ENDPOINT}/api/validate-yaml"
        body = {"content": card.read_text(encoding="utf-8"), "repoType": upload.repo_type}
        call_with_retries(
            f"The card for {upload.repo_id}",
            lambda: hf_raise_for_status(get_session().post(url, json=body, headers=build_hf_headers())),
        )
    return plan


def _is_committed(upload: Upload, plan: _CommitPlan) -> bool:
    """Return whether the repository has a new commit with the planned content."""
    with suppress(InputError):
        remote = call_with_retries(upload.repo_id, upload.inspect_repository)
        if remote.commit != plan.remote.commit and remote.files.keys().isdisjoint(plan.deleted):
            has_all_files = remote.files.keys() >= plan.added.keys()
            return has_all_files and all(remote.get_checksum(name) == plan.checksums[name] for name in plan.added)
    return False


def _commit_upload(upload: Upload, plan: _CommitPlan, private: bool, overwrite: bool) -> None:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api, repo_id, repo_type = HfApi(), upload.repo_id, upload.repo_type
    if plan.remote.is_public is None:
        create_repository = partial(api.create_repo, repo_id, private=private, repo_type=repo_type, exist_ok=True)
        call_with_retries(repo_id, create_repository)
        plan = _plan_commit(upload, private, overwrite)  # for the initial commit, and in case of a concurrent creation

    def create_commit() -> str:
        operations: list[Any] = [
            *(CommitOperationAdd(name, path) for name, path in plan.added.items()),
            *(CommitOperationDelete(name) for name in plan.deleted),
            CommitOperationAdd(CHECKSUM_FILE, json.dumps(plan.checksums, indent=1).encode()),
        ]
        commit = api.create_commit(
            repo_id, operations, commit_message=upload.message, repo_type=repo_type, parent_commit=plan.remote.commit
        )
        return commit.commit_url

    try:
        logger.info(call_with_retries(repo_id, create_commit))
    except InputError:
        if not _is_committed(upload, plan):  # the Hub may apply a commit and then time out, so that a retry conflicts
            raise
        logger.info(f"{repo_id} received the commit, although the request failed.")


def publish_uploads(
    uploads: Sequence[Upload], *, private: bool, overwrite: bool, dry_run: bool
) -> dict[str, dict[str, int]]:
    """Check all uploads before committing any, and return the sizes of the uploaded files by repository."""
    from huggingface_hub import get_token

    if not dry_run and get_token() is None:
        raise InputError(f"Pushing needs a Hub token with write access: {LOGIN_ADVICE}.")
    plans = [_check_upload(upload, private, overwrite) for upload in uploads]
    for upload, plan in zip(uploads, plans, strict=True):
        logger.info(plan.description)
        if not dry_run:
            _commit_upload(upload, plan, private, overwrite)
    return {plan.remote.repo_id: {name: path.stat().st_size for name, path in plan.added.items()} for plan in plans}
