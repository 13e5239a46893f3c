"""Pre-aligning tables before training."""

import numpy as np
import pytest
from support.generators import create_caption_table, create_random_table

import interlingual_grounding as ig
from interlingual_grounding.data import DataSettings, load_captions
from interlingual_grounding.vectors.linalg import create_random_rotation
from interlingual_grounding.vectors.prealignment import find_image_word_pairs


@pytest.mark.parametrize("seeded_by", ["identical strings", "a dictionary"])
def test_prealigning_undoes_rotation(tmp_path, seeded_by):
    target = create_random_table([f"w{i}" for i in range(500)], 16)
    words = [f"w{i}" if i < 30 and seeded_by == "identical strings" else f"x{i}" for i in range(500)]
    source = ig.WordVectors(words, target.vectors @ create_random_rotation(16), "de")
    # A third of the seed pairs are wrong, which the refinement has to overcome.
    (tmp_path / "d.txt").write_text("".join(f"x{i} w{i if i % 3 else 499 - i}\n" for i in range(60)))
    aligned = ig.prealign(source, target, tmp_path / "d.txt" if seeded_by == "a dictionary" else None)
    np.testing.assert_allclose(aligned.vectors, target.vectors, atol=1e-4)


def test_prealigning_by_images_finds_translations(tables):
    english = ["dog", "bird", "man", "boy", "lion", "monkey", "bear", "elephant"]
    german = ["hund", "vogel", "mann", "junge", "löwe", "affe", "bär", "elefant"]
    pairs = find_image_word_pairs(load_captions(DataSettings("demo")).train, tables["en"], tables["de"])
    assert set(zip(english, german, strict=True)) <= set(pairs)


def test_prealigning_rejects_tables_without_seed_pairs(train_model):
    with pytest.raises(ig.InputError, match="seed pairs"):
        train_model(vectors={"en": create_caption_table("en"), "de": create_caption_table("de")}, prealign="identical")
