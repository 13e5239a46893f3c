"""The presets' training set. No image is read: SigLIP 2's text tower encodes a caption instead of its image."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from captions import read_captions

import interlingual_grounding as ig
from interlingual_grounding.distill.teachers import encode_captions
from interlingual_grounding.immutable import Array
from interlingual_grounding.vectors.linalg import compute_norms, l2_normalize

FEATURE_COLUMN = "siglip2_base"

type Row = dict[str, list[str]]  # one target's captions, by language


def simulate_features(text_embeddings: Array, image_features: Array) -> Array:
    """Center `text_embeddings` on the mean of `image_features`, at the features' mean distance from it."""
    directions = l2_normalize(text_embeddings - text_embeddings.mean(0))
    image_mean = image_features.mean(0)
    radius = compute_norms(image_features - image_mean).mean()
    return np.asarray(image_mean + radius * (directions - directions.mean(0)))


def translate_words(tables: ig.GroundedVectors, captions: Sequence[str], language: str) -> list[str]:
    """Translate English captions word by word. That suffices for an encoder that ignores word order."""
    sentences = [tables["en"].tokenizer.split_text(caption) for caption in captions]
    words = sorted(filter(tables["en"].has_index_for, {word for sentence in sentences for word in sentence}))
    rankings = tables.translate_batch(words, "en", language, topn=1)
    translations = {word: ranking[0][0] for word, ranking in zip(words, rankings, strict=True)}
    return [" ".join(filter(None, map(translations.get, sentence))) for sentence in sentences]


def build_caption_dataset(directory: Path, tables: ig.GroundedVectors, coco_image_count: int) -> datasets.Dataset:
    """Combine all of Crossmodal-3600 with the first images of COCO, whose captions are translated to every language."""
    crossmodal, coco = read_captions(directory)
    coco_rows: list[Row] = list(map(dict, islice(coco.values(), coco_image_count)))
    for language in set(tables) - {"en"}:
        translations = translate_words(tables, [row["en"][0] for row in coco_rows], language)
        for row, translation in zip(coco_rows, translations, strict=True):
            row[language] = [translation]
    # An image's other English captions describe other things than its target does, and lower retrieval by ten points.
    rows = [row | {"en": row["en"][:1]} for row in (*crossmodal.values(), *coco_rows)]
    feature_column = pq.read_table(directory / "coco-bank.parquet")[FEATURE_COLUMN]
    image_features = np.stack(feature_column.to_numpy()).astype(np.float32)
    embeddings = encode_captions([row["en"][0] for row in rows], "captions")
    matrix = simulate_features(embeddings, image_features).astype(np.float32)
    columns = {language: [row.get(language, []) for row in rows] for language in tables}
    features = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
    return datasets.Dataset(pa.table({**columns, FEATURE_COLUMN: features}))
