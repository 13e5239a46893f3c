"""Parquet and in-memory datasets, and how their rows become training and validation images."""

import json

import datasets
import numpy as np
import pytest
from support.caption_datasets import list_captions, load_dataset, write_file, write_images, write_parquet
from support.generators import generate_coloured_images

import interlingual_grounding as ig
from interlingual_grounding.data import DataSettings


def create_rows(caption):
    return [{"en": caption, "f": [float(index), 1.0]} for index in range(20)]


def test_row_per_caption_equals_row_per_image(tmp_path):
    wide_rows = [{"EN": [f"a {i}", f"b {i}"], "text_de": f"c {i}" if i else None, "f": [i / 2, 1.0]} for i in range(20)]
    long_rows = [
        {"caption": text, "lang": language, "f": row["f"]}
        for row in wide_rows
        for language, text in (("en", row["EN"][0]), ("de", row["text_de"]), ("en-US", row["EN"][1]))
    ]
    wide = load_dataset(write_parquet(tmp_path / "wide.parquet", wide_rows))
    long = load_dataset(write_parquet(tmp_path / "long.parquet", long_rows))
    assert list_captions(wide) == list_captions(long)
    assert list_captions(wide)[0] == (("a 0", "b 0"), ())
    assert (len(long.train), len(long.validation)) == (16, 4)
    assert wide.validation.keys == long.validation.keys


def test_validation_images_are_removed_from_training(tmp_path):
    rows = [{"image_id": index, "words": "x", "f": [float(index), 1.0]} for index in range(10)]
    write_parquet(tmp_path / "train.parquet", rows)
    other_id, recomputed = rows[0] | {"image_id": 99}, rows[1] | {"f": [1.0001, 1.0]}
    write_parquet(tmp_path / "validation.parquet", [other_id, recomputed, rows[2] | {"f": [50.0, 1.0]}])
    assert load_dataset(tmp_path, caption_columns={"en": "words"}).train.ids == list(map(str, range(2, 10)))


def test_repeated_id_with_other_features_is_another_image(tmp_path):
    rows = [{"image_id": index % 5, "en": str(index), "f": [float(index), 1.0]} for index in range(10)]
    assert len(list_captions(load_dataset(write_parquet(tmp_path / "rows.parquet", rows)))) == 10


@pytest.mark.parametrize(("validation_only", "expected"), [(True, 20), (False, 4)])
def test_single_split_is_divided_for_training_but_not_for_evaluation(tmp_path, validation_only, expected):
    write_parquet(tmp_path / "test.parquet", create_rows("x"))
    assert len(load_dataset(tmp_path, validation_only, validation_split="test").validation) == expected


def test_splits_named_by_language_are_merged(mock_hub):
    expected = sorted(((captions["de"],), (captions["ar"],)) for _, captions in generate_coloured_images(20))
    assert list_captions(load_dataset("floschne/xm3600", languages=["de", "ar"])) == expected


def write_parquet_directory(directory, caption):
    write_parquet(directory / "data" / "train-00000-of-00001.parquet", create_rows(caption))


def write_configured_directory(directory, caption):
    write_parquet(directory / "selected" / "rows.parquet", create_rows(caption))
    write_parquet(directory / "ignored" / "rows.parquet", create_rows("ignored"))
    header = json.dumps({"configs": [{"config_name": "default", "data_dir": "selected"}]})
    write_file(directory / "README.md", f"---\n{header}\n---\n")


def write_arrow_directory(directory, caption):
    datasets.Dataset.from_list(create_rows(caption)).save_to_disk(directory)


def write_csv_directory(directory, caption):
    write_file(write_images(directory) / "captions.csv", "file_name,en\n" + f"0.jpg,{caption}\n1.jpg,{caption}")


@pytest.mark.parametrize("name", ["batch[1]", "batch?", "batch*"])
@pytest.mark.parametrize(
    "write_directory", [write_parquet_directory, write_configured_directory, write_arrow_directory, write_csv_directory]
)
def test_directory_name_is_not_a_glob_pattern(encoded_images, tmp_path, name, write_directory):
    write_directory(tmp_path / name / "rows", "literal")
    write_directory(tmp_path / "batch1" / "rows", "pattern")
    assert set(list_captions(load_dataset(tmp_path / name / "rows"))) == {(("literal",),)}


def test_directory_with_glob_characters_is_listed_again_after_changes(tmp_path):
    directory = tmp_path / "batch[1]"
    write_parquet(directory / "old[1].parquet", create_rows("old"))
    assert set(list_captions(load_dataset(directory))) == {(("old",),)}
    (directory / "old[1].parquet").unlink()
    write_parquet(directory / "new.parquet", create_rows("new"))
    assert set(list_captions(load_dataset(directory))) == {(("new",),)}


@pytest.fixture
def dataset(encoded_images, tmp_path):
    """Return a shuffled `datasets.Dataset` of ten image paths with translations."""
    paths = sorted(write_images(tmp_path / "images").iterdir())
    rows = [{"image": str(path), "translation": {"en": "a dog", "de": "ein Hund"}} for path in paths]
    features = datasets.Features(image=datasets.Image(), translation=datasets.Translation(["en", "de"]))
    return datasets.Dataset.from_list(rows, features).shuffle(0)


@pytest.fixture
def dataset_dict(dataset):
    return datasets.DatasetDict(train=dataset.select(range(7)), dev=dataset.select(range(7, 10)))


def test_dataset_dict_keeps_its_splits(dataset, dataset_dict):
    data, unsplit = load_dataset(dataset_dict), load_dataset(dataset)
    assert (len(data.train), data.validation.captions["de"]) == (7, [["ein Hund"]] * 3)
    assert sorted(data.train.keys + data.validation.keys) == sorted(unsplit.train.keys + unsplit.validation.keys)


def test_prepared_dataset_dict_keeps_its_splits(dataset_dict, tmp_path):
    prepared = load_dataset(ig.prepare(dataset_dict, tmp_path / "features"))
    assert prepared.validation.keys == load_dataset(dataset_dict).validation.keys


def test_streaming_dataset_is_rejected_by_type(dataset):
    with pytest.raises(ig.InputError, match=r"Received: IterableDataset\.$"):
        load_dataset(dataset.to_iterable_dataset())


def test_streaming_split_is_rejected_by_type_and_name(dataset):
    with pytest.raises(ig.InputError, match="Received: IterableDataset in the split 'dev'"):
        load_dataset(datasets.DatasetDict(train=dataset, dev=dataset.to_iterable_dataset()))


def test_lazy_transform_is_rejected_by_name(dataset, dataset_dict):
    for rows in (dataset, dataset_dict):
        with pytest.raises(ig.InputError, match=r"with_transform.*dataset\.map"):
            load_dataset(rows.with_transform(lambda batch: batch))


def test_max_images_accepts_numpy_integer():
    assert type(DataSettings(max_images=np.int64(50)).max_images) is int
    assert len(load_dataset("demo", max_images=np.int64(50)).train) == 40


@pytest.mark.parametrize("max_images", [1, 2.5, True, "50"])
def test_max_images_rejects_other_values(max_images):
    with pytest.raises(ig.InputError, match="`max_images` must be an integer of at least 2"):
        DataSettings(max_images=max_images)
