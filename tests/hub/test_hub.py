"""Loading from the Hub: revisions, addresses, retries and error messages."""

import huggingface_hub
import numpy as np
import pytest
from support.environment import run_python
from support.generators import create_small_model

import interlingual_grounding as ig

pytestmark = pytest.mark.usefixtures("no_retry_delays")


def test_load_downloads_only_word_tables_and_then_works_offline(mock_hub, trained_directory, tmp_path):
    model = ig.load(trained_directory)
    model.push_to_hub("me/offline")
    script = "import interlingual_grounding as ig; print(ig.load('me/offline')['de'].vectors.tobytes().hex())"
    for offline in ("0", "1"):
        mock_hub.requests.clear()
        stdout = run_python("-c", script, HF_HOME=str(tmp_path / "empty"), HF_HUB_OFFLINE=offline).stdout
        assert stdout.strip() == model["de"].vectors.tobytes().hex()
        assert not any("encoders" in request or "README" in request for request in mock_hub.requests)


@pytest.fixture
def updated_repository(mock_hub):
    """Push model 0, tag it as a pull request, then push model 1. Return the repository id and the first commit."""
    repo_id = f"me/updated-{len(mock_hub.repositories)}"
    create_small_model(0).push_to_hub(repo_id)
    repository = mock_hub.repositories["model", repo_id]
    repository.refs["refs/pr/1"] = repository.head
    create_small_model(1).push_to_hub(repo_id)
    return repo_id, repository.refs["refs/pr/1"]


def test_load_selects_revision(updated_repository):
    repo_id, first_commit = updated_repository
    for revision, seed in ((first_commit, 0), ("refs/pr/1", 0), (None, 1)):
        np.testing.assert_array_equal(ig.load(repo_id, revision=revision).alignment, create_small_model(seed).alignment)


def test_load_rejects_unknown_revision(updated_repository):
    with pytest.raises(ig.InputError, match="no such revision"):
        ig.load(updated_repository[0], revision="v9")


def test_address_selects_dataset_file_and_commit(mock_hub):
    name = "v_glove_300d_2.0"
    content = b"1 2\nold " + np.float32([1, 2]).tobytes()
    repository = mock_hub.add_repository("someone/vectors", {name: content}, "dataset")
    old_commit = repository.head
    repository.commit({name: b"new 1 2\n"})
    assert ig.read_vectors(f"hf://datasets/someone/vectors/{name}").words == ["new"]
    assert ig.read_vectors(f"hf://datasets/someone/vectors@{old_commit}/{name}")["old"].tolist() == [1, 2]


@pytest.mark.parametrize("repository_part", ["me/pr@refs/pr/1", "me/pr@refs%2Fpr%2F1", "models/me/pr@refs/pr/1"])
def test_address_selects_pull_request(mock_hub, repository_part):
    repository = mock_hub.add_repository("me/pr", {"en/v@2.txt": b"old 1 2\n"})
    repository.refs["refs/pr/1"] = repository.head
    repository.commit({"en/v@2.txt": b"new 1 2\n"})
    assert ig.read_vectors(f"hf://{repository_part}/en/v@2.txt").words == ["old"]


@pytest.mark.parametrize(
    "address", ["hf://", "hf://me", "hf://me/name", "hf://me/name@/v.txt", "hf://buckets/me/a/v.txt"]
)
def test_address_without_repository_file_is_rejected(address):
    with pytest.raises(ig.InputError, match="is not of the form hf://"):
        ig.read_vectors(address)


@pytest.mark.parametrize("fault", [("HEAD .*config", 429), ("GET .*alignment", 503), ("GET .*text-de", "cut")])
def test_load_retries_transient_errors(mock_hub, fault):
    repo_id = f"me/flaky-{fault[1]}"
    create_small_model().push_to_hub(repo_id)
    mock_hub.faults.append(fault)
    np.testing.assert_array_equal(ig.load(repo_id)["de"].vectors, create_small_model()["de"].vectors)
    assert not mock_hub.faults


@pytest.mark.parametrize(
    "error", [RuntimeError("Data processing error: CAS service error : 503"), ConnectionError("Network error: reset")]
)
def test_load_retries_xet_errors_and_then_reports_them(mock_hub, monkeypatch, error):
    create_small_model().push_to_hub("me/xet")
    download_file, errors = huggingface_hub.hf_hub_download, [error] * 5

    def download_or_fail(*arguments, **options):
        if errors:
            raise errors.pop()
        return download_file(*arguments, **options)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_or_fail)
    with pytest.raises(ig.InputError, match=str(error)):
        ig.load("me/xet")
    assert ig.load("me/xet").languages == ("en", "de", "ar")


def test_load_rejects_gated_repository(mock_hub, run_cli):
    mock_hub.add_repository("them/gated", {"config.json": b"{}"}, gated=True)
    assert "Accept its terms" in run_cli("neighbors", "x", "--model", "them/gated", fails=True)


def test_missing_model_suggests_login(run_cli):
    assert "private one" in run_cli("neighbors", "x", "--model", "them/absent", fails=True)


def test_missing_dataset_suggests_login(run_cli, tmp_path):
    assert "private one" in run_cli("train", "--dataset", "them/absent", "--output", tmp_path / "run", fails=True)
