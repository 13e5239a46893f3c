"""The names, layouts and columns of users' caption files."""

import json
from collections import Counter

import datasets
import openpyxl
import pytest
from support.caption_datasets import (
    create_coco_document,
    format_csv,
    list_captions,
    load_caption_words,
    load_dataset,
    write_file,
    write_images,
)
from support.generators import create_small_model, encode_parquet, generate_coloured_images, write_image_directory

import interlingual_grounding as ig
from interlingual_grounding.data.columns import parse_literal

pytestmark = pytest.mark.usefixtures("encoded_images")


@pytest.fixture
def directory(tmp_path):
    return write_images(tmp_path / "images")


@pytest.mark.parametrize(
    ("names", "languages", "expected"),
    [
        (["captions_english.json", "captions_german.json"], None, {"en": "a", "de": "b"}),
        (["Deutsch.json", "Arabic.json"], None, {"de": "a", "ar": "b"}),
        (["captions_train2017.json", "captions_fr_train2017.json"], None, {"en": "a"}),
        (["captions_train2017.json", "captions_fr_train2017.json"], ["en", "fr"], {"en": "a", "fr": "b"}),
        (["captions.json", "captions_nl.json", "captions_de-AT.json"], None, {"en": "a", "de": "c"}),
        (["captions_italian.json", "captions_pt_BR.json"], ["it", "pt_BR"], {"it": "a", "pt_BR": "b"}),
        (["de_flickr.json", "en_flickr.json"], None, {"en": "b", "de": "a"}),
        (["de/captions.json", "english/captions.json"], None, {"en": "b", "de": "a"}),
        (["captions_1.json", "captions_2.json"], None, {"en": "a b"}),
        # Words that only coincide with a language's code or name
        (["rio_de_janeiro/captions.json"], None, {"en": "a"}),
        (["captions_my.json"], None, {"en": "a"}),
        (["captions_tour_de_france.json"], None, {"en": "a"}),
        (["captions_german_shepherds.json"], None, {"en": "a"}),
        (["captions_as_is.json"], ["de"], {"de": "a"}),
    ],
)
def test_language_is_detected_from_file_name(directory, names, languages, expected):
    for name, word in zip(names, "abc", strict=False):
        write_file(directory / name, create_coco_document(word))
    assert load_caption_words(directory, languages=languages) == expected


@pytest.mark.parametrize("names", [("captions_en", "captions_tamil"), ("captions_hausa", "captions_tamil")])
def test_files_for_same_images_in_unknown_languages_are_rejected(directory, names):
    for name in names:
        write_file(directory / f"{name}.json", create_coco_document(name))
    with pytest.raises(ig.InputError, match=r"describe the same images.*`languages`"):
        load_dataset(directory)


def test_selection_is_logged_in_one_line(directory, capsys):
    document = create_coco_document("a")
    document["annotations"].append({"image_id": 77, "caption": "orphan"})
    write_file(directory / "captions_english.json", document)
    write_file(directory / "captions.csv", format_csv("file_name,Deutsch,Anglais", ",b {0},c {0}"))
    assert load_caption_words(directory) == {"en": "a", "de": "b"}
    assert capsys.readouterr().err.splitlines()[0] == (
        "images: read en, de in 20 rows of train; de from Deutsch; captions_english.json as en. "
        "Skipped the columns Anglais; 1 annotations of captions_english.json without their image."
    )


@pytest.mark.parametrize(
    ("header", "settings", "expected"),
    [
        ("file_name,Englisch,Deutsch", {}, {"en": "a", "de": "b"}),
        ("File Name,Arabisch,caption (x)", {}, {"ar": "a"}),
        ("file_name,Italian,text_dutch", {"languages": ["it", "nl"]}, {"it": "a", "nl": "b"}),
        ("file_name,caption_0,caption_1", {}, {"en": "a b"}),
        ("file_name,de 1,de 2", {}, {"de": "a b"}),
        ("file_name,Satz1,Satz2", {"caption_columns": {"de": "Satz"}}, {"de": "a b"}),
        ("file_name,caption_0,caption_1", {"caption_columns": {"de": "caption_1"}}, {"en": "a", "de": "b"}),
        ("file_name,caption,note", {"caption_columns": {"de": "caption"}}, {"de": "a"}),
        ("file_name,cn,jp-stair", {"languages": ["zh", "ja"]}, {"zh": "a", "ja": "b"}),
        ("file_name,title,caption", {}, {"en": "b"}),
        ("file_name,title,de", {}, {"de": "b"}),
    ],
)
def test_caption_columns_are_recognized(directory, header, settings, expected):
    write_file(directory / "captions.csv", format_csv(header, ",a {0},b {0}"))
    assert load_caption_words(directory, **settings) == expected


def test_open_clip_layout_is_recognized(directory):
    rows = "".join(f"{directory / f'{index}.jpg'}\ta {index}\n" for index in range(10))
    assert load_caption_words(write_file(directory / "train.csv", "filepath\ttitle\n" + rows)) == {"en": "a"}


@pytest.mark.parametrize(
    ("fields", "settings", "expected"),
    [
        ('"translation": {"en": "a #", "de": "b #"}', {}, {"en": "a", "de": "b"}),
        ('"captions": {"German": ["a #", "b #"]}', {}, {"de": "a b"}),
        ('"sentences": {"raw": "a #", "tokens": ["x"], "sentid": 1}', {}, {"en": "a"}),
        ('"sentences": [{"raw": "a #"}, {"raw": "b #"}]', {"languages": ["de"]}, {"de": "a b"}),
        ('"meta": {"alt": "a #", "url": "x"}', {"caption_columns": {"ar": "meta.alt"}}, {"ar": "a"}),
        ('"caption": "a #", "lang": "de-AT"', {"languages": ["de_AT"]}, {"de_AT": "a"}),
        # A lone surrogate, also beside a surrogate pair and an escaped backslash
        (r'"en": "a\ud83d #"', {}, {"en": "a"}),
        (r'"en": "\uDE00\ud83d\ude00\\ud83d #"', {}, {"en": "😀\\ud83d"}),
    ],
)
def test_json_fields_are_recognized(directory, fields, settings, expected):
    lines = [f'{{"file_name": "{index}.jpg", {fields.replace("#", str(index))}}}' for index in range(10)]
    write_file(directory / "metadata.jsonl", "\n".join(lines))
    assert load_caption_words(directory, **settings) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"en": ["a dog in the snow", "small bird on sand"]}, {"en": ["a dog in the snow", "small bird on sand"]}),
        ({"en": ["a dog's " * 9 + "bone", None, 'a "b" [c]']}, {"en": ["a dog's " * 9 + "bone", 'a "b" [c]']}),
        ({"translation": {"en": "a dog", "de": "ein Hund"}}, {"en": ["a dog"], "de": ["ein Hund"]}),
        ({"captions": {"de": ["ein Hund", "ein Vogel"]}}, {"de": ["ein Hund", "ein Vogel"]}),
        ({"sentences": [{"raw": "a dog", "ids": [1, 2]}, {"raw": "a bird", "ids": [3]}]}, {"en": ["a dog", "a bird"]}),
    ],
)
def test_nested_cells_round_trip_through_csv(directory, cells, expected):
    path = directory / "captions.csv"
    datasets.Dataset.from_list([{"file_name": f"{index}.jpg"} | cells for index in range(10)]).to_csv(path)
    in_memory = datasets.Dataset.from_csv(str(path)).add_column("f", [[index / 2] for index in range(10)])
    for dataset in (path, in_memory):
        assert {language: lists[0] for language, lists in load_dataset(dataset).train.captions.items()} == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("['a', 'b']", ["a", "b"]),
        ('{"en": "a", "de": null}', {"en": "a", "de": None}),
        ("['array(x, dtype=y)' 'None None']", ["array(x, dtype=y)", "None None"]),
        ('["Jaws" poster] on a wall', '["Jaws" poster] on a wall'),
    ],
)
def test_parse_literal(text, expected):
    assert parse_literal(text) == expected


def test_inconsistent_structs_in_unused_column_are_ignored(directory):
    rows = format_csv("file_name,en,meta", ",a {0},{{'size': {0}}}").replace("'size': 3", "'size': [3]")
    assert load_caption_words(write_file(directory / "captions.csv", rows)) == {"en": "a"}


@pytest.mark.parametrize(("format_reference", "format_id"), [(str, int), (int, "{:06}".format), (float, str)])
def test_coco_ids_match_in_any_format(directory, format_reference, format_id):
    path = write_file(directory / "captions.json", create_coco_document("a", format_reference, format_id))
    assert load_caption_words(path) == {"en": "a"}


@pytest.mark.parametrize("image_directory", ["train2017", "images/train2017", "images"])
@pytest.mark.parametrize("dataset", ["annotations/captions_train2017.json", "annotations", "."])
def test_images_are_found_in_coco_layout(tmp_path, image_directory, dataset):
    root = tmp_path / "coco"
    write_images(root / image_directory)
    write_file(root / "val2017" / "3.jpg", "another image with that name")
    write_file(root / "annotations" / "captions_train2017.json", create_coco_document("a"))
    write_file(root / "annotations" / "instances_val2017.json", {"annotations": [{"bbox": []}]})
    assert load_caption_words(root / dataset) == {"en": "a"}


SPLITS = list(enumerate(["train"] * 5 + ["", "Val", "Val", "test", "test"]))
SPLIT_LAYOUTS = {
    "column": {"captions.csv": "file_name,en,split\n" + "".join(f"{i}.jpg,a,{split}\n" for i, split in SPLITS)},
    "Karpathy": {
        "dataset.json": {
            "images": [{"filename": f"{i}.jpg", "sentences": [{"raw": "a"}], "split": split} for i, split in SPLITS]
        }
    },
    "disjoint files": {
        "captions.csv": format_csv("file_name,en", ",a", range(6)),
        "val.csv": format_csv("file_name,en", ",a", [6, 7]),
        "test.csv": format_csv("file_name,en", ",a", [8, 9]),
    },
    "overlapping files": {
        "captions.csv": format_csv("file_name,en", ",a"),
        "val.csv": format_csv("file_name,en", ",a", [6, 7]),
        "test.csv": format_csv("file_name,en", ",a", [8, 9]),
    },
    "lists": {"captions.csv": format_csv("file_name,en", ",a"), "val.csv": "6.jpg\n7.jpg", "test.txt": "8.jpg\n9.jpg"},
    "training list": {
        "captions.csv": format_csv("file_name,en", ",a"),
        "dev_images.csv": format_csv("file_name", "", [6, 7]),
        "train.txt": format_csv("", "", range(6)),
    },
}


@pytest.mark.parametrize("layout", SPLIT_LAYOUTS)
def test_splits_are_read_in_every_layout(directory, layout):
    paths = [write_file(directory / name, content) for name, content in SPLIT_LAYOUTS[layout].items()]
    for dataset in (directory, paths[0], ig.prepare(directory, directory.parent / "features")):
        data = load_dataset(dataset, validation_split="val")
        assert (data.train.ids, data.validation.ids) == ([f"{i}.jpg" for i in range(6)], ["6.jpg", "7.jpg"])
        assert data.validation.captions == {"en": [["a"], ["a"]]}


def test_split_column_applies_on_hub_and_in_memory(mock_hub):
    rows = [{"image_id": i, "en": "a", "split": split or "train", "f": [i / 2]} for i, split in SPLITS]
    files = {"data/test-00000-of-00001.parquet": encode_parquet(rows, 4)}
    mock_hub.add_repository("them/all-in-test", files, "dataset")
    for dataset in ("them/all-in-test", datasets.Dataset.from_list(rows)):
        data = load_dataset(dataset)
        assert (data.train.ids, data.validation.ids) == (list("012345"), ["6", "7"])


@pytest.mark.parametrize("template", ["{0}\r{1}\r", "[{0},\n{1}]"])
def test_nonstandard_json_lines_are_read(directory, template):
    rows = [
        {"file_name": "０.jpg", "en": "a\u2028b", "split": "Ｔrain"},
        {"file_name": "1.jpg", "en": "c", "split": "dev"},
    ]
    text = template.format(*(json.dumps(row, ensure_ascii=False) for row in rows))
    (directory / "captions.jsonl").write_bytes(text.encode())
    assert load_dataset(directory).train.captions == {"en": [["a\u2028b"]]}


def test_max_images_keeps_all_languages_of_an_image(directory, encoded_images):
    write_file(directory / "captions_en.json", create_coco_document("a"))
    write_file(directory / "captions_de.json", create_coco_document("b"))
    captions = load_dataset(directory, max_images=5).train.captions
    assert (len(encoded_images), all(captions["en"]), all(captions["de"])) == (5, True, True)


@pytest.fixture
def workbook_directory(directory):
    workbook = openpyxl.Workbook()
    workbook.active.append(["file_name", "en"])
    workbook.active.append(["0.jpg", "a draft"])
    sheet = workbook.create_sheet("rows")
    for row in (["file_name", "en"], *([f"{index}.jpg", f"dog {index}"] for index in range(10))):
        sheet.append(row)
    workbook.save(directory / "captions.xlsx")
    return directory


def test_sheet_is_selected_by_name(workbook_directory):
    assert load_caption_words(workbook_directory, sheet="rows") == {"en": "dog"}


def test_workbook_with_two_sheets_requires_sheet(workbook_directory, run_cli, tmp_path):
    assert "sheet" in run_cli("train", "--dataset", workbook_directory, "--output", tmp_path / "run", fails=True)


def test_unknown_sheet_is_rejected(workbook_directory, run_cli, tmp_path):
    for command in (["train", "--output", tmp_path / "run"], ["evaluate", "en", "--tasks", "retrieval"]):
        assert "no sheet 'row'" in run_cli(*command, "--dataset", workbook_directory, "--sheet", "row", fails=True)


@pytest.mark.parametrize("name", ["images.csv", "a.jsonl"])
def test_run_files_inside_dataset_are_skipped(directory, name):
    rows = [{"file_name": f"{index}.jpg", "en": f"a {index}"} for index in range(10)]
    write_file(directory / name, rows if name.endswith(".jsonl") else format_csv("file_name,en", ",a {0}"))
    create_small_model().save_pretrained(directory / "run")
    write_file(directory / "run" / "run.json", {"text": "not a caption"})
    write_file(directory / "study" / "scores.csv", "model,task,score\nx,similarity,1\n")
    assert load_caption_words(directory) == {"en": "a"}


@pytest.fixture
def reference(tmp_path):
    """Return the rows of a captions.csv for the 12 images in `tmp_path / "images"`, and its captions. Delete it."""
    path = write_image_directory(tmp_path / "images", 12) / "captions.csv"
    rows = [line.split(",") for line in path.read_text(encoding="utf-8").splitlines()[1:]]
    captions = list_captions(load_dataset(path.parent))
    assert len(captions) == 12
    path.unlink()
    return rows, captions


def test_spreadsheet_export_with_title_is_read(reference, tmp_path):
    rows, expected = reference
    header = "\ufeffMy images;;;\r\n;;;\r\nFile Name;EN;de;ar\n"
    write_file(tmp_path / "images" / "captions.csv", header + "\n".join(map(";".join, rows)))
    assert list_captions(load_dataset(tmp_path / "images")) == expected


def test_json_lines_equal_csv(reference, tmp_path):
    rows, expected = reference
    records = [{"image": name, "en": [en], "de": de, "ar": ar} for name, en, de, ar in rows]
    write_file(tmp_path / "images" / "images.jsonl", records)
    assert list_captions(load_dataset(tmp_path / "images")) == expected


def test_coco_files_per_language_equal_csv(reference, tmp_path):
    rows, expected = reference
    for column, suffix in enumerate(["", "_de", ".ar"], 1):
        document = {"images": [{"id": index, "file_name": row[0]} for index, row in enumerate(rows)]}
        document["annotations"] = [{"image_id": index, "caption": row[column]} for index, row in enumerate(rows)]
        write_file(tmp_path / "annotations" / f"captions_train2017{suffix}.json", document)
    assert list_captions(load_dataset(tmp_path)) == expected
    assert list_captions(load_dataset(tmp_path, languages=["de"])) == sorted((german,) for _, german, _ in expected)


def test_images_without_captions_are_rejected(directory):
    with pytest.raises(ig.InputError, match="images but no captions"):
        load_dataset(directory)


def test_equal_file_names_in_two_directories_keep_their_captions(tmp_path):
    images = [image for image, _ in generate_coloured_images(12)]
    for name, subset in (("cats", images[:6]), ("dogs", images[6:])):
        rows = [
            {"file_name": f"{i}.jpg", "image_id": i, "box": [1.5, 2.5], "language": tag, "caption": f"{name} {tag}"}
            for i in range(6)
            for tag in ("en", "de")
        ]
        write_file(write_images(tmp_path / name, subset) / "captions_en_de.jsonl", rows)
    (tmp_path / "cats" / "3.jpg").unlink()
    data = load_dataset(tmp_path)
    assert data.image_encoder == "siglip2_base"
    assert Counter(list_captions(data)) == {(("cats en",), ("cats de",)): 5, (("dogs en",), ("dogs de",)): 6}
