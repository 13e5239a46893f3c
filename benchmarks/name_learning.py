"""Measure how well fine-tuning learns a name from five images, and a new sense of a known word from twenty.

python benchmarks/name_learning.py FLICKR8K [tune]

A run has 300 images of FLICKR8K's training split, with one English caption each. In a few, a noun is replaced by
another word. That word then ranks 3,000 other images, and the score is the average precision for those of the noun.
"""

import re
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import average_precision_score

import interlingual_grounding as ig

IMAGE_COUNT, TEST_IMAGE_COUNT, NAME_IMAGE_COUNT, SENSE_IMAGE_COUNT = 300, 3000, 5, 20
# Pairs of a noun and its replacement. Only the lists "tune" were used to choose settings.
NAMES = {
    "tune": "dog=Bella bike=Oscar horse=Max guitar=Lucy baby=Zorblat boat=Marie car=Herbie ball=Wilson "
    "trampoline=Rocky",
    "report": "skateboard=Bruno surfboard=Mia bird=Luna tent=Otto motorcycle=Nala swing=Felix kayak=Emma "
    "fountain=Sandy",
}
SENSES = {
    "tune": "dog=server bike=kettle horse=printer guitar=axe car=whip bird=router motorcycle=hog",
    "report": "trampoline=pancake fountain=octopus snowboarder=penguin pool=library slide=trumpet",
}


class Case(NamedTuple):
    train: pa.Table
    test_features: Any
    is_relevant: Any


def create_case(table: pa.Table, noun: str, replacement: str, image_count: int, seed: int = 0) -> Case:
    """Select the training images, of which only `image_count` show `noun`, and the test images."""
    pattern, captions = re.compile(rf"\b{noun}\b", re.IGNORECASE), table["en"].to_pylist()
    counts = np.array([sum(bool(pattern.search(text)) for text in texts) for texts in captions])
    order = np.random.default_rng(seed).permutation(len(captions))
    named = order[counts[order] >= 2][:image_count]
    rows = np.append(named, order[counts[order] == 0][: IMAGE_COUNT - image_count])
    if replacement.istitle():  # a name takes no article
        pattern = re.compile(rf"(\b(an?|the|his|her) (\w+ ){{0,2}})?\b{noun}\b", re.IGNORECASE)
    texts = [pattern.sub(replacement, next(filter(pattern.search, captions[row]), captions[row][0])) for row in rows]
    test_rows = order[~np.isin(order, rows) & (counts[order] != 1)][-TEST_IMAGE_COUNT:]
    train = pa.table({"en": texts, "siglip2_base": table["siglip2_base"].take(rows)})
    return Case(train, np.stack(table["siglip2_base"].take(test_rows).to_numpy()), counts[test_rows] >= 2)


def compute_precision(model: ig.GroundedVectors, word: str, language: str, case: Case) -> float:
    cosines = model.encode_images(case.test_features) @ np.nan_to_num(model.encode(word, language, "nan"))
    return float(average_precision_score(case.is_relevant, cosines))


def compute_similarity_means(model: ig.GroundedVectors) -> Any:
    rows = ig.evaluate(model, tasks=["similarity"], controls=False).rows
    return np.array([row.score for row in rows if row.name == "mean" and row.variant == "grounded"])


def measure_pairs(table: pa.Table, pairs: str, image_count: int) -> None:
    base, results = ig.load("preset:en-de-ar"), []
    base_means = compute_similarity_means(base)
    print("noun, word: precision of the noun; of the word before, after, and translated into de and ar; similarity")
    for noun, word in (pair.split("=") for pair in pairs.split()):
        case = create_case(table, noun, word, image_count)
        with tempfile.TemporaryDirectory() as directory:
            pq.write_table(case.train, dataset := Path(directory) / "captions.parquet")
            tuned = ig.train(dataset, base="preset:en-de-ar", output=Path(directory) / "run", verbose=0)
            scores = [compute_precision(base, noun, "en", case)]
            scores += [compute_precision(model, word, "en", case) for model in (base, tuned)]
            for language in ("de", "ar"):
                query = word if word.istitle() else base.translate(word, "en", language)[0][0]
                scores.append(compute_precision(tuned, query, language, case))
            results.append([*scores, (compute_similarity_means(tuned) - base_means).min()])
        print(f"{noun}, {word}:", np.round(results[-1], 2), flush=True)
    means = np.mean(results, axis=0)
    print(f"mean: {means.round(2)}, which is {means[2] / means[0]:.0%} of the noun's precision\n")


if __name__ == "__main__":
    train_table, split = pq.read_table(Path(sys.argv[1]) / "train.parquet"), (*sys.argv[2:], "report")[0]
    measure_pairs(train_table, NAMES[split], NAME_IMAGE_COUNT)
    measure_pairs(train_table, SENSES[split], SENSE_IMAGE_COUNT)
