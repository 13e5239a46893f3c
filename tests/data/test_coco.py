"""Hub datasets, mostly a mock of multilingual COCO that has its splits, its shards, and Arabic in `train` alone."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.caption_datasets import IMAGES, load_dataset
from support.environment import run_python
from support.generators import create_coco_files, encode_parquet, generate_coloured_images

import interlingual_grounding as ig
from interlingual_grounding import progress
from interlingual_grounding.data import DataSettings, load_captions
from interlingual_grounding.data.loading import Shard

pytestmark = pytest.mark.usefixtures("no_retry_delays")

# Prints the number of training images, or exits at the call of the encoder that its argument gives.
LOAD_OR_EXIT = """if True:
    import os, sys, numpy
    from interlingual_grounding.data import DataSettings, load_captions
    from interlingual_grounding.images.encoders import ImageEncoder

    def encode_pixels(_, pixels, calls=[]):
        calls.append(1)
        if len(calls) == int(sys.argv[1]):
            os._exit(9)
        return numpy.array(pixels).mean((1, 2)).astype(numpy.float16)

    ImageEncoder.__call__ = encode_pixels
    print(len(load_captions(DataSettings()).train))
"""


@pytest.mark.slow
def test_every_language_combination_trains_and_round_trips_through_hub(mock_hub, run_cli, tables, tmp_path):
    for name in ig.PRESETS:
        vectors = {language: tables[language] for language in name.split("-")}
        model = ig.train(output=tmp_path / name, languages=list(vectors), vectors=vectors, epochs=1)
        assert set(model.info["history"][0]["languages"]) == set(vectors)  # all were validated
    run_cli("push", tmp_path, "--namespace", "seven")
    for name in ig.PRESETS:
        np.testing.assert_array_equal(ig.load(name, namespace="seven").alignment, ig.load(tmp_path / name).alignment)


@pytest.mark.parametrize(
    ("settings", "count"), [({}, 40), ({"languages": ["ar"]}, 24), ({"languages": ["en"], "require": ["ar"]}, 24)]
)
def test_images_are_held_out_if_validation_split_lacks_a_language(encoded_images, capsys, settings, count):
    data = load_dataset(**settings)
    assert "val of romrawinjp/multilingual-coco has no captions in ar" in capsys.readouterr().err
    assert (len(encoded_images), len(data.train), len(data.validation)) == (count, count - 4, 4)
    assert all(all(lists) for lists in data.validation.captions.values())
    assert data.validation.keys == load_dataset(languages=["de", "ar"], validation_split="val").validation.keys


def test_validation_split_is_used_if_it_has_all_languages(encoded_images):
    data = load_dataset(languages=["en", "de"])
    assert (len(data.train), data.validation.ids) == (40, [f"COCO_{index:012}.jpg" for index in range(40, 48)])


def test_evaluation_reads_only_validation_split(encoded_images):
    data = load_dataset(validation_only=True)
    assert (list(data.validation.captions), len(encoded_images)) == (["en", "de"], 8)


def test_evaluation_holds_out_same_images_as_training(encoded_images):
    expected = load_dataset(languages=["ar"]).validation.keys
    assert load_dataset(languages=["ar"], validation_only=True).validation.keys == expected


def test_evaluation_rejects_explicit_split_without_language(encoded_images):
    with pytest.raises(ig.InputError, match="no captions in 'ar'"):
        load_dataset(languages=["ar"], validation_split="test", validation_only=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"languages": ["en", "fr"]},
        {"require": ["fr"]},
        {"train_splits": ["trian"]},
        {"caption_columns": {"de": "Beschreibung"}},
        {"languages": ["ar"], "train_splits": ["restval"]},
        {"image_features": "clip"},
    ],
)
def test_invalid_settings_are_rejected_before_encoding(encoded_images, settings):
    with pytest.raises(ig.InputError):
        load_dataset(**settings)
    assert not encoded_images


def test_download_size_is_logged_before_remaining_time(encoded_images, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    load_dataset(languages=["ar"])
    stderr = capsys.readouterr().err
    [kilobytes] = re.findall(r"(?s)Preparing 24 rows .*?: ([\d.]+) kB to download.*: 4 of 24 rows, [\d:]+ left", stderr)
    image_bytes = sum(len(image) for image, _ in generate_coloured_images(24, seed=1))
    assert 0.2 * image_bytes < 1000 * float(kilobytes) < 1.5 * image_bytes  # Parquet compresses the JPEG headers


@pytest.mark.parametrize(("languages", "sizes"), [(["en"], (10, 2)), (["ar"], (8, 2))])
def test_max_images_encodes_only_first_images(encoded_images, languages, sizes):
    data = load_dataset(languages=languages, max_images=10)
    assert (len(data.train), len(data.validation), len(encoded_images)) == (*sizes, sum(sizes))
    assert set(data.train.ids) <= {f"COCO_{index:012}.jpg" for index in range(10)}


def test_partially_cached_row_group_does_not_truncate_later_run(encoded_images):
    load_dataset(languages=["ar"], max_images=10)
    assert len(load_dataset(languages=["ar"]).train) == 20


def test_max_images_selects_from_fully_cached_row_group(encoded_images):
    expected = load_dataset(languages=["en"]).train.keys[:10]
    assert load_dataset(languages=["en"], max_images=10).train.keys == expected


def test_shards_that_end_inside_row_group_cover_all_rows(encoded_images, monkeypatch):
    barrier, messages = threading.Barrier(3, timeout=30), {}

    def exchange_messages(*message):
        messages[threading.current_thread().name] = message
        barrier.wait()
        received = [messages[name] for name in sorted(messages)]
        barrier.wait()
        return received

    def load_shard(index):
        threading.current_thread().name = str(index)
        try:
            return load_captions(DataSettings(), shard=Shard(index, 3)).train
        except threading.BrokenBarrierError:
            return None  # so that pytest shows the error of the shard that failed

    load_dataset(validation_only=True)  # so that the dataset's files are listed once
    monkeypatch.setattr("interlingual_grounding.data.loading._exchange_messages", exchange_messages)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(load_shard, range(3)))
    assert len(encoded_images) == 8 + 40
    expected = load_dataset().train
    assert all((actual.keys, actual.captions) == (expected.keys, expected.captions) for actual in results)


def test_killed_run_downloads_only_missing_shards(encoded_images, mock_hub):
    assert run_python("-c", LOAD_OR_EXIT, 5, check=False).returncode == 9  # after two shards of two row groups
    mock_hub.requests.clear()
    assert len(load_dataset().train) == 36
    requested_shards = set(re.findall(r"/resolve/.*/(\w+-\d+)-of-", "\n".join(mock_hub.requests)))
    assert requested_shards == {"train-00002", "restval-00000", "restval-00001"}
    assert len(encoded_images) == 24


def test_cached_dataset_loads_offline(encoded_images, mock_hub):
    load_dataset()
    mock_hub.requests.clear()
    assert run_python("-c", LOAD_OR_EXIT, 1, HF_HUB_OFFLINE="1").stdout == "36\n"
    assert not mock_hub.requests


@pytest.mark.parametrize("fault", [503, "cut"])
def test_failed_shard_download_is_retried(encoded_images, mock_hub, fault):
    load_dataset(max_images=4)
    mock_hub.faults.append(("GET .*/resolve/.*train-00002", fault))
    assert len(load_dataset().train) == 36
    assert not mock_hub.faults


@pytest.mark.parametrize(("revision", "expected"), [(None, 32), ("refs/pr/1", 40)])
def test_revision_is_resolved_again_after_new_commit(encoded_images, mock_hub, revision, expected):
    repository = mock_hub.add_repository("them/changing", create_coco_files(), "dataset")
    repository.refs["refs/pr/1"] = repository.head
    assert len(load_dataset("them/changing", languages=["en"]).train) == 40
    repository.commit({name: data for name, data in repository.files.items() if "train-00000" not in name})
    assert len(load_dataset("them/changing", languages=["en"], dataset_revision=revision).train) == expected


def test_dataset_of_image_files_is_downloaded_completely(encoded_images, mock_hub, capsys):
    files = {f"train/{index}.jpg": image for index, image in enumerate(IMAGES)}
    rows = [json.dumps({"file_name": f"{index}.jpg", "en": f"image {index}"}) for index in range(10)]
    mock_hub.add_repository("them/image-files", files | {"train/metadata.jsonl": "\n".join(rows).encode()}, "dataset")
    assert len(load_dataset("them/image-files").train) == 8
    assert re.search(r"all of it is downloaded: [\d.]+ kB", capsys.readouterr().err)


def test_hub_row_cannot_reference_local_file(encoded_images, mock_hub, tmp_path):
    (tmp_path / "local.jpg").write_bytes(IMAGES[0])
    rows = [{"image": {"bytes": image, "path": None}, "en": "a"} for image in IMAGES[5:]]
    rows.append({"image": {"bytes": None, "path": str(tmp_path / "local.jpg")}, "en": "b"})
    mock_hub.add_repository("them/local-path", {"train.parquet": encode_parquet(rows)}, "dataset")
    load_dataset("them/local-path")
    assert len(encoded_images) == 5
