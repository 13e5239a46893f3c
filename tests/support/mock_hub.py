"""A Hugging Face Hub on loopback, with the routes that the real client libraries need and the Hub's known rules."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

import yaml

TOKEN = "hf_made_up_for_tests"
_REPO = r"(?P<id>[^/]+/[^/]+)"
# A revision is one segment: the slashes of refs/pr/1 have to be quoted.
_API_ROUTE = rf"/api/(?P<repo_type>model|dataset)s/{_REPO}(/(?P<action>[\w-]+)/(?P<revision>[^/]+)/?(?P<file>.*))?"
_FILE_ROUTE = rf"/((?P<repo_type>dataset)s/)?{_REPO}/(?P<action>resolve)/(?P<revision>[^/]+)/(?P<file>.+)"
_LICENSES = ("apache-2.0", "mit", "cc0-1.0", "cc-by-4.0", "cc-by-sa-4.0", "cc-by-nc-4.0", "unknown", "other")
_ID = r"(?:[\w-]+/)?[\w.-]+"


def validate_card(text, files=None):
    """Return the Hub's validation errors for a card, or with `files` for a commit of those files."""
    block = re.match(r"(?s)---\n(.*?)\n---", text)
    try:
        card = yaml.safe_load(block[1]) if block else {}
    except yaml.YAMLError:
        return ["Invalid YAML in README.md"]
    errors = []

    def check_pattern(key, value, pattern):
        if not re.fullmatch(pattern, str(value), re.ASCII):
            errors.append(f'"{key}" with value "{value}" fails to match the required pattern: /^{pattern}$/')

    if card.get("license", "unknown") not in _LICENSES:
        errors.append(f'"license" must be one of [{", ".join(_LICENSES)}]')
    if card.get("license") == "other":
        check_pattern("license_name", card.get("license_name", ""), r"[a-z0-9.-]+")
        if files is not None and "LICENSE" not in files:
            errors.append('The license "other" needs a LICENSE file')
    for language in card.get("language", ()):
        check_pattern("language", language, "[a-z]{2,3}")
    for name in [*card.get("datasets", ()), *([card["base_model"]] if "base_model" in card else ())]:
        check_pattern("datasets or base_model", name, _ID)
    for model in card.get("model-index", ()):
        for result in model["results"]:
            check_pattern("dataset.type", result["dataset"]["type"], _ID)
    return errors


def _create_file_entry(name, data):
    entry = {"type": "file", "path": name, "size": len(data)}
    if name.endswith((".parquet", ".safetensors")):  # LFS files, for which git stores a pointer
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 64}
        data = entry["lfs"]["oid"].encode()
    return entry | {"oid": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()}


@dataclass
class Repository:
    private: bool = False
    gated: bool = False
    commits: dict = field(default_factory=lambda: {"0" * 40: {".gitattributes": b"*.parquet filter=lfs"}})
    refs: dict = field(default_factory=dict)  # other than main

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        self.commits[hashlib.sha1(repr((self.head, sorted(files.items()))).encode()).hexdigest()] = files
        return self.head


class MockHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.requests = {}, []
        # Pairs of a pattern for "METHOD path" and a fault for the next matching request: an HTTP status, a status
        # with its reason, "cut" (half the body), "html", "timeout" (handled, but answered with 504), or a callback.
        self.faults = []
        self.anonymous_requests = []  # those of `requests` without a valid token
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add_repository(self, repo_id, files, repo_type="model", **options):
        repository = self.repositories[repo_type, repo_id] = Repository(**options)
        repository.commit(dict(files))
        return repository

    def handle_error(self, *_):
        pass  # clients close connections deliberately


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_body(self, body, status=200, **headers):
        if self.fault == "timeout":
            body, status = b"Gateway Timeout", 504
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if self.fault == "cut" else body)

    def send_failure(self, status, error_code="", reason=""):
        self.send_body({"error": reason}, status, X_Error_Code=error_code, X_Error_Message=reason, Retry_After=0)

    def route_request(self):
        url = urlparse(self.path)
        path, mock_hub = url.path, self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        mock_hub.requests.append(f"{self.command} {unquote(path)}")
        fault = next((fault for fault in mock_hub.faults if re.search(fault[0], mock_hub.requests[-1])), None)
        self.fault = fault and mock_hub.faults.pop(mock_hub.faults.index(fault))[1]
        if isinstance(self.fault, int):
            return self.send_failure(self.fault)
        if isinstance(self.fault, tuple):
            return self.send_failure(self.fault[0], reason=self.fault[1])
        if self.fault == "html":
            return self.send_body(b"<html>One moment</html>", Content_Type="text/html")
        if callable(self.fault):
            self.fault()
        is_authenticated = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if not is_authenticated:
            mock_hub.anonymous_requests.append(f"{self.command} {unquote(path)}")
        if path == "/api/validate-yaml":
            errors = [{"message": message} for message in validate_card(json.loads(body)["content"])]
            return self.send_body({"errors": errors, "warnings": []}, 400 if errors else 200)
        if not is_authenticated and re.search("/repos/create|/preupload/|/commit/", path):
            return self.send_failure(401, reason="Invalid credentials in Authorization header")
        if path == "/api/repos/create":
            return self.create_repository(json.loads(body))
        match = re.fullmatch(_API_ROUTE, path) or re.fullmatch(_FILE_ROUTE, path)
        match = match and {name: value and unquote(value) for name, value in match.groupdict().items()}
        repository = match and mock_hub.repositories.get((match["repo_type"] or "model", match["id"]))
        if not repository or (repository.private and not is_authenticated):
            return self.send_failure(404 if is_authenticated else 401, "RepoNotFound")
        if repository.gated and match["action"] == "resolve":
            return self.send_failure(403, "GatedRepo")
        commit = (repository.refs | {"main": repository.head}).get(match["revision"] or "main", match["revision"])
        if commit not in repository.commits:
            return self.send_failure(404, "RevisionNotFound")
        action = getattr(self, "handle_" + (match["action"] or "revision").replace("-", "_"))
        return action(repository=repository, commit=commit, match=match, body=body, query=parse_qs(url.query))

    do_GET = do_HEAD = do_POST = route_request

    def create_repository(self, request):
        repo_id = f"{request['organization']}/{request['name']}"
        key, response = (request.get("type") or "model", repo_id), {"url": f"{self.server.url}/{repo_id}"}
        if key in self.server.repositories:
            return self.send_body(response | {"error": "You already created this repo"}, 409)
        self.server.repositories[key] = Repository(request.get("private") or request.get("visibility") == "private")
        self.send_body(response)

    def handle_revision(self, repository, commit, match, **_):
        siblings = [{"rfilename": name, "size": len(data)} for name, data in repository.commits[commit].items()]
        self.send_body({"id": match["id"], "sha": commit, "private": repository.private, "siblings": siblings})

    def list_entries(self, files):
        directories = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
        directory_entries = [{"type": "directory", "path": name, "oid": "0" * 40} for name in directories]
        return directory_entries + [_create_file_entry(name, data) for name, data in files.items()]

    def handle_tree(self, repository, commit, match, query, **_):
        prefix = match["file"] and match["file"] + "/"
        entries = [entry for entry in self.list_entries(repository.commits[commit]) if entry["path"].startswith(prefix)]
        if query.get("recursive", ["false"])[0].lower() != "true":
            entries = [entry for entry in entries if "/" not in entry["path"][len(prefix) :]]
        return self.send_body(entries) if entries or not prefix else self.send_failure(404, "EntryNotFound")

    def handle_paths_info(self, repository, commit, body, **_):
        paths = parse_qs(body.decode()).get("paths", [])
        self.send_body([entry for entry in self.list_entries(repository.commits[commit]) if entry["path"] in paths])

    def handle_resolve(self, repository, commit, match, **_):
        if (data := repository.commits[commit].get(match["file"])) is None:
            return self.send_failure(404, "EntryNotFound")
        headers = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X_Repo_Commit": commit, "Accept_Ranges": "bytes"}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
            content_range = f"bytes {start}-{end}/{len(data)}"
            return self.send_body(data[start : end + 1], 206, Content_Range=content_range, **headers)
        self.send_body(data, **headers)

    def handle_preupload(self, body, **_):
        files = json.loads(body)["files"]
        self.send_body({"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]})

    def handle_commit(self, repository, match, body, **_):
        files = dict(repository.files)
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "header" and line["value"].get("parentCommit", repository.head) != repository.head:
                return self.send_failure(412, reason="A commit has happened since. Please refresh and try again.")
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        if errors := validate_card(files.get("README.md", b"").decode(), files):
            return self.send_failure(400, reason=errors[0])
        commit = repository.commit(files)
        self.send_body({"commitUrl": f"{self.server.url}/{match['id']}/commit/{commit}", "commitOid": commit})
