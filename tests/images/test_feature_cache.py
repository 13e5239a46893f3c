import hashlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.caption_datasets import IMAGES, write_images
from support.generators import encode_image, write_image_directory

import interlingual_grounding as ig
from interlingual_grounding.files import get_cache_directory
from interlingual_grounding.images.encoders import get_image_encoder
from interlingual_grounding.images.features import extract_directory_features, extract_features

ENCODER = get_image_encoder("siglip2_base")


def test_cache_of_release_0_4_stays_valid(encoded_images):
    expected = np.float16([1, 2, 3])
    with closing(sqlite3.connect(get_cache_directory("features") / "95214d86ec4729e6.sqlite")) as database, database:
        database.execute("CREATE TABLE features (key BLOB PRIMARY KEY, value BLOB)")
        database.execute("INSERT INTO features VALUES (?, ?)", (hashlib.sha256(IMAGES[0]).digest(), expected.tobytes()))
    np.testing.assert_array_equal(extract_features(IMAGES[:1], ENCODER), [expected])
    assert not encoded_images


def test_unchanged_file_is_not_read_again(encoded_images, tmp_path, monkeypatch):
    paths = sorted(write_images(tmp_path / "images").iterdir())
    expected = extract_features(paths, ENCODER)
    monkeypatch.setattr(Path, "read_bytes", lambda path: pytest.fail(f"{path} was read"))
    np.testing.assert_array_equal(extract_features(paths, ENCODER), expected)


@pytest.mark.slow
def test_search_reflects_changed_and_deleted_images(mock_hub, run_cli, tables, tmp_path):
    directory = write_image_directory(tmp_path / "images")
    model = ig.train(directory, output=tmp_path / "model", vectors=tables, epochs=15, learning_rate=0.01)
    stdout = run_cli("search", "Foto blau", directory, "--model", tmp_path / "model", "--language", "de", "--topn", 6)
    expected = {str(directory / f"{index}.jpg") for index in range(2, 24, 4)}
    assert {line.split("\t")[0] for line in stdout.splitlines()} == expected
    (directory / "0.jpg").write_bytes((directory / "2.jpg").read_bytes())
    (directory / "6.jpg").unlink()
    assert {int(path.stem) for path, _ in model.search("صورة أزرق", directory, "ar", 6)} == {0, 2, 10, 14, 18, 22}


def test_threads_encode_new_directory_once(encoded_images, tmp_path):
    directory = write_image_directory(tmp_path / "images", 8)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(extract_directory_features, [directory] * 4, [ENCODER] * 4))
    assert len(encoded_images) == 8
    for paths, features in results:
        assert paths == results[0][0]
        np.testing.assert_array_equal(features, results[0][1])


@pytest.mark.parametrize("fault", ["truncated", "read-only", "full", "no directory"])
def test_extraction_continues_without_cache(fault, encoded_images, tmp_path, monkeypatch, capsys):
    extract_features([encode_image(Image.new("RGB", (8, 8)))], ENCODER)
    [path], connect = get_cache_directory("features").glob("*.sqlite"), sqlite3.connect

    def connect_with_fault(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA query_only = ON" if fault == "read-only" else "PRAGMA max_page_count = 1")
        return connection

    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:5000])
    elif fault == "no directory":
        monkeypatch.setenv("INTERLINGUAL_GROUNDING_CACHE", str(path))
    else:
        monkeypatch.setattr(sqlite3, "connect", connect_with_fault)
    paths, features = extract_directory_features(write_image_directory(tmp_path / "images", 70), ENCODER)
    assert len(paths) == 70
    np.testing.assert_array_equal(features, np.mean(encoded_images[1:], (1, 2)).astype(np.float16))
    assert capsys.readouterr().err.count(".sqlite: ") == 1


def test_other_suffixes_are_read_or_counted(encoded_images, tmp_path, capsys):
    for name in ("a.jfif", "b.JPE", "c.NEF", "d.dng"):
        Image.new("RGB", (8, 8), "red").save(tmp_path / name, "JPEG" if "j" in name.lower() else "TIFF")
    for name in ("e.mov", "f.MOV", "g.cr3"):
        (tmp_path / name).touch()
    paths, _ = extract_directory_features(tmp_path, ENCODER)
    assert [Path(path).name for path in paths] == ["a.jfif", "b.JPE", "c.NEF", "d.dng"]
    assert "2 .mov, 1 .cr3" in capsys.readouterr().err
