"""Token ids and batches of a loaded dataset."""

from collections import Counter

import numpy as np
import pytest
from support.caption_datasets import load_dataset, write_parquet
from support.generators import create_random_table

import interlingual_grounding as ig
from interlingual_grounding import limits
from interlingual_grounding.data.batching import Batches, CaptionVocabulary, Tokens
from interlingual_grounding.tokenization import Tokenizer, Vocabulary


def tokenize_captions(images, language):
    return Tokens.from_captions(images, Tokenizer(Vocabulary([], language)))


@pytest.fixture
def batches_and_words(tmp_path):
    """Return batches in which a word contains the index of its image, and by language the word of every token id."""
    rows = [
        {"en": [f"e{i}x{j} " * (1 + 9 * j) for j in range(3)], "de": [f"d{i}x0"] * (i % 2), "f": [float(i)]}
        for i in range(10)
    ]
    images = load_dataset(write_parquet(tmp_path / "rows.parquet", rows)).train
    tokens, words = {}, {}
    for language in ("en", "de"):
        raw = tokenize_captions(images, language)
        table = ig.WordVectors(raw.words, np.arange(len(raw.words))[:, None])
        vocabulary = CaptionVocabulary.from_tokens(table, raw, raw, None, compose=False)
        tokens[language], words[language] = vocabulary.train, [raw.words[int(row)] for [row] in vocabulary.table]
    return Batches(images, tokens, size=7, seed=0), words


def test_epoch_pairs_every_complete_caption_with_its_image(batches_and_words):
    batches, words = batches_and_words
    word_counts = Counter()
    for ids, features in batches.iterate_epoch(1):
        assert (ids["en"].shape, ids["de"].shape) == ((7, 19), (7, 1))
        for english, [german], [image] in zip(ids["en"], ids["de"], features.astype(int), strict=True):
            if english.any():
                word_counts.update(words["en"][token_id - 1] for token_id in english if token_id)
                assert words["en"][english[0] - 1].startswith(f"e{image}x")
                assert (german and words["de"][german - 1]) == (image % 2 and f"d{image}x0")
    assert word_counts == Counter(" ".join(batches.images.flatten_captions("en")[0]).split())


def test_epoch_starts_at_requested_batch_and_rows(batches_and_words):
    batches, _ = batches_and_words
    expected = list(batches.iterate_epoch(1))[2][0]["en"][3:]
    np.testing.assert_array_equal(next(batches.iterate_epoch(1, 2, slice(3, 7)))[0]["en"], expected)


def test_epochs_are_shuffled_differently(batches_and_words):
    batches, _ = batches_and_words
    assert not np.array_equal(next(batches.iterate_epoch(1))[1], next(batches.iterate_epoch(2))[1])


@pytest.fixture
def images(tmp_path):
    rows = [{"en": "rare Often often unknown", "de": "x " * (limits.CAPTION_WORDS + 1), "f": [i / 2]} for i in range(9)]
    return load_dataset(write_parquet(tmp_path / "rows.parquet", rows)).train


def test_vocabulary_limit_keeps_most_frequent_words(images):
    table, tokens = create_random_table(["rare", "often"]), tokenize_captions(images, "en")
    vocabulary = CaptionVocabulary.from_tokens(table, tokens, tokens, 1, compose=False)
    np.testing.assert_array_equal(vocabulary.table, table[["often"]])
    assert vocabulary.skipped_counts.total() == len(tokens.tokens) // 2


def test_overlong_caption_is_rejected(images):
    with pytest.raises(ig.InputError, match="limit"):
        tokenize_captions(images, "de")
