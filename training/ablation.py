"""Measure the contribution of every component of the visual embeddings, and print the table of docs/presets.md.

python training/ablation.py FLICKR8K LABELED_IMAGES
"""

import sys
from dataclasses import replace
from typing import Any

import datasets
import numpy as np
from msgspec.structs import replace as replace_fields

import interlingual_grounding as ig
from interlingual_grounding import markdown
from interlingual_grounding.distill.config import VisualConfig
from interlingual_grounding.distill.visual_embeddings import project_teacher_embeddings
from interlingual_grounding.pretrained.visual_embeddings import VisualEmbeddings, create_summing_encoder
from interlingual_grounding.vectors.matrices import DenseRows
from interlingual_grounding.vectors.search import NormalizedRows, find_nearest

# The task and the name of every English benchmark of visual similarity.
VISUAL_BENCHMARKS = (("similarity", "vissim-disjoint"), ("similarity", "vispa"), ("odd-one-out", "things"))


def build_teacher_table(model: ig.GroundedVectors, language: str) -> VisualEmbeddings:
    """Build a visual table without transfer from other words. A lemma that the teacher skips gets zeros."""
    visual, text = model.looks[language], model.text[language]
    assert text.vocabulary.lemmas is not None and model.visual_axes is not None
    lemmas, axes = [text.words[row] for row in np.unique(text.vocabulary.lemmas)], model.visual_axes.astype(np.float32)
    embeddings = project_teacher_embeddings(lemmas, language, visual.initial_visualness, axes, VisualConfig())
    return VisualEmbeddings(DenseRows(embeddings), visual.initial_visualness, visual.visual_row_indices)


def create_untrained_model(model: ig.GroundedVectors, visual_tables: dict[str, VisualEmbeddings]) -> ig.GroundedVectors:
    """Reset the alignment to a scaled identity, and the encoders to a sum of their words' visual embeddings."""
    assert model.visual_axes is not None
    text_dim, encoders = len(model.alignment), dict(model.encoders)
    for language in model:
        encoders |= create_summing_encoder(language, text_dim, model.visual_axes)
    scale = np.trace(model.alignment) / text_dim
    return replace(model, alignment=scale * np.eye(text_dim), looks=visual_tables, encoders=encoders)


def create_ablations(model: ig.GroundedVectors) -> dict[str, ig.GroundedVectors]:
    initial_tables = {
        language: VisualEmbeddings(table.initial_vectors, table.initial_visualness, table.visual_row_indices)
        for language, table in model.looks.items()
    }
    rng = np.random.default_rng(0)
    shuffled_tables = {
        language: replace(table, initial_vectors=DenseRows(rng.permutation(table.initial_vectors[:])))
        for language, table in initial_tables.items()
    }
    teacher_tables = {language: build_teacher_table(model, language) for language in model}
    text_only_config = replace_fields(model.config, encoder=None, visual_weight=0.0)
    return {
        "Text only": ig.GroundedVectors(model.text, np.eye(len(model.alignment)), config=text_only_config),
        "Shuffled visual vectors": create_untrained_model(model, shuffled_tables),
        "The teacher's vectors alone": create_untrained_model(model, teacher_tables),
        "With transfer": create_untrained_model(model, initial_tables),
        "With captions: the preset": model,
    }


def compute_recall(model: ig.GroundedVectors, test_split: datasets.Dataset, language: str) -> float:
    """Compute R@1 in percent, from every image's first caption to the images."""
    captions = model.encode([texts[0] for texts in test_split[language]], language)
    images = model.encode_images(np.array(test_split["siglip2_base"]))
    nearest, _ = find_nearest(NormalizedRows(images), captions, 1)
    return 100 * float(np.mean(nearest[:, 0] == np.arange(len(test_split))))


def main(dataset: str, labeled_images: str) -> None:
    preset, test_split = ig.load("en-de-ar"), datasets.load_dataset(dataset, split="test")
    rows = []
    for name, model in create_ablations(preset).items():
        can_encode = model.config.encoder is not None
        image_sets = [labeled_images] if can_encode else []
        report = ig.evaluate(model, tasks=["similarity", "odd-one-out"], photos=image_sets, controls=False)
        cells: list[list[Any]] = [
            [report.score("similarity", language, "mean").score for language in model],
            *([report.score(task, "en", benchmark).score] for task, benchmark in VISUAL_BENCHMARKS),
            [row.score for row in report.rows if (row.task, row.metric) == ("naming", "p@1")],
            [compute_recall(model, test_split, language) for language in model if can_encode],
        ]
        rows.append([name, *(", ".join(f"{score:.1f}" for score in cell) for cell in cells)])
    print(markdown.format_table(["", "Similarity", "VisSim", "ViSpa", "THINGS", "Naming", "Flickr8k R@1"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
