import csv
import os

import numpy as np
import openpyxl
import pytest
from PIL import Image
from support.environment import run_python
from support.generators import write_image_directory

import interlingual_grounding as ig
from interlingual_grounding.images import features as feature_module
from interlingual_grounding.images.encoders import ImageEncoder, get_image_encoder
from interlingual_grounding.pretrained.image_search import encode_queries
from interlingual_grounding.tokenization.negation import split_negations

COLORS = ["rot", "grün", "blau", "gelb"]


@pytest.fixture(scope="module")
def workspace(mock_hub, tables, tmp_path_factory):
    """Create a directory with `photos` of four alternating colors, and a `model` that was trained on them."""
    directory = tmp_path_factory.mktemp("colours")
    ig.train(
        write_image_directory(directory / "photos"),
        output=directory / "model",
        vectors=tables,
        epochs=15,
        learning_rate=0.01,
    )
    return directory


def test_paths_images_bytes_and_features_give_the_same_vectors(workspace):
    model, paths = ig.load(workspace / "model"), [workspace / "photos" / f"{i}.jpg" for i in range(3)]
    names, features = feature_module.extract_directory_features(
        workspace / "photos", get_image_encoder(model.image_encoder)
    )
    expected = model.encode_images(features[[names.index(str(path)) for path in paths]])
    assert expected[0] @ expected[1] < 0.9
    mixed = [str(paths[0]), Image.open(paths[1]), paths[2].read_bytes()]
    for images in (mixed, iter(paths), np.array(list(map(str, paths)))):
        np.testing.assert_allclose(model.encode_images(images), expected, atol=1e-4)
    np.testing.assert_allclose(model.encode_images(paths[1]), expected[1], atol=1e-4)
    assert model.encode_images([]).shape == (0, 768)


def test_invalid_image_is_rejected_by_position(workspace):
    model, photo = ig.load(workspace / "model"), workspace / "photos" / "0.jpg"
    for images, message in (
        ([photo, workspace / "lost.jpg"], "lost.jpg: No such file"),
        ([photo, b"text"], "position 1: it is not an image"),
        ([photo, None], "position 1"),
        (workspace / "photos", "is a directory"),
    ):
        with pytest.raises(ig.InputError, match=message):
            model.encode_images(images)


def test_label_names_each_photo(workspace, run_cli, tmp_path):
    model, paths = ig.load(workspace / "model"), [workspace / "photos" / f"{i}.jpg" for i in range(4)]
    assert [ranking[0][0] for ranking in model.label(paths, COLORS, "de")] == COLORS
    assert [name for name, _ in model.label(paths[2], ["rot", "blau", "rot"], "de")] == ["blau", "rot"]
    with pytest.raises(ig.InputError, match="two labels"):
        model.label(paths, "blau", "de")
    with pytest.raises(ig.UnknownWordError, match="xqzv"):
        model.label(paths, ["blau", "xqzv"], "de")

    options = ["--model", workspace / "model", "--language", "de"]
    assert run_cli("label", paths[3], "--labels", *COLORS, *options).split("\t")[:2] == [str(paths[3]), "gelb"]
    (tmp_path / "labels.txt").write_text("\n".join(COLORS), encoding="utf-8")
    run_cli(
        "label",
        workspace / "photos",
        "--labels-file",
        tmp_path / "labels.txt",
        "--output",
        tmp_path / "out.csv",
        *options,
    )
    rows = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines())
    expected = {str(workspace / "photos" / f"{i}.jpg"): COLORS[i % 4] for i in range(24)}
    assert {row["photo"]: row["label"] for row in rows} == expected
    command = ["label", workspace / "photos", "--labels", *COLORS, "--output", paths[3], *options]
    assert "is the input" in run_cli(*command, fails=True)


def test_search_encodes_only_changed_and_unreadable_files(workspace, tmp_path, monkeypatch):
    model, directory, requested_paths = ig.load(workspace / "model"), write_image_directory(tmp_path / "photos", 8), []
    model.search("blau", directory, "de")
    extract_features = feature_module.extract_features
    monkeypatch.setattr(
        feature_module,
        "extract_features",
        lambda paths, *arguments: requested_paths.extend(paths) or extract_features(paths, *arguments),
    )
    (directory / "subdirectory").mkdir()
    (directory / "2.jpg").rename(directory / "subdirectory" / "moved.jpg")
    (directory / "1.jpg").write_bytes(b"cut")
    for _ in range(2):
        assert {path.name for path, _ in model.search("blau", directory, "de", 2)} == {"moved.jpg", "6.jpg"}
    assert [path.name for path in requested_paths] == ["1.jpg", "moved.jpg", "1.jpg"]


def test_unreadable_photos_with_the_same_bytes_are_each_named(workspace, tmp_path, capsys):
    directory = write_image_directory(tmp_path / "photos", 4)
    for name in ("a.jpg", "b.jpg"):
        (directory / name).touch()
    ig.load(workspace / "model").search("blau", directory, "de")
    stderr = capsys.readouterr().err
    assert all(text in stderr for text in ("a.jpg", "b.jpg", "skipped 2"))


def test_output_directory_cannot_be_dataset_directory(workspace):
    with pytest.raises(ig.InputError, match="another directory than `dataset`"):
        ig.train(workspace / "photos", output=workspace / "model" / ".." / "photos")


def test_second_search_imports_no_keras(workspace):
    [(best, _)] = ig.load(workspace / "model").search("blau", workspace / "photos", "de", 1)
    script = """if True:
        import sys, interlingual_grounding as ig
        print(ig.load("model").search("blau", "photos", "de")[0][0].name, {"keras", "tensorflow"} & set(sys.modules))
    """
    assert run_python("-c", script, cwd=workspace).stdout == f"{best.name} set()\n"


def test_search_by_image_finds_same_color(workspace, run_cli):
    model, directory = ig.load(workspace / "model"), workspace / "photos"
    ranking = model.search_by_image(Image.open(directory / "2.jpg"), directory, topn=6)
    assert {int(path.stem) for path, _ in ranking} == set(range(2, 24, 4))
    stdout = run_cli("search", directory / "2.jpg", directory, "--model", workspace / "model", "--topn", 6)
    assert [line.split("\t")[0] for line in stdout.splitlines()] == [str(path) for path, _ in ranking]
    assert "lost.jpg: No such file" in run_cli(
        "search", "lost.jpg", directory, "--model", workspace / "model", fails=True
    )


def test_label_command_encodes_named_files_together_and_skips_unreadable(workspace, run_cli, tmp_path, monkeypatch):
    paths, batch_sizes = sorted(write_image_directory(tmp_path / "photos", 12).glob("*.jpg")), []
    paths[3].write_bytes(b"cut")
    monkeypatch.setenv("INTERLINGUAL_GROUNDING_CACHE", str(tmp_path / "cache"))
    encode = ImageEncoder.__call__
    monkeypatch.setattr(
        ImageEncoder, "__call__", lambda self, images: batch_sizes.append(len(images)) or encode(self, images)
    )
    stdout = run_cli("label", *paths, "--labels", *COLORS, "--model", workspace / "model", "--language", "de")
    assert (batch_sizes, len(stdout.splitlines())) == ([11], 11)
    assert f"Skipping {paths[3]}" in run_cli.err


def test_latin_1_file_name_is_escaped(workspace, run_cli, tmp_path):
    directory = write_image_directory(tmp_path / os.fsdecode(b"K\xf6ln"), 4)
    (directory / "2.jpg").rename(directory / os.fsdecode(b"caf\xe9.jpg"))
    options = "--model", workspace / "model", "--language", "de"
    assert "caf\\udce9.jpg" in run_cli("search", "blau", directory, *options)
    run_cli("label", directory, "--labels", *COLORS, "--output", tmp_path / "labels.xlsx", *options)
    assert openpyxl.load_workbook(tmp_path / "labels.xlsx").active["A5"].value.endswith("caf\\udce9.jpg")


def test_index_reports_progress_and_matches_search(workspace, tmp_path):
    model, directory, calls = ig.load(workspace / "model"), write_image_directory(tmp_path / "photos", 70), []
    index = model.index_images(directory, lambda *counts: calls.append(counts))
    assert calls == [(0, 70), (64, 70)]
    assert index.search("blau", "de") == model.search("blau", directory, "de")


@pytest.fixture(scope="module")
def preset():
    return ig.load()


def create_scene_features(model, *captions):
    return model.encode(captions, "en") + model.encoders["image_mean"]


@pytest.mark.parametrize(
    ("query", "language"),
    [("kitchen without people", "en"), ("eine Küche, in der keine Menschen sind", "de"), ("مطبخ بدون أشخاص", "ar")],
)
def test_negated_word_counts_against_image(preset, query, language):
    images = preset.encode_images(create_scene_features(preset, "people in a kitchen", "kitchen sink", "a beach"))
    assert (images @ encode_queries(preset, [query], language)[0]).argmax() == 1


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("no people in the kitchen", "en", ["people"]),
        ("a dog that isn't in the water, on grass", "en", ["in the water"]),
        ("a street with no cars or bikes but with trees", "en", ["cars", "bikes"]),
        ("a man with no shirt riding a bike", "en", ["shirt"]),
        ("a child without red shoes plays soccer", "en", ["red shoes"]),
        ("beach without people, dogs or cars", "en", ["people", "dogs", "cars"]),
        ("a street with no cars and a dog", "en", ["cars"]),
        ("player No. 5, not only running", "en", []),
        ("Ein Mann ohne rotes Hemd fährt Fahrrad", "de", ["rotes Hemd"]),
        ("رجل بدون قميص يركب دراجة", "ar", ["قميص"]),
        ("طفل مع خالي في شارع خالٍ", "ar", []),
        ("شاطئ خالٍ من الناس", "ar", ["من الناس"]),
        ("a no-parking sign", "en", []),
        ("Der Hund schwimmt nicht.", "de", ["schwimmt"]),
        ("شارع بلا سيارات في الليل", "ar", ["سيارات"]),
    ],
)
def test_negation_ends_with_its_phrase(text, language, expected):
    assert split_negations(text, language)[1] == expected


@pytest.mark.parametrize(("language", "expected"), [("en", "giraffe"), ("de", "Giraffe"), ("ar", "زرافة")])
def test_predict_labels_uses_vocabulary(preset, language, expected):
    [ranking] = preset.predict_labels(create_scene_features(preset, "a giraffe"), language, topn=3)
    assert len(ranking) == 3
    assert ranking[0][0] == expected


def test_label_command_defaults_to_vocabulary(workspace, run_cli):
    stdout = run_cli("label", workspace / "photos" / "2.jpg", "--model", workspace / "model", "--language", "de")
    assert stdout.split("\t")[1] == "blau"


def test_negation_of_unknown_word_is_rejected(preset):
    with pytest.raises(ig.UnknownWordError, match="qqqxz"):
        encode_queries(preset, ["without qqqxz"], "en")
