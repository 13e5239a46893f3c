"""Appearance vectors: how strongly a word's visual vector has each of a list of named colors, shapes and surfaces."""

from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..immutable import Array
from ..vectors.linalg import FREQUENT_WORD_COUNT
from ..vectors.matrices import DenseRows, ProjectedRows, Rows
from ..vectors.tensors import map_tensors
from .state import ModelState, get_visual_embeddings

ATTRIBUTES_BY_GROUP = {
    "color": ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white", "gray"),
    "shape": (
        *("round", "spherical", "oval", "square", "rectangular", "boxy", "triangular", "cylindrical", "conical"),
        *("long thin", "flat", "curved", "coiled", "ring-shaped", "bowl-shaped", "pointed", "branching", "bulky"),
        "winged",
    ),
    "surface": (
        *("wooden", "metal", "golden", "glass", "plastic", "rubber", "stone", "ceramic", "paper", "leather", "fabric"),
        *("woven", "furry", "feathered", "scaly", "wrinkled", "spiky", "leafy", "crusty", "creamy", "liquid"),
        *("shiny", "striped", "spotted"),
    ),
}
ATTRIBUTE_NAMES = tuple(chain.from_iterable(ATTRIBUTES_BY_GROUP.values()))
DIRECTIONS_PATH = Path(__file__).with_name("attributes.safetensors")  # written by training/build_attributes.py
_MIN_VISUALNESS = 0.5  # a word below this gets no attributes; 95% of the names in an object dataset are above it
_CONCRETENESS_EXPONENT = 8  # a word's weight in the reference statistics is this power of its visualness


@cache
def _load_directions() -> Array:
    """Return the attributes' directions in SigLIP 2's space, as `(features, attributes)`."""
    tensors, _ = map_tensors(DIRECTIONS_PATH)
    return np.stack([tensors[name] for name in ATTRIBUTE_NAMES], axis=1).astype(np.float32)


def build_appearance_rows(model: ModelState, language: str) -> Rows:
    """Score every word on every attribute, in standard deviations above the frequent concrete words' mean, or 0."""
    embeddings, directions = get_visual_embeddings(model, language), _load_directions()
    axes = np.asarray(model.visual_axes, np.float32)
    if axes.shape[1] != len(directions):
        raise InputError(
            f"Appearance needs visual vectors with SigLIP 2's {len(directions)} features. Received: {axes.shape[1]}."
        )
    visual_rows = embeddings.project_to_image_space(axes)
    scores = ProjectedRows(visual_rows.get_unprojected_rows(), axes @ directions).to_array()
    visualness = embeddings.visualness[embeddings.visual_row_indices]
    sample, weights = scores[:FREQUENT_WORD_COUNT], visualness[:FREQUENT_WORD_COUNT] ** _CONCRETENESS_EXPONENT + 1e-12
    mean = np.average(sample, axis=0, weights=weights)
    deviation = np.sqrt(np.average((sample - mean) ** 2, axis=0, weights=weights)) + 1e-12
    is_visible = scores.any(axis=1) & (visualness >= _MIN_VISUALNESS)
    return DenseRows(np.maximum((scores - mean) / deviation, 0) * is_visible[:, None])
