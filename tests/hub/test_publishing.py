"""Pushing models: the uploaded files, the checks before a commit, and failed requests."""

import numpy as np
import pytest
from huggingface_hub import ModelCard
from support.environment import PROJECT_DIRECTORY
from support.generators import create_small_model
from support.mock_hub import TOKEN, validate_card

import interlingual_grounding as ig

pytestmark = pytest.mark.usefixtures("no_retry_delays")
FOREIGN_FILES = {"config.json": b'{"model_type": "bert"}', "README.md": b"# My notes", "LICENSE": b"All mine."}


@pytest.fixture
def directory(tmp_path):
    create_small_model(terms=["For research only."]).save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(scope="module")
def pushed_run(mock_hub, tables, tmp_path_factory):
    """Train on COCO and push to me/coco. Return the model, its directory and the repository."""
    directory = tmp_path_factory.mktemp("pushed") / "run"
    model = ig.train(output=directory, vectors=tables, epochs=2)
    (directory / "captions.csv").write_text("private")
    ig.load(directory).push_to_hub("me/coco")
    return model, directory, mock_hub.repositories["model", "me/coco"]


def test_push_creates_private_repository_with_one_commit(pushed_run):
    _, _, repository = pushed_run
    assert (repository.private, len(repository.commits)) == (True, 2)  # with the initial commit


def test_push_uploads_no_other_files_paths_or_tokens(pushed_run):
    _, directory, repository = pushed_run
    documents = {name for name in repository.files if not name.endswith(".safetensors") and name[0] != "."}
    assert documents == {"README.md", "LICENSE", "config.json"}
    for secret in (str(directory.parent), TOKEN):
        assert not any(secret.encode() in data for data in repository.files.values())


def test_card_has_languages_dataset_and_scores(pushed_run):
    model, _, repository = pushed_run
    card = ModelCard(repository.files["README.md"].decode()).data
    assert (card.language, card.datasets) == (["en", "de", "ar"], ["romrawinjp/multilingual-coco"])
    assert card.eval_results[0].metric_value == pytest.approx(model.info["scores"][0]["score"], abs=0.01)


def test_pushed_model_loads_in_keras(pushed_run):
    model, _, _ = pushed_run
    np.testing.assert_array_equal(ig.load_model("me/coco").get_arrays()["de.kernel"], model.encoders["de.kernel"])


def test_dry_run_lists_same_files_and_creates_nothing(mock_hub, run_cli, directory):
    expected = run_cli("push", directory, "me/dry", "--dry-run")
    assert ("model", "me/dry") not in mock_hub.repositories
    assert run_cli("push", directory, "me/dry") == expected


def test_second_push_replaces_files_of_first(mock_hub):
    create_small_model(0).push_to_hub("me/twice", private=False)
    repository = mock_hub.repositories["model", "me/twice"]
    file_count = len(repository.files)
    create_small_model(1).push_to_hub("me/twice", private=False)
    assert (len(repository.files), repository.private) == (file_count, False)


@pytest.mark.parametrize("name", ig.PRESETS)
def test_preset_card_is_valid(name):
    assert validate_card((PROJECT_DIRECTORY / "hub_cards" / f"{name}.md").read_text(encoding="utf-8")) == []


def test_card_is_valid_for_any_benchmark_name(mock_hub):
    row = {"task": "similarity", "language": "en", "metric": "spearman", "variant": "grounded"}
    row |= {"score": 1.0, "low": 0.0, "high": 2.0, "coverage": 100.0}
    names = ["flickr8k test", "me/images val", "Wörter (neu)", "كلمات", "أزواج"]
    create_small_model(scores=[row | {"name": name} for name in names]).push_to_hub("me/scored")
    card = ModelCard(mock_hub.repositories["model", "me/scored"].files["README.md"].decode()).data
    assert [result.dataset_name for result in card.eval_results] == [f"{name} (en)" for name in names]
    assert (card.eval_results[1].dataset_type, card.eval_results[1].dataset_split) == ("me/images", "val")


def test_inherited_terms_accompany_any_license(mock_hub, run_cli, directory):
    run_cli("push", directory, "me/licensed")
    repository = mock_hub.repositories["model", "me/licensed"]
    assert b"- For research only." in repository.files["LICENSE"]
    run_cli("push", directory, "me/licensed", "--license", "MIT")
    assert b"- For research only." in repository.files["LICENSE"]
    assert b"license: mit\n" in repository.files["README.md"]


def test_invalid_card_is_reported_before_repository_is_created(mock_hub, run_cli, directory):
    message = run_cli("push", directory, "me/unlicensed", "--license", "mine", fails=True)
    assert '"license" must be one of' in message
    assert "network" not in message
    assert ("model", "me/unlicensed") not in mock_hub.repositories


def test_card_validation_sends_token(mock_hub, run_cli, directory):
    mock_hub.requests.clear()
    mock_hub.anonymous_requests.clear()
    run_cli("push", directory, "me/validated", "--dry-run")
    assert "POST /api/validate-yaml" in mock_hub.requests
    assert "POST /api/validate-yaml" not in mock_hub.anonymous_requests


def test_card_validation_retries_html_response(mock_hub, run_cli, directory):
    mock_hub.faults += [("validate-yaml", "html")] * 2
    run_cli("push", directory, "me/html")
    assert "config.json" in mock_hub.repositories["model", "me/html"].files


@pytest.mark.parametrize("name", FOREIGN_FILES)
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_push_rejects_foreign_file(mock_hub, run_cli, directory, name, flags):
    repository = mock_hub.add_repository("me/occupied", {name: FOREIGN_FILES[name]}, private=True)
    message = run_cli("push", directory, "me/occupied", *flags, fails=True)
    assert name in message
    assert "overwrite" in message
    assert len(repository.commits) == 2


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_overwrite_replaces_only_conflicting_file(mock_hub, run_cli, directory, name):
    repository = mock_hub.add_repository("me/overwritten", {name: FOREIGN_FILES[name], "notes.txt": b"x"}, private=True)
    run_cli("push", directory, "me/overwritten", "--overwrite", "--dry-run")
    assert f"replaces {name}" in run_cli.err
    assert len(repository.commits) == 2
    run_cli("push", directory, "me/overwritten", "--overwrite")
    assert (ig.load("me/overwritten").languages, repository.files["notes.txt"]) == (("en", "de", "ar"), b"x")


def test_push_rejects_loss_of_languages(mock_hub, directory):
    ig.load(directory).push_to_hub("me/three")
    with pytest.raises(ig.InputError, match=r"en, ar.*`overwrite=True`"):
        ig.load(directory, languages=["de"]).push_to_hub("me/three")


@pytest.fixture
def edited_repository(mock_hub):
    """Return me/edited, whose card was edited on the Hub after a push."""
    repository = mock_hub.add_repository("me/edited", {}, private=True)
    create_small_model(1).push_to_hub("me/edited")
    repository.commit(repository.files | {"README.md": repository.files["README.md"] + b"\nUse it with care.\n"})
    return repository


def test_push_preserves_card_edited_on_hub(edited_repository, run_cli, directory):
    expected = edited_repository.files["README.md"]
    for _ in range(2):
        assert "README.md" not in run_cli("push", directory, "me/edited", "--license", "mit")
        assert "keeps the edited README.md" in run_cli.err
        assert edited_repository.files["README.md"] == expected
    np.testing.assert_array_equal(ig.load("me/edited").alignment, create_small_model(0).alignment)


def test_overwrite_replaces_card_edited_on_hub(edited_repository, run_cli, directory):
    run_cli("push", directory, "me/edited", "--overwrite")
    assert b"with care" not in edited_repository.files["README.md"]


def test_push_rejects_concurrent_commit(mock_hub, run_cli, directory):
    repository = mock_hub.add_repository("me/busy", {}, private=True)
    mock_hub.faults.append(("POST .*/preupload/", lambda: repository.commit(FOREIGN_FILES)))
    assert "A commit has happened since" in run_cli("push", directory, "me/busy", fails=True)
    assert repository.files == FOREIGN_FILES


@pytest.mark.parametrize("faults", [["timeout"], [504, 504, "timeout"]])
def test_push_succeeds_if_commit_is_applied_despite_gateway_timeout(mock_hub, run_cli, directory, faults):
    repository = mock_hub.add_repository("me/timeout", {}, private=True)
    mock_hub.faults += [("POST .*/commit/", fault) for fault in faults]
    run_cli("push", directory, "me/timeout")
    assert (len(repository.commits), mock_hub.faults) == (3, [])
    np.testing.assert_array_equal(ig.load("me/timeout").alignment, create_small_model().alignment)


def test_push_reports_gateway_timeout_if_commit_is_not_applied(mock_hub, run_cli, directory):
    mock_hub.faults += [("POST .*/commit/", 504)] * 3
    assert "HTTP 504" in run_cli("push", directory, "me/unapplied", fails=True)


@pytest.mark.parametrize("flags", [[], ["--dry-run"], ["--overwrite"]])
def test_private_push_rejects_public_repository(mock_hub, run_cli, directory, flags):
    repository = mock_hub.add_repository("me/open", {})
    assert "me/open is public" in run_cli("push", directory, "me/open", *flags, fails=True)
    assert not repository.files


def test_public_push_updates_public_repository(mock_hub, run_cli, directory):
    repository = mock_hub.add_repository("me/open", {})
    run_cli("push", directory, "me/open", "--public")
    assert "config.json" in repository.files


def test_public_push_reports_that_repository_stays_private(mock_hub, run_cli, directory):
    mock_hub.add_repository("me/closed", {}, private=True)
    run_cli("push", directory, "me/closed", "--public")
    assert "stays private" in run_cli.err


def test_namespace_push_checks_all_repositories_first(mock_hub, run_cli, directory, tmp_path):
    for language in ("de", "en"):
        ig.load(directory, languages=[language]).save_pretrained(tmp_path / "models" / language)
    mock_hub.add_repository("half/interlingual-grounding-en", FOREIGN_FILES, private=True)
    run_cli("push", tmp_path / "models", "--namespace", "half", fails=True)
    assert ("model", "half/interlingual-grounding-de") not in mock_hub.repositories


def test_push_reports_storage_limit_without_login_advice(mock_hub, run_cli, directory):
    mock_hub.faults.append(("POST .*/preupload/", (403, "Private repository storage limit reached")))
    message = run_cli("push", directory, "me/full", fails=True)
    assert "storage limit reached" in message
    assert "login" not in message


def test_push_reports_rate_limit(mock_hub, run_cli, directory):
    mock_hub.faults += [("POST /api/repos/create", 429)] * 30
    assert "rate limit" in run_cli("push", directory, "me/limited", fails=True)


def test_push_reports_invalid_token(run_cli, directory, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "hf auth login" in run_cli("push", directory, "me/refused", fails=True)


def test_push_requires_token(run_cli, directory, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert "needs a Hub token" in run_cli("push", directory, "me/refused", fails=True)
