"""Saving and opening a model directory, and its card."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard
from support.environment import PROJECT_DIRECTORY, run_python
from support.generators import create_small_model
from support.pet_model import create_pet_model

import interlingual_grounding as ig
from interlingual_grounding.pretrained import manifest, saving
from interlingual_grounding.vectors.tensors import save_tensors

FILES = {prefix: f"{prefix}-0123456789abcdef.safetensors" for prefix in ("alignment", "encoders")}
FILES["text"] = {"en": "text-en-0123456789abcdef.safetensors"}


def test_save_over_directory_keeps_open_model(tmp_path):
    create_small_model().save_pretrained(tmp_path)
    open_model = ig.load(tmp_path)
    assert not open_model.text["en"].vectors.flags.owndata
    open_model.save_pretrained(tmp_path)
    ig.GroundedVectors({"en": create_small_model().text["en"]}, np.eye(12)).save_pretrained(tmp_path)
    np.testing.assert_array_equal(open_model["ar"].vectors, create_small_model()["ar"].vectors)


def test_save_deletes_only_files_of_old_model(tmp_path):
    create_small_model().save_pretrained(tmp_path)
    user_files = [tmp_path / "README.md", tmp_path / "notes.safetensors"]
    for path in user_files:
        path.write_text("mine")
    ig.load(tmp_path).save_pretrained(tmp_path)
    ig.GroundedVectors({"en": create_small_model().text["en"]}, np.eye(12)).save_pretrained(tmp_path)
    assert ig.load(tmp_path).languages == ("en",)
    assert [path.read_text() for path in user_files] == ["mine", "mine"]
    assert not list(tmp_path.glob("text-ar*"))


def test_failed_save_keeps_old_model(tmp_path, monkeypatch):
    create_small_model().save_pretrained(tmp_path)
    monkeypatch.setattr(saving, "format_json", lambda *_: Path("/").write_text(""))
    with pytest.raises(OSError):
        create_small_model(seed=1).save_pretrained(tmp_path)
    np.testing.assert_array_equal(ig.load(tmp_path).alignment, create_small_model().alignment)


def test_save_keeps_config_of_other_program(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(ig.InputError, match="not the config"):
        create_small_model().save_pretrained(tmp_path)
    assert "bert" in (tmp_path / "config.json").read_text()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format_version": 99}, "Upgrade"),
        ({"files": FILES | {"alignment": "../" + FILES["alignment"]}}, "file name"),
        ({"files": FILES | {"text": {"en": "/etc/passwd"}}}, "file name"),
        ({"files": []}, "damaged"),
        ({"config": {"encoder": "other"}}, "encoder"),
        ({"info": {"history": 3}}, "history"),
    ],
)
def test_invalid_config_is_rejected(tmp_path, overrides, message):
    create_small_model().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | overrides))
    with pytest.raises(ig.InputError, match=message):
        ig.load(tmp_path)


@pytest.fixture(params=["alignment", "text-de", "encoders"])
def data_path(request, trained_directory, tmp_path):
    [path] = shutil.copytree(trained_directory, tmp_path / "model").glob(f"{request.param}-*")
    return path


def test_load_rejects_truncated_file(data_path):
    data_path.write_bytes(data_path.read_bytes()[:-5])
    with pytest.raises(ig.InputError, match="truncated"):
        ig.load(data_path.parent)


def test_load_rejects_file_with_other_tensors(data_path):
    save_tensors(data_path, {"alignment": np.eye(2, dtype=np.float32)})
    with pytest.raises(ig.InputError, match=r"damaged|not a word table"):
        ig.load(data_path.parent)


def corrupt_tensor_data(path):
    content = bytearray(path.read_bytes())
    middle = (len(content) + 8 + int.from_bytes(content[:8], "little")) // 2
    content[middle : middle + 8] = bytes(8)
    path.write_bytes(content)


@pytest.fixture(params=["alignment", "text-de", "looks-de", "axes", "encoders"])
def corrupted_directory(request, tmp_path):
    create_pet_model().save_pretrained(tmp_path)
    corrupt_tensor_data(next(tmp_path.glob(f"{request.param}-*")))
    return tmp_path


def test_corruption_is_detected_before_use(corrupted_directory):
    with pytest.raises(ig.InputError, match="does not match its name"):
        ig.load(corrupted_directory).encode("Hund", "de")


def test_corruption_is_detected_before_copying(corrupted_directory):
    with pytest.raises(ig.InputError, match="does not match its name"):
        ig.load(corrupted_directory).save_pretrained(corrupted_directory / "copy")


def test_save_repairs_corrupted_file(corrupted_directory):
    model = create_pet_model()
    model.save_pretrained(corrupted_directory)
    np.testing.assert_allclose(ig.load(corrupted_directory).encode("Hund", "de"), model.encode("Hund", "de"), atol=1e-6)


@pytest.fixture
def hashed_prefixes(monkeypatch):
    """Record every hashed file's prefix, and make the cache mark intact files of any size and age."""
    prefixes, is_intact = [], manifest.DataFile.is_intact

    def record_hashing(file, tensors=None):
        prefixes.append(file.path.name.rpartition("-")[0])
        return is_intact(file, tensors)

    monkeypatch.setattr(manifest.DataFile, "is_intact", record_hashing)
    monkeypatch.setattr(manifest, "_MIN_MARKED_BYTES", 0)
    monkeypatch.setattr(manifest, "_MIN_MARKED_AGE_SECONDS", -1)
    return prefixes


def test_only_used_files_are_hashed_and_only_once(tmp_path, hashed_prefixes):
    create_pet_model().save_pretrained(tmp_path)
    for _ in range(2):
        ig.load(tmp_path)["de"].most_similar("Hund")
        ig.load("en")["en"]
    assert sorted(hashed_prefixes) == ["alignment", "axes", "encoders", "looks-de", "text-de"]


def test_changed_file_is_hashed_again(tmp_path, hashed_prefixes):
    create_pet_model().save_pretrained(tmp_path)
    ig.load(tmp_path)["de"].most_similar("Hund")
    corrupt_tensor_data(next(tmp_path.glob("text-de-*")))
    with pytest.raises(ig.InputError, match="does not match its name"):
        ig.load(tmp_path)["de"]


def test_language_subset_does_not_replace_full_model(tmp_path):
    create_small_model(run="abc").save_pretrained(tmp_path)
    subset = ig.load(tmp_path, languages=["de"])
    for model in (replace(subset, info={}), replace(subset, alignment=2 * subset.alignment)):  # loaded; fine-tuned
        with pytest.raises(ig.InputError, match=r"other languages \(en, ar\)"):
            model.save_pretrained(tmp_path)
    assert ig.load(tmp_path).languages == ("en", "de", "ar")


@pytest.mark.parametrize("name", ["runs/typo", "models/en-de"])
def test_error_names_missing_directory(run_cli, name):
    assert "There is no directory" in run_cli("neighbors", "dog", "--model", name, fails=True)


def test_card_escapes_users_text(tmp_path):
    name = "x\n---\nlicense: mit\n<script>[a](http://b) | c"
    create_small_model(dataset={"name": name, "images": 1, "commit": "0"}).save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.license, card.data.datasets) == ("other", [name])
    assert r"&lt;script&gt;[a\](http://b) \| c" in card.text


def test_card_offers_no_keras_snippet(tmp_path):
    create_small_model().save_pretrained(tmp_path)
    metadata = ModelCard.load(tmp_path / "README.md").data
    assert not any("keras" in tag for tag in [metadata.library_name, *metadata.tags])


@pytest.mark.parametrize("author", ["Mohammed", "Shahmohammadi", "Lensch", "Baayen"])
def test_card_and_citation_file_name_authors_of_paper(tmp_path, author):
    create_small_model().save_pretrained(tmp_path)
    for path in (tmp_path / "README.md", PROJECT_DIRECTORY / "CITATION.cff"):
        assert author in path.read_text(encoding="utf-8")


def test_loading_querying_and_evaluating_import_no_keras(trained_directory, tmp_path):
    (tmp_path / "pairs.csv").write_text("dog,cat,3\ndog,ball,2\ncat,red,1\n")
    script = """if True:
        import sys, interlingual_grounding as ig
        model = ig.load(sys.argv[1])
        model["de"].most_similar("Hund"), model.translate("dog", "en", "ar"), model.encode("a dog", "en")
        assert ig.evaluate(model, pairs=[sys.argv[2]]).rows[-1].score is not None
        print({"keras", "tensorflow", "jax", "torch"} & set(sys.modules))
    """
    assert run_python("-c", script, trained_directory, tmp_path / "pairs.csv").stdout == "set()\n"
