"""Download files from the Hugging Face Hub, with retries and actionable errors. `uploads` pushes files."""

import json
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..progress import logger

RETRY_DELAYS = (1, 4, 15)  # in seconds
LOGIN_ADVICE = "run `hf auth login` or set HF_TOKEN"
# Xet, the Hub's transport for large files, raises built-in errors that only their message identifies.
_XET_ERROR = re.compile("Consistency check|CAS |(Data (processing|integrity)|Network|Task|[Rr]econstruction) error")


def is_repo_id(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def _find_http_error(error: BaseException | None) -> Any:
    """Return the error that has the Hub's response, which the client libraries may have wrapped in others."""
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return error


def _is_transient(error: Exception) -> bool:
    if http_error := _find_http_error(error):
        return bool(http_error.response.status_code == 429 or http_error.response.status_code >= 500)
    # A `JSONDecodeError` means that the response was an HTML page.
    is_transport = type(error).__module__.startswith("httpx") or isinstance(error, TimeoutError | json.JSONDecodeError)
    return is_transport or _XET_ERROR.search(str(error)) is not None


def _describe_http_error(error: Any) -> str:
    """Quote the server's message, and add advice unless the message indicates another cause."""
    status, reason = error.response.status_code, " ".join((getattr(error, "server_message", "") or "").split())
    details = f"(HTTP {status}{': ' if reason else ''}{reason})"
    if status == 401 or (status == 403 and re.search("^$|token|permission|rights", reason, re.IGNORECASE)):
        return f"was refused {details}. For a token with access to it, {LOGIN_ADVICE}."
    if status == 429:
        return f"hit the Hub's rate limit {details}. Wait some minutes, or for a higher limit {LOGIN_ADVICE}."
    if status == 412:
        return f"has changed on the Hub since it was checked {details}. Repeat the push."
    return f"failed on the Hub {details}. Try again later." if status >= 500 else f"was refused {details}."


def _describe_error(error: Exception) -> str | None:
    """Describe `error` as the predicate of a sentence, or return None if it is unrelated to the Hub."""
    from huggingface_hub import errors

    match error:
        case errors.GatedRepoError():
            return f"is gated. Accept its terms on its page on the Hub, then {LOGIN_ADVICE}."
        case errors.RevisionNotFoundError():
            return "has no such revision. Give a branch, a tag or a commit."
        case errors.RepositoryNotFoundError():
            return f"is neither a local path nor a repository on the Hub. If it is a private one, {LOGIN_ADVICE}."
        case errors.RemoteEntryNotFoundError():
            return "does not exist on the Hub. Check the file's name."
        case errors.HFValidationError():
            return f"is not a valid Hub name: {error}"
    if http_error := _find_http_error(error):
        return _describe_http_error(http_error)
    connection_errors = errors.LocalEntryNotFoundError | errors.RevisionResolutionError | ConnectionError
    if isinstance(error, connection_errors) or _is_transient(error):
        return f"could not be reached and is not in the cache. Check the network and try again. ({error})"
    return None


def call_with_retries[T](subject: str, request: Callable[[], T]) -> T:
    """Call `request`, retry after transient errors, and convert the Hub's errors to an `InputError` about `subject`."""
    delays = iter(RETRY_DELAYS)
    while True:
        try:
            return request()
        except Exception as error:
            if isinstance(error, InputError) or (description := _describe_error(error)) is None:
                raise
            if not _is_transient(error) or (delay := next(delays, None)) is None:
                raise InputError(f"{subject} {description}") from None
            cause = http_error.response.status_code if (http_error := _find_http_error(error)) else type(error).__name__
            logger.warning(f"A request for {subject} failed ({cause}). Retrying in {delay} s.")
            time.sleep(delay)


def download_file(repo_id: str, filename: str, revision: str | None = None, repo_type: str | None = None) -> Path:
    """Download one file through the Hub's cache, which also serves it offline."""
    from huggingface_hub import hf_hub_download

    request = partial(hf_hub_download, repo_id, filename, revision=revision, repo_type=repo_type)
    return Path(call_with_retries(f"{repo_id} ({filename})", request))


def resolve_path(source: str, revision: str | None = None) -> Path:
    """Return the local file for a path or for `hf://[datasets/]owner/repo[@revision]/file`."""
    if not source.startswith("hf://"):
        return Path(source).expanduser()
    from huggingface_hub.utils import parse_hf_uri

    try:
        uri = parse_hf_uri(source)
    except ValueError:
        uri = None
    if uri is None or uri.is_bucket or not uri.path_in_repo:
        raise InputError(f"{source} is not of the form hf://[datasets/]owner/repo[@revision]/file.")
    return download_file(uri.id, uri.path_in_repo, uri.revision or revision, uri.type)
