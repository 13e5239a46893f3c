"""`prepare`, and pushing its output."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.caption_datasets import (
    format_csv,
    list_captions,
    load_caption_words,
    load_dataset,
    write_file,
    write_images,
    write_parquet,
)
from support.generators import write_image_directory

import interlingual_grounding as ig

pytestmark = pytest.mark.usefixtures("encoded_images")
TRAIN_FILE = "data/train-00000-of-00001.parquet"


@pytest.fixture
def directory(tmp_path):
    return write_image_directory(tmp_path / "data", 10)


@pytest.fixture
def damaged_directory(directory):
    (directory / "3.jpg").write_bytes((directory / "3.jpg").read_bytes()[:700])
    (directory / "5.jpg").unlink()
    return directory


def test_unreadable_images_are_reported_and_skipped(damaged_directory, run_cli, tmp_path):
    run_cli("prepare", "--dataset", damaged_directory, "--output", tmp_path / "output")
    assert all(text in run_cli.err for text in ("Skipping 3.jpg", "Skipping 5.jpg", "skipped 2"))
    prepared = load_dataset(tmp_path / "output")
    assert (len(list_captions(prepared)), prepared.image_encoder) == (8, "siglip2_base")


def test_verbose_zero_logs_only_warnings(damaged_directory, tmp_path, capsys):
    ig.prepare(damaged_directory, tmp_path / "output", verbose=0)
    assert sorted(line[:14] for line in capsys.readouterr().err.splitlines()) == ["Skipping 3.jpg", "Skipping 5.jpg"]


def test_prepared_images_are_not_encoded_again(directory, encoded_images, tmp_path):
    assert load_dataset(ig.prepare(directory, tmp_path / "output")).train.keys == load_dataset(directory).train.keys
    assert len(encoded_images) == 10


def test_output_among_dataset_files_is_rejected(directory, run_cli, tmp_path):
    (tmp_path / "link").symlink_to(directory)
    write_parquet(tmp_path / "rows" / "train.parquet", [{"en": "a"}])
    for dataset, output in [
        (directory, directory),
        (directory / "captions.csv", tmp_path / "link"),
        (directory, tmp_path),
        (tmp_path / "rows", tmp_path / "rows" / "a" / "b"),
    ]:
        assert "own files" in run_cli("prepare", "--dataset", dataset, "--output", output, fails=True)


def test_output_with_another_dataset_is_rejected(tmp_path):
    ig.prepare(write_image_directory(tmp_path / "a" / "images", 4), tmp_path / "output")
    with pytest.raises(ig.InputError, match="contains another dataset"):
        ig.prepare(write_image_directory(tmp_path / "b" / "images", 4), tmp_path / "output")


def test_unknown_caption_column_is_rejected(directory, tmp_path):
    with pytest.raises(ig.InputError, match="no column 'Titel'"):
        ig.prepare(directory, tmp_path / "output", caption_columns={"de": "Titel"})


def test_output_in_subdirectory_does_not_hide_edited_captions(directory):
    ig.prepare(directory, directory / "features")
    write_file(directory / "captions.csv", format_csv("file_name,en", ",edited {0}"))
    assert load_caption_words(directory) == {"en": "edited"}
    assert load_caption_words(ig.prepare(directory, directory / "features")) == {"en": "edited"}


def test_removed_split_is_deleted_from_output(directory, tmp_path):
    def prepare_splits(**options):
        output = ig.prepare(directory, tmp_path / "output", **options)
        return sorted(path.name.partition("-")[0] for path in output.glob("data/*"))

    (directory / "test.txt").write_text("0.jpg\n1.jpg\n")
    assert prepare_splits() == prepare_splits(splits=["train"]) == ["test", "train"]
    (directory / "test.txt").unlink()
    assert prepare_splits() == ["train"]


def test_pushed_dataset_loads_with_same_features(directory, run_cli, tmp_path):
    run_cli("push", ig.prepare(directory, tmp_path / "output"), "me/features")
    assert load_dataset("me/features").train.keys == load_dataset(tmp_path / "output").train.keys


def test_push_rejects_directory_with_model_and_dataset(directory, run_cli, trained_directory, tmp_path):
    ig.load(trained_directory).save_pretrained(ig.prepare(directory, tmp_path / "output"))
    assert "both a model and" in run_cli("push", tmp_path / "output", "me/mixed", fails=True)


def test_push_omits_other_columns(mock_hub, run_cli, tmp_path):
    cells = {"en": "a", "it": "b", "Text": "private", "Titel": "c", "location": [1.5, 2.5]}
    images = write_images(tmp_path / "images")
    write_file(images / "captions.jsonl", [{"file_name": f"{index}.jpg"} | cells for index in range(4)])
    run_cli("prepare", "--dataset", images, "--output", tmp_path / "output", "--caption-columns", "de=Titel")
    run_cli("push", tmp_path / "output", "me/rows", "--dry-run")
    assert "Omitted: it, Text, location" in run_cli.err
    for _ in range(2):
        run_cli("push", tmp_path / "output", "me/rows")
    pushed = pq.read_table(pa.BufferReader(mock_hub.repositories["dataset", "me/rows"].files[TRAIN_FILE]))
    assert sorted(pushed.column_names[:-1]) == ["de", "en", "file_name"]


@pytest.mark.parametrize("name", [TRAIN_FILE, "data/train-00000-of-00002.parquet"])
def test_push_rejects_repository_with_foreign_parquet_file(directory, mock_hub, run_cli, tmp_path, name):
    repository = mock_hub.add_repository("me/foreign", {name: b"PAR1"}, "dataset", private=True)
    assert name in run_cli("push", ig.prepare(directory, tmp_path / "output"), "me/foreign", fails=True)
    assert repository.files == {name: b"PAR1"}
