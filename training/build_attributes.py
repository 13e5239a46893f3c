"""Rebuild the directions of `GroundedVectors.appearance`, in an editable install with the extra `distill`.

python training/build_attributes.py

SigLIP 2's text tower gives every attribute an initial direction. That direction also encodes the attribute's typical
category, so that any animal would be furry. A ridge regression on model-labelled example words corrects it.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

import interlingual_grounding as ig
from interlingual_grounding.distill.teachers import SIGLIP_REPOSITORY, SIGLIP_SEQUENCE_LENGTH
from interlingual_grounding.immutable import Array
from interlingual_grounding.pretrained.appearance import ATTRIBUTES_BY_GROUP, DIRECTIONS_PATH
from interlingual_grounding.vectors.linalg import l2_normalize
from interlingual_grounding.vectors.tensors import save_tensors

EXAMPLES_PATH = Path(__file__).with_name("attribute_examples.tsv")
# "a photo of a yellow" describes no image, so an attribute is encoded before nouns that say nothing about appearance.
NEUTRAL_NOUNS = ("object", "thing", "item", "shape", "product", "piece")
ROUND_SHAPES = ("spherical", "cylindrical", "ring-shaped", "bowl-shaped")
IMPLIED_ATTRIBUTES = {"boxy": "rectangular"} | dict.fromkeys(ROUND_SHAPES, "round")
RIDGE_PENALTY = 15  # best of 6, 15 and 40 on half of the color, shape and material sets
UNLABELLED_WEIGHT = 0.4  # of a word without any attribute of a group, which may still have one


def read_examples() -> dict[str, set[str]]:
    """Return every attribute's example words."""
    with EXAMPLES_PATH.open(encoding="utf-8", newline="") as file:
        examples = {row["attribute"]: set(row["examples"].split(", ")) for row in csv.DictReader(file, delimiter="\t")}
    for attribute, implied_attribute in IMPLIED_ATTRIBUTES.items():
        examples[implied_attribute] |= examples[attribute]
    return examples


def encode_attributes(attributes: Sequence[str]) -> Array:
    """Return the text tower's directions from the mean of `attributes`, as `(features, attributes)`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SIGLIP_REPOSITORY)
    tower = transformers.SiglipTextModel.from_pretrained(SIGLIP_REPOSITORY).eval()
    texts = [f"a photo of a {attribute} {noun}." for attribute in attributes for noun in NEUTRAL_NOUNS]
    inputs = tokenizer(texts, padding="max_length", max_length=SIGLIP_SEQUENCE_LENGTH, return_tensors="pt")
    with torch.inference_mode():
        embeddings = l2_normalize(tower(input_ids=inputs["input_ids"]).pooler_output.numpy())
    embeddings = embeddings.reshape(len(attributes), len(NEUTRAL_NOUNS), -1).mean(1)
    return l2_normalize(embeddings - embeddings.mean(0)).T


def fit_directions(embeddings: Array, labels: Array, initial_directions: Array) -> Array:
    """Regress the `(words, attributes)` labels on `embeddings`, with a penalty toward `initial_directions`."""
    weights = np.where(labels.any(axis=1), 1, UNLABELLED_WEIGHT)
    inputs = embeddings - np.average(embeddings, axis=0, weights=weights)
    inputs /= np.sqrt((inputs**2).sum(axis=1).mean())
    targets = labels - np.average(labels, axis=0, weights=weights)
    scores = inputs @ initial_directions
    directions = initial_directions * (weights @ (scores * targets)) / (weights @ scores**2)  # the best scale
    gram = (inputs.T * weights) @ inputs + RIDGE_PENALTY * np.eye(inputs.shape[1])
    return np.asarray(directions + np.linalg.solve(gram, (inputs.T * weights) @ (targets - inputs @ directions)))


def compute_directions() -> dict[str, Array]:
    """Return every attribute's unit direction in SigLIP 2's space."""
    examples = read_examples()
    words = sorted(set.union(*examples.values()))
    embeddings = l2_normalize(ig.load("preset:en-de-ar").visual["en"].embed(words))
    directions: dict[str, Array] = {}
    for attributes in ATTRIBUTES_BY_GROUP.values():
        labels = np.array([[word in examples[attribute] for attribute in attributes] for word in words])
        columns = fit_directions(embeddings, labels, encode_attributes(attributes))
        directions |= zip(attributes, l2_normalize(columns.T).astype(np.float16), strict=True)
    return directions


if __name__ == "__main__":
    save_tensors(DIRECTIONS_PATH, compute_directions())
