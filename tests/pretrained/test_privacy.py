"""The content of uploads and shareable files: caption words, local names, private columns, cards and license terms."""

import io
import json
import re
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import datasets
import msgspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.generators import create_small_model, write_image_directory
from support.pet_model import TERMS, create_pet_model

import interlingual_grounding as ig
from interlingual_grounding.data.sources import create_demo_table
from interlingual_grounding.pretrained.publishing import list_caption_words
from interlingual_grounding.vectors.matrices import materialize_rows

pytestmark = pytest.mark.usefixtures("mock_hub")
PRIVATE_CAPTION = "a dog of Kowalczyk 01715550123 tel5550123 in the snow with hunter2"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def private_run(tmp_path_factory, trained_directory):
    """A fine-tuned model whose captions, dataset and base model have private names."""
    directory = tmp_path_factory.mktemp("alice")
    rows = create_demo_table(100).select(["en", "generated"]).to_pylist()
    for row in rows[:20]:
        row["en"].append(PRIVATE_CAPTION)
    (directory / "secret_clients.jsonl").write_text("\n".join(map(json.dumps, rows)))
    base = shutil.copytree(trained_directory, directory / "secret_base")
    ig.train(directory / "secret_clients.jsonl", base=base, output=directory / "run", epochs=1)
    return directory / "run"


def get_files(mock_hub, repo_id, repo_type="model"):
    return mock_hub.repositories[repo_type, repo_id].files


def test_training_adds_no_digit_strings(private_run):
    assert set(ig.load(private_run).text["en"].origin.caption_words) == {"Kowalczyk", "hunter2", "of", "with"}


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_public_push_needs_consent_to_caption_words(mock_hub, run_cli, private_run, flags):
    message = run_cli("push", private_run, "me/unconsented", "--public", *flags, fails=True)
    assert all(re.search(text, message) for text in ("Kowalczyk", "hunter2", "publish.caption.words"))
    assert ("model", "me/unconsented") not in mock_hub.repositories


@pytest.mark.parametrize("flags", [["--dry-run"], [], ["--public", "--publish-caption-words"]])
def test_push_lists_caption_words(run_cli, private_run, flags):
    run_cli("push", private_run, "me/listed", *flags)
    assert "Kowalczyk" in run_cli.err


def test_caption_words_survive_further_training(private_run):
    model = ig.train("demo", base=private_run, output="again", epochs=1, add_words=False)
    for copy in (model, ig.load_model("again").to_vectors()):
        with pytest.raises(ig.InputError, match="Kowalczyk"):
            copy.push_to_hub("me/again", private=False)


def test_caption_words_of_release_0_4_are_inferred():
    preset = ig.load("en")
    table = preset.text["en"]
    rows = materialize_rows(table.storage).extend_with(table.vectors[:1])
    origin = msgspec.structs.replace(table.origin, caption_words=None)
    extended = ig.WordVectors(table.vocabulary.extend_with(["Kowalczykk"], np.zeros(1)), rows, origin=origin)
    assert list_caption_words(preset, "en") == []
    assert list_caption_words(replace(preset, text={"en": extended}, info={"base_model": "en"}), "en") == ["Kowalczykk"]


def test_public_push_needs_consent_to_unrecorded_caption_words():
    with pytest.raises(ig.InputError, match="not recorded"):
        create_small_model(recipe={"add_words": True}).push_to_hub("me/unrecorded", private=False)


def test_saved_model_contains_no_local_name(private_run):
    assert [path.name for path in private_run.iterdir() if re.search(b"secret|alice", path.read_bytes())] == []


def test_push_removes_local_names_that_release_0_4_saved(mock_hub):
    score = {"task": "retrieval", "language": "en", "name": "secret validation", "metric": "r@1", "variant": "grounded"}
    create_small_model(
        dataset={"name": "secret", "commit": None, "images": 1},
        base_model="secret_base",
        terms=["The terms of the dataset secret and of the text vectors apply."],
        scores=[score | dict.fromkeys(["score", "low", "high", "coverage"], 1.0)],
    ).push_to_hub("me/anonymous")
    assert not any(b"secret" in content for content in get_files(mock_hub, "me/anonymous").values())


@pytest.mark.parametrize("format", ["json", "markdown", "csv"])
def test_report_contains_no_absolute_path(run_cli, tmp_path, format):
    Path("pairs.csv").write_text("dog,bear,1\ndog,man,2\nman,boy,3\n")
    for name in ("first", "second"):
        create_small_model().save_pretrained(tmp_path / name / "model")
    output = run_cli("evaluate", *tmp_path.glob("*/model"), "--pairs", tmp_path / "pairs.csv", "--format", format)
    assert tmp_path.name not in output
    assert "first/model" in output


def test_report_finds_score_by_absolute_path(tmp_path):
    Path("pairs.csv").write_text("dog,bear,1\ndog,man,2\nman,boy,3\n")
    create_small_model().save_pretrained("model")
    report = ig.evaluate(tmp_path / "model", pairs="pairs.csv")
    assert report.score("similarity", "en", "pairs", model=str(tmp_path / "model")).model == "model"


def test_curves_contain_no_absolute_path(run_cli, private_run):
    run_cli("plot", "curves", private_run, "--output", "curves.svg")
    assert "alice" not in Path("curves.svg").read_text()
    assert "run, validation" in Path("curves.svg").read_text()


@pytest.fixture
def push_dataset(mock_hub, run_cli, encoded_images, tmp_path):
    paths = [str(write_image_directory(tmp_path / "alice" / name, 1) / "0.jpg") for name in ("cats", "dogs")]

    def push_columns(columns, *flags):
        dataset = datasets.Dataset.from_dict({"image": paths, "file_name": paths, **columns})
        ig.prepare(dataset.cast_column("image", datasets.Image()), "features")
        run_cli("push", "features", "me/private-rows", *flags)
        files = get_files(mock_hub, "me/private-rows", "dataset")
        return pq.read_table(io.BytesIO(files["data/train-00000-of-00001.parquet"]))

    return push_columns


def test_dataset_push_has_relative_file_names(push_dataset):
    assert push_dataset({"en": ["a", "b"]})["file_name"].to_pylist() == ["cats/0.jpg", "dogs/0.jpg"]


@pytest.mark.parametrize(("flags", "expected"), [([], ["de"]), (["--languages", "it"], ["it"])])
def test_dataset_push_has_only_selected_languages(push_dataset, flags, expected):
    table = push_dataset({name: ["a", "b"] for name in ("de", "hr", "it", "description")}, *flags)
    assert table.column_names == ["file_name", *expected, "siglip2_base"]


def test_inherited_terms_accompany_every_copy(mock_hub, capsys):
    model = create_pet_model()
    model.save_pretrained("model")
    model.push_to_hub("me/permissive", license="mit")
    model["de"].export("de.txt")
    assert TERMS in Path("model/LICENSE").read_text()
    assert TERMS.encode() in get_files(mock_hub, "me/permissive")["LICENSE"]
    assert TERMS in capsys.readouterr().err
    assert model["de"].to_keras()[0].get_config()["license_terms"] == [TERMS]
    assert b"Only for pets" in msgspec.json.encode(ig.load("me/permissive").info)


def test_users_license_file_is_kept_beside_inherited_terms():
    Path("model").mkdir()
    Path("model/LICENSE").write_text("All mine.")
    create_pet_model().save_pretrained("model")
    assert Path("model/LICENSE").read_text() == "All mine."
    assert TERMS in Path("model/NOTICE").read_text()


def test_keras_save_to_hub_is_private_push(mock_hub):
    create_pet_model().save_pretrained("model")
    ig.load_model("model").save("hf://me/from-keras")
    assert mock_hub.repositories["model", "me/from-keras"].private
    assert ig.load("me/from-keras").languages == ("en", "de", "ar")


def test_keras_save_model_function_uploads_nothing(mock_hub):
    create_pet_model().save_pretrained("model")
    model = ig.load_model("model")
    import keras

    with pytest.raises(ig.InputError, match="push_to_hub"):
        keras.saving.save_model(model, "hf://me/bypassed")
    assert list(get_files(mock_hub, "me/bypassed")) == [".gitattributes"]


def test_keras_file_contains_no_local_name(private_run):
    ig.load_model(private_run).save("model.keras")
    with zipfile.ZipFile("model.keras") as archive:
        assert not any(b"alice" in archive.read(name) or b"secret" in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("edit_card", [lambda card: card + "Use it with care.\n", lambda _: "# Use it with care.\n"])
@pytest.mark.parametrize("operation", ["save", "copy", "evaluate", "push", "push_to_hub", "after_save", "keras"])
def test_edited_card_is_kept_by_every_operation(mock_hub, run_cli, edit_card, operation):
    model, repo_id = create_pet_model(), f"me/card-{operation}"
    model.save_pretrained("model")
    card = edit_card(Path("model/README.md").read_text(encoding="utf-8")).encode()
    Path("model/README.md").write_bytes(card)
    Path("pairs.csv").write_text("dog,cat,1\ndog,lion,2\nsea,eat,3\n")
    {
        "save": lambda: create_pet_model().save_pretrained("model"),
        "copy": lambda: ig.load("model").save_pretrained("copy"),
        "evaluate": lambda: run_cli("evaluate", "model", "--pairs", "pairs.csv", "--save"),
        "push": lambda: run_cli("push", "model", repo_id),
        "push_to_hub": lambda: ig.load("model").push_to_hub(repo_id),
        "after_save": lambda: model.push_to_hub(repo_id),
        "keras": lambda: ig.load_model("model").push_to_hub(repo_id),
    }[operation]()
    if operation in ("save", "copy", "evaluate"):
        assert Path("copy" if operation == "copy" else "model", "README.md").read_bytes() == card
    else:
        assert get_files(mock_hub, repo_id)["README.md"] == card


def test_unedited_card_is_regenerated_despite_line_endings():
    create_pet_model().save_pretrained("model")
    Path("model/README.md").write_bytes(Path("model/README.md").read_bytes().replace(b"\n", b"\r\n"))
    create_small_model(notes="A new note.").save_pretrained("model")
    assert "A new note." in Path("model/README.md").read_text(encoding="utf-8")


def test_readme_that_predates_model_is_not_pushed(mock_hub):
    Path("README.md").write_text("My secret plans")
    for _ in range(2):
        create_pet_model().save_pretrained(".")
    ig.load(".").push_to_hub("me/notes")
    assert b"secret" not in get_files(mock_hub, "me/notes")["README.md"]
    assert Path("README.md").read_text() == "My secret plans"
