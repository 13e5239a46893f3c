"""Under default settings, a write loses nothing: whatever saves loads, and only what the user named is replaced."""

import json
import os
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.environment import run_python
from support.generators import create_random_table, create_small_model
from support.pet_model import TERMS, create_pet_model

import interlingual_grounding as ig
from interlingual_grounding import files
from interlingual_grounding.pretrained import model2vec
from interlingual_grounding.pretrained.provenance import Provenance


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file() and path.suffix != ".lock"}


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.text(max_size=3), values, max_size=2),
    max_leaves=4,
)


@st.composite
def generate_models(draw):
    words = draw(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n")), min_size=1, max_size=4))
    table = draw(arrays(np.float32, (len(words), 2), elements=st.floats(-4, 4, width=32)))
    alignment = draw(arrays(np.float32, st.sampled_from([(1, 2), (2, 2), (2, 2), (3, 5)]), elements=st.integers(-2, 2)))
    info = draw(st.dictionaries(st.sampled_from([*Provenance.__annotations__, "mine"]), JSON_VALUES, max_size=2))
    return ig.GroundedVectors({"en": ig.WordVectors(words, table)}, alignment, info=info)


@pytest.mark.slow
@settings(max_examples=150)
@given(generate_models())
def test_save_either_loads_or_keeps_old_model(model):
    with tempfile.TemporaryDirectory() as directory:
        ig.GroundedVectors({"en": create_random_table("ab")}, np.eye(8)).save_pretrained(directory)
        old_files = read_files(directory)
        try:
            model.save_pretrained(directory)
        except ig.InputError:
            assert read_files(directory) == old_files
        else:
            loaded = ig.load(directory)
            assert (loaded["en"].words, loaded.info) == (model["en"].words, model.info)
            np.testing.assert_array_equal(loaded.full["en"].vectors, model.full["en"].vectors)


def test_save_converts_info_values():
    create_small_model(notes="my photos", seed=None, best_epoch=np.int64(2), mine=np.ones(1)).save_pretrained("model")
    assert ig.load("model").info == {"notes": ["my photos"], "best_epoch": 2, "mine": [1.0]}


def test_load_accepts_info_that_release_0_4_saved_unchecked():
    create_small_model().save_pretrained("model")
    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"info": {"notes": "my photos", "seed": None}}))
    assert ig.load("model").info == {"notes": ["my photos"]}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"info": {"seed": "one"}}, r"info\['seed'\]"),
        ({"info": {"mine": object()}}, r"info\['mine'\]"),
        ({"info": {"scores": [{"name": "x"}]}}, r"info\['scores'\]"),
        ({"alignment": np.full((6, 6), np.nan)}, "not finite"),
        ({"alignment": np.eye(6, 7)}, "does not fit"),
        ({"visual_axes": np.ones((4, 10), bool)}, "dtype"),
    ],
)
def test_save_rejects_model_that_would_not_load(overrides, message):
    with pytest.raises(ig.InputError, match=message):
        replace(create_pet_model(), **overrides).save_pretrained("model")
    assert read_files("model") == {}


@pytest.mark.parametrize("command", ["neighbors dog --model en", "push en me/x", "export en --output v.txt"])
def test_directory_named_like_preset_is_ambiguous(run_cli, command):
    create_pet_model().save_pretrained("en")
    assert all(spelling in run_cli(*command.split(), fails=True) for spelling in ("./en", "preset:en"))


def test_explicit_spellings_and_default_are_unambiguous():
    create_pet_model().save_pretrained("en-de-ar")
    assert len(ig.load("./en-de-ar")["en"]) == 15
    assert len(ig.load("preset:en-de-ar")["en"]) == len(ig.load()["en"]) > 15


def test_dataset_directory_named_demo_is_ambiguous():
    Path("demo").mkdir()
    with pytest.raises(ig.InputError, match=r"\./demo.*generated:demo"):
        ig.train("demo", output="run")


def test_save_keeps_training_run_of_other_model(trained_directory):
    shutil.copytree(trained_directory, "run")
    ig.load("run").save_pretrained("run")
    with pytest.raises(ig.InputError, match="training run of another model"):
        create_pet_model().save_pretrained("run")
    assert ig.load("run").info["history"]
    create_pet_model().save_pretrained("run", overwrite=True)
    assert ig.load("run").info == {"terms": [TERMS]}


def test_output_keeps_workbook_with_other_sheets(run_cli):
    Path("words.txt").write_text("dog\n")
    command = ["embed", "words.txt", "--model", "en", "--no-vectors", "--output", "study.xlsx"]
    run_cli(*command)
    run_cli(*command)  # an earlier result is replaced
    workbook = openpyxl.load_workbook("study.xlsx")
    workbook.create_sheet("participants")
    workbook.save("study.xlsx")
    assert "participants" in run_cli(*command, fails=True)
    assert openpyxl.load_workbook("study.xlsx").sheetnames == ["results", "participants"]


def test_output_keeps_read_only_file():
    Path("v.txt").touch(0o444)
    with pytest.raises(ig.InputError, match="read-only"):
        create_random_table("ab").export("v.txt")


def test_projector_export_keeps_users_labels_file():
    Path("stim.words.tsv").write_text("mine\n")
    with pytest.raises(ig.InputError, match=r"stim\.words\.tsv"):
        create_random_table("ab").export("stim.tsv")
    assert read_files(".") == {Path("stim.words.tsv"): b"mine\n"}


def test_projector_export_replaces_earlier_export():
    for words in ("ab", "xyz"):
        create_random_table(words).export("stim.tsv")
    assert Path("stim.words.tsv").read_text() == "x\ny\nz\n"


def test_full_disk_keeps_hard_linked_output():
    pytest.importorskip("resource")
    Path("v.txt").write_text("old")
    os.link("v.txt", "link.txt")
    script = """if True:
        import resource, numpy, interlingual_grounding as ig
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        ig.WordVectors(["a"], numpy.ones((1, 500))).export("v.txt")
    """
    assert "File too large" in run_python("-c", script, check=False).stderr
    assert read_files(".") == {Path("v.txt"): b"old", Path("link.txt"): b"old"}


def test_failed_model2vec_export_keeps_old_directory(monkeypatch):
    create_pet_model().export_model2vec("static", "de")
    old_files = read_files(".")
    monkeypatch.setattr(model2vec, "save_tensors", lambda *_: Path("/").write_text(""))
    with pytest.raises(OSError):
        create_pet_model().export_model2vec("static", "en")
    assert read_files(".") == old_files


def test_model2vec_export_keeps_users_files_and_card():
    create_pet_model().export_model2vec("static", "de")
    card = Path("static/README.md").read_text() + "Use it with care.\n"
    Path("static/README.md").write_text(card)
    Path("static/notes.txt").write_text("mine")
    create_pet_model().export_model2vec("static", "en")
    assert (Path("static/README.md").read_text(), Path("static/notes.txt").read_text()) == (card, "mine")
    assert "<dog>" in Path("static/tokenizer.json").read_text(encoding="utf-8")
    assert TERMS in Path("static/LICENSE").read_text()


def test_write_removes_staging_directory_of_killed_process():
    script = """if True:
        import os
        from interlingual_grounding.files import write_output
        with write_output("v.txt") as path:
            path.write_text("half")
            os._exit(0)
    """
    run_python("-c", script)
    assert [name.startswith(files.STAGING_PREFIX) for name in os.listdir()] == [True]
    with files.write_output("active.txt") as path:  # the staging directory of an active writer is kept
        path.write_text("complete")
        create_random_table("ab").export("v.txt")
    assert sorted(os.listdir()) == ["active.txt", "v.txt"]


def test_write_restores_directory_of_interrupted_swap():
    Path(f"{files.STAGING_PREFIX}0/old/static").mkdir(parents=True)
    create_random_table("ab").export("v.txt")
    assert sorted(os.listdir()) == ["static", "v.txt"]


def test_load_during_save_gives_old_or_new_model():
    models, is_done = [create_small_model(seed) for seed in range(2)], threading.Event()
    models[0].save_pretrained("model")

    def save_repeatedly():
        for index in range(60):
            models[index % 2].save_pretrained("model")
        is_done.set()

    threading.Thread(target=save_repeatedly, daemon=True).start()
    alignments = set()
    while not is_done.is_set():
        loaded = ig.load("model")
        assert len(loaded["de"]) == len(models[0]["de"])
        alignments.add(loaded.alignment.tobytes())
    assert alignments == {model.alignment.tobytes() for model in models}


def test_overwritten_table_file_does_not_change_open_vectors():
    expected = create_random_table(list(map(str, range(2000))))
    expected.export("v.safetensors")
    actual = ig.read_vectors("v.safetensors")
    Path("v.safetensors").write_bytes(b"")
    np.testing.assert_array_equal(actual.vectors, expected.vectors)


def test_overwritten_model_file_gives_old_vectors_or_error():
    create_small_model().save_pretrained("model")
    model = ig.load("model")
    expected = model["de"].most_similar("Hund")
    for path in Path("model").glob("*.safetensors"):
        path.write_bytes(b"")
    assert model["de"].most_similar("Hund") == expected
    with pytest.raises(ig.InputError, match="overwritten"):
        model["en"]


def test_failed_keras_save_keeps_old_file(monkeypatch):
    create_pet_model().save_pretrained("model")
    model = ig.load_model("model")
    model.save("model.keras")
    old_files = read_files(".")
    monkeypatch.setattr(type(model), "save_assets", lambda *_: Path("/").write_text(""))
    with pytest.raises(OSError):
        model.save("model.keras")
    assert read_files(".") == old_files


def test_concurrent_writes_in_one_directory_all_succeed():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(files.write_text, [f"{index}.txt" for index in range(200)], ["text"] * 200))
    assert sorted(os.listdir()) == sorted(f"{index}.txt" for index in range(200))
