"""The naming task: `evaluate(photos=...)`."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from support.generators import COLOURS, generate_coloured_images

import interlingual_grounding as ig
from interlingual_grounding.evaluation import retrieval
from interlingual_grounding.pretrained.visual_embeddings import VisualEmbeddings
from interlingual_grounding.vectors.matrices import DenseRows

COLOR_NAMES = {language: [names[index] for names in COLOURS.values()] for index, language in enumerate(["en", "de"])}


@pytest.fixture
def image_directory(tmp_path, monkeypatch):
    """Eight images in one subdirectory per color. An image's features are the one-hot vector of its color."""
    for index, (content, _) in enumerate(generate_coloured_images(8)):
        (subdirectory := tmp_path / "colors" / COLOR_NAMES["en"][index % 4]).mkdir(parents=True, exist_ok=True)
        (subdirectory / f"{index}.jpg").write_bytes(content)

    def extract_features(paths, *_, **__):
        return [np.eye(4)[int(path.stem) % 4] for path in paths]

    monkeypatch.setattr(retrieval, "extract_features", extract_features)
    return tmp_path / "colors"


def create_color_model(text_encodes_color=False):
    """Create a model whose caption encoder uses only the visual part, which has one axis per color."""
    visual_vectors = np.eye(4, dtype=np.float32)[np.arange(400) % 4]
    random_vectors = np.concatenate([np.ones((4, 4)), np.random.default_rng(0).normal(size=(396, 4))])
    text_vectors = visual_vectors if text_encodes_color else random_vectors
    text = {
        language: ig.WordVectors([*words, *(f"w{i}" for i in range(396))], text_vectors, language)
        for language, words in COLOR_NAMES.items()
    }
    weights = {"gate": np.zeros((8, 1)), "kernel": np.eye(8)[:, 4:], "bias": np.zeros(4)}
    encoders = {f"{language}.{name}": value.astype(np.float32) for language in text for name, value in weights.items()}
    embeddings = VisualEmbeddings(DenseRows(visual_vectors), np.ones(400, np.float32), np.arange(400, dtype=np.int32))
    return ig.GroundedVectors(
        text,
        np.eye(4),
        encoders={**encoders, "image_mean": np.zeros(4, np.float32)},
        config=ig.Config(encoder="mean", image_encoder="siglip2_base", visual_weight=1.0),
        looks=dict.fromkeys(text, embeddings),
        visual_axes=np.eye(4, dtype=np.float32),
    )


@pytest.mark.parametrize(("text_encodes_color", "expected"), [(False, 25), (True, 100)])
def test_control_uses_only_text_vectors(image_directory, text_encodes_color, expected):
    text, grounded, *_ = ig.evaluate({"m": create_color_model(text_encodes_color)}, photos=image_directory).rows
    assert (text.model, text.key, text.score) == ("m (text)", ("naming", "en", "colors", "p@1"), expected)
    assert (grounded.score, grounded.difference, grounded.items, grounded.vocabulary) == (100, 100 - expected, 8, 4)


def test_control_accepts_languages_of_different_dimension(image_directory):
    model = create_color_model()
    english = ig.WordVectors(model.text["en"].words, model.text["en"].vectors[:, :2])
    model = replace(model, text={**model.text, "en": english}, centres={})
    assert [row.score for row in ig.evaluate(model, photos=image_directory).rows[:2]] == [25, 100]


def write_multilingual_labels(image_directory):
    lines = ["file_name\ten\tGerman\tfr", "red/0.jpg\tred\trot\trouge", "green/1.jpg\tgreen\t\tvert"]
    lines += ["blue/2.jpg\txqzv\tblau\tbleu", "yellow/3.jpg\tred\tgelb\tjaune"]
    (image_directory / "labels.tsv").write_text("\n".join(lines))


def test_table_has_labels_in_several_languages(image_directory, run_cli, tmp_path):
    write_multilingual_labels(image_directory)
    create_color_model().save_pretrained(tmp_path / "model")
    rows = json.loads(run_cli("evaluate", tmp_path / "model", "--photos", image_directory, "--no-controls", "--json"))
    actual = {row["language"]: (row["score"], row["items"], row["coverage"]) for row in rows if row["metric"] == "p@1"}
    assert actual == {"en": (50, 4, 75), "de": (100, 3, 100)}  # one label is unknown, one wrong, and one empty


def test_language_prefix_selects_label_column(image_directory):
    write_multilingual_labels(image_directory)
    assert {row.language for row in ig.evaluate(create_color_model(), photos=f"de={image_directory}").rows} == {"de"}


@pytest.mark.parametrize("file_name", ["labels.csv", "labels.jsonl"])
def test_any_label_of_image_is_correct(image_directory, file_name):
    labels = {"red/0.jpg": ["red", "xqzv"], "green/1.jpg": ["red", "green"], "blue/2.jpg": ["red"]}
    labels["blue/6.jpg"] = ["blue"]
    if file_name.endswith(".csv"):
        lines = ["file_name,label", *(f"{path},{label}" for path in labels for label in labels[path])]
    else:
        lines = [json.dumps({"file_name": path, "label": labels[path]}) for path in labels]
    (image_directory / file_name).write_text("\n".join(lines))
    row = ig.evaluate(create_color_model(), photos=image_directory / file_name, controls=False).rows[0]
    assert (row.score, row.items, row.coverage) == (75, 4, 100)


def test_language_of_labels_is_detected(image_directory):
    for english, german in zip(*COLOR_NAMES.values(), strict=True):
        (image_directory / english).rename(image_directory / german)
    row = ig.evaluate(create_color_model(), photos=image_directory, controls=False).rows[0]
    assert (row.language, row.score) == ("de", 100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file_name,label\nred/0.jpg,red\n,green", "data row 2: .* file name is missing"),
        ("file_name,note\nred/0.jpg,red", "labels under de or en or label"),
        ("file_name,label\nred/0.jpg,red\nred/4.jpg,red", "two distinct labels"),
    ],
)
def test_invalid_label_table_is_rejected(image_directory, text, message):
    (image_directory / "labels.csv").write_text(text)
    with pytest.raises(ig.InputError, match=message):
        ig.evaluate(create_color_model(), photos=image_directory)


@pytest.mark.parametrize(
    ("source", "message"), [("{}/red", "subdirectory for each label"), ("fr={}", "as fr, which no model has")]
)
def test_invalid_image_directory_is_rejected(image_directory, source, message):
    with pytest.raises(ig.InputError, match=message):
        ig.evaluate(create_color_model(), photos=source.format(image_directory))


def test_naming_rejects_plain_vectors(image_directory):
    with pytest.raises(ig.InputError, match="plain vectors"):
        ig.evaluate(create_color_model().text["en"], photos=image_directory)


def test_word_plot_shows_selected_space(run_cli, tmp_path):
    create_color_model().save_pretrained(tmp_path / "model")
    command = ["plot", "words", tmp_path / "model", "--words", "en=red,green", "de=rot", "--space", "visual"]
    run_cli(*command, "--output", tmp_path / "words.svg")
    assert re.findall(r"(\w+) vectors", (tmp_path / "words.svg").read_text()) == ["Visual"]
